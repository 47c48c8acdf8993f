#include "report/sharding/summary.h"

#include "core/names.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool same_devices(const struct as_plan_setting *a, const struct as_plan_setting *b)
{
    return a->ndevices == b->ndevices && a->memories == b->memories;
}

static struct as_summary_section *find_section(const struct as_plan_summary *summary,
                                       const struct as_plan_setting *setting)
{
    for (struct as_summary_section *s = summary->sections; s < summary->sections + summary->nsections;
         s++) {
        const char *hardware = s->setting.hardware;
        if (same_devices(&s->setting, setting) &&
            as_job_layout_equal(&s->setting.fabric, &setting->fabric) &&
            (hardware && setting->hardware ? strcmp(hardware, setting->hardware) == 0
                                           : hardware == setting->hardware))
            return s;
    }
    return NULL;
}

/* A result that was not measured names no hardware. It joins the measured ones with its devices
 * and memory, if those all name the same. */
static struct as_summary_section *section_for(struct as_plan_summary *summary, const struct as_plan_result *result)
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

static struct as_row *row_for(struct as_summary_section *section, const char *label)
{
    for (size_t i = 0; i < section->nrows; i++)
        if (strcmp(section->rows[i].label, label) == 0)
            return &section->rows[i];
    section->rows[section->nrows].label = label;
    return &section->rows[section->nrows++];
}

/* Counts first, so that every array is allocated once. */
static bool sort_into_rows(struct as_plan_summary *summary, struct as_error *err)
{
    const struct as_plan_result *items = summary->results->items;
    const size_t count = summary->results->count;
    if (!AS_POOL_NEW(&summary->pool, summary->sections, count, err))
        return false;
    for (int measured = 1; measured >= 0; measured--)
        for (size_t i = 0; i < count; i++)
            if ((items[i].setting.hardware != NULL) == measured)
                section_for(summary, &items[i])->count++;

    for (size_t i = 0; i < count; i++) {
        struct as_summary_section *section = section_for(summary, &items[i]);
        if (!section->rows && !AS_POOL_NEW(&summary->pool, section->rows, section->count, err))
            return false;
        row_for(section, items[i].label)->count++;
        section->has_comm |= items[i].step_ms > 0;
        section->has_forecast |= items[i].together.predicted_ms > 0 && items[i].ms > 0;
        section->shows_predictions |= items[i].predicted.ms > 0 && !items[i].latencies_ms;
        summary->has_distributed |= items[i].setting.fabric.is_distributed;
        section->samples += items[i].is_sample;
        section->measured += items[i].latencies_ms != NULL;
        section->synthetic += items[i].is_synthetic;
    }
    for (size_t i = 0; i < count; i++) {
        struct as_row *row = row_for(section_for(summary, &items[i]), items[i].label);
        if (!row->results) {
            if (!AS_POOL_NEW(&summary->pool, row->results, row->count, err))
                return false;
            row->count = 0;
        }
        row->results[row->count++] = &items[i];
    }
    return true;
}

static int by_content(const void *left, const void *right)
{
    const struct as_plan_result *a = *(const struct as_plan_result *const *)left;
    const struct as_plan_result *b = *(const struct as_plan_result *const *)right;
    return a->content != b->content ? AS_ORDER(a->content, b->content) : AS_ORDER(a, b);
}

static double mean(double sum, size_t count)
{
    return count > 0 ? sum / (double)count : NAN;
}

