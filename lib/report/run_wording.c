#include "report/run_wording.h"

#include "report/render.h"

#include <math.h>
#include <string.h>

static bool is_synthetic(const struct as_run *run)
{
    return strcmp(run->setup.source, "synthetic") == 0;
}

void as_run_subject(const struct as_run *run, struct as_text *out)
{
    const struct as_run_setup *s = &run->setup;
    if (*s->model)
        as_text_printf(out, ": %s", s->model);
    if (is_synthetic(run))
        as_text_puts(out, " on synthetic data");
    else if (*s->source)
        as_text_printf(out, " on %s", *s->data ? s->data : "data from a file");
}

void as_run_title(const struct as_run *run, struct as_text *out)
{
    as_text_printf(out, "%s %s", run->setup.is_dry ? "Dry run" : "Run", run->label);
    as_run_subject(run, out);
}

/* A sentence that lists whatever is known. */
struct list {
    struct as_text *out;
    bool has_items;
};

static struct as_text *next_item(struct list *list)
{
    as_text_puts(list->out, list->has_items ? ", " : "");
    list->has_items = true;
    return list->out;
}

static void list_text(struct list *list, const char *before, const char *text)
{
    if (*text)
        as_text_printf(next_item(list), "%s%s", before, text);
}

static void list_count(struct list *list, const char *before, int64_t count, const char *after)
{
    if (count >= 0)
        as_text_printf(next_item(list), "%s%" PRId64 "%s", before, count, after);
}

static void end_list(struct list *list)
{
    as_text_puts(list->out, list->has_items ? ".\n" : "");
    list->has_items = false;
}

void as_run_setup_notes(const struct as_run *run, struct as_text *out)
{
    const struct as_run_setup *s = &run->setup;
    struct list list = {out};
    if (!s->is_stated)
        as_text_puts(out, "Its start record is missing, so its data and hardware are unknown.\n");
    list_count(&list, "", s->ranks, s->ranks == 1 ? " rank" : " ranks");
    list_text(&list, "joined by ", strcmp(s->carrier, "none") == 0 ? "" : s->carrier);
    list_text(&list, "on ", s->hardware);
    if (*s->hardware && *s->backend)
        as_text_printf(out, " (%s%s%s)", s->backend, *s->kernels ? ", " : "", s->kernels);
    end_list(&list);

    list_count(&list, "", s->parameters, " parameters");
    list_text(&list, "", s->mode);
    list_text(&list, "", s->precision);
    list_count(&list, "ZeRO stage ", s->zero_stage, "");
    list_count(&list, "global batch ", s->batch, "");
    list_text(&list, "plan ", s->plan);
    list_text(&list, "named ", *s->compression ? run->name : "");
    end_list(&list);

    list_count(&list, "", s->samples, " samples");
    list_count(&list, "", s->held_out, " held out");
    list_count(&list, "", s->users, " users");
    list_count(&list, "", s->items, " items");
    end_list(&list);
}

static void note_ending(const struct as_run *run, struct as_text *out)
{
    static const char *const endings[] = {
        "It finished at", "It stopped, as --exit-interval asks, at", "It was interrupted at"};
    const struct as_run_setup *s = &run->setup;
    if (s->is_dry)
        as_text_puts(out, "Nothing was trained.\n");
    if (s->is_dry || (!s->is_stated && run->count == 0 && run->end.ending == AS_UNENDED))
        return;
    if (s->is_resumed)
        as_text_printf(out, "It was resumed from iteration %" PRId64 "%s.\n", s->iteration,
                       run->timed_from < 0 ? "" : "; times from its earlier setup are left out");
    as_text_printf(out, "%s iteration %" PRId64,
                   run->end.ending == AS_UNENDED ? "It has no end record, and was last seen at"
                                                 : endings[run->end.ending],
                   as_run_reached(run));
    if (s->iterations >= 0)
        as_text_printf(out, " of %" PRId64, s->iterations);
    if (run->end.ending != AS_UNENDED && !isnan(run->end.seconds))
        as_text_printf(out, ", after %s %s seconds%s", as_figure(run->end.seconds).text,
                       as_timing_names[run->end.last.pace.timing],
                       s->is_resumed ? " since resuming" : "");
    as_text_puts(out, ".\n");
}

