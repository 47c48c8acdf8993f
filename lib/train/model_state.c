/* Which pieces a rank has, and where their buffers lie. */
#include "train/model_state.h"

static struct as_param_partition *add_piece(struct as_model_state *s, size_t parameter, struct as_range rows,
                                  struct as_range cols)
{
    const struct as_train_config *recipe = s->recipe;
    const struct as_parameter *p = &recipe->model->parameters[parameter];
    struct as_param_partition *piece = &s->pieces[s->npieces++];
    *piece = (struct as_param_partition){p, rows, cols,
                               .descent = {(enum as_optimizer)recipe->options->optimizer,
                                           .is_lazy = p->kind == AS_TABLE && recipe->model->is_lazy,
                                           .first_row = (uint32_t)rows.first,
                                           .first_col = (uint32_t)cols.first}};
    return piece;
}

bool as_model_state_create(struct as_model_state *s, const struct as_train_config *recipe, int rank,
                     struct as_error *err)
{
    const struct as_model *model = recipe->model;
    const struct as_plan *plan = recipe->plan;
    *s = (struct as_model_state){recipe, rank, (int)recipe->options->zero_stage};
    if (!AS_POOL_NEW(&s->pool, s->pieces, plan->nshards + model->nparameters, err) ||
        !AS_POOL_NEW(&s->pool, s->replicas, model->nparameters, err) ||
        !AS_POOL_NEW(&s->pool, s->spans, model->nparameters, err))
        return false;
    for (const struct as_shard *shard = plan->shards; shard < plan->shards + plan->nshards; shard++)
        if (shard->device == rank && as_shard_needs_alltoall(plan, shard))
            add_piece(s, shard->table, shard->rows, shard->cols);
    s->nshards = s->npieces;

    const int blocks = s->stage > 0 ? plan->ndevices : 1;
    for (size_t p = 0; p < model->nparameters; p++) {
        const struct as_parameter *parameter = &model->parameters[p];
        struct as_replica *replica = &s->replicas[p];
        if (!as_is_replicated(recipe, p))
            continue;
        replica->block = AS_CEIL_DIV(parameter->rows, blocks);
        replica->piece = add_piece(s, p, as_row_block(parameter->rows, blocks, rank % blocks),
                                   (struct as_range){0, parameter->cols});
        replica->piece->is_copy = rank >= blocks;
        replica->piece->descent.clears = s->stage != 1;
    }
    return true;
}

void as_model_state_free(struct as_model_state *state)
{
    as_pool_clear(&state->pool);
}

static struct as_matrix carve_like(const struct as_param_partition *piece, enum as_dtype dtype,
                                   struct as_carver *zone)
{
    return as_carve_matrix(zone, dtype, as_range_size(piece->rows), as_range_size(piece->cols));
}

/* Row-wise Adagrad is for tables. A layer has a sum for each weight. */
static void carve_moments(struct as_param_partition *piece, struct as_carver *zone)
{
    struct as_descent *d = &piece->descent;
    const int64_t rows = as_range_size(piece->rows), cols = as_range_size(piece->cols);
    const struct as_optimizer_info *info = &as_optimizers[d->optimizer];
    d->first = info->has_first_moment ? as_carve_floats(zone, rows, cols) : NULL;
    d->second = info->second_moment == AS_NO_MOMENT
                    ? NULL
                    : as_carve_floats(zone, rows, as_has_rowwise_moment(piece) ? 1 : cols);
}

/* The most distinct rows that an iteration can touch. */
static int64_t most_touched(const struct as_train_config *recipe, const struct as_param_partition *piece)
{
    const struct as_source *source = recipe->source;
    const size_t table = (size_t)(piece->parameter - recipe->model->parameters);
    size_t feature = 0;
    int64_t ids = 0;
    for (size_t t = 0; t < table; t++)
        feature += source->task.tables[t].nfeatures;
    for (size_t f = 0; f < source->task.tables[table].nfeatures; f++)
        ids +=
            source->ops->most_ids(source, feature + f, recipe->pace.samples / recipe->pace.passes);
    return AS_MIN(ids * recipe->pace.passes, as_range_size(piece->rows));
}