static void average(struct as_row *row)
{
    double slowest = 0, balance = 0, seconds = 0, comm = 0, step = 0;
    size_t planned = 0, modelled = 0;
    qsort(row->results, row->count, sizeof(struct as_plan_result *), by_content);
    for (size_t i = 0; i < row->count; i++) {
        const struct as_plan_result *result = row->results[i];
        row->failed += result->failure != NULL;
        row->measured += result->latencies_ms != NULL;
        row->most_cap = AS_MAX(row->most_cap, result->most_cap);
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
    row->gain = row->modelled_gain = row->predicted.gain = (struct as_speedup){NAN, NAN, NAN};
}

static void average_steps(struct as_row *row)
{
    struct as_step_means sum = {0};
    size_t count = 0;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_plan_result *result = row->results[i];
        const struct as_distributed_times *step = &result->together;
        if (!step->fabric.is_distributed)
            continue;
        count++;
        sum.ms += step->ms;
        sum.compute_ms += result->spread.mean;
        sum.comm_ms += as_latencies_spread(step->comm_ms, result->setting.ndevices).mean;
        sum.wait_ms += as_latencies_spread(step->wait_ms, result->setting.ndevices).mean;
    }
    row->steps = (struct as_step_means){mean(sum.ms, count), mean(sum.compute_ms, count),
                                   mean(sum.comm_ms, count), mean(sum.wait_ms, count)};
}

static void average_predictions(struct as_row *row)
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

static void check_forecasts(struct as_row *row)
{
    struct as_prediction_accuracy *check = &row->forecast;
    double predicted = 0, measured = 0, errors = 0;
    check->worst_error = NAN;
    for (size_t i = 0; i < row->count; i++) {
        const struct as_distributed_times *step = &row->results[i]->together;
        if (step->predicted_ms <= 0 || step->ms <= 0)
            continue;
        const double error = step->predicted_ms / step->ms - 1;
        if (check->count++ == 0 || fabs(error) > fabs(check->worst_error))
            check->worst_error = error;
        check->lacks_comm |= !step->predicts_comm && row->results[i]->setting.ndevices > 1;
        predicted += step->predicted_ms;
        measured += step->ms;
        errors += error;
    }
    check->predicted_ms = mean(predicted, check->count);
    check->measured_ms = mean(measured, check->count);
    check->error = mean(errors, check->count);
}

enum basis { MEASURED, MODELLED, PREDICTED };

/* One task's results in a row. A task that was measured more than once counts once. */
struct side {
    double log_ms, noise; /* NaN if nothing was measured, or the noise is unknown */
    uint64_t groups;      /* equal for sides that were timed together; 0 if unknown */
};

static struct side take_task(const struct as_row *row, size_t *at, uint64_t content,
                             enum basis basis)
{
    struct side side = {0};
    size_t count = 0;
    uint64_t previous = 0;
    for (; *at < row->count && row->results[*at]->content <= content; ++*at) {
        const struct as_plan_result *result = row->results[*at];
        const double ms = basis == PREDICTED  ? result->predicted.ms
                          : basis == MODELLED ? result->step_ms
                                              : result->ms;
        if (result->content != content || ms <= 0)
            continue;
        count++;
        side.log_ms += log(ms);
        side.noise += result->noise >= 0 && basis != PREDICTED ? result->noise : NAN;
        side.groups += result->group != previous ? result->group : 0;
        previous = result->group;
    }
    return (struct side){mean(side.log_ms, count), mean(side.noise, count), side.groups};
}

/* Student's t at 97.5%: exact for few degrees of freedom, and then the Cornish-Fisher series. */
static double t_quantile(size_t freedom)
{
    static const double exact[] = {NAN, 12.706, 4.303, 3.182, 2.776, 2.571};
    double n = (double)freedom;
    return freedom < AS_COUNT(exact) ? exact[freedom]
                                     : 1.95996 + (2.3723 + (2.8225 + 2.556 / n) / n) / n;
}

