/* Reads as-reduce's records, and sorts them by file and tensor. */
#include "report/compress/reductions.h"

#include "core/random.h"
#include "core/record.h"

#include <stdlib.h>
#include <string.h>

const struct as_reduction_metric_info as_reduction_metrics[] = {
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

bool as_is_reduction_record(const cJSON *record)
{
    return as_json_string_is(record, "kind", "reduce") ||
           as_json_string_is(as_json_get(record, "error"), "stage", "reduce");
}

static bool read_metrics(struct as_reduction_result *r, const cJSON *object, int begin, int end,
                         struct as_error *err)
{
    for (int f = begin; f < end; f++) {
        const bool is_ratio = f >= AS_REDUCTION_VOLUME && f < AS_REDUCTION_SELECT_MS;
        if (!as_field_real(object, as_reduction_metrics[f].key,
                           is_ratio ? AS_MAX_CODEC_RATIO : 1e19, &r->metrics[f], err))
            return false;
    }
    return true;
}

/* A failed record needs only its error's message. */
static bool read_status(struct as_reduction_result *r, const cJSON *record,
                        struct as_mem_arena *arena, struct as_error *err)
{
    const cJSON *error = as_json_get(record, "error");
    if (error)
        return as_field_text(error, "message", arena, &r->failure, err);
    return as_json_require(record, "label", err) && as_json_require(record, "elements", err) &&
           as_json_require(record, "bytes", err);
}

static bool read_machine(struct as_reduction_result *r, const cJSON *times,
                         struct as_mem_arena *arena, struct as_error *err)
{
    if (!as_field_text(times, "hardware", arena, &r->hardware, err) ||
        !as_field_text(times, "backend", arena, &r->backend, err) ||
        !as_field_text(times, "carrier", arena, &r->transport, err))
        return false;
    return as_field_count(times, "ranks", &r->ranks, err) &&
           as_json_bool(times, "shared_cores", &r->shares_cores, err);
}

static bool read_reduction(struct as_reduction_result *r, const cJSON *record,
                           struct as_mem_arena *arena, struct as_error *err)
{
    /* The metrics of a failed record are not read, and so are all NaN. */
    const cJSON *metrics = as_json_get(record, "error") ? NULL : record, *times;
    if (!as_json_check_format(record, AS_RECORD_FORMAT, err) || !read_status(r, record, arena, err))
        return false;
    if (!as_field_text(record, "file", arena, &r->file, err) ||
        !as_field_text(record, "tensor", arena, &r->tensor, err) ||
        !as_field_text(record, "label", arena, &r->label, err))
        return false;
    if (!read_metrics(r, metrics, 0, AS_REDUCTION_SELECT_MS, err) ||
        !as_field_times(metrics, &r->timing, &times, err))
        return false;
    if (!read_metrics(r, times, AS_REDUCTION_SELECT_MS, AS_REDUCTION_METRICS, err) ||
        !read_machine(r, times, arena, err))
        return as_fail_at(err, "%s", as_timing_names[r->timing]);
    return true;
}

bool as_reductions_add(struct as_reduction_list *list, const cJSON *record, struct as_error *err)
{
    struct as_reduction_result r = {0};
    if (!read_reduction(&r, record, &list->arena, err))
        return false;
    if (!AS_GROW(list->items, list->capacity, list->count + 1, err))
        return false;
    const uint64_t file = as_hash_string(0, r.file);
    if (!as_hash_index_put(&list->files, file, &r.file_number, err) ||
        !as_hash_index_put(&list->tensors, as_hash_string(file, r.tensor), &r.tensor_number, err))
        return false;
    r.input_order = list->count;
    list->items[list->count++] = r;
    return true;
}

static int by_file_and_tensor(const void *first, const void *second)
{
    const struct as_reduction_result *a = first, *b = second;
    if (a->file_number != b->file_number)
        return AS_COMPARE(a->file_number, b->file_number);
    if (a->tensor_number != b->tensor_number)
        return AS_COMPARE(a->tensor_number, b->tensor_number);
    return AS_COMPARE(a->input_order, b->input_order);
}

void as_reductions_sort(struct as_reduction_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, by_file_and_tensor);
}

void as_reductions_free(struct as_reduction_list *list)
{
    free(list->items);
    as_hash_index_free(&list->files);
    as_hash_index_free(&list->tensors);
    as_mem_arena_clear(&list->arena);
    *list = (struct as_reduction_list){0};
}
