/* Imports Criteo's ids as TorchRec and MLPerf preprocess them. day_N_sparse.npy has a column for
 * each feature, and day_N_sparse_multi_hot.npz has an array for each, whose rows are the bags. */
#include "sharding/dataset/import.h"

#include "formats/npz.h"
#include "sharding/dataset/distinct_count.h"
#include "sharding/dataset/reservoir.h"
#include "sharding/dataset/vocabulary.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 4096 }; /* the most features in a file, and the most ids in a bag */

/* Criteo's hashes have 32 bits, which old versions of TorchRec stored as signed. None of its tables
 * has nearly this many rows. */
#define LEAST_HASH ((int64_t)1 << 30)

struct placed_id {
    int64_t id;
    struct as_id_place place;
};

struct array_feature {
    int64_t bag_size;
    int64_t samples; /* read so far */
    int64_t *kept;   /* the trace's bags, as the file has them */
    size_t capacity;
    struct placed_id least, largest;
    struct as_distinct_count *distinct;
};

struct array_importer {
    struct as_stated_tables *stated;
    struct as_reservoir reservoir;
    bool may_skip; /* the tables' sizes are stated, so only the trace's samples are needed */
    const char *path;
    struct array_feature *features; /* MAX_WIDTH of them */
    size_t nfeatures;
    int64_t samples; /* in the files before this one */
    int64_t *run;    /* the ids that were read last */
    struct as_mem_arena arena;
};

static uint64_t hash_of(int64_t id)
{
    return as_mix((uint64_t)id + AS_GOLDEN_GAMMA);
}

/* Reading */

/* A feature's part of a run of samples. Each sample has `count` of its ids there. */
struct run_part {
    const int64_t *ids;
    int64_t first_sample, samples; /* within the file */
    int64_t stride;                /* from one sample to the next */
    int64_t count, offset;         /* in the bag */
};

static void add_part(const struct array_importer *r, struct array_feature *f, struct run_part part)
{
    for (int64_t s = 0; s < part.samples; s++) {
        const int64_t *ids = part.ids + s * part.stride;
        for (const int64_t *id = ids; id < ids + part.count; id++) {
            as_distinct_count_add(f->distinct, hash_of(*id));
            if (*id >= f->least.id && *id <= f->largest.id)
                continue;
            const struct placed_id placed = {.id = *id,
                                             .place = {.file = r->path,
                                                       .separator = ": sample ",
                                                       .number = part.first_sample + s}};
            f->least = *id < f->least.id ? placed : f->least;
            f->largest = *id > f->largest.id ? placed : f->largest;
        }
    }
}

static void keep_part(const struct array_importer *r, struct array_feature *f, struct run_part part,
                      int64_t slot)
{
    for (int64_t s = 0; s < part.samples && slot + s < r->reservoir.size; s++)
        memcpy(f->kept + (slot + s) * f->bag_size + part.offset, part.ids + s * part.stride,
               (size_t)part.count * sizeof *f->kept);
}

/* Reads some columns of an array, which must be what the file holds next: all of them in C order,
 * and one in Fortran order. `features` are those that the whole array holds. */
static bool read_columns(struct array_importer *r, struct as_npy_reader *array,
                         struct array_feature *features, struct as_range columns,
                         struct as_error *err)
{
    const int64_t samples = array->shape.dims[0], width = as_range_size(columns),
                  count = AS_MIN(features->bag_size, width), run = r->reservoir.run;
    for (int64_t s = 0, length; s < samples; s += length) {
        const int64_t sample = r->samples + s, slot = as_reservoir_slot(&r->reservoir, sample);
        length = AS_MIN(run - sample % run, samples - s);
        if (sample < r->reservoir.size)
            length = AS_MIN(length, r->reservoir.size - sample);
        if (s % 65536 < length)
            as_progress(r->stated->folder->observer, basename(array->name),
                        (double)s / (double)samples);
        if (slot >= r->reservoir.size && as_npy_skip(array, length * width))
            continue;
        if (!as_npy_read_ints(array, length * width, r->run, err))
            return false;
        for (int64_t c = columns.first; c < columns.end; c += count) {
            const struct run_part part = {.ids = r->run + c - columns.first,
                                          .first_sample = s,
                                          .samples = length,
                                          .stride = width,
                                          .count = count,
                                          .offset = c % features->bag_size};
            add_part(r, &features[c / features->bag_size], part);
            keep_part(r, &features[c / features->bag_size], part, slot);
        }
    }
    return true;
}

static bool prepare_feature(struct array_importer *r, size_t number, int64_t bag_size,
                            const struct as_npy_reader *array, struct as_error *err)
{
    struct array_feature *f = &r->features[number];
    if (f->samples > r->samples)
        return as_fail(err, AS_BAD_INPUT, "%s: it occurs twice", array->name);
    if (r->samples > 0 && (number >= r->nfeatures || f->bag_size != bag_size))
        return as_fail(err, AS_BAD_INPUT, "%s: its shape differs from that in the files before it",
                       array->name);
    if (!f->distinct) {
        *f = (struct array_feature){
            .bag_size = bag_size, .least = {.id = INT64_MAX}, .largest = {.id = INT64_MIN}};
        if (!AS_ARENA_NEW(&r->arena, f->distinct, 1, err))
            return false;
    }
    r->nfeatures = AS_MAX(r->nfeatures, number + 1);
    f->samples = r->samples + array->shape.dims[0];
    return AS_GROW(f->kept, f->capacity, (size_t)(AS_MIN(f->samples, r->reservoir.size) * bag_size),
                   err);
}

