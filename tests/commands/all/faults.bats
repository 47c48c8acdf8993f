#!/usr/bin/env bats
# Full disks, kills, second writers and dying stages. Runs that are killed at random moments are in
# resume.bats and train.bats.
# shellcheck disable=SC2016,SC2317,SC2030,SC2031 # jq's dollars, writers called by name, $new
load ../helpers
load ../training

# A writer is given 1 or 2, and writes that version of something in the folder d. It runs its
# command through `run_with_fault`.

as_synth() { run_with_fault as-synth --num-tables $((20 * $1)) --T-range 5 --out-dir d; }
as_import() {
    run_with_fault as-import "$DATA/stored/clicks.csv" --columns user,item --batch-size $((10 * $1)) \
        --T-range "$1" --out-dir d --force
}
as_costmodel() { run_with_fault as-costmodel fit --epochs "$1" --out d/model timed; }
as_measure() { run_with_fault as-measure --rounds 2 --out d/records "plans$1"; }
as_report() { run_with_fault as-report --out d/page.html "plans$1"; }
as_simulate() { run_with_fault as-simulate --trace d/trace.json "placed$1"; }
as_place() { run_with_fault as-place --is_pesto -d 2 --balance_limit 1 --pesto_dir d "graph$1"; }
reduce() { run_with_fault as-reduce -c "{'compressor': 'randomk', 'compress_ratio': 0.$1}" "${@:2}" g.npy; }
as_reduce_records() { reduce "$1" --out d/records; }
as_reduce_tensors() { reduce "$1" --out d/mean.npy; }
as_reduce_messages() { reduce "$1" --encoded d/messages; }
as_reduce_decode() { run_with_fault as-reduce --decode "${MESSAGES[$1]}" --out d/back.safetensors; }
as_train() {
    local from=(--reward predicted --cost-model "$DATA/stored/cost_rates.safetensors" -d 2 -b 1
        --unroll-length 2 --num-cost-updates 1)
    (($1 == 1)) || from=(--resume)
    run_with_fault as-train "${from[@]}" --savedir d --total-steps $((2 * $1)) task
}
as_run() {
    local from=(--model dlrm --plan task_plan --bottom-mlp 4 --top-mlp 4 --train-iters 3)
    (($1 == 1)) || from=(--load d/MyModel-*)
    run_with_fault as-run "${from[@]}" --save d --exit-interval "$1" --save-interval 1
}

MESSAGES=("" "$DATA"/stored/messages/{plain,auto})
FOLDER_WRITERS=(as_synth as_import)
RUN_WRITERS=(as_train as_run)
FILE_WRITERS=(as_costmodel as_measure as_report as_simulate as_place as_reduce_{records,tensors,messages,decode})

prepare() {
    tiny >task
    as-plan --alg random -d 1 task >task_plan
    as-plan --alg random -d 8 task >plans1
    as-plan --alg random,size_greedy -d 8 task >plans2
    for version in 1 2; do
        jq -nc --argjson n $((100 * version)) '{kind: "graph", name: "g", edges: [range($n - 1) | [., . + 1]],
            ops: [range($n) | {name: "op\(.)", time_us: 10, outputs: [8]}]}' >graph$version
        as-place --alg m_topo graph$version >placed$version
    done
    tasks 4 0 | as-costmodel sample --plans 4 | invented_timings >timed
    as-reduce --decode "${MESSAGES[1]}" --out g.npy
}

# $FAULT is empty, "blocks=N" for a limit on a file's size, or a setting of tests/faults/inject.c.
run_with_fault() {
    case ${FAULT:-} in
    "") "$@" ;;
    blocks=*) (ulimit -f "${FAULT#*=}" && exec "$@") 2>&1 >/dev/null | cat >&2 ;;
    *) env "$FAULT" LD_PRELOAD=inject.so LD_LIBRARY_PATH="$BUILD/shim" \
        ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0" bash -c 'echo $$ >pid; exec "$@"' - "$@" ;;
    esac
}

# contents WRITER: what a reader would find, without whatever differs from run to run.
contents() {
    case $1 in
    as_measure | as_reduce_records) jq -c 'del(.measured)' d/records ;;
    as_train) tail -c +$((9 + $(od -An -N8 -tu8 d/autoshard/model.safetensors))) d/autoshard/model.safetensors ;;
    as_run) cat d/*/"$(cat d/*/latest)"/{state.json,rank_00.safetensors} ;;
    *) find -L d -maxdepth 1 -type f ! -name '*.tmp' -print0 | sort -z | xargs -0 cat ;;
    esac | cksum
}

