/* as-reduce's records, file by file. */
#include "report/compress/compress.h"
#include "report/formats.h"

#include <math.h>
#include <string.h>

enum { MOST_TENSORS_DRAWN = 3 };

/* Some neighbours in the list. */
struct span {
    const struct as_reduction_result *begin, *end;
};

/* Those at the start of a span that are of one file, or of one tensor too. */
static struct span leading(struct span span, bool by_tensor)
{
    const struct as_reduction_result *r = span.begin;
    while (r < span.end && strcmp(r->file, span.begin->file) == 0 &&
           (!by_tensor || strcmp(r->tensor, span.begin->tensor) == 0))
        r++;
    return (struct span){span.begin, r};
}

static bool same_machine(const struct as_reduction_result *a, const struct as_reduction_result *b)
{
    return a->timing == b->timing && a->ranks == b->ranks && a->shares_cores == b->shares_cores &&
           strcmp(a->hardware, b->hardware) == 0 && strcmp(a->backend, b->backend) == 0 &&
           strcmp(a->carrier, b->carrier) == 0;
}

static bool same_label(const struct as_reduction_result *a, const struct as_reduction_result *b)
{
    return !a->failure && !b->failure && strcmp(a->label, b->label) == 0;
}

typedef bool likeness(const struct as_reduction_result *a, const struct as_reduction_result *b);

static bool is_first(struct span span, const struct as_reduction_result *r, likeness *alike)
{
    while (span.begin < r && !alike(span.begin, r))
        span.begin++;
    return span.begin == r;
}

static void add_cell(const struct as_reduction_result *r, int figure, struct as_grid *grid)
{
    const double value = r->figures[figure];
    const bool is_share = figure == AS_REDUCTION_VOLUME || figure == AS_REDUCTION_ERROR ||
                          figure == AS_REDUCTION_KEPT_ERROR;
    if (figure == AS_REDUCTION_BREAK_EVEN && !isnan(value))
        as_grid_add_pair(grid, as_format_brief(value * 8 / 1e6).text, "Mbit/s");
    else
        as_grid_add(grid, (figure < AS_REDUCTION_VOLUME && !isnan(value) ? as_real(value)
                           : is_share                                    ? as_share(value)
                                                                         : as_format_brief(value))
                              .text);
}

/* With a `machine`, the times that were taken on it; else the sizes and errors of all. Columns that
 * no row has are left out. */
static void add_table(struct span file, const struct as_reduction_result *machine,
                      struct as_document sheet)
{
    bool is_shown[AS_REDUCTION_METRICS] = {0}, is_named = false;
    struct as_grid grid = {0};
    size_t columns = 0;
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++) {
        is_named |= *r->tensor != '\0';
        for (int f = 0; f < AS_REDUCTION_METRICS && (!machine || same_machine(r, machine)); f++)
            is_shown[f] |=
                (f >= AS_REDUCTION_SELECT_MS) == (machine != NULL) && !isnan(r->figures[f]);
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
        as_text_printf(&grid.cells, "%s%s", r->tensor, *r->tensor ? ": " : "");
        as_grid_add(&grid, r->label);
        for (int f = 0; f < AS_REDUCTION_METRICS; f++)
            if (is_shown[f])
                add_cell(r, f, &grid);
    }
    as_document_grid(sheet, &grid);
}

static void add_times(struct span file, const struct as_reduction_result *machine,
                      struct as_document sheet)
{
    struct as_text words = {0};
    as_text_printf(&words, "%s on %s",
                   machine->timing == AS_MEASURED ? "Measured" : "Simulated, and not measured,",
                   *machine->hardware ? machine->hardware : "unnamed hardware");
    if (*machine->backend)
        as_text_printf(&words, " (%s)", machine->backend);
    if (machine->ranks > 0)
        as_text_printf(&words, ", with %" PRId64 " rank%s%s%s", machine->ranks,
                       AS_PLURAL(machine->ranks), *machine->carrier ? " joined by " : "",
                       machine->carrier);
    as_text_printf(&words, ".\n%s", machine->shares_cores ? AS_SHARED_CORES_NOTE : "");
    as_document_notes(sheet, &words);
    add_table(file, machine, sheet);
}

