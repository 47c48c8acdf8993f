/* Opens a trace in any of its formats, and reads and validates its tables. */
#include "sharding/dataset/trace.h"

#include "core/number.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK = 4096 };

bool as_trace_recognise(const struct as_input *input)
{
    return as_torch_recognise(input->next, as_input_available(input)) ||
           as_safetensors_recognise(input->next, as_input_available(input));
}

static bool open_safetensors(struct as_trace *trace, struct as_error *err)
{
    if (as_input_seekable(&trace->input) < 0 || strcmp(trace->path, "<stdin>") == 0)
        return as_fail(err, AS_BAD_INPUT, "%s: a safetensors trace must be an uncompressed file",
                       trace->path);
    if (!(trace->safetensors =
              as_safetensors_open(trace->path, AS_TRACE_KIND, AS_TRACE_VERSION, err)))
        return false;
    const char *tables = as_safetensors_metadata(trace->safetensors, "tables");
    const char *samples = as_safetensors_metadata(trace->safetensors, "batch_size");
    trace->fingerprint = as_safetensors_metadata(trace->safetensors, "fingerprint");
    return (as_parse_int(tables ? tables : "", "tables", 1, AS_MAX_TABLES, &trace->ntables, err) &&
            as_parse_int(samples ? samples : "", "batch_size", 1, AS_MAX_BATCH, &trace->samples,
                         err)) ||
           as_fail_at(err, "%s: metadata", trace->path);
}

static bool check_tensor(const struct as_pickle_value *value, const char *name, int rank,
                         struct as_error *err)
{
    if (value->type != AS_PICKLE_TENSOR || value->view->rank != rank)
        return as_fail(err, AS_BAD_INPUT, "%s must be a tensor with %d dimension%s", name, rank,
                       AS_PLURAL(rank));
    return value->view->kind != AS_TORCH_NOT_INTEGER ||
           as_fail(err, AS_BAD_INPUT, "%s is held in a %s; it must hold integers", name,
                   value->view->storage->type);
}

static bool check_size(const struct as_trace *trace, struct as_error *err)
{
    const bool tables_fit = trace->ntables >= 1 && trace->ntables <= AS_MAX_TABLES;
    const bool samples_fit = trace->samples >= 1 && trace->samples <= AS_MAX_BATCH;
    return (tables_fit && samples_fit) ||
           as_fail(err, AS_BAD_INPUT,
                   "it has %" PRId64 " tables and %" PRId64
                   " samples; it must have 1 to %d and 1 to %d",
                   trace->ntables, trace->samples, AS_MAX_TABLES, AS_MAX_BATCH);
}

static bool open_meta_tuple(struct as_trace *trace, struct as_pickle_value *const *parts,
                            struct as_error *err)
{
    if (!check_tensor(parts[0], "indices", 1, err) || !check_tensor(parts[1], "offsets", 1, err) ||
        !check_tensor(parts[2], "lengths", 2, err))
        return false;
    trace->indices = parts[0];
    trace->offsets = parts[1];
    trace->lengths = parts[2]->view;
    trace->ntables = trace->lengths->shape[0];
    trace->samples = trace->lengths->shape[1];
    if (!check_size(trace, err))
        return false;
    int64_t needed = trace->ntables * trace->samples + 1;
    return parts[1]->view->shape[0] == needed ||
           as_fail(err, AS_BAD_INPUT,
                   "offsets has %" PRId64 " entries, but lengths calls for %" PRId64,
                   parts[1]->view->shape[0], needed);
}

static bool open_tensor_lists(struct as_trace *trace, struct as_error *err)
{
    trace->ntables = (int64_t)trace->indices->count;
    if (trace->offsets->count != trace->indices->count)
        return as_fail(err, AS_BAD_INPUT, "it has ids for %zu tables but offsets for %zu",
                       trace->indices->count, trace->offsets->count);
    for (size_t t = 0; t < trace->indices->count; t++) {
        const struct as_pickle_value *offsets = trace->offsets->items[t];
        if (!check_tensor(trace->indices->items[t], "indices", 1, err) ||
            !check_tensor(offsets, "offsets", 1, err))
            return as_fail_at(err, "table %zu", t);
        if (t > 0 && offsets->view->shape[0] - 1 != trace->samples)
            return as_fail(err, AS_BAD_INPUT,
                           "table %zu has %" PRId64 " samples, but table 0 has %" PRId64, t,
                           offsets->view->shape[0] - 1, trace->samples);
        trace->samples = offsets->view->shape[0] - 1;
    }
    return check_size(trace, err);
}

