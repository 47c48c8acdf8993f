/* Generates synthetic DLRM samples. A sample is computed from its number alone. Each id and dense
 * input shifts the logit of a click by a fixed amount, which a model can learn. */
#include "train/data/source_impl.h"

#include "core/json_writer.h"
#include "core/random.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 100000, HELD_OUT = 10000, DENSE_INPUTS = 13 };

struct synthetic_feature {
    uint64_t key;
    struct as_shuffle rows; /* maps a popularity rank to a row */
    uint64_t octaves;       /* floor(log2(rows)) + 1 */
    double mean, spread;    /* of a bag's length */
    double effect; /* on the logit; it decays with the feature's position, to bound the total */
    bool weighted;
};

struct synthetic_clicks {
    struct as_source base;
    struct synthetic_feature *features;
};

/* Draws uniformly from the top 1, 1/2, 1/4 ... of the ranks. The mixture is close to Zipf's law. */
static uint32_t draw_id(const struct synthetic_feature *feature, struct as_random *random)
{
    uint64_t top = feature->rows.count >> as_random_below(random, feature->octaves);
    return (uint32_t)as_shuffle_at(&feature->rows, as_random_below(random, top));
}

/* Returns the bag's contribution to the logit. `ids` and `weights` may be NULL. */
static double draw_bag(const struct synthetic_feature *feature, uint64_t sample, struct as_ids *ids,
                       float *weights)
{
    struct as_random random = {.state = as_hash(feature->key, sample)};
    double exact = feature->mean + feature->spread * (2 * as_random_real(&random) - 1), shift = 0;
    uint32_t length = (uint32_t)exact;
    length += as_random_real(&random) < exact - length;
    for (uint32_t i = 0; i < length; i++) {
        uint32_t id = draw_id(feature, &random);
        float weight = feature->weighted ? (float)(0.5 + as_random_real(&random)) : 1;
        shift += as_mix(feature->key ^ id) & 1 ? weight : -weight;
        if (weights)
            weights[ids->count] = weight;
        if (ids)
            ids->ids[ids->count++] = id;
    }
    if (ids)
        as_ids_end_bag(ids);
    return length > 0 ? feature->effect * shift / sqrt(length) : 0;
}

/* Returns the sample's label, and appends the sample if there is a batch. */
static bool draw_sample(const struct synthetic_clicks *clicks, uint64_t sample,
                        struct as_batch *batch)
{
    struct as_random random = as_random_stream(sample, "planted clicks");
    double logit = -1;
    for (size_t i = 0; i < DENSE_INPUTS; i++) {
        float number = (float)(2 * as_random_real(&random));
        logit += (i % 2 ? -1.5 : 1.5) * (number - 1) / (1 + (double)i / 2);
        if (batch)
            batch->dense_inputs[(size_t)batch->samples * DENSE_INPUTS + i] = number;
    }
    for (size_t f = 0; f < clicks->base.nfeatures; f++)
        logit += batch ? draw_bag(&clicks->features[f], sample, &batch->features[f],
                                  batch->id_weights[f])
                       : draw_bag(&clicks->features[f], sample, NULL, NULL);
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
        draw_sample((struct synthetic_clicks *)source, as_shuffle_at(&order, (uint64_t)s), batch);
    return true;
}

static bool held_out(struct as_source *source, struct as_range range, struct as_batch *batch,
                     struct as_error *err)
{
    (void)err;
    for (int64_t s = range.first; s < range.end; s++)
        draw_sample((struct synthetic_clicks *)source, (uint64_t)(SAMPLES + s), batch);
    return true;
}

static bool evaluate(struct as_source *source, const float *logits,
                     struct as_evaluation *evaluation, struct as_error *err)
{
    char labels[HELD_OUT];
    for (uint64_t s = 0; s < HELD_OUT; s++)
        labels[s] = (char)draw_sample((struct synthetic_clicks *)source, SAMPLES + s, NULL);
    return as_evaluate_auc(logits, labels, HELD_OUT, evaluation, err);
}

static int64_t max_ids(const struct as_source *source, size_t feature, int64_t samples)
{
    const struct synthetic_feature *f =
        &((const struct synthetic_clicks *)source)->features[feature];
    return samples * (int64_t)ceil(f->mean + f->spread);
}

/* Synthetic ids are already row numbers, so there is no mapping to save. */
static bool save(struct as_source *source, const char *folder, struct as_error *err)
{
    (void)source, (void)folder, (void)err;
    return true;
}

