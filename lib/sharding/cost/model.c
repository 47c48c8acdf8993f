/* Creates, loads, saves and evaluates a cost model of any architecture. */
#include "sharding/cost/model.h"

#include "core/json_writer.h"
#include "core/names.h"
#include "core/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define KIND "autoshard cost model"
#define VERSION 1

const char *const as_cost_kind_names[] = {"rates", "autoshard", NULL};
static const struct as_cost_architecture *const architectures[] = {&as_rates_architecture,
                                                                   &as_autoshard_architecture};

bool as_cost_model_create(struct as_cost_model *model, const struct as_dense *dense,
                          enum as_cost_kind kind, struct as_error *err)
{
    const struct as_cost_architecture *architecture = architectures[kind];
    *model = (struct as_cost_model){.architecture = architecture,
                                    .params = {.dense = dense},
                                    .normalizer = as_normalizer_identity(architecture->inputs),
                                    .unit_ms = 1};
    if (!(model->network = as_alloc(1, architecture->network_bytes, err)))
        return false;
    architecture->declare(model);
    return as_params_allocate(&model->params, err);
}

void as_cost_model_free(struct as_cost_model *model)
{
    if (model->network)
        model->architecture->release(model);
    free(model->network);
    as_params_free(&model->params);
    as_reuse_profiler_free(&model->profiler);
    *model = (struct as_cost_model){0};
}

static bool read_model(struct as_cost_model *model, const struct as_dense *dense,
                       const struct as_safetensors *file, struct as_error *err)
{
    const char *name = as_safetensors_metadata(file, "model");
    int kind;
    if (!as_parse_choice(name ? name : "", "its model", as_cost_kind_names, &kind, err) ||
        !as_cost_model_create(model, dense, (enum as_cost_kind)kind, err))
        return false;
    return as_safetensors_metadata_real(file, "unit_ms", 1e-30, 1e30, &model->unit_ms, err) &&
           as_normalizer_load(&model->normalizer, file, err) &&
           as_params_load(&model->params, "", file, &model->params.values, err);
}

bool as_cost_model_load(struct as_cost_model *model, const struct as_dense *dense, const char *path,
                        struct as_error *err)
{
    *model = (struct as_cost_model){0};
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    if (!file)
        return false;
    const bool ok = read_model(model, dense, file, err);
    as_provenance_load(&model->provenance, file);
    model->profiler.ignores_batch = !*model->provenance.values[AS_PROVENANCE_BATCH];
    model->path = path;
    as_safetensors_close(file);
    return ok || as_fail_at(err, "%s", path);
}

bool as_cost_is_foreign_file(const char *path)
{
    char start[128] = {0};
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    const size_t length = file ? fread(start, 1, sizeof start, file) : 0;
    if (file)
        fclose(file);
    return length > 0 &&
           !(as_safetensors_recognise(start, length) && memmem(start, length, KIND, strlen(KIND)));
}

bool as_cost_file_may_have_more_loads(const char *path, int64_t loads)
{
    struct as_error ignored;
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size == 0)
        return false;
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, &ignored);
    const bool has_no_more =
        file && as_safetensors_metadata_int(file, "loads", 0, loads, &(int64_t){0}, &ignored);
    as_safetensors_close(file);
    return !has_no_more;
}

bool as_cost_model_save(const struct as_cost_model *model, struct as_file *file,
                        struct as_error *err)
{
    struct as_safetensors_writer writer;
    as_safetensors_begin(&writer, file, KIND, VERSION,
                         (int64_t)model->params.count + AS_PROVENANCE_HEADER_ENTRIES);
    for (size_t kind = 0; kind < AS_COUNT(architectures); kind++)
        if (architectures[kind] == model->architecture)
            as_safetensors_add_metadata(&writer, "model", as_cost_kind_names[kind]);
    as_safetensors_add_metadata(&writer, "unit_ms", as_real(model->unit_ms).text);
    as_safetensors_add_metadata(&writer, "loads", as_real((double)model->loads).text);
    as_provenance_save(&model->provenance, &writer);
    bool ok = as_normalizer_save(&model->normalizer, &writer, err) &&
              as_params_save(&model->params, "", &model->params.values, &writer, err) &&
              as_safetensors_finish(&writer, err);
    as_safetensors_writer_free(&writer);
    return ok;
}

