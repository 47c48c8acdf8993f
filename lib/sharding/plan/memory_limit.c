/* Memory limit checks and the wording of their errors. */
#include "sharding/plan/memory_limit.h"

#include "core/number.h"

#include <math.h>
#include <stdlib.h>

static double reserve_of(const struct as_plan *plan, int device)
{
    return plan->reserve ? (double)plan->reserve[device] : 0;
}

int64_t as_default_reserve(int64_t memory)
{
    return (int64_t)ceil((double)memory * 15 / 100);
}

bool as_plan_apply_default_reserve(struct as_plan *plan, struct as_error *err)
{
    const int64_t *memory = plan->capacity[AS_HBM];
    if (!memory || plan->reserve)
        return true;
    if (!AS_ARENA_NEW(&plan->arena, plan->reserve, plan->ndevices, err) ||
        !AS_ARENA_NEW(&plan->arena, plan->capacity[AS_HBM], plan->ndevices, err))
        return false;
    for (int d = 0; d < plan->ndevices; d++) {
        plan->reserve[d] = as_default_reserve(memory[d]);
        plan->capacity[AS_HBM][d] = memory[d] - plan->reserve[d];
    }
    return true;
}

int as_largest_device(const struct as_plan *plan)
{
    int largest = 0;
    for (int d = 1; d < plan->ndevices; d++)
        largest = plan->capacity[AS_HBM][d] > plan->capacity[AS_HBM][largest] ? d : largest;
    return largest;
}

struct as_phrase as_memory_limit_phrase(const struct as_plan *plan, int device)
{
    const double limit = (double)plan->capacity[AS_HBM][device], reserve = reserve_of(plan, device);
    struct as_phrase phrase;
    if (reserve > 0)
        snprintf(phrase.text, sizeof phrase.text, "%s (%s less a reserve of %s)",
                 as_bytes(limit).text, as_bytes(limit + reserve).text, as_bytes(reserve).text);
    else
        snprintf(phrase.text, sizeof phrase.text, "%s", as_bytes(limit).text);
    return phrase;
}

struct as_phrase as_reserve_phrase(const struct as_plan *plan)
{
    struct as_phrase phrase = {""};
    double reserve = 0;
    for (int d = 0; d < plan->ndevices; d++)
        reserve += reserve_of(plan, d);
    if (reserve > 0)
        snprintf(phrase.text, sizeof phrase.text, " after a reserve of %s", as_bytes(reserve).text);
    return phrase;
}

/* This assumes that the reserve is a percentage, which also suffices if it is a fixed size. The two
 * extra bytes cover its rounding. */
struct as_phrase as_raise_memory_phrase(const struct as_plan *plan, int device, double need)
{
    const double reserve = reserve_of(plan, device),
                 limit = fmax((double)plan->capacity[AS_HBM][device], 1);
    struct as_phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "raise --max-memory to at least %.0fB%s",
             reserve > 0 ? ceil(need * (1 + reserve / limit)) + 2 : need,
             reserve > 0 ? " or lower --reserve" : "");
    return phrase;
}

bool as_check_common_memory(const struct as_plan *plan, double common_bytes, struct as_error *err)
{
    for (int d = 0; d < plan->ndevices; d++)
        if (common_bytes > (double)plan->capacity[AS_HBM][d])
            return as_fail(err, AS_NO_FIT,
                           "every device needs %s for input batches, receive buffers and dense "
                           "layers, but the limit of device %d is %s; %s, or use a smaller batch",
                           as_bytes(common_bytes).text, d, as_memory_limit_phrase(plan, d).text,
                           as_raise_memory_phrase(plan, d, common_bytes).text);
    return true;
}

bool as_check_total_memory(const struct as_plan *plan, double need, struct as_error *err)
{
    double available = 0;
    for (int d = 0; d < plan->ndevices; d++)
        available += (double)plan->capacity[AS_HBM][d];
    return need <= available ||
           as_fail(err, AS_NO_FIT,
                   "the tables need %s and the devices hold %s%s, so raise --ndevices or "
                   "--max-memory",
                   as_bytes(need).text, as_bytes(available).text, as_reserve_phrase(plan).text);
}

static bool check_host(const struct as_plan *plan, const struct as_memory *devices,
                       struct as_error *err)
{
    for (int d = 0; plan->capacity[AS_DDR] && d < plan->ndevices; d++)
        if (devices[d].host_bytes > (double)plan->capacity[AS_DDR][d])
            return as_fail(err, AS_NO_FIT,
                           "device %d needs %s of host memory, which is over its limit of %s", d,
                           as_bytes(devices[d].host_bytes).text,
                           as_bytes((double)plan->capacity[AS_DDR][d]).text);
    return true;
}

static bool check_devices(const struct as_plan *plan, const struct as_memory *devices,
                          struct as_error *err)
{
    int worst = 0;
    for (int d = 1; d < plan->ndevices; d++)
        if (as_memory_total(devices[d]) - (double)plan->capacity[AS_HBM][d] >
            as_memory_total(devices[worst]) - (double)plan->capacity[AS_HBM][worst])
            worst = d;
    const struct as_memory need = devices[worst];
    return as_memory_total(need) <= (double)plan->capacity[AS_HBM][worst] ||
           as_fail(err, AS_NO_FIT,
                   "device %d needs %s (weights %s, optimizer state %s and buffers %s), which is "
                   "over its limit of %s",
                   worst, as_bytes(as_memory_total(need)).text,
                   as_bytes(need.bytes[AS_WEIGHTS]).text, as_bytes(need.bytes[AS_STATE]).text,
                   as_bytes(need.bytes[AS_BUFFERS]).text, as_memory_limit_phrase(plan, worst).text);
}

bool as_plan_check_memory(const struct as_plan *plan, const struct as_task *task,
                          struct as_error *err)
{
    if (!plan->capacity[AS_HBM])
        return true;
    struct as_memory *devices = as_plan_memory(plan, task, err);
    const bool ok = devices && check_devices(plan, devices, err) && check_host(plan, devices, err);
    free(devices);
    return ok;
}
