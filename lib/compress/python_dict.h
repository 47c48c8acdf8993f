/* Parses a flat Python dictionary literal, without evaluating anything:
 *
 *     {'compressor': "topk", 'compress_ratio': 1e-2, 'deepreduce': None, 'sort': True,}
 *
 * It also accepts true, false and null, and therefore any flat JSON object. A backslash at the
 * end of a line continues the line. */
#ifndef AS_COMPRESS_PYTHON_DICT_H
#define AS_COMPRESS_PYTHON_DICT_H

#include "core/json.h"

/* Returns the equivalent JSON object, with duplicate keys preserved. Free it with cJSON_Delete. */
cJSON *as_python_dict_parse(const char *text, struct as_error *err);

#endif
