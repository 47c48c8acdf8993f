/* Chooses the samples of a trace evenly from a file of unknown length, in one pass. Rows are often
 * numbered by first appearance, so a file's first batch would read only each table's first rows.
 *
 * This is reservoir sampling of short runs, so that a reader can skip the runs that are not chosen.
 * A file that is no longer than the trace is kept whole and in order. */
#ifndef AS_SHARDING_DATASET_RESERVOIR_H
#define AS_SHARDING_DATASET_RESERVOIR_H

#include "core/random.h"
#include "sharding/plan/task.h"

struct as_reservoir {
    int64_t size, run; /* both in samples */
    uint64_t seed;
};

/* A batch size of 0 means the default. */
static inline struct as_reservoir as_reservoir_make(int64_t batch_size, uint64_t seed)
{
    const int64_t size = batch_size ? batch_size : AS_DEFAULT_BATCH;
    return (struct as_reservoir){.size = size,
                                 .run = AS_MIN(AS_MAX(size / 512, 1), 64),
                                 .seed = as_random_stream(seed, "trace").state};
}

/* The slot in the trace that a sample takes, from any earlier one. It is not kept if that is `size`
 * or more. The samples of a run have consecutive slots. */
static inline int64_t as_reservoir_slot(const struct as_reservoir *reservoir, int64_t sample)
{
    if (sample < reservoir->size)
        return sample;
    const uint64_t run = (uint64_t)(sample / reservoir->run);
    struct as_random random = {as_mix(reservoir->seed ^ run)};
    return (int64_t)as_random_below(&random, run + 1) * reservoir->run + sample % reservoir->run;
}

#endif
