/* Synthetic clicks. A sample is computed from its number alone. Each of its ids and dense inputs
 * pushes the odds of a click up or down by a fixed amount, which a model can learn. */
#include "train/data/source_impl.h"

#include "core/emit.h"
#include "core/random.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 100000, HELD_OUT = 10000, NUMBERS = 13 };

struct feature {
    uint64_t key;
    struct as_shuffle rows; /* from ranks of popularity */
    uint64_t octaves;       /* how often the rows can be halved, plus 1 */
    double mean, spread;    /* of a bag's length */
    double sway; /* over the odds; it falls with position, so that their sum is bounded */
    bool weighted;
};

struct planted {
    struct as_source base;
    struct feature *features;
};

/* Uniform over the first 1, 1/2, 1/4 ... of the ranks, which together is close to Zipf's law. */
static uint32_t draw_id(const struct feature *feature, struct as_random *random)
{
    uint64_t among = feature->rows.count >> as_random_below(random, feature->octaves);
    return (uint32_t)as_shuffle_at(&feature->rows, as_random_below(random, among));
}

/* Returns the bag's push on the odds. `ids` and `weights` may be NULL. */
static double draw_bag(const struct feature *feature, uint64_t sample, struct as_ids *ids,
                       float *weights)
{
    struct as_random random = {as_hash(feature->key, sample)};
    double exact = feature->mean + feature->spread * (2 * as_random_real(&random) - 1), push = 0;
    uint32_t length = (uint32_t)exact;
    length += as_random_real(&random) < exact - length;
    for (uint32_t i = 0; i < length; i++) {
        uint32_t id = draw_id(feature, &random);
        float weight = feature->weighted ? (float)(0.5 + as_random_real(&random)) : 1;
        push += as_mix(feature->key ^ id) & 1 ? weight : -weight;
        if (weights)
            weights[ids->count] = weight;
        if (ids)
            ids->ids[ids->count++] = id;
    }
    if (ids)
        as_ids_end_bag(ids);
    return length > 0 ? feature->sway * push / sqrt(length) : 0;
}

/* Returns the sample's label, and appends the sample if there is a batch. */
static bool draw_sample(const struct planted *p, uint64_t sample, struct as_batch *batch)
{
    struct as_random random = as_random_stream(sample, "planted clicks");
    double logit = -1;
    for (size_t i = 0; i < NUMBERS; i++) {
        float number = (float)(2 * as_random_real(&random));
        logit += (i % 2 ? -1.5 : 1.5) * (number - 1) / (1 + (double)i / 2);
        if (batch)
            batch->numbers[(size_t)batch->samples * NUMBERS + i] = number;
    }
    for (size_t f = 0; f < p->base.nfeatures; f++)
        logit += batch
                     ? draw_bag(&p->features[f], sample, &batch->features[f], batch->id_weights[f])
                     : draw_bag(&p->features[f], sample, NULL, NULL);
    bool label = as_random_real(&random) * (1 + exp(-logit)) < 1;
    if (batch)
        batch->labels[batch->samples++] = label;
    return label;
}

static bool train(struct as_source *source, struct as_epoch epoch, struct as_range range,
                  struct as_batch *batch, struct as_error *err)
{
    struct as_shuffle order =
        as_shuffle_make(SAMPLES, as_hash(epoch.order_seed, (uint64_t)epoch.number));
    (void)err;
    for (int64_t s = range.first; s < range.end; s++)
        draw_sample((struct planted *)source, as_shuffle_at(&order, (uint64_t)s), batch);
    return true;
}

static bool held_out(struct as_source *source, struct as_range range, struct as_batch *batch,
                     struct as_error *err)
{
    (void)err;
    for (int64_t s = range.first; s < range.end; s++)
        draw_sample((struct planted *)source, (uint64_t)(SAMPLES + s), batch);
    return true;
}

static bool judge(struct as_source *source, const float *logits, struct as_evaluation *verdict,
                  struct as_error *err)
{
    char labels[HELD_OUT];
    for (uint64_t s = 0; s < HELD_OUT; s++)
        labels[s] = (char)draw_sample((struct planted *)source, SAMPLES + s, NULL);
    return as_evaluate_auc(logits, labels, HELD_OUT, verdict, err);
}

