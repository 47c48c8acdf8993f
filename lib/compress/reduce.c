#include "compress/reduce.h"

#include "core/emit.h"
#include "core/machine.h"
#include "core/names.h"
#include "core/random.h"
#include "core/record.h"
#include "comm/station.h"
#include "compress/benchmark.h"

#include <stdlib.h>
#include <string.h>

#define RANK_MARK "{rank}"

struct reducing {
    const struct as_reduce_options *options;
    struct as_comm *comm;
    struct as_grace_config grace;
    char input[PATH_MAX], encoded[PATH_MAX];
    struct as_arrays arrays;
    struct as_dense dense;
    struct as_reduce_benchmark assayer;
    struct as_text file;
};

static void fill_in_rank(char path[PATH_MAX], const char *pattern, int rank)
{
    size_t length = 0;
    for (const char *mark; length < PATH_MAX && (mark = strstr(pattern, RANK_MARK));
         pattern = mark + strlen(RANK_MARK))
        length += (size_t)snprintf(path + length, PATH_MAX - length, "%.*s%d",
                                   (int)(mark - pattern), pattern, rank);
    if (length < PATH_MAX)
        snprintf(path + length, PATH_MAX - length, "%s", pattern);
}

static bool collide(const char *a, const char *b)
{
    return a && b && *a && strcmp(a, "-") != 0 && (strcmp(a, b) == 0 || as_path_same(a, b));
}

static bool check_outputs(const struct reducing *r, struct as_error *err)
{
    const struct as_reduce_options *o = r->options;
    char input[PATH_MAX];
    for (int rank = 0; rank < as_comm_place(r->comm)->ranks; rank++) {
        fill_in_rank(input, o->input, rank);
        if (collide(r->encoded, input) || collide(o->out, input))
            return as_fail(err, AS_USAGE, "%s would be overwritten", input);
    }
    return !collide(r->encoded, o->out) ||
           as_fail(err, AS_USAGE, "--encoded and --out are both %s", o->out);
}

static const char *result_path(const struct as_reduce_options *o)
{
    return o->out && as_is_arrays_path(o->out) ? o->out : NULL;
}

/* With no mark, every rank reads the one input, and only rank 0 writes. */
static bool prepare(struct reducing *r, const struct as_observer *observer, struct as_error *err)
{
    const struct as_reduce_options *o = r->options;
    const int rank = as_comm_place(r->comm)->rank;
    fill_in_rank(r->input, o->input, rank);
    if (o->encoded && (rank == 0 || strstr(o->encoded, RANK_MARK)))
        fill_in_rank(r->encoded, o->encoded, rank);
    return check_outputs(r, err) && as_grace_parse(&r->grace, o->config, observer, err) &&
           as_arrays_read(&r->arrays, r->input, observer, err) &&
           (!result_path(o) || as_arrays_check_path(&r->arrays, o->out, err));
}

static bool equip(struct reducing *r, struct as_error *err)
{
    const struct as_place *place = as_comm_place(r->comm);
    uint64_t shapes = 0;
    uint32_t most = 0;
    int gpu = AS_ON_CPU;
    for (const struct as_array *a = r->arrays.items; a < r->arrays.items + r->arrays.count; a++) {
        shapes = as_hash(
            as_hash_string(shapes, a->tensor.name),
            as_hash_bytes(a->tensor.shape.dims, (size_t)a->tensor.shape.rank * sizeof(int64_t)));
        most = AS_MAX(most, a->elements);
    }
    r->assayer =
        (struct as_reduce_benchmark){{{&r->grace, &r->dense, place->rank, r->options->seed, most}, r->comm},
                            (int)r->options->rounds};
    const int gpus = r->options->backend == AS_BACKEND_CPU ? 0 : as_cuda_count(err);
    const bool has_device =
        gpus > 0 ? as_station_choose(place, gpus, &gpu, err)
                 : r->options->backend != AS_BACKEND_CUDA || as_fail_at(err, "no GPU can be used");
    return as_comm_agree(r->comm, has_device, err) &&
           as_comm_check_alike(r->comm, shapes, "names or shapes of tensors", err) &&
           as_comm_check_alike(r->comm,
                               as_hash(as_hash_string(r->options->seed, r->options->config),
                                       (uint64_t)r->options->rounds),
                               "options", err) &&
           as_station_open(&r->dense, r->comm, (struct as_station){gpu}, err) &&
           as_reduce_benchmark_allocate(&r->assayer, err);
}

