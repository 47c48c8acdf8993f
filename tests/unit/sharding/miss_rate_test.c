/* Tests predicted miss rates against exact LRU caches. */
#include "sharding/cost/miss_rate.h"
#include "sharding/cost/trace_curve.h"
#include "tests/unit/sharding/fixtures.h"
#include "tests/unit/sharding/lru_reference.h"

enum { SIZES = 7, ROWS = 100000 };

struct curve {
    struct as_miss_rate_point at[SIZES];
};
static const struct curve sizes = {{{0.001}, {0.01}, {0.05}, {0.1}, {0.3}, {0.6}, {0.9}}};

static const struct id_source uniform = {.name = "uniform", .groups = {{.share = 1, .rows = 1}}};
static const struct id_source zipf = {.name = "Zipf",
                                      .groups = {{.share = 1, .rows = 1, .exponent = 0.9}}};
static const struct id_source hot_set = {
    .name = "hot set", .groups = {{.share = 0.8, .rows = 0.008}, {.share = 0.2, .rows = 0.992}}};

static struct as_ids new_ids(uint32_t samples, uint32_t count)
{
    return (struct as_ids){.samples = samples,
                           .count = count,
                           .offsets = check_alloc(samples + 1, sizeof(uint32_t)),
                           .ids = check_alloc(count, sizeof(uint32_t))};
}

/* The seeds are fixed, since any estimate from a sample is sometimes far off. */
static struct as_ids draw(const struct id_source *source, uint32_t count, uint64_t seed)
{
    struct as_ids ids = new_ids(count, count);
    check_context("%s, %u lookups", source->name, count);
    draw_lookups(source, ROWS, seed, &ids);
    return ids;
}

static struct curve simulate(struct as_ids ids)
{
    struct curve exact = sizes;
    CHECK_OK(simulate_lru(&ids, ROWS, exact.at, SIZES, &err));
    return exact;
}

static struct curve steady_state(const struct id_source *source)
{
    struct curve exact = sizes;
    if (!is_independent(source))
        return simulate(draw(source, 800000, 0));
    draw_steady_state(source, ROWS, exact.at, SIZES);
    return exact;
}

static void count_warning(void *count, const char *message)
{
    *(int *)count += strstr(message, "does not hold this task's trace") != NULL;
}

static struct curve predict_task(const struct as_task *task, int expected_warnings)
{
    int warnings = 0;
    const struct as_observer observer = {.warn = count_warning, .context = &warnings};
    struct as_id_shares shares = {0};
    struct curve c = sizes;
    as_id_shares_start(&shares, task, NULL, &observer);
    CHECK_OK(as_table_miss_rates(&shares, 0, c.at, SIZES, &err));
    as_id_shares_close(&shares);
    CHECK_EQUAL(warnings, expected_warnings);
    for (int i = 0; i < SIZES; i++)
        CHECK(c.at[i].miss_rate >= 0 && c.at[i].miss_rate <= (i > 0 ? c.at[i - 1].miss_rate : 1));
    return c;
}

/* The table has these members, and the task has a trace if there are any features for one. */
static struct curve predict(const char *members, const struct as_ids *features, size_t count,
                            int warnings)
{
    struct as_task task;
    CHECK_OK(
        read_record(FORMAT("{'batch_size':1000,'tables':[{'rows':%d,'dim':8,%s}]}", ROWS, members),
                    &task, NULL));
    task.data_dir = count > 0 ? check_path("") : NULL;
    CHECK_OK(count == 0 || save_trace(task.data_dir, features, count, &err));
    const struct curve c = predict_task(&task, warnings);
    as_task_free(&task);
    return c;
}

static struct curve predict_trace(struct as_ids ids)
{
    return predict("'id':0,'pooling_factor':1", &ids, 1, 0);
}

static struct curve predict_features(int64_t rows, struct as_feature *features, size_t count)
{
    struct as_table table = {.rows = rows, .features = features, .nfeatures = count};
    return predict_task(&(struct as_task){.batch_size = 1, .tables = &table, .ntables = 1}, 0);
}

static struct as_feature bins_of(struct as_ids ids)
{
    struct as_feature feature = {.id = -1};
    CHECK_OK(as_ids_compute_stats(&ids, &feature, &err));
    return feature;
}

static struct curve predict_sampled(struct as_ids ids, uint32_t followed,
                                    const struct as_reuse *bins)
{
    struct as_miss_curve whole;
    struct curve c = sizes;
    CHECK_OK(as_trace_miss_curve(&ids, ROWS, followed, bins, &whole, &err));
    for (int i = 0; i < SIZES; i++)
        c.at[i].miss_rate = as_miss_rate_at(whole.points, whole.count, c.at[i].load_factor);
    return c;
}

