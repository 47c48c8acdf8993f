#!/usr/bin/env bats
# as-plan: the search, its constraints and replanning.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

# with_costs COST:ROWS...: tables of 8 bytes a row.
with_costs() {
    jq -nc '{tables: [$ARGS.positional[] | split(":") | map(tonumber) |
        {rows: (.[1] // 1), dim: 4, pooling_factor: 1, cost_ms: .[0]}]}' --args "$@"
}

# One table outweighs all the others.
one_heavy_table() {
    jq -nc '{batch_size: 512, optimizer: "sgd", tables: ([{name: "big", rows: 400000, dim: 64, pooling_factor: 200}] +
        [range(11) | {name: "t\(.)", rows: (1000 * . + 8), dim: 16, pooling_factor: (1 + .)}])}'
}

@test "search is the default, labels its formula, and a seed repeats it" {
    one_heavy_table >task
    fails 0 "costs come from the built-in formula" as-plan task
    holds '.[0] | .plan.alg == "search" and .predicted.model == "built-in formula" and
        (.predicted | .step_ms > .max_ms and .ideal_estimate_ms > 0 and .lower_bound_ms == null and
         (.comm_ms | length) == 8) and .plan.sharding[0] != "table_wise"' out
    [ "$(jq -c 'del(.plan.seconds)' out)" = "$(as-plan task | jq -c 'del(.plan.seconds)')" ]
    as-plan --hardware cpu --comm none task >sharded
    as-plan --hardware cpu --comm none --sharding table_wise task >whole
    holds '.[0].predicted.step_ms * 3 < .[1].predicted.step_ms' sharded whole
    as-plan --time-limit 1e-6 task >early
    holds '.[0].plan.search.timed_out' early
}

@test "cost_ms values add up, give a true bound, and reach the best plan where longest-first does not" {
    with_costs 3 3 2 2 2 | as-plan -d 2 --comm none >out
    holds '.[0].predicted | .model == "cost_ms" and .latencies_ms == [6, 6] and .lower_bound_ms == 6' out
    with_costs 6 6 6 | as-plan --speeds 1,2 --comm none >out
    holds '.[0] | .plan.ndevices == 2 and .predicted.latencies_ms == [6, 6]' out
    with_costs 1 2 | jq -c 'del(.tables[1].cost_ms)' >some
    fails 1 "table 1 has no cost_ms" as-plan some
    with_costs 1 2 >all
    fails 1 "a cost_ms is for a whole table" as-plan --sharding row_wise all
}

@test "it finds a fit where every greedy heuristic gives up" {
    local plan=(as-plan --memory-rule weights)
    with_costs 1:3 1:3 1:2 1:2 1:2 >task
    exits 1 "${plan[@]}" -a dim_greedy,size_greedy,lookup_greedy,size_lookup_greedy,search -d 2 -m 48B task
    holds 'map(.error.code) == ["no_fit", "no_fit", "no_fit", "no_fit", null]' out
    holds '.[4].plan.memory.weights == [48, 48]' out
    fails 1 "the tables need 96 B and the devices hold 94 B" "${plan[@]}" -d 2 -m 47B task
    with_costs 1:2 1:2 1:2 >task
    fails 1 "no plan was found within the memory limits: in the closest, device" "${plan[@]}" -d 2 -m 24B task
    one_heavy_table >task
    exits 0 "${plan[@]}" -m 7MB task
    fails 1 "table 0 (big) needs 48.83 MiB on one device" "${plan[@]}" -m 7MB --sharding table_wise task
}

@test "a table may have more column blocks than there are devices" {
    echo '{"dtype":"fp32","tables":[{"rows":200000000,"dim":128,"pooling_factor":1}]}' |
        as-plan -m 80,40 --reserve 0 >out
    holds '.[0].plan | .sharding == ["column_wise"] and (.shards | map(.device) | sort) == [0, 0, 0, 1]' out
}

