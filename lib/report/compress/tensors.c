/* The tables and plots of as-reduce's records, with a section for each file. */
#include "report/compress/compress.h"

#include "report/render/numbers.h"

#include <math.h>
#include <string.h>

enum { MAX_TENSORS_DRAWN = 3 };

/* A range of consecutive records in the sorted list. */
struct reduction_span {
    const struct as_reduction_result *begin, *end;
};

/* The leading records of a span that share its first file and, if `by_tensor`, its first tensor. */
static struct reduction_span first_group(struct reduction_span span, bool by_tensor)
{
    const struct as_reduction_result *r = span.begin;
    while (r < span.end && strcmp(r->file, span.begin->file) == 0 &&
           (!by_tensor || strcmp(r->tensor, span.begin->tensor) == 0))
        r++;
    return (struct reduction_span){.begin = span.begin, .end = r};
}

static bool same_machine(const struct as_reduction_result *a, const struct as_reduction_result *b)
{
    if (a->timing != b->timing || a->ranks != b->ranks || a->shares_cores != b->shares_cores)
        return false;
    return strcmp(a->hardware, b->hardware) == 0 && strcmp(a->backend, b->backend) == 0 &&
           strcmp(a->transport, b->transport) == 0;
}

static bool same_label(const struct as_reduction_result *a, const struct as_reduction_result *b)
{
    return !a->failure && !b->failure && strcmp(a->label, b->label) == 0;
}

typedef bool equivalence(const struct as_reduction_result *a, const struct as_reduction_result *b);

static bool is_first_of_kind(struct reduction_span span, const struct as_reduction_result *r,
                             equivalence *same)
{
    while (span.begin < r && !same(span.begin, r))
        span.begin++;
    return span.begin == r;
}

static void add_cell(const struct as_reduction_result *r, int metric, struct as_grid *grid)
{
    const double value = r->metrics[metric];
    const bool is_ratio = metric == AS_REDUCTION_VOLUME || metric == AS_REDUCTION_ERROR ||
                          metric == AS_REDUCTION_KEPT_ERROR;
    if (metric == AS_REDUCTION_BREAK_EVEN && !isnan(value))
        as_grid_add_pair(grid, as_format_brief(value * 8 / 1e6).text, "Mbit/s");
    else if (metric < AS_REDUCTION_VOLUME && !isnan(value))
        as_grid_add(grid, as_real(value).text);
    else
        as_grid_add(grid, (is_ratio ? as_format_ratio(value) : as_format_brief(value)).text);
}

/* Tabulates the times taken on the same machine as the record `machine`. If that is NULL, it
 * tabulates the sizes and errors of all records. Empty columns are left out. */
static void add_table(struct reduction_span file, const struct as_reduction_result *machine,
                      struct as_document doc)
{
    bool is_shown[AS_REDUCTION_METRICS] = {0}, is_named = false;
    struct as_grid grid = {0};
    size_t columns = 0;
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++) {
        is_named |= *r->tensor != '\0';
        for (int f = 0; f < AS_REDUCTION_METRICS && (!machine || same_machine(r, machine)); f++)
            is_shown[f] |=
                (f >= AS_REDUCTION_SELECT_MS) == (machine != NULL) && !isnan(r->metrics[f]);
    }
    is_shown[AS_REDUCTION_INDEX_BYTES] = is_shown[AS_REDUCTION_VALUE_BYTES] = false;
    for (int f = 0; f < AS_REDUCTION_METRICS; f++)
        columns += is_shown[f];
    if (columns == 0)
        return;

    as_grid_add(&grid, is_named ? "tensor: compression" : "compression");
    for (int f = 0; f < AS_REDUCTION_METRICS; f++)
        if (is_shown[f])
            as_grid_add(&grid, as_reduction_metrics[f].name);
    as_grid_end_headings(&grid);
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++) {
        if (r->failure || (machine && !same_machine(r, machine)))
            continue;
        as_strbuf_printf(&grid.cells, "%s%s", r->tensor, *r->tensor ? ": " : "");
        as_grid_add(&grid, r->label);
        for (int f = 0; f < AS_REDUCTION_METRICS; f++)
            if (is_shown[f])
                add_cell(r, f, &grid);
    }
    as_document_grid(doc, &grid);
}

static void add_times(struct reduction_span file, const struct as_reduction_result *machine,
                      struct as_document doc)
{
    struct as_strbuf text = {0};
    as_strbuf_printf(&text, "%s on %s",
                     machine->timing == AS_MEASURED ? "Measured" : "Simulated, and not measured,",
                     *machine->hardware ? machine->hardware : "unnamed hardware");
    if (*machine->backend)
        as_strbuf_printf(&text, " (%s)", machine->backend);
    if (machine->ranks > 0)
        as_strbuf_printf(&text, ", with %" PRId64 " rank%s%s%s", machine->ranks,
                         AS_PLURAL(machine->ranks), *machine->transport ? " connected by " : "",
                         machine->transport);
    as_strbuf_printf(&text, ".\n%s", machine->shares_cores ? AS_SHARED_CORES_NOTE : "");
    as_document_notes(doc, &text);
    add_table(file, machine, doc);
}

