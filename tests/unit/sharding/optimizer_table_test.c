/* Tests the table of optimizers against values worked out by hand. */
#include "sharding/export/torchrec.h"
#include "sharding/plan/memory.h"
#include "tests/unit/sharding/fixtures.h"

/* For a row of 24 fp16 weights, which take 48 bytes. A float of state takes 4. */
static const struct expected_optimizer {
    const char *name;
    enum as_optimizer optimizer;
    int64_t first_moments, second_moments, row_bytes;
    bool uses_betas, uses_epsilon;
} expected[] = {
    {.name = "sgd", .optimizer = AS_SGD, .row_bytes = 48},
    {.name = "rowwise_adagrad",
     .optimizer = AS_ROWWISE_ADAGRAD,
     .second_moments = 1,
     .row_bytes = 52,
     .uses_epsilon = true},
    {.name = "adam",
     .optimizer = AS_ADAM,
     .first_moments = 24,
     .second_moments = 24,
     .row_bytes = 240,
     .uses_betas = true,
     .uses_epsilon = true},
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
    for (size_t i = 0; i < AS_COUNT(expected); i++) {
        const struct expected_optimizer *e = &expected[i];
        struct as_task task;
        check_context("%s", e->name);
        CHECK_EQUAL(e->optimizer, i);
        CHECK_TEXT(as_optimizer_names[e->optimizer], e->name);
        CHECK_EQUAL(as_first_moments(e->optimizer, 24), e->first_moments);
        CHECK_EQUAL(as_second_moments(e->optimizer, 24), e->second_moments);
        CHECK_EQUAL(as_optimizers[e->optimizer].uses_betas, e->uses_betas);
        CHECK_EQUAL(as_optimizers[e->optimizer].uses_epsilon, e->uses_epsilon);

        CHECK_OK(read_task(FORMAT("'%s'", e->name), &task));
        CHECK_EQUAL(task.tables->optimizer, e->optimizer);
        CHECK_EQUAL(as_row_bytes(task.tables, 24), e->row_bytes);
        as_task_free(&task);
    }
}

TEST(an_unknown_or_missing_optimizer_is_refused_with_the_known_ones)
{
    struct as_task task;
    CHECK_FAILS(read_task("'shampoo'", &task),
                "\"shampoo\"; it must be sgd, rowwise_adagrad or adam");
    CHECK_OK(read_task("null", &task));
    CHECK_FAILS(as_torchrec_check_optimizers(&task, &err), "(sgd, rowwise_adagrad or adam)");
    as_task_free(&task);
}
