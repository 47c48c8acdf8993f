/* A trace: one batch of real ids for every table of a folder. It is read a table at a time from
 *   - our own trace.safetensors;
 *   - Meta's (indices, offsets, lengths), as torch.save writes it;
 *   - AutoShard's or NeuroShard's data.pt, a dict of two lists of tensors. */
#ifndef AS_SHARDING_DATASET_TRACE_H
#define AS_SHARDING_DATASET_TRACE_H

#include "formats/safetensors.h"
#include "sharding/dataset/ids.h"
#include "formats/torch_file.h"

#define AS_TRACE_FILE "trace.safetensors"
#define AS_TORCH_TRACE_FILE "data.pt"

struct as_trace {
    int64_t ntables, samples;
    const char *fingerprint; /* of our own trace's content; NULL for the others */
    char path[PATH_MAX];

    struct as_safetensors *own;
    struct as_input input;
    struct as_torch_file torch;
    const struct as_value *indices, *offsets; /* tensors, or lists of them */
    const struct as_torch_view *lengths;            /* Meta's form only */
};

/* Whether an input whose window holds its first 32 bytes is a trace. */
bool as_trace_recognise(const struct as_input *input);

/* Takes over the input, which must be unread. Close after a failure too. */
bool as_trace_open(struct as_trace *trace, struct as_input *input,
                   const struct as_torch_options *options, struct as_error *err);
/* A folder's trace, ours before data.pt. Where there is none, `ntables` is 0. */
bool as_trace_open_folder(struct as_trace *trace, const char *folder, struct as_error *err);
void as_trace_close(struct as_trace *trace);

/* A table's first `samples`, checked. With `fold` above 0, ids are taken modulo that. */
bool as_trace_read(const struct as_trace *trace, int64_t table, int64_t samples, int64_t fold,
                   struct as_ids *ids, struct as_error *err);

/* Up to `most` of a table's ids, as one bag. They are taken in short runs from all over the trace,
 * which may be ordered by time or by user. Free them after a failure too. */
bool as_trace_sample_ids(const struct as_trace *trace, int64_t table, int64_t most,
                         struct as_ids *ids, struct as_error *err);

/* Writing our own: begin, add each table in turn, finish, and then commit the file. */
struct as_trace_writer {
    struct as_safetensors_writer tensors;
    int64_t ntables, samples;
    uint64_t hash;
    char fingerprint[17]; /* once finished */
};

void as_trace_writer_begin(struct as_trace_writer *writer, struct as_file *file, int64_t ntables);
bool as_trace_writer_add(struct as_trace_writer *writer, const struct as_ids *ids, struct as_error *err);
bool as_trace_writer_finish(struct as_trace_writer *writer, struct as_error *err);
void as_trace_writer_free(struct as_trace_writer *writer);

#endif