/* Totals each compression over the file's tensors. A tensor that appears twice counts once. */
static void add_totals(struct reduction_span file, struct as_document doc)
{
    static const char *const headings[] = {"all tensors", "tensors",         "elements",
                                           "bytes",       "relative volume", NULL};
    struct as_grid grid = {0};
    for (const struct as_reduction_result *first = file.begin; first < file.end; first++) {
        double tensors = 0, elements = 0, bytes = 0;
        if (first->failure || !is_first_of_kind(file, first, same_label))
            continue;
        for (const struct as_reduction_result *r = first, *counted = NULL; r < file.end; r++) {
            if (!same_label(r, first) || (counted && strcmp(counted->tensor, r->tensor) == 0))
                continue;
            counted = r;
            tensors++;
            elements += r->metrics[AS_REDUCTION_ELEMENTS];
            bytes += r->metrics[AS_REDUCTION_BYTES];
        }
        if (grid.count == 0) {
            as_grid_add_all(&grid, headings);
            as_grid_end_headings(&grid);
        }
        as_grid_add(&grid, first->label);
        as_grid_add(&grid, as_real(tensors).text);
        as_grid_add(&grid, as_real(elements).text);
        as_grid_add(&grid, as_real(bytes).text);
        as_grid_add(&grid,
                    as_format_ratio(elements > 0 ? bytes / (sizeof(float) * elements) : NAN).text);
    }
    as_document_grid(doc, &grid);
}

static double elements_in(struct reduction_span tensor)
{
    double elements = 0;
    for (const struct as_reduction_result *r = tensor.begin; r < tensor.end; r++)
        elements = fmax(elements, r->metrics[AS_REDUCTION_ELEMENTS]);
    return elements;
}

static void add_plot(struct reduction_span tensor, int error, struct as_document doc)
{
    struct as_scatter scatter = {
        .name = as_reduction_metrics[error].name,
        .subject = tensor.begin < tensor.end && *tensor.begin->tensor ? tensor.begin->tensor : NULL,
        .dense = NAN};
    for (const struct as_reduction_result *r = tensor.begin; r < tensor.end; r++)
        as_scatter_add(&scatter, r->label, r->metrics[AS_REDUCTION_VOLUME], r->metrics[error]);
    as_document_scatter(doc, &scatter);
}

/* Plots both errors of the largest tensors. The terminal gets only the first plot. */
static void add_plots(struct reduction_span file, struct as_document doc)
{
    struct reduction_span largest[MAX_TENSORS_DRAWN] = {0};
    for (struct reduction_span rest = file; rest.begin < rest.end;) {
        struct reduction_span tensor = first_group(rest, true);
        rest.begin = tensor.end;
        for (size_t i = 0; i < MAX_TENSORS_DRAWN; i++) {
            const struct reduction_span displaced = largest[i];
            if (elements_in(tensor) > elements_in(displaced)) {
                largest[i] = tensor;
                tensor = displaced;
            }
        }
    }
    add_plot(largest[0], AS_REDUCTION_ERROR, doc);
    for (size_t i = 1; doc.is_html && i < 2 * AS_COUNT(largest); i++)
        add_plot(largest[i / 2], i % 2 ? AS_REDUCTION_KEPT_ERROR : AS_REDUCTION_ERROR, doc);
}

static void render_file(struct reduction_span file, struct as_document doc)
{
    struct as_strbuf text = {0};
    as_strbuf_printf(&text, "Tensors of %s",
                     *file.begin->file ? file.begin->file : "an unnamed file");
    as_document_title(doc, &text);
    add_plots(file, doc);
    add_table(file, NULL, doc);
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++)
        if (r->timing != AS_UNTIMED && is_first_of_kind(file, r, same_machine))
            add_times(file, r, doc);
    if (first_group(file, true).end < file.end)
        add_totals(file, doc);
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++)
        if (r->failure)
            as_strbuf_printf(&text, "Failed%s%s%s%s: %s\n", *r->tensor ? " on " : "", r->tensor,
                             *r->label ? " with " : "", r->label,
                             *r->failure ? r->failure : "no reason is given");
    as_document_notes(doc, &text);
}

void as_render_reductions(const struct as_reduction_list *list, struct as_document doc)
{
    for (size_t done = 0; done < list->count;) {
        const struct reduction_span file = first_group(
            (struct reduction_span){.begin = list->items + done, .end = list->items + list->count},
            false);
        render_file(file, doc);
        done = (size_t)(file.end - list->items);
    }
}