static bool is_list(const struct as_pickle_value *value)
{
    return value && value->type == AS_PICKLE_LIST;
}

static bool open_torch_object(struct as_trace *trace, struct as_error *err)
{
    const struct as_pickle_value *root = trace->torch.root;
    if (is_list(root) && root->count == 3)
        return open_meta_tuple(trace, root->items, err);
    bool autoshard = as_pickle_dict_get(root, "lS_indices") != NULL;
    trace->indices = as_pickle_dict_get(root, autoshard ? "lS_indices" : "indices");
    trace->offsets = as_pickle_dict_get(root, autoshard ? "lS_offsets" : "offsets");
    if (is_list(trace->indices) && is_list(trace->offsets))
        return open_tensor_lists(trace, err);
    return as_fail(
        err, AS_BAD_INPUT,
        "this is not a trace: it must hold the tuple (indices, offsets, lengths), or a dict "
        "with lists of tensors under lS_indices and lS_offsets, or indices and offsets");
}

bool as_trace_open(struct as_trace *trace, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err)
{
    *trace = (struct as_trace){.input = *input};
    snprintf(trace->path, sizeof trace->path, "%s", input->name);
    trace->input.name = trace->path;
    input->state = NULL;
    if (!as_input_fill(&trace->input, 32, err))
        return false;
    if (as_safetensors_recognise(trace->input.next, as_input_available(&trace->input)))
        return open_safetensors(trace, err);
    if (!as_trace_recognise(&trace->input))
        return as_fail(
            err, AS_BAD_INPUT,
            "%s is not a trace: it is neither a safetensors file nor one from torch.save",
            trace->path);
    return as_torch_open(&trace->torch, &trace->input, options, err) &&
           (open_torch_object(trace, err) || as_fail_at(err, "%s", trace->path));
}

bool as_trace_open_folder(struct as_trace *trace, const char *folder, struct as_error *err)
{
    static const char *const names[] = {AS_TRACE_FILE, AS_TORCH_TRACE_FILE};
    *trace = (struct as_trace){0};
    for (size_t i = 0; i < AS_COUNT(names); i++) {
        char path[PATH_MAX];
        struct as_input input;
        if (!as_path_join(path, folder, names[i], err))
            return false;
        if (as_path_exists(path))
            return as_input_open(&input, path, err) &&
                   as_trace_open(trace, &input, &(struct as_torch_options){0}, err);
    }
    return true;
}

void as_trace_close(struct as_trace *trace)
{
    as_safetensors_close(trace->safetensors);
    as_torch_close(&trace->torch);
    as_input_close(&trace->input);
    *trace = (struct as_trace){0};
}

bool as_trace_has_fingerprint(const struct as_trace *trace, const char *fingerprint)
{
    return trace->fingerprint && strcmp(trace->fingerprint, fingerprint) == 0;
}

/* An array of integers in either a safetensors file or a torch.save file, so that both formats go
 * through the same validation. */
struct trace_array {
    const struct as_tensor *tensor;
    const struct as_torch_view *view;
    int64_t row, first, size;
};

static bool read_array(const struct as_trace *trace, struct trace_array array, int64_t first,
                       int64_t count, int64_t *out, struct as_error *err)
{
    if (array.view)
        return as_torch_read_ints(&trace->torch, array.view, array.row, array.first + first, count,
                                  out, err);
    for (int64_t i = 0; i < count; i++)
        out[i] = ((const uint32_t *)array.tensor->data)[array.first + first + i];
    return true;
}

static struct trace_array array_of_view(const struct as_torch_view *view)
{
    return (struct trace_array){.view = view, .size = view->shape[0]};
}

