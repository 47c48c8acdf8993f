#!/usr/bin/env bats
# as-measure on one device at a time. No test here depends on how long anything takes.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

planned() {
    tiny "$@" | as-plan --alg size_greedy --ndevices 3
}

@test "a measurement has every field, and an empty load costs nothing" {
    planned | as-measure --threads 2 >out
    holds '.[0].measured | [.backend, .indices, .protocol, .rounds, .threads, .group] == ["cpu", "synthetic", "interleaved", 12, 2, 0] and
        (.hardware | length > 0) and (.latencies_ms | map(. > 0)) == [true, true, false] and .noise >= 0 and
        .max_ms == (.latencies_ms | max) and .min_ms == 0 and .balance == 0 and
        (.mean_ms - (.latencies_ms | add / 3) | fabs) < 1e-9' out
    planned | AS_CPU_ISA=portable as-measure --protocol autoshard >out
    holds '.[0].measured | [.protocol, .rounds, .kernels] == ["autoshard", 10, "portable"] and .max_ms > 0' out
}

@test "the main pipeline runs on the sample and on AutoShard's folder" {
    as-select test.txt --batch-size 64 --dim 4 | head -n 1 | as-plan --alg size_greedy | as-measure --rounds 2 >out
    holds '.[0].measured | .indices == "synthetic" and .min_ms > 0' out
    autoshard_folder
    as-select small/test.txt --dim 4 | as-plan --alg size_greedy | as-measure --rounds 2 >out
    holds 'length == 3 and all(.measured.indices == "trace")' out
}

@test "a smaller batch comes from the trace, and a larger one is synthetic" {
    as-import "$DATA/meta_small.pt.gz" --out-dir d --max-rows 1000
    as-select d/test.txt --batch-size 100 | as-plan --alg random | as-measure --rounds 2 >out
    holds '.[0].measured.indices == "trace"' out
    as-select d/test.txt --batch-size 300 | as-plan --alg random >plans
    fails 0 "the batch of 300 is larger than the trace's 256, so the ids are synthetic" as-measure --rounds 2 plans
    holds '.[0].measured.indices == "synthetic"' out
    fails 1 "--indices trace: the batch of 300" as-measure --indices trace plans
}

@test "a folder that has moved is never quietly replaced by synthetic ids" {
    as-import "$DATA/meta_small.pt.gz" --out-dir d --max-rows 1000
    as-select d/test.txt | as-plan --alg random >plans
    mv d elsewhere
    fails 1 "is not here; name its new place with --data-dir" as-measure plans
    as-measure --data-dir elsewhere --rounds 2 plans >out
    holds '.[0].measured.indices == "trace"' out
}

@test "an id outside its table is reported with table and position" {
    autoshard_folder
    echo '{"data_dir":"small","batch_size":256,"tables":[{"id":1,"name":"ad","rows":49911,"dim":4,"pooling_factor":1}]}' |
        as-plan --alg random >plans
    fails 1 "table 0 (ad): id 49911 at position " as-measure plans
    holds '.[0].error | .stage == "measure" and .code == "bad_id"' out
}

@test "a load too large for the machine is an error record, and the rest are measured" {
    { tiny 4e9 | jq -c '.tables[0].dim = 2048' && tiny 1e12 && tiny; } | as-plan --alg size_greedy -m 100TiB >plans
    fails 1 "plans:1: device 0: its load needs 14.9 TiB" as-measure plans
    holds 'map(.error.code) == ["too_large", "too_large", null] and all(.plan)' out
    planned 1e6 >plans
    fails 1 "but --memory-limit is 10 MiB" as-measure --memory-limit 10MiB plans
    as-measure out >again
    holds '.[0] | .error == null and .measured.max_ms > 0' again
}

@test "groups end with the task or the window, and order is kept" {
    for rows in 10 10 10 20 10; do planned $rows; done | jq -c '.n = input_line_number' >plans
    groups() { as-measure --rounds 2 "$@" plans | jq -sc '[map(.n), map(.measured.group)]'; }
    [ "$(groups)" = "[[1,2,3,4,5],[0,0,0,1,2]]" ]
    [ "$(groups --window 2)" = "[[1,2,3,4,5],[0,0,1,2,3]]" ]
    [ "$(groups --window all)" = "[[1,2,3,4,5],[0,0,0,1,0]]" ]
}

