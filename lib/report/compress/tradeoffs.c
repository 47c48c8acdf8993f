/* Compares training runs under different gradient compressions. */
#include "report/compress/compress.h"

#include "report/render/numbers.h"
#include "report/train/train.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS_SHOWN = 10 };

bool as_any_compressed(const struct as_run_list *runs)
{
    for (size_t i = 0; i < runs->count; i++)
        if (*runs->items[i].setup.compression)
            return true;
    return false;
}

/* The runs that share a model and a dataset. */
struct run_group {
    const struct as_run **runs;
    size_t count;
    const struct as_run *dense; /* the first uncompressed run, or NULL */
};

static bool same_model_and_data(const struct as_run_setup *a, const struct as_run_setup *b)
{
    if (a->is_dry_run || b->is_dry_run)
        return false;
    const bool same_model = strcmp(a->model, b->model) == 0 && a->parameters == b->parameters;
    const bool same_data = strcmp(a->source, b->source) == 0 && strcmp(a->data, b->data) == 0 &&
                           a->samples == b->samples;
    return same_model && same_data;
}

static bool same_ranks_and_batch(const struct as_run_setup *a, const struct as_run_setup *b)
{
    return a->ranks == b->ranks && a->batch == b->batch;
}

/* Quality is the first evaluation metric that any run has, or else the held-out loss, or else the
 * training loss. */
static enum as_run_metric choose_quality_metric(const struct run_group *group)
{
    enum as_run_metric loss = AS_METRIC_LOSS;
    for (enum as_run_metric s = 0; s < AS_RUN_METRICS; s++) {
        for (size_t i = 0; i < group->count; i++) {
            if (as_run_metrics[s].best_key && !isnan(as_run_best(group->runs[i], s)))
                return s;
            if (s == AS_METRIC_VALID_LOSS && !isnan(as_run_final(group->runs[i], s)))
                loss = s;
        }
    }
    return loss;
}

static double quality(const struct as_run *run, enum as_run_metric metric)
{
    return !run                              ? NAN
           : as_run_metrics[metric].best_key ? as_run_best(run, metric)
                                             : as_run_final(run, metric);
}

static void note_differences(const struct run_group *group, struct as_strbuf *out)
{
    const struct as_run *first = group->runs[0];
    bool are_alike = true;
    for (size_t i = 1; i < group->count; i++)
        are_alike &= same_ranks_and_batch(&first->setup, &group->runs[i]->setup) &&
                     as_run_last_iteration(first) == as_run_last_iteration(group->runs[i]);
    if (!are_alike)
        as_strbuf_puts(out, "These runs differ in their ranks, batch size or iterations, and not "
                            "only in compression.\n");
}

static void add_qualities(const struct run_group *group, struct as_document doc)
{
    const enum as_run_metric metric = choose_quality_metric(group);
    char name[32];
    snprintf(name, sizeof name, "%s %s", as_run_metrics[metric].best_key ? "best" : "last",
             as_run_metrics[metric].name);
    struct as_scatter scatter = {.name = name, .dense = quality(group->dense, metric)};
    struct as_grid grid = {0};
    struct as_strbuf text = {0};
    as_grid_add(&grid, "run");
    as_grid_add(&grid, "relative volume");
    as_grid_add(&grid, name);
    if (group->dense)
        as_grid_add(&grid, "against dense");
    as_grid_end_headings(&grid);
    for (size_t i = 0; i < group->count; i++) {
        const struct as_run *run = group->runs[i];
        as_grid_add(&grid, run->label);
        as_grid_add(&grid, as_format_ratio(as_run_volume(run)).text);
        as_grid_add(&grid, as_format_precise(quality(run, metric)).text);
        if (group->dense)
            as_grid_add(&grid, as_format_signed(
                                   run == group->dense ? NAN : quality(run, metric) - scatter.dense)
                                   .text);
        as_scatter_add(&scatter, run->label, as_run_volume(run), quality(run, metric));
    }
    as_document_scatter(doc, &scatter);
    as_document_grid(doc, &grid);
    note_differences(group, &text);
    as_document_notes(doc, &text);
}

/* The speed-up over the first dense run with the same ranks, batch size, hardware and kind of
 * timing. */
static double speedup_of(const struct run_group *group, const struct as_run *run)
{
    const double seconds = as_compression_mean(&run->compression_log.steps, AS_TIME_STEP);
    for (size_t i = 0; i < group->count; i++) {
        const struct as_run *dense = group->runs[i];
        if (!dense->setup.is_dense ||
            dense->compression_log.steps.timing != run->compression_log.steps.timing)
            continue;
        if (same_ranks_and_batch(&dense->setup, &run->setup) &&
            strcmp(dense->setup.hardware, run->setup.hardware) == 0)
            return seconds >= 1e-9
                       ? as_compression_mean(&dense->compression_log.steps, AS_TIME_STEP) / seconds
                       : NAN;
    }
    return NAN;
}

static void add_steps(const struct run_group *group, enum as_timing_kind timing,
                      struct as_document doc)
{
    static const char *const headings[] = {
        "step ms",        "exchange ms",         "of it, coding ms",
        "computation ms", "speed-up over dense", NULL};
    struct as_grid grid = {0};
    for (size_t i = 0; i < group->count; i++) {
        const struct as_run *run = group->runs[i];
        if (run->compression_log.steps.timing != timing)
            continue;
        if (grid.count == 0) {
            as_grid_add_pair(&grid, as_timing_names[timing], "means");
            as_grid_add_all(&grid, headings);
            as_grid_end_headings(&grid);
        }
        as_grid_add(&grid, run->label);
        for (int part = 0; part < AS_TIME_PARTS; part++)
            as_grid_add(&grid, as_format_brief(
                                   1000 * as_compression_mean(&run->compression_log.steps, part))
                                   .text);
        as_grid_add(&grid, as_format_brief(speedup_of(group, run)).text);
    }
    as_document_grid(doc, &grid);
}