/* A shard has no master copy, as its plan counts none; in 16 bits it is rounded at random instead.
 */
static void carve_shard(const struct as_train_config *recipe, struct as_param_partition *piece,
                        struct as_memory_layout *room)
{
    struct as_descent *d = &piece->descent;
    struct as_carver *gradients = as_memory_region(room, AS_USE_TABLE_GRADIENTS);
    d->weights = carve_like(piece, recipe->dtype, as_memory_region(room, AS_USE_TABLE_WEIGHTS));
    if (!recipe->trains)
        return;
    carve_moments(piece, as_memory_region(room, AS_USE_TABLE_STATE));
    const int64_t rows = d->is_lazy ? most_touched(recipe, piece) : d->weights.rows;
    d->gradient = as_carve_matrix(gradients, AS_FP32, rows, d->weights.cols);
    if (d->is_lazy) {
        d->rows = as_carve(gradients, (size_t)rows, sizeof *d->rows);
        d->count = as_carve(gradients, 1, sizeof *d->count);
    }
}

/* Makes the whole in `kept` and the piece a part of it; or, if there is a `lent`, the whole there
 * and only the piece in `kept`. */
static struct as_matrix carve_pair(const struct as_model_state *s, const struct as_replica *replica,
                                   struct as_matrix *share, struct as_carver *kept,
                                   struct as_carver *lent)
{
    const struct as_param_partition *piece = replica->piece;
    const struct as_parameter *p = piece->parameter;
    const int64_t padded = replica->block * (s->stage > 0 ? s->recipe->plan->ndevices : 1);
    struct as_matrix whole = as_carve_matrix(lent ? lent : kept, s->recipe->dtype, padded, p->cols);
    whole.rows = p->rows;
    *share = lent
                 ? carve_like(piece, whole.dtype, kept)
                 : as_matrix_part(whole, piece->rows.first, 0, as_range_size(piece->rows), p->cols);
    return whole;
}

static void carve_replica(const struct as_model_state *s, struct as_replica *replica,
                          struct as_memory_layout *room, struct as_carver *lent, size_t *most_lent)
{
    struct as_param_partition *piece = replica->piece;
    struct as_descent *d = &piece->descent;
    if (piece->parameter->kind != AS_BIAS)
        lent->used = 0;
    replica->weights = carve_pair(s, replica, &d->weights, as_memory_region(room, AS_USE_WEIGHTS),
                                  s->stage >= 3 ? lent : NULL);
    *most_lent = AS_MAX(*most_lent, lent->used);
    if (!s->recipe->trains)
        return;
    if (piece->parameter->kind == AS_TABLE) /* its backward pass does not read its weights */
        lent->used = 0;
    replica->gradient = carve_pair(s, replica, &d->gradient, as_memory_region(room, AS_USE_GRADIENTS),
                                   s->stage >= 2 ? lent : NULL);
    *most_lent = AS_MAX(*most_lent, lent->used);
    if (s->recipe->dtype != AS_FP32)
        d->master = carve_like(piece, AS_FP32, as_memory_region(room, AS_USE_MASTER)).data;
    carve_moments(piece, as_memory_region(room, AS_USE_MOMENTS));
}

void as_model_state_place(struct as_model_state *s, struct as_memory_layout *room)
{
    const enum as_dtype dtype = s->recipe->dtype;
    struct as_carver *gradients = as_memory_region(room, AS_USE_GRADIENTS),
                     *zero = as_memory_region(room, AS_USE_ZERO);
    struct as_carver lent = {zero->base};
    for (struct as_param_partition *piece = s->pieces; piece < s->pieces + s->nshards; piece++)
        carve_shard(s->recipe, piece, room);
    for (size_t p = 0; p < s->recipe->model->nparameters; p++)
        if (s->replicas[p].piece)
            carve_replica(s, &s->replicas[p], room, &lent, &zero->used);
    s->gradients =
        as_matrix_at(gradients->base, dtype, 1, (int64_t)(gradients->used / as_dtype_bytes(dtype)));
}
