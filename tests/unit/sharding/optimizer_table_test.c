/* Tests the table of optimizers against values worked out by hand. */
#include "sharding/export/torchrec.h"
#include "sharding/measure/support.h"
#include "sharding/plan/memory.h"
#include "tests/unit/sharding/fixtures.h"

/* For a row of 24 fp16 weights, which take 48 bytes. A float of state takes 4. */
static const struct expected_optimizer {
    const char *name;
    int64_t first_moments, second_moments, row_bytes;
    bool has_kernel, uses_betas, uses_epsilon;
} expected[] = {
    [AS_SGD] = {.name = "sgd", .row_bytes = 48, .has_kernel = true},
    [AS_ROWWISE_ADAGRAD] = {.name = "rowwise_adagrad",
                            .second_moments = 1,
                            .row_bytes = 52,
                            .has_kernel = true,
                            .uses_epsilon = true},
    [AS_ADAM] = {.name = "adam",
                 .first_moments = 24,
                 .second_moments = 24,
                 .row_bytes = 240,
                 .has_kernel = true,
                 .uses_betas = true,
                 .uses_epsilon = true},
    [AS_ADAGRAD] = {.name = "adagrad",
                    .second_moments = 24,
                    .row_bytes = 144,
                    .has_kernel = true,
                    .uses_epsilon = true},
    {.name = "lars_sgd", .first_moments = 24, .row_bytes = 144},
    {.name = "lamb", .first_moments = 24, .second_moments = 24, .row_bytes = 240},
    {.name = "partial_rowwise_adam", .first_moments = 24, .second_moments = 1, .row_bytes = 148},
    {.name = "partial_rowwise_lamb", .first_moments = 24, .second_moments = 1, .row_bytes = 148},
    {.name = "ensemble_rowwise_adagrad",
     .first_moments = 24,
     .second_moments = 1,
     .row_bytes = 148},
    {.name = "emainplace_rowwise_adagrad", .second_moments = 1, .row_bytes = 52},
    {.name = "none", .row_bytes = 48},
};

static bool read_task(const char *optimizer_json, struct as_task *task)
{
    return read_record(FORMAT("{'dtype':'fp16','optimizer':%s,"
                              "'tables':[{'rows':10,'dim':24,'pooling_factor':1}]}",
                              optimizer_json),
                       task, NULL);
}

TEST(every_optimizer_has_its_name_state_and_settings)
{
    CHECK(AS_COUNT(as_optimizers) == AS_COUNT(expected));
    CHECK(as_optimizer_names[AS_COUNT(expected)] == NULL);
    for (unsigned i = 0; i < AS_COUNT(expected); i++) {
        const struct expected_optimizer *e = &expected[i];
        struct as_task task;
        check_context("%s", e->name);
        CHECK_EQUAL(as_optimizer_has_kernel(i), e->has_kernel);
        CHECK_TEXT(as_optimizer_names[i], e->name);
        CHECK_EQUAL(as_first_moments(i, 24), e->first_moments);
        CHECK_EQUAL(as_second_moments(i, 24), e->second_moments);
        CHECK_EQUAL(as_optimizers[i].uses_betas, e->uses_betas);
        CHECK_EQUAL(as_optimizers[i].uses_epsilon, e->uses_epsilon);

        CHECK_OK(read_task(FORMAT("'%s'", e->name), &task));
        CHECK_EQUAL(task.tables->optimizer, i);
        CHECK_EQUAL(as_row_bytes(task.tables, 24), e->row_bytes);
        if (e->has_kernel)
            CHECK_OK(as_task_check_timeable(&task, NULL, &err));
        else
            CHECK_FAILS(as_task_check_timeable(&task, NULL, &err),
                        FORMAT("its optimizer is %s,", e->name));
        as_task_free(&task);
    }
}

TEST(an_unknown_or_missing_optimizer_is_refused_with_the_known_ones)
{
    struct as_task task;
    CHECK_FAILS(read_task("'shampoo'", &task),
                "\"shampoo\"; it must be sgd, rowwise_adagrad, adam, adagrad, lars_sgd, ");
    CHECK_OK(read_task("null", &task));
    CHECK_FAILS(as_torchrec_check_optimizers(&task, &err),
                "(sgd, rowwise_adagrad, adam, adagrad, ");
    as_task_free(&task);
}
