/* Helpers for testing data sources: input files, captured warnings and exactly sized batches. */
#ifndef AS_TESTS_UNIT_TRAIN_SOURCE_FIXTURE_H
#define AS_TESTS_UNIT_TRAIN_SOURCE_FIXTURE_H

#include "core/file.h"
#include "tests/unit/sharding/fixtures.h"
#include "train/data/source.h"

#include <stdlib.h>
#include <zlib.h>

#define FIRST_EPOCH ((struct as_epoch){.order_seed = 1, .draw_seed = 2})
#define SECOND_EPOCH ((struct as_epoch){.number = 1, .order_seed = 1, .draw_seed = 2})

/* Gzipped if its name says so. */
static inline const char *write_file(const char *name, const char *text)
{
    const char *path = check_path(name);
    remove(path);
    gzFile file = gzopen(path, strstr(name, ".gz") ? "wb1" : "wbT");
    CHECK(file && gzputs(file, text) >= 0 && gzclose(file) == Z_OK);
    return path;
}

/* The same, and frees the text. */
static inline const char *write_text(const char *name, struct as_strbuf *text)
{
    const char *path = write_file(name, as_strbuf_cstr(text));
    as_strbuf_free(text);
    return path;
}

static inline const char *shared_file(const char *name)
{
    return check_shared("datasets", name);
}

/* The warnings since the last call of capture_warnings. */
static char warnings[4096];

static inline void add_warning(void *context, const char *message)
{
    size_t length = strlen(warnings);
    (void)context;
    snprintf(warnings + length, sizeof warnings - length, "%s\n", message);
}

static inline const struct as_observer *capture_warnings(void)
{
    static const char *const typed[] = {"dim", NULL};
    static const struct as_observer observer = {.warn = add_warning, .options = typed};
    *warnings = '\0';
    return &observer;
}

#define CHECK_WARNED(words)                                                                        \
    CHECK_THAT(strstr(warnings, words), "the warnings \"%s\" lack \"%s\"", warnings, words)

/* Valid until the next call. */
static inline const struct as_task *task_of(const char *record)
{
    static struct as_task task;
    as_task_free(&task);
    CHECK_OK(read_record(record, &task, NULL));
    return &task;
}

static inline struct as_batch alloc_batch(const struct as_source *source, int64_t samples)
{
    struct as_batch batch = {
        .features = check_alloc(source->nfeatures, sizeof *batch.features),
        .id_weights = check_alloc(source->nfeatures, sizeof *batch.id_weights),
        .dense_inputs = check_alloc((size_t)(samples * source->ndense), sizeof(float)),
        .labels = check_alloc((size_t)samples, sizeof(float)),
    };
    for (size_t t = 0, f = 0; t < source->task.ntables; t++) {
        for (size_t left = source->task.tables[t].nfeatures; left > 0; left--, f++) {
            const size_t max_ids = (size_t)source->ops->max_ids(source, f, samples);
            batch.features[f].offsets = check_alloc((size_t)samples + 1, sizeof(uint32_t));
            batch.features[f].ids = check_alloc(max_ids, sizeof(uint32_t));
            if (source->task.tables[t].weighted)
                batch.id_weights[f] = check_alloc(max_ids, sizeof(float));
        }
    }
    return batch;
}

/* Checks the invariants of a batch, and returns it. */
static inline struct as_batch checked(const struct as_source *source, struct as_batch batch,
                                      int64_t samples)
{
    CHECK_EQUAL(batch.samples, samples);
    for (size_t t = 0, f = 0; t < source->task.ntables; t++) {
        for (size_t left = source->task.tables[t].nfeatures; left > 0; left--, f++) {
            const struct as_ids *ids = &batch.features[f];
            CHECK(ids->samples == samples && ids->offsets[samples] == ids->count);
            CHECK(ids->count <= source->ops->max_ids(source, f, samples));
            CHECK(as_ids_rows_needed(ids) <= source->task.tables[t].rows);
        }
    }
    return batch;
}

static inline struct as_batch train_on(struct as_source *source, struct as_epoch epoch,
                                       int64_t first, int64_t end)
{
    struct as_batch batch = alloc_batch(source, end - first);
    CHECK_OK(source->ops->train(source, epoch, (struct as_range){.first = first, .end = end},
                                &batch, &err));
    return checked(source, batch, end - first);
}

static inline struct as_batch whole_epoch(struct as_source *source, struct as_epoch epoch)
{
    return train_on(source, epoch, 0, source->samples);
}

/* Reads the held-out samples in slices of random size. */
static inline struct as_batch all_held_out(struct as_source *source)
{
    struct as_batch batch = alloc_batch(source, source->held_out);
    for (struct as_range slice = {0}; slice.end < source->held_out; slice.first = slice.end) {
        slice.end += random_in(0, AS_MIN(500, source->held_out - slice.end));
        CHECK_OK(source->ops->held_out(source, slice, &batch, &err));
    }
    return checked(source, batch, source->held_out);
}

static inline uint64_t hash_of_sample(const struct as_source *source, const struct as_batch *batch,
                                      size_t s)
{
    const size_t ndense = (size_t)source->ndense;
    uint64_t hash = as_hash_real(
        as_hash_bytes(batch->dense_inputs + s * ndense, ndense * sizeof(float)), batch->labels[s]);
    for (size_t f = 0; f < source->nfeatures; f++) {
        const struct as_ids *ids = &batch->features[f];
        const size_t length = ids->offsets[s + 1] - ids->offsets[s];
        hash = as_hash(hash, as_hash_bytes(ids->ids + ids->offsets[s], length * sizeof *ids->ids));
    }
    return hash;
}

/* Hashes an epoch and the held-out samples. Closes the source, which must have opened. */
static inline uint64_t digest(struct as_source *source)
{
    CHECK_OK(source);
    const struct as_batch batches[] = {whole_epoch(source, FIRST_EPOCH), all_held_out(source)};
    uint64_t hash = 0;
    for (size_t b = 0; b < AS_COUNT(batches); b++)
        for (size_t s = 0; s < batches[b].samples; s++)
            hash = as_hash(hash, hash_of_sample(source, &batches[b], s));
    as_source_close(source);
    return hash;
}

/* Checks that slices of an epoch, read in any order, have the same samples as the whole epoch. */
static inline void check_slices(struct as_source *source, int trials)
{
    const struct as_batch whole = whole_epoch(source, FIRST_EPOCH);
    for (; trials > 0; trials--) {
        const int64_t first = random_in(0, source->samples - 1),
                      end = random_in(first, AS_MIN(first + 300, source->samples));
        const struct as_batch slice = train_on(source, FIRST_EPOCH, first, end);
        for (size_t s = 0; s < slice.samples; s++)
            CHECK(hash_of_sample(source, &slice, s) ==
                  hash_of_sample(source, &whole, (size_t)first + s));
    }
}

static inline struct as_evaluation evaluate(struct as_source *source, const float *logits)
{
    struct as_evaluation evaluation;
    CHECK_OK(source->ops->evaluate(source, logits, &evaluation, &err));
    return evaluation;
}

#endif
