#include "report/train/runs.h"

#include "core/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Whether times under one can be averaged with times under the other. */
static bool same_setup(const struct as_run_setup *a, const struct as_run_setup *b)
{
    return a->ranks == b->ranks && a->shares_cores == b->shares_cores && a->batch == b->batch &&
           a->zero_stage == b->zero_stage && strcmp(a->hardware, b->hardware) == 0 &&
           strcmp(a->backend, b->backend) == 0 && strcmp(a->kernels, b->kernels) == 0 &&
           strcmp(a->carrier, b->carrier) == 0 && strcmp(a->precision, b->precision) == 0 &&
           strcmp(a->plan, b->plan) == 0 && strcmp(a->compression, b->compression) == 0;
}

/* With no `setup`, its start record is missing. */
static struct as_run *new_run(struct as_run_list *runs, const char *name,
                              const struct as_run_setup *setup, struct as_error *err)
{
    struct as_run run = {.timed_from = -1, .started = runs->starts++, .end.ending = AS_NOT_ENDED};
    size_t namesakes = 0;
    for (size_t i = 0; i < runs->count; i++)
        namesakes += strcmp(runs->items[i].name, name) == 0;
    if (setup)
        run.setup = *setup;
    else if (!as_run_setup_read(&run.setup, NULL, &runs->store, err))
        return NULL;
    run.first = run.setup.iteration;
    run.name = as_pool_copy(&runs->store.pool, name, strlen(name), err);
    run.label = namesakes ? as_pool_format(&runs->store.pool, err, "%s #%zu", name, namesakes + 1)
                          : run.name;
    struct as_run *items = run.name && run.label ? as_grow(runs->items, &runs->capacity,
                                                           runs->count + 1, sizeof run, err)
                                                 : NULL;
    if (!items)
        return NULL;
    runs->items = items;
    items[runs->count] = run;
    return &items[runs->count++];
}

static bool is_continued_by(const struct as_run *run, const struct as_run_setup *next)
{
    const struct as_run_setup *own = &run->setup;
    return next->is_resumed && !next->is_dry && !own->is_dry && run->first <= next->iteration &&
           (!own->is_stated ||
            (strcmp(own->model, next->model) == 0 && strcmp(own->mode, next->mode) == 0));
}

/* The run of this name that started last, among those that `next` continues if it is given. */
static struct as_run *find_run(const struct as_run_list *runs, const char *name,
                               const struct as_run_setup *next)
{
    struct as_run *found = NULL;
    for (size_t i = 0; i < runs->count; i++) {
        struct as_run *run = &runs->items[i];
        if (strcmp(run->name, name) == 0 && (!next || is_continued_by(run, next)) &&
            (!found || run->started > found->started))
            found = run;
    }
    return found;
}

static bool add_start(struct as_run_list *runs, const char *name, const cJSON *record,
                      struct as_error *err)
{
    struct as_run_setup setup;
    if (!as_run_setup_read(&setup, record, &runs->store, err))
        return false;
    struct as_run *run = find_run(runs, name, &setup);
    if (!run)
        return new_run(runs, name, &setup, err) != NULL;

    while (run->count > 0 && run->moments[run->count - 1].iteration > setup.iteration)
        run->count--;
    if (run->timed_from > setup.iteration || !same_setup(&run->setup, &setup)) {
        run->timed_from = setup.iteration;
        as_compression_log_free(&run->coding);
    }
    if (run->saved.iteration > setup.iteration)
        run->saved.path = NULL;
    run->setup = setup;
    run->started = runs->starts++;
    run->nfootprints = 0;
    run->end.ending = AS_NOT_ENDED;
    return true;
}

/* The run that a record of this iteration follows on, or else a new one. */
static struct as_run *run_at(struct as_run_list *runs, const char *name, int64_t iteration,
                             bool is_train, struct as_error *err)
{
    struct as_run *run = find_run(runs, name, NULL);
    const struct as_run_entry *last = run && run->count > 0 ? &run->moments[run->count - 1] : NULL;
    const bool follows = run && run->end.ending == AS_NOT_ENDED &&
                         (!last || iteration >= last->iteration + (is_train && last->has_train));
    return follows ? run : new_run(runs, name, NULL, err);
}

static void merge(struct as_run_entry *into, const struct as_run_entry *more)
{
    for (int s = 0; s < AS_RUN_METRICS; s++)
        if (!isnan(more->scores[s]))
            into->scores[s] = more->scores[s];
    if (more->has_train) {
        into->has_train = true;
        into->has_diverged = more->has_diverged;
        into->pace = more->pace;
    }
}

static bool add_moment(struct as_run_list *runs, const char *name, const cJSON *record,
                       bool is_train, struct as_error *err)
{
    struct as_run_entry moment;
    struct as_run *run;
    if (!as_run_entry_read(&moment, record, &runs->store, err) ||
        !(run = run_at(runs, name, moment.iteration, is_train, err)))
        return false;
    moment.has_train = is_train;
    if (!is_train)
        moment.pace = (struct as_run_speed){AS_UNTIMED, 1, NAN, NAN};
    if (run->count > 0 && run->moments[run->count - 1].iteration == moment.iteration) {
        merge(&run->moments[run->count - 1], &moment);
        return true;
    }
    struct as_run_entry *moments =
        as_grow(run->moments, &run->capacity, run->count + 1, sizeof moment, err);
    if (!moments)
        return false;
    run->moments = moments;
    moments[run->count++] = moment;
    return true;
}

static bool add_train(struct as_run_list *runs, const char *name, const cJSON *record,
                      struct as_error *err)
{
    return add_moment(runs, name, record, true, err);
}

