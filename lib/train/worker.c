#include "train/worker.h"

enum { LEAST_EVALUATED = 256, LEAST_CHUNK_FLOATS = 1 << 16 }; /* both for one rank at a time */

static bool create_batch(struct as_batch *batch, size_t nfeatures, struct as_pool *pool,
                         struct as_error *err)
{
    return AS_POOL_NEW(pool, batch->features, nfeatures, err) &&
           AS_POOL_NEW(pool, batch->id_weights, nfeatures, err);
}

static bool create_pass(struct as_worker *w, struct as_microbatch *pass, int64_t samples, int64_t passes,
                        struct as_error *err)
{
    const size_t nfeatures = w->recipe->source->nfeatures;
    pass->samples = samples;
    pass->share = as_local_samples(samples, w->state.rank, w->recipe->plan->ndevices);
    return create_batch(&pass->batch, nfeatures, &w->pool, err) &&
           create_batch(&pass->mirror, nfeatures, &w->pool, err) &&
           as_embeddings_create(&pass->tables, &w->state, samples, passes, err) &&
           as_network_create(&pass->network, &w->state, as_range_size(pass->share), passes > 0,
                             err);
}

/* The labels come first, so they mark where the whole batch starts. */
static void carve_batch(const struct as_microbatch *pass, struct as_batch *batch, struct as_carver *zone)
{
    const struct as_source *source = pass->tables.state->recipe->source;
    const int64_t samples = as_range_size(pass->share);
    size_t f = 0;
    batch->labels = as_carve_floats(zone, samples, 1);
    batch->numbers = as_carve_floats(zone, samples, source->nnumbers);
    for (const struct as_table *t = source->task.tables; f < source->nfeatures; t++) {
        for (const size_t end = f + t->nfeatures; f < end; f++) {
            const int64_t most = pass->tables.traffic[f].max_local_ids;
            batch->features[f].offsets = as_carve(zone, (size_t)samples + 1, sizeof(uint32_t));
            batch->features[f].ids = as_carve(zone, (size_t)most, sizeof(uint32_t));
            batch->id_weights[f] = t->weighted ? as_carve_floats(zone, most, 1) : NULL;
        }
    }
}

/* Where the host keeps its copies of the backend's buffers, if it needs any. */
static struct as_carver *host_of(struct as_worker *w)
{
    return as_backend_is_host(w->recipe->dense->backend) ? NULL : &w->room.host;
}

static bool carve_pass(struct as_worker *w, struct as_microbatch *pass, struct as_error *err)
{
    struct as_carver *host = host_of(w);
    struct as_carver *zone = as_memory_region(&w->room, AS_USE_BATCH), again = *zone;
    if (pass->samples == 0)
        return true;
    carve_batch(pass, &pass->mirror, zone);
    pass->batch_bytes = zone->used - again.used;
    carve_batch(pass, &pass->batch, host ? host : &again);
    as_network_place(&pass->network, as_memory_region(&w->room, AS_USE_ACTIVATIONS));
    return as_embeddings_place(&pass->tables, &w->room, host, err);
}

/* Held-out samples, by each rank. */
static int64_t scored_at_once(const struct as_worker *w)
{
    return w->evaluation->samples / w->recipe->plan->ndevices;
}

static bool carve(struct as_worker *w, struct as_error *err)
{
    struct as_memory_layout *room = &w->room;
    w->totals = as_carve(&room->zones[AS_USE_STAGING], AS_TOTALS, sizeof *w->totals);
    w->staging = as_carve_floats(&room->zones[AS_USE_STAGING], w->chunk_floats, 1);
    w->chunk = as_carve_floats(&room->host, w->chunk_floats, 1);
    w->logits = as_carve_floats(
        &room->host,
        AS_ROUND_UP(w->recipe->source->held_out, scored_at_once(w) * w->recipe->plan->ndevices), 1);
    as_model_state_place(&w->state, room);
    if (w->recipe->trains)
        as_grad_compressor_place(&w->squeeze, room, host_of(w));
    if (!carve_pass(w, &w->training, err))
        return false;
    room->all_in = &room->zones[AS_USE_EVALUATION];
    const bool ok = carve_pass(w, &w->larger, err);
    room->all_in = NULL;
    /* Both huge pages and a GPU's allocations come in this size. */
    room->zones[AS_USE_STAGING].used += -(size_t)as_worker_device_bytes(w) % (size_t)(2 * AS_MIB);
    return ok;
}

bool as_worker_create(struct as_worker *w, const struct as_train_config *recipe, int rank,
                      struct as_error *err)
{
    const int64_t ranks = recipe->plan->ndevices,
                  samples = recipe->pace.samples / recipe->pace.passes;
    const int64_t block = AS_CEIL_DIV(recipe->source->held_out, ranks);
    const int64_t least = ranks * AS_MIN(block, LEAST_EVALUATED);
    const bool is_enough = recipe->trains && samples >= least;
    *w = (struct as_worker){recipe, .evaluation = is_enough ? &w->training : &w->larger,
                            .chunk_floats = LEAST_CHUNK_FLOATS};
    for (size_t p = 0; p < recipe->model->nparameters; p++)
        w->chunk_floats = AS_MAX(w->chunk_floats, recipe->model->parameters[p].cols);
    return as_model_state_create(&w->state, recipe, rank, err) &&
           (!recipe->trains || (as_grad_compressor_create(&w->squeeze, &w->state, err) &&
                                create_pass(w, &w->training, samples, recipe->pace.passes, err))) &&
           (is_enough ||
            create_pass(w, &w->larger, AS_MIN(AS_MAX(samples, least), ranks * block), 0, err)) &&
           carve(w, err);
}

