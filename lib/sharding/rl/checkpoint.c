/* Writes and reads model.safetensors. */
#include "sharding/rl/checkpoint.h"

#include "core/number.h"

#include <string.h>

#define KIND "autoshard policy"
#define VERSION 1

static void write_metadata(const struct as_policy_checkpoint *state, const char *options,
                           struct as_safetensors_writer *writer)
{
    const struct as_learner *l = state->learner;
    const struct as_policy *p = l->policy;
    as_provenance_save(&p->provenance, writer);
    as_safetensors_add_metadata(writer, "unit_ms", as_real(p->unit_ms).text);
    as_safetensors_add_metadata(writer, "uses_cost", p->uses_cost ? "1" : "0");
    as_safetensors_add_metadata(writer, "steps", as_real((double)l->steps).text);
    as_safetensors_add_metadata(writer, "updates", as_real((double)l->updates).text);
    as_safetensors_add_metadata(writer, "episodes", as_real((double)l->episodes).text);
    as_safetensors_add_metadata(writer, "seconds", as_real(state->seconds).text);
    as_safetensors_add_metadata(writer, "tasks", as_hex(state->task_set->content).text);
    as_safetensors_add_metadata(writer, "options", options);
    if (state->single_actor)
        as_safetensors_add_metadata(writer, "actor_seed", as_hex(l->options->seed).text);
}

static bool write_tensors(const struct as_policy_checkpoint *state,
                          struct as_safetensors_writer *writer, struct as_error *err)
{
    const struct as_learner *l = state->learner;
    const struct as_policy *p = l->policy;
    if (!as_normalizer_save(&p->scale, writer, err) || !as_adam_save(&l->adam, writer, err) ||
        !as_params_save(&p->params, "", &p->params.values, writer, err))
        return false;
    return as_replay_buffer_save(&l->replay_buffer, writer, err) &&
           (!state->single_actor || as_actor_save(state->single_actor, writer, err));
}

bool as_policy_checkpoint_save(const char *path, const struct as_policy_checkpoint *state,
                               struct as_error *err)
{
    const struct as_learner *l = state->learner;
    struct as_file file = {0};
    struct as_safetensors_writer writer = {0};
    struct as_strbuf options = {0};
    as_options_emit(l->options->table, &options);
    bool ok = as_strbuf_ok(&options, err) && as_file_create(&file, path, err);
    if (ok) {
        const size_t entries =
            3 * l->policy->params.count + AS_PROVENANCE_HEADER_ENTRIES + options.length / 64;
        as_safetensors_begin(&writer, &file, KIND, VERSION, (int64_t)entries);
        write_metadata(state, options.data, &writer);
        ok = write_tensors(state, &writer, err) && as_safetensors_finish(&writer, err) &&
             as_file_commit(&file, err);
    }
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);
    as_strbuf_free(&options);
    return ok;
}

bool as_policy_checkpoint_read_policy(const char *path, struct as_policy *p, struct as_error *err)
{
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    int64_t uses_cost = 0;
    if (!file)
        return false;
    as_provenance_load(&p->provenance, file);
    bool ok = as_safetensors_metadata_real(file, "unit_ms", 1e-30, 1e30, &p->unit_ms, err) &&
              as_safetensors_metadata_int(file, "uses_cost", 0, 1, &uses_cost, err);
    ok = ok && as_normalizer_load(&p->scale, file, err) &&
         as_params_load(&p->params, "", file, &p->params.values, err);
    p->uses_cost = uses_cost;
    as_safetensors_close(file);
    return ok || as_fail_at(err, "%s", path);
}

static bool check_same_tasks(const struct as_safetensors *file, const struct as_task_set *task_set,
                             struct as_error *err)
{
    const char *hash = as_safetensors_metadata(file, "tasks");
    if (hash && strcmp(hash, as_hex(task_set->content).text) == 0)
        return true;
    return as_fail(err, AS_BAD_INPUT,
                   "it was trained on other tasks, or at another batch size; give the same ones, "
                   "or start a new run under another --xpid");
}

static bool read_learner(const struct as_safetensors *file, struct as_policy_checkpoint *state,
                         struct as_error *err)
{
    struct as_learner *l = state->learner;
    if (!as_safetensors_metadata_int(file, "steps", 0, AS_MAX_EXACT, &l->steps, err) ||
        !as_safetensors_metadata_int(file, "updates", 0, AS_MAX_EXACT, &l->updates, err) ||
        !as_safetensors_metadata_int(file, "episodes", 0, AS_MAX_EXACT, &l->episodes, err))
        return false;
    return as_safetensors_metadata_real(file, "seconds", 0, 1e12, &state->seconds, err) &&
           as_adam_load(&l->adam, file, err) &&
           as_replay_buffer_load(&l->replay_buffer, file, state->task_set->rows.count, err);
}

/* The saved actor applies only if this run also has a single actor, with the same seed. */
static bool read_actor(const struct as_safetensors *file, struct as_policy_checkpoint *state,
                       struct as_error *err)
{
    const char *seed = as_safetensors_metadata(file, "actor_seed");
    if (!state->single_actor || !seed ||
        strcmp(seed, as_hex(state->learner->options->seed).text) != 0)
        return true;
    return as_actor_load(state->single_actor, file, err);
}

bool as_policy_checkpoint_resume(const char *path, struct as_policy_checkpoint *state,
                                 struct as_error *err)
{
    struct as_safetensors *file = as_safetensors_open(path, KIND, VERSION, err);
    if (!file)
        return false;
    const bool ok = check_same_tasks(file, state->task_set, err) &&
                    read_learner(file, state, err) && read_actor(file, state, err);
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
    bool is_untrained = file && as_safetensors_metadata_int(file, "steps", 0, 0, &steps, &ignored);
    as_safetensors_close(file);
    return is_untrained;
}
