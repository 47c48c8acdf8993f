/* Compresses one tensor, times the exchange over several rounds, and writes the results as JSON. */
#include "compress/benchmark.h"

#include "cluster/timings.h"
#include "comm/device.h"
#include "core/json_writer.h"
#include "core/machine.h"

#include <math.h>

static void place_buffers(struct as_reduce_benchmark *bench, struct as_bump_allocator *device,
                          struct as_bump_allocator *host)
{
    struct as_reducer *reducer = &bench->exchange.reducer;
    bench->gradient = as_carve_floats(device, reducer->max_elements, 1);
    bench->residual =
        as_carve_floats(device, reducer->grace->has_residual ? reducer->max_elements : 0, 1);
    as_reducer_place_buffers(reducer, device,
                             as_backend_is_host(reducer->dense->backend) ? NULL : host);
}

bool as_reduce_benchmark_allocate(struct as_reduce_benchmark *bench, struct as_error *err)
{
    const struct as_dense *dense = bench->exchange.reducer.dense;
    struct as_bump_allocator device = {0}, host = {0};
    place_buffers(bench, &device, &host);
    if (!as_device_check_memory(dense, bench->exchange.comm, (int64_t)device.used,
                                (int64_t)host.used, err))
        return false;
    if (!as_buffer_allocate(dense->backend, &bench->memory, device.used, err) ||
        !AS_ARENA_NEW(&bench->arena, host.base, host.used, err))
        return false;
    place_buffers(bench, &(struct as_bump_allocator){.base = bench->memory.data},
                  &(struct as_bump_allocator){.base = host.base});
    return true;
}

void as_reduce_benchmark_free(struct as_reduce_benchmark *bench)
{
    if (bench->memory.data)
        as_buffer_free(bench->exchange.reducer.dense->backend, &bench->memory);
    as_compressed_exchange_free(&bench->exchange);
    as_mem_arena_clear(&bench->arena);
}

/* Uploads the gradient and zeroes the residual, as at the first step of training. */
static bool reset(const struct as_reduce_benchmark *bench, const struct as_array *array,
                  struct as_error *err)
{
    const struct as_dense *dense = bench->exchange.reducer.dense;
    if (bench->exchange.reducer.grace->has_residual)
        as_dense_zero(dense, as_matrix_at(bench->residual, AS_FP32, 1, array->elements));
    return dense->backend->ops->upload(dense->backend, bench->gradient, array->values,
                                       array->elements * sizeof(float), err);
}

/* Writes the relative L2 error of the whole tensor and of its kept entries. 0 / 0 counts as 0. */
static void emit_errors(const struct as_array *array, struct as_sparse_tensor kept,
                        struct as_sparse_tensor sent, struct as_strbuf *out)
{
    double error = 0, norm = 0, kept_error = 0, kept_norm = 0; /* all squared */
    for (uint32_t i = 0, k = 0, s = 0; i < array->elements; i++) {
        const bool is_kept = !kept.indices || (k < kept.count && kept.indices[k] == i);
        const bool is_sent = !sent.indices || (s < sent.count && sent.indices[s] == i);
        const double value = array->values[i], lost = value - (is_sent ? sent.values[s] : 0);
        error += lost * lost;
        norm += value * value;
        if (is_kept) {
            kept_error += lost * lost;
            kept_norm += value * value;
        }
        k += is_kept;
        s += is_sent;
    }
    as_json_put_real(out, "relative_error", error == 0 ? 0 : sqrt(error / norm));
    as_json_put_real(out, "kept_error", kept_error == 0 ? 0 : sqrt(kept_error / kept_norm));
}

/* Encodes the tensor once, appends its frame to `file`, and writes its sizes and errors. */
static bool encode_and_report(struct as_reduce_benchmark *bench, const struct as_array *array,
                              const struct as_gradient *gradient, struct as_strbuf *file,
                              struct as_strbuf *out, struct as_error *err)
{
    struct as_reducer *reducer = &bench->exchange.reducer;
    struct as_strbuf message = {0};
    struct as_reduction_stats stats;
    const size_t start = file->length;
    const bool ok = reset(bench, array, err) &&
                    as_reducer_encode(reducer, gradient, 1, 0, &message, &stats, err);
    if (ok) {
        as_frame_write(&array->tensor, &message, file);
        as_json_put_int(out, "elements", array->elements);
        as_json_put_int(out, "kept", stats.kept);
        as_json_put_int(out, "sent", stats.sent);
        as_json_put_int(out, "bytes", (int64_t)(file->length - start));
        as_json_put_int(out, "message_bytes", (int64_t)stats.size.bytes);
        as_json_put_int(out, "index_bytes", (int64_t)stats.size.index_bytes);
        as_json_put_int(out, "value_bytes", (int64_t)stats.size.value_bytes);
        as_json_put_real(out, "relative_volume",
                         (double)(file->length - start) / (4.0 * array->elements));
        as_json_put_real(out, "bits_per_index", 8 * (double)stats.size.index_bytes / stats.kept);
        as_json_put_real(out, "bits_per_value", 8 * (double)stats.size.value_bytes / stats.kept);
        emit_errors(array, reducer->kept, reducer->sent, out);
    }
    as_strbuf_free(&message);
    return ok && as_strbuf_ok(file, err);
}

