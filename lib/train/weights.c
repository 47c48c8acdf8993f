/* Copies weights, optimizer state and residuals between device memory and files. */
#include "train/weights.h"

#include "core/number.h"
#include "core/random.h"

/* A rank sends no heartbeat while it waits for the disk, so it must not leave much unwritten. */
#define SYNC_BYTES (256 * AS_MIB)

struct weights_transfer {
    const struct as_worker *worker;
    const struct as_observer *observer;
    const char *activity;
};

/* Whether checkpoints store the partition's second moment under that role. */
static bool is_second_moment(const struct as_param_partition *partition, enum as_tensor_role role)
{
    switch (partition->optim.optimizer) {
    case AS_SGD:
        break;
    case AS_ROWWISE_ADAGRAD:
    case AS_ADAGRAD:
        return role == (as_has_rowwise_moment(partition) ? AS_ROLE_ROW_SUM : AS_ROLE_SUM);
    case AS_ADAM:
        return role == AS_ROLE_EXP_AVG_SQ;
    }
    return false;
}

/* Returns the partition's tensor in that role, whose data is NULL if it has none. */
static struct as_matrix values_of(const struct as_param_partition *partition,
                                  enum as_tensor_role role)
{
    const struct as_optimizer_step *d = &partition->optim;
    const float *floats = role == AS_ROLE_WEIGHTS             ? d->master
                          : role == AS_ROLE_EXP_AVG           ? d->first_moment
                          : is_second_moment(partition, role) ? d->second_moment
                                                              : NULL;
    if (role == AS_ROLE_WEIGHTS && !floats)
        return d->weights;
    return as_matrix_at(floats, AS_FP32, d->weights.rows,
                        role == AS_ROLE_ROW_SUM ? 1 : d->weights.cols);
}

/* Returns as many rows from `row` on as fit in a chunk. It also reports progress, which keeps the
 * other ranks from timing out. */
static struct as_matrix next_chunk(const struct weights_transfer *t,
                                   const struct as_param_partition *partition,
                                   struct as_matrix values, int64_t row)
{
    const struct as_model_state *s = &t->worker->state;
    const int64_t rows = AS_MIN(values.rows - row, t->worker->chunk_floats / values.cols);
    as_progress(t->observer, t->activity,
                (double)(partition - s->partitions) / (double)s->npartitions);
    return as_submatrix(values, row, 0, rows, values.cols);
}

static size_t float_bytes(struct as_matrix m)
{
    return (size_t)(m.rows * m.cols) * sizeof(float);
}

static bool upload_chunk(const struct as_worker *w, struct as_matrix part, struct as_error *err)
{
    struct as_backend *backend = w->config->dense->backend;
    return backend->ops->upload(backend, w->staging, w->chunk, float_bytes(part), err);
}

static void initialize(const struct as_param_partition *partition, struct as_range rows,
                       uint64_t seed, float *out)
{
    const uint64_t key = as_parameter_key(partition->parameter, seed);
    for (int64_t row = rows.first; row < rows.end; row++)
        for (int64_t col = partition->cols.first; col < partition->cols.end; col++)
            *out++ = as_parameter_initial(partition->parameter, key, row, col);
}

static bool load_values(const struct weights_transfer *t,
                        const struct as_param_partition *partition, enum as_tensor_role role,
                        struct as_checkpoint_reader *reader, uint64_t seed, struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->config->dense;
    const struct as_matrix values = values_of(partition, role);
    struct as_matrix part;
    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, partition, values, row);
        const struct as_range rows = {.first = partition->rows.first + row,
                                      .end = partition->rows.first + row + part.rows};
        if (!reader)
            initialize(partition, rows, seed, w->chunk);
        else if (!as_checkpoint_reader_read(reader, partition->parameter, role, rows,
                                            partition->cols, w->chunk, err))
            return false;
        if (!upload_chunk(w, part, err))
            return false;
        as_dense_copy(dense, part, as_matrix_at(w->staging, AS_FP32, part.rows, part.cols));
    }
    return true;
}