@test "--window 1 answers each line at once" {
    mkfifo requests answers
    as-plan --alg random <requests 3>&- | as-measure --window 1 >answers 3>&- &
    exec 8>requests 9<answers
    tiny >&8
    read -r -t 60 answer <&9
    exec 8>&- 9<&-
    wait $!
    holds '.[0].measured.max_ms > 0' <(echo "$answer")
}

mixed_shards() {
    echo '{"batch_size":33,"optimizer":"rowwise_adagrad","tables":[{"rows":100,"dim":8,"pooling_factor":3,"pooling":"mean"},
        {"rows":9,"dim":6,"dtype":"fp32","weighted":true,"features":[{"pooling_factor":1},{"pooling_factor":2}]},
        {"rows":0,"dim":4,"pooling_factor":0}],
        "plan":{"ndevices":2,"shards":[{"table":0,"device":0,"rows":[0,40]},{"table":0,"device":1,"rows":[40,100]},
        {"table":0,"device":1,"cols":[8,8]},{"table":1,"device":0},{"table":1,"device":1},{"table":2,"device":0}]}}'
}

@test "plans written by hand are measured, or refused by table" {
    mixed_shards | as-measure >out
    holds '.[0].measured.min_ms > 0' out
    mixed_shards | jq -c 'del(.plan.shards[1])' >plans
    fails 1 "plans:1: plan: table 0: a shard is missing" as-measure plans
    tiny >plans
    fails 1 "pass it through as-plan first" as-measure plans
}

@test "asking for a missing GPU is an error" {
    planned >plans
    fails 1 "no GPU can be used" as-measure --backend cuda plans
    [ ! -s out ]
    fails 1 "no GPU can be used" as-measure --gpu-devices 0 plans
    fails 2 "cannot be used with --backend cpu" as-measure --backend cpu --gpu-devices 0 plans
    use_emulated_gpus
    fails 1 "there is no GPU 2; this machine has 2" as-measure --gpu-devices 0,2 plans
    AS_SHIM_GPUS=0 fails 0 "measuring on the CPU, since the NVIDIA driver sees no GPU" as-measure plans
}

@test "loads are spread over emulated GPUs, which never count as measured" {
    use_emulated_gpus
    mixed_shards | as-measure --rounds 2 >out
    holds '.[0] | .measured == null and (.simulated | .backend == "cuda" and .gpus == 2 and .min_ms > 0)' out
    mixed_shards | as-measure --rounds 2 --gpu-devices 1 >out
    holds '.[0].simulated.gpus == 1' out
}

@test "whichever CUDA call fails, the failure is reported" {
    use_emulated_gpus
    mixed_shards | jq -c '.plan = {ndevices: 1, allocation: [0,0,0], sharding: ["table_wise", "data_parallel", "table_wise"]}' >plans
    reported=0
    for ((call = 1; ; call++)); do
        status=0
        AS_SHIM_FAIL_AT=$call as-measure --gpu-devices 0 --rounds 2 plans >out 2>err || status=$?
        grep -q "failing this call" err || break
        ((status == 1))
        has err "injected failure"
        reported=$((reported + 1))
    done
    ((status == 0 && reported > 50))
}

@test "a folder that was replaced after planning is noticed" {
    as-import "$DATA/meta_small.pt.gz" --out-dir d --max-rows 1000
    as-select d/test.txt | as-plan --alg random >plans
    as-import "$DATA/meta_small.pt.gz" --out-dir d --max-rows 500 --force
    fails 1 "no longer holds the trace that this task was selected from" as-measure plans
}

@test "an edited plan's derived fields are corrected, and an unedited one is untouched" {
    planned >plans
    as-measure --rounds 2 plans | sed 's/,"measured".*/}/' | cmp - plans
    jq -c '.plan |= (del(.allocation) | .mine = 1 | .shards[0].rows = [0,250] |
        .shards += [{table: 0, device: 2, rows: [250,1000]}])' plans | as-measure --rounds 2 >out
    holds '.[0].plan | .mine == 1 and .sharding == ["row_wise", "table_wise"] and .memory.weights == [8000, 800, 24000]' out
}
