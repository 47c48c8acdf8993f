#include "train/weights.h"

#include "core/random.h"

struct transfer {
    const struct as_worker *worker;
    const struct as_observer *observer;
    const char *what;
};

/* Whether checkpoints keep the piece's second moment under that role. */
static bool is_second_moment(const struct as_param_partition *piece, enum as_tensor_role role)
{
    switch (piece->descent.optimizer) {
    case AS_SGD:
        break;
    case AS_ROWWISE_ADAGRAD:
        return role == (as_has_rowwise_moment(piece) ? AS_ROLE_ROW_SUM : AS_ROLE_SUM);
    case AS_ADAM:
        return role == AS_ROLE_EXP_AVG_SQ;
    }
    return false;
}

/* The values that a piece has in that role, with no data if it has none. */
static struct as_matrix values_of(const struct as_param_partition *piece, enum as_tensor_role role)
{
    const struct as_descent *d = &piece->descent;
    const float *floats = role == AS_ROLE_WEIGHTS         ? d->master
                          : role == AS_ROLE_EXP_AVG         ? d->first
                          : is_second_moment(piece, role) ? d->second
                                                          : NULL;
    if (role == AS_ROLE_WEIGHTS && !floats)
        return d->weights;
    return as_matrix_at(floats, AS_FP32, d->weights.rows,
                        role == AS_ROLE_ROW_SUM ? 1 : d->weights.cols);
}

/* The rows of `values` from `row` on that fit a chunk. Each is a sign of progress. */
static struct as_matrix next_chunk(const struct transfer *t, const struct as_param_partition *piece,
                                   struct as_matrix values, int64_t row)
{
    const struct as_model_state *s = &t->worker->state;
    const int64_t rows = AS_MIN(values.rows - row, t->worker->chunk_floats / values.cols);
    as_progress(t->observer, t->what, (double)(piece - s->pieces) / (double)s->npieces);
    return as_matrix_part(values, row, 0, rows, values.cols);
}

static size_t float_bytes(struct as_matrix m)
{
    return (size_t)(m.rows * m.cols) * sizeof(float);
}

static void draw(const struct as_param_partition *piece, struct as_range rows, uint64_t seed, float *out)
{
    const uint64_t key = as_parameter_key(piece->parameter, seed);
    for (int64_t row = rows.first; row < rows.end; row++)
        for (int64_t col = piece->cols.first; col < piece->cols.end; col++)
            *out++ = as_parameter_initial(piece->parameter, key, row, col);
}

static bool set_values(const struct transfer *t, const struct as_param_partition *piece, enum as_tensor_role role,
                       const struct as_checkpoint_reader *stash, uint64_t seed, struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->recipe->dense;
    const struct as_matrix values = values_of(piece, role);
    struct as_matrix part;
    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, piece, values, row);
        const struct as_range rows = {piece->rows.first + row, piece->rows.first + row + part.rows};
        if (!stash)
            draw(piece, rows, seed, w->chunk);
        if ((stash &&
             !as_checkpoint_reader_read(stash, piece->parameter, role, rows, piece->cols, w->chunk, err)) ||
            !dense->backend->ops->upload(dense->backend, w->staging, w->chunk, float_bytes(part),
                                         err))
            return false;
        as_dense_copy(dense, part, as_matrix_at(w->staging, AS_FP32, part.rows, part.cols));
    }
    return true;
}

static bool set_piece(const struct transfer *t, const struct as_param_partition *piece,
                      struct as_checkpoint_reader *stash, bool moments, uint64_t seed, struct as_error *err)
{
    bool is_stored, has;
    if (!as_checkpoint_reader_has(stash, piece->parameter, AS_ROLE_WEIGHTS, &is_stored, err) ||
        !set_values(t, piece, AS_ROLE_WEIGHTS, is_stored ? stash : NULL, seed, err))
        return false;
    if (piece->descent.master)
        as_dense_copy(t->worker->recipe->dense, piece->descent.weights,
                      values_of(piece, AS_ROLE_WEIGHTS));
    for (enum as_tensor_role role = AS_ROLE_EXP_AVG; moments && is_stored && role < AS_ROLE_RESIDUAL;
         role++) {
        if (!values_of(piece, role).data)
            continue;
        if (!as_checkpoint_reader_has(stash, piece->parameter, role, &has, err) ||
            !(has || as_fail(err, AS_BAD_INPUT, "%s%s is missing", as_role_prefixes[role],
                             piece->parameter->name)) ||
            !set_values(t, piece, role, stash, seed, err))
            return false;
    }
    return true;
}

bool as_weights_load(struct as_worker *w, struct as_checkpoint_reader *stash, bool moments, uint64_t seed,
                    const struct as_observer *observer, struct as_error *err)
{
    const struct transfer transfer = {w, observer, "setting the weights"};
    bool ok = true;
    for (size_t i = 0; ok && i < w->state.npieces; i++)
        ok = set_piece(&transfer, &w->state.pieces[i], stash, moments, seed, err);
    as_progress(observer, transfer.what, 1);
    return ok && w->recipe->dense->ops->wait(w->recipe->dense, err);
}

