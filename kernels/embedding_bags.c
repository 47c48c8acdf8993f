/* The part of embedding bags that all backends share: checking the shapes before a call, and
 * locating a bad id after one. */
#include "kernels/backend.h"

#include "core/alloc.h"
#include "kernels/optimizer.h"

#include <stdlib.h>

struct as_step_config as_step_config_defaults(void)
{
    return (struct as_step_config){
        .learning_rate = 0.01F, .epsilon = 1e-8F, .beta1 = 0.9F, .beta2 = 0.999F, .number = 1};
}

static bool fail_at_table(const struct as_bags *bags, size_t table, struct as_error *err)
{
    if (bags->tables[table].name)
        return as_fail_at(err, "%s", bags->tables[table].name);
    return as_fail_at(err, "table %zu", table);
}

static bool check_table(const struct as_bag_table *table, int64_t ids, struct as_error *err)
{
    if (table->dim < 1 || table->dim > AS_BAGS_MAX_DIM)
        return as_fail(err, AS_TOO_LARGE,
                       "its width is %d, and the kernels take 1 to %d; split it by columns",
                       table->dim, AS_BAGS_MAX_DIM);
    if (table->rows < 0 || table->rows > AS_BAGS_MAX_ROWS)
        return as_fail(err, AS_TOO_LARGE,
                       "it has %" PRId64 " rows, and the kernels take up to %" PRId64
                       "; split it by rows",
                       table->rows, AS_BAGS_MAX_ROWS);
    if (table->gradient.rows && table->gradient.capacity < AS_MIN(table->rows, ids))
        return as_fail(err, AS_BAD_INPUT, "its gradient has room for only %" PRId64 " rows",
                       table->gradient.capacity);
    return true;
}

static bool check_lookup(const struct as_bag_lookup *lookup, int32_t dim, struct as_error *err)
{
    if (lookup->stride < dim)
        return as_fail(err, AS_BAD_INPUT, "its stride is less than its width");
    if (lookup->pooling == AS_UNPOOLED && lookup->id_weights)
        return as_fail(err, AS_BAD_INPUT, "it is unpooled, so its ids cannot be weighted");
    return as_lookup_vectors(lookup) > 0 || lookup->count == 0 ||
           as_fail(err, AS_BAD_INPUT, "it has ids but no samples");
}

static bool check_shapes(const struct as_bags *bags, struct as_error *err)
{
    int64_t all_ids = 0, all_bags = 0;
    size_t next = 0;
    for (size_t t = 0; t < bags->ntables; t++) {
        int64_t ids = 0;
        for (; next < bags->nlookups && bags->lookups[next].table == (int32_t)t; next++) {
            const struct as_bag_lookup *lookup = &bags->lookups[next];
            if (!check_lookup(lookup, bags->tables[t].dim, err))
                return as_fail_at(err, "lookup %zu", next);
            ids += lookup->count;
            all_bags += lookup->pooling == AS_UNPOOLED ? 0 : lookup->samples;
        }
        if (!check_table(&bags->tables[t], ids, err))
            return fail_at_table(bags, t, err);
        all_ids += ids;
    }
    if (next < bags->nlookups)
        return as_fail(err, AS_BAD_INPUT, "lookup %zu is out of order or names no table", next);
    if (AS_MAX(all_ids, all_bags) > AS_BAGS_MAX_IDS)
        return as_fail(err, AS_TOO_LARGE,
                       "%" PRId64 " ids in %" PRId64 " bags; one call takes up to %" PRId64
                       " of each, so use a smaller batch",
                       all_ids, all_bags, AS_BAGS_MAX_IDS);
    return true;
}

bool as_bags_scratch_bytes(struct as_backend *backend, const struct as_bags *bags, size_t *bytes,
                           struct as_error *err)
{
    return check_shapes(bags, err) && backend->ops->scratch_bytes(backend, bags, bytes, err);
}

struct as_bound_bags *as_bags_bind(struct as_backend *backend, const struct as_bags *bags,
                                   void *scratch, struct as_error *err)
{
    return check_shapes(bags, err) ? backend->ops->bind(backend, bags, scratch, err) : NULL;
}

void as_bags_unbind(struct as_bound_bags *bound)
{
    if (bound)
        bound->backend->ops->unbind(bound);
}

static bool make_hparams(const struct as_step_config *step, struct as_hparams *hparams,
                         struct as_error *err)
{
    if (step->number < 1)
        return as_fail(err, AS_BAD_INPUT, "steps are numbered from 1");
    *hparams =
        as_hparams_at(step->number, step->learning_rate, step->epsilon, step->beta1, step->beta2);
    return true;
}

static bool check_trainable(const struct as_bags *bags, struct as_error *err)
{
    return !bags->is_forward_only ||
           as_fail(err, AS_BAD_INPUT, "the tables were bound for the forward pass only");
}

