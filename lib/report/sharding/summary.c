/* Groups plan results by setting and label, and computes their means and speed-ups. */
#include "report/sharding/summary.h"

#include "core/names.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool same_devices(const struct as_plan_setting *a, const struct as_plan_setting *b)
{
    return a->ndevices == b->ndevices && a->sharding_groups == b->sharding_groups &&
           a->memory_hash == b->memory_hash;
}

static bool same_setting(const struct as_plan_setting *a, const struct as_plan_setting *b)
{
    if (!same_devices(a, b) || !as_job_layout_equal(&a->job, &b->job))
        return false;
    return a->hardware && b->hardware ? strcmp(a->hardware, b->hardware) == 0
                                      : a->hardware == b->hardware;
}

static struct as_summary_section *find_section(const struct as_plan_summary *summary,
                                               const struct as_plan_setting *setting)
{
    for (size_t i = 0; i < summary->nsections; i++)
        if (same_setting(&summary->sections[i].setting, setting))
            return &summary->sections[i];
    return NULL;
}

/* Finds or adds a result's section. A result that was not measured names no hardware, so it joins
 * the section with the same devices and memory, if there is exactly one. */
static struct as_summary_section *section_for(struct as_plan_summary *summary,
                                              const struct as_plan_result *result)
{
    struct as_summary_section *found = NULL;
    size_t candidates = 0;
    for (size_t i = 0; !result->setting.hardware && i < summary->nsections; i++) {
        if (same_devices(&summary->sections[i].setting, &result->setting)) {
            found = &summary->sections[i];
            candidates++;
        }
    }
    if (candidates == 1 || (found = find_section(summary, &result->setting)))
        return found;
    summary->sections[summary->nsections].setting = result->setting;
    return &summary->sections[summary->nsections++];
}

static struct as_summary_row *row_for(struct as_summary_section *section, const char *label)
{
    for (size_t i = 0; i < section->nrows; i++)
        if (strcmp(section->rows[i].label, label) == 0)
            return &section->rows[i];
    section->rows[section->nrows].label = label;
    return &section->rows[section->nrows++];
}

/* Counts in a first pass, so that every array is allocated once. Measured results open their
 * sections first, so that the others can join them. */
static bool sort_into_rows(struct as_plan_summary *summary, const struct as_plan_results *results,
                           struct as_error *err)
{
    const struct as_plan_result *items = results->items;
    const size_t count = results->count;
    if (!AS_ARENA_NEW(&summary->arena, summary->sections, count, err))
        return false;
    for (int measured = 1; measured >= 0; measured--)
        for (size_t i = 0; i < count; i++)
            if ((items[i].setting.hardware != NULL) == measured)
                section_for(summary, &items[i])->count++;

    for (size_t i = 0; i < count; i++) {
        struct as_summary_section *section = section_for(summary, &items[i]);
        if (!section->rows && !AS_ARENA_NEW(&summary->arena, section->rows, section->count, err))
            return false;
        row_for(section, items[i].label)->count++;
        section->has_comm |= items[i].step_ms > 0;
        section->has_fitted_prediction |= items[i].distributed.predicted_ms > 0 && items[i].ms > 0;
        section->shows_predictions |= items[i].predicted.ms > 0 && !items[i].latencies_ms;
        summary->has_distributed |= items[i].setting.job.is_distributed;
        summary->has_sharding_groups |= items[i].setting.sharding_groups > 1;
        section->uses_host |= items[i].host.tables > 0;
        summary->uses_host |= section->uses_host;
        section->samples += items[i].is_sample;
        section->measured += items[i].latencies_ms != NULL;
        section->synthetic += items[i].is_synthetic;
    }
    for (size_t i = 0; i < count; i++) {
        struct as_summary_row *row = row_for(section_for(summary, &items[i]), items[i].label);
        if (!row->results) {
            if (!AS_ARENA_NEW(&summary->arena, row->results, row->count, err))
                return false;
            row->count = 0;
        }
        row->results[row->count++] = &items[i];
    }
    return true;
}

static int by_task_hash(const void *left, const void *right)
{
    const struct as_plan_result *a = *(const struct as_plan_result *const *)left;
    const struct as_plan_result *b = *(const struct as_plan_result *const *)right;
    return a->task_hash != b->task_hash ? AS_COMPARE(a->task_hash, b->task_hash) : AS_COMPARE(a, b);
}

static double mean(double sum, size_t count)
{
    return count > 0 ? sum / (double)count : NAN;
}

