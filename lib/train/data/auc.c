/* Computes the log loss, and the area under the ROC curve by an external merge sort. */
#include "train/data/auc.h"

#include "core/heap.h"
#include "core/sort.h"
#include "train/data/source_impl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FAN_IN = 64 }; /* runs in one merge */

const char *const as_auc_names[] = {"auc", NULL};

double as_log_loss(float logit, bool label)
{
    double margin = label ? -logit : logit;
    return isnan(logit) ? INFINITY : fmax(margin, 0) + log1p(exp(-fabs(margin)));
}

uint32_t as_logit_order(float logit)
{
    uint32_t bits;
    logit += 0.0F; /* -0 ties with 0 */
    memcpy(&bits, &logit, sizeof bits);
    return isnan(logit) ? 0 : bits >> 31 ? ~bits : bits | 1U << 31;
}

float as_logit_of_order(uint32_t order)
{
    const uint32_t bits = order >> 31 ? order ^ 1U << 31 : ~order;
    float logit;
    memcpy(&logit, &bits, sizeof logit);
    return logit;
}

bool as_auc_init(struct as_auc *auc, size_t capacity, const char *folder, struct as_error *err)
{
    *auc = (struct as_auc){.folder = folder, .capacity = capacity};
    return AS_NEW(auc->keys, capacity, err);
}

void as_auc_free(struct as_auc *auc)
{
    free(auc->keys);
    as_file_discard(&auc->runs);
}

/* The AUC is the fraction of (positive, negative) pairs in which the positive scores higher. Among
 * equal scores the negatives come first. */
static void count_pairs(struct as_auc *auc, uint64_t key)
{
    if (key >> 1 != auc->score)
        auc->tied_negatives = 0;
    auc->score = key >> 1;
    if (key & 1) {
        auc->half_wins += (double)(2 * auc->negatives - auc->tied_negatives);
    } else {
        auc->negatives++;
        auc->tied_negatives++;
    }
}

/* Empties the buffer, whose keys are sorted, into a file or else into the count of pairs. */
static bool drain(struct as_auc *auc, struct as_file *to, struct as_error *err)
{
    const size_t count = auc->count;
    auc->count = 0;
    for (size_t i = 0; !to && i < count; i++)
        count_pairs(auc, auc->keys[i]);
    return !to || ((to->is_open || as_file_scratch(to, auc->folder, err)) &&
                   as_file_write(to, auc->keys, count * sizeof *auc->keys, err));
}

bool as_auc_add(struct as_auc *auc, float logit, bool label, struct as_error *err)
{
    if (auc->count == auc->capacity) {
        as_sort_u64(auc->keys, auc->count);
        if (!drain(auc, &auc->runs, err))
            return false;
    }
    const uint32_t order = isnan(logit) && !label ? UINT32_MAX : as_logit_order(logit);
    auc->keys[auc->count++] = (uint64_t)order << 1 | label;
    auc->samples++;
    auc->loss += as_log_loss(logit, label);
    return true;
}

/* Merges up to FAN_IN runs of `length` keys, from key `first` on. The buffer's first half collects
 * the output, and its second half has a block for each run. */
static bool merge(struct as_auc *auc, int64_t first, int64_t length, struct as_file *to,
                  struct as_error *err)
{
    const int64_t block = (int64_t)auc->capacity / 2 / FAN_IN, size = sizeof *auc->keys;
    int64_t taken[FAN_IN] = {0};
    uint64_t heap[FAN_IN];
    size_t live = 0;
    for (int64_t started = 0, run; started < FAN_IN || live > 0;) {
        if (started < FAN_IN) {
            run = started++;
        } else {
            const uint64_t least = as_heap_pop(heap, --live);
            auc->keys[auc->count++] = least / FAN_IN;
            run = (int64_t)(least % FAN_IN);
        }
        if (auc->count == auc->capacity / 2 && !drain(auc, to, err))
            return false;
        const int64_t next = first + run * length + taken[run],
                      left = AS_MIN(length - taken[run], auc->samples - next);
        uint64_t *keys = auc->keys + auc->capacity / 2 + run * block;
        if (left <= 0)
            continue;
        if (taken[run] % block == 0 &&
            !as_read_at(auc->runs.fd, next * size, keys, (size_t)(AS_MIN(left, block) * size), err))
            return as_fail_at(err, "%s", auc->runs.path);
        as_heap_push(heap, live++, keys[taken[run]++ % block] * FAN_IN + (uint64_t)run);
    }
    return drain(auc, to, err);
}

static bool merge_runs(struct as_auc *auc, struct as_error *err)
{
    int64_t length = (int64_t)auc->capacity;
    bool ok = true;
    for (; ok && length * FAN_IN < auc->samples; length *= FAN_IN) {
        struct as_file longer = {0};
        for (int64_t first = 0; ok && first < auc->samples; first += length * FAN_IN)
            ok = merge(auc, first, length, &longer, err);
        as_file_discard(&auc->runs);
        auc->runs = longer;
    }
    return ok && merge(auc, 0, length, NULL, err);
}

bool as_auc_finish(struct as_auc *auc, struct as_evaluation *evaluation, struct as_error *err)
{
    struct as_file *runs = auc->runs.is_open ? &auc->runs : NULL;
    as_sort_u64(auc->keys, auc->count);
    if (!drain(auc, runs, err) || (runs && !merge_runs(auc, err)))
        return false;
    const double pairs = (double)auc->negatives * (double)(auc->samples - auc->negatives);
    *evaluation =
        (struct as_evaluation){.loss = auc->samples ? auc->loss / (double)auc->samples : NAN,
                               .metrics = {pairs > 0 ? auc->half_wins / (2 * pairs) : NAN, NAN}};
    return true;
}

bool as_evaluate_auc(const float *logits, const char *labels, int64_t count,
                     struct as_evaluation *evaluation, struct as_error *err)
{
    struct as_auc auc;
    bool ok = as_auc_init(&auc, (size_t)count, NULL, err);
    for (int64_t i = 0; ok && i < count; i++)
        ok = as_auc_add(&auc, logits[i], labels[i], err);
    ok = ok && as_auc_finish(&auc, evaluation, err);
    as_auc_free(&auc);
    return ok;
}
