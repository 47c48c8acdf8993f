#!/usr/bin/env bats
# Hardware presets, and what the search does with no flags.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

# One table with 100,000 ids in a batch, which touch all of its 1,000 rows.
small() {
    echo '{"batch_size":10000,"dtype":"fp32","optimizer":"sgd","tables":[{"rows":1000,"dim":16,"pooling_factor":10}]}'
}

@test "a preset gives costs and links, and a named GPU its memory" {
    small >task
    exits 0 as-plan -d 1 --hardware V100 task
    [ ! -s err ]
    # 145 us, and 580 x 1e5 + 1.06 x 1e5 x 128 + 1.4 x (1e4 x 64 + 2 x 1e3 x 64) bytes at 900 GB/s.
    holds '.[0] | (.predicted | .preset == "v100" and (.max_ms - 0.225715 | fabs) < 2e-6) and
        .plan.capacity_bytes[0] + .plan.reserve_bytes[0] == 16 * pow(2; 30)' out
    as-plan task >default
    as-plan --hardware h100 -m 7 task >named
    holds 'map([.predicted, .plan.topology, .plan.capacity_bytes]) | .[0] == .[1]' default named
    as-plan --hardware cpu task >out
    holds '.[0].plan.capacity_bytes == .[1].plan.capacity_bytes' out default
    for preset in "$TOP"/data/hardware/*.json; do
        holds '.[0] | (.lookup.source, .links.source) |= test("(?i)fitted|scaled") | .lookup.source and .links.source' "$preset"
        as-plan --hardware "$(basename "$preset" .json)" -a size_greedy task >out
        holds '.[0].predicted.preset == .[1].name' out "$preset"
    done
    names=$(basename -s .json "$TOP"/data/hardware/*.json | LC_ALL=C sort |
        paste -sd, | sed -E 's/,/, /g; s/(.*),/\1 or/')
    fails 2 "it must be $names" as-plan --hardware absent task
}

@test "options and a cost model override a preset, and replanning keeps it" {
    small >task
    as-plan --hardware b200 -m 3 --reserve 1 --intra-bandwidth 5GB task >out
    holds '.[0].plan | .capacity_bytes[0] == pow(2; 31) and
        (.topology | [.intra, .reduce_scatter.intra, .replicas.intra] | all(.bytes_per_second == 5e9 and .ramp_us == null))' out
    as-plan --from out task >again
    holds 'map([.predicted.preset, (.plan | .topology, .capacity_bytes, .reserve_bytes)]) | .[0] == .[1]' out again
    as-plan --from out --hardware v100 task >other
    holds '.[0] | .predicted.preset == "v100" and .plan.topology.intra.bytes_per_second > 5e9' other
    invented_model --epochs 1
    as-plan --hardware v100 -c cost task >out
    holds '.[0] | .predicted.model == "cost" and .predicted.preset == null and .plan.capacity_bytes[0] > 1e10' out
    fails 2 "both give the costs" as-plan --estimator torchrec -c cost task
}

@test "bucketizing slows only the row-wise types, and its rate stays with the plan" {
    small >task
    echo '{"bucketize_bytes_per_second": 1e6}' >slow.json
    for type in row_wise table_wise; do
        as-plan -d 2 --hardware cpu --sharding $type task
        as-plan -d 2 --hardware cpu --sharding $type --topology slow.json task
    done >out
    # A shard gets 8 bytes for each of its share of 1e5 ids, and 4 for each of 1e4 lengths.
    holds '(.[0].plan.shards | map(.id_share // 0.5) | max * 800 + 40) as $ms | map(.predicted.step_ms) |
        (.[1] - .[0] - $ms | fabs) < 0.01 and .[2] == .[3]' out
    as-plan -d 2 --hardware cpu-gloo task >first
    as-plan --from first task >again
    as-plan --from first --hardware cpu task >other
    holds 'map(.plan.topology.bucketize_bytes_per_second) | .[0] > 0 and .[1] == .[0] and .[2] == null' first again other
}

@test "a user's own preset is checked key by key" {
    small >task
    jq '.name = "mine" | .max_memory = 24 | .lookup.launch_us = 1145 | .links = {intra: .links.inter, inter: .links.inter}' \
        "$TOP/data/hardware/v100.json" >card.json
    as-plan -d 1 --hardware card.json task >out
    holds '.[0].predicted | .preset == "mine" and (.max_ms - 1.225715 | fabs) < 2e-6' out
    jq '.lookup.bytes_per_ids = 1' card.json >bad.json
    fails 1 'bad.json: lookup: a key is "bytes_per_ids"' as-plan --hardware bad.json task
    jq 'del(.links.intra)' card.json >bad.json
    fails 1 "bad.json: links: intra needs a bytes_per_second" as-plan --hardware bad.json task
    fails 1 "gone.json" as-plan --hardware gone.json task
}

@test "TorchRec's estimator uses the preset's bandwidth and the plan's links" {
    jq '.lookup.bytes_per_second = 897 * pow(2; 30)' "$TOP/data/hardware/h100.json" >card.json
    echo '{"batch_size":4096,"dtype":"fp32","tables":[{"rows":1e6,"dim":64,"pooling_factor":10}]}' |
        as-plan --hardware card.json --estimator torchrec --intra-bandwidth 600GiB --sharding table_wise >out
    holds '.[0].predicted | .model == "torchrec" and (.phases | map(.ms)) == [0.04249, 0.001628, 0.001628]' out
}

@test "the search counts a training step and keeps a reserve, and the baselines alone count weights" {
    small | jq -c 'del(.optimizer)' >task
    fails 0 "the task names no optimizer, so no state is counted" as-plan -m 100 -a size_greedy,search task
    holds 'all(.plan | .capacity_bytes[0] == 85 * pow(2; 30) and .reserve_bytes[0] == 15 * pow(2; 30) and
        (.memory | .rule == "training" and .optimizer == "none" and (.state | add) == 0 and (.buffers | min) > 0))' out
    as-plan -m 100 -d 1 -a size_greedy,neuroshard task >out
    as-plan -m 100 --memory-rule weights task >>out
    holds 'all(.plan | .capacity_bytes[0] == 100 * pow(2; 30) and .reserve_bytes == null and
        (.memory | .rule == "weights" and (.buffers | add) == 0))' out
    small | as-plan -m 100 -a size_greedy >out
    holds '.[0].plan | .memory.rule == "training" and .reserve_bytes[0] > 0' out
    as-plan -m 100 --memory-rule weights --reserve 10 task >out
    holds '.[0].plan.capacity_bytes[0] == 90 * pow(2; 30)' out
}

@test "where the reserve is why nothing fits, the error says so and advises enough memory" {
    echo '{"dtype":"fp32","tables":[{"name":"history","rows":195312500,"dim":128,"pooling_factor":2}]}' >task
    for how in --alg=size_greedy --sharding=table_wise; do
        fails 1 "less a reserve of 15.37 GiB" as-plan -d 4 -m 110GB --reserve 15% $how task
        advised=$(grep -oP 'max-memory to at least \K[0-9]+B' err)
        exits 0 as-plan -d 4 -m "$advised" --reserve 15% $how task
    done
    jq -c '.dense_bytes = 7e9' task >dense
    fails 1 "for input batches, receive buffers and dense layers, but the limit of device 1" as-plan -m 200,7 dense
}

@test "replanning keeps a reserve, and a plan without one gets it on export" {
    small >task
    as-plan --hardware h100 --reserve 2 task >fixed
    as-plan --hardware h100 task >usual
    for plan in fixed usual; do as-plan --from $plan -m 20 task; done >out
    holds 'map(.plan.reserve_bytes[0] / pow(2; 30)) == [2, 3]' out
    echo '{"dtype":"fp32","tables":[{"rows":160000000,"dim":128,"pooling_factor":1}]}' >big
    as-plan -a size_greedy --hardware h100 -d 1 big >weighed
    fails 1 "80 GiB less a reserve of 12 GiB" as-export -f torchrec --optimizer sgd weighed
    as-plan -a size_greedy --hardware h100 -d 1 --reserve 0 big >full
    exits 0 as-export -f torchrec --optimizer sgd full
}

@test "a row-wise shard's id share is sampled from the whole trace" {
    awk 'BEGIN { print "label,item"; for (i = 0; i < 600000; i++) print "0,v" (i < 300000 ? i % 999 : 0) }' >log.csv
    as-import log.csv --columns item --batch-size 600000 --out-dir ads --dim 16
    as-select ads/all.txt | as-plan -d 4 --sharding row_wise >out
    holds '.[0].plan.shards | map(.id_share) | max - 0.625 | fabs < 0.02' out
}

@test "more than 8 devices are on hosts of 8" {
    small >task
    local quick=(as-plan --steps 1000)
    "${quick[@]}" -d 64 task >out
    "${quick[@]}" -d 64 --devices-per-host 64 task >>out
    holds 'map(.plan.topology.devices_per_host) == [8, 64]' out
    fails 0 "12 devices do not fill hosts of 8, so they are grouped into hosts of 6" "${quick[@]}" -d 12 task
    "${quick[@]}" -d 16 --devices-per-host 16 task >told
    jq -c 'del(.plan.reserve_bytes)' told >untold
    for plan in told untold; do "${quick[@]}" --from $plan task; done >again
    "${quick[@]}" --from out -d 16 task >>again
    holds 'map(.plan.topology.devices_per_host) == [16, 8, 8]' again
}

@test "tables are replicated only when asked, and the possible gain is reported" {
    jq -nc '{optimizer: "sgd", tables: [range(6) | {rows: 100, dim: 128, pooling_factor: 20}]}' >task
    fails 0 "with --replicate, the predicted step would be" as-plan --hardware h100 task
    for asking in --replicate --sharding=table_wise,data_parallel; do
        as-plan --hardware h100 $asking task >asked
        holds '(.[0].plan.sharding | index("data_parallel")) == null and (.[1].plan.sharding | unique) == ["data_parallel"] and
            .[0].predicted.replicated_step_ms == .[1].predicted.step_ms' out asked
    done
    jq -c '.tables[].rows = 1e7' task >large
    exits 0 as-plan --hardware h100 large
    [ ! -s err ]
}

@test "a mean-pooled table is not sharded by rows, even where nothing else fits" {
    echo '{"optimizer":"sgd","dtype":"fp32","tables":[{"name":"t","rows":1e9,"dim":4,"pooling_factor":5}]}' >sums
    as-plan sums >out
    holds '.[0].plan.sharding == ["row_wise"]' out
    jq -c '.pooling = "mean"' sums >means
    fails 1 "pool it by sum" as-plan means
    fails 0 "as-export will refuse the plan" as-plan --sharding row_wise means
    jq -c '.tables[0].rows = 1e6' means >small
    as-plan --sharding row_wise small >old
    as-plan --from old small >out
    holds '.[0].plan.sharding != ["row_wise"]' out
}

@test "a row-wise shard's id share comes from the trace, or else is assumed to be the worst" {
    # Nine ids in ten are one value.
    awk 'BEGIN { print "label,item"; for (i = 0; i < 4000; i++) print i % 2 ",v" (i % 10 == 9 ? i : 0) }' >log.csv
    as-import log.csv --columns item --out-dir ads --dim 16
    as-select ads/all.txt --optimizer sgd >task
    local plan=(as-plan --hardware cpu -d 4 --sharding row_wise)
    "${plan[@]}" task >traced
    holds '.[0] | (.plan.shards | max_by(.id_share)) as $hot | $hot.id_share > 0.9 and
        (.plan.shards | map(.id_share) | add - 1 | fabs) < 1e-5 and
        all(.predicted.latencies_ms, .plan.memory.buffers; .[$hot.device] == max and max > 1.03 * min)' traced
    rm ads/trace.safetensors
    fails 0 "does not hold this task's trace" "${plan[@]}" task
    holds '.[0].plan.shards | map(.id_share) | .[0] > 0.9 and min > 0.24' out
}
