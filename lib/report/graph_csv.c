/* Placements as CSV: our own table, and Wainscot's. */
#include "report/graphs.h"

#include "report/markup.h"

#include <string.h>

static void add_flag(struct as_text *out, bool is_known, bool value)
{
    as_text_puts(out, !is_known ? "," : value ? "true," : "false,");
}

/* Takes the words away. */
static void add_cell(struct as_text *out, struct as_text *words)
{
    as_csv_text(out, as_text_string(words));
    out->failed |= words->failed;
    as_text_free(words);
}

static void add_outline(const struct as_graph_outline *g, struct as_text *out)
{
    as_csv_text(out, g->name);
    as_csv_text(out, g->source);
    as_csv_text(out, g->costs);
    as_csv_whole(out, g->batch_size >= 0 ? (double)g->batch_size : NAN);
    as_text_printf(out, "%d,%d,%d,%.0f,%.0f,%" PRId64 ",%" PRId64 ",", g->nops, g->nedges,
                   g->ngroups, g->persistent_bytes, g->output_bytes, g->one_device_us,
                   g->one_device_peak);
}

static void add_step(const struct as_graph_step *step, int32_t ndevices, struct as_text *out)
{
    as_csv_whole(out, step->us);
    as_csv_whole(out, step->peaks ? (double)step->peak : NAN);
    for (int32_t d = 0; step->peaks && d < ndevices; d++)
        as_text_printf(out, "%s%" PRId64, d > 0 ? " " : "", step->peaks[d]);
    as_text_putc(out, ',');
}

static const char placement_headings[] =
    "label,ndevices,capacity_bytes,simulator,simulated_step_us,simulated_peak_bytes,"
    "simulated_peaks,fits,lower_bound_us,ratio,simulated_stage_us,baseline,speedup,planning_ms,"
    "rounds,measured_step_us,measured_peak_bytes,measured_peaks,error,";

static void add_placement(const struct as_placed *p, struct as_text *out)
{
    const struct as_graph_setting *s = &p->setting;
    const struct as_devices devices = {s->ndevices, .limits = s->limits};
    as_csv_text(out, p->label);
    as_csv_whole(out, s->ndevices);
    as_csv_whole(out, s->limits ? (double)as_largest_limit(&devices) : NAN);
    as_csv_text(out, as_simulator_names[s->simulator]);
    add_step(&p->simulated, s->ndevices, out);
    add_flag(out, !p->failure, p->simulated.fits);
    as_csv_whole(out, p->lower_bound_us);
    as_csv_figure(out, p->simulated.us / p->lower_bound_us);
    as_csv_whole(out, p->stage_us);
    as_csv_text(out, p->baseline ? p->baseline->label : "");
    as_csv_figure(out, as_placed_speedup(p));
    as_csv_figure(out, p->seconds * 1e3);
    as_csv_whole(out, p->nrounds > 0 ? (double)p->nrounds : NAN);
    add_step(&p->measured, s->ndevices, out);
    as_csv_text(out, p->failure ? p->failure : "");
}

void as_render_graphs_csv(const struct as_placed_list *list, struct as_text *out)
{
    as_text_printf(out,
                   "graph,source,costs,batch_size,ops,edges,groups,persistent_bytes,output_bytes,"
                   "one_device_us,one_device_peak_bytes,%s",
                   placement_headings);
    as_csv_end_line(out);
    for (size_t g = 0, at = 0; g < list->ngraphs; g++) {
        do {
            add_outline(&list->graphs[g], out);
            if (at < list->count && list->items[at].graph == g)
                add_placement(&list->items[at++], out);
            else
                for (const char *c = placement_headings; (c = strchr(c, ',')); c++)
                    as_text_putc(out, ',');
            as_csv_end_line(out);
        } while (at < list->count && list->items[at].graph == g);
    }
}

/* Wainscot's file. Its lists are as Python prints them, and its KB is 1024 bytes. */

static struct as_numeral readable(double bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB", "TB", "PB"};
    struct as_numeral size;
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < AS_COUNT(units); unit++)
        bytes /= 1024;
    size_t length = (size_t)snprintf(size.text, sizeof size.text, "%.2f", bytes);
    while (size.text[length - 1] == '0')
        length--;
    length -= size.text[length - 1] == '.';
    snprintf(size.text + length, sizeof size.text - length, "%s", units[unit]);
    return size;
}

static void add_original_columns(const struct as_graph_step *step, int32_t ndevices,
                                 struct as_text *out)
{
    struct as_text raw = {0}, sizes = {0};
    double total = 0;
    if (!step->peaks) {
        as_text_puts(out, "-1,[],[],0,0,");
        return;
    }
    for (int32_t d = 0; d < ndevices; d++) {
        const char *before = d > 0 ? ", " : "[", *after = d + 1 < ndevices ? "" : "]";
        as_text_printf(&raw, "%s%" PRId64 "%s", before, step->peaks[d], after);
        as_text_printf(&sizes, "%s'%s'%s", before, readable((double)step->peaks[d]).text, after);
        total += (double)step->peaks[d];
    }
    as_csv_text(out, isnan(step->us) ? "" : as_real(step->us / 1e6).text);
    add_cell(out, &raw);
    add_cell(out, &sizes);
    as_csv_text(out, readable((double)step->peak).text);
    as_csv_text(out, readable(total).text);
}

/* Wainscot names an experiment <grouper>_<placement method>_<kind>, and Baechi's own is of the kind
 * "baechi". */
static void add_experiment(const struct as_placed *p, const char *kind, struct as_text *out)
{
    const bool is_baechi = strncmp(p->alg, "m_", 2) == 0;
    const char *method = is_baechi ? p->alg : p->method;
    struct as_text name = {0};
    if (*p->grouper && *method)
        as_text_printf(&name, "%s_%s_", p->grouper, method);
    as_text_puts(&name, kind ? kind : name.length > 0 && is_baechi ? "baechi" : p->label);
    add_cell(out, &name);
}

static void add_row(const struct as_placed_list *list, const struct as_placed *p,
                    struct as_graph_round round, enum as_run_timing timing, bool is_kept,
                    struct as_text *out)
{
    add_original_columns(&round.step, p->setting.ndevices, out);
    add_experiment(p, round.experiment, out);
    as_csv_text(out, as_timing_names[timing]);
    as_csv_text(out, list->graphs[p->graph].name);
    as_csv_text(out, p->label);
    add_flag(out, true, is_kept);
    add_flag(out, true, round.step.fits);
    as_csv_end_line(out);
}

void as_render_steptime_memories(const struct as_placed_list *list, struct as_text *out)
{
    as_text_puts(out, "steptimes,raw_memories,humanized_memories,max_peak_memory,"
                      "humanized_total_memory,experiment,figures,graph,label,kept,fits\n");
    for (size_t i = 0; i < list->count; i++) {
        const struct as_placed *p = &list->items[i];
        const struct as_graph_round only = {NULL, p->command ? p->measured : p->simulated};
        for (int64_t r = 0; r < p->nrounds; r++)
            add_row(list, p, p->rounds[r], p->rounds_timing, r == p->best_round, out);
        if (p->failure ? p->found_no_fit : p->nrounds == 0)
            add_row(list, p, only,
                    p->failure   ? AS_UNTIMED
                    : p->command ? AS_MEASURED
                                 : AS_SIMULATED,
                    !p->failure, out);
    }
}
