/* Protects the earlier file that an output would replace. */
#ifndef AS_CORE_OVERWRITE_H
#define AS_CORE_OVERWRITE_H

#include "core/file.h"
#include "core/observer.h"

/* Sets `name` to PATH.MARK for the first attempt, and then to PATH.MARK-2 and so on. */
void as_path_marked(char name[static PATH_MAX + 32], const char *path, const char *mark,
                    int attempt);

/* Call this before replacing a file. It stays under the first free name of PATH.previous,
 * PATH.previous-2 and so on, and the observer is told that and `why`. */
bool as_keep_previous(const char *path, const char *why, const struct as_observer *observer,
                      struct as_error *err);

/* For an output that is neither records nor binary. Fails if the file is one of those, as an input
 * is that arrives through a pipe, where its name cannot be compared. */
bool as_check_holds_no_data(const char *option, const char *path, struct as_error *err);

#endif