bool as_cost_featurize(struct as_cost_model *model, const struct as_task *task,
                       const struct as_plan *plan, struct as_feature_matrix *rows,
                       struct as_mem_arena *arena, struct as_plan_features *features,
                       struct as_error *err)
{
    const struct as_shard *end = plan->shards + plan->nshards;
    if (!AS_ARENA_NEW(arena, features->rows, plan->nshards, err) ||
        !AS_ARENA_NEW(arena, features->starts, plan->ndevices + 2, err))
        return false;

    /* A counting sort by device. Each device's cursor ends at the next device's start offset. */
    size_t *cursors = features->starts + 1;
    for (const struct as_shard *shard = plan->shards; shard < end; shard++)
        cursors[shard->device + 1] += as_range_size(shard->cols) > 0;
    for (int d = 1; d < plan->ndevices; d++)
        cursors[d] += cursors[d - 1];
    for (const struct as_shard *shard = plan->shards; shard < end; shard++) {
        double row[AS_MAX_FEATURE_WIDTH];
        if (as_range_size(shard->cols) > 0 &&
            !(model->architecture->featurize(&model->profiler, task, plan, shard, row, err) &&
              as_feature_matrix_add(rows, row, &features->rows[cursors[shard->device]++], err)))
            return false;
    }
    return true;
}

bool as_cost_forward(struct as_cost_model *model, const struct as_load_batch *batch, double *ms,
                     struct as_error *err)
{
    if (!model->architecture->forward(model, batch, ms, err))
        return false;
    for (size_t load = 0; load < batch->nloads; load++) {
        if (!isfinite(ms[load]))
            return as_fail(err, AS_BAD_INPUT, "%s predicts a time that is not finite; fit it again",
                           model->path ? model->path : "the model");
        ms[load] = batch->ends[load] > as_load_batch_start(batch, load) ? fmax(ms[load], 0) : 0;
    }
    return true;
}

bool as_cost_predict(struct as_cost_model *model, const struct as_task *task,
                     const struct as_plan *plan, double *ms, struct as_error *err)
{
    struct as_feature_matrix rows = {.width = model->architecture->width};
    struct as_load_batch batch = {.rows = &rows};
    struct as_mem_arena arena = {0};
    struct as_plan_features loads;
    bool ok = as_cost_featurize(model, task, plan, &rows, &arena, &loads, err);
    for (int d = 0; ok && d < plan->ndevices; d++)
        ok = as_load_batch_add(&batch, loads.rows + loads.starts[d],
                               loads.starts[d + 1] - loads.starts[d], err);
    ok = ok && as_cost_forward(model, &batch, ms, err);
    as_mem_arena_clear(&arena);
    as_load_batch_free(&batch);
    as_feature_matrix_free(&rows);
    return ok;
}

bool as_cost_check_mode(const struct as_cost_model *model, const struct as_task *task,
                        struct as_error *err)
{
    const char *mode = task->is_inference ? "inference" : "training";
    return strstr(model->provenance.values[AS_PROVENANCE_MODE], mode) ||
           as_fail(err, AS_BAD_INPUT,
                   "%s predicts %s steps, but the task is for %s; leave out --cost-model, or fit a "
                   "model to such tasks",
                   model->path, task->is_inference ? "training" : "inference", mode);
}

void as_cost_warn_mismatch(const struct as_cost_model *model, const struct as_task *task,
                           const struct as_provenance *machine, const struct as_observer *observer)
{
    struct as_provenance current = machine ? *machine : (struct as_provenance){0};
    as_provenance_of_task(&current, task);
    as_provenance_warn(&model->provenance, &current, model->path, observer);
    if (model->profiler.ignores_batch && task->batch_size != AS_DEFAULT_BATCH)
        as_warn(observer,
                "%s was fitted for an unknown batch size, so its times are for that one and not "
                "for %" PRId64,
                model->path, task->batch_size);
}

void as_predicted_latencies_emit(const char *model, const struct as_provenance *provenance,
                                 double *ms, int ndevices, struct as_strbuf *out)
{
    for (int d = 0; d < ndevices; d++)
        ms[d] = as_round_ms(ms[d]);
    as_json_put_string(out, "model", model);
    as_provenance_emit_machine(provenance, out);
    as_latencies_emit(ms, ndevices, out);
}