enum { SELECT, ENCODE, DECODE, EXCHANGE, DENSE, TIMERS };

/* Times one dense all-reduce and one compressed exchange. Times and the message size are means
 * over the ranks. The all-reduce runs first, so that the gradient ends as the compressed mean. */
static bool run_round(struct as_reduce_benchmark *bench, const struct as_array *array,
                      const struct as_gradient *gradient, double seconds[TIMERS], double *bytes,
                      struct as_error *err)
{
    struct as_comm *comm = bench->exchange.comm;
    const struct as_span whole = {
        .data = bench->gradient, .count = array->elements, .dtype = AS_FP32};
    const struct as_gradient_scales unscaled = {.before = 1, .after = 1};
    struct as_reduction_stats stats;
    if (!reset(bench, array, err) || !as_comm_barrier(comm, err))
        return false;
    double began = as_now();
    if (!as_comm_all_reduce(comm, whole, err))
        return false;
    const double dense = as_now() - began;
    if (!reset(bench, array, err) || !as_comm_barrier(comm, err))
        return false;
    began = as_now();
    if (!as_compressed_exchange_run(&bench->exchange, gradient, 1, unscaled, 0, &stats, err))
        return false;
    double sums[] = {
        [SELECT] = stats.selecting,
        [ENCODE] = stats.encoding,
        [DECODE] = stats.decoding,
        [EXCHANGE] = as_now() - began,
        [DENSE] = dense,
        [TIMERS] = (double)stats.size.bytes,
    };
    if (!as_comm_sum(comm, sums, AS_COUNT(sums), err))
        return false;
    for (int i = 0; i < TIMERS; i++)
        seconds[i] = sums[i] / as_comm_rank_info(comm)->ranks;
    *bytes = sums[TIMERS] / as_comm_rank_info(comm)->ranks;
    return true;
}

/* Compression pays off below the break-even bandwidth, saved bytes / compression time. With
 * world size W, a rank sends 2 (W - 1) / W times its payload in an all-reduce, and W - 1 times
 * in an all-gather. */
static void emit_exchange(const struct as_reduce_benchmark *bench, uint32_t elements,
                          const double seconds[TIMERS], double bytes, struct as_strbuf *out)
{
    const struct as_rank_info *rank_info = as_comm_rank_info(bench->exchange.comm);
    const bool all_reduces = bench->exchange.reducer.grace->communicator == AS_ALLREDUCE;
    const double all_gather_factor = rank_info->ranks - 1,
                 all_reduce_factor = 2 * all_gather_factor / rank_info->ranks;
    const double saved = all_reduce_factor * 4 * elements -
                         (all_reduces ? all_reduce_factor : all_gather_factor) * bytes;
    as_json_put_int(out, "ranks", rank_info->ranks);
    as_json_put_string(out, "carrier", as_comm_transport_name(bench->exchange.comm));
    as_json_put_bool(out, "shared_cores", rank_info->shares_cores);
    as_json_put_real(out, "exchange_ms", as_round_ms(1e3 * seconds[EXCHANGE]));
    as_json_put_real(out, "dense_ms", as_round_ms(1e3 * seconds[DENSE]));
    as_json_put_real(out, "speedup", round(1e4 * seconds[DENSE] / seconds[EXCHANGE]) / 1e4);
    as_json_put_real(out, "break_even_bytes_per_second",
                     round(fmax(saved, 0) / (seconds[SELECT] + seconds[ENCODE] + seconds[DECODE])));
}

bool as_reduce_benchmark_run(struct as_reduce_benchmark *bench, struct as_array *array,
                             struct as_strbuf *file, struct as_strbuf *out, struct as_error *err)
{
    struct as_backend *backend = bench->exchange.reducer.dense->backend;
    const struct as_gradient gradient = {
        .name = *array->tensor.name ? array->tensor.name : "the tensor",
        .data = bench->gradient,
        .dtype = AS_FP32,
        .elements = array->elements,
        .residual = bench->residual,
    };
    double fastest[TIMERS] = {0}, seconds[TIMERS], bytes = 0;
    if (!encode_and_report(bench, array, &gradient, file, out, err))
        return false;
    for (int round = 0; round < bench->rounds; round++) {
        if (!run_round(bench, array, &gradient, seconds, &bytes, err))
            return false;
        for (int i = 0; i < TIMERS; i++)
            fastest[i] = round == 0 ? seconds[i] : fmin(fastest[i], seconds[i]);
    }
    as_json_begin(out, as_timings_key(backend), '{');
    as_json_put_string(out, "backend", backend->name);
    as_json_put_string(out, "hardware", backend->hardware);
    as_json_put_real(out, "select_ms", as_round_ms(1e3 * fastest[SELECT]));
    as_json_put_real(out, "encode_ms", as_round_ms(1e3 * fastest[ENCODE]));
    as_json_put_real(out, "decode_ms", as_round_ms(1e3 * fastest[DECODE]));
    if (as_comm_rank_info(bench->exchange.comm)->ranks > 1)
        emit_exchange(bench, array->elements, fastest, bytes, out);
    as_json_end(out, '}');
    return backend->ops->download(backend, array->values, bench->gradient,
                                  array->elements * sizeof(float), err);
}
