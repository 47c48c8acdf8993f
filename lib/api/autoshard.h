/* All that libautoshard.so exports. Within one version, functions and structs never change.
 *
 * A call that can fail returns false, and leaves a message in `error`. Nothing here prints to
 * standard error or exits. */
#ifndef AUTOSHARD_H
#define AUTOSHARD_H

#include <stdbool.h>
#include <stdint.h>

#define AUTOSHARD_API_VERSION 1
#define AUTOSHARD_ERROR_BYTES 1024
#define AUTOSHARD_BINS 17
#define AUTOSHARD_EXPORT __attribute__((visibility("default")))

AUTOSHARD_EXPORT int autoshard_api_version(void);

/* One feature's batch: sample s looks up ids[offsets[s]] up to, not including, ids[offsets[s + 1]].
 */
struct autoshard_ids {
    uint32_t samples, count;
    const uint32_t *offsets, *ids;
};

struct autoshard_statistics {
    double pooling_factor, bins[AUTOSHARD_BINS];
};

/* Writes the features, which have equally many samples, as the trace of a folder that it may have
 * to make. Gives each one's statistics, and the trace's fingerprint. */
AUTOSHARD_EXPORT bool autoshard_write_trace(const char *folder,
                                            const struct autoshard_ids *features, int64_t count,
                                            struct autoshard_statistics *statistics,
                                            char fingerprint[17],
                                            char error[AUTOSHARD_ERROR_BYTES]);

/* What a plan may use of a device's memory, and what the device keeps free beyond that. */
struct autoshard_cap {
    int64_t bytes, reserve_bytes;
};

/* Refuses a plan that TorchRec would train wrongly, or whose training step is over a cap. `record`
 * is JSON as autoshard-records(5) describes it: a plan, and its task as that will really run.
 * `caps` has an entry for each device, and every table must then name its optimizer. With a `count`
 * of 0, the step's memory is not counted. */
AUTOSHARD_EXPORT bool autoshard_check_plan(const char *record, const struct autoshard_cap *caps,
                                           int64_t count, char error[AUTOSHARD_ERROR_BYTES]);

/* One feature's lookups in one shard. Those of a shard are neighbours, with the same `shard`. */
struct autoshard_lookup {
    int64_t shard, rows, dim;
    const char *dtype, *optimizer, *pooling; /* as records spell them */
    bool weighted;
    bool is_replica; /* its gradient is dense, and the whole table is updated */
    struct autoshard_ids ids;
};

/* The caller's own kernels. A load is added once, then readied and run in every round, and at last
 * removed. The CPU's caches are flushed between readying and running. Its lookups stay valid until
 * it is removed. Each call returns NULL, or why it failed. */
struct autoshard_kernels {
    const char *backend, *kernels; /* for the records */
    const char *hardware;          /* NULL is this CPU */
    const char *(*add)(int64_t load, const struct autoshard_lookup *lookups, int64_t count);
    const char *(*ready)(int64_t load);
    const char *(*run)(int64_t load, double *ms);
    void (*remove)(int64_t load);
    void (*tell)(const char *message); /* a notice, or a record's failure */
};

/* as-measure's options, as they would be typed. NULL and 0 leave the default. */
struct autoshard_measuring {
    const char *input, *window, *protocol, *indices, *data_dir;
    int64_t rounds, threads;
    uint64_t seed;
};

/* as-measure with other kernels: the same ids, groups, rounds, estimates and records, which go to
 * standard output. Returns its exit status, and with any but 0 perhaps a message. */
AUTOSHARD_EXPORT int autoshard_measure(const struct autoshard_measuring *options,
                                       const struct autoshard_kernels *kernels,
                                       char error[AUTOSHARD_ERROR_BYTES]);

/* One rank's side of a compressed gradient exchange, in the host's memory. The caller moves the
 * bytes:
 *
 *     autoshard_reducer_encode(reducer, gradients, count, 1, step, &own, reductions, error);
 *     ... gather all ranks' parcels; or, for allreduce, sum them as floats ...
 *     autoshard_reducer_average(reducer, gradients, count, 1, parcels, ranks, reductions, error);
 *
 * All ranks give the same tensors in the same order. A reducer is for one thread at a time. */
struct autoshard_reducer;

/* `config` is what --grace_config takes, and `seed` is alike on all ranks. `tell` gets the notices,
 * and may be NULL. A failure returns NULL, which may be freed too. */
AUTOSHARD_EXPORT struct autoshard_reducer *
autoshard_reducer_create(const char *config, int rank, uint64_t seed,
                         void (*tell)(const char *message), char error[AUTOSHARD_ERROR_BYTES]);
AUTOSHARD_EXPORT void autoshard_reducer_free(struct autoshard_reducer *reducer);

/* What a configuration came to. Its strings last as long as the reducer. */
struct autoshard_compression {
    const char *label;        /* "top 1% + bloom p0" */
    const char *config;       /* a JSON object of the keys that count */
    const char *communicator; /* allreduce, allgather or broadcast */
    bool has_residual, micro_benchmark;
};

AUTOSHARD_EXPORT void autoshard_reducer_describe(const struct autoshard_reducer *reducer,
                                                 struct autoshard_compression *compression);

struct autoshard_gradient {
    const char *name;  /* with the step, it seeds all that is drawn */
    const char *dtype; /* fp32, fp16 or bf16 */
    int64_t elements;
    void *data;
    float *residual; /* the caller's, zero at first; needed if the configuration has one */
};

/* What became of a tensor. Times are in seconds, and decoding is of all ranks' messages. */
struct autoshard_reduction {
    int64_t kept, sent; /* entries: a Bloom filter may send more than were kept */
    int64_t bytes, index_bytes, value_bytes;
    bool is_coded; /* if not, it went in the plain form */
    double selecting, encoding, decoding;
};

/* A rank's messages, end to end. For allreduce it is the kept values alone, as floats. */
struct autoshard_parcel {
    void *data;
    int64_t bytes;
};

/* Makes the parcel for the gradients times `scale`, and updates their residuals. The parcel is the
 * reducer's, may be written to, and lasts until this is called again. */
AUTOSHARD_EXPORT bool autoshard_reducer_encode(struct autoshard_reducer *reducer,
                                               const struct autoshard_gradient *gradients,
                                               int64_t count, float scale, int64_t step,
                                               struct autoshard_parcel *parcel,
                                               struct autoshard_reduction *reductions,
                                               char error[AUTOSHARD_ERROR_BYTES]);

/* Sets the gradients to the mean over the ranks times `scale`, with the same bits on every rank,
 * and fills in the times of decoding. `parcels` has each rank's, in order, and is not trusted. For
 * allreduce it has just their sum, and the gradients must be those that were last encoded. */
AUTOSHARD_EXPORT bool autoshard_reducer_average(struct autoshard_reducer *reducer,
                                                const struct autoshard_gradient *gradients,
                                                int64_t count, float scale,
                                                const struct autoshard_parcel *parcels, int ranks,
                                                struct autoshard_reduction *reductions,
                                                char error[AUTOSHARD_ERROR_BYTES]);

#endif