# versions WRITER: sets $old and $new, and keeps the old folder for `restore`.
versions() {
    echo "$1"
    rm -rf d kept
    mkdir d
    exits 0 "$1" 1
    old=$(contents "$1")
    cp -a d kept
    exits 0 "$1" 2
    new=$(contents "$1")
    [[ $old != "$new" ]]
}

restore() {
    rm -rf d
    cp -a kept d
}

is_old_or_new() { # WRITER
    local now
    now=$(contents "$1")
    [[ $now == "$old" || $now == "$new" ]]
}

@test "a disk that fills up leaves what was there, and no temporary files" {
    prepare
    for writer in "${FOLDER_WRITERS[@]}" "${FILE_WRITERS[@]}" "${RUN_WRITERS[@]}"; do
        versions "$writer"
        restore
        FAULT=blocks=$(($(find d -type f -size +2 | wc -l) > 0)) fails 1 "File too large" "$writer" 2
        [[ $(contents "$writer") == "$old" && -z $(find d -name '*.tmp' -o -name partial) ]]
    done
}

@test "a kill or a failure at any step of a commit leaves the old or the new version" {
    prepare
    for writer in as_import "${FILE_WRITERS[@]}" "${RUN_WRITERS[@]}"; do
        versions "$writer"
        for fault in AS_KILL_AT AS_FULL_AT; do
            [[ $writer$fault != as_importAS_KILL_AT ]] || continue # the next test kills a folder's writer
            for ((call = 1; ; call++)); do
                restore
                status=0
                FAULT=$fault=$call "$writer" 2 >out 2>err || status=$?
                grep -q injected err || break
                echo "$fault=$call: status $status"
                ((status == 137 || status == 1)) || [[ $status == 0 && $(contents "$writer") == "$new" ]]
                is_old_or_new "$writer"
            done
            ((call > 2))
        done
    done
}

# The old folder has a trace that the new one lacks, a link to a file elsewhere, and a user's file.
# Without links, it is a reader that completes the commit.
@test "a folder that is killed at any step is whole, and the next writer tidies it" {
    list_folder() { (cd d && exec "$@" as-synth --num-tables 3 --force --out-dir .); }
    as-import "$DATA/stored/clicks.csv" --columns user --out-dir kept
    mv kept/all.txt elsewhere
    ln -s ../elsewhere kept/all.txt
    echo mine >kept/notes
    restore
    old=$(contents folder)
    list_folder env
    new=$(contents folder)
    mv d expected
    for links in AS_HAS_LINKS AS_NO_LINKS; do
        for ((call = 1; ; call++)); do
            restore
            list_folder env $links=1 AS_KILL_AT=$call LD_PRELOAD=inject.so LD_LIBRARY_PATH="$BUILD/shim" \
                ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0" 2>err && break
            has err injected
            echo "$links, call $call"
            [[ $links == AS_HAS_LINKS ]] || exits 0 as-select d/test.txt
            is_old_or_new folder
            exits 1 as-import nosuch --out-dir d
            is_old_or_new folder
            [[ ! -e d/.autoshard-commit && -z $(find d -type l ! -name all.txt) ]]
        done
        diff -r expected d
        [[ $call -gt 20 && $(<elsewhere) == 0 ]]
    done
}

# overlap WRITER CALL COMMAND...: runs the command while version 2 is stopped before that call.
overlap() {
    local status=0
    restore
    rm -f pid
    FAULT=AS_STOP_AT=$2 "$1" 2 >/dev/null 2>first 3>&- &
    until [[ -s pid && $(cut -d' ' -f3 "/proc/$(<pid)/stat") == T ]]; do
        kill -0 $!
        sleep 0.01
    done
    "${@:3}" || status=$?
    kill -CONT "$(<pid)"
    wait $!
    ((status == 0)) && [[ $(contents "$1") == "$new" ]]
}

@test "of two writers of a file the later wins, and a folder admits only one" {
    prepare
    for writer in "${FILE_WRITERS[@]}"; do
        versions "$writer"
        overlap "$writer" 2 exits 0 "$writer" 1
    done
    for writer in "${FOLDER_WRITERS[@]}"; do
        versions "$writer"
        overlap "$writer" 9 fails 1 "another command is writing d" "$writer" 1
    done
    versions as_run
    overlap as_run 3 fails 1 "another run is saving in d" as_run 2
}