static int64_t most_ids(const struct as_source *source, size_t feature, int64_t samples)
{
    const struct feature *f = &((const struct planted *)source)->features[feature];
    return samples * (int64_t)ceil(f->mean + f->spread);
}

/* Its ids are rows already. */
static bool save(struct as_source *source, const char *folder, struct as_error *err)
{
    (void)source, (void)folder, (void)err;
    return true;
}

static void close_source(struct as_source *source)
{
    free(((struct planted *)source)->features);
    free(source);
}

static bool set_own_tables(struct as_source *source, const struct as_source_options *options,
                           struct as_error *err)
{
    static const struct {
        const char *name;
        int64_t rows;
        double pooling_factor;
    } own[] = {
        {"category", 50, 1},  {"site", 1000, 1},  {"tags", 500, 3},     {"item", 5000, 1},
        {"query", 2000, 0.7}, {"user", 10000, 1}, {"history", 5000, 8}, {"device", 10, 1},
    };
    struct as_feature features[AS_COUNT(own)];
    struct as_table *tables;
    if (!AS_NEW(tables, AS_COUNT(own), err))
        return false;
    for (size_t t = 0; t < AS_COUNT(own); t++) {
        features[t] = (struct as_feature){own[t].name, .pooling_factor = own[t].pooling_factor};
        tables[t] = (struct as_table){
            .name = own[t].name,
            .rows = options->max_rows ? AS_MIN(own[t].rows, options->max_rows) : own[t].rows,
            .dim = options->dim ? options->dim : AS_DEFAULT_DIM,
            .features = &features[t],
            .nfeatures = 1,
        };
    }
    bool ok = as_source_set_tables(source, tables, AS_COUNT(own), err);
    free(tables);
    return ok;
}

static struct feature plant(size_t position, const struct as_table *table, double mean)
{
    const uint64_t key = as_random_stream(position, "planted feature").state,
                   rows = (uint64_t)AS_MAX(table->rows, 1);
    return (struct feature){
        .key = key,
        .rows = as_shuffle_make(rows, key),
        .octaves = (uint64_t)(64 - __builtin_clzll(rows)),
        .mean = mean,
        .spread = mean > 1 ? fmin(mean, 2 + mean / 4) : 0,
        .sway = 1.2 / (1 + (double)position / 3),
        .weighted = table->weighted,
    };
}

static bool plant_features(struct planted *p, struct as_error *err)
{
    const struct as_task *task = &p->base.task;
    size_t position = 0;
    uint64_t hash = as_hash_string(0, "planted clicks");
    if (!AS_NEW(p->features, p->base.nfeatures, err))
        return false;
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
        for (size_t f = 0; f < t->nfeatures; f++, position++) {
            p->features[position] = plant(position, t, t->features[f].pooling_factor);
            hash = as_hash(as_hash(hash, (uint64_t)t->rows), t->weighted);
            hash = as_hash_real(hash, t->features[f].pooling_factor);
        }
    }
    p->base.fingerprint = hash;
    return true;
}

struct as_source *as_synthetic_clicks_open(const struct as_source_options *options,
                                         const struct as_observer *observer, struct as_error *err)
{
    static const struct as_source_ops ops = {close_source, train, held_out, judge, most_ids, save};
    const struct as_task *wanted = options->wanted;
    char path[PATH_MAX];
    struct planted *p;
    if (!AS_NEW(p, 1, err))
        return NULL;
    p->base = (struct as_source){
        .ops = &ops,
        .nnumbers = NUMBERS,
        .samples = SAMPLES,
        .held_out = HELD_OUT,
        .metric_names = as_auc_names,
        .is_synthetic = true,
        .bytes_to_come = AS_AUC_BYTES * HELD_OUT,
    };
    as_saved_mapping_applies(options, AS_CLICKS_MAPPING_FILE, path, observer);
    bool ok = wanted ? as_source_set_tables(&p->base, wanted->tables, wanted->ntables, err)
                     : set_own_tables(&p->base, options, err);
    as_emit_int(&p->base.facts, "columns", (int64_t)p->base.nfeatures);
    as_emit_int(&p->base.facts, "dense_columns", NUMBERS);
    if (ok && plant_features(p, err) && as_text_ok(&p->base.facts, err))
        return &p->base;
    as_source_close(&p->base);
    return NULL;
}
