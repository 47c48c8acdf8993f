#include "report/train/records.h"

#include "core/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

const struct as_run_metric_info as_run_metrics[] = {
    [AS_METRIC_EPOCH] = {"epoch", "epoch", 1e16},
    [AS_METRIC_LOSS] = {"loss", "loss", 1e100},
    [AS_METRIC_ACCURACY] = {"accuracy", "accuracy", 1},
    [AS_METRIC_LR] = {"lr", "learning rate", 1e100},
    [AS_METRIC_GRAD_NORM] = {"grad_norm", "gradient norm", 1e100},
    [AS_METRIC_SKIPPED] = {"skipped", "skipped", 1e16},
    [AS_METRIC_LOSS_SCALE] = {"loss_scale", "loss scale", 1e100},
    [AS_METRIC_VALID_LOSS] = {"valid_loss", "held-out loss", 1e100},
    [AS_METRIC_VALID_PPL] = {"valid_ppl", "perplexity", DBL_MAX},
    [AS_METRIC_AUC] = {"auc", "AUC", 1, "best_auc"},
    [AS_METRIC_HR10] = {"hr10", "HR@10", 1, "best_hr10"},
    [AS_METRIC_NDCG10] = {"ndcg10", "NDCG@10", 1, "best_ndcg10"},
    [AS_METRIC_TOP1] = {"top1", "top-1", 1, "best_top1"},
};

double as_named_value(struct as_named_values amounts, size_t term)
{
    return term < amounts.count ? amounts.values[term] : NAN;
}

bool as_is_run_record(const cJSON *record)
{
    return as_json_says(record, "kind", "run");
}

static size_t find_term(const struct as_interned_names *terms, const char *name)
{
    size_t term = 0;
    while (term < terms->count && strcmp(terms->names[term], name) != 0)
        term++;
    return term;
}

static bool read_amounts(const cJSON *parent, const char *key, struct as_interned_names *terms,
                         struct as_pool *pool, struct as_named_values *amounts, struct as_error *err)
{
    const cJSON *object, *item;
    struct as_interned_names known = *terms;
    double values[AS_MAX_INTERNED_NAMES];
    for (size_t term = 0; term < AS_MAX_INTERNED_NAMES; term++)
        values[term] = NAN;
    if (!as_field_object(parent, key, &object, err))
        return false;
    cJSON_ArrayForEach (item, object) {
        const size_t term = find_term(&known, item->string);
        if (term == AS_MAX_INTERNED_NAMES)
            return as_fail(err, AS_TOO_LARGE, "%s brings the names under that key to more than %d",
                           key, AS_MAX_INTERNED_NAMES);
        if (!as_field_real(object, item->string, 1e19, &values[term], err))
            return as_fail_at(err, "%s", key);
        if (term == known.count &&
            !(known.names[known.count++] = as_pool_format(pool, err, "%s", item->string)))
            return false;
    }
    if (!AS_POOL_NEW(pool, amounts->values, known.count, err))
        return false;
    memcpy(amounts->values, values, known.count * sizeof *values);
    amounts->count = known.count;
    *terms = known;
    return true;
}

bool as_run_entry_read(struct as_run_entry *moment, const cJSON *record, struct as_run_store *store,
                    struct as_error *err)
{
    struct as_run_speed *pace = &moment->pace;
    const cJSON *times;
    int64_t iterations = 1;
    *moment = (struct as_run_entry){0};
    if (!as_field_required_count(record, "iteration", &moment->iteration, err) ||
        !as_field_times(record, &pace->timing, &times, err))
        return false;
    for (int s = 0; s < AS_RUN_METRICS; s++) {
        const struct as_run_metric_info *kind = &as_run_metrics[s];
        if (!as_field_real(record, kind->key, kind->most, &moment->scores[s], err))
            return false;
    }
    moment->has_diverged = cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(record, "loss"));
    if (!as_json_int(times, "iterations", 1, AS_MAX_EXACT, &iterations, err) ||
        !as_field_real(times, "ms_per_iteration", 1e12, &pace->ms, err) ||
        !as_field_real(times, "samples_per_second", 1e19, &pace->samples_per_second, err) ||
        !read_amounts(times, "phases_ms", &store->phases, &store->pool, &pace->phases_ms, err))
        return as_fail_at(err, "%s", as_timing_names[pace->timing]);
    pace->iterations = (double)iterations;
    return true;
}