static void average_loads(struct as_summary_row *row)
{
    double slowest = 0, balance = 0, seconds = 0, comm = 0, step = 0;
    size_t planned = 0, modelled = 0;
    qsort(row->results, row->count, sizeof(struct as_plan_result *), by_task_hash);
    for (size_t i = 0; i < row->count; i++) {
        const struct as_plan_result *result = row->results[i];
        row->failed += result->failure != NULL;
        row->measured += result->latencies_ms != NULL;
        row->max_limit = AS_MAX(row->max_limit, result->max_limit);
        slowest += result->spread.max;
        balance += result->spread.balance;
        modelled += result->step_ms > 0;
        comm += result->comm_ms;
        step += result->step_ms;
        planned += result->seconds >= 0;
        seconds += fmax(result->seconds, 0);
    }
    row->slowest_ms = mean(slowest, row->measured);
    row->balance = mean(balance, row->measured);
    row->planning_ms = mean(seconds * 1e3, planned);
    row->comm_ms = mean(comm, modelled);
    row->step_ms = mean(step, modelled);
    row->speedup = row->modelled_speedup = row->predicted.speedup =
        (struct as_speedup){.mean = NAN, .low = NAN, .high = NAN};
}

static void average_steps(struct as_summary_row *row)
{
    struct as_step_means sum = {0};
    size_t count = 0;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_plan_result *result = row->results[i];
        const struct as_distributed_times *step = &result->distributed;
        if (!step->job.is_distributed)
            continue;
        count++;
        sum.ms += step->ms;
        sum.compute_ms += result->spread.mean;
        sum.comm_ms += as_latencies_summarize(step->comm_ms, result->setting.ndevices).mean;
        sum.wait_ms += as_latencies_summarize(step->wait_ms, result->setting.ndevices).mean;
    }
    row->steps = (struct as_step_means){.ms = mean(sum.ms, count),
                                        .compute_ms = mean(sum.compute_ms, count),
                                        .comm_ms = mean(sum.comm_ms, count),
                                        .wait_ms = mean(sum.wait_ms, count)};
}

static void average_predictions(struct as_summary_row *row)
{
    struct as_predicted_means *all = &row->predicted;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_predicted_step *step = &row->results[i]->predicted;
        if (step->ms <= 0)
            continue;
        if (all->count++ == 0)
            all->predictor = step->predictor;
        else if (all->predictor && strcmp(all->predictor, step->predictor) != 0)
            all->predictor = NULL;
        all->ms += step->ms;
        all->compute_ms += step->compute_ms;
    }
    all->ms = mean(all->ms, all->count);
    all->compute_ms = mean(all->compute_ms, all->count);
}

static void average_host_memory(struct as_summary_row *row)
{
    struct as_host_means *all = &row->host;
    size_t cached = 0;
    double fullest = -1;
    all->bytes = all->limit = NAN;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_host_summary *host = &row->results[i]->host;
        if (host->tables == 0)
            continue;
        all->tables += (double)host->tables;
        all->cached_tables += (double)host->cached_tables;
        cached += host->lookups > 0;
        all->miss_rate += host->lookups > 0 ? host->misses / host->lookups : 0;
        if (host->bytes / fmax(host->limit, 1) > fullest) {
            fullest = host->bytes / fmax(host->limit, 1);
            all->bytes = host->bytes;
            all->limit = host->limit;
        }
    }
    all->tables = mean(all->tables, row->count - row->failed);
    all->cached_tables = mean(all->cached_tables, row->count - row->failed);
    all->miss_rate = mean(all->miss_rate, cached);
}

static void score_predictions(struct as_summary_row *row)
{
    struct as_prediction_accuracy *accuracy = &row->accuracy;
    double predicted = 0, measured = 0, errors = 0;
    accuracy->worst_error = NAN;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_distributed_times *step = &row->results[i]->distributed;
        if (step->predicted_ms <= 0 || step->ms <= 0)
            continue;
        const double error = step->predicted_ms / step->ms - 1;
        if (accuracy->count++ == 0 || fabs(error) > fabs(accuracy->worst_error))
            accuracy->worst_error = error;
        accuracy->lacks_comm |= !step->predicts_comm && row->results[i]->setting.ndevices > 1;
        predicted += step->predicted_ms;
        measured += step->ms;
        errors += error;
    }
    accuracy->predicted_ms = mean(predicted, accuracy->count);
    accuracy->measured_ms = mean(measured, accuracy->count);
    accuracy->error = mean(errors, accuracy->count);
}

enum time_basis { MEASURED, MODELLED, PREDICTED };

/* A label's time on one task. Repeated measurements of the task are averaged, so it counts once. */
struct task_time {
    double log_ms, noise; /* NaN if there is no time, or if the noise is unknown */
    uint64_t groups;      /* equal for labels that were timed together; 0 if unknown */
};

/* Advances *at past the row's results for this task, which are adjacent because the row is
 * sorted. */