@test "the slowest table is split, even where that nearly doubles its work" {
    jq -nc '{tables: ([{rows: 1e6, dim: 32, pooling_factor: 100}] +
        [range(12) | {rows: 1e6, dim: 32, pooling_factor: 10}])}' >task
    as-plan -d 4 --comm none --sharding table_wise task >out
    as-plan -d 4 --comm none --sharding table_wise,column_wise task >>out
    holds '.[1].predicted.step_ms < 0.95 * .[0].predicted.step_ms' out
}

@test "whole tables share the split tables' all-to-all, and are table_wise where there are none" {
    one_heavy_table | jq -c '.batch_size = 65536 | .tables[0].dim = 512' >task
    as-plan -d 2 --sharding table_wise,column_wise task >out
    holds '.[0] | (.plan.sharding | unique) == ["column_wise"] and
        (.predicted | (.phases | map(.phase)) == ["ids", "compute", "forward", "backward"] and
         ((.phases | map(.ms) | add) - .step_ms | fabs) < 1e-5)' out
    as-plan -d 2 --sharding table_wise,column_wise --pin t3=1 task >out
    holds '.[0].plan | (.sharding | unique) == ["column_wise"] and (.shards | map(select(.table == 4).device)) == [1]' out
    jq -c '.tables |= .[1:]' task | as-plan -d 1 >out
    holds '(.[0].plan.sharding | unique) == ["table_wise"]' out
}

@test "every sharding type can be chosen, measured and exported" {
    one_heavy_table | jq -c '.tables[0].rows = 1001' >task
    for type in table_wise column_wise table_column_wise row_wise table_row_wise grid_shard data_parallel; do
        as-plan -d 4 --devices-per-host 2 --sharding $type task >plan
        holds "all(.[0].plan.sharding[]; . == \"$type\")" plan
        as-measure -r 2 plan >timed
        holds '.[0].measured.max_ms > 0' timed
        as-export --format torchrec timed >out
        holds ".[0] | .world_size == 4 and .local_size == 2 and .tables.big.sharding_type == \"$type\"" out
    done
    fails 1 "--comm none excludes" as-plan --comm none --sharding data_parallel task
}

@test "communication follows hosts and links, from options or a file" {
    echo '{"batch_size":1000,"tables":[{"rows":8,"dim":4,"pooling_factor":2}]}' >task
    links=(-d 4 --devices-per-host 2 --intra-bandwidth 1MB --inter-bandwidth 100kB --intra-latency 0 --inter-latency 250)
    # Half of 20 kB of ids and lengths leaves the host, and half of 16 kB of values each way.
    as-plan "${links[@]}" --pin 0=1 task >out
    holds '.[0].predicted | .comm_ms == [261, 261, 261, 261] and
        (.phases | map(select(.collective) | [.phase, .device, .bytes, .ms])) ==
        [["ids", 1, 20000, 100.5], ["forward", 1, 16000, 80.25], ["backward", 1, 16000, 80.25]]' out
    as-plan "${links[@]}" --replicate task >free
    holds '.[0] | .plan.sharding == ["data_parallel"] and .predicted.comm_ms[0] == 0.89' free

    echo '{"ndevices":4,"devices_per_host":2,"max_memory":[1,2,"3GB",4],"reserve":"50%",
           "intra":{"bytes_per_second":1e6,"latency_us":0},"inter":{"bytes_per_second":1e5,"latency_us":250}}' >net
    as-plan --topology net --pin 0=1 task >filed
    holds '.[0].predicted == .[1].predicted and .[1].plan.capacity_bytes[2] == 1.5e9' out filed
    jq '.ids.inter.bytes_per_second = 1e6' net >faster
    as-plan --topology faster --pin 0=1 task >out
    holds '.[0].predicted.comm_ms[1] == 171' out
    as-plan --topology net --comm none task >out
    holds '.[0].predicted | .comm_ms == null and .step_ms == .max_ms' out

    for rate in 400Gb 400Gbit/s 400Gbps 50GB/s 50GB; do
        as-plan --intra-bandwidth $rate task >out
        holds '.[0].plan.topology.intra.bytes_per_second == 5e10' out
    done
    fails 2 "could be a share or GiB" as-plan --reserve 0.15 task
    fails 0 "all devices share one host" as-plan --inter-latency 3 task
    jq '.intra.latency = 1' net >bad
    fails 1 'bad: intra: a key is "latency"' as-plan --topology bad task
    fails 2 "8 devices do not fill hosts of 3" as-plan --devices-per-host 3 task
    fails 2 "--max-memory has 2 values" as-plan -d 3 -m 1,2 task
    fails 2 "leaves no memory on device 0" as-plan --reserve 7 task
    ignores '--intra-latency 1' as-plan --comm none task
}

