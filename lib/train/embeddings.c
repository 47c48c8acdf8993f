#include "train/embeddings.h"

static const float somewhere; /* scratch space depends on whether there are id weights */

static const struct as_alltoall_peer *self_of(const struct as_embeddings *t)
{
    return &t->exchange.peers[t->state->rank];
}

static int64_t slots_of(const struct as_embeddings *t)
{
    return AS_MAX(t->passes, 1);
}

bool as_embeddings_create(struct as_embeddings *t, struct as_model_state *state, int64_t samples, int64_t passes,
                      struct as_error *err)
{
    const struct as_train_config *recipe = state->recipe;
    const struct as_source *source = recipe->source;
    const int64_t own =
        as_range_size(as_local_samples(samples, state->rank, recipe->plan->ndevices));
    *t = (struct as_embeddings){state, passes};
    if (!AS_POOL_NEW(&t->pool, t->traffic, source->nfeatures, err))
        return false;
    for (size_t f = 0; f < source->nfeatures; f++) {
        t->traffic[f] = (struct as_alltoall_feature){recipe->model->columns[f],
                                                     source->ops->most_ids(source, f, own),
                                                     source->ops->most_ids(source, f, samples)};
        if (t->traffic[f].max_global_ids > AS_BAGS_MAX_IDS)
            return as_fail(err, AS_TOO_LARGE,
                           "a batch may hold %" PRId64 " ids of one feature; use a smaller one",
                           t->traffic[f].max_global_ids);
    }
    t->exchange = (struct as_alltoall){&source->task, recipe->plan, state->rank,  samples,
                                       t->traffic,    recipe->comm, recipe->dense};
    return as_alltoall_create(&t->exchange, err) &&
           AS_POOL_NEW(&t->pool, t->shards, state->nshards, err) &&
           AS_POOL_NEW(&t->pool, t->lookups, AS_MAX(self_of(t)->nroutes, source->nfeatures), err) &&
           AS_POOL_NEW(&t->pool, t->kept, self_of(t)->nroutes * (size_t)slots_of(t), err);
}

void as_embeddings_free(struct as_embeddings *tables)
{
    as_alltoall_free(&tables->exchange);
    as_pool_clear(&tables->pool);
}

/* The kernels' update is not used, so they are told of no optimizer. */
static struct as_bag_table bag_table(const struct as_parameter *parameter, struct as_matrix weights,
                                     struct as_row_gradient gradient)
{
    return (struct as_bag_table){parameter->name,         weights.rows,
                                 (int32_t)weights.cols,   weights.dtype,
                                 .weights = weights.data, .gradient = gradient};
}

static struct as_bag_lookup *kept_at(const struct as_embeddings *t, size_t route, int64_t pass)
{
    return &t->kept[route * (size_t)slots_of(t) + (size_t)pass];
}

static void carve_pass(struct as_embeddings *t, int64_t pass, struct as_carver *zone)
{
    const struct as_alltoall *x = &t->exchange;
    const struct as_alltoall_peer *self = self_of(t);
    const float *gradient = as_carve_floats(zone, t->passes ? x->samples : 0, self->width);
    int32_t table = -1;
    for (size_t i = 0; i < self->nroutes; i++) {
        const struct as_alltoall_route *route = &self->routes[i];
        const size_t most = (size_t)t->traffic[route->feature].max_global_ids;
        struct as_bag_lookup *lookup = kept_at(t, i, pass);
        table += i == 0 || route->shard != route[-1].shard;
        *lookup = (struct as_bag_lookup){
            table,
            as_shard_pooling(x->task, route->shard),
            (uint32_t)x->samples,
            (uint32_t)most,
            .output = t->pooled ? t->pooled + route->column : NULL,
            .output_gradient = gradient ? gradient + route->column : NULL,
            .stride = self->width,
        };
        lookup->offsets = as_carve(zone, (size_t)x->samples + 1, sizeof *lookup->offsets);
        lookup->ids = as_carve(zone, most, sizeof *lookup->ids);
        if (x->task->tables[route->shard->table].weighted) {
            const float *weights = as_carve(zone, most, sizeof *weights);
            lookup->id_weights = weights ? weights : &somewhere;
        }
    }
}

static struct as_bags all_passes(const struct as_embeddings *t)
{
    return (struct as_bags){t->shards, t->state->nshards, t->kept,
                            self_of(t)->nroutes * (size_t)slots_of(t)};
}

/* A replica's call, on `values`, which has a row for each sample. In a 16-bit run it reads and
 * writes `widened` instead. With no batch, it has the most ids that it can. */
