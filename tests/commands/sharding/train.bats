#!/usr/bin/env bats
# as-train, planning with its policies, and the pipeline behind make train.
load ../helpers

MODEL=logs/autoshard/model.safetensors

prepare() {
    invented_model "$@"
    tasks 20 1 >train.jsonl
}

quick() {
    as-train --reward predicted --cost-model cost --ndevices 3 --batch-size 4 --unroll-length 25 \
        --num-cost-updates 2 "$@" train.jsonl
}

tensors() { # FILE: a checksum of everything but the header
    tail -c +$((9 + $(od -An -N8 -tu8 "$1"))) "$1" | cksum
}

wait_for_updates() { # COUNT
    for _ in {1..600}; do
        [ ! -e running ] || (($(grep -c '"event":"update"' running) < $1)) || return 0
        sleep 0.05
    done
    return 1
}

@test "the policy learns a known cost function, and an untrained one does not pass" {
    prepare
    quick --total-steps 0 --xpid untrained >/dev/null
    quick --total-steps 30000 --learning-rate 0.002 >progress
    for run in untrained autoshard; do
        tasks 30 2 | as-plan -a autoshard -d 3 --checkpointpath logs/$run/model.safetensors |
            invented_timings | jq '.measured.latencies_ms | min / max' >"$run.balance"
    done
    fails 0 "is untrained" as-plan -a autoshard --checkpointpath logs/untrained/model.safetensors train.jsonl
    holds 'add / length > 0.65' autoshard.balance
    holds 'add / length < 0.5' untrained.balance
    holds 'all(.reward == "predicted") and .[-1].event == "end" and .[-1].step == 30000' progress
    cmp progress logs/autoshard/progress.jsonl

    exits 0 as-report progress
    has out "Learning curve of autoshard, on predicted rewards"
    exits 0 as-report -f html progress
    has out '<polyline class="return" points="50,'
    exits 0 as-report -f csv progress
    [ "$(wc -l <out)" = 301 ]
}

@test "a seed repeats a run exactly, even one that is interrupted and resumed" {
    prepare --epochs 1
    quick --total-steps 20000 --xpid whole >unbroken
    for seed in 0 1; do quick --total-steps 500 --xpid seed$seed --seed $seed >/dev/null; done
    [ "$(tensors logs/seed0/model.safetensors)" != "$(tensors logs/seed1/model.safetensors)" ]

    env --default-signal=INT as-train --reward predicted --cost-model cost --ndevices 3 -b 4 \
        --unroll-length 25 --num-cost-updates 2 --total-steps 20000 train.jsonl >running 2>err 3>&- &
    wait_for_updates 3
    kill -INT $!
    status=0
    wait $! || status=$?
    [ $status = 130 ]
    has err "--resume continues from there"
    holds '.[-1].event == "stop" and .[-1].step < 20000' running
    exits 0 as-train --resume train.jsonl
    [ "$(tensors $MODEL)" = "$(tensors logs/whole/model.safetensors)" ]
    updates='select(.event == "update") | del(.seconds, .xpid)'
    [ "$(jq -c "$updates" logs/autoshard/progress.jsonl)" = "$(jq -c "$updates" unbroken)" ]

    fails 0 "raise --total-steps" as-train --resume train.jsonl
    cp -r logs/autoshard logs/copy
    as-train --resume --total-steps 20100 train.jsonl >same
    as-train --resume --total-steps 20100 --xpid copy --seed 1 train.jsonl >reseeded
    holds '.[1].max_ms != .[4].max_ms' same reseeded
    jq -c '.measured.latencies_ms[] *= 10' timed | as-costmodel fit -o cost -b 64 -e 1 >/dev/null
    fails 0 "times as long as when this run began" as-train --resume train.jsonl
    tasks 20 9 >others
    fails 1 "trained on other tasks" as-train --resume others
    fails 1 "there is no logs/new/model.safetensors" as-train --resume --xpid new train.jsonl
}

@test "kill -9 at any moment leaves a checkpoint that loads" {
    prepare --epochs 1
    quick --total-steps 0 >/dev/null
    for pause in 0 0.003 0.007 0.011 0.017 0.023; do
        as-train --resume --total-steps 1e9 --checkpoint-seconds 0 train.jsonl >running 3>&- &
        wait_for_updates 1
        [ $pause != 0 ] || fails 1 "another as-train is using" quick
        sleep $pause
        kill -KILL $!
        wait $! || true
        rm running
        exits 0 as-plan -a autoshard train.jsonl
    done
    as-report -f csv logs/latest/progress.jsonl | cut -d, -f3 | tail -n +2 | sort -cun
}