@test "a table too wide for the kernels is split, though whole tables would be faster" {
    jq -nc '{tables: [range(8) | {rows: 100, dim: 4096, pooling_factor: 2}]}' | as-plan -m 80 >plan
    exits 0 as-export -f torchrec --optimizer sgd plan
    holds 'all(.[0].tables[].shards[]; .shard_sizes[1] <= 1024)' out
}

@test "a table with one very hot row is not sharded by rows" {
    one_heavy_table | jq -c '.tables[0] += {dim: 4, pooling_factor: 70}' >even
    jq -c '.tables[0].bins = [0.999, (range(15) | 0), 0.001]' even >hot
    cat even hot | as-plan --comm none >out
    holds 'map(.plan.sharding[0]) == ["row_wise", "table_wise"]' out
}

@test "row-wise Adagrad's state is charged in every column shard" {
    echo '{"optimizer":"rowwise_adagrad","batch_size":8,"tables":[{"rows":1000,"dim":64,"pooling_factor":1}]}' |
        as-plan -d 4 -m 250kB --reserve 0 --sharding column_wise >out
    holds '.[0].plan.memory | .state == [4000, 4000, 4000, 4000] and .weights[0] == 32000' out
}

@test "constraints are followed, from options or from the tables" {
    one_heavy_table | jq -c '.tables[3].pin_device = 5 | .tables[4].sharding_types = ["row_wise"]' >task
    as-plan --hardware cpu --comm none --pin t0=5,2=5 --limit big=column_wise+table_wise task >out
    holds '.[0].plan | .sharding[0] == "column_wise" and .sharding[4] == "row_wise" and
           all(.shards[] | select(.table | IN(1, 2, 3)); .device == 5)' out
    fails 1 "lookup_greedy does not follow pins" as-plan -a lookup_greedy task
    fails 1 'names "bgi"' as-plan --pin bgi=1 task
    fails 1 "is pinned to device 5, but there are devices 0 to 3" as-plan -d 4 task
    fails 1 "--pin names table 0 (big) twice" as-plan --pin big=1,big=2 task
    fails 1 "--pin names table 0 (big) twice" as-plan --pin big=1,0=2 task
    fails 1 "table 0 (big), which is pinned," as-plan -d 6 -m 1,1,1,1,1,20MB --pin big=5 <(one_heavy_table)
    fails 2 "it must be TABLE=DEVICE" as-plan --pin big task
}

