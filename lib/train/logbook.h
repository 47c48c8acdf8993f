/* All that a run says: its records, and the files under SUMMARY/runs. Every rank makes these calls,
 * rank 0 writes, and a failure is every rank's. */
#ifndef AS_TRAIN_LOGBOOK_H
#define AS_TRAIN_LOGBOOK_H

#include "train/iteration.h"
#include "train/wandb.h"

/* Zero it and set the first four fields. */
struct as_logbook {
    const struct as_recipe *recipe;
    const struct as_standing *standing;
    const struct as_observer *observer;
    FILE *out;
    char folder[PATH_MAX]; /* SUMMARY/runs/NAME */
    struct as_board *board;
    struct as_wandb *wandb;
};

/* Starts the files. Close the logbook after a failure too. */
bool as_logbook_open(struct as_logbook *logbook, struct as_error *err);
void as_logbook_close(struct as_logbook *logbook, bool succeeded);

bool as_logbook_start(struct as_logbook *logbook, struct as_error *err);
bool as_logbook_train(struct as_logbook *logbook, const struct as_iterated *latest,
                      const struct as_times *times, struct as_error *err);
bool as_logbook_eval(struct as_logbook *logbook, const struct as_evaluation *verdict,
                     struct as_error *err);
bool as_logbook_save(struct as_logbook *logbook, const char *folder, struct as_error *err);
bool as_logbook_end(struct as_logbook *logbook, const char *reason, bool replicas_are_identical,
                    const struct as_evaluation *verdict, const struct as_times *times,
                    struct as_error *err);

/* For other records: `members` follow the kind, the event and the name, and are freed. With none,
 * nothing is written. */
bool as_logbook_write(struct as_logbook *logbook, const char *event, struct as_text *members,
                      struct as_error *err);

#endif
