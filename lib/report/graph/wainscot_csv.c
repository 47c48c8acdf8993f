/* Writes placements as Wainscot's results file. Its lists are formatted as Python prints them, and
 * its KB is 1024 bytes. */
#include "report/graph/graph.h"

#include "report/render/csv_cells.h"

#include <string.h>

static struct as_numstr humanize(double bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB", "TB", "PB"};
    struct as_numstr size;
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

static void add_wainscot_columns(const struct as_graph_step *step, int32_t ndevices,
                                 struct as_strbuf *out)
{
    struct as_strbuf raw = {0}, sizes = {0};
    double total = 0;
    if (!step->peaks) {
        as_strbuf_puts(out, "-1,[],[],0,0,");
        return;
    }
    for (int32_t d = 0; d < ndevices; d++) {
        const char *before = d > 0 ? ", " : "[", *after = d + 1 < ndevices ? "" : "]";
        as_strbuf_printf(&raw, "%s%" PRId64 "%s", before, step->peaks[d], after);
        as_strbuf_printf(&sizes, "%s'%s'%s", before, humanize((double)step->peaks[d]).text, after);
        total += (double)step->peaks[d];
    }
    as_csv_text(out, isnan(step->us) ? "" : as_real(step->us / 1e6).text);
    as_csv_flush_text(out, &raw);
    as_csv_flush_text(out, &sizes);
    as_csv_text(out, humanize((double)step->peak).text);
    as_csv_text(out, humanize(total).text);
}

/* Wainscot names an experiment <grouper>_<placement method>_<kind>. A placement that Baechi made,
 * with no balancer, has the kind "baechi". */
static void add_experiment(const struct as_placement_result *p, const char *kind,
                           struct as_strbuf *out)
{
    const bool is_baechi = strncmp(p->alg, "m_", 2) == 0;
    const char *method = is_baechi ? p->alg : p->method;
    struct as_strbuf name = {0};
    if (*p->grouper && *method)
        as_strbuf_printf(&name, "%s_%s_", p->grouper, method);
    as_strbuf_puts(&name, kind ? kind : name.length > 0 && is_baechi ? "baechi" : p->label);
    as_csv_flush_text(out, &name);
}

static void add_row(const struct as_placement_list *list, const struct as_placement_result *p,
                    struct as_graph_round round, enum as_timing_kind timing, bool is_kept,
                    struct as_strbuf *out)
{
    add_wainscot_columns(&round.step, p->setting.ndevices, out);
    add_experiment(p, round.experiment, out);
    as_csv_text(out, as_timing_names[timing]);
    as_csv_text(out, list->graphs[p->graph].name);
    as_csv_text(out, p->label);
    as_csv_bool(out, true, is_kept);
    as_csv_bool(out, true, round.step.fits);
    as_csv_end_line(out);
}

void as_render_steptime_memories(const struct as_placement_list *list, struct as_strbuf *out)
{
    as_strbuf_puts(out, "steptimes,raw_memories,humanized_memories,max_peak_memory,"
                        "humanized_total_memory,experiment,figures,graph,label,kept,fits\n");
    for (size_t i = 0; i < list->count; i++) {
        const struct as_placement_result *p = &list->items[i];
        const struct as_graph_round single = {.experiment = NULL,
                                              .step = p->command ? p->measured : p->simulated};
        for (int64_t r = 0; r < p->nrounds; r++)
            add_row(list, p, p->rounds[r], p->rounds_timing, r == p->best_round, out);
        if (p->failure ? p->found_no_fit : p->nrounds == 0)
            add_row(list, p, single,
                    p->failure   ? AS_UNTIMED
                    : p->command ? AS_MEASURED
                                 : AS_SIMULATED,
                    !p->failure, out);
    }
}
