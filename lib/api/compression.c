/* The exported reducer: lib/reduce on the CPU, a list of tensors at a time. */
#include "api/conclude.h"
#include "core/alloc.h"
#include "core/emit.h"
#include "core/machine.h"
#include "core/names.h"
#include "compress/reducer.h"

#include <stdlib.h>
#include <string.h>

struct autoshard_reducer {
    struct as_grace_config grace;
    struct as_text label, config;
    struct as_dense dense;
    struct as_buffer memory;
    struct as_reducer reducer;
    struct as_text parcel;

    /* For allreduce, which sums all tensors' values at once: a message that goes nowhere, and each
     * tensor's struct holding, followed by the positions that it has. */
    struct as_text message, holdings;
};

struct holding {
    uint32_t elements, count, positions;
};

static void pass_on(void *tell, const char *message)
{
    (*(void (**)(const char *))tell)(message);
}

struct autoshard_reducer *autoshard_reducer_create(const char *config, int rank, uint64_t seed,
                                                   void (*tell)(const char *message),
                                                   char error[AUTOSHARD_ERROR_BYTES])
{
    const struct as_observer observer = {pass_on, .context = (void *)&tell};
    struct autoshard_reducer *r;
    struct as_error err;
    bool ok = AS_NEW(r, 1, &err) &&
              as_grace_parse(&r->grace, config, tell ? &observer : NULL, &err) &&
              as_dense_open_plain(&r->dense, &err);
    if (ok) {
        r->reducer = (struct as_reducer){&r->grace, &r->dense, rank, seed};
        as_grace_label(&r->grace, &r->label);
        as_emit_open(&r->config, NULL, '{');
        as_grace_emit(&r->grace, &r->config);
        as_emit_close(&r->config, '}');
        ok = as_text_ok(&r->label, &err) && as_text_ok(&r->config, &err);
    }
    if (as_conclude(ok, &err, error))
        return r;
    autoshard_reducer_free(r);
    return NULL;
}

void autoshard_reducer_free(struct autoshard_reducer *r)
{
    if (!r)
        return;
    as_reducer_free(&r->reducer);
    if (r->dense.backend)
        as_buffer_free(r->dense.backend, &r->memory);
    as_dense_close(&r->dense);
    as_text_free(&r->label);
    as_text_free(&r->config);
    as_text_free(&r->parcel);
    as_text_free(&r->message);
    as_text_free(&r->holdings);
    free(r);
}

void autoshard_reducer_describe(const struct autoshard_reducer *r,
                                struct autoshard_compression *compression)
{
    static const char *const communicators[] = {
        [AS_ALLREDUCE] = "allreduce", [AS_ALLGATHER] = "allgather", [AS_BROADCAST] = "broadcast"};
    *compression = (struct autoshard_compression){
        as_text_string(&r->label), as_text_string(&r->config), communicators[r->grace.communicator],
        r->grace.has_residual, r->grace.micro_benchmark};
}

static void carve(void *reducer, struct as_carver *carver)
{
    as_reducer_place_buffers(reducer, carver, NULL);
}

/* Checks a tensor, and makes room for it. */
static bool admit(struct autoshard_reducer *r, const struct autoshard_gradient *given,
                  struct as_gradient *gradient, struct as_error *err)
{
    static const char *const dtypes[] = {
        [AS_FP16] = "fp16", [AS_FP32] = "fp32", [AS_BF16] = "bf16", NULL};
    int dtype;
    if (!as_parse_choice(given->dtype, "dtype", dtypes, &dtype, err))
        return as_fail_at(err, "%s", given->name);
    if (given->elements < 1 || given->elements > AS_MAX_ELEMENTS)
        return as_fail(err, AS_BAD_INPUT, "%s has %" PRId64 " elements; a tensor may have 1 to %d",
                       given->name, given->elements, AS_MAX_ELEMENTS);
    *gradient = (struct as_gradient){given->name, given->data, (enum as_dtype)dtype,
                                     (uint32_t)given->elements, given->residual};
    if (gradient->elements <= r->reducer.most)
        return true;
    r->reducer.most = gradient->elements;
    if (as_dense_lay_out(&r->dense, &r->memory, carve, &r->reducer, err))
        return true;
    r->reducer.most = 0;
    return false;
}

/* Sets the latest tensor's values aside for the sum, and remembers where they belong. */
static struct as_message_size hold(struct autoshard_reducer *r)
{
    const struct as_sparse_tensor *kept = &r->reducer.kept;
    const struct holding holding = {kept->elements, kept->count, kept->indices ? kept->count : 0};
    const size_t bytes = kept->count * sizeof *kept->values;
    as_text_add(&r->parcel, (const char *)kept->values, bytes);
    as_text_add(&r->holdings, (const char *)&holding, sizeof holding);
    if (kept->indices)
        as_text_add(&r->holdings, (const char *)kept->indices, kept->count * sizeof *kept->indices);
    as_text_cut(&r->message, 0);
    return (struct as_message_size){bytes, .value_bytes = bytes};
}