@test "replanning keeps to its budget, and says what moves and what is gained" {
    tasks 1 0 | jq -c '.tables |= . + . + .' >task
    as-plan -a size_greedy --hardware cpu --intra-bandwidth 100GB --intra-latency 0 -d 4 task >old
    as-plan -d 4 --from old --max-move 0 task >same
    holds '.[0].plan.shards == .[1].plan.shards and (.[1].plan.replan | .moves == [] and .predicted_speedup == 1)' old same
    fails 0 "replanning moves" as-plan -d 4 --from old --max-move 1MB --freeze-sharding task
    holds '.[0].plan as $old | .[1] | .tables as $t | .plan | .allocation as $new |
        ([range($new | length) | select($new[.] != $old.allocation[.]) | $t[.].rows * $t[.].dim * 2] | add) as $bytes |
        .replan | .moved_bytes == $bytes and $bytes <= 1e6 and .predicted_speedup > 1.05 and
        all(.moves[]; .from == [$old.allocation[.table]] and .device == $new[.table])' old out

    as-plan --hardware cpu -d 4 task >good
    as-plan -d 4 --from good --seed 1 task >again
    holds '.[0].plan.replan.moved_bytes == 0' again
    as-plan -d 6 --from good --comm none task >grown
    holds '.[0].plan.replan.predicted_speedup > 1.3' grown
    as-plan -d 2 --from old task >fewer
    holds '.[1].plan.replan.moved_bytes >= (.[0].plan.memory.weights[2:] | add)' old fewer
    fails 1 "raise --max-move" as-plan -d 2 --from old --max-move 1kB task
    as-plan -m 1,2,3,4 --speeds 1,1,2,2 --devices-per-host 2 --inter-latency 7 task >odd
    as-plan --from odd task >kept
    holds 'map(.plan | [.capacity_bytes, .topology, .shards]) | .[0] == .[1]' odd kept
    cat old good >both
    fails 1 "has 2 plans for this task" as-plan --from both task
    ignores '--max-move 1' as-plan task
    for option in '--steps 5' --replicate '--checkpointpath absent'; do
        ignores "$option" as-plan --alg random,neuroshard task
    done
    has err "--checkpointpath has no effect with the chosen algorithms; --alg autoshard reads it"
    fails 2 "replan --from" as-plan --alg random --from good task
}

@test "replanning keeps the previous plan's estimator or cost model" {
    plan=(as-plan --steps 2000)
    tiny >task
    mkdir plans
    cp "$DATA/stored/cost_rates.safetensors" plans/cost
    "${plan[@]}" --estimator torchrec task >estimated
    (cd plans && "${plan[@]}" --cost-model cost ../task >fitted)
    for options in estimated plans/fitted "estimated -c plans/cost" "plans/fitted --estimator formula"; do
        # shellcheck disable=SC2086
        "${plan[@]}" --from $options task
    done >again
    holds 'map(.predicted.model) == ["torchrec", "plans/cost", "plans/cost", "built-in formula"]' again
    holds 'map(.predicted.step_ms // empty)[:2] == map(.plan.replan.predicted_step_ms_before)[2:4]' \
        estimated plans/fitted again
    fails 2 "cost model cost may not suit --hardware v100" as-plan --from plans/fitted --hardware v100 task
    rm plans/cost
    fails 1 "cost model cost is not here; name it with --cost-model" as-plan --from plans/fitted task
}

@test "replanning gives no task the devices or costs of another task's plan" {
    plan=(as-plan --steps 2000)
    tiny 100 >first
    tiny 200 >second
    for option in --ndevices=2 --max-memory=3 --hardware=v100 --estimator=torchrec; do
        { "${plan[@]}" first && "${plan[@]}" $option second; } >old
        fails 1 "were made with different ${option%=*};" "${plan[@]}" --from old <(cat first second)
        holds '.[0].plan and .[1].error' out
        exits 0 "${plan[@]}" --from old $option second
    done
}

@test "replanning keeps a previous replica, and lists the tables that change their type" {
    jq -nc '{tables: [{name: "region", rows: 400000, dim: 32, pooling_factor: 1},
                      {name: "item", rows: 900000, dim: 32, pooling_factor: 9}]}' >task
    as-plan --limit region=data_parallel task >old
    fails 0 "(region) goes from data_parallel to" as-plan --from old -d 16 task
    holds '.[0].plan | .replan.type_changes[0] == {table: 0, from: "data_parallel", to: .sharding[0]}' out
    as-plan --from old -d 16 --freeze-sharding task >kept
    holds '.[0].plan | .sharding[0] == "data_parallel" and .replan.type_changes == []' kept
}

@test "replanning estimates the previous plan for tables whose rows have drifted" {
    one_heavy_table >early
    jq -c '.tables[].rows += 37 | .tables[1].pooling_factor = 300' early >late
    for type in table_wise column_wise row_wise data_parallel; do
        as-plan --steps 20000 -d 4 --sharding $type early >old
        as-plan --steps 20000 --from old late >new
        holds '.[0].plan.replan | .predicted_step_ms_before > 0 and .predicted_speedup >= 1' new
    done
}

