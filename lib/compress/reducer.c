#include "compress/reducer.h"

#include "core/machine.h"
#include "core/random.h"

static bool is_on_host(const struct as_reducer *r)
{
    return as_backend_is_host(r->dense->backend);
}

/* Entries that `indices` and `values` have room for. More than that cross in turns. */
static uint32_t room_of(const struct as_reducer *r)
{
    return AS_MAX(as_grace_has_fixed_ratio(r->grace) ? as_grace_kept_count(r->grace, r->most) : r->most, 1);
}

void as_reducer_place_buffers(struct as_reducer *r, struct as_carver *device, struct as_carver *host)
{
    const enum as_sparsifier sparsifier = r->grace->sparsifier;
    const size_t room = room_of(r), indices = sparsifier == AS_KEEP_ALL ? 0 : room;
    const bool selects = sparsifier == AS_TOP_K || sparsifier == AS_THRESHOLD;
    r->work = as_carve_floats(device, r->most, 1);
    r->values = as_carve(device, room, sizeof *r->values);
    r->indices = as_carve(device, room, sizeof *r->indices);
    r->found = as_carve(device, 1, sizeof *r->found);
    r->scratch =
        as_carve(device, selects ? r->dense->ops->selection_bytes(r->dense, r->most) : 0, 1);
    r->host_values = host ? as_carve(host, room, sizeof *r->values) : r->values;
    r->host_indices = host ? as_carve(host, indices, sizeof *r->indices) : r->indices;
}

void as_reducer_free(struct as_reducer *reducer)
{
    as_coder_free(reducer->coder);
    reducer->coder = NULL;
}

/* Both move 32-bit words. The first points *there at them, which on the host takes no copy. */
static bool to_device(const struct as_reducer *r, const void *here, void *room, uint32_t count,
                      const void **there, struct as_error *err)
{
    struct as_backend *backend = r->dense->backend;
    *there = is_on_host(r) ? here : room;
    return is_on_host(r) ||
           backend->ops->upload(backend, room, here, count * sizeof(uint32_t), err);
}

static bool to_host(const struct as_reducer *r, void *here, const void *there, uint32_t count,
                    struct as_error *err)
{
    struct as_backend *backend = r->dense->backend;
    return here == there ||
           backend->ops->download(backend, here, there, count * sizeof(uint32_t), err);
}

/* to += entries, or with `subtracts` to -= entries */
static bool add_entries(const struct as_reducer *r, float *to, struct as_sparse_tensor entries,
                        bool subtracts, struct as_error *err)
{
    const struct as_dense *dense = r->dense;
    const uint32_t turn = is_on_host(r) ? entries.count : room_of(r);
    for (uint32_t first = 0, count; first < entries.count; first += count) {
        const void *values, *indices;
        count = AS_MIN(entries.count - first, turn);
        if (!to_device(r, entries.values + first, r->values, count, &values, err) ||
            (entries.indices &&
             !to_device(r, entries.indices + first, r->indices, count, &indices, err)))
            return false;
        if (entries.indices)
            dense->ops->scatter(dense, to, indices, values, count, subtracts ? -1 : 1);
        else if (subtracts)
            dense->ops->blend(dense, to + first, values, AS_FP32, count, -1, true);
        else
            as_dense_add(dense, as_matrix_at(to + first, AS_FP32, 1, count),
                         as_matrix_at(values, AS_FP32, 1, count));
    }
    return true;
}

struct rereading {
    const struct as_reducer *reducer;
    const float *x;
};

static bool reread(void *context, const uint32_t *positions, uint32_t total, float *values,
                   struct as_error *err)
{
    const struct rereading *from = context;
    const struct as_reducer *r = from->reducer;
    const uint32_t turn = is_on_host(r) ? total : room_of(r);
    for (uint32_t first = 0, count; first < total; first += count) {
        float *gathered = is_on_host(r) ? values : r->values;
        const void *there;
        count = AS_MIN(total - first, turn);
        if (!to_device(r, positions + first, r->indices, count, &there, err))
            return false;
        r->dense->ops->gather(r->dense, gathered, from->x, there, count);
        if (!to_host(r, values + first, gathered, count, err))
            return false;
    }
    return true;
}

/* Sets r->kept. */
static bool keep(struct as_reducer *r, const float *x, uint32_t elements, uint32_t seed,
                 struct as_error *err)
{
    const struct as_grace_config *grace = r->grace;
    struct as_sparse_tensor *kept = &r->kept;
    *kept = (struct as_sparse_tensor){elements, 0, r->host_indices, r->host_values};
    if (grace->sparsifier == AS_KEEP_ALL) {
        const bool stays =
            is_on_host(r) && !grace->has_residual; /* a residual is about to change */
        *kept = (struct as_sparse_tensor){elements, elements, NULL, stays ? x : r->host_values};
        return to_host(r, (float *)kept->values, x, elements, err);
    }
    if (elements == 0)
        return true;
    const uint32_t most = as_grace_has_fixed_ratio(grace) ? as_grace_kept_count(grace, elements) : 0;
    if (grace->sparsifier == AS_RANDOM_K) {
        kept->count = most;
        return as_random_indices(seed, elements, most, r->host_indices, err) &&
               reread(&(struct rereading){r, x}, r->host_indices, most, r->host_values, err);
    }
    r->dense->ops->select(r->dense,
                          &(struct as_selection){x, elements, most, (float)grace->threshold,
                                                 r->indices, r->values, r->found, r->scratch});
    return r->dense->ops->wait(r->dense, err) && to_host(r, &kept->count, r->found, 1, err) &&
           to_host(r, r->host_indices, r->indices, kept->count, err) &&
           to_host(r, r->host_values, r->values, kept->count, err);
}