static bool add_eval(struct as_run_list *runs, const char *name, const cJSON *record,
                     struct as_error *err)
{
    return add_moment(runs, name, record, false, err);
}

static bool add_save(struct as_run_list *runs, const char *name, const cJSON *record,
                     struct as_error *err)
{
    struct as_run *run;
    struct as_run_checkpoint saving;
    if (!as_run_checkpoint_read(&saving, record, &runs->store, err) ||
        !(run = run_at(runs, name, saving.iteration, false, err)))
        return false;
    run->saved = saving;
    return true;
}

/* Where a rank's footprint is, or belongs. */
static size_t place_of(const struct as_run *run, int64_t rank, bool *is_there)
{
    size_t at = run->nfootprints;
    while (at > 0 && run->footprints[at - 1].rank >= rank)
        at--;
    *is_there = at < run->nfootprints && run->footprints[at].rank == rank;
    return at;
}

static bool add_memory(struct as_run_list *runs, const char *name, const cJSON *record,
                       struct as_error *err)
{
    struct as_run_footprint print;
    struct as_run *run = find_run(runs, name, NULL);
    bool repeats = false;
    if (!as_run_footprint_read(&print, record, &runs->store, err))
        return false;
    if (run && run->setup.ranks > 0 && print.rank >= run->setup.ranks)
        return as_fail(err, AS_BAD_INPUT, "rank is %" PRId64 ", but the run has %" PRId64 " rank%s",
                       print.rank, run->setup.ranks, AS_PLURAL(run->setup.ranks));
    size_t at = run ? place_of(run, print.rank, &repeats) : 0;
    if (!run || (repeats && (!run->setup.is_stated || run->end.ending != AS_NOT_ENDED))) {
        if (!(run = new_run(runs, name, NULL, err)))
            return false;
        at = place_of(run, print.rank, &repeats);
    }
    struct as_run_footprint *prints =
        as_grow(run->footprints, &run->footprint_capacity, run->nfootprints + 1, sizeof print, err);
    if (!prints)
        return false;
    run->footprints = prints;
    if (!repeats)
        memmove(prints + at + 1, prints + at, (run->nfootprints++ - at) * sizeof print);
    prints[at] = print;
    return true;
}

static bool add_end(struct as_run_list *runs, const char *name, const cJSON *record,
                    struct as_error *err)
{
    struct as_run *run;
    struct as_run_end end;
    if (!as_run_end_read(&end, record, &runs->store, err) ||
        !(run = run_at(runs, name, end.last.iteration, false, err)))
        return false;
    run->end = end;
    return true;
}

static struct as_compression_log *log_for(struct as_run_list *runs, const char *name,
                                     const cJSON *record, struct as_error *err)
{
    int64_t iteration;
    struct as_run *run = as_field_required_count(record, "iteration", &iteration, err)
                             ? run_at(runs, name, iteration, false, err)
                             : NULL;
    return run ? &run->coding : NULL;
}

static bool add_volume(struct as_run_list *runs, const char *name, const cJSON *record,
                       struct as_error *err)
{
    struct as_compression_log *log = log_for(runs, name, record, err);
    return log && as_compression_log_add_volume(log, record, err);
}

static bool add_time(struct as_run_list *runs, const char *name, const cJSON *record,
                     struct as_error *err)
{
    struct as_compression_log *log = log_for(runs, name, record, err);
    return log && as_compression_log_add_time(log, record, err);
}

static bool add_codec(struct as_run_list *runs, const char *name, const cJSON *record,
                      struct as_error *err)
{
    struct as_compression_log *log = log_for(runs, name, record, err);
    return log && as_compression_log_add_codec(log, record, &runs->store.pool, err);
}

bool as_runs_add(struct as_run_list *runs, const cJSON *record, struct as_error *err)
{
    static const struct {
        const char *name;
        bool (*add)(struct as_run_list *, const char *name, const cJSON *, struct as_error *);
    } events[] = {
        {"start", add_start},   {"train", add_train},   {"eval", add_eval},
        {"save", add_save},     {"memory", add_memory}, {"end", add_end},
        {"volume", add_volume}, {"time", add_time},     {"codec", add_codec},
    };
    const char *name = "unnamed", *event = "";
    if (!as_json_check_format(record, AS_RECORD_FORMAT, err) ||
        !as_json_require(record, "event", err) || !as_json_string(record, "event", &event, err) ||
        !as_json_string(record, "name", &name, err))
        return false;
    for (size_t i = 0; i < AS_COUNT(events); i++)
        if (strcmp(event, events[i].name) == 0)
            return events[i].add(runs, name, record, err);
    return true;
}

bool as_runs_relabel(struct as_run_list *runs, struct as_error *err)
{
    for (struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
        const char *compression = run->setup.compression;
        size_t alike = 0;
        if (!*compression)
            continue;
        for (const struct as_run *other = runs->items; other < runs->items + runs->count; other++)
            alike += strcmp(*other->setup.compression ? other->setup.compression : other->name,
                            compression) == 0;
        run->label =
            alike > 1 ? as_pool_format(&runs->store.pool, err, "%s (%s)", compression, run->label)
                      : compression;
        if (!run->label)
            return false;
    }
    return true;
}

void as_runs_free(struct as_run_list *runs)
{
    for (size_t i = 0; i < runs->count; i++) {
        free(runs->items[i].moments);
        free(runs->items[i].footprints);
        as_compression_log_free(&runs->items[i].coding);
    }
    free(runs->items);
    as_pool_clear(&runs->store.pool);
    *runs = (struct as_run_list){0};
}
