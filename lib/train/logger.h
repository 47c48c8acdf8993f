/* All that a run says: its records, and the files under SUMMARY/runs. Every rank makes these calls,
 * rank 0 writes, and a failure is every rank's. */
#ifndef AS_TRAIN_LOGGER_H
#define AS_TRAIN_LOGGER_H

#include "train/iteration.h"
#include "train/wandb.h"

/* Zero it and set the first four fields. */
struct as_logger {
    const struct as_train_config *recipe;
    const struct as_train_progress *standing;
    const struct as_observer *observer;
    FILE *out;
    char folder[PATH_MAX]; /* SUMMARY/runs/NAME */
    struct as_tensorboard *board;
    struct as_wandb *wandb;
};

/* Starts the files. Close the logbook after a failure too. */
bool as_logger_open(struct as_logger *logbook, struct as_error *err);
void as_logger_close(struct as_logger *logbook, bool succeeded);

bool as_logger_start(struct as_logger *logbook, struct as_error *err);
bool as_logger_train(struct as_logger *logbook, const struct as_iteration_result *latest,
                      const struct as_phase_seconds *times, struct as_error *err);
bool as_logger_eval(struct as_logger *logbook, const struct as_evaluation *verdict,
                     struct as_error *err);
bool as_logger_save(struct as_logger *logbook, const char *folder, struct as_error *err);
bool as_logger_end(struct as_logger *logbook, const char *reason, bool replicas_are_identical,
                    const struct as_evaluation *verdict, const struct as_phase_seconds *times,
                    struct as_error *err);

/* For other records: `members` follow the kind, the event and the name, and are freed. With none,
 * nothing is written. */
bool as_logger_write(struct as_logger *logbook, const char *event, struct as_text *members,
                      struct as_error *err);

#endif
