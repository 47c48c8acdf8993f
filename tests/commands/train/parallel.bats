#!/usr/bin/env bats
# Every parallel layout of a run computes the same losses.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../training

SHORT=(--train-iters 6 --global-batch-size 50 --dropout 0.2 --clip-grad 0.5)
TYPES=(table_wise column_wise table_column_wise row_wise table_row_wise grid_shard data_parallel lopsided
    one_block many_blocks)

# alone OPTION...: the varied task on one rank, in the file "alone".
alone() {
    varied_task | plan_as table_wise 1 >one.plan
    "${DLRM[@]}" "${SHORT[@]}" --plan one.plan --backend cpu "$@" >alone 2>/dev/null
}

# across RANKS TYPE OPTION...: the varied task with that sharding type, in the file "out".
across() {
    echo "$*"
    varied_task | plan_as "$2" "$1" >many.plan
    exits 0 ranks "$1" "${DLRM[@]}" "${SHORT[@]}" --plan many.plan "${@:3}"
    holds '.[-1].identical_weights' out
}

@test "every sharding type gives one rank's losses, with Adam and with SGD" {
    need_mpi
    for setting in "4 adam" "2 sgd --lr 1"; do
        read -ra words <<<"$setting"
        alone --optimizer "${words[@]:1}"
        for type in "${TYPES[@]}"; do
            across "${words[0]}" "$type" --optimizer "${words[@]:1}"
            same_losses alone out
        done
    done
}

@test "every ZeRO stage gives the same losses, with accumulation and recomputation too" {
    need_mpi
    for optimizer in adam sgd; do
        alone --optimizer $optimizer
        across 3 row_wise --optimizer $optimizer --zero-stage 1
        same_losses alone out
        across 4 mixed --optimizer $optimizer --zero-stage 2 --gradient-accumulation-steps 2
        same_losses alone out
        across 2 mixed --optimizer $optimizer --zero-stage 3 --gradient-accumulation-steps 5 \
            --checkpoint-activations --checkpoint-num-layers 2
        same_losses alone out
    done
}

@test "row-wise Adagrad is the same on row shards and replicas, and differs on column shards" {
    need_mpi
    alone --optimizer rowwise_adagrad
    across 4 row_wise --optimizer rowwise_adagrad
    same_losses alone out
    across 4 data_parallel --optimizer rowwise_adagrad --zero-stage 3
    same_losses alone out
    across 2 column_wise --optimizer rowwise_adagrad
    holds '.[0][-1] - .[1][-1] | fabs > 1e-5' <(field train .loss alone) <(field train .loss out)
}

@test "NCF gives the same losses replicated, partitioned by ZeRO and sharded" {
    need_mpi
    short=(--train-iters 6 --global-batch-size 600 --weight-decay 0.1)
    "${NCF[@]}" "${short[@]}" >alone
    for stage in 0 1 2 3; do
        exits 0 ranks $((stage % 2 ? 4 : 2)) "${NCF[@]}" "${short[@]}" --zero-stage $stage
        same_losses alone out
    done
    "${NCF[@]}" --describe | jq -c '.tables |= reverse' | plan_as mixed 4 >plan
    exits 0 ranks 4 "${NCF[@]}" "${short[@]}" --plan plan --gradient-accumulation-steps 3
    same_losses alone out
}

@test "replicas that diverge cause a warning" {
    exits 0 ranks 1 "${NCF[@]}" --train-iters 2 -b 8 : -np 1 "${NCF[@]}" --train-iters 2 -b 8 --lr 0.1
    has err "rank 1's weights differ from rank 0's"
    holds '.[-1].identical_weights == false' out
}

@test "ranks may outnumber the samples, and DLRM needs no plan" {
    "${DLRM[@]}" --train-iters 5 --global-batch-size 3 >alone
    exits 0 ranks 4 "${DLRM[@]}" --train-iters 5 --global-batch-size 3
    same_losses alone out
    "${DLRM[@]}" --describe | as-plan --ndevices 4 >plan
    exits 0 ranks 4 "${DLRM[@]}" --train-iters 5 --global-batch-size 3 --plan - <plan
    same_losses alone out
}

