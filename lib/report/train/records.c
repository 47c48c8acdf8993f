/* Reads and checks each kind of as-run's records. */
#include "report/train/records.h"

#include "core/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

const struct as_run_metric_info as_run_metrics[] = {
    [AS_METRIC_EPOCH] = {.key = "epoch", .name = "epoch", .max = 1e16},
    [AS_METRIC_LOSS] = {.key = "loss", .name = "loss", .max = 1e100},
    [AS_METRIC_ACCURACY] = {.key = "accuracy", .name = "accuracy", .max = 1},
    [AS_METRIC_LR] = {.key = "lr", .name = "learning rate", .max = 1e100},
    [AS_METRIC_GRAD_NORM] = {.key = "grad_norm", .name = "gradient norm", .max = 1e100},
    [AS_METRIC_SKIPPED] = {.key = "skipped", .name = "skipped", .max = 1e16},
    [AS_METRIC_LOSS_SCALE] = {.key = "loss_scale", .name = "loss scale", .max = 1e100},
    [AS_METRIC_VALID_LOSS] = {.key = "valid_loss", .name = "held-out loss", .max = 1e100},
    [AS_METRIC_VALID_PPL] = {.key = "valid_ppl", .name = "perplexity", .max = DBL_MAX},
    [AS_METRIC_AUC] = {.key = "auc", .name = "AUC", .max = 1, .best_key = "best_auc"},
    [AS_METRIC_HR10] = {.key = "hr10", .name = "HR@10", .max = 1, .best_key = "best_hr10"},
    [AS_METRIC_NDCG10] = {.key = "ndcg10", .name = "NDCG@10", .max = 1, .best_key = "best_ndcg10"},
    [AS_METRIC_TOP1] = {.key = "top1", .name = "top-1", .max = 1, .best_key = "best_top1"},
};

double as_named_value(struct as_named_values named, size_t name_id)
{
    return name_id < named.count ? named.values[name_id] : NAN;
}

bool as_is_run_record(const cJSON *record)
{
    return as_json_string_is(record, "kind", "run");
}

static size_t find_name(const struct as_interned_names *interned, const char *name)
{
    size_t name_id = 0;
    while (name_id < interned->count && strcmp(interned->names[name_id], name) != 0)
        name_id++;
    return name_id;
}

/* Reads an object of numbers. Its new names are interned only if all of it is valid. */
static bool read_named_values(const cJSON *parent, const char *key,
                              struct as_interned_names *interned, struct as_mem_arena *arena,
                              struct as_named_values *named, struct as_error *err)
{
    const cJSON *object, *item;
    struct as_interned_names known = *interned;
    double values[AS_MAX_INTERNED_NAMES];
    for (size_t name_id = 0; name_id < AS_MAX_INTERNED_NAMES; name_id++)
        values[name_id] = NAN;
    if (!as_field_object(parent, key, &object, err))
        return false;
    cJSON_ArrayForEach (item, object) {
        const size_t name_id = find_name(&known, item->string);
        if (name_id == AS_MAX_INTERNED_NAMES)
            return as_fail(err, AS_TOO_LARGE, "%s has more than %d distinct names over all records",
                           key, AS_MAX_INTERNED_NAMES);
        if (!as_field_real(object, item->string, 1e19, &values[name_id], err))
            return as_fail_at(err, "%s", key);
        if (name_id < known.count)
            continue;
        known.names[known.count++] = as_mem_arena_format(arena, err, "%s", item->string);
        if (!known.names[name_id])
            return false;
    }
    if (!AS_ARENA_NEW(arena, named->values, known.count, err))
        return false;
    memcpy(named->values, values, known.count * sizeof *values);
    named->count = known.count;
    *interned = known;
    return true;
}

static bool read_speed(struct as_run_speed *speed, const cJSON *times, struct as_run_store *store,
                       struct as_error *err)
{
    int64_t iterations = 1;
    if (!as_json_int(times, "iterations", 1, AS_MAX_EXACT, &iterations, err) ||
        !as_field_real(times, "ms_per_iteration", 1e12, &speed->ms, err) ||
        !as_field_real(times, "samples_per_second", 1e19, &speed->samples_per_second, err))
        return false;
    speed->iterations = (double)iterations;
    return read_named_values(times, "phases_ms", &store->phases, &store->arena, &speed->phases_ms,
                             err);
}

bool as_run_entry_read(struct as_run_entry *entry, const cJSON *record, struct as_run_store *store,
                       struct as_error *err)
{
    const cJSON *times;
    *entry = (struct as_run_entry){0};
    if (!as_field_required_count(record, "iteration", &entry->iteration, err) ||
        !as_field_times(record, &entry->speed.timing, &times, err))
        return false;
    for (int m = 0; m < AS_RUN_METRICS; m++) {
        const struct as_run_metric_info *info = &as_run_metrics[m];
        if (!as_field_real(record, info->key, info->max, &entry->metrics[m], err))
            return false;
    }
    entry->has_diverged = cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(record, "loss"));
    return read_speed(&entry->speed, times, store, err) ||
           as_fail_at(err, "%s", as_timing_names[entry->speed.timing]);
}

static bool read_compression(struct as_run_setup *s, const cJSON *start, struct as_mem_arena *arena,
                             struct as_error *err)
{
    const cJSON *compression, *config;
    const char *compressor = "none";
    if (!as_field_object(start, "compression", &compression, err))
        return false;
    if (compression && !as_json_require(compression, "label", err))
        return as_fail_at(err, "compression");
    if (!as_field_text(compression, "label", arena, &s->compression, err) ||
        !as_field_object(compression, "config", &config, err) ||
        !as_json_string(config, "compressor", &compressor, err))
        return as_fail_at(err, "compression");
    if (compression)
        s->is_dense =
            config && strcmp(compressor, "none") == 0 && !as_json_get(config, "deepreduce");
    else
        s->is_dense = s->has_start_record;
    return true;
}

