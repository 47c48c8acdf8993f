#!/usr/bin/env bats
# Tests pipelines/deepreduce and pipelines/slow-link.
load ../helpers

DEEPREDUCE=("$TOP/pipelines/deepreduce" --size tiny --out "the results")
SLOW_LINK=$TOP/pipelines/slow-link

use_mpi() {
    need_mpi
    prepare_mpi
}

need_link() {
    local why status=0
    why=$("$SLOW_LINK" 20mbit 2>&1) || status=$?
    [[ $status != 69 || $why == *"is not enforced"* ]] || skip "$why"
}

# mock_command NAME SCRIPT: puts a mock of the command first on PATH.
mock_command() {
    mkdir -p mocks
    printf '#!/bin/sh\n%s\n' "$2" >"mocks/$1"
    chmod +x "mocks/$1"
    PATH=$PWD/mocks:$PATH
}

@test "the NCF families run, share identical runs, and resume" {
    use_mpi
    mock_command autoshard-resnet 'exit 1'
    exits 0 "${DEEPREDUCE[@]}" resnet-volume ncf-accuracy ncf-skcompress ncf-time
    has err "ncf-skcompress 1/4: already done"
    has out "Skipped: it needs autoshard-resnet"
    has out "best HR@10 against relative volume"
    grep -qE '^threshold 0 \+ SKCompress +0\.' out
    grep -qE '^dense( +[0-9.]+){4} +1.00$' out
    # shellcheck disable=SC2016
    holds 'map(select(.event == "end").relative_volume) as $v | ($v | unique | length) >= 10 and
        $v[0] == 1 and $v[-1] < $v[-2] and $v[-2] < 0.25' "the results/ncf-accuracy.jsonl"
    has "the results/report.html" '<a href="ncf-time.html">'
    has "the results/ncf-accuracy.html" "top 10% + auto</text>"
    mv out first
    exits 0 "${DEEPREDUCE[@]}" resnet-volume ncf-accuracy ncf-skcompress ncf-time
    [ "$(grep -c 'already done' err)" = 21 ]
    cmp first out
    fails 1 "every family was skipped" "${DEEPREDUCE[@]}" resnet-codecs
    cmp first "the results/report.txt"
}

@test "another build's runs are not reused" {
    mock_command mpirun 'echo "{\"kind\":\"run\",\"event\":\"end\"}"'
    mock_command as-report "touch \"\$2\""
    for build in 1 1 2; do
        mock_command as-run ": $build"
        exits 0 "${DEEPREDUCE[@]}" ncf-time
        grep -c 'already done' err >>reused || true
    done
    [ "$(xargs <reused)" = "0 5 0" ]
}

@test "a run that fails or stops early leaves no result" {
    use_mpi
    echo "no ratings" >ratings
    fails 1 "that run failed" "${DEEPREDUCE[@]}" --ratings ratings --ranks 1 ncf-time
    mock_command as-run "echo '{\"event\":\"start\"}'"
    fails 1 "that run failed" "${DEEPREDUCE[@]}" --ranks 1 ncf-time
    [ -z "$(find "the results" -name '*.jsonl' -o -name '*.html')" ]
}

@test "wrong usage is refused before anything runs" {
    fails 2 "unknown family ncf" "${DEEPREDUCE[@]}" ncf
    fails 2 "unknown option --rnks" "${DEEPREDUCE[@]}" --rnks 2
    fails 2 "--ranks is 0" "${DEEPREDUCE[@]}" --ranks=0
    fails 2 "--size is huge" "${DEEPREDUCE[@]}" --size huge
    fails 2 "--rate is fast" "${DEEPREDUCE[@]}" --rate fast
    fails 2 "--rate is 50kbit; it must be from 100kbit" "${DEEPREDUCE[@]}" --rate 50kbit
    fails 2 "--ratings is absent, which is not a file" "${DEEPREDUCE[@]}" --ratings absent
    fails 2 "--cifar needs a value" "${DEEPREDUCE[@]}" --cifar
    [ ! -e "the results" ]
    fails 2 "a rate is required" "$SLOW_LINK"
    fails 2 "the rate is 10MB" "$SLOW_LINK" 10MB true
    fails 2 "from 100kbit to 100gbit" "$SLOW_LINK" 1kbit true
}

@test "NCF's gradients cross the slow link, and its rate is reported" {
    use_mpi
    need_link
    exits 0 "${DEEPREDUCE[@]}" --rate 20mbit ncf-link
    grep -qE ' at 20mbit; measured [0-9.]+ and [0-9.]+ Mbit/s' out
    has "the results/report.html" " at 20mbit; "
    # Apart from the gradients, the first (dense) run and the last one send the same bytes.
    sed -n 's/^slow-link: rank 0 sent \([0-9]*\) .*/\1/p' err >sent
    holds ".[0] - .[4] > 2 * 4 * $(jq -s '.[0].parameters' "the results/ncf-link.jsonl")" sent
}

@test "the slow link forwards input, arguments and status, and no process outlives it" {
    use_mpi
    need_link
    # shellcheck disable=SC2016
    exits 0 "$SLOW_LINK" 20mbit sh -c 'echo "$OMPI_COMM_WORLD_RANK $(hostname) $1 $(cat)"' sh "a 'b'" <<<given
    has out "0 slow-link-0 a 'b' given"
    has out "1 slow-link-1 a 'b'"
    exits 3 "$SLOW_LINK" 20mbit sh -c 'exit 3'
    for signal in TERM KILL; do
        rm -f held
        # shellcheck disable=SC2016
        "$SLOW_LINK" 20mbit flock --shared lock sh -c 'echo "$SLOW_LINK_SCRATCH" >>held && sleep 600' 3>&- &
        timeout 60 sh -c 'until [ -s held ]; do sleep 0.05; done'
        kill -$signal $!
        wait $! || true
        flock --timeout 60 lock true
        read -r scratch <held
        if [[ $signal == TERM ]]; then [ ! -e "$scratch" ]; else rmdir "$scratch"; fi
    done
}

@test "a machine that cannot make the link or enforce the rate reports it" {
    use_mpi
    need_link
    mock_command tc 'exit 0'
    fails 69 "the limit is not enforced" "$SLOW_LINK" 100kbit true
    mock_command tc 'echo "Specified qdisc kind is unknown." >&2; exit 2'
    fails 69 "cannot limit rates: tc refuses tbf, htb and netem (Specified qdisc" "$SLOW_LINK" 20mbit true
    fails 1 "ncf-link is skipped: this machine cannot limit rates" "${DEEPREDUCE[@]}" ncf-link
    mock_command unshare 'echo "Operation not permitted" >&2; exit 1'
    fails 69 "make namespaces: Operation not permitted" "$SLOW_LINK" 20mbit true
}
