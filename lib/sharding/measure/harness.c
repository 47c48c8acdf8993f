/* Choosing and opening the rig's devices. */
#include "sharding/measure/harness.h"

#include "core/machine.h"
#include "core/names.h"
#include "core/number.h"

#include <stdlib.h>
#include <string.h>

const char *const as_protocol_names[] = {"interleaved", "autoshard", NULL};

enum { MOST_GPUS = 64 };

struct gpus {
    int64_t numbers[MOST_GPUS];
    int count;
};

static bool parse_gpus(const char *text, struct gpus *gpus, struct as_error *err)
{
    struct as_pool pool = {0};
    struct as_list list;
    uint64_t named = 0;
    bool ok = as_parse_list(text, "--gpu-devices", &pool, &list, err);
    for (size_t i = 0; ok && i < list.count; i++) {
        int64_t number;
        ok = as_parse_int(list.items[i], "--gpu-devices", 0, MOST_GPUS - 1, &number, err) &&
             (!(named >> number & 1) ||
              as_fail(err, AS_USAGE, "--gpu-devices names GPU %" PRId64 " twice", number));
        if (ok) {
            named |= (uint64_t)1 << number;
            gpus->numbers[gpus->count++] = number;
        }
    }
    as_pool_clear(&pool);
    return ok || as_blame_usage(err);
}

/* No GPUs means the CPU. */
static bool choose_gpus(const struct as_harness_options *options, const struct as_observer *observer,
                        struct gpus *gpus, struct as_error *err)
{
    if (options->backend == AS_BACKEND_CPU)
        return !options->gpu_devices ||
               as_fail(err, AS_USAGE, "--gpu-devices does not go with --backend cpu");
    if (options->threads && (options->gpu_devices || options->backend == AS_BACKEND_CUDA))
        return as_fail(err, AS_USAGE, "--threads applies only to the CPU backend");
    if (options->gpu_devices)
        return parse_gpus(options->gpu_devices, gpus, err);

    for (int present = as_cuda_count(err); gpus->count < AS_MIN(present, MOST_GPUS); gpus->count++)
        gpus->numbers[gpus->count] = gpus->count;
    if (gpus->count == 0 && options->backend == AS_BACKEND_CUDA)
        return as_fail_at(err, "no GPU can be used");
    if (gpus->count == 0)
        as_notice(observer, "measuring on the CPU, since %s", err->message);
    else if (options->threads)
        as_notice(observer,
                  "measuring on GPUs, where --threads does nothing; --backend cpu uses it");
    return true;
}

/* The CPU backend only flushes the caches for a guest, and speaks for it in the records. */
static void rename_backend(struct as_backend *backend, const struct as_external_kernels *guest)
{
    backend->name = guest->name;
    snprintf(backend->kernels, sizeof backend->kernels, "%s", guest->kernels);
    if (guest->hardware)
        snprintf(backend->hardware, sizeof backend->hardware, "%s", guest->hardware);
}

static bool open_arenas(struct as_harness *rig, const struct gpus *gpus, int threads, int64_t limit,
                        struct as_error *err)
{
    for (int i = 0; i < AS_MAX(gpus->count, 1); i++) {
        struct as_backend *backend = gpus->count ? as_cuda_open((int)gpus->numbers[i], err)
                                                 : as_cpu_open(threads, NULL, err);
        if (!backend)
            return false;
        if (rig->guest)
            rename_backend(backend, rig->guest);
        rig->arenas[rig->narenas++] = (struct as_device_arena){backend, limit};
        const char *first = rig->arenas[0].backend->hardware;
        if (strcmp(backend->hardware, first) != 0)
            return as_fail(
                err, AS_DEVICE,
                "timings on a %s and a %s cannot be compared; choose one kind with --gpu-devices",
                first, backend->hardware);
    }
    return true;
}

/* A station's CPU has one thread, so the kernels get a backend of their own there. */
static bool open_station(struct as_harness *rig, const struct gpus *gpus, int threads, int64_t limit,
                         struct as_error *err)
{
    int chosen = 0;
    if (!as_comm_agree(rig->comm,
                       gpus->count == 0 ||
                           as_station_choose(as_comm_place(rig->comm), gpus->count, &chosen, err),
                       err) ||
        !as_station_open(&rig->station, rig->comm,
                         (struct as_station){gpus->count ? (int)gpus->numbers[chosen] : AS_ON_CPU},
                         err))
        return false;
    if (gpus->count == 0)
        return open_arenas(rig, gpus, threads, limit, err);
    rig->arenas[rig->narenas++] = (struct as_device_arena){rig->station.backend, limit};
    return true;
}

bool as_harness_open(struct as_harness *rig, const struct as_harness_options *options,
                 const struct as_observer *observer, struct as_error *err)
{
    const bool papers = options->protocol == AS_PROTOCOL_AUTOSHARD;
    const int threads = options->threads ? (int)options->threads : 1;
    struct gpus gpus = {0};
    *rig = (struct as_harness){
        .protocol = (enum as_protocol)options->protocol,
        .warmups = papers ? 5 : 0,
        .rounds = papers            ? 10
                  : options->rounds ? (int)options->rounds
                                    : AS_DEFAULT_ROUNDS,
        .observer = observer,
        .guest = options->guest,
        .comm = options->comm,
    };
    const bool ok =
        (!(papers && options->rounds) ||
         as_fail(err, AS_USAGE,
                 "--rounds does not go with --protocol autoshard, which fixes its runs")) &&
        choose_gpus(options, observer, &gpus, err) &&
        AS_NEW(rig->arenas, AS_MAX(gpus.count, 1), err);
    if (!(rig->comm ? as_comm_agree(rig->comm, ok, err) : ok))
        return false;
    if (gpus.count == 0 && threads > as_machine_cores())
        as_notice(observer, "%d threads share %d cores here, so the timings will say little",
                  threads, as_machine_cores());
    return (rig->comm ? open_station : open_arenas)(rig, &gpus, threads, options->memory_limit,
                                                    err) &&
           (rig->team = as_team_create(rig->narenas, err)) != NULL;
}

void as_harness_close(struct as_harness *rig)
{
    as_team_free(rig->team);
    for (int i = 0; i < rig->narenas; i++) {
        as_device_arena_free(&rig->arenas[i]);
        if (rig->arenas[i].backend != rig->station.backend)
            as_backend_close(rig->arenas[i].backend);
    }
    as_station_close(&rig->station, rig->comm);
    free(rig->arenas);
    *rig = (struct as_harness){0};
}
