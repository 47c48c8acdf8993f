/* A member that we do not know passes through, but a near miss of one that we do would silently
 * leave a size, a group or a limit at its default. */
#ifndef AS_GRAPH_SIM_UNKNOWN_FIELDS_H
#define AS_GRAPH_SIM_UNKNOWN_FIELDS_H

#include "core/json.h"

/* Fails if a member seems to be meant as one of the `keys` that the object lacks. They end with
 * NULL. */
bool as_check_unknown_fields(const cJSON *object, const char *const *keys, struct as_error *err);

#endif
