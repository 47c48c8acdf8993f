/* Indexes the saved slices by role and name, and copies their overlap with a requested slice. */
#include "train/checkpoint_reader.h"

#include "formats/to_float.h"
#include "formats/torch_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

const char *const as_role_prefixes[AS_ROLES] = {"",     "exp_avg/", "exp_avg_sq/",
                                                "sum/", "row_sum/", "residual/"};

struct as_checkpoint_file {
    struct as_checkpoint_file *previous;
    const char *path;
    struct as_safetensors *tensors; /* NULL for a torch.save file, which is mapped at `map` */
    void *map;
    size_t size;
};

struct as_checkpoint_slice {
    const struct as_checkpoint_file *file;
    const char *name; /* of the parameter */
    enum as_tensor_role role;
    struct as_range rows, cols;
    bool is_whole, is_used;
    struct as_tensor tensor;
    int64_t strides[2];
    uint32_t verified; /* the blocks whose checksums have matched */
};

/* DistributedDataParallel and torch.compile each add a prefix to every name. */
static const char *strip_wrappers(const char *name)
{
    static const char *const wrappers[] = {"module.", "_orig_mod."};
    for (size_t i = 0; i < AS_COUNT(wrappers); i++)
        if (strncmp(name, wrappers[i], strlen(wrappers[i])) == 0)
            return strip_wrappers(name + strlen(wrappers[i]));
    return name;
}

static bool parse_bounds(const char *text, struct as_checkpoint_slice *slice)
{
    int64_t *const bounds[] = {&slice->rows.first, &slice->rows.end, &slice->cols.first,
                               &slice->cols.end};
    for (size_t i = 0; i < AS_COUNT(bounds); i++) {
        char *end;
        *bounds[i] = strtoll(text + 1, &end, 10);
        if (*bounds[i] < 0 || *end != ":,:]"[i])
            return false;
        text = end;
    }
    return slice->rows.first <= slice->rows.end && slice->cols.first < slice->cols.end;
}

static bool has_shape(const struct as_checkpoint_slice *slice, int64_t rows, int64_t cols)
{
    return as_range_size(slice->rows) == rows &&
           (slice->role == AS_ROLE_ROW_SUM ? 1 : as_range_size(slice->cols)) == cols;
}

static bool add_slice(struct as_checkpoint_reader *reader, struct as_tensor tensor,
                      const int64_t *strides, struct as_error *err)
{
    const int64_t rows = tensor.rank > 0 ? tensor.shape[0] : 1,
                  cols = tensor.rank > 1 ? tensor.shape[1] : 1;
    const char *name = strip_wrappers(tensor.name), *bracket = strchr(name, '[');
    struct as_checkpoint_slice slice = {
        .file = reader->files,
        .role = AS_ROLE_WEIGHTS,
        .rows = {.end = rows},
        .cols = {.end = cols},
        .is_whole = !bracket,
        .tensor = tensor,
        .strides = {strides ? strides[0] : cols, strides ? strides[1] : 1}};
    for (enum as_tensor_role role = AS_ROLE_EXP_AVG; role < AS_ROLES; role++)
        if (strncmp(name, as_role_prefixes[role], strlen(as_role_prefixes[role])) == 0)
            slice.role = role;
    name += strlen(as_role_prefixes[slice.role]);
    if (bracket && !(parse_bounds(bracket, &slice) && has_shape(&slice, rows, cols)))
        return as_fail(err, AS_BAD_INPUT, "tensor %.80s does not have the shape in its name",
                       tensor.name);

    struct as_checkpoint_slice *slices =
        as_grow(reader->slices, &reader->capacity, reader->count + 1, sizeof slice, err);
    if (!slices)
        return false;
    reader->slices = slices;
    slice.name = as_mem_arena_copy(&reader->arena, name, strcspn(name, "["), err);
    if (!slice.file->tensors) /* a pickle's strings do not last */
        slice.tensor.name = slice.name;
    if (slice.name)
        slices[reader->count++] = slice;
    return slice.name != NULL;
}

static bool add_safetensors(struct as_checkpoint_reader *reader, struct as_error *err)
{
    struct as_checkpoint_file *file = reader->files;
    const struct as_tensor *tensor;
    if (!(file->tensors =
              as_safetensors_open_any(file->path, AS_WEIGHTS_KIND, AS_WEIGHTS_VERSION, err)))
        return false;
    for (size_t i = 0; (tensor = as_safetensors_at(file->tensors, i)); i++)
        if (!add_slice(reader, *tensor, NULL, err))
            return as_fail_at(err, "%s", file->path);
    return true;
}

static bool add_view(struct as_checkpoint_reader *reader, const char *name,
                     const struct as_torch_view *view, struct as_error *err)
{
    const struct as_torch_storage *storage = view->storage;
    const char *type = storage->type;
    struct as_tensor tensor = {
        .name = name,
        .dtype = strcmp(type, "FloatStorage") == 0      ? AS_F32
                 : strcmp(type, "HalfStorage") == 0     ? AS_F16
                 : strcmp(type, "BFloat16Storage") == 0 ? AS_BFLOAT16
                 : strcmp(type, "DoubleStorage") == 0   ? AS_F64
                                                        : AS_I32,
        .rank = view->rank,
        .shape = {view->shape[0], view->shape[1]},
        .data = (const char *)reader->files->map + storage->position +
                view->offset * storage->element_bytes,
    };
    return add_slice(reader, tensor, view->strides, err);
}