static bool read_names(struct as_run_setup *s, const cJSON *start, struct as_mem_arena *arena,
                       struct as_error *err)
{
    static const char *const sources[] = {"synthetic", "file", NULL};
    const struct {
        const char *key, **text;
    } fields[] = {
        {"model", &s->model},         {"mode", &s->mode},       {"hardware", &s->hardware},
        {"backend", &s->backend},     {"kernels", &s->kernels}, {"carrier", &s->transport},
        {"precision", &s->precision},
    };
    int source = -1;
    for (size_t i = 0; i < AS_COUNT(fields); i++)
        if (!as_field_text(start, fields[i].key, arena, fields[i].text, err))
            return false;
    if (!as_json_choice(start, "source", sources, &source, err))
        return false;
    s->source = source >= 0 ? sources[source] : "";
    return true;
}

static bool read_counts(struct as_run_setup *s, const cJSON *start, struct as_error *err)
{
    if (s->is_resumed && !as_json_require(start, "iteration", err))
        return false;
    if (!as_json_int(start, "iteration", 0, AS_MAX_EXACT, &s->iteration, err) ||
        !as_json_int(start, "ranks", 1, INT32_MAX, &s->ranks, err))
        return false;
    return as_field_count(start, "iterations", &s->iterations, err) &&
           as_field_count(start, "global_batch_size", &s->batch, err) &&
           as_field_count(start, "parameters", &s->parameters, err);
}

static bool read_data(struct as_run_setup *s, const cJSON *data, struct as_error *err)
{
    if (!as_field_count(data, "samples", &s->samples, err) ||
        !as_field_count(data, "held_out", &s->held_out, err))
        return false;
    return as_field_count(data, "users", &s->users, err) &&
           as_field_count(data, "items", &s->items, err) &&
           as_field_real(data, "popularity_hr10", 1, &s->popularity_hr10, err);
}

static bool read_options(struct as_run_setup *s, const cJSON *options, struct as_mem_arena *arena,
                         struct as_error *err)
{
    const char *data_key = as_json_get(options, "data_dir") ? "data_dir" : "data";
    if (!as_json_bool(options, "dry_run", &s->is_dry_run, err) ||
        !as_field_count(options, "zero_stage", &s->zero_stage, err))
        return false;
    return as_field_text(options, data_key, arena, &s->data, err) &&
           as_field_text(options, "plan", arena, &s->plan, err);
}

bool as_run_setup_read(struct as_run_setup *s, const cJSON *start, struct as_run_store *store,
                       struct as_error *err)
{
    struct as_mem_arena *arena = &store->arena;
    const cJSON *data, *options;
    *s = (struct as_run_setup){.has_start_record = start != NULL, .ranks = -1};
    if (!as_json_bool(start, "resumed", &s->is_resumed, err) ||
        !as_json_bool(start, "shared_cores", &s->shares_cores, err))
        return false;
    if (!read_names(s, start, arena, err) || !read_counts(s, start, err) ||
        !read_compression(s, start, arena, err))
        return false;
    if (!as_field_object(start, "data", &data, err) ||
        !as_field_object(start, "options", &options, err))
        return false;
    if (!read_data(s, data, err))
        return as_fail_at(err, "data");
    return read_options(s, options, arena, err) || as_fail_at(err, "options");
}

bool as_run_checkpoint_read(struct as_run_checkpoint *checkpoint, const cJSON *record,
                            struct as_run_store *store, struct as_error *err)
{
    return as_field_required_count(record, "iteration", &checkpoint->iteration, err) &&
           as_json_require(record, "path", err) &&
           as_field_text(record, "path", &store->arena, &checkpoint->path, err);
}

bool as_run_footprint_read(struct as_run_footprint *footprint, const cJSON *record,
                           struct as_run_store *store, struct as_error *err)
{
    const cJSON *predicted, *measured;
    if (!as_field_required_count(record, "rank", &footprint->rank, err) ||
        !as_field_object(record, "predicted", &predicted, err) ||
        !as_field_object(record, "measured", &measured, err))
        return false;
    if (!as_field_real(measured, "peak_bytes", 1e19, &footprint->peak_bytes, err))
        return as_fail_at(err, "measured");
    return (as_field_real(predicted, "total_bytes", 1e19, &footprint->total_bytes, err) &&
            read_named_values(predicted, "bytes", &store->memory_items, &store->arena,
                              &footprint->bytes, err)) ||
           as_fail_at(err, "predicted");
}

bool as_run_end_read(struct as_run_end *end, const cJSON *record, struct as_run_store *store,
                     struct as_error *err)
{
    static const char *const reasons[] = {"done", "exit_interval", "interrupted", NULL};
    end->ending = AS_ENDED_DONE;
    if (!as_run_entry_read(&end->last, record, store, err) ||
        !as_field_real(record, "relative_volume", AS_MAX_CODEC_RATIO, &end->relative_volume, err) ||
        !as_json_choice(record, "reason", reasons, &end->ending, err))
        return false;
    for (int s = 0; s < AS_RUN_METRICS; s++) {
        const struct as_run_metric_info *info = &as_run_metrics[s];
        end->best[s] = NAN;
        if (info->best_key && !as_field_real(record, info->best_key, info->max, &end->best[s], err))
            return false;
    }
    const char *timing = as_timing_names[end->last.speed.timing];
    return as_field_real(as_json_get(record, timing), "seconds", 1e12, &end->seconds, err) ||
           as_fail_at(err, "%s", timing);
}
