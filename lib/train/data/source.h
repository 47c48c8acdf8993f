/* Labelled samples to train on, and held-out ones to judge by.
 *
 * Samples are asked for by number, and what comes back depends only on the arguments. So every rank
 * opens the same source and takes its own share, and any number of ranks sees the same batches. A
 * source may stream: it is fastest when the numbers rise, though they need not be consecutive. */
#ifndef AS_TRAIN_DATA_SOURCE_H
#define AS_TRAIN_DATA_SOURCE_H

#include "sharding/dataset/ids.h"

/* Some samples, in the host's memory. The caller makes the room, and a source appends. */
struct as_batch {
    uint32_t samples;
    struct as_ids *features; /* those of every table in turn */
    float **id_weights;      /* for each feature; NULL for one whose table is not weighted */
    float *numbers;          /* [samples][nnumbers] */
    float *labels;           /* 0 or 1 */
};

/* One pass over the training samples. */
struct as_epoch {
    int64_t number;
    uint64_t order_seed; /* with the number, fixes the order of the samples */
    uint64_t draw_seed;  /* and this, what is drawn for them: negative items */
};

/* Higher is better, and the first is the one that a run is judged by. */
#define AS_MAX_METRICS 2
struct as_evaluation {
    double loss;                     /* the mean log loss */
    double metrics[AS_MAX_METRICS]; /* NaN where undefined, as AUC is with one class */
};

struct as_source;

struct as_source_ops {
    void (*close)(struct as_source *);
    /* Both append samples [first, end), which lie within the epoch or the held-out set. */
    bool (*train)(struct as_source *, struct as_epoch, struct as_range, struct as_batch *,
                  struct as_error *);
    bool (*held_out)(struct as_source *, struct as_range, struct as_batch *, struct as_error *);
    /* From a logit for each held-out sample. A NaN counts as the worst. */
    bool (*judge)(struct as_source *, const float *logits, struct as_evaluation *,
                  struct as_error *);
    /* A bound on one feature's ids in that many consecutive samples, across epochs too. */
    int64_t (*most_ids)(const struct as_source *, size_t feature, int64_t samples);
    /* Writes into a run's folder what maps the data's values to rows. */
    bool (*save)(struct as_source *, const char *folder, struct as_error *);
};

struct as_source {
    const struct as_source_ops *ops;
    /* The model's tables, whose features are the batches'. Their rows, widths and pooling are the
     * wanted ones, if there were any. */
    struct as_task task;
    size_t nfeatures;
    int nnumbers;                    /* dense inputs of a sample; may be 0 */
    int64_t samples, held_out;       /* in an epoch, and to judge by; both at least 1 */
    const char *const *metric_names; /* ends with NULL */
    bool is_synthetic;
    uint64_t fingerprint;  /* of the training samples */
    int64_t bytes_to_come; /* the most memory that it has yet to take, beyond what opening took */
    struct as_text facts;  /* JSON members that describe it to people: users, items, columns ... */
};

/* A number that is 0, or a string that is NULL, was not given. */
struct as_source_options {
    const char *data;       /* NULL for the generator */
    const char *valid_data; /* held-out samples, in place of the end of a click log */

    /* The tables of a plan or a checkpoint, or NULL. Data that they do not suit is refused with
     * AS_BAD_PLAN, in words that follow the name of the plan or checkpoint. */
    const struct as_task *wanted;
    const char *saved; /* a folder that `save` wrote to, whose mapping then holds */

    /* Of click logs */
    const char *columns, *dense_columns, *label_column, *value_separator;
    bool no_header;
    int64_t dim, max_rows; /* of tables that are not wanted otherwise */

    /* Of ratings: the widths of the two pairs of tables */
    int64_t factors, mlp_dim;
};

/* A table for each categorical column, judged by "auc". */
struct as_source *as_clicks_open(const struct as_source_options *options,
                                 const struct as_observer *observer, struct as_error *err);

/* The four tables mf_user_embed, mf_item_embed, mlp_user_embed and mlp_item_embed, judged by "hr10"
 * and "ndcg10". An epoch is every rating but each user's latest, and four negatives for each.
 * The tables always have those names, but stand in the order of the wanted ones. */
struct as_source *as_ratings_open(const struct as_source_options *options,
                                  const struct as_observer *observer, struct as_error *err);

void as_source_close(struct as_source *source); /* NULL is fine */

/* Leaves the batch with no samples. */
void as_batch_reset(struct as_batch *batch, const struct as_source *source);
/* Appends samples with no ids, zero numbers and label 0, until there are `samples`. */
void as_batch_pad(struct as_batch *batch, const struct as_source *source, uint32_t samples);

#endif