static void note_scores(const struct as_run *run, struct as_text *out)
{
    struct list list = {out};
    for (enum as_run_score s = 0; s < AS_SCORES; s++) {
        const struct as_score_kind *kind = &as_score_kinds[s];
        const double final = as_run_final(run, s),
                     best = kind->best_key ? as_run_best(run, s) : NAN;
        const bool is_loss = s == AS_SCORE_LOSS || s == AS_SCORE_VALID_LOSS;
        if (isnan(is_loss ? final : best))
            continue;
        as_text_puts(out, list.has_items ? "" : "Last ");
        as_text_printf(next_item(&list), "%s %s", kind->name, as_fine_figure(final).text);
        if (!is_loss)
            as_text_printf(out, " (best %s)", as_fine_figure(best).text);
    }
    end_list(&list);
    if (!isnan(run->setup.popularity_hr10))
        as_text_printf(out, "Popularity alone has HR@10 %s.\n",
                       as_fine_figure(run->setup.popularity_hr10).text);
}

static void note_troubles(const struct as_run *run, struct as_text *out)
{
    size_t diverged = 0;
    int64_t first = 0;
    double skipped = 0;
    for (size_t i = run->count; i-- > 0;) {
        diverged += run->moments[i].has_diverged;
        first = run->moments[i].has_diverged ? run->moments[i].iteration : first;
        skipped += fmax(run->moments[i].scores[AS_SCORE_SKIPPED], 0);
    }
    if (diverged > 0)
        as_text_printf(out,
                       "The loss was not finite in %zu report%s, first at iteration %" PRId64 ".\n",
                       diverged, AS_PLURAL(diverged), first);
    const double scale = as_run_latest(run, AS_SCORE_LOSS_SCALE, 0, run->count);
    if (skipped > 0)
        as_text_printf(out, "It skipped %.0f update%s.\n", skipped, AS_PLURAL(skipped));
    if (!isnan(scale))
        as_text_printf(out, "The loss scale ended at %s.\n", as_real(scale).text);
}

/* Of the iterations alone where they are reported; the end record's is of the whole run. */
static double rate_of(const struct as_run *run, const struct as_breakdown *whole)
{
    const bool has_own =
        run->end.ending != AS_UNENDED && run->end.last.pace.timing == as_run_timing(run);
    return isnan(whole->samples_per_second) && has_own ? run->end.last.pace.samples_per_second
                                                       : whole->samples_per_second;
}

void as_run_outcome_notes(const struct as_run *run, struct as_text *out)
{
    const struct as_breakdown whole = as_run_breakdown(run, 0, run->count);
    const enum as_run_timing timing = as_run_timing(run);
    note_ending(run, out);
    note_scores(run, out);
    note_troubles(run, out);
    if (*run->setup.compression && !isnan(as_run_volume(run)))
        as_text_printf(out, "Its mean relative volume was %s.\n",
                       as_share(as_run_volume(run)).text);
    if (!isnan(rate_of(run, &whole)))
        as_text_printf(out, "%s samples a second, %s.\n", as_figure(rate_of(run, &whole)).text,
                       timing == AS_MEASURED ? "as measured" : "simulated and not measured");
    if (run->setup.shares_cores && timing != AS_UNTIMED)
        as_text_puts(out, AS_SHARED_CORES_NOTE);
    if (run->saved.path)
        as_text_printf(out, "Its last checkpoint, of iteration %" PRId64 ", is %s.\n",
                       run->saved.iteration, run->saved.path);
    if (run->count > AS_MOST_PROGRESS_ROWS)
        as_text_puts(out, "A row has the mean loss and time since the row above, and the latest of "
                          "the other figures.\n");
    if (run->nfootprints > AS_MOST_RANKS_SHOWN)
        as_text_printf(out, "Memory is shown for the %d fullest of %zu ranks.\n",
                       AS_MOST_RANKS_SHOWN, run->nfootprints);
}

static struct as_numeral progress_cell(const struct as_run *run, enum as_run_score score,
                                       size_t begin, size_t end)
{
    const double value = score == AS_SCORE_LOSS ? as_run_mean(run, score, begin, end)
                                                : as_run_latest(run, score, begin, end);
    struct as_numeral cell = as_fine_figure(value);
    if (score == AS_SCORE_EPOCH && !isnan(value))
        snprintf(cell.text, sizeof cell.text, "%.2f", value);
    if (score == AS_SCORE_LR && !isnan(value))
        snprintf(cell.text, sizeof cell.text, "%.2e", value);
    return cell;
}

