/* The CSV table of as-reduce's records. */
#include "report/compress/compress.h"

#include "report/render/csv_cells.h"

#include <math.h>

void as_render_reductions_csv(const struct as_reduction_list *list, struct as_strbuf *out)
{
    as_strbuf_puts(out, "file,tensor,label,timing,hardware,ranks,shared_cores,");
    for (int f = 0; f < AS_REDUCTION_METRICS; f++)
        as_csv_text(out, as_reduction_metrics[f].key);
    as_strbuf_puts(out, "error\n");
    for (const struct as_reduction_result *r = list->items; r < list->items + list->count; r++) {
        as_csv_text(out, r->file);
        as_csv_text(out, r->tensor);
        as_csv_text(out, r->label);
        as_csv_text(out, as_timing_names[r->timing]);
        as_csv_text(out, r->hardware);
        as_csv_integer(out, r->ranks > 0 ? (double)r->ranks : NAN);
        as_csv_bool(out, r->ranks > 0, r->shares_cores);
        for (int f = 0; f < AS_REDUCTION_METRICS; f++)
            (f < AS_REDUCTION_VOLUME ? as_csv_integer : as_csv_real)(out, r->metrics[f]);
        as_csv_text(out, r->failure ? r->failure : "");
        as_csv_end_line(out);
    }
}
