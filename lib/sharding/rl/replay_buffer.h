/* The replay buffer: the most recent timed loads, on which the cost head is trained. A zeroed
 * buffer is empty, and a full one overwrites its oldest load. */
#ifndef AS_SHARDING_RL_REPLAY_BUFFER_H
#define AS_SHARDING_RL_REPLAY_BUFFER_H

#include "formats/safetensors.h"

#define AS_REPLAY_BUFFER_SIZE 5000

struct as_replay_buffer {
    struct as_timed_load {
        uint32_t *rows; /* the index of each table's feature vector */
        uint32_t count;
        float ms;
    } * loads;
    size_t count, capacity;
    size_t oldest; /* 0 until it is full */
};

/* Takes ownership of load.rows, which must come from malloc, even on failure. */
bool as_replay_buffer_add(struct as_replay_buffer *buffer, struct as_timed_load load,
                          struct as_error *err);
/* Moves every load, oldest first. */
bool as_replay_buffer_drain(struct as_replay_buffer *to, struct as_replay_buffer *from,
                            struct as_error *err);
void as_replay_buffer_free(struct as_replay_buffer *buffer);

static inline const struct as_timed_load *as_replay_buffer_at(const struct as_replay_buffer *buffer,
                                                              size_t index)
{
    return &buffer->loads[(buffer->oldest + index) % buffer->count];
}

/* The buffer is stored as three tensors of 4-byte elements. Loading checks that each feature
 * index is below `nrows`. */
bool as_replay_buffer_save(const struct as_replay_buffer *buffer,
                           struct as_safetensors_writer *writer, struct as_error *err);
bool as_replay_buffer_load(struct as_replay_buffer *buffer, const struct as_safetensors *file,
                           size_t nrows, struct as_error *err);

#endif
