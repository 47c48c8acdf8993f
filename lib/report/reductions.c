#include "report/reductions.h"

#include "core/record.h"

#include <stdlib.h>
#include <string.h>

const struct as_reduction_kind as_reduction_kinds[] = {
    [AS_REDUCTION_ELEMENTS] = {"elements", "elements"},
    [AS_REDUCTION_KEPT] = {"kept", "kept"},
    [AS_REDUCTION_SENT] = {"sent", "sent"},
    [AS_REDUCTION_BYTES] = {"bytes", "bytes"},
    [AS_REDUCTION_INDEX_BYTES] = {"index_bytes", "index bytes"},
    [AS_REDUCTION_VALUE_BYTES] = {"value_bytes", "value bytes"},
    [AS_REDUCTION_VOLUME] = {"relative_volume", "relative volume"},
    [AS_REDUCTION_INDEX_BITS] = {"bits_per_index", "bits/index"},
    [AS_REDUCTION_VALUE_BITS] = {"bits_per_value", "bits/value"},
    [AS_REDUCTION_ERROR] = {"relative_error", "relative error"},
    [AS_REDUCTION_KEPT_ERROR] = {"kept_error", "kept error"},
    [AS_REDUCTION_SELECT_MS] = {"select_ms", "select ms"},
    [AS_REDUCTION_ENCODE_MS] = {"encode_ms", "encode ms"},
    [AS_REDUCTION_DECODE_MS] = {"decode_ms", "decode ms"},
    [AS_REDUCTION_EXCHANGE_MS] = {"exchange_ms", "exchange ms"},
    [AS_REDUCTION_DENSE_MS] = {"dense_ms", "dense ms"},
    [AS_REDUCTION_SPEEDUP] = {"speedup", "speed-up"},
    [AS_REDUCTION_BREAK_EVEN] = {"break_even_bytes_per_second", "pays below"},
};

bool as_is_reduction(const cJSON *record)
{
    return as_json_says(record, "kind", "reduce") ||
           as_json_says(as_json_get(record, "error"), "stage", "reduce");
}

static bool read_figures(struct as_reduced_tensor *r, const cJSON *object, int begin, int end,
                         struct as_error *err)
{
    for (int f = begin; f < end; f++) {
        const bool is_ratio = f >= AS_REDUCTION_VOLUME && f < AS_REDUCTION_SELECT_MS;
        if (!as_read_real(object, as_reduction_kinds[f].key, is_ratio ? AS_MOST_RATIO : 1e19,
                          &r->figures[f], err))
            return false;
    }
    return true;
}

static bool read_reduction(struct as_reduced_tensor *r, const cJSON *record, struct as_pool *pool,
                           struct as_error *err)
{
    const cJSON *error = as_json_get(record, "error"), *times;
    if (!as_json_check_format(record, AS_RECORD_FORMAT, err) ||
        !(error
              ? as_read_text(error, "message", pool, &r->failure, err)
              : as_json_require(record, "label", err) && as_json_require(record, "elements", err) &&
                    as_json_require(record, "bytes", err)) ||
        !as_read_text(record, "file", pool, &r->file, err) ||
        !as_read_text(record, "tensor", pool, &r->tensor, err) ||
        !as_read_text(record, "label", pool, &r->label, err) ||
        !read_figures(r, error ? NULL : record, 0, AS_REDUCTION_SELECT_MS, err) ||
        !as_read_times(error ? NULL : record, &r->timing, &times, err))
        return false;
    return (read_figures(r, times, AS_REDUCTION_SELECT_MS, AS_REDUCTION_FIGURES, err) &&
            as_read_text(times, "hardware", pool, &r->hardware, err) &&
            as_read_text(times, "backend", pool, &r->backend, err) &&
            as_read_text(times, "carrier", pool, &r->carrier, err) &&
            as_read_count(times, "ranks", &r->ranks, err) &&
            as_json_bool(times, "shared_cores", &r->shares_cores, err)) ||
           as_fail_at(err, "%s", as_timing_names[r->timing]);
}

/* After the last of its tensor, or else of its file, or else of all. */
static size_t place_for(const struct as_reduction_list *list, const struct as_reduced_tensor *r)
{
    size_t after_file = 0;
    for (size_t at = list->count; at > 0; at--) {
        if (strcmp(list->items[at - 1].file, r->file) != 0)
            continue;
        if (strcmp(list->items[at - 1].tensor, r->tensor) == 0)
            return at;
        after_file = AS_MAX(after_file, at);
    }
    return after_file > 0 ? after_file : list->count;
}

bool as_reductions_add(struct as_reduction_list *list, const cJSON *record, struct as_error *err)
{
    struct as_reduced_tensor r = {0};
    struct as_reduced_tensor *items =
        read_reduction(&r, record, &list->pool, err)
            ? as_grow(list->items, &list->capacity, list->count + 1, sizeof r, err)
            : NULL;
    if (!items)
        return false;
    list->items = items;
    const size_t at = place_for(list, &r);
    memmove(items + at + 1, items + at, (list->count++ - at) * sizeof r);
    items[at] = r;
    return true;
}

void as_reductions_free(struct as_reduction_list *list)
{
    free(list->items);
    as_pool_clear(&list->pool);
    *list = (struct as_reduction_list){0};
}
