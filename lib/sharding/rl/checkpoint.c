#include "sharding/rl/checkpoint.h"

#include "core/number.h"

#include <string.h>

#define KIND "autoshard policy"
#define VERSION 1

bool as_policy_checkpoint_save(const char *path, const struct as_policy_checkpoint *state, struct as_error *err)
{
    const struct as_learner *l = state->learner;
    const struct as_policy *p = l->policy;
    struct as_file file = {0};
    struct as_safetensors_writer writer = {0};
    struct as_text options = {0};
    as_options_emit(l->options->table, &options);
    bool ok = as_text_ok(&options, err) && as_file_create(&file, path, err);
    if (ok) {
        const size_t room = 3 * p->params.count + AS_CONDITIONS_ROOM + options.length / 64;
        as_safetensors_begin(&writer, &file, KIND, VERSION, (int64_t)room);
        as_conditions_save(&p->conditions, &writer);
        as_safetensors_add_metadata(&writer, "unit_ms", as_real(p->unit_ms).text);
        as_safetensors_add_metadata(&writer, "uses_cost", p->uses_cost ? "1" : "0");
        as_safetensors_add_metadata(&writer, "steps", as_real((double)l->steps).text);
        as_safetensors_add_metadata(&writer, "updates", as_real((double)l->updates).text);
        as_safetensors_add_metadata(&writer, "episodes", as_real((double)l->episodes).text);
        as_safetensors_add_metadata(&writer, "seconds", as_real(state->seconds).text);
        as_safetensors_add_metadata(&writer, "tasks", as_hex(state->course->content).text);
        as_safetensors_add_metadata(&writer, "options", options.data);
        if (state->soloist)
            as_safetensors_add_metadata(&writer, "actor_seed", as_hex(l->options->seed).text);
    }
    ok = ok && as_scale_save(&p->scale, &writer, err) && as_adam_save(&l->adam, &writer, err) &&
         as_params_save(&p->params, "", &p->params.values, &writer, err) &&
         as_replay_buffer_save(&l->ring, &writer, err) &&
         (!state->soloist || as_actor_save(state->soloist, &writer, err)) &&
         as_safetensors_finish(&writer, err) && as_file_commit(&file, err);
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    as_text_free(&options);
    return ok;
}

bool as_policy_checkpoint_read_policy(const char *path, struct as_policy *p, struct as_error *err)
{
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    int64_t uses_cost = 0;
    if (!file)
        return false;
    as_conditions_load(&p->conditions, file);
    bool ok = as_safetensors_metadata_real(file, "unit_ms", 1e-30, 1e30, &p->unit_ms, err) &&
              as_safetensors_metadata_int(file, "uses_cost", 0, 1, &uses_cost, err) &&
              as_scale_load(&p->scale, file, err) &&
              as_params_load(&p->params, "", file, &p->params.values, err);
    p->uses_cost = uses_cost;
    as_safetensors_close(file);
    return ok || as_fail_at(err, "%s", path);
}

bool as_policy_checkpoint_resume(const char *path, struct as_policy_checkpoint *state, struct as_error *err)
{
    struct as_learner *l = state->learner;
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    if (!file)
        return false;
    const char *tasks = as_safetensors_metadata(file, "tasks");
    const char *seed = as_safetensors_metadata(file, "actor_seed");
    const bool is_same_actor =
        state->soloist && seed && strcmp(seed, as_hex(l->options->seed).text) == 0;
    bool ok =
        (tasks && strcmp(tasks, as_hex(state->course->content).text) == 0) ||
        as_fail(err, AS_BAD_INPUT,
                "it was trained on other tasks, or at another batch size; give the same ones, "
                "or start a new run under another --xpid");
    ok = ok && as_safetensors_metadata_int(file, "steps", 0, AS_MAX_EXACT, &l->steps, err) &&
         as_safetensors_metadata_int(file, "updates", 0, AS_MAX_EXACT, &l->updates, err) &&
         as_safetensors_metadata_int(file, "episodes", 0, AS_MAX_EXACT, &l->episodes, err) &&
         as_safetensors_metadata_real(file, "seconds", 0, 1e12, &state->seconds, err) &&

         as_adam_load(&l->adam, file, err) &&
         as_replay_buffer_load(&l->ring, file, state->course->rows.count, err) &&
         (!is_same_actor || as_actor_load(state->soloist, file, err));
    as_safetensors_close(file);
    return ok || as_fail_at(err, "%s", path);
}

cJSON *as_policy_checkpoint_read_options(const char *path, struct as_error *err)
{
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    const char *text = file ? as_safetensors_metadata(file, "options") : NULL;
    int64_t lines;
    cJSON *options = text ? as_json_parse(text, strlen(text), &lines, err) : NULL;
    if (file && !options)
        as_error_set(err, AS_BAD_INPUT, "%s: its options are missing or damaged", path);
    as_safetensors_close(file);
    return options;
}

bool as_policy_checkpoint_is_untrained(const char *path)
{
    struct as_error ignored;
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, &ignored);
    int64_t steps;
    bool blank = file && as_safetensors_metadata_int(file, "steps", 0, 0, &steps, &ignored);
    as_safetensors_close(file);
    return blank;
}