static void add_codec_headings(const char *what, enum as_timing_kind timing, struct as_grid *grid)
{
    static const char *const headings[] = {"elements", "kept", "index volume", "value volume",
                                           NULL};
    as_grid_add(grid, what);
    as_grid_add_all(grid, headings);
    as_grid_add_pair(grid, as_timing_names[timing], "encode ms");
    as_grid_add(grid, "decode ms");
    as_grid_end_headings(grid);
}

/* One row for several tensors: volumes are averaged with the element counts as weights, and all
 * else is summed. */
static void add_codec_row(const char *label, const struct as_codec_stats *tensors, size_t count,
                          struct as_grid *grid)
{
    double elements = 0, sums[AS_CODEC_METRICS] = {0};
    for (const struct as_codec_stats *t = tensors; t < tensors + count; t++) {
        elements += (double)t->elements;
        for (int f = 0; f < AS_CODEC_METRICS; f++) {
            const bool is_volume = f == AS_CODEC_INDEX_VOLUME || f == AS_CODEC_VALUE_VOLUME;
            sums[f] += as_compression_mean(&t->sums, f) * (is_volume ? (double)t->elements : 1);
        }
    }
    as_grid_add(grid, label);
    as_grid_add(grid, as_real(elements).text);
    as_grid_add(grid, isnan(sums[AS_CODEC_KEPT]) ? "-" : as_real(round(sums[AS_CODEC_KEPT])).text);
    as_grid_add(grid, as_format_ratio(sums[AS_CODEC_INDEX_VOLUME] / elements).text);
    as_grid_add(grid, as_format_ratio(sums[AS_CODEC_VALUE_VOLUME] / elements).text);
    as_grid_add(grid, as_format_brief(sums[AS_CODEC_ENCODE_MS]).text);
    as_grid_add(grid, as_format_brief(sums[AS_CODEC_DECODE_MS]).text);
}

static void add_codecs(const struct run_group *group, enum as_timing_kind timing,
                       struct as_document doc)
{
    struct as_grid grid = {0};
    for (size_t i = 0; i < group->count; i++) {
        const struct as_compression_log *log = &group->runs[i]->compression_log;
        if (log->count == 0 || log->tensors[0].sums.timing != timing)
            continue;
        if (grid.count == 0)
            add_codec_headings("a step's coded tensors", timing, &grid);
        add_codec_row(group->runs[i]->label, log->tensors, log->count, &grid);
    }
    as_document_grid(doc, &grid);
}

static bool is_among_largest(const struct as_compression_log *log, size_t i)
{
    size_t larger = 0;
    for (size_t other = 0; other < log->count && larger < MAX_TENSORS_SHOWN; other++)
        larger += log->tensors[other].elements + (other < i) > log->tensors[i].elements;
    return larger < MAX_TENSORS_SHOWN;
}

void as_fill_codec_grid(const struct as_run *run, struct as_grid *grid)
{
    const struct as_compression_log *log = &run->compression_log;
    if (log->count == 0)
        return;
    add_codec_headings(log->count > MAX_TENSORS_SHOWN ? "largest coded tensors" : "coded tensor",
                       log->tensors[0].sums.timing, grid);
    for (size_t i = 0; i < log->count; i++)
        if (is_among_largest(log, i))
            add_codec_row(log->tensors[i].name, &log->tensors[i], 1, grid);
}

static void render_group(const struct run_group *group, struct as_document doc)
{
    struct as_strbuf text = {0};
    bool is_compressed = false, is_timed = false, shares_cores = false;
    for (size_t i = 0; i < group->count; i++) {
        const struct as_run *run = group->runs[i];
        const bool has_times =
            run->compression_log.steps.count > 0 || run->compression_log.count > 0;
        is_compressed |= *run->setup.compression != '\0';
        is_timed |= has_times;
        shares_cores |= has_times && run->setup.shares_cores;
    }
    if (!is_compressed && !is_timed)
        return;
    as_strbuf_puts(&text, "Gradient exchange");
    as_describe_model_and_data(group->runs[0], &text);
    as_document_title(doc, &text);
    if (is_compressed)
        add_qualities(group, doc);
    for (enum as_timing_kind timing = AS_MEASURED; timing <= AS_SIMULATED; timing++)
        add_steps(group, timing, doc);
    for (enum as_timing_kind timing = AS_UNTIMED; timing <= AS_SIMULATED; timing++)
        add_codecs(group, timing, doc);
    as_strbuf_puts(&text, shares_cores ? AS_SHARED_CORES_NOTE : "");
    as_document_notes(doc, &text);
}

void as_render_tradeoffs(const struct as_run_list *runs, struct as_document doc)
{
    struct as_error err;
    const struct as_run **members;
    if (!AS_NEW(members, runs->count, &err)) {
        doc.out->failed = true;
        return;
    }
    for (const struct as_run *first = runs->items; first < runs->items + runs->count; first++) {
        struct run_group group = {.runs = members};
        for (const struct as_run *run = runs->items; run < runs->items + runs->count; run++) {
            if (!same_model_and_data(&first->setup, &run->setup))
                continue;
            if (run < first)
                break;
            members[group.count++] = run;
            group.dense = !group.dense && run->setup.is_dense ? run : group.dense;
        }
        render_group(&group, doc);
    }
    free(members);
}