/* Skips the caches that a simulation did not fill. */
static void check_within(double points, struct curve predicted, struct curve exact)
{
    for (int i = 0; i < SIZES; i++)
        CHECK_THAT((i > 1 && isnan(exact.at[i].miss_rate)) ||
                       fabs(predicted.at[i].miss_rate - exact.at[i].miss_rate) <= points / 100,
                   "at a load factor of %g the miss rate is %.4f, not %.4f",
                   sizes.at[i].load_factor, predicted.at[i].miss_rate, exact.at[i].miss_rate);
}

static struct curve curve_of(const double rates[SIZES])
{
    struct curve c = sizes;
    for (int i = 0; i < SIZES; i++)
        c.at[i].miss_rate = rates[i];
    return c;
}

static const double uniform_rates[SIZES] = {0.999, 0.99, 0.95, 0.9, 0.7, 0.4, 0.1};

TEST(miss_rate_references_agree_with_a_plain_lru_list_and_each_other)
{
    enum { LINES = ROWS / 1000, COUNT = 8000 };
    const struct as_ids ids = draw(&zipf, COUNT, 1);
    uint32_t list[LINES + 1], held = 0;
    double misses = 0;
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t at = 0;
        while (at < held && list[at] != ids.ids[i])
            at++;
        misses += i >= COUNT / 4 && at == held;
        held += at == held && held < LINES;
        memmove(list + 1, list, at * sizeof *list);
        list[0] = ids.ids[i];
    }
    CHECK_NEAR(simulate(ids).at[0].miss_rate, misses / (0.75 * COUNT), 1e-12);
    check_within(1.5, steady_state(&zipf), simulate(draw(&zipf, 200000, 1)));
}

TEST(given_miss_rates_win_and_are_interpolated)
{
    const struct as_ids ids = draw(&zipf, 1000, 1);
    check_within(1e-9,
                 predict("'id':0,'pooling_factor':1,'miss_rates':[[0.01,0.5],[0.21,0.3],[0.5,0.1]]",
                         &ids, 1, 0),
                 curve_of((double[]){0.95, 0.5, 0.46, 0.41, 0.3 - 0.2 * 9 / 29, 0.08, 0.02}));
    check_within(1e-9,
                 predict("'pooling_factor':1,'miss_rates':[[0,0.2],[0.5,0.4],[1,0.4]]", NULL, 0, 0),
                 curve_of((double[]){0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4}));
}

TEST(miss_rates_without_evidence_are_those_of_uniform_ids)
{
    const struct curve expected = curve_of(uniform_rates);
    const struct as_ids none = new_ids(1000, 0), skewed = draw(&zipf, 1000, 1);
    check_within(1e-6, predict("'pooling_factor':3", NULL, 0, 0), expected);
    check_within(1e-6, predict("'pooling_factor':0", NULL, 0, 0), expected);
    check_within(1e-6,
                 predict("'features':[{'pooling_factor':9},{'pooling_factor':1}]", NULL, 0, 0),
                 expected);
    check_within(1e-6, predict_trace(none), expected);
    check_within(1e-6, predict("'pooling_factor':1", &skewed, 1, 0), expected);
    check_within(1e-6, predict("'id':1,'pooling_factor':1", &skewed, 1, 1), expected);
    skewed.ids[500] = ROWS;
    check_within(1e-6, predict("'id':0,'pooling_factor':1", &skewed, 1, 1), expected);
}

TEST(miss_rates_are_extrapolated_from_a_short_trace_or_its_bins)
{
    const struct id_source sources[] = {
        uniform,
        zipf,
        hot_set,
        {.name = "flat Zipf", .groups = {{.share = 1, .rows = 1, .exponent = 0.6}}},
        {.name = "steep Zipf", .groups = {{.share = 1, .rows = 1, .exponent = 1.3}}},
        {.name = "partly used", .groups = {{.share = 1, .rows = 0.02}}},
    };
    for (const struct id_source *s = sources; s < sources + AS_COUNT(sources); s++) {
        const struct curve exact = steady_state(s);
        const struct as_ids ids = draw(s, 4096, 1);
        struct as_feature feature = bins_of(ids);
        check_within(5, predict_trace(ids), exact);
        check_within(5, predict_features(ROWS, &feature, 1), exact);
    }
}

TEST(miss_rates_follow_bursts_drift_and_the_range_of_the_ids)
{
    const struct id_source sources[] = {
        {.name = "bursts", .groups = {{.share = 1, .rows = 1}}, .burst = 0.5},
        {.name = "drift", .groups = {{.share = 1, .rows = 0.005, .drift = 0.2}}},
        {.name = "first rows", .groups = {{.share = 1, .rows = 0.7}}, .is_ordered = true},
    };
    for (const struct id_source *s = sources; s < sources + AS_COUNT(sources); s++) {
        const struct curve exact = steady_state(s);
        check_within(3, predict_trace(draw(s, 8192, 1)), exact);
    }
}

