/* Exercises the readers that accept both safetensors and torch.save files. */
#ifndef AS_TESTS_FUZZ_TENSOR_FILES_H
#define AS_TESTS_FUZZ_TENSOR_FILES_H

#include "harness.h"
#include "sharding/dataset/trace.h"
#include "train/checkpoint_reader.h"

/* With strides of 0 a tiny file can hold a huge trace, which would only waste time. */
enum { MAX_TRACE_SIZE = 1 << 12 };

static inline void try_table(const struct as_trace *trace, int64_t table)
{
    struct as_ids ids;
    struct as_feature feature;
    if (accepted(as_trace_read(trace, table, trace->samples, 0, &ids, &why))) {
        INSIST(ids.offsets[0] == 0 && ids.offsets[ids.samples] == ids.count);
        INSIST(ids.count > MAX_TRACE_SIZE ||
               (as_ids_compute_stats(&ids, &feature, &why) && as_bins_check(feature.bins, &why)));
    }
    as_ids_free(&ids);
}

static inline void try_trace(const char *path)
{
    struct as_input input;
    struct as_trace trace = {0};
    if (accepted(as_input_open(&input, path, &why) &&
                 as_trace_open(&trace, &input, &(struct as_torch_options){0}, &why)))
        for (int64_t t = 0; t < AS_MIN(trace.ntables, 4) && trace.samples <= MAX_TRACE_SIZE; t++)
            try_table(&trace, t);
    as_trace_close(&trace);
}

/* Looks up a 2 x 3 parameter named w, as the trainer would. */
static inline void try_weights(const char *path)
{
    const struct as_parameter w = {.name = "w", .rows = 2, .cols = 3};
    struct as_checkpoint_reader reader = {0};
    float values[2 * 3];
    bool has;
    if (accepted(as_checkpoint_reader_add(&reader, path, &why)))
        for (enum as_tensor_role role = 0; role < AS_ROLES; role++)
            if (accepted(as_checkpoint_reader_has(&reader, &w, role, &has, &why)) && has)
                accepted(as_checkpoint_reader_read(&reader, &w, role,
                                                   (struct as_range){.end = w.rows},
                                                   (struct as_range){.end = w.cols}, values, &why));
    as_checkpoint_reader_free(&reader);
}

#endif
