#!/usr/bin/env bats
# as-export --format torchrec writes only plans that TorchRec trains correctly, and that fit.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../training

EXPORT=(as-export --format torchrec)

# large [EDIT]: one table of 2^20 x 64, which is 128 MiB in fp16.
large() {
    jq -nc '{batch_size: 64, tables: [{name: "t", rows: 1048576, dim: 64, pooling_factor: 1}]} | '"${1:-.}"
}

@test "every table needs an optimizer, from the task or the command line" {
    tiny | as-plan -d 2 >plan
    fails 1 "the task names no optimizer, so its memory cannot be counted; give --optimizer" "${EXPORT[@]}" plan
    [ ! -s out ]
    jq -c '.tables[0].optimizer = "adam"' plan >partly
    fails 1 "table 1 names no optimizer" "${EXPORT[@]}" partly
    exits 0 "${EXPORT[@]}" --optimizer rowwise_adagrad partly
    holds '.[0].tables | map(.optimizer) == ["rowwise_adagrad", "rowwise_adagrad"]' out
}

@test "memory is recounted for the optimizer and the dtype of the training job" {
    large '.optimizer = "sgd"' | as-plan -d 1 -m 240MiB >plan
    exits 0 "${EXPORT[@]}" plan
    holds '.[0] as $line | .[1].plan as $plan | $line.batch_size == 64 and $line.tables.t.pooling_factors == [1] and
        $line.capacity_bytes == $plan.capacity_bytes and $line.reserve_bytes == $plan.reserve_bytes' out plan
    exits 0 "${EXPORT[@]}" --optimizer rowwise_adagrad plan
    fails 1 "with fp16 tables and adam, at a global batch of 64, device 0 needs 640" "${EXPORT[@]}" --optimizer adam plan
    has err "(weights 128 MiB, optimizer state 512 MiB and buffers"
    has err "over its limit of 204 MiB (240 MiB less a reserve of 36 MiB); plan again with these settings"
    [ ! -s out ]
    fails 1 "with fp32 tables and sgd, at a global batch of 64, device 0 needs 256" "${EXPORT[@]}" --dtype fp32 plan
    large '.optimizer = "sgd"' | as-plan -d 1 -m 1 | "${EXPORT[@]}" --dtype fp32 >out
    holds '.[0].tables.t.dtype == "fp32"' out
}

@test "a plan that counted only weights must fit the whole training step" {
    large '.batch_size = 65536' | as-plan -d 1 -m 130MiB --memory-rule weights >plan
    fails 1 "(130 MiB less a reserve of 19.5 MiB); plan again with these settings in the task and --memory-rule training" \
        "${EXPORT[@]}" --optimizer sgd plan
    jq -c 'del(.plan.capacity_bytes)' plan >uncapped
    fails 0 "its memory is not checked" "${EXPORT[@]}" --optimizer sgd uncapped
}

@test "--devices-per-host moves shards to the job's hosts, unless their type depends on the host size" {
    large '.optimizer = "sgd"' >task
    plan_as row_wise 8 <task >plan
    exits 0 "${EXPORT[@]}" --devices-per-host 2 plan
    holds '.[0] | .local_size == 2 and (.tables.t.shards | map(.placement)) ==
        [range(8) | "rank:\(.)/cuda:\(. % 2)"]' out
    fails 1 "8 devices do not fill hosts of 3" "${EXPORT[@]}" --devices-per-host 3 plan
    for type in table_column_wise table_row_wise grid_shard; do
        plan_as $type 8 <task >plan
        exits 0 "${EXPORT[@]}" --devices-per-host 4 plan
        fails 1 "table 0 (t) is $type on hosts of 4, and cannot run on hosts of 8" \
            "${EXPORT[@]}" --devices-per-host 16 plan
    done
}

@test "row-wise types are exported for CPUs too, but never with mean pooling" {
    for type in row_wise table_row_wise grid_shard; do
        large '.optimizer = "sgd"' | plan_as $type 4 >plan
        exits 0 "${EXPORT[@]}" --device cpu plan
        holds '.[0].tables.t.shards[1].placement == "rank:1/cpu"' out
        jq -c '.pooling = "mean"' plan >mean
        fails 1 "table 0 (t): it has mean pooling and is $type" "${EXPORT[@]}" mean
    done
    for type in table_wise column_wise table_column_wise data_parallel; do
        large '.optimizer = "sgd" | .pooling = "mean"' | plan_as $type 4 | "${EXPORT[@]}" >out
    done
}

@test "on CPUs, an empty row-wise shard needs a non-empty one on the same rank" {
    large '.optimizer = "sgd" | .tables[0].rows = 5' | plan_as row_wise 4 >plan
    exits 0 "${EXPORT[@]}" plan
    fails 1 "table 0 (t) leaves device 3 a row_wise lookup with no rows" "${EXPORT[@]}" --device cpu plan
    jq -c '.tables += [.tables[0] | .name = "u" | .rows = 4]' plan | plan_as row_wise 4 | "${EXPORT[@]}" --device cpu >out
}

@test "no shard is over 1,024 columns wide" {
    large '.optimizer = "sgd" | .tables[0].dim = 2048' >task
    plan_as column_wise 2 <task | "${EXPORT[@]}" >out
    large '.optimizer = "sgd" | .tables[0].dim = 1028' | plan_as table_wise 2 >plan
    fails 1 "table 0 (t): its shard on device 0 is 1028 columns wide, and above 1024" "${EXPORT[@]}" plan
}
