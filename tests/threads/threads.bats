#!/usr/bin/env bats
# Runs every multithreaded path, for `make tsan`. A race ends the command with status 66.
load ../commands/helpers

export TSAN_OPTIONS=halt_on_error=1:second_deadlock_stack=1:ignore_noninstrumented_modules=1

TRAIN=(as-train --force -d 2 -b 4 --unroll-length 12 --num-cost-updates 1 --num-learner-threads 3)

@test "the CPU's kernels share their work among a thread pool" {
    exits 0 "$BUILD/libexec/kernel-tests" cpu
    tasks 2 0 | as-plan -d 2 --alg random >plans
    exits 0 as-measure --threads 3 --rounds 2 plans
}

@test "actors and learners work at once, on predicted and on measured rewards" {
    invented_model --epochs 1
    tasks 3 1 >train.jsonl
    exits 0 "${TRAIN[@]}" --num-actors 3 --total-steps 480 --checkpoint-seconds 0 \
        --reward predicted --cost-model cost train.jsonl
    exits 0 "${TRAIN[@]}" --num-actors 3 --total-steps 192 --threads 2 train.jsonl
}

@test "actors read one trace" {
    as-import "$DATA/meta_small.pt.gz" --out-dir d --max-rows 1000 --T-range 6 --num-train 3
    exits 0 "${TRAIN[@]}" --num-actors 3 --total-steps 192 --data-dir d
}

@test "an actor fails, or a signal comes, while the others work" {
    { tiny; tiny 20000000; } >train.jsonl
    fails 1 "failed: task 1: device" "${TRAIN[@]}" --memory-limit 100MB --num-actors 3 train.jsonl
    tiny >train.jsonl
    mkfifo pipe
    "${TRAIN[@]}" --num-actors 3 --total-steps 1e9 train.jsonl >pipe 3>&- &
    { read -r && read -r && kill -TERM $! && cat; } <pipe >out
    wait $! || (($? == 143))
}

@test "each GPU has a thread that measures, or an actor" {
    use_emulated_gpus
    tiny >train.jsonl
    as-plan -d 3 --alg random train.jsonl >plans
    exits 0 as-measure --gpu-devices 0,1 --rounds 2 plans
    exits 0 "${TRAIN[@]}" --gpu-devices 0,1 --total-steps 16 --unroll-length 2 train.jsonl
}

@test "a separate thread initializes and finalizes MPI" {
    need_mpi
    exits 0 ranks 2 as-run --model ncf --factors 4 --layers 8,4 -b 8 --train-iters 2
}
