#!/usr/bin/env bats
# pipelines/sweep: its grid, resuming, remote hosts and choice of GPUs.
# shellcheck disable=SC2119,SC2120 # it is given arguments through the helpers
load ../helpers

sweep() {
    HOME=$PWD TMPDIR=$PWD/tmp "$TOP/pipelines/sweep" --out "my sweep" --alg lookup_greedy,search \
        --ndevices 2,3 --max-memory 1,100kB --rounds 2 --tasks-per-job 2 "$@" tasks.jsonl -- --steps 20000
}

prepare() {
    mkdir tmp
    tasks 3 0 >tasks.jsonl
}

is_complete() {
    holds 'length == 24 and (map([.task, (.plan // .error | .alg, .ndevices, .capacity_bytes)]) | unique | length) == 24
           and (map(select(.measured)) | length) == 12' "my sweep/measured.jsonl"
}

@test "a sweep covers its grid, counts failures, and does nothing twice" {
    prepare
    exits 1 sweep
    has out "3 devices of 1 GiB, measured on"
    has out "2 devices of 97.66 KiB, not measured"
    is_complete
    cp "my sweep/measured.jsonl" first
    exits 1 sweep
    cmp first "my sweep/measured.jsonl"
    [ "$(wc -l <"my sweep/measuring.log")" = 9 ]
    fails 2 "other tasks or options" sweep --rounds 3
    fails 2 "names one setting twice" sweep --max-memory 1,1GiB
    fails 2 '--alg is "best"' sweep --alg best
}

@test "a sweep that is killed resumes with nothing lost or duplicated" {
    prepare
    set -m
    sweep >/dev/null 2>&1 3>&- &
    set +m
    until [ -s "my sweep/timings/3" ]; do
        kill -0 $!
        sleep 0.02
    done
    kill -KILL -- -$!
    wait $! || true
    cp "my sweep/timings/1" first
    flock "my sweep" true
    exits 1 sweep
    is_complete
    cmp first "my sweep/timings/1"
}

@test "measuring jobs go through --sshlogin, and one runs on each GPU" {
    prepare
    # In place of ssh: it notes the host, and runs the command here.
    # shellcheck disable=SC2016
    printf '#!/bin/bash\necho "$1" >>calls\nshift\n[[ $1 != -- ]] || shift\nexec bash -c "$*"\n' >mock-ssh
    chmod +x mock-ssh
    use_emulated_gpus
    head -n 1 tasks.jsonl | jq -c '.tables |= .[:2]' >few && mv few tasks.jsonl
    exits 0 sweep --sshlogin "./mock-ssh far" --gpu-devices 0,1 --max-memory 1,2
    has calls far
    holds 'length == 8 and all(.simulated.gpus == 1)' "my sweep/measured.jsonl"
    [ -e "tmp/autoshard-sweep-$UID-0.lock" ]
}

@test "a task that came with an error is counted, and the others are measured" {
    prepare
    echo '{"format":1,"error":{"stage":"select","code":"bad_input","message":"table 900 is unknown"}}' >>tasks.jsonl
    exits 1 sweep --ndevices 2 --max-memory 1
    holds 'map(.error.stage) == [null, null, null, null, null, null, "select"]' "my sweep/measured.jsonl"
}

@test "what could not be measured is reported, and tried again by the next run" {
    prepare
    exits 1 short_of_memory sweep --ndevices 2 --max-memory 1
    holds 'length == 6 and all(.error.stage == "measure")' "my sweep/measured.jsonl"
    exits 0 sweep --ndevices 2 --max-memory 1
    holds 'length == 6 and all(.measured)' "my sweep/measured.jsonl"
}

@test "a folder is refused once a file that the options name has changed" {
    tiny >tasks
    local command=(env HOME="$PWD" TMPDIR="$PWD" "$TOP/pipelines/sweep" --out d --rounds 2 --alg size_greedy tasks)
    as-select --random 6 --T-range 6 | as-costmodel sample --plans 4 | invented_timings >timings
    as-costmodel fit --out cost timings
    exits 0 "${command[@]}" -- -c=cost
    head -n 20 timings | as-costmodel fit --out cost
    fails 2 "other files under their names" "${command[@]}" -- -c=cost
}

@test "by default only the visible GPUs are used, by CUDA's numbers" {
    mkdir bin tmp
    printf '#!/bin/sh\nseq 0 7\n' >bin/nvidia-smi
    chmod +x bin/nvidia-smi
    tiny >tasks.jsonl
    use_emulated_gpus
    PATH=$PWD/bin:$PATH CUDA_VISIBLE_DEVICES=5,6,-1,7 AS_SHIM_GPUS=2 exits 0 sweep --max-memory 1,2
    grep -qE "measure_job .?0.?,1.? 2" "my sweep/measuring.log"
    [ -e "tmp/autoshard-sweep-$UID-5.lock" ]
}

@test "paths reach the jobs as they are" {
    local topology="it's {1} ::: \$(touch ran)"
    tiny >"my tasks"
    echo '{"ndevices":3}' >"$topology"
    HOME=$PWD TMPDIR=$PWD exits 0 "$TOP/pipelines/sweep" --out "+my sweep" --alg size_greedy --rounds 2 \
        "my tasks" -- --topology "$topology"
    holds 'map(.measured.latencies_ms | length) == [3]' "+my sweep/measured.jsonl"
}

@test "a sweep replaces no file that is not its own, and keeps timings that a retry loses" {
    local command=(env HOME="$PWD" TMPDIR="$PWD" "$TOP/pipelines/sweep" --out . --rounds 2 --alg size_greedy)
    tiny | jq . | tee before >measured.jsonl
    fails 2 "./measured.jsonl is not a sweep's" "${command[@]}" measured.jsonl
    cmp before measured.jsonl
    mv measured.jsonl tasks.jsonl
    exits 0 "${command[@]}" tasks.jsonl
    cmp before tasks.jsonl
    rm measuring.log
    exits 1 short_of_memory "${command[@]}" tasks.jsonl
    holds '.[0].measured != null' measured.jsonl.previous
    holds '.[0].error != null' measured.jsonl
}