static bool find_safetensor(const struct as_trace *trace, const char *prefix, int64_t table,
                            struct trace_array *array, struct as_error *err)
{
    char name[64];
    snprintf(name, sizeof name, "%s.%" PRId64, prefix, table);
    const struct as_tensor *tensor = as_safetensors_find(trace->safetensors, name, AS_U32, 1, err);
    *array = (struct trace_array){.tensor = tensor, .size = tensor ? tensor->shape[0] : 0};
    return tensor != NULL;
}

static bool find_arrays(const struct as_trace *trace, int64_t table, struct trace_array *ids,
                        struct trace_array *offsets, struct as_error *err)
{
    if (trace->safetensors)
        return find_safetensor(trace, "ids", table, ids, err) &&
               find_safetensor(trace, "offsets", table, offsets, err) &&
               (offsets->size == trace->samples + 1 ||
                as_fail(err, AS_BAD_INPUT, "its offsets do not match the batch size"));
    *ids =
        array_of_view(trace->lengths ? trace->indices->view : trace->indices->items[table]->view);
    *offsets =
        array_of_view(trace->lengths ? trace->offsets->view : trace->offsets->items[table]->view);
    offsets->first = trace->lengths ? table * trace->samples : 0;
    return true;
}

static bool check_offsets(const struct as_trace *trace, int64_t table, const int64_t *offsets,
                          int64_t total_ids, struct as_error *err)
{
    const int64_t samples = trace->samples;
    bool is_first = !trace->lengths || table == 0,
         is_last = !trace->lengths || table == trace->ntables - 1;
    if (offsets[0] < 0 || (is_first && offsets[0] != 0))
        return as_fail(err, AS_BAD_INPUT, "its offsets start at %" PRId64 ", not at 0", offsets[0]);
    for (int64_t s = 0; s < samples; s++)
        if (offsets[s + 1] < offsets[s])
            return as_fail(err, AS_BAD_INPUT,
                           "sample %" PRId64 ": the offsets fall from %" PRId64 " to %" PRId64, s,
                           offsets[s], offsets[s + 1]);
    if (offsets[samples] > total_ids || (is_last && offsets[samples] != total_ids))
        return as_fail(err, AS_BAD_INPUT,
                       "its offsets end at %" PRId64 ", but there are %" PRId64 " ids",
                       offsets[samples], total_ids);

    int64_t lengths[CHUNK];
    for (int64_t s = 0; trace->lengths && s < samples; s++) {
        if (s % CHUNK == 0 &&
            !read_array(trace, (struct trace_array){.view = trace->lengths, .row = table}, s,
                        AS_MIN(samples - s, CHUNK), lengths, err))
            return false;
        if (lengths[s % CHUNK] != offsets[s + 1] - offsets[s])
            return as_fail(err, AS_BAD_INPUT,
                           "sample %" PRId64 ": lengths says %" PRId64
                           " ids, but offsets says %" PRId64,
                           s, lengths[s % CHUNK], offsets[s + 1] - offsets[s]);
    }
    return true;
}

/* The fast path, for our own format. Returns whether all the ids are valid. */
static bool copy_ids(struct trace_array array, struct as_ids *ids)
{
    const uint32_t *from = (const uint32_t *)array.tensor->data + array.first;
    uint32_t *to = ids->ids, largest = 0;
    for (size_t at = 0, count = ids->count; at < count; at++) {
        to[at] = from[at];
        largest = AS_MAX(largest, to[at]);
    }
    return largest < AS_BAGS_MAX_ROWS;
}

/* Verifies the first `count` elements against their checksums, if there are any. */
static bool verify_array(struct trace_array array, int64_t count, struct as_error *err)
{
    return !array.tensor || as_safetensors_verify(array.tensor, (struct as_range){.end = count},
                                                  &(uint32_t){0}, err);
}

