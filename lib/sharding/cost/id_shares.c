/* Estimates the lookups of each row block, from a sample of the trace or from the bins. */
#include "sharding/cost/id_shares.h"

#include <math.h>
#include <stdlib.h>

/* How many ids to sample: for a whole task, which bounds the planning time, and for one feature. */
enum { TASK_IDS = 1 << 23, MIN_FEATURE_IDS = 1 << 12, MAX_FEATURE_IDS = 1 << 18 };

void as_id_shares_start(struct as_id_shares *s, const struct as_task *task,
                        struct as_reuse_profiler *profiler, const struct as_observer *observer)
{
    s->task = task;
    s->profiler = profiler;
    s->observer = observer;
    s->has_tried_trace = s->has_trace = false;
    s->sampled = NULL;
}

void as_id_shares_close(struct as_id_shares *s)
{
    as_ids_free(&s->sample);
    as_index_cache_close(&s->cache);
}

/* Planning does not need the trace, so a missing or changed one is only a warning. */
static void warn_no_trace(struct as_id_shares *s)
{
    s->has_trace = false;
    as_warn(s->observer,
            "%s does not hold this task's trace, so the lookups of row-wise shards and the "
            "miss rates of caches are estimated from the tables' bins",
            s->task->data_dir);
}

static void open_trace(struct as_id_shares *s)
{
    struct as_error ignored;
    s->has_tried_trace = true;
    if (as_index_cache_begin_task(&s->cache, s->task, &ignored))
        s->has_trace = s->cache.trace.ntables > 0;
    else if (s->task->trace_fingerprint)
        warn_no_trace(s);
    as_index_cache_end_task(&s->cache);
}

int64_t as_id_shares_trace_samples(struct as_id_shares *s)
{
    if (!s->has_tried_trace)
        open_trace(s);
    return s->has_trace ? s->cache.trace.samples : 0;
}

bool as_id_shares_read(struct as_id_shares *s, const struct as_feature *feature, int64_t rows,
                       int64_t samples, int64_t max_ids, struct as_ids *ids)
{
    const struct as_trace *trace = &s->cache.trace;
    struct as_error ignored;
    if (feature->id >= trace->ntables ||
        !as_trace_sample_ids(trace, feature->id, samples, max_ids, ids, &ignored) ||
        as_ids_rows_needed(ids) > rows)
        warn_no_trace(s);
    return s->has_trace;
}

/* Samples the feature's ids into s->sample. Returns false if the trace has none. */
static bool read_sample(struct as_id_shares *s, const struct as_feature *feature, int64_t rows)
{
    const int64_t samples = as_id_shares_trace_samples(s);
    if (samples == 0 || feature->id < 0)
        return false;
    if (feature == s->sampled)
        return s->sample.count > 0;

    const double per_table = (double)TASK_IDS / (double)s->task->ntables;
    const double wanted = fmin(fmax(per_table, MIN_FEATURE_IDS), MAX_FEATURE_IDS);
    as_ids_free(&s->sample);
    s->sampled = feature;
    return as_id_shares_read(s, feature, rows, samples, (int64_t)wanted, &s->sample) &&
           s->sample.count > 0;
}

static double row_share(int64_t rows, int blocks, int block)
{
    return (double)as_range_size(as_row_block(rows, blocks, block)) / (double)rows;
}

/* A small sample falls unevenly over the blocks by chance. The counts are therefore shrunk towards
 * a uniform distribution, by the part of their chi-squared statistic that chance explains. This is
 * the James-Stein estimator. */
static void shares_from_sample(const struct as_ids *sample, int64_t rows, int blocks,
                               double *shares)
{
    const int64_t size = AS_CEIL_DIV(rows, blocks), nonempty = AS_CEIL_DIV(rows, size);
    const uint32_t divisor = (uint32_t)AS_MIN(size, UINT32_MAX);
    const double total = sample->count;
    double chi_squared = 0;
    for (int b = 0; b < blocks; b++)
        shares[b] = 0;
    for (uint32_t i = 0; i < sample->count; i++)
        shares[sample->ids[i] / divisor]++;
    for (int b = 0; b < nonempty; b++) {
        const double expected = total * row_share(rows, blocks, b);
        chi_squared += (shares[b] - expected) * (shares[b] - expected) / expected;
    }
    const double sample_weight =
        chi_squared > (double)nonempty ? 1 - (double)(nonempty - 1) / chi_squared : 0;
    for (int b = 0; b < blocks; b++)
        shares[b] =
            sample_weight * shares[b] / total + (1 - sample_weight) * row_share(rows, blocks, b);
}

