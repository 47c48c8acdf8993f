/* The warning for an option that has no effect. Code that knows that some options do not apply
 * says so, whether or not they were given, and must then ignore their values:
 *
 *     if (!o->save)
 *         as_warn_unused(observer, AS_NAMES("save-interval", "no-save-rng"), "without --save");
 *
 * Only options that the user typed are warned about, so a default, or a value that a checkpoint
 * restored, never is. Options that contradict each other are a usage error instead. */
#ifndef AS_CORE_UNUSED_OPTIONS_H
#define AS_CORE_UNUSED_OPTIONS_H

#include "core/observer.h"

/* A NULL-terminated list of names. Options are named without their leading dashes. */
#define AS_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Warns "--NAME has no effect WHEN" for each of `names` that was typed. */
void as_warn_unused(const struct as_observer *observer, const char *const *names, const char *when);

#endif