void as_run_progress_grid(const struct as_run *run, struct as_grid *grid)
{
    static const enum as_run_score candidates[] = {
        AS_SCORE_EPOCH, AS_SCORE_LR,   AS_SCORE_LOSS,   AS_SCORE_VALID_LOSS,
        AS_SCORE_AUC,   AS_SCORE_HR10, AS_SCORE_NDCG10, AS_SCORE_TOP1,
    };
    enum as_run_score shown[AS_COUNT(candidates)];
    const size_t rows = AS_MIN(run->count, AS_MOST_PROGRESS_ROWS);
    const bool is_timed = !isnan(as_run_breakdown(run, 0, run->count).ms);
    size_t nshown = 0;
    if (rows == 0)
        return;
    as_grid_add(grid, "iteration");
    for (size_t c = 0; c < AS_COUNT(candidates); c++) {
        if (!isnan(as_run_latest(run, candidates[c], 0, run->count))) {
            shown[nshown++] = candidates[c];
            as_grid_add(grid, as_score_kinds[candidates[c]].name);
        }
    }
    if (is_timed)
        as_grid_add_pair(grid, as_timing_names[as_run_timing(run)], "ms");
    as_grid_end_headings(grid);

    for (size_t row = 0; row < rows; row++) {
        const size_t begin = run->count * row / rows, end = run->count * (row + 1) / rows;
        as_grid_add(grid, as_whole(run->moments[end - 1].iteration).text);
        for (size_t c = 0; c < nshown; c++)
            as_grid_add(grid, progress_cell(run, shown[c], begin, end).text);
        if (is_timed)
            as_grid_add(grid, as_figure(as_run_breakdown(run, begin, end).ms).text);
    }
}

static void add_phase_row(struct as_grid *grid, const char *name, double ms, double whole_ms)
{
    struct as_numeral share = as_figure(NAN);
    if (whole_ms > 0)
        snprintf(share.text, sizeof share.text, "%.0f%%", fmin(100 * ms / whole_ms, 1e9));
    as_grid_add(grid, name);
    as_grid_add(grid, as_figure(ms).text);
    as_grid_add(grid, share.text);
}

void as_run_phase_grid(const struct as_run_list *runs, const struct as_run *run,
                       struct as_grid *grid)
{
    const struct as_breakdown whole = as_run_breakdown(run, 0, run->count);
    if (!whole.has_phases)
        return;
    as_grid_add(grid, "phase");
    as_grid_add_pair(grid, as_timing_names[as_run_timing(run)], "ms");
    as_grid_add(grid, "share");
    as_grid_end_headings(grid);
    for (size_t term = 0; term < runs->store.phases.count; term++)
        if (!isnan(whole.phases_ms[term]))
            add_phase_row(grid, runs->store.phases.names[term], whole.phases_ms[term], whole.ms);
    if (whole.other_ms > 0)
        add_phase_row(grid, "the rest", whole.other_ms, whole.ms);
    if (!isnan(whole.ms))
        add_phase_row(grid, "an iteration", whole.ms, whole.ms);
}

static struct as_numeral size_cell(double bytes)
{
    return isnan(bytes) ? as_figure(NAN) : as_bytes(bytes);
}

static double fullness(const struct as_run_footprint *print)
{
    return fmax(fmax(print->total_bytes, print->peak_bytes), 0);
}

/* The fullest ranks, in their own order. */
static size_t choose_ranks(const struct as_run *run,
                           const struct as_run_footprint *shown[AS_MOST_RANKS_SHOWN + 1])
{
    size_t count = 0;
    for (size_t i = 0; i < run->nfootprints; i++) {
        shown[count++] = &run->footprints[i];
        if (count <= AS_MOST_RANKS_SHOWN)
            continue;
        size_t emptiest = 0;
        for (size_t c = 1; c < count; c++)
            emptiest = fullness(shown[c]) <= fullness(shown[emptiest]) ? c : emptiest;
        for (count--; emptiest < count; emptiest++)
            shown[emptiest] = shown[emptiest + 1];
    }
    return count;
}

/* Unless no rank has the figure. */
static void add_memory_row(struct as_grid *grid, const char *name, const double *bytes,
                           size_t count)
{
    bool is_known = false;
    for (size_t c = 0; c < count; c++)
        is_known |= !isnan(bytes[c]);
    if (is_known)
        as_grid_add(grid, name);
    for (size_t c = 0; is_known && c < count; c++)
        as_grid_add(grid, size_cell(bytes[c]).text);
}