/* Assumes that the rows are sorted by descending popularity. */
static void shares_from_popularity(const struct as_popularity *popularity, int64_t rows, int blocks,
                                   double *shares)
{
    const int64_t size = AS_CEIL_DIV(rows, blocks);
    int64_t row = 0;
    for (int b = 0; b < blocks; b++)
        shares[b] = 0;
    for (size_t c = 0; c < popularity->nclasses; c++) {
        const struct as_popularity_class *class = &popularity->classes[c];
        for (const int64_t end = row + class->rows; row < end;) {
            const int64_t block = row / size, taken = AS_MIN(end, (block + 1) * size) - row;
            shares[block] += class->share * (double)taken / (double)class->rows;
            row += taken;
        }
    }
    for (int b = 0; b < blocks; b++)
        shares[b] = fmax(shares[b], row_share(rows, blocks, b));
}

enum skew_evidence { NONE, TRACE, BINS };

static enum skew_evidence feature_shares(struct as_id_shares *s, const struct as_feature *feature,
                                         int64_t rows, int blocks, double *shares)
{
    if (read_sample(s, feature, rows)) {
        shares_from_sample(&s->sample, rows, blocks, shares);
        return TRACE;
    }
    if (s->profiler && as_bins_total(feature->bins) > 0) {
        shares_from_popularity(as_reuse_profiler_popularity(s->profiler, feature, rows), rows,
                               blocks, shares);
        return BINS;
    }
    for (int b = 0; b < blocks; b++)
        shares[b] = row_share(rows, blocks, b);
    return NONE;
}

bool as_row_block_shares(struct as_id_shares *s, size_t table, int blocks,
                         struct as_mem_arena *arena, struct as_block_shares *out,
                         struct as_error *err)
{
    const struct as_table *t = &s->task->tables[table];
    double *per_feature, *sum;
    bool is_known = false;
    *out = (struct as_block_shares){0};
    if (blocks == 1)
        return true;
    if (!AS_NEW(per_feature, 2 * blocks, err))
        return false;
    sum = per_feature + blocks;
    for (const struct as_feature *f = t->features; f < t->features + t->nfeatures; f++) {
        if (f->pooling_factor == 0)
            continue;
        const enum skew_evidence evidence = feature_shares(s, f, t->rows, blocks, per_feature);
        const double weight = f->pooling_factor * as_feature_bags(f) / as_table_pooling_factor(t);
        is_known |= evidence != NONE;
        out->is_assumed |= evidence == BINS;
        for (int b = 0; b < blocks; b++)
            sum[b] += weight * per_feature[b];
    }
    const bool ok = !is_known || AS_ARENA_NEW(arena, out->of_block, blocks, err);
    for (int b = 0; out->of_block && b < blocks; b++)
        out->of_block[b] = fmin(fmax(round(sum[b] * 1e6) / 1e6, AS_MIN_ID_SHARE), 1);
    free(per_feature);
    return ok;
}

static bool set_table_shares(struct as_id_shares *s, struct as_plan *plan, struct as_shard *shards,
                             size_t count, struct as_error *err)
{
    const int64_t rows = s->task->tables[shards->table].rows;
    const int64_t size = as_range_size(shards->rows);
    struct as_block_shares shares;
    int blocks = 0;
    for (size_t i = 0; i < count; i++) {
        shards[i].id_share = 0;
        blocks += shards[i].cols.first == 0;
    }
    if (size == rows || blocks == 0 || size != AS_CEIL_DIV(rows, blocks))
        return true;
    if (!as_row_block_shares(s, shards->table, blocks, &plan->arena, &shares, err))
        return false;
    for (struct as_shard *shard = shards; shares.of_block && shard < shards + count; shard++) {
        const int block = (int)AS_MIN(shard->rows.first / size, blocks - 1);
        const struct as_range regular = as_row_block(rows, blocks, block);
        if (shard->rows.first == regular.first && shard->rows.end == regular.end)
            shard->id_share = shares.of_block[block];
    }
    return true;
}

bool as_plan_set_id_shares(struct as_id_shares *s, struct as_plan *plan, struct as_error *err)
{
    for (size_t first = 0, count; first < plan->nshards; first += count) {
        as_plan_shards_of(plan, plan->shards[first].table, &count);
        if (!set_table_shares(s, plan, plan->shards + first, count, err))
            return false;
    }
    return true;
}