/* A tensor that was given twice counts once. */
static void add_totals(struct span file, struct as_document sheet)
{
    static const char *const headings[] = {"all tensors", "tensors",         "elements",
                                           "bytes",       "relative volume", NULL};
    struct as_grid grid = {0};
    for (const struct as_reduction_result *first = file.begin; first < file.end; first++) {
        double tensors = 0, elements = 0, bytes = 0;
        if (first->failure || !is_first(file, first, same_label))
            continue;
        for (const struct as_reduction_result *r = first, *counted = NULL; r < file.end; r++) {
            if (!same_label(r, first) || (counted && strcmp(counted->tensor, r->tensor) == 0))
                continue;
            counted = r;
            tensors++;
            elements += r->figures[AS_REDUCTION_ELEMENTS];
            bytes += r->figures[AS_REDUCTION_BYTES];
        }
        if (grid.count == 0) {
            as_grid_add_all(&grid, headings);
            as_grid_end_headings(&grid);
        }
        as_grid_add(&grid, first->label);
        as_grid_add(&grid, as_real(tensors).text);
        as_grid_add(&grid, as_real(elements).text);
        as_grid_add(&grid, as_real(bytes).text);
        as_grid_add(&grid, as_share(elements > 0 ? bytes / (sizeof(float) * elements) : NAN).text);
    }
    as_document_grid(sheet, &grid);
}

static double elements_in(struct span tensor)
{
    double elements = 0;
    for (const struct as_reduction_result *r = tensor.begin; r < tensor.end; r++)
        elements = fmax(elements, r->figures[AS_REDUCTION_ELEMENTS]);
    return elements;
}

static void add_plot(struct span tensor, int error, struct as_document sheet)
{
    struct as_scatter scatter = {
        as_reduction_metrics[error].name,
        tensor.begin < tensor.end && *tensor.begin->tensor ? tensor.begin->tensor : NULL, NAN};
    for (const struct as_reduction_result *r = tensor.begin; r < tensor.end; r++)
        as_scatter_add(&scatter, r->label, r->figures[AS_REDUCTION_VOLUME], r->figures[error]);
    as_document_scatter(sheet, &scatter);
}

/* Of the largest tensors. The terminal gets only the first. */
static void add_plots(struct span file, struct as_document sheet)
{
    struct span largest[MOST_TENSORS_DRAWN] = {0};
    for (struct span rest = file; rest.begin < rest.end;) {
        struct span tensor = leading(rest, true);
        rest.begin = tensor.end;
        for (size_t i = 0; i < MOST_TENSORS_DRAWN; i++) {
            const struct span held = largest[i];
            if (elements_in(tensor) > elements_in(held)) {
                largest[i] = tensor;
                tensor = held;
            }
        }
    }
    add_plot(largest[0], AS_REDUCTION_ERROR, sheet);
    for (size_t i = 1; sheet.is_page && i < 2 * AS_COUNT(largest); i++)
        add_plot(largest[i / 2], i % 2 ? AS_REDUCTION_KEPT_ERROR : AS_REDUCTION_ERROR, sheet);
}

static void render_file(struct span file, struct as_document sheet)
{
    struct as_text words = {0};
    as_text_printf(&words, "Tensors of %s",
                   *file.begin->file ? file.begin->file : "an unnamed file");
    as_document_title(sheet, &words);
    add_plots(file, sheet);
    add_table(file, NULL, sheet);
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++)
        if (r->timing != AS_UNTIMED && is_first(file, r, same_machine))
            add_times(file, r, sheet);
    if (leading(file, true).end < file.end)
        add_totals(file, sheet);
    for (const struct as_reduction_result *r = file.begin; r < file.end; r++)
        if (r->failure)
            as_text_printf(&words, "Failed%s%s%s%s: %s\n", *r->tensor ? " on " : "", r->tensor,
                           *r->label ? " with " : "", r->label,
                           *r->failure ? r->failure : "no reason is given");
    as_document_notes(sheet, &words);
}

void as_render_reductions(const struct as_reduction_list *list, struct as_document sheet)
{
    for (size_t done = 0; done < list->count;) {
        const struct span file =
            leading((struct span){list->items + done, list->items + list->count}, false);
        render_file(file, sheet);
        done = (size_t)(file.end - list->items);
    }
}
