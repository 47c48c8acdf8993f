/* Runs the model on a file that rank 0 reads (data/scoring.h), and writes the predictions. */
#ifndef AS_TRAIN_INFERENCE_H
#define AS_TRAIN_INFERENCE_H

#include "train/worker.h"

/* Whether --predictions names the standard output, which the records must then leave alone. */
bool as_predicts_to_stdout(const struct as_run_options *o);
/* Applies the rules and defaults of --predictions and --top-k, once the saved options are back. */
bool as_inference_check_options(struct as_run_options *o, const struct as_observer *observer,
                                struct as_error *err);

/* Collective: if one rank fails, all do. Only rank 0 gets the evaluation. */
bool as_score_file(struct as_worker *worker, FILE *standard_output, const char *scratch_folder,
                   struct as_evaluation *evaluation, struct as_error *err);

#endif
