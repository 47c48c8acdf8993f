#!/usr/bin/env bats
# Input beyond each limit of autoshard-limits(7) is rejected with a clear message, in little memory.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

# within MIB COMMAND...: limits the address space, except under the sanitizers, which need far more.
within() {
    [[ -n ${AS_SANITIZED:-} ]] || ulimit -v $(($1 * 1024))
    "${@:2}"
}

# refuses TEXT COMMAND...
refuses() {
    (fails 1 "$1" within 400 "${@:2}")
}

endless() {
    tr '\0' a </dev/zero
}

# repeat COUNT TEXT
repeat() {
    head -n "$1" <(yes "$2") | tr -d '\n'
}

@test "an endless line is rejected" {
    refuses "<stdin>:1: the record that starts here does not end within the limit" as-plan < <(endless)
    refuses "limit of 64 MiB" as-select - < <(endless)
    refuses "limit of 64 MiB" as-import - --out-dir d < <(endless)
    refuses "limit of 64 MiB" as-run --model ncf --data /dev/stdin < <(endless)
    refuses "neither a .npy nor a safetensors file" as-reduce -c "{}" < <(endless)
    refuses "not what as-reduce --encoded writes" as-reduce --decode - --out x.npy < <(endless)
}

@test "running out of memory is reported as such" {
    [[ -z ${AS_SANITIZED:-} ]] || skip "the sanitizers cannot run under ulimit -v"
    (fails 1 "<stdin>: out of memory" within 100 as-plan < <(echo -n '{"a":"'; endless))
    (fails 1 "<stdin>: out of memory" within 100 as-graph - < <(endless))
    (fails 1 "<stdin>:1: out of memory for the values in" within 100 as-plan --alg random \
        < <(echo "{\"a\":[$(repeat 2000000 0,)0]}"; tiny))
    holds '.[0].error.code == "too_large" and .[1].plan.alg == "random"' out
}

@test "a record may nest 100 deep" {
    nested() { tiny | sed "s/^{/{\"a\":$(repeat "$1" '[')$(repeat "$1" ']'),/"; }
    exits 0 as-plan --alg random < <(nested 99)
    refuses "deeper than the limit of 100 levels" as-plan --alg random < <(nested 100; tiny)
    holds '.[1].plan.alg == "random"' out
}

@test "the numbers of tables, devices and ops are limited" {
    refuses "more tables than the limit of 1000000" as-select - < <(repeat 1000001 0,)
    refuses "it must have 1 to 1000000" as-plan < <(echo "{\"tables\":[$(repeat 1000000 '{},'){}]}")
    (fails 1 "1000000 ops" within 1000 as-place \
        < <(echo "{\"kind\":\"graph\",\"edges\":[],\"ops\":[$(repeat 1000000 '{"time_us":1},'){\"time_us\":1}]}"))
    refuses "a graph may have 1000000" as-graph --max-seq-length 100000
    fails 2 "at most 1000000" as-synth --num-tables 1000001
    fails 2 "at most 65536" as-plan --ndevices 65537
    fails 2 "1024" as-place --ndevices 1025 </dev/null
}

@test "a number in a record cannot ask for more than its limit" {
    graph='{"kind":"graph","ops":[{"name":"a","time_us":1}],"edges":[]}'
    while IFS='|' read -r command change limit; do
        echo "$change"
        refuses "at most $limit" "$command" < <(if [[ $change == .op* || $change == .placement* ]]; then
            echo "$graph"; else tiny; fi | jq -c "$change")
    done <<'END'
as-plan|.batch_size = 67108865|67108864
as-plan|.tables[0].rows = 1099511627777|1099511627776
as-plan|.tables[0].dim = 65537|65536
as-measure|.plan = {ndevices: 65537, allocation: [0, 0]}|65536
as-simulate|.placement = {ndevices: 1025, devices: [0]}|1024
as-place|.ops[0].time_us = 2e12|1000000000000
as-place|.ops[0].outputs = [2e15]|1125899906842624
END
    tiny 1000000000 | as-plan --alg random --max-memory 100 >plan
    refuses "its load needs" as-measure --memory-limit 1 plan
}

@test "a header cannot claim a huge tensor" {
    npy() { printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' "{'descr': '<f4', 'fortran_order': False, 'shape': ($1), }"; }
    npy 100000,100000 >huge.npy
    refuses "huge.npy has over 2147483647 elements" as-reduce -c "{}" huge.npy
    npy 200000000, >large.npy
    refuses "as-reduce: large.npy" as-reduce -c "{}" large.npy
    printf '\x60\0\0\0\0\0\0\0%-96s' '{"w":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}' >huge
    refuses "cut short" as-reduce -c "{}" huge
    printf '\0\0\0\0\0\1\0\0%-96s' '{"w":{}}' >header
    refuses "header" as-costmodel predict --cost-model header </dev/null
}

@test "with little address space, GEMMs fail or run one at a time, and never hang" {
    [[ -z ${AS_SANITIZED:-} ]] || skip "the sanitizers cannot run under ulimit -v"
    local bounded=(timeout -s KILL 60) limit status
    local ncf=(as-run --model ncf --train-iters 1 --eval-interval 0 -b 64)
    (fails 1 "that OpenBLAS maps" within 128 "${bounded[@]}" "${ncf[@]}")
    for limit in 160 190 220 250; do
        status=0
        (within $limit "${bounded[@]}" "${ncf[@]}" &>err) || status=$?
        ((status < 2))
    done
    (exits 0 within 500 "${bounded[@]}" "${ncf[@]}")
}
