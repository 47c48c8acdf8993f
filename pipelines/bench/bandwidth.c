/* bandwidth cpu|cuda: the forward pass at width 128 on uniform ids, beside a plain copy on the same
 * device. Prints a JSON line for each precision. */
#include "core/emit.h"
#include "kernels/backend.h"
#include "sharding/dataset/synthetic_ids.h"

#include <math.h>
#include <string.h>

enum { TABLES = 4, DIM = 128, ROWS = 2000000, BAG = 32, ROUNDS = 10 };

struct rig {
    struct as_backend *backend;
    struct as_bag_table tables[TABLES];
    struct as_bag_lookup lookups[TABLES];
    struct as_buffer memory, scratch;
    struct as_bound_bags *bound;
    uint32_t samples;
};

static void lay_out(struct rig *r, enum as_dtype dtype, struct as_carver *carver)
{
    float *output = as_carve(carver, (size_t)r->samples * TABLES * DIM, sizeof *output);
    for (int t = 0; t < TABLES; t++) {
        r->tables[t] = (struct as_bag_table){NULL, ROWS, DIM, dtype};
        r->tables[t].weights = as_carve(carver, (size_t)ROWS * DIM, as_dtype_bytes(dtype));
        r->lookups[t] = (struct as_bag_lookup){t, AS_SUM, r->samples, r->samples * BAG,
                                               .stride = (int64_t)TABLES * DIM};
        r->lookups[t].offsets = as_carve(carver, r->samples + 1, sizeof(uint32_t));
        r->lookups[t].ids = as_carve(carver, r->lookups[t].count, sizeof(uint32_t));
        r->lookups[t].output = output ? output + (ptrdiff_t)t * DIM : NULL;
    }
}

static bool prepare(struct rig *r, enum as_dtype dtype, struct as_error *err)
{
    const struct as_backend_ops *ops = r->backend->ops;
    const struct as_bags bags = {r->tables, TABLES, r->lookups, TABLES};
    struct as_carver size = {0};
    size_t scratch;
    lay_out(r, dtype, &size);
    if (!as_buffer_allocate(r->backend, &r->memory, size.used, err) ||
        !ops->fill(r->backend, r->memory.data, size.used / as_dtype_bytes(dtype),
                   &(struct as_fill){dtype, 0.1F, 1}, err))
        return false;
    lay_out(r, dtype, &(struct as_carver){r->memory.data});
    bool ok = true;
    for (int t = 0; ok && t < TABLES; t++) {
        struct as_ids ids;
        ok = as_generate_ids(&(struct as_feature){NULL, t, BAG}, 0, ROWS, r->samples, 0, &ids,
                             err) &&
             ops->upload(r->backend, (void *)r->lookups[t].offsets, ids.offsets,
                         (ids.samples + 1) * sizeof(uint32_t), err) &&
             ops->upload(r->backend, (void *)r->lookups[t].ids, ids.ids,
                         ids.count * sizeof(uint32_t), err);
        as_ids_free(&ids);
    }
    return ok && as_bags_scratch_bytes(r->backend, &bags, &scratch, err) &&
           as_buffer_allocate(r->backend, &r->scratch, scratch, err) &&
           (r->bound = as_bags_bind(r->backend, &bags, r->scratch.data, err));
}

/* A copy both reads and writes its bytes. Forward reads rows, ids and offsets, and writes outputs.
 */
static bool compare(struct rig *r, enum as_dtype dtype, struct as_text *out, struct as_error *err)
{
    const struct as_backend_ops *ops = r->backend->ops;
    const size_t row_bytes = DIM * as_dtype_bytes(dtype), table_bytes = ROWS * row_bytes;
    double best[2] = {INFINITY, INFINITY}, ms;
    for (int run = 0; run < 2 * ROUNDS; run++) {
        if (!ops->flush_cache(r->backend, err) || !ops->start_timer(r->backend, err) ||
            !(run % 2 ? as_bags_forward(r->bound, err)
                      : ops->copy(r->backend, r->tables[1].weights, r->tables[0].weights,
                                  table_bytes, err)) ||
            !ops->stop_timer(r->backend, &ms, err) || !as_bags_wait(r->bound, err))
            return false;
        best[run % 2] = fmin(best[run % 2], ms);
    }
    double moved = (double)TABLES * r->samples * (BAG * ((double)row_bytes + 4) + DIM * 4 + 4);
    double copy_rate = 2 * (double)table_bytes / best[0] / 1e6,
           forward_rate = moved / best[1] / 1e6;
    as_emit_open(out, NULL, '{');
    as_emit_string(out, "kind", "bandwidth");
    as_emit_string(out, "hardware", r->backend->hardware);
    as_emit_string(out, "dtype", as_dtype_names[dtype]);
    as_emit_int(out, "batch_size", r->samples);
    as_emit_real(out, "copy_gb_s", round(copy_rate * 10) / 10);
    as_emit_real(out, "forward_gb_s", round(forward_rate * 10) / 10);
    as_emit_real(out, "ratio", round(forward_rate / copy_rate * 1000) / 1000);
    as_text_puts(out, "}\n");
    return true;
}

int main(int argc, char **argv)
{
    struct as_error err;
    struct as_text out = {0};
    if (argc != 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
        fputs("usage: bandwidth cpu|cuda\n", stderr);
        return 2;
    }
    const bool on_cpu = strcmp(argv[1], "cpu") == 0;
    struct rig r = {on_cpu ? as_cpu_open(1, NULL, &err) : as_cuda_open(0, &err),
                    .samples = on_cpu ? 4096 : 65536};
    bool ok = r.backend && (!r.backend->is_emulated ||
                            as_fail(&err, AS_DEVICE, "an emulated GPU has no bandwidth"));
    for (enum as_dtype dtype = AS_FP16; ok && dtype <= AS_FP32; dtype++) {
        r.bound = NULL;
        ok = prepare(&r, dtype, &err) && compare(&r, dtype, &out, &err);
        as_bags_unbind(r.bound);
        as_buffer_free(r.backend, &r.memory);
        as_buffer_free(r.backend, &r.scratch);
    }
    as_backend_close(r.backend);
    ok = ok && as_text_write(&out, stdout, &err);
    if (!ok)
        fprintf(stderr, "bandwidth: %s\n", err.message);
    as_text_free(&out);
    return !ok;
}
