/* as-report and as-export, each in the one format that `choice` picks. They write only UTF-8. */
#ifndef AS_TESTS_FUZZ_REPORTS_H
#define AS_TESTS_FUZZ_REPORTS_H

#include "export/export.h"
#include "harness.h"
#include "report/report.h"

static inline void try_report(const char *path, size_t choice)
{
    const struct as_report_options reports[] = {
        {path, .format = AS_REPORT_TABLE}, {path, .format = AS_REPORT_CSV},
        {path, .format = AS_REPORT_HTML},  {path, .format = AS_REPORT_STEPTIME_MEMORIES},
        {path, .explain = true},
    };
    const struct as_export_options exports[] = {{AS_EXPORT_TORCHREC, -1, path},
                                                {AS_EXPORT_DEVICE_MAP, -1, path},
                                                {AS_EXPORT_SPLIT_SPEC, -1, path}};
    struct as_text text = {0};
    FILE *out = stream_into(&text);
    int64_t failures;
    accepted(as_report(&reports[choice % AS_COUNT(reports)], out, &listener, &failures, &why));
    accepted(
        as_export_stream(&exports[choice % AS_COUNT(exports)], out, &listener, &failures, &why));
    fclose(out);
    INSIST(as_utf8_valid(as_text_string(&text)));
    as_text_free(&text);
}

#endif
