/* Chooses a rank's partitions, and places their buffers. */
#include "train/model_state.h"

static struct as_param_partition *add_partition(struct as_model_state *s, size_t parameter,
                                                struct as_range rows, struct as_range cols)
{
    const struct as_train_config *config = s->config;
    const struct as_parameter *p = &config->model->parameters[parameter];
    struct as_param_partition *partition = &s->partitions[s->npartitions++];
    *partition = (struct as_param_partition){
        .parameter = p,
        .rows = rows,
        .cols = cols,
        .optim = {.optimizer = (enum as_optimizer)config->options->optimizer,
                  .is_lazy = p->kind == AS_TABLE && config->model->is_lazy,
                  .first_row = (uint32_t)rows.first,
                  .first_col = (uint32_t)cols.first}};
    return partition;
}

bool as_model_state_create(struct as_model_state *s, const struct as_train_config *config, int rank,
                           struct as_error *err)
{
    const struct as_model *model = config->model;
    const struct as_plan *plan = config->plan;
    *s = (struct as_model_state){
        .config = config, .rank = rank, .stage = (int)config->options->zero_stage};
    if (!AS_ARENA_NEW(&s->arena, s->partitions, plan->nshards + model->nparameters, err) ||
        !AS_ARENA_NEW(&s->arena, s->replicas, model->nparameters, err) ||
        !AS_ARENA_NEW(&s->arena, s->spans, model->nparameters, err))
        return false;
    for (const struct as_shard *shard = plan->shards; shard < plan->shards + plan->nshards; shard++)
        if (shard->device == rank && as_shard_needs_alltoall(plan, shard))
            add_partition(s, shard->table, shard->rows, shard->cols);
    s->nshards = s->npartitions;

    const int blocks = s->stage > 0 ? plan->ndevices : 1;
    for (size_t p = 0; p < model->nparameters; p++) {
        const struct as_parameter *parameter = &model->parameters[p];
        struct as_replicated_param *replica = &s->replicas[p];
        if (!as_is_replicated(config, p))
            continue;
        replica->block = AS_CEIL_DIV(parameter->rows, blocks);
        replica->partition =
            add_partition(s, p, as_row_block(parameter->rows, blocks, rank % blocks),
                          (struct as_range){.end = parameter->cols});
        replica->partition->is_duplicate = rank >= blocks;
        replica->partition->optim.zero_grad = s->stage != 1;
    }
    return true;
}

void as_model_state_free(struct as_model_state *state)
{
    as_mem_arena_clear(&state->arena);
}

static struct as_matrix place_like(const struct as_param_partition *partition, enum as_dtype dtype,
                                   struct as_bump_allocator *region)
{
    return as_carve_matrix(region, dtype, as_range_size(partition->rows),
                           as_range_size(partition->cols));
}

/* Row-wise Adagrad applies to tables only. A dense layer gets one sum per weight. */
static void place_moments(struct as_param_partition *partition, struct as_bump_allocator *region)
{
    struct as_optimizer_step *d = &partition->optim;
    const int64_t rows = as_range_size(partition->rows), cols = as_range_size(partition->cols);
    const struct as_optimizer_info *info = &as_optimizers[d->optimizer];
    d->first_moment = info->has_first_moment ? as_carve_floats(region, rows, cols) : NULL;
    d->second_moment =
        info->second_moment == AS_NO_MOMENT
            ? NULL
            : as_carve_floats(region, rows, as_has_rowwise_moment(partition) ? 1 : cols);
}

/* Returns an upper bound on the distinct rows that an iteration touches. */
static int64_t max_touched_rows(const struct as_train_config *config,
                                const struct as_param_partition *partition)
{
    const struct as_source *source = config->source;
    const size_t table = (size_t)(partition->parameter - config->model->parameters);
    size_t feature = 0;
    int64_t ids = 0;
    for (size_t t = 0; t < table; t++)
        feature += source->task.tables[t].nfeatures;
    for (size_t f = 0; f < source->task.tables[table].nfeatures; f++)
        ids += source->ops->max_ids(source, feature + f, config->batching.microbatch_size);
    return AS_MIN(ids * config->batching.microbatches, as_range_size(partition->rows));
}

/* A shard has no fp32 master copy, because plans count none. In 16 bits its updates use stochastic
 * rounding instead. */