static bool check_gradient_buffers(const struct as_bags *bags, struct as_error *err)
{
    if (!check_trainable(bags, err))
        return false;
    for (size_t t = 0; t < bags->ntables; t++) {
        if (!bags->tables[t].gradient.values) {
            as_error_set(err, AS_BAD_INPUT, "it was bound without a gradient buffer");
            return fail_at_table(bags, t, err);
        }
    }
    return true;
}

bool as_bags_forward(struct as_bound_bags *bound, struct as_error *err)
{
    return bound->backend->ops->forward(bound, err);
}

bool as_bags_backward_update(struct as_bound_bags *bound, const struct as_step_config *step,
                             struct as_error *err)
{
    struct as_hparams hparams;
    return check_trainable(&bound->bags, err) && make_hparams(step, &hparams, err) &&
           bound->backend->ops->backward(bound, &hparams, err);
}

bool as_bags_backward(struct as_bound_bags *bound, struct as_error *err)
{
    return check_gradient_buffers(&bound->bags, err) &&
           bound->backend->ops->backward(bound, NULL, err);
}

bool as_bags_update(struct as_bound_bags *bound, const struct as_step_config *step,
                    struct as_error *err)
{
    struct as_hparams hparams;
    return check_gradient_buffers(&bound->bags, err) && make_hparams(step, &hparams, err) &&
           bound->backend->ops->update(bound, &hparams, err);
}

/* The kernels only set a flag on bad input. The slow search for the cause runs here, on the
 * host. */

static uint32_t *download_u32(struct as_backend *backend, const uint32_t *values, size_t count,
                              struct as_error *err)
{
    uint32_t *copy;
    if (AS_NEW(copy, count, err) &&
        backend->ops->download(backend, copy, values, count * sizeof *copy, err))
        return copy;
    free(copy);
    return NULL;
}

static bool check_ids(struct as_backend *backend, const uint32_t *values, size_t count,
                      int64_t rows, struct as_error *err)
{
    uint32_t *ids = download_u32(backend, values, count, err);
    bool ok = ids != NULL;
    for (size_t i = 0; ok && i < count; i++)
        if (ids[i] >= rows)
            ok = as_fail(err, AS_BAD_ID, "id %u at position %zu is outside its %" PRId64 " rows",
                         ids[i], i, rows);
    free(ids);
    return ok;
}

static bool check_offsets(struct as_backend *backend, const struct as_bag_lookup *lookup,
                          struct as_error *err)
{
    uint32_t *offsets = download_u32(backend, lookup->offsets, (size_t)lookup->samples + 1, err);
    bool ok = offsets != NULL;
    for (size_t i = 0; ok && i <= lookup->samples; i++) {
        const bool is_in_order = i == 0 ? offsets[i] == 0 : offsets[i] >= offsets[i - 1];
        const bool is_in_range =
            i == lookup->samples ? offsets[i] == lookup->count : offsets[i] <= lookup->count;
        if (!is_in_order || !is_in_range)
            ok = as_fail(err, AS_BAD_ID, "offset %zu is %u; offsets must rise from 0 to %u", i,
                         offsets[i], lookup->count);
    }
    free(offsets);
    return ok;
}

static bool check_gradient_rows(struct as_backend *backend, const struct as_bag_table *table,
                                struct as_error *err)
{
    const struct as_row_gradient *gradient = &table->gradient;
    uint32_t count;
    if (!gradient->rows)
        return true;
    if (!backend->ops->download(backend, &count, gradient->count, sizeof count, err))
        return false;
    if (count > gradient->capacity)
        return as_fail(err, AS_BAD_ID, "its gradient claims %u rows, but has room for %" PRId64,
                       count, gradient->capacity);
    return check_ids(backend, gradient->rows, count, table->rows, err) ||
           as_fail_at(err, "its gradient");
}

bool as_bags_wait(struct as_bound_bags *bound, struct as_error *err)
{
    struct as_backend *backend = bound->backend;
    const struct as_bags *bags = &bound->bags;
    bool faulted;
    if (!backend->ops->wait(bound, &faulted, err))
        return false;
    if (!faulted)
        return true;

    for (size_t i = 0; i < bags->nlookups; i++) {
        const struct as_bag_lookup *lookup = &bags->lookups[i];
        if ((lookup->pooling != AS_UNPOOLED && !check_offsets(backend, lookup, err)) ||
            !check_ids(backend, lookup->ids, lookup->count, bags->tables[lookup->table].rows, err))
            return fail_at_table(bags, (size_t)lookup->table, err);
    }
    for (size_t t = 0; t < bags->ntables; t++)
        if (!check_gradient_rows(backend, &bags->tables[t], err))
            return fail_at_table(bags, t, err);
    return as_fail(err, AS_BAD_ID, "a kernel saw a bad id, which has since been overwritten");
}
