/* The latest timed loads, which the cost head learns from. A zeroed ring is empty. */
#ifndef AS_SHARDING_RL_REPLAY_BUFFER_H
#define AS_SHARDING_RL_REPLAY_BUFFER_H

#include "formats/safetensors.h"

#define AS_REPLAY_BUFFER_SIZE 5000

struct as_replay_buffer {
    struct as_timed_load {
        uint32_t *rows;
        uint32_t count;
        float ms;
    } * loads;
    size_t count, capacity;
    size_t oldest; /* 0 until it is full */
};

/* The load's rows, from malloc, become the ring's even if this fails. */
bool as_replay_buffer_add(struct as_replay_buffer *ring, struct as_timed_load load, struct as_error *err);
/* Moves every load, oldest first. */
bool as_replay_buffer_drain(struct as_replay_buffer *to, struct as_replay_buffer *from, struct as_error *err);
void as_replay_buffer_free(struct as_replay_buffer *ring);

static inline const struct as_timed_load *as_replay_buffer_at(const struct as_replay_buffer *ring, size_t age_rank)
{
    return &ring->loads[(ring->oldest + age_rank) % ring->count];
}

/* As three tensors of 4-byte elements. Loading checks each row against `nrows`. */
bool as_replay_buffer_save(const struct as_replay_buffer *ring, struct as_safetensors_writer *writer,
                  struct as_error *err);
bool as_replay_buffer_load(struct as_replay_buffer *ring, const struct as_safetensors *file, size_t nrows,
                  struct as_error *err);

#endif