static bool load_partition(const struct weights_transfer *t,
                           const struct as_param_partition *partition,
                           struct as_checkpoint_reader *reader, bool moments, uint64_t seed,
                           struct as_error *err)
{
    bool is_saved, has;
    if (!as_checkpoint_reader_has(reader, partition->parameter, AS_ROLE_WEIGHTS, &is_saved, err) ||
        !load_values(t, partition, AS_ROLE_WEIGHTS, is_saved ? reader : NULL, seed, err))
        return false;
    if (partition->optim.master)
        as_dense_copy(t->worker->config->dense, partition->optim.weights,
                      values_of(partition, AS_ROLE_WEIGHTS));
    for (enum as_tensor_role role = AS_ROLE_EXP_AVG; moments && is_saved && role < AS_ROLE_RESIDUAL;
         role++) {
        if (!values_of(partition, role).data)
            continue;
        if (!as_checkpoint_reader_has(reader, partition->parameter, role, &has, err) ||
            !(has || as_fail(err, AS_BAD_INPUT, "%s%s is missing", as_role_prefixes[role],
                             partition->parameter->name)) ||
            !load_values(t, partition, role, reader, seed, err))
            return false;
    }
    return true;
}

bool as_weights_load(struct as_worker *w, struct as_checkpoint_reader *reader, bool moments,
                     uint64_t seed, const struct as_observer *observer, struct as_error *err)
{
    const struct weights_transfer transfer = {
        .worker = w, .observer = observer, .activity = "initializing the weights"};
    bool ok = true;
    for (size_t i = 0; ok && i < w->state.npartitions; i++)
        ok = load_partition(&transfer, &w->state.partitions[i], reader, moments, seed, err);
    as_progress(observer, transfer.activity, 1);
    return ok && w->config->dense->ops->wait(w->config->dense, err);
}

static struct as_matrix residual_of(const struct as_replicated_param *replica)
{
    return as_matrix_at(replica->residual, AS_FP32, replica->weights.rows, replica->weights.cols);
}

static bool add_residual(const struct weights_transfer *t,
                         const struct as_replicated_param *replica,
                         struct as_checkpoint_reader *reader, float weight, struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->config->dense;
    const struct as_matrix values = residual_of(replica);
    struct as_matrix part;
    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, replica->partition, values, row);
        if (!as_checkpoint_reader_read(reader, replica->partition->parameter, AS_ROLE_RESIDUAL,
                                       (struct as_range){.first = row, .end = row + part.rows},
                                       (struct as_range){.end = part.cols}, w->chunk, err) ||
            !upload_chunk(w, part, err))
            return false;
        dense->ops->scale_add(dense, part.data, w->staging, AS_FP32,
                              (size_t)(part.rows * part.cols), weight, true);
    }
    return true;
}

bool as_residuals_load(struct as_worker *w, struct as_checkpoint_reader *reader, float weight,
                       const struct as_observer *observer, struct as_error *err)
{
    const struct weights_transfer transfer = {
        .worker = w, .observer = observer, .activity = "loading the residuals"};
    bool ok = true;
    for (size_t p = 0; ok && p < w->config->model->nparameters; p++) {
        const struct as_replicated_param *replica = &w->state.replicas[p];
        bool has;
        ok = as_checkpoint_reader_has(reader, &w->config->model->parameters[p], AS_ROLE_RESIDUAL,
                                      &has, err);
        if (ok && has && replica->residual)
            ok = add_residual(&transfer, replica, reader, weight, err);
        else if (ok && has && w->config->model->parameters[p].rows > 0)
            as_warn(observer, "dropping the checkpoint's residuals that this run does not use");
    }
    as_progress(observer, transfer.activity, 1);
    return ok;
}