@test "measured rewards train with one CPU actor, several, or one for each GPU" {
    tasks 3 0 >train.jsonl
    run=(as-train --force -d 2 -b 2 --unroll-length 12 --total-steps 48 --num-cost-updates 1)
    exits 0 "${run[@]}" --data-dir folder --max-memory 1 --lookup-batch-size 16
    holds '.[0] | .reward == "measured" and .actors == 1 and .batch_size == 16 and .tasks == 90' out
    exits 0 "${run[@]}" --num-actors 3 --num-learner-threads 2 <train.jsonl
    holds '.[0].actors == 3 and .[2].episodes == 4 and .[2].ring >= 4 and .[2].max_ms > 0' out
    has err "the previous model is kept as logs/autoshard/model.previous.safetensors"
    use_emulated_gpus
    tiny >train.jsonl
    exits 0 "${run[@]}" --gpu-devices 0,1 --total-steps 4 --unroll-length 2 train.jsonl
    holds '.[0] | .reward == "simulated" and .actors == 2' out
}

@test "a failed actor ends the run with an error, and the checkpoint is kept" {
    { tiny; tiny 20000000; } >train.jsonl
    for actors in 1 2; do
        fails 1 "failed: task 1: device" timeout 60 as-train --force -d 2 --memory-limit 100MB --num-actors $actors train.jsonl
        exits 0 as-plan -a autoshard train.jsonl
    done
}

@test "memory masks the actions, and a task that cannot fit is skipped" {
    prepare --epochs 1
    jq -nc '{batch_size: 64, tables: [range(6) | {rows: 1000, dim: 16, pooling_factor: (1 + .)}]}' >train.jsonl
    quick --max-memory 64000B --total-steps 1000 >progress
    holds 'map(.over_cap // 0) | add == 0' progress
    as-plan -a autoshard -d 3 -m 64000B train.jsonl >plan
    holds '.[0].plan.memory.weights == [64000, 64000, 64000]' plan
    fails 1 "needs 31.25 KiB, but the most free memory" as-plan -a autoshard -d 2 -m 64000B train.jsonl
    tiny 9000 >>train.jsonl
    fails 1 "train.jsonl:2: table 0 needs" quick --force --max-memory 64000B --total-steps 100
    holds '.[0].tasks == 1 and .[-1].event == "end"' out
}

@test "--disable-cost-model takes the cost head out of the policy" {
    prepare --epochs 1
    quick --disable-cost-model --total-steps 500 >progress
    holds 'all(.cost_loss == null)' progress
    fails 2 "cannot be resumed without it" as-train --resume --disable-cost-model=false train.jsonl
    as-plan -a autoshard train.jsonl >before
    holds 'all(.predicted == null)' before
    overwrite $MODEL c_fc_1.weight '\x00\x00\x80\x4f\x00\x00\x80\xcf\x00\x00\x80\x4f'
    [ "$(as-plan -a autoshard train.jsonl | jq -c .plan.allocation)" = "$(jq -c .plan.allocation before)" ]
}

@test "every learning option changes what is learnt" {
    prepare --epochs 1
    for option in --seed=0 --entropy-cost=0.1 --baseline-cost=2 --discounting=0.9 --learning-rate=0.01 \
        --grad-norm-clipping=0.01 --num-cost-updates=1 --num-min-buf-size=30 --balance-weight=1 \
        --lookup-batch-size=4096 --batch-size=2 --unroll-length=10 --ndevices=2; do
        quick --force --total-steps 300 $option >/dev/null 2>&1
        tensors $MODEL
    done >sums
    [ "$(sort -u sums | wc -l)" = 13 ]

    quick --force --total-steps 300 >one
    quick --force --total-steps 300 --num-threads 3 >three
    holds '(.[3].total_loss / .[8].total_loss - 1 | fabs) < 1e-3' one three
    holds 'map(.learning_rate // empty) == [0.001, 0.000666667, 0.000333333]' one
}

@test "the run's folder holds its options and history, and nothing of the environment" {
    prepare --epochs 1
    SECRET_TOKEN=hunter2 quick --savedir runs --xpid a --total-steps 500 --disable-checkpoint \
        --checkpoint-history --checkpoint-history-every 200 >/dev/null
    [ "$(cd runs/latest && echo *)" = "meta.json model_0.safetensors model_200.safetensors model_400.safetensors progress.jsonl" ]
    holds '.[0].options | .total_steps == 500 and .entropy_cost == 0.001 and .grad_norm_clipping == 40' runs/a/meta.json
    exits 1 grep -r hunter2 runs
    quick --savedir runs --xpid a --total-steps 0 >/dev/null
    [ -e runs/a/model_400.previous.safetensors ]
}

@test "a new run is refused over a trained policy, and --force keeps every earlier run" {
    prepare --epochs 1
    quick --total-steps 300 --checkpoint-history >first
    cp -r logs/autoshard trained
    fails 2 "$MODEL holds a trained policy; continue it with --resume" quick --total-steps 100
    diff -r trained logs/autoshard
    fails 2 "give --resume or --force" quick --resume --force
    for steps in 200 100; do quick --force --total-steps $steps >/dev/null; done
    for file in model.safetensors model_0.safetensors progress.jsonl meta.json; do
        cmp "trained/$file" "logs/autoshard/${file/./.previous.}"
    done
    holds '.[-1].step == 200' logs/autoshard/progress.previous-2.jsonl
    has logs/autoshard/model.previous-2.safetensors '"steps":"200"'
}

