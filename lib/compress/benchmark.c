#include "compress/benchmark.h"

#include "core/emit.h"
#include "core/machine.h"
#include "comm/station.h"
#include "sharding/plan/conditions.h"
#include "sharding/plan/latency.h"

#include <math.h>

static void carve(struct as_reduce_benchmark *a, struct as_carver *device, struct as_carver *host)
{
    struct as_reducer *reducer = &a->swap.reducer;
    a->gradient = as_carve_floats(device, reducer->most, 1);
    a->residual = as_carve_floats(device, reducer->grace->has_residual ? reducer->most : 0, 1);
    as_reducer_place_buffers(reducer, device, as_backend_is_host(reducer->dense->backend) ? NULL : host);
}

bool as_reduce_benchmark_allocate(struct as_reduce_benchmark *a, struct as_error *err)
{
    const struct as_dense *dense = a->swap.reducer.dense;
    struct as_carver device = {0}, host = {0};
    carve(a, &device, &host);
    if (!as_station_check_room(dense, a->swap.comm, (int64_t)device.used, (int64_t)host.used,
                               err) ||
        !as_buffer_allocate(dense->backend, &a->memory, device.used, err) ||
        !AS_POOL_NEW(&a->pool, host.base, host.used, err))
        return false;
    carve(a, &(struct as_carver){a->memory.data}, &(struct as_carver){host.base});
    return true;
}

void as_reduce_benchmark_free(struct as_reduce_benchmark *a)
{
    if (a->memory.data)
        as_buffer_free(a->swap.reducer.dense->backend, &a->memory);
    as_compressed_exchange_free(&a->swap);
    as_pool_clear(&a->pool);
}

/* As at a run's first step. */
static bool reset(const struct as_reduce_benchmark *a, const struct as_array *array, struct as_error *err)
{
    const struct as_dense *dense = a->swap.reducer.dense;
    if (a->swap.reducer.grace->has_residual)
        as_dense_zero(dense, as_matrix_at(a->residual, AS_FP32, 1, array->elements));
    return dense->backend->ops->upload(dense->backend, a->gradient, array->values,
                                       array->elements * sizeof(float), err);
}

/* Of the whole tensor and of its kept entries. With nothing to lose, it is 0. */
static void emit_errors(const struct as_array *array, struct as_sparse_tensor kept, struct as_sparse_tensor sent,
                        struct as_text *out)
{
    double lost[2] = {0}, all[2] = {0};
    for (uint32_t i = 0, k = 0, s = 0; i < array->elements; i++) {
        const bool is_kept = !kept.indices || (k < kept.count && kept.indices[k] == i);
        const bool is_sent = !sent.indices || (s < sent.count && sent.indices[s] == i);
        const double value = array->values[i], gap = value - (is_sent ? sent.values[s] : 0);
        for (int part = 0; part <= is_kept; part++) {
            lost[part] += gap * gap;
            all[part] += value * value;
        }
        k += is_kept;
        s += is_sent;
    }
    as_emit_real(out, "relative_error", lost[0] == 0 ? 0 : sqrt(lost[0] / all[0]));
    as_emit_real(out, "kept_error", lost[1] == 0 ? 0 : sqrt(lost[1] / all[1]));
}

static bool describe(struct as_reduce_benchmark *a, const struct as_array *array,
                     const struct as_gradient *gradient, struct as_text *file, struct as_text *out,
                     struct as_error *err)
{
    struct as_reducer *reducer = &a->swap.reducer;
    struct as_text message = {0};
    struct as_reduction_stats r;
    const size_t start = file->length;
    const bool ok =
        reset(a, array, err) && as_reducer_encode(reducer, gradient, 1, 0, &message, &r, err);
    if (ok) {
        as_frame_write(&array->tensor, &message, file);
        as_emit_int(out, "elements", array->elements);
        as_emit_int(out, "kept", r.kept);
        as_emit_int(out, "sent", r.sent);
        as_emit_int(out, "bytes", (int64_t)(file->length - start));
        as_emit_int(out, "message_bytes", (int64_t)r.size.bytes);
        as_emit_int(out, "index_bytes", (int64_t)r.size.index_bytes);
        as_emit_int(out, "value_bytes", (int64_t)r.size.value_bytes);
        as_emit_real(out, "relative_volume",
                     (double)(file->length - start) / (4.0 * array->elements));
        as_emit_real(out, "bits_per_index", 8 * (double)r.size.index_bytes / r.kept);
        as_emit_real(out, "bits_per_value", 8 * (double)r.size.value_bytes / r.kept);
        emit_errors(array, reducer->kept, reducer->sent, out);
    }
    as_text_free(&message);
    return ok && as_text_ok(file, err);
}