static struct as_matrix residual_of(const struct as_replica *replica)
{
    return as_matrix_at(replica->residual, AS_FP32, replica->weights.rows, replica->weights.cols);
}

static bool add_residual(const struct transfer *t, const struct as_replica *replica,
                         const struct as_checkpoint_reader *stash, float share, struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->recipe->dense;
    const struct as_matrix values = residual_of(replica);
    struct as_matrix part;
    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, replica->piece, values, row);
        if (!as_checkpoint_reader_read(stash, replica->piece->parameter, AS_ROLE_RESIDUAL,
                           (struct as_range){row, row + part.rows}, (struct as_range){0, part.cols},
                           w->chunk, err) ||
            !dense->backend->ops->upload(dense->backend, w->staging, w->chunk, float_bytes(part),
                                         err))
            return false;
        dense->ops->blend(dense, part.data, w->staging, AS_FP32, (size_t)(part.rows * part.cols),
                          share, true);
    }
    return true;
}

bool as_residuals_load(struct as_worker *w, struct as_checkpoint_reader *stash, float share,
                      const struct as_observer *observer, struct as_error *err)
{
    const struct transfer transfer = {w, observer, "setting the residuals"};
    bool ok = true;
    for (size_t p = 0; ok && p < w->recipe->model->nparameters; p++) {
        const struct as_replica *replica = &w->state.replicas[p];
        bool has;
        ok = as_checkpoint_reader_has(stash, &w->recipe->model->parameters[p], AS_ROLE_RESIDUAL, &has, err);
        if (ok && has && replica->residual)
            ok = add_residual(&transfer, replica, stash, share, err);
        else if (ok && has && w->recipe->model->parameters[p].rows > 0)
            as_notice(
                observer,
                "the checkpoint has residuals for which this run has no use, so they are dropped");
    }
    as_progress(observer, transfer.what, 1);
    return ok;
}

static bool write_values(const struct transfer *t, const struct as_param_partition *piece, enum as_tensor_role role,
                         struct as_matrix values, struct as_safetensors_writer *writer,
                         struct as_error *err)
{
    const struct as_worker *w = t->worker;
    const struct as_dense *dense = w->recipe->dense;
    const struct as_parameter *p = piece->parameter;
    struct as_matrix part;
    char name[192];
    if (!values.data || values.rows == 0)
        return true;
    const int length = snprintf(name, sizeof name, "%s%s", as_role_prefixes[role], p->name);
    if (values.rows < p->rows || as_range_size(piece->cols) < p->cols)
        snprintf(name + length, sizeof name - (size_t)length,
                 "[%" PRId64 ":%" PRId64 ",%" PRId64 ":%" PRId64 "]", piece->rows.first,
                 piece->rows.end, piece->cols.first, piece->cols.end);
    const bool is_vector = p->kind == AS_BIAS || role == AS_ROLE_ROW_SUM;
    as_safetensors_declare(
        writer, &(struct as_tensor){name, AS_F32, 2 - is_vector, {values.rows, values.cols}});

    for (int64_t row = 0; row < values.rows; row += part.rows) {
        part = next_chunk(t, piece, values, row);
        as_dense_copy(dense, as_matrix_at(w->staging, AS_FP32, part.rows, part.cols), part);
        if (!dense->backend->ops->download(dense->backend, w->chunk, w->staging, float_bytes(part),
                                           err) ||
            !as_file_write(writer->file, w->chunk, float_bytes(part), err))
            return false;
    }
    return true;
}

bool as_weights_save(const struct as_worker *w, const char *path,
                      const struct as_observer *observer, struct as_error *err)
{
    enum { HEADER_ENTRIES_PER_PIECE = 5 }; /* four tensors, with longer names than usual */
    const struct as_model_state *s = &w->state;
    const struct transfer transfer = {w, observer, "saving"};
    struct as_file file = {0};
    struct as_safetensors_writer writer = {0};
    bool ok = as_file_create(&file, path, err);
    if (ok)
        as_safetensors_begin(&writer, &file, AS_WEIGHTS_KIND, AS_WEIGHTS_VERSION,
                             HEADER_ENTRIES_PER_PIECE * (int64_t)s->npieces);
    for (const struct as_param_partition *piece = s->pieces; piece < s->pieces + s->npieces; piece++)
        for (enum as_tensor_role role = 0; ok && !piece->is_copy && role < AS_ROLE_RESIDUAL; role++)
            ok = write_values(&transfer, piece, role, values_of(piece, role), &writer, err);
    for (size_t p = 0; ok && p < w->recipe->model->nparameters; p++)
        if (s->replicas[p].residual)
            ok = write_values(&transfer, s->replicas[p].piece, AS_ROLE_RESIDUAL,
                              residual_of(&s->replicas[p]), &writer, err);
    ok = ok && w->recipe->dense->ops->wait(w->recipe->dense, err) &&
         as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_progress(observer, transfer.what, 1);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    return ok;
}

bool as_weights_fingerprint(const struct as_worker *w, uint64_t *fingerprint, struct as_error *err)
{
    const struct as_carver *weights = &w->room.zones[AS_USE_WEIGHTS];
    struct as_backend *backend = w->recipe->dense->backend;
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
