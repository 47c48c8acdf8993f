/* Data sources for the trainer: labelled training samples, and held-out samples for evaluation.
 *
 * Samples are requested by number, and the result depends only on the arguments. So every rank
 * opens the same source and takes its own slice, and any world size sees the same batches. A source
 * may stream its file. It is fastest when the numbers increase, though they need not be
 * consecutive.
 *
 *     click_log_source.c   DLRM samples from a click log, over log_columns.h, log_mapping.h and
 *                          paged_csv.h
 *     synthetic_clicks.c   DLRM samples from a generator
 *     ratings_source.c     NCF samples with negative sampling, over ratings.h, movielens.c and
 *                          ratings_layout.h
 *     source_impl.h        what the sources share, in source.c and auc.c
 *     scoring.h            reads a file once, to score it with a trained model
 *
 * A trainer makes these calls:
 *
 *     struct as_source *source = as_clicks_open(&options, observer, err);  // or as_ratings_open
 *     ... allocate a batch, with source->ops->max_ids ids for each feature ...
 *     as_batch_reset(&batch, source);
 *     source->ops->train(source, epoch, range, &batch, err);
 *     source->ops->evaluate(source, held_out_logits, &evaluation, err);
 *     as_source_close(source);
 */
#ifndef AS_TRAIN_DATA_SOURCE_H
#define AS_TRAIN_DATA_SOURCE_H

#include "sharding/dataset/ids.h"

/* A batch in host memory. The caller allocates the arrays, and a source appends samples. */
struct as_batch {
    uint32_t samples;
    struct as_ids *features; /* the features of all tables, in table order */
    float **id_weights;      /* for each feature; NULL for one whose table is not weighted */
    float *dense_inputs;     /* [samples][ndense] */
    float *labels;           /* 0 or 1 */
};

/* One pass over the training samples. */
struct as_epoch {
    int64_t number;
    uint64_t order_seed; /* with `number`, determines the order of the samples */
    uint64_t draw_seed;  /* with `number`, determines the negative samples */
};

/* For every metric higher is better, and the first is the main one. */
#define AS_MAX_METRICS 2
struct as_evaluation {
    double loss;                    /* the mean log loss */
    double metrics[AS_MAX_METRICS]; /* NaN where undefined, as AUC is with one class */
};

struct as_source;

struct as_source_ops {
    void (*close)(struct as_source *);
    /* Both append samples [first, end), which lie within the epoch or the held-out set. */
    bool (*train)(struct as_source *, struct as_epoch, struct as_range, struct as_batch *,
                  struct as_error *);
    bool (*held_out)(struct as_source *, struct as_range, struct as_batch *, struct as_error *);
    /* Computes the metrics from one logit per held-out sample. A NaN counts as the worst logit. */
    bool (*evaluate)(struct as_source *, const float *logits, struct as_evaluation *,
                     struct as_error *);
    /* An upper bound on a feature's ids in that many consecutive samples, even across epochs. */
    int64_t (*max_ids)(const struct as_source *, size_t feature, int64_t samples);
    /* Writes the mapping from the data's values to table rows into a run's folder. */
    bool (*save)(struct as_source *, const char *folder, struct as_error *);
};

struct as_source {
    const struct as_source_ops *ops;
    /* The model's tables, whose features are those of the batches. Their rows, widths and pooling
     * come from `fixed_task`, if there is one, but a table with inferred rows may have grown. */
    struct as_task task;
    size_t nfeatures;
    int ndense;                      /* dense inputs of a sample; may be 0 */
    int64_t samples, held_out;       /* per epoch, and for evaluation; both at least 1 */
    const char *const *metric_names; /* ends with NULL */
    bool is_synthetic;
    uint64_t fingerprint;     /* of the training samples */
    int64_t pending_bytes;    /* the most memory that it may still allocate after opening */
    struct as_strbuf summary; /* JSON members for the start record: users, items, columns ... */
};

/* Zero or NULL means that an option was not given. */
struct as_source_options {
    const char *data;       /* NULL for synthetic data */
    const char *valid_data; /* held-out samples, in place of the end of a click log */

    /* The tables of a plan or a checkpoint, or NULL. If the data does not fit them, opening fails
     * with AS_BAD_PLAN, and the caller prefixes the message with the plan's or the checkpoint's
     * name. */
    const struct as_task *fixed_task;
    const char *run_folder; /* a folder that `save` wrote to, whose mapping is then used */
    bool is_scoring;        /* only that mapping is wanted, and `data` is for scoring.h to read */
    bool loads_weights;     /* so a click log's values must keep the rows that they have */

    const char *columns; /* a click log's categorical ones, or the user, item and time of ratings */
    const char *saved_columns; /* those of the run in `run_folder`, or NULL */

    /* For click logs */
    const char *dense_columns, *label_column, *value_separator;
    bool no_header;
    int64_t dim, max_rows; /* of the tables, where `fixed_task` leaves them open */

    /* For ratings: the widths of the MF and the MLP embeddings */
    int64_t factors, mlp_dim;
};

/* Opens a click source, which has a table for each categorical column and the metric "auc". */
struct as_source *as_clicks_open(const struct as_source_options *options,
                                 const struct as_observer *observer, struct as_error *err);

/* Opens a ratings source, with the metrics "hr10" and "ndcg10". An epoch has every rating except
 * each user's latest, and four negatives for each. The tables are always named mf_user_embed,
 * mf_item_embed, mlp_user_embed and mlp_item_embed, but follow the order of `fixed_task`. */
struct as_source *as_ratings_open(const struct as_source_options *options,
                                  const struct as_observer *observer, struct as_error *err);

void as_source_close(struct as_source *source); /* NULL is fine */

/* Empties the batch. */
void as_batch_reset(struct as_batch *batch, const struct as_source *source);
/* Pads the batch to `samples`, with empty bags, zero dense inputs and label 0. */
void as_batch_pad(struct as_batch *batch, const struct as_source *source, uint32_t samples);

#endif