static bool write_values(const struct weights_transfer *t,
                         const struct as_param_partition *partition, enum as_tensor_role role,
                         struct as_matrix values, struct as_safetensors_writer *writer,
                         struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->config->dense;
    const struct as_parameter *p = partition->parameter;
    struct as_matrix part;
    char name[192];
    if (!values.data || values.rows == 0)
        return true;
    const int length = snprintf(name, sizeof name, "%s%s", as_role_prefixes[role], p->name);
    if (values.rows < p->rows || as_range_size(partition->cols) < p->cols)
        snprintf(name + length, sizeof name - (size_t)length,
                 "[%" PRId64 ":%" PRId64 ",%" PRId64 ":%" PRId64 "]", partition->rows.first,
                 partition->rows.end, partition->cols.first, partition->cols.end);
    const bool is_vector = p->kind == AS_BIAS || role == AS_ROLE_ROW_SUM;
    as_safetensors_declare(writer, &(struct as_tensor){.name = name,
                                                       .dtype = AS_F32,
                                                       .rank = 2 - is_vector,
                                                       .shape = {values.rows, values.cols}});

    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, partition, values, row);
        as_dense_copy(dense, as_matrix_at(w->staging, AS_FP32, part.rows, part.cols), part);
        if (!dense->backend->ops->download(dense->backend, w->chunk, w->staging, float_bytes(part),
                                           err) ||
            !as_safetensors_write(writer, w->chunk, float_bytes(part), err))
            return false;
        if (writer->file->size % SYNC_BYTES < (int64_t)float_bytes(part) &&
            !as_file_sync(writer->file, err))
            return false;
    }
    return true;
}

bool as_weights_save(const struct as_worker *w, int64_t iteration, const char *path,
                     const struct as_observer *observer, struct as_error *err)
{
    enum { ENTRIES_PER_PARTITION = 5 }; /* four tensors, with longer names than usual */
    const struct as_model_state *s = &w->state;
    const struct weights_transfer transfer = {
        .worker = w, .observer = observer, .activity = "saving"};
    struct as_file file = {0};
    struct as_safetensors_writer writer = {0};
    bool ok = as_file_create(&file, path, err);
    if (ok) {
        as_safetensors_begin(&writer, &file, AS_WEIGHTS_KIND, AS_WEIGHTS_VERSION,
                             ENTRIES_PER_PARTITION * (int64_t)s->npartitions);
        as_safetensors_add_metadata(&writer, "rank", as_real(s->rank).text);
        as_safetensors_add_metadata(&writer, "iteration", as_real((double)iteration).text);
    }
    for (const struct as_param_partition *p = s->partitions; p < s->partitions + s->npartitions;
         p++)
        for (enum as_tensor_role role = 0; ok && !p->is_duplicate && role < AS_ROLE_RESIDUAL;
             role++)
            ok = write_values(&transfer, p, role, values_of(p, role), &writer, err);
    for (size_t p = 0; ok && p < w->config->model->nparameters; p++)
        if (s->replicas[p].residual)
            ok = write_values(&transfer, s->replicas[p].partition, AS_ROLE_RESIDUAL,
                              residual_of(&s->replicas[p]), &writer, err);
    ok = ok && w->config->dense->ops->wait(w->config->dense, err) &&
         as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_progress(observer, transfer.activity, 1);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}

bool as_weights_fingerprint(const struct as_worker *w, uint64_t *fingerprint, struct as_error *err)
{
    const struct as_bump_allocator *weights = &w->layout.regions[AS_USE_WEIGHTS];
    struct as_backend *backend = w->config->dense->backend;
    const size_t chunk = (size_t)w->chunk_floats * sizeof(float);
    *fingerprint = 0;
    for (size_t at = 0; w->state.stage < 3 && at < weights->used; at += chunk) {
        const size_t bytes = AS_MIN(weights->used - at, chunk);
        if (!backend->ops->download(backend, w->chunk, weights->base + at, bytes, err))
            return false;
        *fingerprint = as_hash(*fingerprint, as_hash_bytes(w->chunk, bytes));
    }
    return true;
}
