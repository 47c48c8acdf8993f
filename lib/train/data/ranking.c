/* Draws negatives, and computes HR@10 and NDCG@10. */
#include "train/data/ranking.h"

#include "core/random.h"
#include "train/data/source_impl.h"

#include <math.h>

enum { CUTOFF = 10 };

const char *const as_ranking_names[] = {"hr10", "ndcg10", NULL};

size_t as_draw_negatives(const struct as_rating_history *h, uint32_t user,
                         struct as_item_marks *marks, uint32_t negatives[AS_RANKING_DRAWS])
{
    struct as_random random = as_random_stream(user, "rivals");
    const uint32_t mark = user + 1;
    size_t outside = h->items, count = 0;
    for (uint64_t i = h->starts[user]; i < h->starts[user + 1]; i++) {
        outside -= marks[h->trained[i]].trained != mark;
        marks[h->trained[i]].trained = mark;
    }
    for (int drawn = 0; outside > 0 && drawn < AS_RANKING_DRAWS;) {
        const uint32_t item = (uint32_t)as_random_below(&random, h->items);
        if (marks[item].trained == mark)
            continue;
        drawn++;
        if (marks[item].drawn != mark)
            negatives[count++] = item;
        marks[item].drawn = mark;
    }
    return count;
}

void as_ranking_add(struct as_ranking *r, float positive, const float *negatives, size_t count)
{
    int rank = 1;
    r->loss += as_log_loss(positive, true);
    for (size_t i = 0; i < count; i++) {
        r->loss += as_log_loss(negatives[i], false);
        rank += !(negatives[i] < positive);
    }
    if (rank <= CUTOFF && !isnan(positive)) {
        r->hits++;
        r->gain += 1 / log2(rank + 1);
    }
    r->ratings++;
    r->samples += 1 + (int64_t)count;
}

struct as_evaluation as_ranking_evaluation(const struct as_ranking *r)
{
    const double ratings = r->ratings ? (double)r->ratings : NAN;
    return (struct as_evaluation){.loss = r->samples ? r->loss / (double)r->samples : NAN,
                                  .metrics = {r->hits / ratings, r->gain / ratings}};
}
