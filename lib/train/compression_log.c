#include "train/compression_log.h"

#include "core/emit.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"

#include <math.h>

static void open_times(const struct as_logger *book, struct as_text *out)
{
    as_emit_open(out, as_timings_key(book->recipe->dense->backend), '{');
}

static bool log_volume(struct as_logger *book, const struct as_grad_compressor *z, struct as_error *err)
{
    const struct as_train_progress *s = book->standing;
    struct as_text out = {0};
    as_emit_int(&out, "iteration", s->iteration);
    as_emit_int(&out, "bytes", z->bytes);
    as_emit_int(&out, "dense_bytes", z->dense_bytes);
    as_emit_real(&out, "relative_volume", (double)z->bytes / (double)z->dense_bytes);
    as_emit_real(&out, "mean_relative_volume", s->volumes / (double)s->exchanges);
    return as_logger_write(book, "volume", &out, err);
}

static bool log_time(struct as_logger *book, const struct as_phase_seconds *t, struct as_error *err)
{
    const double coding = t->phases[AS_PHASE_CODING],
                 exchange = t->phases[AS_PHASE_COMMUNICATION] + coding;
    struct as_text out = {0};
    as_emit_int(&out, "iteration", book->standing->iteration);
    open_times(book, &out);
    as_emit_real(&out, "step_s", round(t->seconds * 1e9) / 1e9);
    as_emit_real(&out, "exchange_s", round(exchange * 1e9) / 1e9);
    as_emit_real(&out, "coding_s", round(coding * 1e9) / 1e9);
    as_emit_real(&out, "computation_s", round((t->seconds - exchange) * 1e9) / 1e9);
    as_emit_close(&out, '}');
    return as_logger_write(book, "time", &out, err);
}

static void emit_codec(const struct as_logger *book, const struct as_gradient *g,
                       const struct as_reduction_stats *r, struct as_text *out)
{
    as_emit_int(out, "iteration", book->standing->iteration);
    as_emit_string(out, "tensor", g->name);
    as_emit_int(out, "elements", g->elements);
    as_emit_int(out, "kept", r->kept);
    as_emit_real(out, "index_volume", (double)r->size.index_bytes / (4.0 * g->elements));
    as_emit_real(out, "value_volume", (double)r->size.value_bytes / (4.0 * g->elements));
    open_times(book, out);
    as_emit_real(out, "encode_ms", as_round_ms(1e3 * r->encoding));
    as_emit_real(out, "decode_ms", as_round_ms(1e3 * r->decoding));
    as_emit_close(out, '}');
}

/* Which tensors were coded differs from rank to rank, so all of them go through every one. */
static bool log_codecs(struct as_logger *book, const struct as_grad_compressor *z, struct as_error *err)
{
    for (size_t i = 0; i < z->count; i++) {
        struct as_text out = {0};
        if (z->reductions[i].size.is_coded)
            emit_codec(book, &z->gradients[i], &z->reductions[i], &out);
        if (!as_logger_write(book, "codec", &out, err))
            return false;
    }
    return true;
}

bool as_log_compression(struct as_logger *book, const struct as_grad_compressor *z,
                     const struct as_phase_seconds *latest, struct as_error *err)
{
    const struct as_run_options *o = book->recipe->options;
    return (!o->micro_benchmark || log_codecs(book, z, err)) &&
           (!o->log_volume || z->bytes == 0 || log_volume(book, z, err)) &&
           (!o->log_time || log_time(book, latest, err));
}