static void close_source(struct as_source *source)
{
    free(((struct synthetic_clicks *)source)->features);
    free(source);
}

static bool set_default_tables(struct as_source *source, const struct as_source_options *options,
                               struct as_error *err)
{
    static const struct {
        const char *name;
        int64_t rows;
        double pooling_factor;
    } defaults[] = {
        {"category", 50, 1},  {"site", 1000, 1},  {"tags", 500, 3},     {"item", 5000, 1},
        {"query", 2000, 0.7}, {"user", 10000, 1}, {"history", 5000, 8}, {"device", 10, 1},
    };
    struct as_feature features[AS_COUNT(defaults)];
    struct as_table *tables;
    if (!AS_NEW(tables, AS_COUNT(defaults), err))
        return false;
    for (size_t t = 0; t < AS_COUNT(defaults); t++) {
        features[t] = (struct as_feature){.name = defaults[t].name,
                                          .pooling_factor = defaults[t].pooling_factor};
        tables[t] = (struct as_table){
            .name = defaults[t].name,
            .rows =
                options->max_rows ? AS_MIN(defaults[t].rows, options->max_rows) : defaults[t].rows,
            .dim = options->dim ? options->dim : AS_DEFAULT_DIM,
            .features = &features[t],
            .nfeatures = 1,
        };
    }
    bool ok = as_source_set_tables(source, tables, AS_COUNT(defaults), err);
    free(tables);
    return ok;
}

static struct synthetic_feature make_feature(size_t position, const struct as_table *table,
                                             double mean)
{
    const uint64_t key = as_random_stream(position, "planted feature").state,
                   rows = (uint64_t)AS_MAX(table->rows, 1);
    return (struct synthetic_feature){
        .key = key,
        .rows = as_shuffle_make(rows, key),
        .octaves = (uint64_t)(64 - __builtin_clzll(rows)),
        .mean = mean,
        .spread = mean > 1 ? fmin(mean, 2 + mean / 4) : 0,
        .effect = 1.2 / (1 + (double)position / 3),
        .weighted = table->weighted,
    };
}

static bool make_features(struct synthetic_clicks *clicks, struct as_error *err)
{
    const struct as_task *task = &clicks->base.task;
    size_t position = 0;
    uint64_t hash = as_hash_string(0, "planted clicks");
    if (!AS_NEW(clicks->features, clicks->base.nfeatures, err))
        return false;
    for (const struct as_table *t = task->tables; t < task->tables + task->ntables; t++) {
        for (size_t f = 0; f < t->nfeatures; f++, position++) {
            clicks->features[position] = make_feature(position, t, t->features[f].pooling_factor);
            hash = as_hash(as_hash(hash, (uint64_t)t->rows), t->weighted);
            hash = as_hash_real(hash, t->features[f].pooling_factor);
        }
    }
    clicks->base.fingerprint = hash;
    return true;
}

struct as_source *as_synthetic_clicks_open(const struct as_source_options *options,
                                           const struct as_observer *observer, struct as_error *err)
{
    static const struct as_source_ops ops = {.close = close_source,
                                             .train = train,
                                             .held_out = held_out,
                                             .evaluate = evaluate,
                                             .max_ids = max_ids,
                                             .save = save};
    const struct as_task *fixed_task = options->fixed_task;
    char path[PATH_MAX];
    struct synthetic_clicks *clicks;
    if (!AS_NEW(clicks, 1, err))
        return NULL;
    clicks->base = (struct as_source){
        .ops = &ops,
        .ndense = DENSE_INPUTS,
        .samples = SAMPLES,
        .held_out = HELD_OUT,
        .metric_names = as_auc_names,
        .is_synthetic = true,
        .pending_bytes = AS_AUC_BYTES * HELD_OUT,
    };
    as_saved_mapping_applies(options, AS_CLICKS_MAPPING_FILE, path, observer);
    bool ok = fixed_task ? as_source_set_tables(&clicks->base, fixed_task->tables,
                                                fixed_task->ntables, err)
                         : set_default_tables(&clicks->base, options, err);
    as_json_put_int(&clicks->base.summary, "columns", (int64_t)clicks->base.nfeatures);
    as_json_put_int(&clicks->base.summary, "dense_columns", DENSE_INPUTS);
    if (ok && make_features(clicks, err) && as_strbuf_ok(&clicks->base.summary, err))
        return &clicks->base;
    as_source_close(&clicks->base);
    return NULL;
}