enum { SELECT, ENCODE, DECODE, EXCHANGE, DENSE, TIMES };

/* The ranks' mean times in seconds, and the mean size of their messages. The dense all-reduce comes
 * first, so that the gradient ends as the compressed mean. */
static bool run_round(struct as_reduce_benchmark *a, const struct as_array *array,
                      const struct as_gradient *gradient, double seconds[TIMES], double *bytes,
                      struct as_error *err)
{
    struct as_comm *comm = a->swap.comm;
    struct as_reduction_stats r;
    if (!reset(a, array, err) || !as_comm_barrier(comm, err))
        return false;
    double began = as_now();
    if (!as_comm_all_reduce(comm, (struct as_span){a->gradient, array->elements, AS_FP32}, err))
        return false;
    const double dense = as_now() - began;
    if (!reset(a, array, err) || !as_comm_barrier(comm, err))
        return false;
    began = as_now();
    if (!as_compressed_exchange_run(&a->swap, gradient, 1, (struct as_gradient_scales){1, 1}, 0, &r, err))
        return false;
    double sums[] = {r.selecting,      r.encoding, r.decoding,
                     as_now() - began, dense,      (double)r.size.bytes};
    if (!as_comm_sum(comm, sums, AS_COUNT(sums), err))
        return false;
    for (int i = 0; i < TIMES; i++)
        seconds[i] = sums[i] / as_comm_place(comm)->ranks;
    *bytes = sums[TIMES] / as_comm_place(comm)->ranks;
    return true;
}

/* Compression pays on links that take longer over the bytes that it saves than it takes to code. A
 * rank sends 2 (W - 1) / W times its data in an all-reduce, and W - 1 times in an all-gather. */
static void emit_exchange(const struct as_reduce_benchmark *a, uint32_t elements,
                          const double seconds[TIMES], double bytes, struct as_text *out)
{
    const struct as_place *place = as_comm_place(a->swap.comm);
    const double others = place->ranks - 1, reduced = 2 * others / place->ranks;
    const double saved =
        reduced * 4 * elements -
        (a->swap.reducer.grace->communicator == AS_ALLREDUCE ? reduced : others) * bytes;
    as_emit_int(out, "ranks", place->ranks);
    as_emit_string(out, "carrier", as_comm_carrier(a->swap.comm));
    as_emit_bool(out, "shared_cores", place->shares_cores);
    as_emit_real(out, "exchange_ms", as_round_ms(1e3 * seconds[EXCHANGE]));
    as_emit_real(out, "dense_ms", as_round_ms(1e3 * seconds[DENSE]));
    as_emit_real(out, "speedup", round(1e4 * seconds[DENSE] / seconds[EXCHANGE]) / 1e4);
    as_emit_real(out, "break_even_bytes_per_second",
                 round(fmax(saved, 0) / (seconds[SELECT] + seconds[ENCODE] + seconds[DECODE])));
}

bool as_reduce_benchmark_run(struct as_reduce_benchmark *a, struct as_array *array, struct as_text *file,
              struct as_text *out, struct as_error *err)
{
    struct as_backend *backend = a->swap.reducer.dense->backend;
    const struct as_gradient gradient = {*array->tensor.name ? array->tensor.name : "the tensor",
                                         a->gradient, AS_FP32, array->elements, a->residual};
    double least[TIMES] = {0}, seconds[TIMES], bytes = 0;
    if (!describe(a, array, &gradient, file, out, err))
        return false;
    for (int round = 0; round < a->rounds; round++) {
        if (!run_round(a, array, &gradient, seconds, &bytes, err))
            return false;
        for (int i = 0; i < TIMES; i++)
            least[i] = round == 0 ? seconds[i] : fmin(least[i], seconds[i]);
    }
    as_emit_open(out, as_timings_key(backend), '{');
    as_emit_string(out, "backend", backend->name);
    as_emit_string(out, "hardware", backend->hardware);
    as_emit_real(out, "select_ms", as_round_ms(1e3 * least[SELECT]));
    as_emit_real(out, "encode_ms", as_round_ms(1e3 * least[ENCODE]));
    as_emit_real(out, "decode_ms", as_round_ms(1e3 * least[DECODE]));
    if (as_comm_place(a->swap.comm)->ranks > 1)
        emit_exchange(a, array->elements, least, bytes, out);
    as_emit_close(out, '}');
    return backend->ops->download(backend, array->values, a->gradient,
                                  array->elements * sizeof(float), err);
}
