/* Collects as-train's progress records into learning curves. */
#include "report/sharding/learning_curves.h"

#include "core/number.h"
#include "core/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const as_curve_keys[] = {"mean_episode_return", "balance", "max_ms", "total_loss"};

bool as_is_policy_progress(const cJSON *record)
{
    return as_json_string_is(record, "kind", "train");
}

static struct as_curve *find_or_add_curve(struct as_curves *curves, const char *name,
                                          const char *reward, bool is_new, struct as_error *err)
{
    for (size_t i = curves->count; !is_new && i-- > 0;)
        if (strcmp(curves->items[i].name, name) == 0 &&
            strcmp(curves->items[i].reward, reward) == 0)
            return &curves->items[i];
    struct as_curve curve = {.name = as_mem_arena_copy(&curves->arena, name, strlen(name), err),
                             .reward =
                                 as_mem_arena_copy(&curves->arena, reward, strlen(reward), err)};
    if (!curve.name || !curve.reward)
        return NULL;
    struct as_curve *items =
        as_grow(curves->items, &curves->capacity, curves->count + 1, sizeof curve, err);
    if (!items)
        return NULL;
    curves->items = items;
    items[curves->count] = curve;
    return &items[curves->count++];
}

static bool read_point(struct as_curve_point *point, const cJSON *record, struct as_error *err)
{
    *point = (struct as_curve_point){.seconds = NAN};
    if (!as_json_require(record, "step", err) ||
        !as_json_real(record, "step", 0, (double)AS_MAX_EXACT, &point->step, err) ||
        !as_json_real(record, "seconds", 0, 1e12, &point->seconds, err))
        return false;
    for (int m = 0; m < AS_CURVE_METRICS; m++) {
        point->metrics[m] = NAN;
        if (!as_json_real(record, as_curve_keys[m], -1e100, 1e100, &point->metrics[m], err))
            return false;
    }
    return true;
}

bool as_curves_add(struct as_curves *curves, const cJSON *record, struct as_error *err)
{
    const char *name = "unnamed", *reward = "unstated", *event = "update", *source = "";
    struct as_curve_point point;
    if (!as_json_check_format(record, AS_RECORD_FORMAT, err))
        return false;
    if (!as_json_string(record, "xpid", &name, err) ||
        !as_json_string(record, "reward", &reward, err) ||
        !as_json_string(record, "event", &event, err) ||
        !as_json_string(record, "source", &source, err))
        return false;
    if (!read_point(&point, record, err))
        return false;

    const bool is_update = strcmp(event, "update") == 0;
    struct as_curve *curve =
        find_or_add_curve(curves, name, reward, strcmp(event, "start") == 0, err);
    if (!curve)
        return false;
    curve->is_sample |= strcmp(source, "sample") == 0;
    /* Drop the points that this record supersedes. An update also replaces one at its own step. */
    while (curve->count > 0 && curve->points[curve->count - 1].step > point.step - is_update)
        curve->count--;
    if (!is_update)
        return true;
    struct as_curve_point *points =
        as_grow(curve->points, &curve->capacity, curve->count + 1, sizeof point, err);
    if (!points)
        return false;
    curve->points = points;
    points[curve->count++] = point;
    return true;
}

void as_curves_free(struct as_curves *curves)
{
    for (size_t i = 0; i < curves->count; i++)
        free(curves->items[i].points);
    free(curves->items);
    as_mem_arena_clear(&curves->arena);
    *curves = (struct as_curves){0};
}

double as_curve_mean(const struct as_curve *curve, int metric, double low, double high)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < curve->count; i++) {
        const struct as_curve_point *point = &curve->points[i];
        if (point->step > low && point->step <= high && !isnan(point->metrics[metric])) {
            sum += point->metrics[metric];
            count++;
        }
    }
    return count > 0 ? sum / count : NAN;
}