/* The interval is over tasks. One task has no spread, so its timing noise stands in. */
static struct as_speedup compare(const struct as_row *row, const struct as_row *baseline,
                              enum basis basis)
{
    struct as_speedup result = {NAN, NAN, NAN};
    double sum = 0, squares = 0, margin = NAN;
    for (size_t at = 0, baseline_at = 0; at < row->count;) {
        uint64_t content = row->results[at]->content;
        struct side own = take_task(row, &at, content, basis),
                    other = take_task(baseline, &baseline_at, content, basis);
        double gain = other.log_ms - own.log_ms;
        if (isnan(gain))
            continue;
        result.pairs++;
        result.crosses_groups |= row != baseline && basis != PREDICTED &&
                                 (own.groups != other.groups || own.groups == 0);
        sum += gain;
        squares += gain * gain;
        margin = 2 * hypot(own.noise, other.noise);
    }
    double n = (double)result.pairs, gain = mean(sum, result.pairs);
    if (result.pairs > 1)
        margin = t_quantile(result.pairs - 1) * sqrt(fmax(squares - sum * gain, 0) / (n - 1) / n);
    result.speedup = exp(gain);
    if (row != baseline) {
        result.low = exp(gain - margin);
        result.high = exp(gain + margin);
    }
    return result;
}

static const struct as_row *find_baseline(const struct as_summary_section *section, const char *name)
{
    const struct as_row *first = NULL;
    for (const struct as_row *row = section->rows; row < section->rows + section->nrows; row++) {
        const bool has_times = (section->measured > 0 ? row->measured : row->predicted.count) > 0;
        if (name ? as_name_equal(row->label, name) : has_times && strcmp(row->label, "random") == 0)
            return row;
        if (!first && has_times)
            first = row;
    }
    return name ? NULL : first;
}

static void compare_all(struct as_row *row, const struct as_row *baseline)
{
    const char *own = row->predicted.predictor, *other = baseline->predicted.predictor;
    row->gain = compare(row, baseline, MEASURED);
    row->modelled_gain = compare(row, baseline, MODELLED);
    if (own && other && strcmp(own, other) == 0)
        row->predicted.gain = compare(row, baseline, PREDICTED);
}

/* Lists the labels of the first section of plans, and of the first of placements. */
static bool refuse_baseline(const struct as_plan_summary *summary, const char *baseline,
                            struct as_error *err)
{
    const struct as_placement_list *list = &summary->results->placements;
    struct as_text labels = {0};
    for (size_t i = 0; summary->nsections > 0 && i < summary->sections->nrows; i++)
        as_text_printf(&labels, "%s%s", i ? ", " : "", summary->sections->rows[i].label);
    for (size_t i = 0; i < list->count && list->items[i].section == list->items->section; i++)
        as_text_printf(&labels, "%s%s", labels.length ? ", " : "", list->items[i].label);
    as_error_set(err, AS_USAGE, "--baseline is \"%.60s\", but the records have only %s", baseline,
                 as_text_string(&labels));
    as_text_free(&labels);
    return false;
}

bool as_plan_summary_build(struct as_plan_summary *summary, const struct as_results *results,
                  const char *baseline, struct as_error *err)
{
    bool found = false;
    *summary = (struct as_plan_summary){results};
    if (!sort_into_rows(summary, err))
        return false;
    for (struct as_summary_section *s = summary->sections; s < summary->sections + summary->nsections;
         s++) {
        for (size_t i = 0; i < s->nrows; i++) {
            average(&s->rows[i]);
            average_steps(&s->rows[i]);
            average_predictions(&s->rows[i]);
            check_forecasts(&s->rows[i]);
        }
        s->baseline = find_baseline(s, baseline);
        found |= s->baseline != NULL;
        for (size_t i = 0; s->baseline && i < s->nrows; i++)
            compare_all(&s->rows[i], s->baseline);
    }
    for (size_t i = 0; i < results->placements.nfamilies; i++)
        found |= results->placements.baselines[i] != NULL;
    return found || !baseline || summary->nsections + results->placements.count == 0 ||
           refuse_baseline(summary, baseline, err);
}

void as_plan_summary_free(struct as_plan_summary *summary)
{
    as_pool_clear(&summary->pool);
    *summary = (struct as_plan_summary){0};
}
