#!/usr/bin/env bats
# The miss rates that plans state for their caches.

load ../helpers

@test "a cache's miss rate comes from the table's own curve, else the trace, else the bins" {
    # Four lookups in five go round 8 hot items, and each of the others is a new item.
    awk 'BEGIN { print "label,item"; for (i = 0; i < 5000; i++) print i % 2 "," (i % 5 ? "hot" hot++ % 8 : i) }' >log.csv
    as-import log.csv --columns item --out-dir ads --dim 16
    as-select ads/all.txt | jq -c '.tables[0] += {compute_kernels: ["fused_uvm_caching"]} |
        .tables[0].cache_load_factor = (0.005, 0.1, 0.9)' >tasks
    local plan=(as-plan --hardware h100 -d 1 --host-memory 1)
    "${plan[@]}" tasks >traced
    holds 'map(.plan.shards[0].miss_rate * 100 | round) == [100, 20, 20]' traced
    jq -c '.tables[0].miss_rates = [[0, 0.8], [1, 0.4]]' tasks | "${plan[@]}" >given
    holds 'map(.plan.shards[0].miss_rate) == [0.798, 0.76, 0.44]' given
    rm ads/trace.safetensors
    fails 0 "does not hold this task's trace" "${plan[@]}" tasks
    holds 'map(.plan.shards[0].miss_rate) | 0.4 < .[0] and .[0] < 0.8 and (.[1] - 0.2 | fabs) < 0.02' out
}
