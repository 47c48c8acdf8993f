/* Catches misspelt JSON fields. Unknown fields pass through, but a near miss of a known one would
 * silently leave a size, a group or a memory limit at its default. */
#ifndef AS_GRAPH_SIM_UNKNOWN_FIELDS_H
#define AS_GRAPH_SIM_UNKNOWN_FIELDS_H

#include "core/json.h"

/* Fails if an unknown field resembles one of the NULL-terminated `keys` that the object lacks. */
bool as_check_unknown_fields(const cJSON *object, const char *const *keys, struct as_error *err);

#endif