static struct task_time mean_for_task(const struct as_summary_row *row, size_t *at,
                                      uint64_t task_hash, enum time_basis basis)
{
    struct task_time time = {0};
    size_t count = 0;
    uint64_t previous = 0;
    for (; *at < row->count && row->results[*at]->task_hash <= task_hash; ++*at) {
        const struct as_plan_result *result = row->results[*at];
        const double ms = basis == PREDICTED  ? result->predicted.ms
                          : basis == MODELLED ? result->step_ms
                                              : result->ms;
        if (result->task_hash != task_hash || ms <= 0)
            continue;
        count++;
        time.log_ms += log(ms);
        time.noise += result->noise >= 0 && basis != PREDICTED ? result->noise : NAN;
        time.groups += result->group != previous ? result->group : 0;
        previous = result->group;
    }
    return (struct task_time){.log_ms = mean(time.log_ms, count),
                              .noise = mean(time.noise, count),
                              .groups = time.groups};
}

/* The 97.5% quantile of Student's t: tabulated for few degrees of freedom, and beyond those from
 * the Cornish-Fisher expansion. */
static double t_quantile(size_t degrees)
{
    static const double exact[] = {NAN, 12.706, 4.303, 3.182, 2.776, 2.571};
    double n = (double)degrees;
    return degrees < AS_COUNT(exact) ? exact[degrees]
                                     : 1.95996 + (2.3723 + (2.8225 + 2.556 / n) / n) / n;
}

/* Pairs the two rows by task, and takes Student's interval for the mean of log(baseline / own
 * time). A single task has no variance over tasks, so its interval is twice the timing noise
 * instead. */
static struct as_speedup paired_speedup(const struct as_summary_row *row,
                                        const struct as_summary_row *baseline,
                                        enum time_basis basis)
{
    struct as_speedup result = {.mean = NAN, .low = NAN, .high = NAN};
    double sum = 0, squares = 0, margin = NAN;
    for (size_t at = 0, baseline_at = 0; at < row->count;) {
        uint64_t task_hash = row->results[at]->task_hash;
        struct task_time own = mean_for_task(row, &at, task_hash, basis),
                         other = mean_for_task(baseline, &baseline_at, task_hash, basis);
        const double log_ratio = other.log_ms - own.log_ms;
        if (isnan(log_ratio))
            continue;
        result.pairs++;
        if (row != baseline && basis != PREDICTED)
            result.crosses_groups |= own.groups != other.groups || own.groups == 0;
        sum += log_ratio;
        squares += log_ratio * log_ratio;
        margin = 2 * hypot(own.noise, other.noise);
    }
    double n = (double)result.pairs, log_mean = mean(sum, result.pairs);
    if (result.pairs > 1)
        margin =
            t_quantile(result.pairs - 1) * sqrt(fmax(squares - sum * log_mean, 0) / (n - 1) / n);
    result.mean = exp(log_mean);
    if (row != baseline) {
        result.low = exp(log_mean - margin);
        result.high = exp(log_mean + margin);
    }
    return result;
}

static const struct as_summary_row *find_baseline(const struct as_summary_section *section,
                                                  const char *name)
{
    const struct as_summary_row *first = NULL;
    for (const struct as_summary_row *row = section->rows; row < section->rows + section->nrows;
         row++) {
        const bool has_times = (section->measured > 0 ? row->measured : row->predicted.count) > 0;
        if (name ? as_name_equal(row->label, name) : has_times && strcmp(row->label, "random") == 0)
            return row;
        if (!first && has_times)
            first = row;
    }
    return name ? NULL : first;
}

static void compute_speedups(struct as_summary_row *row, const struct as_summary_row *baseline)
{
    const char *own = row->predicted.predictor, *other = baseline->predicted.predictor;
    row->speedup = paired_speedup(row, baseline, MEASURED);
    row->modelled_speedup = paired_speedup(row, baseline, MODELLED);
    if (own && other && strcmp(own, other) == 0)
        row->predicted.speedup = paired_speedup(row, baseline, PREDICTED);
}

bool as_plan_summary_build(struct as_plan_summary *summary, const struct as_plan_results *results,
                           const char *baseline, struct as_error *err)
{
    *summary = (struct as_plan_summary){0};
    if (!sort_into_rows(summary, results, err))
        return false;
    for (size_t s = 0; s < summary->nsections; s++) {
        struct as_summary_section *section = &summary->sections[s];
        for (size_t i = 0; i < section->nrows; i++) {
            average_loads(&section->rows[i]);
            average_steps(&section->rows[i]);
            average_predictions(&section->rows[i]);
            average_host_memory(&section->rows[i]);
            score_predictions(&section->rows[i]);
        }
        section->baseline = find_baseline(section, baseline);
        for (size_t i = 0; section->baseline && i < section->nrows; i++)
            compute_speedups(&section->rows[i], section->baseline);
    }
    return true;
}

void as_plan_summary_free(struct as_plan_summary *summary)
{
    as_mem_arena_clear(&summary->arena);
    *summary = (struct as_plan_summary){0};
}
