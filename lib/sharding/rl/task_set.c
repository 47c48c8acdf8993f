/* Reads the training tasks, and gives each its features and its reference plan. */
#include "sharding/rl/task_set.h"

#include "core/stage.h"
#include "sharding/dataset/select.h"
#include "sharding/measure/support.h"
#include "sharding/plan/greedy.h"

#include <stdlib.h>
#include <string.h>

#define TASK_FILE "train.txt"

struct task_set_reader {
    struct as_task_set *task_set;
    const struct as_train_options *options;
    struct as_reuse_profiler profiler;
};

static void free_task(struct as_training_task *entry)
{
    as_plan_free(&entry->reference_plan);
    as_task_free(&entry->task);
    free(entry);
}

static bool prepare_task(struct task_set_reader *r, const cJSON *record,
                         const struct as_observer *observer, struct as_training_task *e,
                         struct as_error *err)
{
    const struct as_train_options *o = r->options;
    if (!as_task_read(&e->task, record, observer, err))
        return false;
    if (o->reward != AS_REWARD_PREDICTED && !as_task_check_timeable(&e->task, observer, err))
        return false;
    if (o->lookup_batch_size)
        e->task.batch_size = o->lookup_batch_size;
    if (!as_plan_table_wise(&e->reference_plan, &e->task, (int)o->ndevices, o->max_memory, err))
        return false;
    if (!as_place_randomly(&e->reference_plan, &e->task, 0, err) &&
        !as_place_greedily(&e->reference_plan, &e->task, as_greedy_cost_size, err))
        return false;
    return as_policy_input_create(&e->input, &e->task, &e->reference_plan, &r->profiler,
                                  &r->task_set->rows, err);
}

static bool add_task(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                     struct as_error *err)
{
    struct task_set_reader *r = context;
    struct as_task_set *c = r->task_set;
    struct as_training_task *entry;
    struct as_error task_error;
    (void)out;
    if (!AS_GROW(c->tasks, c->capacity, c->count + 1, err) || !AS_NEW(entry, 1, err))
        return false;
    if (!prepare_task(r, record->json, stage->observer, entry, &task_error)) {
        as_stage_fail(stage, record, &task_error, NULL);
        free_task(entry);
        return true;
    }
    c->tasks[c->count++] = entry;
    c->is_sample |= as_json_string_is(record->json, "source", "sample");
    for (size_t t = 0; t < entry->task.ntables; t++)
        c->content =
            as_hash(c->content, as_hash_bytes(as_feature_row(&c->rows, entry->input.rows[t]),
                                              AS_FEATURE_BINS * sizeof(double)));
    c->content = as_hash(c->content, (uint64_t)entry->task.batch_size);
    return true;
}

/* Runs as-select on train.txt into a memory buffer, and adds the records that it wrote. */
static bool select_tasks(struct task_set_reader *r, struct as_stage *stage, struct as_error *err)
{
    struct as_select_options select = {
        .name = TASK_FILE, .data_dir = r->options->data_dir, .settings = as_table_settings_unset()};
    char *lines = NULL, path[PATH_MAX];
    size_t length = 0;
    if (select.data_dir) { /* use the full path, so that as-select cannot search elsewhere */
        if (!as_path_join(path, select.data_dir, TASK_FILE, err))
            return false;
        if (!as_path_exists(select.name = path))
            return as_fail(err, AS_IO, "--data-dir: there is no %s", path);
    }
    FILE *memory = open_memstream(&lines, &length);
    if (!memory)
        return as_fail_errno(err, "cannot allocate memory for the tasks");
    bool ok = as_select_stream(&select, memory, stage->observer, &stage->failures, err);
    fclose(memory);

    stage->input.name = select.data_dir ? r->options->data_dir : TASK_FILE;
    int64_t number = 0;
    for (const char *line = lines, *end; ok && line < lines + length; line = end + 1) {
        struct as_record record = {.line = ++number};
        end = strchrnul(line, '\n');
        ok = as_record_parse(&record, line, (size_t)(end - line), err) &&
             (as_json_get(record.json, "error") || add_task(stage, &record, r, NULL, err));
        as_record_free(&record);
    }
    free(lines);
    return ok;
}

bool as_task_set_read(struct as_task_set *task_set, const struct as_train_options *options,
                      const struct as_observer *observer, struct as_error *err)
{
    static const char *const redoes[] = {"plan", "predict", "measure", NULL};
    struct as_stage stage = {.name = "train", .redoes = redoes, .observer = observer};
    struct task_set_reader r = {.task_set = task_set, .options = options};
    *task_set = (struct as_task_set){.rows = {.width = AS_FEATURES}};
    bool ok = options->input ? as_stage_run(&stage, options->input, add_task, &r, NULL, err)
                             : select_tasks(&r, &stage, err);
    task_set->failures = stage.failures;
    as_reuse_profiler_free(&r.profiler);
    return ok && (task_set->count > 0 ||
                  as_fail(err, AS_BAD_INPUT,
                          "%s holds no task to train on; pipe in as-select train.txt, or give "
                          "--data-dir",
                          stage.input.name));
}

void as_task_set_free(struct as_task_set *task_set)
{
    for (size_t i = 0; i < task_set->count; i++)
        free_task(task_set->tasks[i]);
    free(task_set->tasks);
    as_feature_matrix_free(&task_set->rows);
    *task_set = (struct as_task_set){0};
}

bool as_task_set_feature_stats(const struct as_task_set *task_set, struct as_normalizer *scale,
                               struct as_error *err)
{
    struct as_load_batch all = {.rows = &task_set->rows};
    bool ok = true;
    for (size_t i = 0; ok && i < task_set->count; i++)
        ok = as_load_batch_add(&all, task_set->tasks[i]->input.rows,
                               task_set->tasks[i]->task.ntables, err);
    if (ok)
        *scale = as_deepsets_fit_normalizer(&all);
    as_load_batch_free(&all);
    return ok;
}
