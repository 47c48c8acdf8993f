/* Reads a split in the format of msr-fiddle/dnn-partitioning: "fpgas" and "cpus" list devices, and
 * each device lists its "nodes". */
#include "graph/import/profiles.h"

#include "graph/sim/devices.h"

#include <stdlib.h>

struct group_assignment {
    int32_t op, device; /* the first op of the group that the split lists, and its device */
    bool is_set;
};

static bool read_nodes(const cJSON *device, const cJSON **nodes, struct as_error *err)
{
    return as_json_is_object(device, "it", err) && as_json_require(device, "nodes", err) &&
           as_json_array(device, "nodes", -1, nodes, err);
}

static bool check_cpus(const cJSON *split, struct as_error *err)
{
    const cJSON *cpus = NULL, *nodes = NULL, *cpu;
    if (!as_json_array(split, "cpus", -1, &cpus, err))
        return false;
    cJSON_ArrayForEach (cpu, cpus) {
        if (!read_nodes(cpu, &nodes, err))
            return as_fail_at(err, "cpus");
        if (cJSON_GetArraySize(nodes) > 0)
            return as_fail(err, AS_BAD_PLAN,
                           "it puts nodes on a CPU, but only accelerators are simulated; move "
                           "them from cpus to fpgas");
    }
    return true;
}

static bool assign_groups(const struct as_graph *g, const struct as_hash_index *ids,
                          const cJSON *json, int32_t device, struct group_assignment *assignments,
                          struct as_error *err)
{
    const cJSON *nodes = NULL, *node;
    if (!read_nodes(json, &nodes, err))
        return false;
    cJSON_ArrayForEach (node, nodes) {
        int64_t id;
        uint32_t op;
        if (!as_json_to_int(node, "an id", -AS_MAX_EXACT, AS_MAX_EXACT, &id, err))
            return false;
        if (!as_hash_index_get(ids, (uint64_t)id, &op))
            return as_fail(err, AS_BAD_PLAN,
                           "the graph has no node %" PRId64 "; is this another graph's split?", id);
        struct group_assignment *assignment = &assignments[g->groups.of[op]];
        if (!assignment->is_set)
            *assignment =
                (struct group_assignment){.op = (int32_t)op, .device = device, .is_set = true};
        else if (assignment->device != device && assignment->op == (int32_t)op)
            return as_fail(err, AS_BAD_PLAN, "node %" PRId64 " is in fpgas[%d] too", id,
                           assignment->device);
        else if (assignment->device != device)
            return as_fail(err, AS_BAD_PLAN, "%s has the colorClass of %s, which is in fpgas[%d]",
                           g->ops[op].name, g->ops[assignment->op].name, assignment->device);
    }
    return true;
}

static bool read_assignments(const struct as_graph *g, const struct as_hash_index *ids,
                             const cJSON *split, struct group_assignment *assignments,
                             int32_t *ndevices, struct as_error *err)
{
    const cJSON *fpgas = NULL, *fpga;
    int64_t count;
    int32_t device = 0;
    if (!as_json_require(split, "fpgas", err) || !as_json_array(split, "fpgas", -1, &fpgas, err) ||
        !as_check_int(cJSON_GetArraySize(fpgas), "the number of fpgas", 1, AS_MAX_GRAPH_DEVICES,
                      &count, err))
        return false;
    cJSON_ArrayForEach (fpga, fpgas) {
        if (!assign_groups(g, ids, fpga, device, assignments, err))
            return as_fail_at(err, "fpgas[%d]", device);
        device++;
    }
    *ndevices = device;
    return true;
}

static bool place_ops(const struct as_graph *g, const struct group_assignment *assignments,
                      int32_t *device_of, struct as_error *err)
{
    struct as_strbuf names = {0};
    size_t missing = 0;
    for (int32_t v = 0; v < g->nops; v++)
        if (!assignments[g->groups.of[v]].is_set)
            device_of[missing++] = v; /* reused to list the missing ops */
    if (missing > 0) {
        as_graph_name_ops(g, device_of, missing, &names);
        as_error_set(err, AS_BAD_PLAN, "it has no device for %s", as_strbuf_cstr(&names));
        as_strbuf_free(&names);
        return false;
    }
    for (int32_t v = 0; v < g->nops; v++)
        device_of[v] = assignments[g->groups.of[v]].device;
    return true;
}

bool as_split_read(const char *path, const struct as_graph *graph, const struct as_hash_index *ids,
                   int32_t *device_of, int32_t *ndevices, struct as_error *err)
{
    struct group_assignment *assignments = NULL;
    cJSON *split = as_json_load(path, 1, err);
    if (!split)
        return false;
    const bool ok = AS_NEW(assignments, graph->groups.count, err) && check_cpus(split, err) &&
                    read_assignments(graph, ids, split, assignments, ndevices, err) &&
                    place_ops(graph, assignments, device_of, err);
    free(assignments);
    cJSON_Delete(split);
    return ok || as_fail_at(err, "%s", path);
}