@test "options of the other kind of reward get a warning" {
    tiny >in
    fails 0 "--cost-model has no effect" as-train --cost-model absent --total-steps 0 in
    invented_model
    fails 0 "--rounds has no effect" as-train --reward predicted -c cost --rounds 3 \
        --total-steps 0 in
}

@test "conflicting options are rejected" {
    tiny >in
    fails 2 "needs --cost-model" as-train --reward predicted in
    fails 2 "not both" as-train --data-dir . in
    fails 2 "it must be a name" as-train --xpid ../up in
    fails 1 "there is no nowhere/train.txt" as-train --data-dir nowhere
    true | fails 1 "holds no task to train on" as-train
    [ ! -e logs ]
    mkfifo stalled
    exec 4<>stalled
    exits 124 timeout -k 5 0.3 as-train stalled
}

@test "as-plan gives the original's plans from its model.tar, but never one over the memory limit" {
    mkdir -p logs/autoshard
    cp "$DATA/model.tar" logs/autoshard
    as-select "$DATA/pool/test.txt" --table-configs "$DATA/pool/table_configs.json.gz" >pool
    jq -r '[.task, .ndevices, .max_memory, .feasible, (.allocation | tojson)] | @tsv' \
        "$DATA/pool/model_expected.jsonl" >runs
    while read -r task ndevices limit feasible allocation; do
        sed -n "$((task + 1))p" pool | as-plan --alg autoshard -d "$ndevices" -m "$limit" >plan || true
        holds "(.[0].plan.allocation == $allocation) == $feasible" plan
    done <runs
}

@test "a missing, truncated, foreign or NaN-holding policy gets a clear error" {
    prepare --epochs 1
    plan=(as-plan -a autoshard train.jsonl --checkpointpath)
    fails 1 "make one with as-train" as-plan -a autoshard train.jsonl
    quick --total-steps 0 >/dev/null
    head -c 100000 $MODEL >short
    fails 1 "cut short" "${plan[@]}" short
    head -c 100000 "$DATA/model.tar" >short.tar
    fails 1 "short.tar: the zip archive is damaged or cut short" "${plan[@]}" short.tar
    fails 1 "its kind is autoshard cost model" "${plan[@]}" cost
    fails 1 "not an AutoShard checkpoint" "${plan[@]}" "$DATA/meta_small.pt.gz"
    fails 1 "neither a checkpoint" "${plan[@]}" train.jsonl
    damage $MODEL p_fc_2.bias
    fails 1 "$MODEL: tensor p_fc_2.bias is damaged" "${plan[@]}" $MODEL
    fails 1 "does not match; put a copy" as-train --resume train.jsonl
    overwrite $MODEL p_fc_2.bias '\x00\x00\xc0\x7f'
    fails 1 "tensor p_fc_2.bias holds a NaN" "${plan[@]}" $MODEL
    fails 1 "holds a NaN" as-train --resume train.jsonl
}

@test "the training pipeline does each step once, and again only after a change" {
    as-synth --num-tables 30 -b 32 --max-rows 1000 --T-range 8 --num-train 6 --num-test 2 -o "my data"
    train=(env DATA="my data" PLANS=24 STEPS=800 NDEVICES=2 "$TOP/pipelines/train")
    exits 1 short_of_memory "${train[@]}" # nothing is measured, so that step is not done
    printf '#!/bin/bash\n%q "$@" | head -n 6 | tee ../cut; exit 137\n' "$BUILD/bin/as-measure" >short/as-measure
    PATH=$PWD/short:$PATH exits 1 "${train[@]}" # as if killed in the second task of 4 plans
    exits 0 "${train[@]}"
    cmp <(head -n 4 cut) <(head -n 4 logs/measured.jsonl)
    holds 'length == 24 and (map(.measured.run) | unique | length == 2 and all)' logs/measured.jsonl
    [ "$(grep -c 'already done' err)" = 1 ]
    has out "Learning curve"
    grep -qE '^autoshard +2 +0' out
    [ -s logs/report.html ]
    exits 0 "${train[@]}"
    [ "$(grep -c 'already done' err)" = 6 ]
    SEED=1 exits 0 "${train[@]}"
    [ "$(grep -c 'already done' err)" = 3 ]
    rm logs/.steps/progress.jsonl # as after an interruption
    SEED=1 exits 0 "${train[@]}"
    has logs/progress.jsonl '"event":"resume"'
    STEPS=many fails 2 "STEPS is many" env DATA="my data" "$TOP/pipelines/train"
    cp logs/compared.jsonl earlier
    exits 1 "${train[@]:0:5}" MAX_MEMORY=185kB "$TOP/pipelines/train" # not every task fits
    has err "train.jsonl:"
    has out "Learning curve"
    cmp earlier logs/compared.jsonl.previous
}
