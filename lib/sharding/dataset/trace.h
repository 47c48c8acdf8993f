/* A trace is one recorded batch of ids for every table of a folder. It is read one table at a time,
 * from any of:
 *   - our own trace.safetensors;
 *   - Meta's tuple (indices, offsets, lengths), as torch.save writes it;
 *   - AutoShard's or NeuroShard's data.pt, a dict of two lists of tensors.
 */
#ifndef AS_SHARDING_DATASET_TRACE_H
#define AS_SHARDING_DATASET_TRACE_H

#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "sharding/dataset/dataset.h"
#include "sharding/dataset/ids.h"

#define AS_TRACE_KIND "autoshard-trace"
#define AS_TRACE_VERSION 1

struct as_trace {
    int64_t ntables, samples;
    const char *fingerprint; /* a hash of the content, in our own format; else NULL */
    char path[PATH_MAX];

    struct as_safetensors *safetensors; /* only in our own format */
    struct as_input input;
    struct as_torch_file torch;
    const struct as_pickle_value *indices, *offsets; /* tensors, or lists of them */
    const struct as_torch_view *lengths;             /* only in Meta's format */
};

/* Whether an input is a trace. Its first 32 bytes must be buffered. */
bool as_trace_recognise(const struct as_input *input);

/* Takes ownership of the input, which must be unread. Close the trace even after a failure. */
bool as_trace_open(struct as_trace *trace, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err);
/* Opens a folder's trace.safetensors, or else its data.pt. If it has neither, `ntables` is 0. */
bool as_trace_open_folder(struct as_trace *trace, const char *folder, struct as_error *err);
void as_trace_close(struct as_trace *trace);
bool as_trace_has_fingerprint(const struct as_trace *trace, const char *fingerprint);

/* Reads and validates a table's first `samples` samples. If `modulus` is positive, ids are taken
 * modulo it. */
bool as_trace_read(const struct as_trace *trace, int64_t table, int64_t samples, int64_t modulus,
                   struct as_ids *ids, struct as_error *err);

/* Reads the ids of a table's first `samples` samples as one bag. If there are over `max_ids`, it
 * takes evenly spaced runs, since a trace may be sorted by time or by user. Free the ids even after
 * a failure. */
bool as_trace_sample_ids(const struct as_trace *trace, int64_t table, int64_t samples,
                         int64_t max_ids, struct as_ids *ids, struct as_error *err);

/* Writes our own format: begin, add each table in order, finish, and then commit the file. */
struct as_trace_writer {
    struct as_safetensors_writer tensors;
    int64_t ntables, samples;
    uint64_t hash;
    char fingerprint[17]; /* set by as_trace_writer_finish */
};

void as_trace_writer_begin(struct as_trace_writer *writer, struct as_file *file, int64_t ntables);
bool as_trace_writer_add(struct as_trace_writer *writer, const struct as_ids *ids,
                         struct as_error *err);
bool as_trace_writer_finish(struct as_trace_writer *writer, struct as_error *err);
void as_trace_writer_free(struct as_trace_writer *writer);

#endif
