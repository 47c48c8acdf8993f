/* A flat Python dictionary literal, read and never evaluated:
 *
 *     {'compressor': "topk", 'compress_ratio': 1e-2, 'deepreduce': None, 'sort': True,}
 *
 * JSON's true, false and null are taken too, so a flat JSON object is such a literal. A backslash
 * at the end of a line joins it to the next. */
#ifndef AS_COMPRESS_PYTHON_DICT_H
#define AS_COMPRESS_PYTHON_DICT_H

#include "core/json.h"

/* The same as a JSON object, in which a repeated key stands twice. Free with cJSON_Delete. */
cJSON *as_python_dict_parse(const char *text, struct as_error *err);

#endif