@test "activation checkpointing gives the same losses for any chunk size, in less memory" {
    for model in DLRM NCF; do
        declare -n command=$model
        "${command[@]}" --train-iters 4 -b 256 --dropout 0.3 >whole
        for chunks in "1 0" "2 0" "3 0" "2 2" "1 3" "4 1" "50 0"; do
            read -r layers skip <<<"$chunks"
            "${command[@]}" --train-iters 4 -b 256 --dropout 0.3 --checkpoint-activations \
                --checkpoint-num-layers "$layers" --checkpoint-skip-layers "$skip" >chunked
            same_losses whole chunked 0
        done
    done
    for options in "" "--checkpoint-activations" "--checkpoint-activations --checkpoint-num-layers 2"; do
        # shellcheck disable=SC2086
        as-run --model dlrm -b 1024 --top-mlp 512,512,512,512,512 --dry-run $options >>memory
    done
    holds '.[0] | .[0] > .[1] and .[1] > 1.2 * .[2]' <(field memory .predicted.bytes.activations memory)
}

@test "summing micro-batch gradients equals averaging them at a higher learning rate" {
    plain=("${NCF[@]}" --train-iters 5 -b 64 --optimizer sgd)
    "${plain[@]}" --grads_accumulated=4 --lr 0.5 >summed
    "${plain[@]}" --gradient-accumulation-steps 4 --lr 2 >averaged
    same_losses summed averaged
    holds '.[0].global_batch_size == 256' summed
}

@test "16-bit runs follow the fp32 one, and agree across ranks" {
    need_mpi
    alone
    for setting in "--fp16 0.003" "--bf16 0.02"; do
        read -r precision tolerance <<<"$setting"
        for layout in "2 mixed --zero-stage 0" "4 mixed --zero-stage 3"; do
            # shellcheck disable=SC2086
            across $layout "$precision"
            holds 'map(select(.event == "train").skipped) | add == 0' out
            same_losses alone out "$tolerance"
            differ_losses alone out
        done
    done
}

# accumulates STEPS COMMAND...: in bf16 micro-batches, the gradient has the norm of the run "exact".
accumulates() {
    exits 0 "${@:2}" --bf16 --gradient-accumulation-steps "$1"
    holds 'map(select(.event == "train").grad_norm) | .[0] / .[1] - 1 | fabs < 0.01' exact out
}

@test "16-bit gradients accumulate in fp32, at every ZeRO stage and on both backends" {
    run=("${NCF[@]}" --data "$DATA/stored/ratings.tsv" --no-save --train-iters 1 --global-batch-size 100)
    many=("${NCF[@]}" --train-iters 1 --global-batch-size 2000)
    "${many[@]}" >exact
    for stage in 0 1 2 3; do accumulates 2000 "${many[@]}" --zero-stage $stage; done
    accumulates 2000 "${many[@]}" --grace_config "{'compressor': 'none', 'communicator': 'allgather'}"
    "${run[@]}" >exact
    accumulates 5 ranks 2 "${run[@]}" --zero-stage 1
    use_emulated_gpus
    for stage in 0 3; do accumulates 5 ranks 2 "${run[@]}" --zero-stage $stage; done
}

@test "the production NCCL and cuBLAS code runs every sharding type and ZeRO stage" {
    need_mpi
    alone --train-iters 3
    use_emulated_gpus
    for count in 2 4; do
        for stage in 0 1 2 3; do
            across $count mixed --train-iters 3 --zero-stage $stage
            same_losses alone out
            holds '.[0] | .backend == "cuda" and .carrier == "nccl"' out
        done
    done
    holds 'map(select(.event == "train")) | all(.simulated and (.measured | not))' out
    across 2 lopsided --train-iters 3 --zero-stage 2 --fp16
    same_losses alone out 0.003
    across 2 mixed --train-iters 3 --distributed-backend gloo
    holds '.[0] | .backend == "cpu" and .carrier == "mpi"' out
}

@test "one GPU trains NCF, through NCCL if asked" {
    short=("${NCF[@]}" --train-iters 3 -b 2048 --zero-stage 3 --checkpoint-activations)
    "${short[@]}" >cpu
    use_emulated_gpus
    exits 0 "${short[@]}" --distributed-backend nccl --local_rank 1
    same_losses cpu out
    holds '.[0] | .carrier == "nccl" and .options.local_rank == 1' out
    fails 1 "there is no GPU 7" env LOCAL_RANK=7 "${short[@]}"
    AS_SHIM_GPUS=2 fails 1 "a host has 3 ranks but 2 GPUs" ranks 3 "${short[@]}"
}

