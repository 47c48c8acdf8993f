#!/usr/bin/env bats
# A plan's count of memory covers what as-run allocates, and as-run refuses a plan that does not fit.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../training

DRY_RUN=(as-run --model dlrm --bottom-mlp 8 --top-mlp 8 --dry-run)
TYPES=(table_wise one_block column_wise many_blocks table_column_wise row_wise table_row_wise grid_shard
    data_parallel mixed)

# seeded_task SEED OPTIMIZER DTYPE: one to seven tables, from a few rows to millions, and from empty bags
# to long ones.
seeded_task() {
    jq -nc --argjson seed "$1" --arg optimizer "$2" --arg dtype "$3" '
        [limit(99; $seed * 7919 + 1 | recurse(. * 48271 % 2147483647)) / 2147483647][3:] as $u |
        def pick($i; $choices): $choices[$u[$i] * ($choices | length) | floor];
        {$optimizer, $dtype, batch_size: pick(0; [3, 64, 1000, 16384]),
         tables: [range(pick(1; [1, 1, 3, 7])) | (2 + 10 * .) as $i |
            {rows: (pow(10; 6.5 * $u[$i]) | floor), dim: pick($i + 1; [4, 5, 16, 36, 128, 512]),
             pooling: pick($i + 2; ["sum", "mean"]), weighted: pick($i + 3; [false, false, true]),
             features: [range(pick($i + 4; [1, 1, 3])) | {pooling_factor: pow(10; 3.3 * $u[$i + 5 + .] - 1)}]}]}'
}

# number KEY FILE: the key's first value. jq is slow to start.
number() {
    grep -oP "^.*?\"$1\":\K[0-9]+" "$2"
}

# covers PLAN OPTION...: on every device, the plan counts at least what the run takes for its tables.
# Replicas are listed among the dense parameters, so those items count too, less what a run with no
# replica has there.
covers() {
    jq -c '.plan.memory = {rule: "training"}' "$1" |
        as-costmodel predict --cost-model "$DATA/stored/cost_rates.safetensors" >counted 2>/dev/null
    exits 0 "${DRY_RUN[@]}" --plan "$@"
    mv out taken
    plan_as row_wise "$(number ndevices counted)" <"$1" | "${DRY_RUN[@]}" --plan - "${@:2}" >dense 2>/dev/null
    jq -nc --slurpfile counted counted --slurpfile taken taken --slurpfile dense dense '
        def items: map(select(.event == "memory").predicted.bytes);
        def replicated: .weights + .gradients + .master_weights + .moments;
        [($counted[0].plan.memory | [.weights, .state, .buffers] | transpose | map(add)),
         ($taken | items | map(.table_weights + .table_state + .table_gradients + .exchange + .lookups + replicated)),
         ($dense | items | map(replicated))] | transpose[] | {counted: .[0], taken: (.[1] - .[2])}' >compared
    holds 'length > 0 and all(.taken > 0 and .counted >= .taken)' compared || {
        cat "$1"
        return 1
    }
}

# covers_seeded_tasks BACKEND SEED...: each seed has its own type, optimizer, precision and ranks.
covers_seeded_tasks() {
    local optimizers=(sgd rowwise_adagrad adam) backend=$1 seed
    for seed in "${@:2}"; do
        local optimizer=${optimizers[seed % 3]} dtype=fp32 precision=()
        ((seed / 30 % 2)) || dtype=fp16 precision=(--fp16)
        seeded_task "$seed" "$optimizer" "$dtype" | plan_as "${TYPES[seed % 10]}" $((2 << seed % 7 % 3)) >plan
        covers plan --backend "$backend" --optimizer "$optimizer" "${precision[@]}" \
            --global-batch-size "$(number batch_size plan)"
    done
}

@test "a plan counts at least what the CPU backend takes, for every type, optimizer and precision" {
    covers_seeded_tasks cpu {0..59}
}

@test "a plan counts at least what the CUDA backend takes" {
    use_emulated_gpus
    covers_seeded_tasks cuda {80..99}
}

@test "narrow tables with long bags are counted in full, though ids outweigh their weights" {
    jq -nc '{batch_size: 16384, optimizer: "rowwise_adagrad", dtype: "fp32",
        tables: [range(2) | {rows: 2000000, dim: 4, pooling_factor: 200}]}' | as-plan -d 2 --sharding table_wise >plan
    covers plan --backend cpu --optimizer rowwise_adagrad --global-batch-size 16384
}

@test "a plan is counted again for the run's own optimizer, precision and batch" {
    echo '{"batch_size":64,"optimizer":"sgd","tables":[{"rows":1048576,"dim":16,"pooling_factor":8}]}' |
        as-plan -d 1 -m 50MiB --reserve 0 >plan
    run=(as-run --model dlrm --bottom-mlp 8 --top-mlp 8 --backend cpu --plan plan --train-iters 1)
    exits 0 "${run[@]}" --optimizer sgd --fp16 -b 64
    exits 0 "${run[@]}" --optimizer rowwise_adagrad --bf16 -b 64 --dry-run
    for dry in --dry-run=false --dry-run; do
        fails 1 "plan: with bf16 tables and adam, at a global batch of 64, device 0 needs 160" \
            "${run[@]}" $dry --optimizer adam --bf16 -b 64
        has err "over its limit of 50 MiB; plan again"
        [ ! -s out ]
        fails 1 "with fp32 tables and sgd" "${run[@]}" $dry --optimizer sgd -b 64
        fails 1 "at a global batch of 16384" "${run[@]}" $dry --optimizer sgd --fp16 -b 16384
        fails 1 "the shards of device 0 take" "${run[@]}" $dry --optimizer sgd --fp16 -b 64 \
            --gradient-accumulation-steps 512
    done
    "${run[@]}" --optimizer adam -b 64 --describe | as-plan -d 1 >larger
    exits 0 "${run[@]}" --optimizer adam -b 64 --dry-run --plan larger
}

@test "inference counts the weights alone" {
    echo '{"batch_size":64,"tables":[{"rows":65536,"dim":16,"pooling_factor":1}]}' |
        as-plan -d 1 -m 3MiB --memory-rule weights >plan
    jq -c 'del(.plan.capacity_bytes)' plan | "${DLRM[@]}" --plan - --train-iters 1 --save saved >first
    fails 1 "and --memory-rule training" as-run --load saved/* --plan plan --fp16 --dry-run
    exits 0 as-run --load saved/* --plan plan --mode inference --fp16 -b 4096
    fails 1 "with fp32 tables, device 0 needs 4 MiB" as-run --load saved/* --plan plan --mode inference
}

@test "a plan for other hosts runs, with a warning" {
    need_mpi
    tiny | as-plan -d 2 --devices-per-host 1 >plan
    fails 0 "the plan was made for hosts of 1, but this host has 2 ranks" ranks 2 "${DLRM[@]}" --plan plan --train-iters 1
}
