/* Copies an error message into the buffer that the caller of an exported function gave. */
#ifndef AS_API_RESULT_H
#define AS_API_RESULT_H

#include "api/autoshard.h"
#include "core/error.h"

#include <stdio.h>

static inline bool as_api_result(bool ok, const struct as_error *err,
                                 char error[AUTOSHARD_ERROR_BYTES])
{
    snprintf(error, AUTOSHARD_ERROR_BYTES, "%s", ok ? "" : err->message);
    return ok;
}

#endif
