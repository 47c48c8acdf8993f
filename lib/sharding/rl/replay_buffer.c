/* A circular buffer of timed loads, and its form in a checkpoint. */
#include "sharding/rl/replay_buffer.h"

#include "core/alloc.h"

#include <stdlib.h>
#include <string.h>

bool as_replay_buffer_add(struct as_replay_buffer *buffer, struct as_timed_load load,
                          struct as_error *err)
{
    if (buffer->count == AS_REPLAY_BUFFER_SIZE) {
        free(buffer->loads[buffer->oldest].rows);
        buffer->loads[buffer->oldest] = load;
        buffer->oldest = (buffer->oldest + 1) % AS_REPLAY_BUFFER_SIZE;
        return true;
    }
    if (!AS_GROW(buffer->loads, buffer->capacity, buffer->count + 1, err)) {
        free(load.rows);
        return false;
    }
    buffer->loads[buffer->count++] = load;
    return true;
}

bool as_replay_buffer_drain(struct as_replay_buffer *to, struct as_replay_buffer *from,
                            struct as_error *err)
{
    bool ok = true;
    for (size_t i = 0; i < from->count; i++)
        ok &= as_replay_buffer_add(to, *as_replay_buffer_at(from, i), err);
    from->count = from->oldest = 0;
    return ok;
}

void as_replay_buffer_free(struct as_replay_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++)
        free(buffer->loads[i].rows);
    free(buffer->loads);
    *buffer = (struct as_replay_buffer){0};
}

bool as_replay_buffer_save(const struct as_replay_buffer *buffer,
                           struct as_safetensors_writer *writer, struct as_error *err)
{
    struct as_mem_arena arena = {0};
    uint32_t *counts = NULL, *rows = NULL;
    float *ms = NULL;
    size_t total = 0;
    for (size_t i = 0; i < buffer->count; i++)
        total += buffer->loads[i].count;
    bool ok = AS_ARENA_NEW(&arena, counts, buffer->count, err) &&
              AS_ARENA_NEW(&arena, ms, buffer->count, err) &&
              AS_ARENA_NEW(&arena, rows, total, err);
    for (size_t i = 0, at = 0; ok && i < buffer->count; at += counts[i++]) {
        const struct as_timed_load *load = as_replay_buffer_at(buffer, i);
        counts[i] = load->count;
        ms[i] = load->ms;
        memcpy(rows + at, load->rows, load->count * sizeof *rows);
    }
    ok = ok && as_safetensors_add_vector(writer, "ring.ms", AS_F32, buffer->count, ms, err) &&
         as_safetensors_add_vector(writer, "ring.counts", AS_U32, buffer->count, counts, err) &&
         as_safetensors_add_vector(writer, "ring.rows", AS_U32, total, rows, err);
    as_mem_arena_clear(&arena);
    return ok;
}

bool as_replay_buffer_load(struct as_replay_buffer *buffer, const struct as_safetensors *file,
                           size_t nrows, struct as_error *err)
{
    const struct as_tensor *ms, *counts, *rows;
    if (!(ms = as_safetensors_get(file, "ring.ms", AS_F32, 1, err)) ||
        !(counts = as_safetensors_get(file, "ring.counts", AS_U32, 1, err)) ||
        !(rows = as_safetensors_get(file, "ring.rows", AS_U32, 1, err)))
        return false;
    if (!as_tensor_check_finite(ms, err))
        return false;
    const uint32_t *next = rows->data, *end = next + rows->shape[0];
    bool is_valid = ms->shape[0] == counts->shape[0];
    for (const uint32_t *row = next; row < end; row++)
        is_valid &= *row < nrows;
    for (int64_t i = 0; is_valid && i < ms->shape[0]; i++) {
        struct as_timed_load load = {.rows = NULL,
                                     .count = ((const uint32_t *)counts->data)[i],
                                     .ms = ((const float *)ms->data)[i]};
        if (!(is_valid = load.count <= end - next))
            break;
        if (!AS_NEW(load.rows, load.count, err))
            return false;
        memcpy(load.rows, next, load.count * sizeof *next);
        next += load.count;
        if (!as_replay_buffer_add(buffer, load, err))
            return false;
    }
    return is_valid || as_fail(err, AS_BAD_INPUT, "its replay buffer (tensors ring.*) is damaged");
}
