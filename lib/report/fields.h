/* Members of a record that may be absent: they are then NaN, negative, empty or NULL. */
#ifndef AS_REPORT_FIELDS_H
#define AS_REPORT_FIELDS_H

#include "core/alloc.h"
#include "core/json.h"

bool as_field_real(const cJSON *object, const char *key, double most, double *out,
                  struct as_error *err);
bool as_field_count(const cJSON *object, const char *key, int64_t *out, struct as_error *err);
bool as_field_required_count(const cJSON *object, const char *key, int64_t *out, struct as_error *err);
bool as_field_text(const cJSON *object, const char *key, struct as_pool *pool, const char **out,
                  struct as_error *err);
bool as_field_object(const cJSON *object, const char *key, const cJSON **out, struct as_error *err);

/* The key that a record's times stand under. */
enum as_run_timing { AS_UNTIMED, AS_MEASURED, AS_SIMULATED };
extern const char *const as_timing_names[];
bool as_field_times(const cJSON *record, enum as_run_timing *timing, const cJSON **times,
                   struct as_error *err);

/* No codec multiplies a tensor's size or its norm by more. */
#define AS_MAX_CODEC_RATIO 1e100

#endif