@test "an evaluation without cuBLAS says so, and does not blame the next batch's ids" {
    varied_task | plan_as row_wise 1 >plan
    exits 0 "${DLRM[@]}" --plan plan --train-iters 1 --save saved
    use_emulated_gpus
    echo damaged >libcublas.so.13
    LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH fails 1 "cannot load cuBLAS" \
        "${DLRM[@]}" --plan plan --mode inference --load saved/*
}

@test "a click log goes through import, select and plan into a run, unedited" {
    need_mpi
    click_log 900 | gzip >train.csv.gz
    as-import train.csv.gz 2>/dev/null
    as-select all.txt >task
    as-plan --ndevices 1 task >one
    as-plan --ndevices 2 task >two
    run=("${DLRM[@]}" --data train.csv.gz -e 3 --global-batch-size 64)
    exits 0 "${run[@]}" --plan one
    mv out alone
    exits 0 ranks 2 "${run[@]}" --plan two
    same_losses alone out 1e-4
    holds '.[0].source == "file" and .[-1].event == "end" and .[-1].auc > 0.7' out
    as-report out >report
    has report AUC

    fails 1 "two: the plan is for 2 devices, but the job has 1 rank" "${run[@]}" --plan two
    fails 1 "the plan is for 2 devices, but the job has 3 ranks" ranks 3 "${run[@]}" --plan two
    [[ $(grep -c "the plan is for" err) == 1 ]]
    cat one one >both
    fails 1 "both holds 2 plans" "${run[@]}" --plan both
    jq -c '.tables |= .[:25]' task | as-plan --ndevices 1 >fewer
    fails 1 "25" "${run[@]}" --plan fewer
    has err "26"
    fails 1 "one: " "${NCF[@]}" --plan one
    fails 1 "task: " "${run[@]}" --plan task
    as-plan --max-memory 1kB task >failed || true
    fails 1 "failed: it holds a failure, not a plan" "${run[@]}" --plan failed
    [ ! -s out ]
}

@test "each rank's state follows ZeRO's table" {
    as-run --model ncf --describe | plan_as data_parallel 8 >plan
    for setting in "0 16 16 18" "1 5.5 9 7.5" "2 3.75 5.5 4" "3 2 2 2.25"; do
        read -r stage half single accumulating <<<"$setting"
        for precision in "--fp16 $half" "--bf16 $half" "--seed=1 $single" "--bf16 --grads_accumulated=2 $accumulating"; do
            # shellcheck disable=SC2086
            exits 0 as-run --model ncf --plan plan --zero-stage "$stage" --dry-run ${precision% *}
            holds '.[0].parameters as $n | .[1:] | length == 8 and all(.predicted.bytes |
                (.weights + .gradients + .master_weights + .moments) / $n / '"${precision##* }"' - 1 | fabs < 0.02)' out
        done
    done
    [ ! -e runs ]
}

@test "a dry run predicts every buffer, and the peak within a tenth" {
    need_mpi
    echo '{"tables":[{"rows":300000,"dim":32,"pooling_factor":3},{"rows":100000,"dim":32,"pooling_factor":1},
        {"rows":40000,"dim":32,"pooling_factor":1}]}' | plan_as mixed 2 >plan
    for options in "--zero-stage 1" "--zero-stage 3 --bf16 --checkpoint-activations"; do
        read -ra run <<<"as-run --model dlrm --plan plan -b 512 --train-iters 2 --save saved $options"
        "${run[@]}" --dry-run >dry
        exits 0 ranks 2 "${run[@]}"
        buffers='.predicted.bytes | del(.program, .reading)'
        [[ $(field memory "$buffers" dry) == "$(field memory "$buffers" out)" ]]
        [[ -n ${AS_SANITIZED:-} ]] || holds 'transpose | length == 2 and all(.[0] / .[1] - 1 | fabs < 0.1)' \
            <(field memory .predicted.total_bytes dry) <(field memory .measured.peak_bytes out)
    done
    jq -c '.tables[0].rows = 4e9 | .tables[0].dim = 2048' plan | plan_as row_wise 2 >huge
    fails 1 "the ranks of a host need" ranks 2 as-run --model dlrm --plan huge
}

# signal_rank SIGNAL RANK: once the run in the background has begun.
signal_rank() {
    until grep -q '"train"' out 2>/dev/null; do sleep 0.1; done
    kill "-$1" "$(cat "pid.$2")"
}

@test "a rank that stalls or dies ends the job, and is named" {
    need_mpi
    # shellcheck disable=SC2016
    endless=(bash -c 'echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"' - "${NCF[@]}" -b 64 -e 10000 --timeout 3)
    signal_rank STOP 2 3>&- &
    fails 1 "rank 2" ranks 3 "${endless[@]}"
    has err "--timeout"
    rm out
    signal_rank KILL 1 3>&- &
    exits 137 ranks 3 "${endless[@]}"
    has err "rank 1"
}