static struct as_bags replica_call(struct as_embeddings *t, size_t position, size_t first_feature,
                                   const struct as_batch *mirror, struct as_matrix values,
                                   struct as_bag_table *table)
{
    const struct as_replica *replica = &t->state->replicas[position];
    const struct as_table *of = &t->exchange.task->tables[position];
    *table = bag_table(replica->piece->parameter, replica->weights, t->touched);
    for (size_t i = 0, f = first_feature; i < of->nfeatures; i++, f++) {
        const struct as_matrix place =
            values.dtype == AS_FP32
                ? as_matrix_part(values, 0, t->traffic[f].column, values.rows, of->dim)
                : as_matrix_part(as_matrix_at(t->widened, AS_FP32, 0, of->dim),
                                 (int64_t)i * values.rows, 0, values.rows, of->dim);
        const struct as_ids ids =
            mirror ? mirror->features[f]
                   : (struct as_ids){.count = (uint32_t)t->traffic[f].max_local_ids};
        t->lookups[i] = (struct as_bag_lookup){
            0,
            of->pooling,
            (uint32_t)values.rows,
            ids.count,
            ids.offsets,
            ids.ids,
            !of->weighted ? NULL
            : mirror      ? mirror->id_weights[f]
                          : &somewhere,
            place.data,
            place.data,
            place.stride,
        };
    }
    return (struct as_bags){table, 1, t->lookups, of->nfeatures};
}

static bool note_scratch(const struct as_embeddings *t, struct as_bags bags, size_t *most,
                         struct as_error *err)
{
    size_t bytes = 0;
    const bool ok =
        bags.ntables == 0 || as_bags_scratch_bytes(t->exchange.dense->backend, &bags, &bytes, err);
    *most = AS_MAX(*most, bytes);
    return ok;
}

/* The replicas take turns in the same buffers. */
static bool carve_replicas(struct as_embeddings *t, struct as_carver *zone, size_t *scratch,
                           struct as_error *err)
{
    const struct as_train_config *recipe = t->state->recipe;
    const struct as_task *task = t->exchange.task;
    const struct as_matrix values =
        as_matrix_at(NULL, recipe->dtype, as_range_size(self_of(t)->samples), recipe->model->width);
    int64_t rows = 0, floats = 0, width = 0;
    t->touched = (struct as_row_gradient){0};
    for (size_t p = 0, f = 0; p < task->ntables; f += task->tables[p++].nfeatures) {
        const struct as_table *of = &task->tables[p];
        struct as_bag_table table;
        int64_t ids = 0;
        if (!as_is_replicated(recipe, p))
            continue;
        for (size_t i = 0; t->passes && i < of->nfeatures; i++)
            ids += t->traffic[f + i].max_local_ids;
        rows = AS_MAX(rows, AS_MIN(ids, of->rows));
        floats = AS_MAX(floats, AS_MIN(ids, of->rows) * of->dim);
        width = AS_MAX(width, (int64_t)of->nfeatures * of->dim);
        if (!note_scratch(t, replica_call(t, p, f, NULL, values, &table), scratch, err))
            return false;
    }
    t->touched.values = as_carve_floats(zone, floats, 1);
    t->touched.rows = as_carve(zone, (size_t)rows, sizeof *t->touched.rows);
    t->touched.count = as_carve(zone, 1, sizeof *t->touched.count);
    t->touched.capacity = rows;
    t->widened = as_carve_floats(zone, recipe->dtype == AS_FP32 ? 0 : values.rows, width);
    return true;
}

bool as_embeddings_place(struct as_embeddings *t, struct as_memory_layout *room, struct as_carver *host,
                     struct as_error *err)
{
    struct as_carver *exchange = as_memory_region(room, AS_USE_ALLTOALL),
                     *lookups = as_memory_region(room, AS_USE_LOOKUPS);
    size_t scratch = 0;
    for (size_t i = 0; i < t->state->nshards; i++) {
        const struct as_param_partition *piece = &t->state->pieces[i];
        const struct as_descent *d = &piece->descent;
        const struct as_row_gradient gradient = {d->gradient.data, (uint32_t *)d->rows,
                                                 (uint32_t *)d->count, d->gradient.rows};
        t->shards[i] = bag_table(piece->parameter, d->weights,
                                 t->passes ? gradient : (struct as_row_gradient){0});
    }
    as_alltoall_alloc_buffers(&t->exchange, exchange, host);
    t->pooled = as_carve_floats(exchange, t->exchange.samples, self_of(t)->width);
    for (int64_t pass = 0; pass < slots_of(t); pass++)
        carve_pass(t, pass, exchange);
    if (!note_scratch(t, all_passes(t), &scratch, err) ||
        !carve_replicas(t, lookups, &scratch, err))
        return false;
    t->scratch = as_carve(lookups, scratch, 1);
    return true;
}

