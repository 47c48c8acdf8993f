/* Reopens a cost estimator as the plans of a stream change their hardware. */
#include "report/sharding/stream_estimator.h"

#include <string.h>

/* The profiler's cache depends only on the tables, so it is kept when the hardware changes. */
static bool reopen(struct as_stream_estimator *stream, const char *preset, struct as_error *err)
{
    const struct as_reuse_profiler profiler = stream->estimator.profiler;
    const struct as_cost_estimator_options options = {
        .cost_model = stream->cost_model,
        .hardware = preset,
        .estimator = stream->is_torchrec && !stream->cost_model ? AS_ESTIMATOR_TORCHREC
                                                                : AS_ESTIMATOR_FORMULA};
    stream->estimator.profiler = (struct as_reuse_profiler){0};
    as_cost_estimator_close(&stream->estimator);
    stream->is_open = as_cost_estimator_open(&stream->estimator, options, err);
    stream->estimator.profiler = profiler;
    return stream->is_open;
}

bool as_stream_estimator_select(struct as_stream_estimator *stream, const char *preset,
                                bool is_torchrec, const struct as_observer *observer,
                                struct as_error *err)
{
    const bool same_preset = strcmp(preset, as_strbuf_cstr(&stream->preset)) == 0;
    if (stream->is_open && same_preset && stream->is_torchrec == is_torchrec)
        return true;
    as_strbuf_free(&stream->preset);
    as_strbuf_puts(&stream->preset, preset);
    stream->is_open = stream->is_preset_missing = false;
    stream->is_torchrec = is_torchrec;
    if (!as_strbuf_ok(&stream->preset, err))
        return false;
    if (reopen(stream, preset, err))
        return true;
    if (err->code == AS_TOO_LARGE || strcmp(preset, AS_DEFAULT_HARDWARE) == 0)
        return false;
    as_warn(observer, "using the " AS_DEFAULT_HARDWARE " preset instead of a plan's own: %s",
            err->message);
    stream->is_preset_missing = true;
    return reopen(stream, AS_DEFAULT_HARDWARE, err);
}

void as_stream_estimator_close(struct as_stream_estimator *stream)
{
    as_cost_estimator_close(&stream->estimator);
    as_strbuf_free(&stream->preset);
    *stream = (struct as_stream_estimator){0};
}