static void free_pass(struct as_microbatch *pass)
{
    as_embeddings_free(&pass->tables);
    as_network_free(&pass->network);
}

void as_worker_free(struct as_worker *w)
{
    if (w->recipe)
        as_buffer_free(w->recipe->dense->backend, &w->memory);
    free_pass(&w->training);
    free_pass(&w->larger);
    as_grad_compressor_free(&w->squeeze);
    as_model_state_free(&w->state);
    as_pool_clear(&w->pool);
}

int64_t as_worker_device_bytes(const struct as_worker *w)
{
    size_t bytes = 0;
    for (int use = 0; use < AS_MEMORY_USES; use++)
        bytes += w->room.zones[use].used;
    return (int64_t)bytes;
}

bool as_worker_allocate(struct as_worker *w, struct as_error *err)
{
    const struct as_dense *dense = w->recipe->dense;
    const int64_t bytes = as_worker_device_bytes(w);
    if (!as_buffer_allocate(dense->backend, &w->memory, (size_t)bytes, err) ||
        !AS_POOL_NEW(&w->pool, w->room.host.base, w->room.host.used, err))
        return false;
    as_dense_zero(dense, as_matrix_at(w->memory.data, AS_FP32, 1, bytes / (int64_t)sizeof(float)));
    char *next = w->memory.data;
    for (struct as_carver *zone = w->room.zones; zone < w->room.zones + AS_MEMORY_USES; zone++) {
        zone->base = next;
        next += zone->used;
        zone->used = 0;
    }
    w->room.host.used = 0;
    return carve(w, err) && dense->ops->wait(dense, err);
}

bool as_microbatch_forward(struct as_microbatch *pass, int64_t number, const struct as_dropout_seed *chance,
                     struct as_error *err)
{
    const struct as_train_config *recipe = pass->tables.state->recipe;
    const struct as_network *network = &pass->network;
    struct as_backend *backend = recipe->dense->backend;
    for (size_t f = 0; f < recipe->source->nfeatures; f++)
        pass->mirror.features[f].count = pass->batch.features[f].count;
    if (pass->mirror.labels != pass->batch.labels &&
        !backend->ops->upload(backend, pass->mirror.labels, pass->batch.labels, pass->batch_bytes,
                              err))
        return false;
    if (recipe->source->nnumbers > 0)
        as_dense_copy(recipe->dense, network->numbers,
                      as_matrix_at(pass->mirror.numbers, AS_FP32, network->samples,
                                   recipe->source->nnumbers));
    return as_embeddings_forward(&pass->tables, number, &pass->batch, &pass->mirror, network->embedded,
                             err) &&
           as_network_forward(network, chance, err);
}

bool as_microbatch_backward(struct as_microbatch *pass, int64_t number, const struct as_dropout_seed *chance,
                      struct as_error *err)
{
    return as_network_backward(&pass->network, chance, err) &&
           as_embeddings_backward(&pass->tables, number, &pass->mirror, pass->network.embedded_gradient,
                              err);
}

static bool fetch_logits(const struct as_worker *w, int64_t count, float *to, struct as_error *err)
{
    const struct as_dense *dense = w->recipe->dense;
    for (int64_t first = 0; first < count; first += w->chunk_floats) {
        const int64_t taken = AS_MIN(count - first, w->chunk_floats);
        as_dense_copy(dense, as_matrix_at(w->staging, AS_FP32, taken, 1),
                      as_matrix_part(w->evaluation->network.logits, first, 0, taken, 1));
        if (!dense->backend->ops->download(dense->backend, to + first, w->staging,
                                           (size_t)taken * sizeof *to, err))
            return false;
    }
    return dense->ops->wait(dense, err); /* now, or the next batch's ids would be blamed */
}

/* The ranks go through the samples side by side, so a streamed file is read at one pace by all. */
bool as_worker_evaluate(struct as_worker *w, struct as_evaluation *verdict, struct as_error *err)
{
    const struct as_train_config *recipe = w->recipe;
    struct as_source *source = recipe->source;
    struct as_microbatch *pass = w->evaluation;
    const int64_t step = scored_at_once(w), total = source->held_out;
    for (int64_t done = 0; done < total; done += step * recipe->plan->ndevices) {
        const int64_t first = done + step * w->state.rank;
        const struct as_range range = {AS_MIN(first, total), AS_MIN(first + step, total)};
        as_batch_reset(&pass->batch, source);
        if (range.first < range.end && !source->ops->held_out(source, range, &pass->batch, err))
            return false;
        as_batch_pad(&pass->batch, source, (uint32_t)as_range_size(pass->share));
        if (!as_microbatch_forward(pass, 0, NULL, err) ||
            !fetch_logits(w, as_range_size(range), w->logits + first, err) ||
            !as_comm_collect(recipe->comm, w->logits + first, w->logits + done,
                             (size_t)step * sizeof(float), err))
            return false;
    }
    return source->ops->judge(source, w->logits, verdict, err);
}