/* Training scripts often nest the state dict in a larger dict, under one of these keys. */
static bool add_state_dict(struct as_checkpoint_reader *reader, const struct as_torch_file *torch,
                           struct as_error *err)
{
    static const char *const keys[] = {"state_dict", "model_state_dict", "model", "module"};
    struct as_checkpoint_file *file = reader->files;
    const struct as_pickle_value *dict = torch->root;
    const size_t before = reader->count;
    for (size_t i = 0; i < AS_COUNT(keys); i++) {
        const struct as_pickle_value *inner = as_pickle_dict_get(dict, keys[i]);
        dict = inner && inner->type == AS_PICKLE_DICT ? inner : dict;
    }
    void *map = mmap(NULL, (size_t)torch->size, PROT_READ, MAP_PRIVATE, torch->fd, 0);
    if (map == MAP_FAILED)
        return as_fail_errno(err, "cannot map");
    file->map = map;
    file->size = (size_t)torch->size;
    for (size_t i = 0; dict->type == AS_PICKLE_DICT && i + 1 < dict->count; i += 2)
        if (dict->items[i]->type == AS_PICKLE_STRING &&
            dict->items[i + 1]->type == AS_PICKLE_TENSOR &&
            !add_view(reader, dict->items[i]->string, dict->items[i + 1]->view, err))
            return false;
    return reader->count > before ||
           as_fail(err, AS_BAD_INPUT,
                   "it holds no state dict; write one with torch.save(model.state_dict(), path)");
}

static int compare_names(const struct as_checkpoint_slice *slice, const char *name,
                         enum as_tensor_role role)
{
    return slice->role != role ? AS_COMPARE(slice->role, role) : strcmp(slice->name, name);
}

static int compare_slices(const void *a, const void *b)
{
    return compare_names(a, ((const struct as_checkpoint_slice *)b)->name,
                         ((const struct as_checkpoint_slice *)b)->role);
}

bool as_checkpoint_reader_add(struct as_checkpoint_reader *reader, const char *path,
                              struct as_error *err)
{
    struct as_checkpoint_file *file;
    struct as_input input = {0};
    struct as_torch_file torch = {0};
    if (!AS_ARENA_NEW(&reader->arena, file, 1, err))
        return false;
    *file = (struct as_checkpoint_file){
        .previous = reader->files,
        .path = as_mem_arena_copy(&reader->arena, path, strlen(path), err)};
    reader->files = file;
    bool ok = file->path && as_input_open(&input, path, err) && as_input_fill(&input, 32, err);
    if (ok && as_safetensors_recognise(input.next, as_input_available(&input)))
        ok = add_safetensors(reader, err);
    else if (ok && as_torch_recognise(input.next, as_input_available(&input)))
        ok = as_torch_open(&torch, &input, &(struct as_torch_options){.verify = true}, err) &&
             (add_state_dict(reader, &torch, err) || as_fail_at(err, "%s", path));
    else if (ok)
        ok = as_fail(err, AS_BAD_INPUT, "%s is neither a safetensors file nor one from torch.save",
                     path);
    as_torch_close(&torch);
    as_input_close(&input);
    reader->is_sorted = false;
    return ok;
}

const char *as_checkpoint_reader_metadata(const struct as_checkpoint_reader *reader,
                                          const char *key)
{
    return reader->files->tensors ? as_safetensors_metadata(reader->files->tensors, key) : NULL;
}

void as_checkpoint_reader_free(struct as_checkpoint_reader *reader)
{
    for (const struct as_checkpoint_file *file = reader->files; file; file = file->previous) {
        as_safetensors_close(file->tensors);
        if (file->map)
            munmap(file->map, file->size);
    }
    free(reader->slices);
    as_mem_arena_clear(&reader->arena);
    *reader = (struct as_checkpoint_reader){0};
}

