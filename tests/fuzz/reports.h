/* Runs as-report and as-export on a file, each in the format that `choice` picks, and checks that
 * they write valid UTF-8. */
#ifndef AS_TESTS_FUZZ_REPORTS_H
#define AS_TESTS_FUZZ_REPORTS_H

#include "core/utf8.h"
#include "export/export.h"
#include "harness.h"
#include "report/report.h"

static inline void try_report(const char *path, size_t choice)
{
    enum { EXPLAIN = AS_REPORT_STEPTIME_MEMORIES + 1, EXPORTS = AS_EXPORT_SPLIT_SPEC + 1 };
    const int mode = (int)(choice % (EXPLAIN + 1));
    const struct as_report_options report = {
        .input = path, .format = mode % EXPLAIN, .explain = mode == EXPLAIN};
    struct as_export_options export = as_export_defaults();
    export.input = path;
    export.format = (int)(choice % EXPORTS);
    export.optimizer = export.format == AS_EXPORT_TORCHREC ? AS_ADAM : -1;
    struct as_strbuf text = {0};
    FILE *out = stream_into(&text);
    int64_t failures;
    accepted(as_report(&report, out, &listener, &failures, &why));
    accepted(as_export_stream(&export, out, &listener, &failures, &why));
    fclose(out);
    INSIST(as_utf8_valid(as_strbuf_cstr(&text)));
    as_strbuf_free(&text);
}

#endif
