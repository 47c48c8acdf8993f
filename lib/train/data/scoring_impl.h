/* What the three kinds of scoring share. Each reads its input and queues samples. The queue is
 * scored whenever it is full, and the logits come back to `take` in the same order. */
#ifndef AS_TRAIN_DATA_SCORING_IMPL_H
#define AS_TRAIN_DATA_SCORING_IMPL_H

#include "train/data/rating_history.h"
#include "train/data/scoring.h"
#include "train/data/source_impl.h"

/* What is remembered of a queued sample, besides its inputs. */
struct as_queued_sample {
    int64_t line;     /* in the file; 0 if the sample is not one of its rows */
    uint32_t unknown; /* values that the model has no row for */
    bool is_evaluated;
    struct as_rating rating;
    size_t position; /* of its ids in `texts`, or of its user among those that get a list */
};

struct as_scoring;

struct as_scoring_ops {
    const char *header; /* of the predictions */
    bool (*read)(struct as_scoring *, struct as_error *);
    bool (*take)(struct as_scoring *, size_t sample, float logit, struct as_error *);
    /* Called after the last `take`. It may add to `summary` and `lines`. */
    bool (*finish)(struct as_scoring *, struct as_evaluation *, struct as_error *);
    void (*close)(struct as_scoring *);
};

struct as_scoring {
    /* Set on opening */
    const struct as_scoring_ops *ops;
    struct as_source *trained_on; /* a source that has the mapping, or NULL */
    const struct as_task *task;
    int ndense;
    int64_t pending_bytes;

    /* Set before `read` */
    struct as_source *source;
    const struct as_scorer *scorer;
    const struct as_observer *observer;

    struct as_batch batch;
    struct as_queued_sample *queue;
    size_t *id_capacities;
    float *logits;
    struct as_strbuf texts;
    struct as_strbuf lines; /* of the predictions, until the next write */
    int64_t rows, unknown_rows;
    struct as_mem_arena arena;
};

/* `data->is_scoring` says whether the run's folder has a mapping. */
struct as_scoring *as_click_scoring_open(const struct as_source_options *data,
                                         const struct as_observer *observer, struct as_error *err);
struct as_scoring *as_rating_scoring_open(const struct as_source_options *data,
                                          const struct as_observer *observer, struct as_error *err);
struct as_scoring *as_recommending_open(const struct as_source_options *data,
                                        const struct as_scoring_options *options,
                                        const struct as_observer *observer, struct as_error *err);
void as_scoring_close(struct as_scoring *scoring); /* NULL is fine */

/* Makes room in the batch for that many more ids of a feature. */
bool as_scoring_reserve(struct as_scoring *scoring, size_t feature, size_t ids,
                        struct as_error *err);
/* Queues the sample that was just appended to the batch. */
bool as_scoring_queue(struct as_scoring *scoring, struct as_queued_sample sample,
                      struct as_error *err);
/* Adds the last two cells to the line that `lines` ends with. */
void as_scoring_end_line(struct as_scoring *scoring, uint32_t unknown, float logit);

/* For ratings */

/* Sets `trained_on` and `task`, and returns the mapping and the history, which the source owns. */
bool as_scoring_open_ratings(struct as_scoring *scoring, const struct as_source_options *data,
                             const struct as_ratings **ratings, struct as_rating_history **history,
                             const struct as_observer *observer, struct as_error *err);
/* Looks up a row's user and item, either of which may be AS_NO_ROW. */
struct as_rating as_rating_of_row(const struct as_ratings *ratings,
                                  const struct as_rating_row *row);
/* Appends and queues `sample.rating`. AS_NO_ROW is an empty bag, so its embeddings are zero. */
bool as_scoring_queue_rating(struct as_scoring *scoring, struct as_queued_sample sample,
                             struct as_error *err);
/* Appends an id as a CSV cell and its comma. */
void as_put_id_cell(struct as_strbuf *out, const char *id);

#endif
