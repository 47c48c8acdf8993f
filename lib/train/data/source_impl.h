/* Helpers shared by the data sources. Code that only uses a source needs just source.h. */
#ifndef AS_TRAIN_DATA_SOURCE_IMPL_H
#define AS_TRAIN_DATA_SOURCE_IMPL_H

#include "core/file.h"
#include "train/data/source.h"

#define AS_DEFAULT_DIM 16

/* The files that `save` writes. */
#define AS_CLICKS_MAPPING_FILE "log_mapping.safetensors"
#define AS_RATINGS_MAPPING_FILE "ratings_mapping.safetensors"

/* The two sources behind as_clicks_open. */
struct as_source *as_synthetic_clicks_open(const struct as_source_options *options,
                                           const struct as_observer *observer,
                                           struct as_error *err);
struct as_source *as_click_log_source_open(const struct as_source_options *options,
                                           const struct as_observer *observer,
                                           struct as_error *err);

/* Builds the source's task from these tables' names, sizes, settings and pooling factors. */
bool as_source_set_tables(struct as_source *source, const struct as_table *tables, size_t ntables,
                          struct as_error *err);

/* Whether to load `file` from the run's folder. If so, its path is in `path`. Warns if the saved
 * run read a data file and this one is synthetic, or the reverse. */
bool as_saved_mapping_applies(const struct as_source_options *options, const char *file,
                              char path[PATH_MAX], const struct as_observer *observer);

/* Ends the current bag, which holds the ids appended since the previous one. */
static inline void as_ids_end_bag(struct as_ids *ids)
{
    ids->offsets[++ids->samples] = ids->count;
}

/* Binary cross-entropy from a logit. A NaN gives infinity. */
double as_log_loss(float logit, bool label);

/* An integer that orders logits as their values do. NaN is the lowest, and -0 equals 0. */
uint32_t as_logit_order(float logit);
float as_logit_of_order(uint32_t order);

extern const char *const as_auc_names[], *const as_ranking_names[];
#define AS_AUC_BYTES 16 /* per sample during evaluation: its score, and qsort's copy */

/* Computes the mean log loss and the exact AUC, in which a tie counts half. */
bool as_evaluate_auc(const float *logits, const char *labels, int64_t count,
                     struct as_evaluation *evaluation, struct as_error *err);

#endif
