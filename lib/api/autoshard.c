/* The interface's version, and the exported measuring loop, which runs a caller's kernels. */
#include "api/autoshard.h"

#include "api/result.h"
#include "core/names.h"
#include "sharding/measure/measure.h"

#include <stdlib.h>

int autoshard_api_version(void)
{
    return AUTOSHARD_API_VERSION;
}

struct visit {
    const struct autoshard_kernels *kernels;
    int64_t loads; /* added so far */
};

struct added {
    int64_t number;
    struct autoshard_lookup lookups[];
};

static bool heed(const char *failure, struct as_error *err)
{
    return !failure || as_fail(err, AS_DEVICE, "%s", failure);
}

static struct added *describe(const struct as_device_workload *load, int64_t *count,
                              struct as_error *err)
{
    const size_t total =
        load->calls[AS_KERNEL_CALL_FUSED].nlookups + load->calls[AS_KERNEL_CALL_REPLICAS].nlookups;
    struct added *added = as_alloc(1, sizeof *added + total * sizeof *added->lookups, err);
    for (const struct as_kernel_call *call = load->calls;
         added && call < load->calls + AS_KERNEL_CALLS; call++) {
        for (size_t i = 0; i < call->nlookups; i++) {
            const struct as_lookup_input *input = &call->inputs[i];
            const struct as_bag_table *table = &call->tables[call->lookups[i].table];
            added->lookups[(*count)++] = (struct autoshard_lookup){
                .shard = input->shard - load->plan->shards,
                .rows = table->rows,
                .dim = table->dim,
                .dtype = as_dtype_names[table->dtype],
                .optimizer = as_optimizer_names[table->optimizer],
                .pooling = as_pooling_names[call->lookups[i].pooling],
                .weighted = load->task->tables[input->shard->table].weighted,
                .is_replica = call == &load->calls[AS_KERNEL_CALL_REPLICAS],
                .ids = {input->ids->samples, input->ids->count, input->ids->offsets,
                        input->ids->ids},
            };
        }
    }
    return added;
}

static bool prepare(void *context, const struct as_device_workload *load, void **handle,
                    struct as_error *err)
{
    struct visit *v = context;
    struct added *added = *handle;
    if (!added) {
        int64_t count = 0;
        if (!(*handle = added = describe(load, &count, err)))
            return false;
        added->number = v->loads++;
        if (!heed(v->kernels->add(added->number, added->lookups, count), err))
            return false;
    }
    return heed(v->kernels->ready(added->number), err);
}

static bool run(void *context, void *handle, double *ms, struct as_error *err)
{
    const struct visit *v = context;
    return heed(v->kernels->run(((const struct added *)handle)->number, ms), err);
}

static void release(void *context, void *handle)
{
    const struct visit *v = context;
    v->kernels->remove(((const struct added *)handle)->number);
    free(handle);
}

static void notice(void *context, const char *message)
{
    const struct visit *v = context;
    v->kernels->tell(message);
}

static void failure(void *context, const struct as_error *error)
{
    notice(context, error->message);
}

int autoshard_measure(const struct autoshard_measuring *given,
                      const struct autoshard_kernels *kernels, char error[AUTOSHARD_ERROR_BYTES])
{
    struct visit visit = {kernels};
    const char *typed[] = {given->rounds ? "rounds" : "", given->data_dir ? "data-dir" : "", NULL};
    const struct as_observer observer = {
        .notice = notice, .failure = failure, .context = &visit, .options = typed};
    const struct as_external_kernels guest = {
        kernels->backend, kernels->hardware, kernels->kernels, prepare, run, release, &visit};
    struct as_measure_options o = as_measure_defaults();
    struct as_error err;
    int64_t failures = 0;
    o.harness = (struct as_harness_options){AS_BACKEND_CPU, .threads = given->threads,
                                            .rounds = given->rounds, .external = &guest};
    o.input = given->input ? given->input : o.input;
    o.window = given->window ? given->window : o.window;
    o.data_dir = given->data_dir;
    o.seed = given->seed;
    bool ok = (((given->rounds == 0 || (given->rounds >= 2 && given->rounds <= AS_MAX_ROUNDS)) &&
                given->threads >= 0 && given->threads <= AS_MAX_THREADS) ||
               as_fail(&err, AS_USAGE, "--rounds must be 2 to %d, and --threads 1 to %d",
                       AS_MAX_ROUNDS, AS_MAX_THREADS)) &&
              (!given->protocol || as_parse_choice(given->protocol, "--protocol", as_protocol_names,
                                                   &o.harness.protocol, &err)) &&
              (!given->indices ||
               as_parse_choice(given->indices, "--indices", as_indices_names, &o.indices, &err));
    ok = (ok || as_mark_usage_error(&err)) && as_measure_stream(&o, stdout, &observer, &failures, &err);
    if (as_api_result(ok || err.code == AS_CLOSED, &err, error))
        return failures > 0;
    return err.code == AS_USAGE ? 2 : 1;
}
