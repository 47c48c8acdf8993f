#include "sharding/rl/task_set.h"

#include "core/stage.h"
#include "sharding/dataset/select.h"
#include "sharding/plan/greedy.h"

#include <stdlib.h>
#include <string.h>

#define TASK_FILE "train.txt"

struct reading {
    struct as_task_set *course;
    const struct as_train_options *options;
    struct as_profiler profiler;
};

static void free_exercise(struct as_training_task *exercise)
{
    as_plan_free(&exercise->yardstick);
    as_task_free(&exercise->task);
    free(exercise);
}

static bool prepare(struct reading *r, const cJSON *record, const struct as_observer *observer,
                    struct as_training_task *e, struct as_error *err)
{
    const struct as_train_options *o = r->options;
    if (!as_task_read(&e->task, record, observer, err))
        return false;
    if (o->lookup_batch_size)
        e->task.batch_size = o->lookup_batch_size;
    return as_plan_table_wise(&e->yardstick, &e->task, (int)o->ndevices, o->max_memory, err) &&
           (as_place_randomly(&e->yardstick, &e->task, 0, err) ||
            as_place_greedily(&e->yardstick, &e->task, as_weigh_size, err)) &&
           as_policy_input_create(&e->lesson, &e->task, &e->yardstick, &r->profiler, &r->course->rows,
                            err);
}

static bool add_task(struct as_stage *stage, struct as_record *record, void *context, FILE *out,
                     struct as_error *err)
{
    struct reading *r = context;
    struct as_task_set *c = r->course;
    const char *source = cJSON_GetStringValue(as_json_get(record->json, "source"));
    struct as_training_task *exercise, **all = as_grow(c->exercises, &c->capacity, c->count + 1,
                                                  sizeof(struct as_training_task *), err);
    struct as_error why;
    (void)out;
    if (!all)
        return false;
    c->exercises = all;
    if (!AS_NEW(exercise, 1, err))
        return false;
    if (!prepare(r, record->json, stage->observer, exercise, &why)) {
        as_stage_fail(stage, record, &why, NULL);
        free_exercise(exercise);
        return true;
    }
    all[c->count++] = exercise;
    c->is_sample |= source && strcmp(source, "sample") == 0;
    for (size_t t = 0; t < exercise->task.ntables; t++)
        c->content = as_hash(c->content, as_hash_bytes(as_row(&c->rows, exercise->lesson.rows[t]),
                                                       AS_FEATURE_BINS * sizeof(double)));
    c->content = as_hash(c->content, (uint64_t)exercise->task.batch_size);
    return true;
}

/* as-select, into memory. */
static bool select_tasks(struct reading *r, struct as_stage *stage, struct as_error *err)
{
    struct as_select_options select = {TASK_FILE, .data_dir = r->options->data_dir,
                                       .traits = as_traits_unstated()};
    char *lines = NULL, path[PATH_MAX];
    size_t length = 0;
    if (select.data_dir) { /* by its path, so that no other folder's file is taken for it */
        if (!as_path_join(path, select.data_dir, TASK_FILE, err))
            return false;
        if (!as_path_exists(select.name = path))
            return as_fail(err, AS_IO, "--data-dir: there is no %s", path);
    }
    FILE *memory = open_memstream(&lines, &length);
    if (!memory)
        return as_fail_errno(err, "cannot hold the tasks");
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

bool as_task_set_read(struct as_task_set *course, const struct as_train_options *options,
                    const struct as_observer *observer, struct as_error *err)
{
    static const char *const redoes[] = {"plan", "predict", "measure", NULL};
    struct as_stage stage = {"train", .redoes = redoes, .observer = observer};
    struct reading r = {course, options};
    *course = (struct as_task_set){.rows = {AS_FEATURES}};
    bool ok = options->input ? as_stage_run(&stage, options->input, add_task, &r, NULL, err)
                             : select_tasks(&r, &stage, err);
    course->failures = stage.failures;
    as_profiler_free(&r.profiler);
    return ok && (course->count > 0 ||
                  as_fail(err, AS_BAD_INPUT,
                          "%s holds no task to train on; pipe in as-select train.txt, or give "
                          "--data-dir",
                          stage.input.name));
}

void as_task_set_free(struct as_task_set *course)
{
    for (size_t i = 0; i < course->count; i++)
        free_exercise(course->exercises[i]);
    free(course->exercises);
    as_rows_free(&course->rows);
    *course = (struct as_task_set){0};
}

bool as_task_set_feature_stats(const struct as_task_set *course, struct as_scale *scale, struct as_error *err)
{
    struct as_row_batch all = {&course->rows};
    bool ok = true;
    for (size_t i = 0; ok && i < course->count; i++)
        ok = as_row_batch_add(&all, course->exercises[i]->lesson.rows,
                              course->exercises[i]->task.ntables, err);
    if (ok)
        *scale = as_sum_net_scale(&all);
    as_row_batch_free(&all);
    return ok;
}