static bool read_compression(struct as_run_setup *s, const cJSON *start, struct as_pool *pool,
                             struct as_error *err)
{
    const cJSON *compression, *config;
    const char *compressor = "none";
    if (!as_field_object(start, "compression", &compression, err))
        return false;
    if ((compression && !as_json_require(compression, "label", err)) ||
        !as_field_text(compression, "label", pool, &s->compression, err) ||
        !as_field_object(compression, "config", &config, err) ||
        !as_json_string(config, "compressor", &compressor, err))
        return as_fail_at(err, "compression");
    s->is_dense = compression ? config && strcmp(compressor, "none") == 0 &&
                                    !as_json_get(config, "deepreduce")
                              : s->is_stated;
    return true;
}

bool as_run_setup_read(struct as_run_setup *s, const cJSON *start, struct as_run_store *store,
                   struct as_error *err)
{
    static const char *const sources[] = {"synthetic", "file", NULL};
    struct as_pool *pool = &store->pool;
    const cJSON *data, *options;
    int source = -1;
    *s = (struct as_run_setup){start != NULL, .ranks = -1};
    if (!as_json_bool(start, "resumed", &s->is_resumed, err) ||
        !as_json_bool(start, "shared_cores", &s->shares_cores, err) ||
        !as_field_text(start, "model", pool, &s->model, err) ||
        !as_field_text(start, "mode", pool, &s->mode, err) ||
        !as_field_text(start, "hardware", pool, &s->hardware, err) ||
        !as_field_text(start, "backend", pool, &s->backend, err) ||
        !as_field_text(start, "kernels", pool, &s->kernels, err) ||
        !as_field_text(start, "carrier", pool, &s->carrier, err) ||
        !as_field_text(start, "precision", pool, &s->precision, err) ||
        !as_json_choice(start, "source", sources, &source, err) ||
        (s->is_resumed && !as_json_require(start, "iteration", err)) ||
        !as_json_int(start, "iteration", 0, AS_MAX_EXACT, &s->iteration, err) ||
        !as_json_int(start, "ranks", 1, INT32_MAX, &s->ranks, err) ||
        !as_field_count(start, "iterations", &s->iterations, err) ||
        !as_field_count(start, "global_batch_size", &s->batch, err) ||
        !as_field_count(start, "parameters", &s->parameters, err) ||
        !read_compression(s, start, pool, err) || !as_field_object(start, "data", &data, err) ||
        !as_field_object(start, "options", &options, err))
        return false;
    s->source = source >= 0 ? sources[source] : "";
    if (!as_field_count(data, "samples", &s->samples, err) ||
        !as_field_count(data, "held_out", &s->held_out, err) ||
        !as_field_count(data, "users", &s->users, err) ||
        !as_field_count(data, "items", &s->items, err) ||
        !as_field_real(data, "popularity_hr10", 1, &s->popularity_hr10, err))
        return as_fail_at(err, "data");
    return (as_json_bool(options, "dry_run", &s->is_dry, err) &&
            as_field_count(options, "zero_stage", &s->zero_stage, err) &&
            as_field_text(options, as_json_get(options, "data_dir") ? "data_dir" : "data", pool,
                         &s->data, err) &&
            as_field_text(options, "plan", pool, &s->plan, err)) ||
           as_fail_at(err, "options");
}

bool as_run_checkpoint_read(struct as_run_checkpoint *saving, const cJSON *record, struct as_run_store *store,
                    struct as_error *err)
{
    return as_field_required_count(record, "iteration", &saving->iteration, err) &&
           as_json_require(record, "path", err) &&
           as_field_text(record, "path", &store->pool, &saving->path, err);
}

bool as_run_footprint_read(struct as_run_footprint *print, const cJSON *record,
                       struct as_run_store *store, struct as_error *err)
{
    const cJSON *predicted, *measured;
    if (!as_field_required_count(record, "rank", &print->rank, err) ||
        !as_field_object(record, "predicted", &predicted, err) ||
        !as_field_object(record, "measured", &measured, err))
        return false;
    if (!as_field_real(measured, "peak_bytes", 1e19, &print->peak_bytes, err))
        return as_fail_at(err, "measured");
    return (as_field_real(predicted, "total_bytes", 1e19, &print->total_bytes, err) &&
            read_amounts(predicted, "bytes", &store->memory_items, &store->pool, &print->bytes,
                         err)) ||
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
        const struct as_run_metric_info *kind = &as_run_metrics[s];
        end->best[s] = NAN;
        if (kind->best_key && !as_field_real(record, kind->best_key, kind->most, &end->best[s], err))
            return false;
    }
    const char *timing = as_timing_names[end->last.pace.timing];
    return as_field_real(as_json_get(record, timing), "seconds", 1e12, &end->seconds, err) ||
           as_fail_at(err, "%s", timing);
}
