/* How library code tells a person what is going on, without printing. NULL listens to nothing. */
#ifndef AS_CORE_OBSERVER_H
#define AS_CORE_OBSERVER_H

#include "core/error.h"

struct as_observer {
    /* Something that the user should know, though the work goes on as asked. */
    void (*notice)(void *context, const char *message);
    /* One record failed; the others go on. */
    void (*failure)(void *context, const struct as_error *error);
    /* `fraction` of `what` is done. It ends with a call at 1. */
    void (*progress)(void *context, const char *what, double fraction);
    void *context;
    /* The names of the options that the person gave, up to a NULL; or NULL. */
    const char *const *options;
};

void as_warn(const struct as_observer *observer, const char *format, ...) AS_PRINTF(2);
void as_failure(const struct as_observer *observer, const struct as_error *error);
void as_progress(const struct as_observer *observer, const char *what, double fraction);

#endif