/* Returns the slices of one tensor, which are adjacent once sorted. */
static struct as_checkpoint_slice *find_slices(const struct as_checkpoint_reader *reader,
                                               const struct as_parameter *parameter,
                                               enum as_tensor_role role, size_t *count)
{
    size_t low = 0;
    for (size_t high = reader->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (compare_names(&reader->slices[middle], parameter->name, role) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (*count = 0; low + *count < reader->count &&
                     compare_names(&reader->slices[low + *count], parameter->name, role) == 0;)
        ++*count;
    return *count ? reader->slices + low : NULL;
}

bool as_checkpoint_reader_has(struct as_checkpoint_reader *reader, const struct as_parameter *p,
                              enum as_tensor_role role, bool *has, struct as_error *err)
{
    size_t count;
    int64_t area = 0, rows = 0, cols = 0;
    if (!reader->is_sorted && reader->count > 0)
        qsort(reader->slices, reader->count, sizeof *reader->slices, compare_slices);
    reader->is_sorted = true;
    struct as_checkpoint_slice *slices = find_slices(reader, p, role, &count);
    for (size_t i = 0; i < count; i++) {
        struct as_checkpoint_slice *slice = &slices[i];
        if (!as_tensor_dtype_is_float(slice->tensor.dtype) || slice->tensor.rank > 2)
            return as_fail(err, AS_BAD_INPUT, "%s is not a matrix of real numbers", p->name);
        if (slice->is_whole && role == AS_ROLE_ROW_SUM && slice->cols.end == 1)
            slice->cols.end = p->cols;
        slice->is_used = true;
        rows = AS_MAX(rows, slice->rows.end);
        cols = AS_MAX(cols, slice->cols.end);
        if (rows <= p->rows && cols <= p->cols)
            area += as_range_size(slice->rows) * as_range_size(slice->cols);
    }
    *has = count > 0 || p->rows == 0;
    if (count > 0 && (rows != p->rows || cols != p->cols))
        return as_fail(err, AS_BAD_INPUT,
                       "%s%s is %" PRId64 " x %" PRId64 " in the file, but %" PRId64 " x %" PRId64
                       " in this model",
                       as_role_prefixes[role], p->name, rows, cols, p->rows, p->cols);
    return count == 0 || area == rows * cols ||
           as_fail(err, AS_BAD_INPUT, "the slices of %s%s do not cover it exactly once",
                   as_role_prefixes[role], p->name);
}

static float element(const struct as_checkpoint_slice *slice, int64_t row, int64_t col)
{
    return as_element_to_float(slice->tensor.data, slice->tensor.dtype,
                               (size_t)(row * slice->strides[0] + col * slice->strides[1]));
}

static struct as_range overlap(struct as_range a, struct as_range b)
{
    const int64_t first = AS_MAX(a.first, b.first);
    return (struct as_range){.first = first, .end = AS_MAX(first, AS_MIN(a.end, b.end))};
}

/* If the column sharding has changed, a row-wise sum becomes the mean of the saved sums that it
 * overlaps, weighted by their widths. */
static bool copy_overlap(struct as_checkpoint_slice *slice, struct as_range rows,
                         struct as_range cols, float *out, struct as_error *err)
{
    const struct as_range r = overlap(slice->rows, rows), c = overlap(slice->cols, cols);
    const bool by_row = slice->role == AS_ROLE_ROW_SUM;
    const int64_t width = as_range_size(cols), end = by_row ? AS_MIN(c.first + 1, c.end) : c.end;
    const struct as_range elements = {.first = (r.first - slice->rows.first) * slice->strides[0],
                                      .end = (r.end - slice->rows.first) * slice->strides[0]};
    if (slice->tensor.checksums && c.first < c.end &&
        !as_safetensors_verify(&slice->tensor, elements, &slice->verified, err))
        return as_fail_at(err, "%s", slice->file->path);
    for (int64_t row = r.first; row < r.end; row++) {
        for (int64_t col = c.first; col < end; col++) {
            const float value =
                element(slice, row - slice->rows.first, by_row ? 0 : col - slice->cols.first);
            if (!isfinite(value))
                return as_fail(
                    err, AS_BAD_INPUT, "%s: %s%s is not finite at row %" PRId64 ", column %" PRId64,
                    slice->file->path, as_role_prefixes[slice->role], slice->name, row, col);
            if (by_row)
                out[row - rows.first] += value * ((float)as_range_size(c) / (float)width);
            else
                out[(row - rows.first) * width + col - cols.first] = value;
        }
    }
    /* Drop the pages that were read, or they would stay in this process's resident memory. */
    if (r.first < r.end && slice->file->map)
        madvise(slice->file->map, slice->file->size, MADV_DONTNEED);
    else if (r.first < r.end)
        as_safetensors_release(&slice->tensor);
    return true;
}

bool as_checkpoint_reader_read(struct as_checkpoint_reader *reader,
                               const struct as_parameter *parameter, enum as_tensor_role role,
                               struct as_range rows, struct as_range cols, float *out,
                               struct as_error *err)
{
    size_t count;
    struct as_checkpoint_slice *slices = find_slices(reader, parameter, role, &count);
    memset(out, 0, (size_t)as_range_size(rows) * sizeof *out);
    for (size_t i = 0; i < count; i++)
        if (!copy_overlap(&slices[i], rows, cols, out, err))
            return false;
    return true;
}

size_t as_checkpoint_reader_unexpected(const struct as_checkpoint_reader *reader,
                                       struct as_strbuf *names)
{
    size_t count = 0;
    for (size_t i = 0; i < reader->count; i++) {
        const struct as_checkpoint_slice *slice = &reader->slices[i];
        if (slice->role == AS_ROLE_WEIGHTS && !slice->is_used &&
            (i == 0 || compare_slices(slice - 1, slice) != 0))
            as_strbuf_printf(names, "%s%s", count++ ? ", " : "", slice->name);
    }
    return count;
}
