/* Readers for the optional fields of a record. An absent field reads as NaN (a real), -1 (a count),
 * "" (a text) or NULL (an object). A field of the wrong type or out of range is an error. */
#ifndef AS_REPORT_FIELDS_H
#define AS_REPORT_FIELDS_H

#include "core/alloc.h"
#include "core/json.h"

/* Accepts values from 0 to `max`. */
bool as_field_real(const cJSON *object, const char *key, double max, double *out,
                   struct as_error *err);
bool as_field_count(const cJSON *object, const char *key, int64_t *out, struct as_error *err);
bool as_field_required_count(const cJSON *object, const char *key, int64_t *out,
                             struct as_error *err);
/* Copies the text into `arena`. */
bool as_field_text(const cJSON *object, const char *key, struct as_mem_arena *arena,
                   const char **out, struct as_error *err);
bool as_field_object(const cJSON *object, const char *key, const cJSON **out, struct as_error *err);

/* A record keeps its times under "measured" or under "simulated", and never both. */
enum as_timing_kind { AS_UNTIMED, AS_MEASURED, AS_SIMULATED };
extern const char *const as_timing_names[];

/* Points *times at the object that holds the record's times, or at NULL. */
bool as_field_times(const cJSON *record, enum as_timing_kind *timing, const cJSON **times,
                    struct as_error *err);

/* The note that accompanies all times whose record has "shared_cores". */
#define AS_SHARED_CORES_NOTE "The ranks shared cores, so their times include waiting for a core.\n"

/* The largest relative volume or relative error that a record may state. */
#define AS_MAX_CODEC_RATIO 1e100

#endif