@test "a replaced file keeps its permissions and its links, and a dead writer's temporary file is ignored" {
    tiny | as-plan --alg random >plans
    install -m 600 /dev/null private
    ln -s private link
    bash -c 'echo litter >private.$$.tmp; exec "$@"' - as-measure --rounds 2 --out link plans
    holds '.[0].measured.rounds == 2' private
    [[ -L link && $(stat -c %a private) == 600 && $(cat private.*.tmp) == litter ]]
    as-measure --rounds 2 --out /dev/stdout plans | cat >piped
    as-measure --rounds 2 --out /dev/stdout plans >redirected
    holds 'length == 2 and all(.measured)' piped redirected
}

@test "a log holds only whole records, and has one writer" {
    ncf=("${NCF[@]}" -b 8 --train-iters 100 --save saved --save-interval 1 --exit-interval 1 --out log)
    exits 0 "${ncf[@]}"
    printf '{"format":1,"kind":"ru' >>log
    exits 0 as-run --load saved/* --exit-interval 2 --out log
    fails 1 "the line ends inside a string" as-report log
    [[ $(grep -c '^{.*"event":"start"' log) == 2 && $(grep -c '"kind":"ru$' log) == 1 ]]

    cp log before
    fails 1 "another command is writing log" flock log "${ncf[@]}"
    cmp log before
    FAULT=blocks=1 fails 1 "keeping the earlier log log" run_with_fault "${NCF[@]}" -b 8 --out log
    cmp log before
    rm log
    FAULT=blocks=8 fails 1 "File too large" run_with_fault "${NCF[@]}" -b 8 --out log
    holds '.[0].event == "start" and .[-1].event == "train"' log

    tiny >task
    FAULT=blocks=4 fails 1 "progress.jsonl: cannot write" run_with_fault as-train -d 2 -b 1 \
        --unroll-length 2 --num-cost-updates 1 --disable-checkpoint task
    holds '.[-1].event == "update"' logs/autoshard/progress.jsonl
}

# Lists each command that reads records, preceded by its input file.
readers() {
    ln -s "$DATA/stored/cost_rates.safetensors" cost
    cat <<'END'
task as-plan --alg random
task as-costmodel sample
task as-train --total-steps 0 --reward predicted --cost-model cost
plans1 as-measure --rounds 2
plans1 as-costmodel predict --cost-model cost
plans1 as-export --format torchrec --optimizer sgd
plans1 as-report
plans1 as-report --explain
timed as-costmodel fit --epochs 1 --out model
timed as-costmodel eval --cost-model cost
graph1 as-graph -
graph1 as-place --alg m_topo
placed1 as-simulate
placed1 as-report
END
}

@test "a stage that dies in the middle of a line fails the next, as does a full standard output" {
    prepare
    readers >table
    while read -r -a words; do
        echo "${words[*]}"
        input=${words[0]} command=("${words[@]:1}")
        exits 0 "${command[@]}" <"$input"
        fails 1 "ends in the middle of a record" "${command[@]}" < <(cat "$input"; head -n 1 "$input" | head -c -2)
        fails 1 "No space left on device" bash -c '"$@" >/dev/full' - "${command[@]}" <"$input"
    done <table
}

@test "a file that is cut short in a pipe is refused" {
    prepare
    fails 1 "middle of a record" as-run --model dlrm --dry-run --plan <(head -c -2 task_plan)
    fails 1 "middle of a record" as-plan --from <(head -c -2 task_plan) task
    fails 1 "not JSON" as-plan --topology <(head -c -2 "$DATA/stored/links.json") task
    fails 1 "middle of a record" as-import - --out-dir d < <(head -c -3 folder/table_configs.json)
    fails 1 "cut short" as-import - --out-dir d < <(gzip <"$DATA/stored/clicks.csv" | head -c -9) --columns user
    fails 1 "cut short" as-select --data-dir folder - < <(gzip <folder/test.txt | head -c -9)
    fails 1 "cut short" as-reduce -c "{}" < <(head -c -4 g.npy)
    fails 1 "cut short" as-reduce --decode - --out back.npy < <(head -c -1 "${MESSAGES[1]}")
    [[ ! -e d && ! -e back.npy ]]
}

@test "a report may go to a device" {
    tiny | as-plan --alg random | invented_timings >timed
    as-report timed >expected
    as-report --out /dev/stdout timed | diff expected -
    fails 1 "/dev/full: cannot write" as-report --out /dev/full timed
}