static bool encode(struct autoshard_reducer *r, const struct autoshard_gradient *given, float scale,
                   int64_t step, struct autoshard_reduction *reduction, struct as_error *err)
{
    const bool sums = r->grace.communicator == AS_ALLREDUCE;
    struct as_gradient gradient;
    struct as_reduction_stats done;
    if (r->grace.has_residual && !given->residual)
        return as_fail(err, AS_BAD_INPUT, "%s has no residual, and the configuration keeps one",
                       given->name);
    if (!admit(r, given, &gradient, err) ||
        !as_reducer_encode(&r->reducer, &gradient, scale, step, sums ? &r->message : &r->parcel,
                           &done, err))
        return false;
    const struct as_message_size size = sums ? hold(r) : done.size;
    *reduction = (struct autoshard_reduction){
        .kept = done.kept,
        .sent = done.sent,
        .bytes = (int64_t)size.bytes,
        .index_bytes = (int64_t)size.index_bytes,
        .value_bytes = (int64_t)size.value_bytes,
        .is_coded = size.is_coded,
        .selecting = done.selecting,
        .encoding = done.encoding,
    };
    return true;
}

bool autoshard_reducer_encode(struct autoshard_reducer *r,
                              const struct autoshard_gradient *gradients, int64_t count,
                              float scale, int64_t step, struct autoshard_parcel *parcel,
                              struct autoshard_reduction *reductions,
                              char error[AUTOSHARD_ERROR_BYTES])
{
    struct as_error err;
    bool ok = true;
    as_text_cut(&r->parcel, 0);
    as_text_cut(&r->holdings, 0);
    for (int64_t i = 0; ok && i < count; i++)
        ok = encode(r, &gradients[i], scale, step, &reductions[i], &err);
    *parcel = (struct autoshard_parcel){r->parcel.data, (int64_t)r->parcel.length};
    return as_conclude(ok && as_text_ok(&r->parcel, &err) && as_text_ok(&r->holdings, &err), &err,
                       error);
}

/* The next bytes, or NULL if there are too few. */
static const void *take(struct as_byte_view *unread, size_t length)
{
    const char *bytes = unread->bytes;
    if (length > unread->length)
        return NULL;
    *unread = (struct as_byte_view){bytes + length, unread->length - length};
    return bytes;
}

/* Sets the gradient to its part of the sums, times `scale`. */
static bool spread(struct as_reducer *reducer, const struct as_gradient *gradient, float scale,
                   struct as_byte_view *holdings, struct as_byte_view *sums,
                   struct as_reduction_stats *reduction, struct as_error *err)
{
    const double began = as_now();
    const struct holding *held = take(holdings, sizeof *held);
    if (!held || held->elements != gradient->elements)
        return as_fail(err, AS_BAD_INPUT, "%s is not the tensor that was encoded", gradient->name);
    const void *values = take(sums, held->count * sizeof(float));
    if (!values)
        return as_fail(err, AS_BAD_INPUT, "the sums end before %s does", gradient->name);
    memcpy(reducer->values, values, held->count * sizeof(float));
    reducer->kept = (struct as_sparse_tensor){
        held->elements, held->count,
        held->positions ? take(holdings, held->positions * sizeof(uint32_t)) : NULL,
        reducer->values};
    const bool ok = as_reducer_scatter_values(reducer, gradient, scale, err);
    reduction->decoding = as_now() - began;
    return ok;
}

bool autoshard_reducer_average(struct autoshard_reducer *r,
                               const struct autoshard_gradient *gradients, int64_t count,
                               float scale, const struct autoshard_parcel *parcels, int ranks,
                               struct autoshard_reduction *reductions,
                               char error[AUTOSHARD_ERROR_BYTES])
{
    const bool sums = r->grace.communicator == AS_ALLREDUCE;
    const int nparcels = sums ? 1 : ranks;
    struct as_byte_view *unread = NULL, holdings = {r->holdings.data, r->holdings.length};
    struct as_error err;
    bool ok = (ranks >= 1 || as_fail(&err, AS_BAD_INPUT, "there must be at least one rank")) &&
              AS_NEW(unread, nparcels, &err);
    for (int p = 0; ok && p < nparcels; p++)
        unread[p] = (struct as_byte_view){parcels[p].data, (size_t)AS_MAX(parcels[p].bytes, 0)};
    for (int64_t i = 0; ok && i < count; i++) {
        struct as_gradient gradient;
        struct as_reduction_stats done = {0};
        ok = admit(r, &gradients[i], &gradient, &err) &&
             (sums ? spread(&r->reducer, &gradient, scale / (float)ranks, &holdings, unread, &done,
                            &err)
                   : as_reducer_average(&r->reducer, &gradient, scale, unread, ranks, &done, &err));
        reductions[i].decoding = done.decoding;
    }
    for (int p = 0; ok && p < nparcels; p++)
        ok = unread[p].length == 0 ||
             as_fail(&err, AS_BAD_INPUT, "parcel %d has %zu bytes after its last tensor", p,
                     unread[p].length);
    free(unread);
    return as_conclude(ok, &err, error);
}
