#include "sharding/rl/replay_buffer.h"

#include "core/alloc.h"

#include <stdlib.h>
#include <string.h>

bool as_replay_buffer_add(struct as_replay_buffer *ring, struct as_timed_load load, struct as_error *err)
{
    if (ring->count == AS_REPLAY_BUFFER_SIZE) {
        free(ring->loads[ring->oldest].rows);
        ring->loads[ring->oldest] = load;
        ring->oldest = (ring->oldest + 1) % AS_REPLAY_BUFFER_SIZE;
        return true;
    }
    struct as_timed_load *loads =
        as_grow(ring->loads, &ring->capacity, ring->count + 1, sizeof load, err);
    if (!loads) {
        free(load.rows);
        return false;
    }
    ring->loads = loads;
    loads[ring->count++] = load;
    return true;
}

bool as_replay_buffer_drain(struct as_replay_buffer *to, struct as_replay_buffer *from, struct as_error *err)
{
    bool ok = true;
    for (size_t i = 0; i < from->count; i++)
        ok &= as_replay_buffer_add(to, *as_replay_buffer_at(from, i), err);
    from->count = from->oldest = 0;
    return ok;
}

void as_replay_buffer_free(struct as_replay_buffer *ring)
{
    for (size_t i = 0; i < ring->count; i++)
        free(ring->loads[i].rows);
    free(ring->loads);
    *ring = (struct as_replay_buffer){0};
}

bool as_replay_buffer_save(const struct as_replay_buffer *ring, struct as_safetensors_writer *writer,
                  struct as_error *err)
{
    struct as_pool pool = {0};
    uint32_t *counts, *rows;
    float *ms;
    int64_t total = 0;
    for (size_t i = 0; i < ring->count; i++)
        total += ring->loads[i].count;
    bool ok = AS_POOL_NEW(&pool, counts, ring->count, err) &&
              AS_POOL_NEW(&pool, ms, ring->count, err) && AS_POOL_NEW(&pool, rows, total, err);
    for (size_t i = 0, at = 0; ok && i < ring->count; at += counts[i++]) {
        const struct as_timed_load *load = as_replay_buffer_at(ring, i);
        counts[i] = load->count;
        ms[i] = load->ms;
        memcpy(rows + at, load->rows, load->count * sizeof *rows);
    }
    const int64_t count = (int64_t)ring->count;
    ok = ok &&
         as_safetensors_add(writer, &(struct as_tensor){"ring.ms", AS_F32, 1, {count}, ms}, err) &&
         as_safetensors_add(writer, &(struct as_tensor){"ring.counts", AS_U32, 1, {count}, counts},
                        err) &&
         as_safetensors_add(writer, &(struct as_tensor){"ring.rows", AS_U32, 1, {total}, rows}, err);
    as_pool_clear(&pool);
    return ok;
}

bool as_replay_buffer_load(struct as_replay_buffer *ring, const struct as_safetensors *file, size_t nrows,
                  struct as_error *err)
{
    const struct as_tensor *ms, *counts, *rows;
    if (!(ms = as_safetensors_get(file, "ring.ms", AS_F32, 1, err)) ||
        !(counts = as_safetensors_get(file, "ring.counts", AS_U32, 1, err)) ||
        !(rows = as_safetensors_get(file, "ring.rows", AS_U32, 1, err)) ||
        !as_tensor_check_finite(ms, err))
        return false;
    const uint32_t *next = rows->data, *end = next + rows->shape[0];
    bool sound = ms->shape[0] == counts->shape[0];
    for (const uint32_t *row = next; row < end; row++)
        sound &= *row < nrows;
    for (int64_t i = 0; sound && i < ms->shape[0]; i++) {
        struct as_timed_load load = {NULL, ((const uint32_t *)counts->data)[i],
                                     ((const float *)ms->data)[i]};
        if (!(sound = load.count <= end - next))
            break;
        if (!AS_NEW(load.rows, load.count, err))
            return false;
        memcpy(load.rows, next, load.count * sizeof *next);
        next += load.count;
        if (!as_replay_buffer_add(ring, load, err))
            return false;
    }
    return sound || as_fail(err, AS_BAD_INPUT, "its ring of timed loads is damaged");
}