TEST(miss_rates_of_a_scan_fall_only_once_the_cache_holds_it)
{
    const struct as_ids ids = draw(&uniform, 20000, 1);
    for (uint32_t i = 0; i < ids.count; i++)
        ids.ids[i] = i % 7000;
    check_within(0.5, predict_trace(ids), curve_of((double[]){1, 1, 1, 0, 0, 0, 0}));
    for (uint32_t i = 0; i < ids.count; i++)
        ids.ids[i] = i;
    check_within(1, predict_trace(ids), curve_of((double[]){1, 1, 1, 1, 1, 1, 1}));
}

TEST(miss_rates_survive_sampling_and_use_bins_that_say_more)
{
    const struct id_source wide = {
        .name = "wide hot set",
        .groups = {{.share = 0.7, .rows = 0.15}, {.share = 0.3, .rows = 0.85}}};
    check_within(4, predict_sampled(draw(&zipf, 80000, 1), 10000, NULL), steady_state(&zipf));
    check_within(4, predict_sampled(draw(&hot_set, 80000, 1), 10000, NULL), steady_state(&hot_set));

    struct as_ids ids = draw(&wide, 80000, 1);
    const struct as_reuse bins = as_reuse_fit(bins_of(ids).bins, ROWS, ids.count);
    ids.count = 1000;
    check_within(4, predict_sampled(ids, 10000, &bins), steady_state(&wide));
}

/* Lookups of which `a` supplies `weight` for each of `b`'s. */
static struct as_ids merge(struct as_ids a, struct as_ids b, uint32_t weight)
{
    struct as_ids both = new_ids(1, b.count * (weight + 1));
    for (uint32_t i = 0, from_a = 0; i < both.count; i++)
        both.ids[i] = i % (weight + 1) < weight ? a.ids[from_a++] : b.ids[i - from_a];
    return both;
}

static struct as_ids first_samples(struct as_ids ids, uint32_t samples, uint32_t padded_to)
{
    struct as_ids part = new_ids(padded_to, samples);
    memcpy(part.ids, ids.ids, samples * sizeof *ids.ids);
    for (uint32_t s = 0; s <= padded_to; s++)
        part.offsets[s] = AS_MIN(s, samples);
    return part;
}

TEST(miss_rates_cover_all_features_of_a_table)
{
    const char *const two = "'features':[{'id':0,'pooling_factor':1},{'id':1,'pooling_factor':1}]";
    const struct as_ids a = draw(&hot_set, 200000, 1), b = draw(&hot_set, 200000, 2);
    const struct curve apart = simulate(merge(a, b, 1));
    struct as_ids traced[] = {first_samples(a, 8000, 8000), first_samples(b, 8000, 8000)};
    struct as_feature binned[] = {bins_of(traced[0]), bins_of(traced[1])};
    check_within(3, predict(two, traced, 2, 0), apart);
    check_within(3, predict_features(ROWS, binned, 2), apart);
    check_within(3, predict(two, (struct as_ids[]){traced[0], traced[0]}, 2, 0),
                 simulate(merge(a, a, 1)));

    /* The second feature has a quarter of the batch, whether or not the trace has more of it. */
    const struct as_ids flat = draw(&uniform, 50000, 3);
    const struct curve exact = simulate(merge(a, flat, 4));
    for (uint32_t samples = 1000; samples <= 8000; samples *= 8) {
        traced[1] = first_samples(flat, samples, 8000);
        check_within(
            3,
            predict(FORMAT("'features':[{'id':0,'pooling_factor':1},{'id':1,'pooling_factor':1,"
                           "'batch_size':250,'bins_batch_size':%u}]",
                           samples),
                    traced, 2, 0),
            exact);
    }
}

TEST(miss_rates_fall_and_are_fractions_whatever_the_input)
{
    for (int trial = 0; trial < 400; trial++) {
        const int64_t rows = random_in(1, (int64_t)1 << random_in(0, 40));
        struct as_feature feature = {.id = -1,
                                     .pooling_factor =
                                         ldexp(as_random_real(&rng), (int)random_in(-8, 19)),
                                     .bins_batch_size = random_in(1, 1 << random_in(0, 26))};
        const double share = as_random_real(&rng);
        check_context("trial %d", trial);
        feature.bins[random_in(0, 5)] += share;
        feature.bins[random_in(0, AS_BINS - 1)] += 1 - share;
        predict_features(rows, &feature, 1);

        const struct as_ids ids = new_ids(1, (uint32_t)random_in(1, 1 << random_in(0, 12)));
        const int64_t last = AS_MIN(rows, UINT32_MAX) - 1, bits = random_in(0, 32);
        struct as_miss_curve curve;
        for (uint32_t i = 0; i < ids.count; i++)
            ids.ids[i] = (uint32_t)(random_in(0, last) >> random_in(bits / 2, bits));
        CHECK_OK(as_trace_miss_curve(&ids, rows, (uint32_t)random_in(2, 4096), NULL, &curve, &err));
        for (size_t i = 0; i < curve.count; i++)
            CHECK(curve.points[i].miss_rate >= 0 && curve.points[i].miss_rate <= 1 &&
                  curve.points[i].load_factor > (i > 0 ? curve.points[i - 1].load_factor : 0));
    }
}