static void place_shard(const struct as_train_config *config, struct as_param_partition *partition,
                        struct as_memory_layout *layout)
{
    struct as_optimizer_step *d = &partition->optim;
    struct as_bump_allocator *gradients = as_memory_region(layout, AS_USE_TABLE_GRADIENTS);
    d->weights =
        place_like(partition, config->dtype, as_memory_region(layout, AS_USE_TABLE_WEIGHTS));
    if (!config->trains)
        return;
    place_moments(partition, as_memory_region(layout, AS_USE_TABLE_STATE));
    const int64_t rows = d->is_lazy ? max_touched_rows(config, partition) : d->weights.rows;
    d->gradient = as_carve_matrix(gradients, AS_FP32, rows, d->weights.cols);
    if (d->is_lazy) {
        d->rows = as_bump_alloc(gradients, (size_t)rows, sizeof *d->rows);
        d->count = as_bump_alloc(gradients, 1, sizeof *d->count);
    }
}

/* Places a full tensor, which it returns, and this rank's part of it, *local. If `temporary` is
 * NULL, the full tensor is persistent and *local is a view of it. Otherwise only *local
 * persists. What persists has `dtype`, and what is temporary has the run's precision. */
static struct as_matrix place_full_and_local(const struct as_model_state *s,
                                             const struct as_replicated_param *replica,
                                             enum as_dtype dtype, struct as_matrix *local,
                                             struct as_bump_allocator *persistent,
                                             struct as_bump_allocator *temporary)
{
    const struct as_param_partition *partition = replica->partition;
    const struct as_parameter *p = partition->parameter;
    const int64_t padded = replica->block * (s->stage > 0 ? s->config->plan->ndevices : 1);
    struct as_matrix full = temporary
                                ? as_carve_matrix(temporary, s->config->dtype, padded, p->cols)
                                : as_carve_matrix(persistent, dtype, padded, p->cols);
    full.rows = p->rows;
    *local = temporary ? place_like(partition, dtype, persistent)
                       : as_submatrix(full, partition->rows.first, 0,
                                      as_range_size(partition->rows), p->cols);
    return full;
}

static void place_replica(const struct as_model_state *s, struct as_replicated_param *replica,
                          struct as_memory_layout *layout, struct as_bump_allocator *temporary,
                          size_t *max_temporary)
{
    struct as_param_partition *partition = replica->partition;
    struct as_optimizer_step *d = &partition->optim;
    if (partition->parameter->kind != AS_BIAS) /* each layer or table reuses the same memory */
        temporary->used = 0;
    replica->weights = place_full_and_local(s, replica, s->config->dtype, &d->weights,
                                            as_memory_region(layout, AS_USE_WEIGHTS),
                                            s->stage >= 3 ? temporary : NULL);
    *max_temporary = AS_MAX(*max_temporary, temporary->used);
    if (!s->config->trains)
        return;
    if (partition->parameter->kind == AS_TABLE) /* its backward pass does not read its weights */
        temporary->used = 0;
    replica->gradient = place_full_and_local(s, replica, as_gradient_dtype(s->config), &d->gradient,
                                             as_memory_region(layout, AS_USE_GRADIENTS),
                                             s->stage >= 2 ? temporary : NULL);
    *max_temporary = AS_MAX(*max_temporary, temporary->used);
    if (s->config->dtype != AS_FP32)
        d->master = place_like(partition, AS_FP32, as_memory_region(layout, AS_USE_MASTER)).data;
    place_moments(partition, as_memory_region(layout, AS_USE_MOMENTS));
}

void as_model_state_place(struct as_model_state *s, struct as_memory_layout *layout)
{
    const enum as_dtype dtype = as_gradient_dtype(s->config);
    struct as_bump_allocator *gradients = as_memory_region(layout, AS_USE_GRADIENTS),
                             *zero = as_memory_region(layout, AS_USE_ZERO);
    struct as_bump_allocator temporary = {.base = zero->base};
    for (size_t i = 0; i < s->nshards; i++)
        place_shard(s->config, &s->partitions[i], layout);
    for (size_t p = 0; p < s->config->model->nparameters; p++)
        if (s->replicas[p].partition)
            place_replica(s, &s->replicas[p], layout, &temporary, &zero->used);
    s->gradients =
        as_matrix_at(gradients->base, dtype, 1, (int64_t)(gradients->used / as_dtype_bytes(dtype)));
}
