/* Reads the optional fields of a record. */
#include "report/fields.h"

#include "core/number.h"

#include <math.h>

const char *const as_timing_names[] = {"", "measured", "simulated"};

bool as_field_real(const cJSON *object, const char *key, double max, double *out,
                   struct as_error *err)
{
    *out = NAN;
    return as_json_real(object, key, 0, max, out, err);
}

bool as_field_count(const cJSON *object, const char *key, int64_t *out, struct as_error *err)
{
    *out = -1;
    return as_json_int(object, key, 0, AS_MAX_EXACT, out, err);
}

bool as_field_text(const cJSON *object, const char *key, struct as_mem_arena *arena,
                   const char **out, struct as_error *err)
{
    *out = "";
    return as_json_copy_string(object, key, arena, out, err);
}

bool as_field_object(const cJSON *object, const char *key, const cJSON **out, struct as_error *err)
{
    *out = as_json_get(object, key);
    return !*out || as_json_is_object(*out, key, err);
}

bool as_field_required_count(const cJSON *object, const char *key, int64_t *out,
                             struct as_error *err)
{
    return as_json_require(object, key, err) && as_field_count(object, key, out, err);
}

bool as_field_times(const cJSON *record, enum as_timing_kind *timing, const cJSON **times,
                    struct as_error *err)
{
    const cJSON *measured, *simulated;
    if (!as_field_object(record, "measured", &measured, err) ||
        !as_field_object(record, "simulated", &simulated, err))
        return false;
    if (measured && simulated)
        return as_fail(err, AS_BAD_INPUT,
                       "the record has both \"measured\" and \"simulated\"; keep only one");
    *timing = measured ? AS_MEASURED : simulated ? AS_SIMULATED : AS_UNTIMED;
    *times = measured ? measured : simulated;
    return true;
}
