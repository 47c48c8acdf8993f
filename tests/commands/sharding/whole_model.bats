#!/usr/bin/env bats
# as-plan: kinds of module, host memory and sharding groups.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

# tables TABLES: a task with these tables, as a jq expression. A table of 10^6 x 64 takes 244 MiB.
tables() {
    jq -nc '{batch_size: 1024, dtype: "fp32", optimizer: "sgd",
        tables: ('"$1"' | map({rows: 1000000, dim: 64, pooling_factor: 2} + .))}'
}

plan() {
    as-plan --steps 20000 "$@"
}

FITS='def fits: .plan | . as $p | all(range(.ndevices); . as $d |
    ($p.memory | .weights[$d] + .state[$d] + .buffers[$d]) <= $p.capacity_bytes[$d] and
    ($p.memory.host[$d] // 0) <= ($p.host_capacity_bytes[$d] // 0));'
SHARD='def shard($t): first(.plan.shards[] | select(.table == $t));'

@test "each kind of module gets only the sharding types that TorchRec has for it" {
    tables '[{module: "a", name: "t", managed_collision: true, rows: 100},
           {module: "b", name: "t", feature_processed: true, pooling_factor: 500},
           {module: "c", name: "s", pooling: "none", dim: 256, pooling_factor: 300, sharding_types: ["column_wise"]},
           {module: "c", name: "u", pooling: "none", dim: 256, sharding_types: ["column_wise", "grid_shard"]},
           {module: "d", name: "v", pooling_factor: 900, min_partition: 32, sharding_types: ["column_wise"]}]' >task
    plan --hardware h100 -d 16 task >out
    holds '.[0].plan | .sharding[0:2] == ["row_wise", "column_wise"] and
        ([.shards[] | select(.table >= 2) | [.table, .cols[1] - .cols[0]]] | unique) == [[2, 128], [3, 128], [4, 32]]' out
    fails 1 "table 0 (a.t) may only be table_wise, which TorchRec lacks for a managed-collision table" \
        plan --sharding table_wise task
    fails 1 'names "t", which 2 modules have; write MODULE.NAME' plan --pin t=1 task
    plan --pin b.t=3 task >out
    holds '[.[0].plan.shards[] | select(.table == 1).device] == [3]' out
}

@test "tables go to the host only when the devices are full, and the least read go first" {
    tables '[{pooling_factor: 40}, {pooling_factor: 0.1}, {pooling_factor: 40}, {pooling_factor: 0.1}]' >task
    plan --hardware h100 -d 2 task >out
    holds '.[0].plan | .memory.host == null and all(.shards[]; .compute_kernel == null)' out
    fails 0 "2 of 4 tables are in host memory" plan --hardware h100 -d 2 -m 400MiB task
    holds "$FITS$SHARD"'.[0] | fits and [shard(0, 1, 2, 3).compute_kernel != null] == [false, true, false, true]' out
    cp out before
    plan --from before task >out
    holds "$FITS"'.[0] | fits and .plan.replan.moved_bytes == 0' out
    fails 1 "the tables need" plan -d 2 -m 400MiB task
    fails 1 "the tables need" plan --hardware h100 -d 2 -m 400MiB --host-memory 0 task
    fails 1 "--host-memory" plan -d 2 -m 400MiB --host-memory 100MiB task
    plan -d 2 -m 400MiB --host-memory 0,600MiB task >out
    holds "$FITS"'.[0] | fits and .plan.memory.host[0] == 0' out
}

@test "a cache is sized from its miss rates, unless the table fixes it" {
    tables '[{miss_rates: [[0, 1], [0.05, 0], [1, 0]], pooling_factor: 10},
           {miss_rates: [[0, 1], [0.5, 0], [1, 0]], pooling_factor: 10}] |
          map(.compute_kernels = ["fused_uvm_caching"] | .prefetch_pipeline = true)' >task
    plan -d 1 -m 1 --host-memory 1 task >out
    holds "$SHARD"'.[0] | [shard(0, 1) | .cache_load_factor, .miss_rate] == [0.05, 0, 0.5, 0]' out
    jq -c '.tables[1].cache_load_factor = 0.25' task | plan -d 1 -m 1 --host-memory 1 >out
    holds "$SHARD"'.[0] | shard(1) | .cache_load_factor == 0.25 and .miss_rate == 0.5' out
    jq -c 'del(.tables[].prefetch_pipeline)' task | plan -d 1 -m 320MiB --host-memory 1 >out
    holds "$SHARD"'.[0] | 0.05 < shard(0).cache_load_factor and shard(0).cache_load_factor < shard(1).cache_load_factor' out
    fails 1 "table 0 must be in host memory, but there is none" plan task
}

@test "tables that fit in only one way are divided between the device and the host" {
    tables '[{rows: 1200000, pooling_factor: 50}, {rows: 1000000}, {rows: 1000000}] |
          map(.compute_kernels = ["fused", "fused_uvm"])' >task
    plan -d 1 -m 540MiB --reserve 0 --host-memory 300MiB task >out
    holds "$FITS"'.[0] | fits and [.plan.shards[].compute_kernel] == ["fused_uvm", null, null]' out
}

@test "the largest sequence table sets the width of its module's column shards" {
    tables '[{min_partition: 16, sharding_types: ["table_wise", "column_wise"]}, {rows: 10, min_partition: 64}] |
          map(.pooling = "none")' >task
    plan -d 4 -m 100MiB task >out
    holds "$SHARD"'.[0] | [shard(0, 1).cols[1]] == [16, 64]' out
}

@test "a table larger than all devices is split and cached" {
    tables '[{rows: 20000000, pooling_factor: 20}]' | plan -d 4 -m 1 --host-memory 2 >out
    holds "$FITS"'.[0] | fits and all(.plan.shards[]; .cache_load_factor >= 0.4)' out
}

@test "a sharding group is planned like a job of its size, with its share of the batch" {
    tables '[range(5) | {pooling_factor: (1 + 9 * .)}]' >task
    plan --hardware h100 -d 16 --sharding-group-size 4 task >grouped
    jq -c '.batch_size /= 4' task | plan --hardware h100 -d 4 --devices-per-host 2 >alone
    holds '.[0].batch_size == 1024 and .[0].plan.sharding_groups == 4 and
        (map([.plan | .ndevices, .topology, .shards, .memory] + [.predicted.comm_ms]) | .[0] == .[1])' grouped alone
    plan --from grouped task >again
    plan -d 4 grouped >whole
    holds 'map(.plan.sharding_groups) == [4, null] and .[0].plan.ndevices == 4' again whole
    fails 2 "16 devices do not fill sharding groups of 3" plan -d 16 --sharding-group-size 3 task
}

@test "quantized tables are planned for inference" {
    tables '[{dtype: "int4", dim: 128}, {dtype: "int8"}]' | jq -c 'del(.optimizer)' >task
    exits 0 plan --hardware h100 -d 2 task
    [ ! -s err ]
    holds '.[0] | (.plan.memory | (.state | add) == 0 and (.weights | add) >= 160e6) and
        all(.predicted.phases[]; .phase != "backward")' out
}