static bool start(struct as_reducer *r, const struct as_gradient *g, struct as_error *err)
{
    return (r->coder || (r->coder = as_coder_create(err))) &&
           (g->elements <= r->most ||
            as_fail(err, AS_TOO_LARGE, "%s is larger than the reducer was made for", g->name));
}

bool as_reducer_encode(struct as_reducer *r, const struct as_gradient *g, float scale, int64_t step,
                       struct as_text *out, struct as_reduction_stats *reduction, struct as_error *err)
{
    const bool has_residual = r->grace->has_residual;
    const uint64_t seed = as_hash(as_hash_string(r->seed, g->name), (uint64_t)step);
    const double began = as_now();
    float *x = has_residual ? g->residual : g->dtype == AS_FP32 && scale == 1 ? g->data : r->work;
    if (!start(r, g, err))
        return false;
    if (x != g->data)
        r->dense->ops->blend(r->dense, x, g->data, g->dtype, g->elements, scale, has_residual);
    if (!keep(r, x, g->elements, (uint32_t)seed, err))
        return false;

    const double selected = as_now();
    const struct as_encode_args encoding = {
        r->grace,       r->kept,
        (uint32_t)seed, as_hash(seed, (uint64_t)r->rank),
        reread,         &(struct rereading){r, x},
    };
    *reduction = (struct as_reduction_stats){r->kept.count, .selecting = selected - began};
    if (!as_message_encode(r->coder, &encoding, out, &r->sent, &reduction->size, err))
        return as_fail_at(err, "%s", g->name);
    const double encoded = as_now();
    const bool ok = !has_residual || add_entries(r, x, r->sent, true, err);
    reduction->sent = r->sent.count;
    reduction->encoding = encoded - selected;
    reduction->selecting += as_now() - encoded;
    return ok;
}

static struct as_matrix work_for(const struct as_reducer *r, const struct as_gradient *g)
{
    return as_matrix_at(r->work, AS_FP32, 1, g->elements);
}

static bool hand_back(const struct as_reducer *r, const struct as_gradient *g, float scale,
                      struct as_error *err)
{
    const struct as_dense *dense = r->dense;
    dense->ops->blend(dense, g->dtype == AS_FP32 ? g->data : r->work, r->work, AS_FP32, g->elements,
                      scale, false);
    if (g->dtype != AS_FP32)
        as_dense_copy(dense, as_matrix_at(g->data, g->dtype, 1, g->elements), work_for(r, g));
    return dense->ops->wait(dense, err);
}

bool as_reducer_average(struct as_reducer *r, const struct as_gradient *g, float scale,
                        struct as_byte_view *messages, int ranks, struct as_reduction_stats *reduction,
                        struct as_error *err)
{
    const double began = as_now();
    if (!start(r, g, err))
        return false;
    as_dense_zero(r->dense, work_for(r, g));
    for (struct as_byte_view *m = messages; m < messages + ranks; m++) {
        struct as_sparse_tensor entries;
        struct as_message_size size;
        if (!as_message_decode(r->coder, m->bytes, m->length, g->elements, &entries, &size, err))
            return as_fail_at(err, "%s from rank %td", g->name, m - messages);
        *m = (struct as_byte_view){m->bytes + size.bytes, m->length - size.bytes};
        if (!add_entries(r, r->work, entries, false, err))
            return false;
    }
    const bool ok = hand_back(r, g, scale / (float)ranks, err);
    reduction->decoding = as_now() - began;
    return ok;
}

bool as_reducer_stage_values(struct as_reducer *r, struct as_matrix *values, struct as_error *err)
{
    struct as_backend *backend = r->dense->backend;
    *values = as_matrix_at(r->values, AS_FP32, 1, r->kept.count);
    return r->kept.values == r->values || backend->ops->upload(backend, r->values, r->kept.values,
                                                               r->kept.count * sizeof(float), err);
}

bool as_reducer_scatter_values(struct as_reducer *r, const struct as_gradient *g, float scale,
                            struct as_error *err)
{
    const void *indices;
    if (!r->kept.indices) {
        as_dense_copy(r->dense, work_for(r, g), as_matrix_at(r->values, AS_FP32, 1, g->elements));
        return hand_back(r, g, scale, err);
    }
    if (!to_device(r, r->kept.indices, r->indices, r->kept.count, &indices, err))
        return false;
    as_dense_zero(r->dense, work_for(r, g));
    r->dense->ops->scatter(r->dense, r->work, indices, r->values, r->kept.count, 1);
    return hand_back(r, g, scale, err);
}
