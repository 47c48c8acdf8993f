/* What the sources of samples share among themselves. Their users need only source.h. */
#ifndef AS_TRAIN_DATA_SOURCE_IMPL_H
#define AS_TRAIN_DATA_SOURCE_IMPL_H

#include "core/file.h"
#include "train/data/source.h"

#define AS_DEFAULT_DIM 16

/* What `save` writes. */
#define AS_CLICKS_MAPPING_FILE "log_mapping.safetensors"
#define AS_RATINGS_MAPPING_FILE "ratings_mapping.safetensors"

/* The two sources behind as_clicks_open. */
struct as_source *as_synthetic_clicks_open(const struct as_source_options *options,
                                         const struct as_observer *observer, struct as_error *err);
struct as_source *as_click_log_source_open(const struct as_source_options *options,
                                        const struct as_observer *observer, struct as_error *err);

/* Makes the source's task from these tables' names, sizes, traits and pooling factors. */
bool as_source_set_tables(struct as_source *source, const struct as_table *tables, size_t ntables,
                          struct as_error *err);

/* Whether the folder that is to be loaded holds `file`, whose path is then in `path`. There is a
 * notice if the run that saved it read a file and this one does not, or the other way round. */
bool as_saved_mapping_applies(const struct as_source_options *options, const char *file,
                              char path[PATH_MAX], const struct as_observer *observer);

/* Ends the bag that the ids since the last one make. */
static inline void as_ids_end_bag(struct as_ids *ids)
{
    ids->offsets[++ids->samples] = ids->count;
}

/* Infinite for a NaN. */
double as_log_loss(float logit, bool label);

extern const char *const as_auc_names[];
#define AS_AUC_BYTES 16 /* for each sample while it is judged: its score, and qsort's copy */

/* The mean log loss, and the exact AUC with ties at half. */
bool as_evaluate_auc(const float *logits, const char *labels, int64_t count,
                     struct as_evaluation *verdict, struct as_error *err);

#endif
