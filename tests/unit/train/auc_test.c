/* The AUC of more samples than its buffer holds. */
#include "tests/unit/train/source_fixture.h"
#include "train/data/auc.h"
#include "train/data/source_impl.h"

#include <math.h>

/* With a buffer of 128, these counts take no merge, one, and two in a row. */
TEST(auc_is_the_same_through_scratch_files)
{
    static const int64_t counts[] = {128, 129, 1000, 128 * 64, 128 * 64 + 1, 20000};
    static const float specials[] = {0.0F, -0.0F, INFINITY, -INFINITY, NAN};
    for (const int64_t *count = counts; count < counts + AS_COUNT(counts); count++) {
        float *logits = check_alloc((size_t)*count, sizeof *logits);
        char *labels = check_alloc((size_t)*count, 1);
        struct as_evaluation whole, merged;
        struct as_auc auc;
        CHECK_OK(as_auc_init(&auc, 128, check_path("."), &err));
        for (int64_t i = 0; i < *count; i++) {
            labels[i] = (char)random_in(0, 1);
            logits[i] = i % 50 ? (float)(random_in(-300, 300) + 100 * labels[i]) / 64
                               : specials[random_in(0, 4)];
            CHECK_OK(as_auc_add(&auc, logits[i], labels[i], &err));
        }
        CHECK_OK(as_auc_finish(&auc, &merged, &err));
        as_auc_free(&auc);
        CHECK_OK(as_evaluate_auc(logits, labels, *count, &whole, &err));
        CHECK(whole.metrics[0] > 0.5 && merged.metrics[0] == whole.metrics[0]);
    }
}

TEST(logits_keep_their_order_as_integers)
{
    static const float rising[] = {-INFINITY, -3, -1e-40F, 0, 1e-40F, 1, 1.0000001F, INFINITY};
    for (size_t i = 0; i < AS_COUNT(rising); i++) {
        CHECK(as_logit_order(rising[i]) > as_logit_order(i > 0 ? rising[i - 1] : NAN));
        CHECK(as_logit_of_order(as_logit_order(rising[i])) == rising[i]);
    }
    CHECK(as_logit_order(-0.0F) == as_logit_order(0));
}