static bool read_ids(const struct as_trace *trace, struct trace_array array, int64_t modulus,
                     struct as_ids *ids, struct as_error *err)
{
    int64_t chunk[CHUNK];
    if (array.tensor && modulus == 0 && copy_ids(array, ids))
        return true;
    for (int64_t at = 0; at < ids->count; at++) {
        if (at % CHUNK == 0 &&
            !read_array(trace, array, at, AS_MIN(ids->count - at, CHUNK), chunk, err))
            return false;
        int64_t id = chunk[at % CHUNK];
        if (modulus > 0 && id >= modulus)
            id %= modulus;
        if (id < 0 || id >= AS_BAGS_MAX_ROWS)
            return as_fail(err, AS_BAD_ID, "id %" PRId64 " at position %" PRId64 " is %s", id, at,
                           id < 0
                               ? "negative"
                               : "beyond the 4294967295 rows that a trace can address; as-import "
                                 "--max-rows folds ids into fewer");
        ids->ids[at] = (uint32_t)id;
    }
    return true;
}

/* `offsets` is scratch space for one entry more than the trace has samples. */
static bool read_table(const struct as_trace *trace, int64_t table, int64_t samples,
                       int64_t modulus, int64_t *offsets, struct as_ids *ids, struct as_error *err)
{
    struct trace_array id_array = {0}, offset_array = {0};
    if (!find_arrays(trace, table, &id_array, &offset_array, err))
        return false;
    if (!verify_array(offset_array, samples + 1, err) ||
        !read_array(trace, offset_array, 0, trace->samples + 1, offsets, err) ||
        !check_offsets(trace, table, offsets, id_array.size, err) ||
        !verify_array(id_array, offsets[samples], err))
        return false;
    if (!as_ids_allocate(ids, samples, offsets[samples] - offsets[0], err))
        return false;
    for (int64_t s = 0; s <= samples; s++)
        ids->offsets[s] = (uint32_t)(offsets[s] - offsets[0]);
    id_array.first = offsets[0];
    if (!read_ids(trace, id_array, modulus, ids, err))
        return false;
    if (trace->safetensors) {
        as_safetensors_release(id_array.tensor);
        as_safetensors_release(offset_array.tensor);
    }
    return true;
}

bool as_trace_read(const struct as_trace *trace, int64_t table, int64_t samples, int64_t modulus,
                   struct as_ids *ids, struct as_error *err)
{
    int64_t *offsets = NULL;
    *ids = (struct as_ids){0};
    const bool ok = AS_NEW(offsets, trace->samples + 1, err) &&
                    read_table(trace, table, samples, modulus, offsets, ids, err);
    free(offsets);
    return ok || as_fail_at(err, "%s: table %" PRId64, trace->path, table);
}

static bool sample_table(const struct as_trace *trace, int64_t table, int64_t samples,
                         int64_t max_ids, struct as_ids *ids, struct as_error *err)
{
    enum { RUNS = 128 };
    struct trace_array id_array = {0}, offset_array = {0};
    int64_t first = 0, end = 0;
    if (!find_arrays(trace, table, &id_array, &offset_array, err))
        return false;
    if (!read_array(trace, offset_array, 0, 1, &first, err) ||
        !read_array(trace, offset_array, samples, 1, &end, err))
        return false;
    if (first < 0 || first > end || end > id_array.size)
        return as_fail(err, AS_BAD_INPUT, "its offsets lie outside its ids");
    if (!as_ids_allocate(ids, 1, AS_MIN(end - first, max_ids), err))
        return false;

    const int64_t wanted = ids->count, skipped = end - first - wanted;
    for (int64_t r = 0; r < RUNS; r++) {
        const int64_t at = wanted * r / RUNS, count = wanted * (r + 1) / RUNS - at;
        struct as_ids run = {.count = (uint32_t)count, .ids = ids->ids + at};
        struct trace_array part = id_array;
        part.first = first + at + skipped * r / (RUNS - 1);
        if (!read_ids(trace, part, 0, &run, err))
            return false;
    }
    ids->offsets[1] = ids->count;
    if (trace->safetensors)
        as_safetensors_release(id_array.tensor);
    return true;
}

bool as_trace_sample_ids(const struct as_trace *trace, int64_t table, int64_t samples,
                         int64_t max_ids, struct as_ids *ids, struct as_error *err)
{
    *ids = (struct as_ids){0};
    return sample_table(trace, table, samples, max_ids, ids, err) ||
           as_fail_at(err, "%s: table %" PRId64, trace->path, table);
}
