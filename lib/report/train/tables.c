/* The tables of each training run, and those that compare several. */
#include "report/train/train.h"

#include "report/compress/compress.h"
#include "report/render/numbers.h"

#include <math.h>

static struct as_numstr progress_cell(const struct as_run *run, enum as_run_metric metric,
                                      size_t begin, size_t end)
{
    const double value = metric == AS_METRIC_LOSS ? as_run_mean(run, metric, begin, end)
                                                  : as_run_latest(run, metric, begin, end);
    return metric == AS_METRIC_EPOCH ? as_format_fixed(value, 2, "")
           : metric == AS_METRIC_LR  ? as_format_scientific(value)
                                     : as_format_precise(value);
}

static void fill_progress(const struct as_run *run, struct as_grid *grid)
{
    static const enum as_run_metric candidates[] = {
        AS_METRIC_EPOCH, AS_METRIC_LR,   AS_METRIC_LOSS,   AS_METRIC_VALID_LOSS,
        AS_METRIC_AUC,   AS_METRIC_HR10, AS_METRIC_NDCG10, AS_METRIC_TOP1,
    };
    enum as_run_metric shown[AS_COUNT(candidates)];
    const size_t rows = AS_MIN(run->count, AS_MAX_PROGRESS_ROWS);
    const bool is_timed = !isnan(as_run_iteration_times(run, 0, run->count).ms);
    size_t nshown = 0;
    if (rows == 0)
        return;
    as_grid_add(grid, "iteration");
    for (size_t c = 0; c < AS_COUNT(candidates); c++) {
        if (!isnan(as_run_latest(run, candidates[c], 0, run->count))) {
            shown[nshown++] = candidates[c];
            as_grid_add(grid, as_run_metrics[candidates[c]].name);
        }
    }
    if (is_timed)
        as_grid_add_pair(grid, as_timing_names[as_run_timing(run)], "ms");
    as_grid_end_headings(grid);

    for (size_t row = 0; row < rows; row++) {
        const size_t begin = run->count * row / rows, end = run->count * (row + 1) / rows;
        as_grid_add(grid, as_format_count(run->entries[end - 1].iteration).text);
        for (size_t c = 0; c < nshown; c++)
            as_grid_add(grid, progress_cell(run, shown[c], begin, end).text);
        if (is_timed)
            as_grid_add(grid, as_format_brief(as_run_iteration_times(run, begin, end).ms).text);
    }
}

static void add_phase_row(struct as_grid *grid, const char *name, double ms, double total_ms)
{
    as_grid_add(grid, name);
    as_grid_add(grid, as_format_brief(ms).text);
    as_grid_add(grid, as_format_percent(ms, total_ms).text);
}

static void fill_phases(const struct as_run_list *runs, const struct as_run *run,
                        struct as_grid *grid)
{
    const struct as_iteration_times times = as_run_iteration_times(run, 0, run->count);
    if (!times.has_phases)
        return;
    as_grid_add(grid, "phase");
    as_grid_add_pair(grid, as_timing_names[as_run_timing(run)], "ms");
    as_grid_add(grid, "share");
    as_grid_end_headings(grid);
    for (size_t name_id = 0; name_id < runs->store.phases.count; name_id++)
        if (!isnan(times.phases_ms[name_id]))
            add_phase_row(grid, runs->store.phases.names[name_id], times.phases_ms[name_id],
                          times.ms);
    if (times.other_ms > 0)
        add_phase_row(grid, "the rest", times.other_ms, times.ms);
    if (!isnan(times.ms))
        add_phase_row(grid, "an iteration", times.ms, times.ms);
}

static double max_bytes(const struct as_run_footprint *footprint)
{
    return fmax(fmax(footprint->total_bytes, footprint->peak_bytes), 0);
}

/* Chooses the ranks that use the most memory, and lists them in rank order. */
static size_t choose_ranks(const struct as_run *run,
                           const struct as_run_footprint *shown[AS_MAX_RANKS_SHOWN + 1])
{
    size_t count = 0;
    for (size_t i = 0; i < run->nfootprints; i++) {
        shown[count++] = &run->footprints[i];
        if (count <= AS_MAX_RANKS_SHOWN)
            continue;
        size_t emptiest = 0;
        for (size_t c = 1; c < count; c++)
            emptiest = max_bytes(shown[c]) <= max_bytes(shown[emptiest]) ? c : emptiest;
        for (count--; emptiest < count; emptiest++)
            shown[emptiest] = shown[emptiest + 1];
    }
    return count;
}

/* Adds the row unless it is NaN for every rank. */
static void add_memory_row(struct as_grid *grid, const char *name, const double *bytes,
                           size_t count)
{
    bool is_known = false;
    for (size_t c = 0; c < count; c++)
        is_known |= !isnan(bytes[c]);
    if (is_known)
        as_grid_add(grid, name);
    for (size_t c = 0; is_known && c < count; c++)
        as_grid_add(grid, as_format_size(bytes[c]).text);
}

static void fill_memory(const struct as_run_list *runs, const struct as_run *run,
                        struct as_grid *grid)
{
    const struct as_run_footprint *shown[AS_MAX_RANKS_SHOWN + 1];
    double bytes[AS_MAX_RANKS_SHOWN], peaks[AS_MAX_RANKS_SHOWN];
    const size_t count = choose_ranks(run, shown);
    if (count == 0)
        return;
    as_grid_add(grid, "predicted memory");
    for (size_t c = 0; c < count; c++)
        as_grid_add_pair(grid, "rank", as_format_count(shown[c]->rank).text);
    as_grid_end_headings(grid);
    for (size_t name_id = 0; name_id < runs->store.memory_items.count; name_id++) {
        for (size_t c = 0; c < count; c++)
            bytes[c] = as_named_value(shown[c]->bytes, name_id);
        add_memory_row(grid, runs->store.memory_items.names[name_id], bytes, count);
    }
    for (size_t c = 0; c < count; c++) {
        bytes[c] = shown[c]->total_bytes;
        peaks[c] = shown[c]->peak_bytes;
    }
    add_memory_row(grid, "predicted total", bytes, count);
    add_memory_row(grid, "measured peak", peaks, count);
}

