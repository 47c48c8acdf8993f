/* Simulates a placement, or sends it to the user's command and parses the reply. */
#include "graph/placer/peak_source.h"

#include "core/framer.h"
#include "core/json_writer.h"
#include "core/shell.h"
#include "graph/sim/placement.h"

#include <string.h>

static bool simulate(struct as_peak_source *source, const int32_t *device_of,
                     struct as_peak_reading *reading, struct as_error *err)
{
    const struct as_place_problem *p = source->problem;
    struct as_simulation *sim = &source->simulation;
    if (!source->has_peaks && !as_simulation_create(sim, p->graph, p->devices, p->simulator, err))
        return false;
    source->has_peaks = true;
    as_simulate(sim, device_of);
    reading->step_us = sim->step_us;
    memcpy(reading->peak_bytes, sim->peak_bytes, (size_t)p->devices->count * sizeof(int64_t));
    return true;
}

static void write_request(const struct as_peak_source *source, const int32_t *device_of,
                          struct as_strbuf *line)
{
    const struct as_place_problem *p = source->problem;
    as_json_begin(line, NULL, '{');
    as_strbuf_add(line, as_strbuf_cstr(source->unplaced), source->unplaced->length);
    as_json_begin(line, "placement", '{');
    as_json_put_string(line, "alg", source->alg);
    as_json_put_string(line, "simulator", as_simulator_names[p->simulator]);
    as_placement_emit(p->graph, p->devices, device_of, line);
    as_strbuf_puts(line, "}}\n");
}

static bool read_peaks(const cJSON *fields, int32_t ndevices, struct as_peak_reading *reading,
                       struct as_error *err)
{
    const cJSON *peaks = NULL;
    double step_us = AS_STEP_UNKNOWN;
    if (!as_json_bool(fields, "out_of_memory", &reading->is_out_of_memory, err))
        return false;
    if (reading->is_out_of_memory)
        return true;
    if (!as_json_require(fields, "peak_bytes", err) ||
        !as_json_array(fields, "peak_bytes", ndevices, &peaks, err) ||
        !as_json_real(fields, "step_us", 0, (double)AS_MAX_EXACT, &step_us, err))
        return false;
    reading->step_us = llrint(step_us);
    return as_json_to_ints(peaks, "a peak", 0, AS_MAX_EXACT, reading->peak_bytes, err);
}

static bool read_answer(struct as_peak_source *source, const cJSON *answer,
                        struct as_peak_reading *reading, struct as_error *err)
{
    const cJSON *measured = as_json_get(answer, "measured"),
                *simulated = as_json_get(answer, "simulated");
    const bool is_bare = as_json_get(answer, "peak_bytes") ||
                         as_json_get(answer, "out_of_memory") || (!measured && !simulated),
               are_measured = is_bare || measured;
    const cJSON *fields = is_bare ? answer : measured ? measured : simulated;
    if (!as_json_is_object(answer, "it", err) ||
        !read_peaks(fields, source->problem->devices->count, reading, err))
        return false;
    if (reading->is_out_of_memory)
        return true;
    if (source->has_peaks && are_measured != source->are_measured)
        return as_fail(err, AS_BAD_INPUT, "these peaks are %s, and the earlier ones were not",
                       are_measured ? "measured" : "simulated");
    source->has_peaks = true;
    source->are_measured = are_measured;
    return true;
}

static bool parse_answer(struct as_peak_source *source, const struct as_strbuf *text,
                         struct as_peak_reading *reading, struct as_error *err)
{
    int64_t lines_before;
    if (strspn(as_strbuf_cstr(text), " \t\r\n") == text->length)
        return as_fail(err, AS_BAD_INPUT,
                       "it printed nothing; it must print {\"peak_bytes\":[...]}");
    cJSON *answer = as_json_parse(text->data, text->length, &lines_before, err);
    const bool ok = answer && read_answer(source, answer, reading, err);
    cJSON_Delete(answer);
    return ok || as_fail_at(err, "its answer");
}

bool as_peak_source_read(struct as_peak_source *source, const int32_t *device_of,
                         struct as_peak_reading *reading, struct as_error *err)
{
    struct as_strbuf request = {0}, answer = {0};
    reading->is_out_of_memory = false;
    if (!source->command)
        return simulate(source, device_of, reading, err);
    write_request(source, device_of, &request);
    const bool ok = as_shell_run(source->command, &request, AS_MAX_RECORD_BYTES, &answer, err) &&
                    parse_answer(source, &answer, reading, err);
    as_strbuf_free(&request);
    as_strbuf_free(&answer);
    return ok || as_fail_at(err, "--measure-with");
}

void as_peak_source_free(struct as_peak_source *source)
{
    as_simulation_free(&source->simulation);
}

void as_peak_source_emit(const struct as_peak_source *source, const struct as_peak_reading *reading,
                         struct as_strbuf *out)
{
    if (reading->is_out_of_memory) {
        as_json_put_bool(out, "out_of_memory", true);
        return;
    }
    if (reading->step_us != AS_STEP_UNKNOWN)
        as_json_put_int(out, "step_us", reading->step_us);
    as_json_put_ints(out, "peak_bytes", reading->peak_bytes,
                     (size_t)source->problem->devices->count);
}