/* `feature` is the one whose bags the array holds, or -1 if it has a column for each feature. */
static bool read_array(struct array_importer *r, struct as_npy_reader *array, int64_t feature,
                       struct as_error *err)
{
    const struct as_npy_shape *shape = &array->shape;
    const int64_t width = shape->rank == 2 ? shape->dims[1] : shape->rank == 1,
                  first = AS_MAX(feature, 0), count = feature < 0 ? width : 1;
    if (!as_npy_has_ints(array) || (feature < 0 && width == 1))
        return as_fail(err, AS_BAD_INPUT,
                       "%s: it holds %s, like Criteo's %s; the ids are the integers in "
                       "day_N_sparse.npy or day_N_sparse_multi_hot.npz",
                       array->name, as_npy_has_ints(array) ? "one column" : "no integers",
                       as_npy_has_ints(array) ? "labels" : "dense features");
    if (width < 1 || width > MAX_WIDTH || shape->dims[0] < 1 || shape->dims[0] > AS_MAX_ROWS)
        return as_fail(err, AS_BAD_INPUT,
                       "%s: it must have a row for each sample, at least one, and 1 to %d columns",
                       array->name, MAX_WIDTH);
    bool ok = true;
    for (int64_t f = first; ok && f < first + count; f++)
        ok = prepare_feature(r, (size_t)f, width / count, array, err);
    const int64_t step = array->is_fortran ? 1 : width;
    for (int64_t c = 0; ok && c < width; c += step)
        ok = read_columns(r, array, r->features + first,
                          (struct as_range){.first = c, .end = c + step}, err);
    return ok;
}

static bool read_multi_hot(struct array_importer *r, struct as_input *input, struct as_error *err)
{
    struct as_npz npz;
    enum as_next next = AS_NEXT_FAILED;
    bool ok = as_npz_open(&npz, input, r->may_skip, err);
    while (ok && (next = as_npz_next(&npz, err)) == AS_NEXT_ITEM) {
        char *end;
        const long feature = strtol(npz.key, &end, 10);
        ok =
            end > npz.key && !*end && feature >= 0 && feature < MAX_WIDTH
                ? read_array(r, &npz.array, feature, err)
                : as_fail(err, AS_BAD_INPUT,
                          "%s has an array named \"%s\", but MLPerf's multi-hot files have one for "
                          "each feature, named 0, 1 and so on",
                          input->name, npz.key);
    }
    as_npz_close(&npz);
    return ok && next == AS_NEXT_END;
}

static bool read_one_hot(struct array_importer *r, struct as_input *input, struct as_error *err)
{
    struct as_npy_reader array;
    return as_npy_open(&array, input, r->may_skip, err) && read_array(r, &array, -1, err);
}

/* Reads the rest of a stream, so that gzip's checksum is compared and a pipe's writer can end. */
static bool drain(struct as_input *input, struct as_error *err)
{
    bool ok = true;
    while (as_input_seekable(input) < 0 && (ok = as_input_fill(input, 1, err)) &&
           as_input_available(input) > 0)
        input->next = input->end;
    return ok;
}

static bool read_file(struct array_importer *r, struct as_input *input, struct as_error *err)
{
    r->path = input->name;
    if (!as_input_fill(input, AS_NPZ_START_BYTES, err))
        return false;
    const bool is_multi_hot = as_npz_recognise(input->next, as_input_available(input));
    if (!(is_multi_hot ? read_multi_hot : read_one_hot)(r, input, err) || !drain(input, err))
        return false;
    as_progress(r->stated->folder->observer, "reading", 1);
    const int64_t expected = r->features[0].samples - r->samples;
    for (size_t f = 0; f < AS_MAX(r->nfeatures, 1); f++) {
        const int64_t found = r->features[f].samples - r->samples;
        if (found == 0)
            return as_fail(err, AS_BAD_INPUT, "%s lacks feature %zu", r->path, f);
        if (found != expected)
            return as_fail(err, AS_BAD_INPUT,
                           "%s has %" PRId64 " samples of feature %zu, but %" PRId64
                           " of feature 0",
                           r->path, found, f, expected);
    }
    r->samples += expected;
    return true;
}

static bool read_folder(struct array_importer *r, const char *folder, struct as_error *err)
{
    struct as_list paths;
    bool ok = as_criteo_find_files(folder, &r->arena, &paths, r->stated->folder->observer, err);
    for (size_t i = 0; ok && i < paths.count; i++) {
        struct as_input input;
        ok = as_input_open(&input, paths.items[i], err) && read_file(r, &input, err);
        as_input_close(&input);
    }
    return ok;
}