void as_render_run_tables(const struct as_run_list *runs, const struct as_run *run,
                          struct as_document doc)
{
    struct as_grid grid = {0};
    fill_progress(run, &grid);
    as_document_grid(doc, &grid);
    fill_phases(runs, run, &grid);
    as_document_grid(doc, &grid);
    fill_memory(runs, run, &grid);
    as_document_grid(doc, &grid);
    as_fill_codec_grid(run, &grid);
    as_document_grid(doc, &grid);
}

/* The numeric columns of the comparison: one for each metric, and then these. */
enum { MEASURED_THROUGHPUT = AS_RUN_METRICS, SIMULATED_THROUGHPUT, PREDICTED_MEMORY, COLUMNS };

static double column_value(const struct as_run *run, int column)
{
    if (column == AS_METRIC_LOSS || column == AS_METRIC_VALID_LOSS)
        return as_run_final(run, (enum as_run_metric)column);
    if (column < AS_RUN_METRICS)
        return as_run_metrics[column].best_key ? as_run_best(run, (enum as_run_metric)column) : NAN;
    if (column == PREDICTED_MEMORY) {
        double max = NAN;
        for (size_t i = 0; i < run->nfootprints; i++)
            max = fmax(max, run->footprints[i].total_bytes);
        return max;
    }
    const struct as_iteration_times times = as_run_iteration_times(run, 0, run->count);
    return as_run_timing(run) == (column == MEASURED_THROUGHPUT ? AS_MEASURED : AS_SIMULATED)
               ? as_run_throughput(run, &times)
               : NAN;
}

static void add_column_heading(struct as_grid *grid, int column)
{
    static const char *const others[] = {"measured samples/s", "simulated samples/s",
                                         "fullest rank, predicted"};
    if (column >= AS_RUN_METRICS)
        as_grid_add(grid, others[column - AS_RUN_METRICS]);
    else if (as_run_metrics[column].best_key)
        as_grid_add_pair(grid, "best", as_run_metrics[column].name);
    else
        as_grid_add(grid, as_run_metrics[column].name);
}

static struct as_numstr column_cell(const struct as_run *run, int column)
{
    const double value = column_value(run, column);
    return column == PREDICTED_MEMORY ? as_format_size(value)
           : column < AS_RUN_METRICS  ? as_format_precise(value)
                                      : as_format_brief(value);
}

static void add_data_and_iterations(const struct as_run *run, struct as_grid *grid)
{
    as_grid_add(grid, *run->setup.source ? run->setup.source : "-");
    as_grid_add(grid, run->setup.is_dry_run ? "dry run"
                                            : as_format_count(as_run_last_iteration(run)).text);
}

static void add_ranks_and_stage(const struct as_run *run, struct as_grid *grid)
{
    if (run->setup.shares_cores)
        as_grid_add_pair(grid, as_format_count(run->setup.ranks).text, "on shared cores");
    else
        as_grid_add(grid, as_format_count(run->setup.ranks).text);
    as_grid_add(grid, as_format_count(run->setup.zero_stage).text);
}

/* A table that compares runs: two columns that describe each run, and then the numeric columns in
 * [begin, end) for which any run has a value. */
struct run_comparison {
    const char *headings[2];
    void (*fill)(const struct as_run *run, struct as_grid *grid);
    int begin, end;
};

static void fill_comparison(const struct as_run_list *runs, struct run_comparison columns,
                            struct as_grid *grid)
{
    int shown[COLUMNS], nshown = 0;
    for (int c = columns.begin; c < columns.end; c++) {
        size_t i = 0;
        while (i < runs->count && isnan(column_value(&runs->items[i], c)))
            i++;
        if (i < runs->count)
            shown[nshown++] = c;
    }
    if (nshown == 0)
        return;
    as_grid_add(grid, "run");
    as_grid_add(grid, columns.headings[0]);
    as_grid_add(grid, columns.headings[1]);
    for (int c = 0; c < nshown; c++)
        add_column_heading(grid, shown[c]);
    as_grid_end_headings(grid);
    for (size_t i = 0; i < runs->count; i++) {
        as_grid_add(grid, runs->items[i].label);
        columns.fill(&runs->items[i], grid);
        for (int c = 0; c < nshown; c++)
            as_grid_add(grid, column_cell(&runs->items[i], shown[c]).text);
    }
}

void as_render_run_comparison(const struct as_run_list *runs, struct as_document doc)
{
    struct as_strbuf text = {0};
    struct as_grid grid = {0};
    as_strbuf_printf(&text, "%zu runs", runs->count);
    as_document_title(doc, &text);
    fill_comparison(runs,
                    (struct run_comparison){.headings = {"data", "iterations"},
                                            .fill = add_data_and_iterations,
                                            .begin = 0,
                                            .end = AS_RUN_METRICS},
                    &grid);
    as_document_grid(doc, &grid);
    fill_comparison(runs,
                    (struct run_comparison){.headings = {"ranks", "ZeRO stage"},
                                            .fill = add_ranks_and_stage,
                                            .begin = AS_RUN_METRICS,
                                            .end = COLUMNS},
                    &grid);
    as_document_grid(doc, &grid);
}