void as_run_memory_grid(const struct as_run_list *runs, const struct as_run *run,
                        struct as_grid *grid)
{
    const struct as_run_footprint *shown[AS_MOST_RANKS_SHOWN + 1];
    double bytes[AS_MOST_RANKS_SHOWN], peaks[AS_MOST_RANKS_SHOWN];
    const size_t count = choose_ranks(run, shown);
    if (count == 0)
        return;
    as_grid_add(grid, "predicted memory");
    for (size_t c = 0; c < count; c++)
        as_grid_add_pair(grid, "rank", as_whole(shown[c]->rank).text);
    as_grid_end_headings(grid);
    for (size_t term = 0; term < runs->store.memory_items.count; term++) {
        for (size_t c = 0; c < count; c++)
            bytes[c] = as_amount(shown[c]->bytes, term);
        add_memory_row(grid, runs->store.memory_items.names[term], bytes, count);
    }
    for (size_t c = 0; c < count; c++) {
        bytes[c] = shown[c]->total_bytes;
        peaks[c] = shown[c]->peak_bytes;
    }
    add_memory_row(grid, "predicted total", bytes, count);
    add_memory_row(grid, "measured peak", peaks, count);
}

/* The columns of the comparison that hold figures: each score, and then these. */
enum { MEASURED_RATE = AS_SCORES, SIMULATED_RATE, PREDICTED_MEMORY, FIGURES };

static double figure_of(const struct as_run *run, int column)
{
    if (column == AS_SCORE_LOSS || column == AS_SCORE_VALID_LOSS)
        return as_run_final(run, (enum as_run_score)column);
    if (column < AS_SCORES)
        return as_score_kinds[column].best_key ? as_run_best(run, (enum as_run_score)column) : NAN;
    if (column == PREDICTED_MEMORY) {
        double most = NAN;
        for (size_t i = 0; i < run->nfootprints; i++)
            most = fmax(most, run->footprints[i].total_bytes);
        return most;
    }
    const struct as_breakdown whole = as_run_breakdown(run, 0, run->count);
    return as_run_timing(run) == (column == MEASURED_RATE ? AS_MEASURED : AS_SIMULATED)
               ? rate_of(run, &whole)
               : NAN;
}

static void add_figure_heading(struct as_grid *grid, int column)
{
    static const char *const others[] = {"measured samples/s", "simulated samples/s",
                                         "fullest rank, predicted"};
    if (column >= AS_SCORES)
        as_grid_add(grid, others[column - AS_SCORES]);
    else if (as_score_kinds[column].best_key)
        as_grid_add_pair(grid, "best", as_score_kinds[column].name);
    else
        as_grid_add(grid, as_score_kinds[column].name);
}

static struct as_numeral figure_cell(const struct as_run *run, int column)
{
    const double value = figure_of(run, column);
    return column == PREDICTED_MEMORY ? size_cell(value)
           : column < AS_SCORES       ? as_fine_figure(value)
                                      : as_figure(value);
}

static void add_progress_made(const struct as_run *run, struct as_grid *grid)
{
    as_grid_add(grid, *run->setup.source ? run->setup.source : "-");
    as_grid_add(grid, run->setup.is_dry ? "dry run" : as_whole(as_run_reached(run)).text);
}

static void add_ranks(const struct as_run *run, struct as_grid *grid)
{
    if (run->setup.shares_cores)
        as_grid_add_pair(grid, as_whole(run->setup.ranks).text, "on shared cores");
    else
        as_grid_add(grid, as_whole(run->setup.ranks).text);
    as_grid_add(grid, as_whole(run->setup.zero_stage).text);
}

/* Two columns that tell the runs apart, and then those of a range of figures that any run has. */
struct comparison {
    const char *headings[2];
    void (*fill)(const struct as_run *run, struct as_grid *grid);
    int begin, end;
};

static void compare(const struct as_run_list *runs, struct comparison columns, struct as_grid *grid)
{
    int shown[FIGURES], nshown = 0;
    for (int c = columns.begin; c < columns.end; c++) {
        size_t i = 0;
        while (i < runs->count && isnan(figure_of(&runs->items[i], c)))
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
        add_figure_heading(grid, shown[c]);
    as_grid_end_headings(grid);
    for (size_t i = 0; i < runs->count; i++) {
        as_grid_add(grid, runs->items[i].label);
        columns.fill(&runs->items[i], grid);
        for (int c = 0; c < nshown; c++)
            as_grid_add(grid, figure_cell(&runs->items[i], shown[c]).text);
    }
}

void as_runs_score_grid(const struct as_run_list *runs, struct as_grid *grid)
{
    compare(runs, (struct comparison){{"data", "iterations"}, add_progress_made, 0, AS_SCORES},
            grid);
}

void as_runs_cost_grid(const struct as_run_list *runs, struct as_grid *grid)
{
    compare(runs, (struct comparison){{"ranks", "ZeRO stage"}, add_ranks, AS_SCORES, FIGURES},
            grid);
}