static bool report(struct reducing *r, struct as_array *array, FILE *out, struct as_error *err)
{
    struct as_record record = {0};
    struct as_text *members = &record.text;
    array->tensor.has_next = array + 1 < r->arrays.items + r->arrays.count;
    as_emit_int(members, "format", AS_RECORD_FORMAT);
    as_emit_string(members, "kind", "reduce");
    as_emit_string(members, "file", r->options->input);
    if (*array->tensor.name)
        as_emit_string(members, "tensor", array->tensor.name);
    as_emit_ints(members, "shape", array->tensor.shape.dims, (size_t)array->tensor.shape.rank);
    as_grace_describe(&r->grace, members);
    const bool ok =
        as_reduce_benchmark_run(&r->assayer, array, &r->file, members, err) &&
        as_comm_agree(r->comm,
                      as_comm_place(r->comm)->rank > 0 || as_record_write(&record, out, err), err);
    as_record_free(&record);
    return ok;
}

static bool save(const struct reducing *r, struct as_error *err)
{
    return (!*r->encoded || as_file_save(r->encoded, &r->file, err)) &&
           (!result_path(r->options) || as_comm_place(r->comm)->rank > 0 ||
            as_arrays_write(&r->arrays, r->options->out, err));
}

bool as_reduce(const struct as_reduce_options *options, struct as_comm *comm, FILE *out,
               const struct as_observer *observer, struct as_error *err)
{
    struct reducing r = {options, comm};
    bool ok = as_comm_agree(comm, prepare(&r, observer, err), err) && equip(&r, err);
    if (ok)
        as_station_warn_of_sharing(comm, observer);
    for (size_t i = 0; ok && i < r.arrays.count; i++)
        ok = report(&r, &r.arrays.items[i], out, err);
    ok = ok && as_comm_agree(comm, save(&r, err), err);
    as_reduce_benchmark_free(&r.assayer);
    as_station_close(&r.dense, comm);
    as_arrays_free(&r.arrays);
    as_text_free(&r.file);
    return ok;
}

static bool decode_frame(struct as_coder *coder, struct as_byte_view *file, struct as_arrays *arrays,
                         struct as_error *err)
{
    struct as_named_shape tensor;
    struct as_byte_view message;
    struct as_array *array;
    struct as_sparse_tensor entries;
    struct as_message_size size;
    if (!as_frame_read(file, &tensor, &message, err) ||
        !(array = as_arrays_add(arrays, &tensor, err)) ||
        !as_message_decode(coder, message.bytes, message.length, array->elements, &entries, &size,
                           err))
        return false;
    for (uint32_t i = 0; i < entries.count; i++)
        array->values[entries.indices ? entries.indices[i] : i] = entries.values[i];
    if (tensor.has_next && file->length == 0)
        return as_fail(err, AS_BAD_INPUT, "the file is cut short behind it");
    return size.bytes == message.length || as_fail(err, AS_BAD_INPUT, "bytes follow its message");
}

/* Another kind of file is refused by its start, since it may have no end. */
static bool read_frames(struct as_input *input, struct as_text *bytes, struct as_error *err)
{
    if (!as_input_fill(input, 2, err))
        return false;
    return (as_frame_check_magic(input->next, as_input_available(input), err) ||
            as_fail_at(err, "%s", input->name)) &&
           as_input_slurp(input, (size_t)AS_MAX(as_machine_free_bytes(), 16 * AS_MIB), bytes, err);
}

static bool check_names(const struct as_arrays *arrays, const char *path, struct as_error *err)
{
    const char **names;
    if (!AS_NEW(names, arrays->count, err))
        return false;
    for (size_t i = 0; i < arrays->count; i++)
        names[i] = arrays->items[i].tensor.name;
    const char *twice = as_names_repeat(names, arrays->count);
    free(names);
    return !twice ||
           as_fail(err, AS_BAD_INPUT, "%s: two tensors have the same name, \"%.80s\"", path, twice);
}

bool as_reduce_decode(const char *encoded, const char *result, struct as_error *err)
{
    struct as_input input = {0};
    struct as_text bytes = {0};
    struct as_arrays arrays = {0};
    struct as_coder *coder = NULL;
    bool ok = (!as_path_same(encoded, result) ||
               as_fail(err, AS_USAGE, "%s would be overwritten", encoded)) &&
              as_input_open(&input, encoded, err) && read_frames(&input, &bytes, err) &&
              (coder = as_coder_create(err));
    for (struct as_byte_view file = {bytes.data, bytes.length};
         ok && (file.length > 0 || arrays.count == 0);) {
        const size_t at = bytes.length - file.length;
        ok = decode_frame(coder, &file, &arrays, err) ||
             as_fail_at(err, "%s: the frame at byte %zu", input.name, at);
    }
    ok = ok && check_names(&arrays, input.name, err) && as_arrays_write(&arrays, result, err);
    as_coder_free(coder);
    as_arrays_free(&arrays);
    as_text_free(&bytes);
    as_input_close(&input);
    return ok;
}