/* The tables */

/* Values that are not row numbers get a row each, and the trace's are spread over the table. */
static bool number_values(struct array_importer *r, const struct array_feature *f,
                          struct as_table_config *table, struct as_ids *ids, struct as_error *err)
{
    const int64_t max_rows = as_vocabulary_init(r->stated->folder->options->max_rows).max_rows;
    struct as_vocabulary traced = as_vocabulary_init(0);
    bool ok = true;
    for (uint32_t i = 0; ok && i < ids->count; i++)
        ok = as_vocabulary_add(&traced, as_value_key_of_hash(hash_of(f->kept[i])), err);
    as_vocabulary_freeze(&traced);
    const int64_t traced_rows = as_vocabulary_rows(&traced),
                  rows =
                      r->samples > ids->samples ? as_distinct_count_estimate(f->distinct) + 1 : 0;
    table->rows = AS_MIN(AS_MAX(rows, traced_rows), max_rows);
    for (uint32_t i = 0; ok && i < ids->count; i++)
        ids->ids[i] =
            (uint32_t)(as_vocabulary_row(&traced, as_value_key_of_hash(hash_of(f->kept[i]))) *
                       table->rows / traced_rows);
    as_vocabulary_free(&traced);
    r->stated->infers_from_values = true;
    return ok;
}

static bool map_to_rows(struct array_importer *r, const struct array_feature *f,
                        struct as_table_config *table, bool has_hashes, struct as_ids *ids,
                        struct as_error *err)
{
    const bool has_row_ids = as_stated_tables_has_row_ids(r->stated, table->feature.name,
                                                          !table->rows_inferred || !has_hashes);
    if (!has_row_ids && table->rows_inferred)
        return number_values(r, f, table, ids, err);
    if (has_row_ids &&
        (!as_stated_tables_admit_id(r->stated, table, f->least.id, f->least.place, err) ||
         !as_stated_tables_admit_id(r->stated, table, f->largest.id, f->largest.place, err)))
        return false;
    const struct as_vocabulary modulus = as_vocabulary_modulo(table->rows, has_row_ids);
    for (uint32_t i = 0; i < ids->count; i++)
        ids->ids[i] =
            as_vocabulary_row(&modulus, as_value_key_of_hash(has_row_ids ? (uint64_t)f->kept[i]
                                                                         : hash_of(f->kept[i])));
    r->stated->infers_from_ids |= table->rows_inferred;
    return true;
}

static bool write_tables(struct array_importer *r, struct as_error *err)
{
    struct as_folder_writer *folder = r->stated->folder;
    struct as_list names = {.count = r->nfeatures};
    const int64_t samples = AS_MIN(r->samples, r->reservoir.size);
    as_folder_set_trace_length(folder, samples);
    bool has_hashes = false, ok = AS_ARENA_NEW(&r->arena, names.items, names.count, err);
    for (size_t f = 0; ok && f < names.count; f++) {
        has_hashes |=
            r->features[f].least.id <= -LEAST_HASH || r->features[f].largest.id >= LEAST_HASH;
        ok = (names.items[f] = as_mem_arena_format(&r->arena, err, "cat_%zu", f)) != NULL;
    }
    ok = ok && as_stated_tables_check_row_ids(r->stated, names, err) &&
         as_stated_tables_add(r->stated, names, false, err);
    for (size_t t = 0; ok && t < folder->catalog.count; t++) {
        const struct array_feature *f = &r->features[r->stated->columns[t]];
        struct as_table_config *table = &folder->catalog.tables[t];
        struct as_ids ids;
        ok = as_ids_allocate(&ids, samples, samples * f->bag_size, err);
        for (int64_t s = 1; ok && s <= samples; s++)
            ids.offsets[s] = (uint32_t)(s * f->bag_size);
        ok = ok && map_to_rows(r, f, table, has_hashes, &ids, err) &&
             as_ids_compute_stats(&ids, &table->feature, err) &&
             as_folder_add_ids(folder, &ids, err);
        as_ids_free(&ids);
    }
    return ok;
}

bool as_criteo_arrays_import(struct as_stated_tables *stated, const char *path,
                             struct as_input *input, struct as_error *err)
{
    const struct as_folder_options *options = stated->folder->options;
    struct array_importer r = {
        .stated = stated,
        .reservoir = as_reservoir_make(options->batch_size, options->seed),
        .may_skip = as_stated_tables_have_sizes(stated),
    };
    const bool ok = AS_ARENA_NEW(&r.arena, r.features, MAX_WIDTH, err) &&
                    AS_ARENA_NEW(&r.arena, r.run, r.reservoir.run * MAX_WIDTH, err) &&
                    (input ? read_file(&r, input, err) : read_folder(&r, path, err)) &&
                    write_tables(&r, err);
    for (size_t f = 0; f < r.nfeatures; f++)
        free(r.features[f].kept);
    as_mem_arena_clear(&r.arena);
    return ok;
}