/* The number of ids changes from batch to batch, so every call is bound anew. */
static bool call(const struct as_embeddings *t, struct as_bags bags,
                 bool (*kernel)(struct as_bound *, struct as_error *), struct as_error *err)
{
    if (bags.ntables == 0)
        return true;
    struct as_bound *bound = as_bags_bind(t->exchange.dense->backend, &bags, t->scratch, err);
    const bool ok = bound && kernel(bound, err) && as_bags_wait(bound, err);
    as_bags_unbind(bound);
    return ok;
}

/* Between `widened` and a 16-bit row of outputs, either way. */
static void convert(const struct as_embeddings *t, struct as_bags bags, size_t first_feature,
                    struct as_matrix values, bool widens)
{
    for (size_t i = 0; values.dtype != AS_FP32 && i < bags.nlookups; i++) {
        const int64_t dim = bags.tables->dim;
        const struct as_matrix wide =
            as_matrix_at(bags.lookups[i].output, AS_FP32, values.rows, dim);
        const struct as_matrix narrow =
            as_matrix_part(values, 0, t->traffic[first_feature + i].column, values.rows, dim);
        as_dense_copy(t->exchange.dense, widens ? wide : narrow, widens ? narrow : wide);
    }
}

static bool forward_shards(struct as_embeddings *t, int64_t pass, const struct as_batch *batch,
                           struct as_matrix embedded, struct as_error *err)
{
    const size_t count = self_of(t)->nroutes;
    for (size_t i = 0; i < count; i++)
        t->lookups[i] = *kept_at(t, i, pass);
    if (!as_alltoall_ids(&t->exchange, batch->features, batch->id_weights, t->lookups, err))
        return false;
    for (size_t i = 0; i < count; i++)
        kept_at(t, i, pass)->count = t->lookups[i].count;
    return call(t, (struct as_bags){t->shards, t->state->nshards, t->lookups, count},
                as_bags_forward, err) &&
           as_alltoall_pooled(&t->exchange, t->pooled, embedded, err);
}

bool as_embeddings_forward(struct as_embeddings *t, int64_t pass, const struct as_batch *batch,
                       const struct as_batch *mirror, struct as_matrix embedded,
                       struct as_error *err)
{
    const struct as_task *task = t->exchange.task;
    if (!forward_shards(t, pass, batch, embedded, err))
        return false;
    for (size_t p = 0, f = 0; p < task->ntables; f += task->tables[p++].nfeatures) {
        struct as_bag_table table;
        if (!as_is_replicated(t->state->recipe, p))
            continue;
        const struct as_bags bags = replica_call(t, p, f, mirror, embedded, &table);
        table.gradient = (struct as_row_gradient){0};
        if (!as_zero_fetch_weights(t->state, p, err) || !call(t, bags, as_bags_forward, err))
            return false;
        convert(t, bags, f, embedded, false);
    }
    return true;
}

bool as_embeddings_backward(struct as_embeddings *t, int64_t pass, const struct as_batch *mirror,
                        struct as_matrix gradient, struct as_error *err)
{
    const struct as_task *task = t->exchange.task;
    const struct as_dense *dense = t->exchange.dense;
    float *kept = self_of(t)->nroutes ? (float *)kept_at(t, 0, pass)->output_gradient : NULL;
    if (!as_alltoall_gradients(&t->exchange, gradient, kept, err) ||
        (pass + 1 == t->passes && !call(t, all_passes(t), as_bags_backward, err)))
        return false;
    for (size_t p = 0, f = 0; p < task->ntables; f += task->tables[p++].nfeatures) {
        struct as_bag_table table;
        if (!as_is_replicated(t->state->recipe, p))
            continue;
        const struct as_bags bags = replica_call(t, p, f, mirror, gradient, &table);
        convert(t, bags, f, gradient, true);
        if (!call(t, bags, as_bags_backward, err))
            return false;
        as_zero_begin_grad(t->state, p);
        dense->ops->add_rows(dense, t->state->replicas[p].gradient, &t->touched);
        if (!as_zero_end_grad(t->state, p, err))
            return false;
    }
    return true;
}