@test "under a fitted model search beats every other algorithm, and neuroshard splits by columns" {
    invented_model
    tasks 5 3 | as-plan -d 3 -c cost -a search,neuroshard,dim_greedy,size_greedy,lookup_greedy,size_lookup_greedy >out
    holds 'group_by(.task) | all(.[0].predicted.step_ms <= 1.005 * .[1].predicted.step_ms and
           .[0].predicted.step_ms <= (.[2:] | map(.predicted.step_ms) | min))' out
    one_heavy_table | as-plan -a neuroshard >out
    holds '.[0].plan | .sharding[0] == "column_wise" and (.shards | length) <= 22 and
           all(.shards[]; (.cols[1] - .cols[0]) % 4 == 0)' out
    one_heavy_table >task
    fails 1 "no plan keeps within" as-plan -a neuroshard --memory-rule weights -m 1MB task
}

@test "reports label modelled communication, and explain the slowest device" {
    echo '{"batch_size":1000,"tables":[{"name":"hot","rows":8000,"dim":4,"pooling_factor":2},{"rows":9e5,"dim":4,"pooling_factor":0}]}' |
        as-plan -d 2 --pin 0=1,1=0 --intra-bandwidth 1MB --intra-latency 0 |
        jq -c '.measured = {latencies_ms: [5, 4]}' >timed
    exits 0 as-report timed
    has out "modelled and not measured"
    grep -qE '^search +5.00 +26.0 +31.0' out
    exits 0 as-report --explain timed
    has out "The step is 31.0 ms (measured compute and modelled collectives)."
    has out "Device 0 is slowest: 5.00 ms of measured compute, where the mean is 4.50."
    has out "Device 1 has the largest buffer of table_wise ids"
    has out "100%  table 0 (hot), table_wise: 8000 x 4"
    grep -qE '^Device 0, the fullest, holds .* of 5.95 GiB \(7 GiB less a reserve of 1.05 GiB\): weights 6.866 MiB' out
    fails 2 "plain text" as-report --explain -f csv timed
}

@test "export refuses by name what TorchRec cannot load, and rounds nothing" {
    plan() { echo '{"optimizer":"sgd","tables":[{"name":"t","rows":10,"dim":12,"pooling_factor":1}],"plan":{"ndevices":2,"shards":'"$1"'}}'; }
    plan '[{"table":0,"device":1,"cols":[0,4]},{"table":0,"device":0,"cols":[4,12]}]' | as-export -f torchrec >out
    holds '.[0].tables.t | .ranks == [1, 0] and .compute_kernel == "fused" and
           .shards[1] == {shard_offsets: [0, 4], shard_sizes: [10, 8], placement: "rank:0/cuda:0"}' out
    plan '[{"table":0,"device":0,"cols":[0,6]},{"table":0,"device":1,"cols":[6,12]}]' >in
    fails 1 "table 0 (t): its shard on device 0 is 6 columns wide" as-export -f torchrec in
    [ ! -s out ]
    plan '[{"table":0,"device":0,"rows":[0,3]},{"table":0,"device":1,"rows":[3,10]}]' >in
    fails 1 "TorchRec can only have rows 0 to 5 on device 0" as-export -f torchrec in
    fails 2 "--format is required" as-export in
    fails 1 "holds no plan" as-export -f torchrec </dev/null
}

@test "every reader refuses a missing, doubled or overlapping shard, naming the table" {
    invented_model --epochs 1
    one_heavy_table >task
    as-plan -d 2 --sharding row_wise task >good
    for edit in 'del(.[2])' '. + [.[2]]' '.[2].rows[1] += 1'; do
        jq -c ".plan.shards |= ($edit) | .measured.latencies_ms = [1, 1]" good >bad
        for reader in as-measure as-report "as-report --explain" "as-export -f torchrec" "as-plan task --from" \
            "as-costmodel predict -c cost" "as-costmodel eval -c cost" "as-costmodel fit -o new"; do
            # shellcheck disable=SC2086
            fails 1 "table 1 (t0): " $reader bad
        done
    done
}
