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

@test "equal names are told apart by their modules, and what load_plan recounts is kept" {
    large '.optimizer = "adagrad" | .input_bytes = 9 | .tables[0].module = "query" |
        .tables += [.tables[0] | .module = "item", (.module = "item" | .name = "u" | .batch_size = 16)]' |
        plan_as table_wise 2 | "${EXPORT[@]}" >out
    holds '.[0] | .input_bytes == 9 and .tables.u.batch_sizes == [16] and
        (.tables | map_values([.module, .name])) ==
        {"query.t": ["query", "t"], "item.t": ["item", "t"], u: ["item", "u"]}' out
}

@test "a table in host memory is exported with its cache, and must fit there" {
    large '.optimizer = "sgd" | .tables[0] += {compute_kernels: ["fused_uvm_caching"], cache_load_factor: 0.1}' |
        as-plan -d 1 -m 100MiB --host-memory 200MiB >plan
    exits 0 "${EXPORT[@]}" plan
    holds '.[0] | .host_capacity_bytes == [209715200] and
        (.tables.t | .compute_kernel == "fused_uvm_caching" and .cache_load_factor == 0.1)' out
    fails 1 "needs 256 MiB of host memory" "${EXPORT[@]}" --dtype fp32 plan
    fails 1 "FBGEMM cannot run the optimizer \"none\"" "${EXPORT[@]}" --optimizer none plan
}

@test "a plan for inference needs no optimizer, and has the quant kernels" {
    large '.dtype = "int4"' | as-plan -d 1 -m 80MiB >plan
    exits 0 "${EXPORT[@]}" plan
    holds '.[0] | .inference and (.tables.t | .dtype == "int4" and .compute_kernel == "quant")' out
    fails 1 "with int8 tables, device 0 needs 80" "${EXPORT[@]}" --dtype int8 plan
    fails 1 "it takes no --optimizer" "${EXPORT[@]}" --optimizer sgd plan
    large '.optimizer = "sgd"' | plan_as table_wise 2 >plan
    fails 1 "--dtype int8 is for inference" "${EXPORT[@]}" --dtype int8 plan
}

# refused EDIT TYPE MESSAGE [OPTION...]: the edited task is not exported with this type on 4 devices.
refused() {
    large ".optimizer = \"sgd\" | $1" | plan_as "$2" 4 >plan
    fails 1 "$3" "${EXPORT[@]}" "${@:4}" plan
}

@test "a table is exported only with the types and widths that its module runs" {
    local narrower='.tables += [.tables[0] | .name = "u" | .dim = 32]'
    refused '.pooling = "none"' table_row_wise "it is table_row_wise, which TorchRec lacks for an unpooled table"
    refused '.tables[0].managed_collision = true' table_wise "lacks for a managed-collision table"
    refused '.tables[0] += {managed_collision: true, rows: 5}' row_wise "it has no rows on device 3"
    refused '.tables[0].batch_size = 8' grid_shard "lacks for a variable-batch table"
    refused ".pooling = \"none\" | $narrower" column_wise "has a shard of 8 columns beside one of 16"
    refused ".optimizer = \"none\" | $narrower" row_wise "has a shard of 32 columns beside one of 64"
}

@test "what FBGEMM runs only on GPUs is neither exported nor chosen for CPUs" {
    local two='.tables[0].batch_size = 8 | .tables += [.tables[0] | .name = "u"'
    refused '.pooling = "none"' data_parallel "cannot run on a CPU for unpooled tables" --device cpu
    exits 0 "${EXPORT[@]}" plan
    refused '.tables[0].batch_size = 8' data_parallel "or variable batches" --device cpu
    refused "$two"' | .pooling = "mean"]' column_wise "beside a table of another dtype, pooling" --device cpu
    exits 0 "${EXPORT[@]}" plan
    refused '.tables += [.tables[0] | .module = "m" | .rows = 5]' row_wise "(m.t) leaves device 3" --device cpu
    for edit in '.pooling = "none"' '.tables[0].batch_size = 65536'; do
        large '.optimizer = "sgd" | .batch_size = 65536 | .tables[0] += {rows: 8, pooling_factor: 9} | '"$edit" |
            as-plan -d 4 --hardware cpu --replicate | "${EXPORT[@]}" >out
        holds '.[0].tables.t.sharding_type != "data_parallel"' out
    done
}
