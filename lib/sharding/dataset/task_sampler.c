/* Samples random tasks, and writes them as the lines of train.txt and test.txt. */
#include "sharding/dataset/task_sampler.h"

#include "core/names.h"
#include "core/number.h"

#include <stdlib.h>

static bool parse_bounds(const struct as_list *list, struct as_range *lengths, struct as_error *err)
{
    if (list->count > 2)
        return as_fail(err, AS_USAGE, "--T-range takes N or LOW,HIGH");
    if (!as_parse_int(list->items[0], "--T-range", 1, AS_MAX_TABLES, &lengths->first, err))
        return false;
    lengths->end = lengths->first + 1;
    return list->count < 2 ||
           as_parse_int(list->items[1], "the end of --T-range, which is left out of the range,",
                        lengths->first + 1, AS_MAX_TABLES + 1, &lengths->end, err);
}

bool as_parse_t_range(const char *text, struct as_range *lengths, struct as_error *err)
{
    struct as_mem_arena scratch = {0};
    struct as_list list;
    const bool ok =
        as_parse_list(text, "--T-range", &scratch, &list, err) && parse_bounds(&list, lengths, err);
    as_mem_arena_clear(&scratch);
    return ok || as_mark_usage_error(err);
}

size_t as_sample_task(struct as_random *random, struct as_range lengths, uint32_t *candidates,
                      size_t count)
{
    size_t length =
        (size_t)lengths.first + as_random_below(random, (uint64_t)as_range_size(lengths));
    length = AS_MIN(length, count);
    as_random_sample(random, candidates, count, length);
    return length;
}

bool as_task_sampler_check(const struct as_task_sampler_options *options, struct as_error *err)
{
    struct as_range lengths;
    if (options->test_as_train && options->transfer)
        return as_fail(err, AS_USAGE, "--test-as-train and --transfer contradict each other");
    if (options->test_as_train && options->num_test > options->num_train)
        return as_fail(err, AS_USAGE, "--test-as-train needs --num-test to be at most --num-train");
    return as_parse_t_range(options->t_range, &lengths, err);
}

/* Writes `tasks` lines, each sampled from the union of the two ranges of tables. */
static bool sample_lines(struct as_random random, int64_t tasks, struct as_range lengths,
                         struct as_range seen, struct as_range unseen, struct as_strbuf *out,
                         struct as_error *err)
{
    size_t count = 0;
    uint32_t *candidates;
    if (as_range_size(seen) + as_range_size(unseen) == 0)
        return as_fail(err, AS_BAD_INPUT, "there are too few tables for --transfer to divide");
    if (!AS_NEW(candidates, as_range_size(seen) + as_range_size(unseen), err))
        return false;
    for (int64_t id = seen.first; id < seen.end; id++)
        candidates[count++] = (uint32_t)id;
    for (int64_t id = unseen.first; id < unseen.end; id++)
        candidates[count++] = (uint32_t)id;
    while (tasks-- > 0)
        for (size_t i = 0, length = as_sample_task(&random, lengths, candidates, count); i < length;
             i++)
            as_strbuf_printf(out, "%u%c", candidates[i], i + 1 < length ? ',' : '\n');
    free(candidates);
    return as_strbuf_ok(out, err);
}

bool as_sample_task_files(const struct as_task_sampler_options *options, size_t ntables,
                          uint64_t seed, struct as_strbuf *train, struct as_strbuf *test,
                          struct as_error *err)
{
    const int64_t all = (int64_t)ntables, half = all / 2;
    struct as_range lengths, training = {.first = 0, .end = all}, seen = training, unseen = {0},
                             none = {0};
    if (options->transfer) {
        double ratio = options->transfer_ratio < 0 ? 1 : options->transfer_ratio;
        training.end = half;
        seen.end = (int64_t)((double)half * (1 - ratio));
        unseen =
            (struct as_range){.first = half, .end = half + (int64_t)((double)(all - half) * ratio)};
    }
    return as_parse_t_range(options->t_range, &lengths, err) &&
           sample_lines(as_random_stream(seed, "train"), options->num_train, lengths, training,
                        none, train, err) &&
           sample_lines(as_random_stream(seed, options->test_as_train ? "train" : "test"),
                        options->num_test, lengths, seen, unseen, test, err);
}
