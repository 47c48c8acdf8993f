#!/usr/bin/env bats
# No command loses an earlier result, a folder's ids or a user's edits. Faults during a commit are in
# faults.bats.
load ../helpers

measure() { as-measure --rounds 2 --out run.jsonl "$@"; }

# Three plans, and their timings in run.jsonl and in a copy.
earlier_run() {
    for rows in 100 200 300; do tiny $rows; done | as-plan --alg random -d 1 >plans
    tiny | as-plan --alg random -m 1kB >unfit 2>/dev/null || true
    measure plans
    cp run.jsonl earlier
}

@test "empty input, or only errors, leave earlier results and reports" {
    earlier_run
    as-report run.jsonl --out report.txt
    cp report.txt report
    fails 1 "run.jsonl is left as it was, since the input holds no records" measure < <(as-select nosuch.txt | as-plan)
    fails 1 "run.jsonl is left as it was, since every record failed" measure unfit
    fails 1 "every record failed" measure <<<"not JSON"
    fails 1 "nosuch" measure nosuch
    for explain in false true; do
        fails 1 "holds no records" as-report --explain=$explain --out report.txt </dev/null
        fails 1 "report.txt is left as it was" as-report --explain=$explain --out report.txt unfit
    done
    cmp earlier run.jsonl
    cmp report report.txt
    [[ $(echo run.jsonl*) == run.jsonl ]]

    rm run.jsonl report.txt
    exits 1 measure unfit
    cmp unfit run.jsonl
    exits 1 as-report --out report.txt run.jsonl
    has report.txt random
}

@test "a measurement that fails midway keeps the earlier file, and its own finished records" {
    earlier_run
    chmod 640 run.jsonl
    fails 1 "the finished records are in run.jsonl.partial" measure < <(head -c -9 plans)
    has err "run.jsonl is left as it was, since some records failed"
    fails 1 "the finished records are in run.jsonl.partial-2" measure < <(gzip <plans | head -c -4)
    cmp earlier run.jsonl
    holds 'map(.measured != null) == [true, true, false]' run.jsonl.partial
    [[ $(stat -c %a run.jsonl.partial) == 640 ]]

    exits 1 measure < <(cat plans unfit) # a plan that does not fit is an outcome like any other
    holds 'length == 4' run.jsonl
    [[ ! -e run.jsonl.previous && ! -e run.jsonl.partial-3 ]]
}

@test "a measurement that is killed keeps the earlier file, and its own finished records" {
    earlier_run
    mkfifo pipe
    as-measure --rounds 2 --window 1 --out run.jsonl pipe 2>err 3>&- &
    exec {writer}>pipe
    head -n 2 plans >&$writer
    until [[ -e run.jsonl.partial && $(wc -l <run.jsonl.partial) == 2 ]]; do
        kill -0 $!
        sleep 0.01
    done
    kill -KILL $!
    wait $! || true
    exec {writer}>&-
    cmp earlier run.jsonl
    measure plans
    holds 'length == 2 and all(.measured)' run.jsonl.partial
}

@test "a file with more results than its replacement, or with other data, is kept" {
    earlier_run
    fails 0 "has more results, so it is kept as run.jsonl.previous" measure < <(head -n 1 plans)
    holds 'length == 1' run.jsonl
    echo notes >run.jsonl
    measure plans
    cmp earlier run.jsonl.previous
    has run.jsonl.previous-2 notes

    as-reduce -c {} "$DATA/stored/tensors.safetensors" --out earlier
    cmp run.jsonl.previous earlier.previous

    tasks 6 0 | as-costmodel sample --plans 4 | invented_timings >timed
    fit=(as-costmodel fit --epochs 1 --out cost)
    exits 0 "${fit[@]}" timed
    exits 0 "${fit[@]}" timed
    cp cost whole
    exits 1 "${fit[@]}" </dev/null
    exits 1 "${fit[@]}" unfit
    fails 0 "kept as cost.previous" "${fit[@]}" < <(head -n 12 timed)
    cmp whole cost.previous
    [[ ! -e cost.previous-2 ]]
}

@test "an output that is a descriptor is appended to" {
    earlier_run
    as-measure --rounds 2 --out /dev/stdout plans >>run.jsonl
    as-measure --out /dev/stdout </dev/null >>run.jsonl
    holds 'length == 6' run.jsonl
}

@test "a report or a trace replaces no records or tensors, even if they come through a pipe" {
    earlier_run
    cp "$DATA/stored/cost_rates.safetensors" cost
    jq . "$DATA/stored/records/graph.jsonl" | tee graph >placed
    fails 2 "would overwrite the records" as-report --out run.jsonl < <(cat run.jsonl)
    fails 2 "would overwrite the binary data" as-report --explain --cost-model cost --out cost plans
    fails 2 "would overwrite the records" as-simulate --trace placed < <(cat placed)
    cmp earlier run.jsonl
    cmp graph placed
    exits 0 as-simulate --trace trace.json placed
    exits 0 as-simulate --trace trace.json placed
}

import() { as-import "$DATA/stored/clicks.csv" --columns user,item --out-dir d "$@"; }

edit_tables() {
    jq '.tables[0].dim = 64' d/table_configs.json >edited
    cp edited d/table_configs.json
}

@test "a folder's trace, vocabulary and imported tables are replaced only with --force" {
    import
    cp -r d before
    fails 1 "d holds another trace, which would be lost; choose another --out-dir" as-synth --out-dir d
    fails 1 "another trace" as-synth --num-tables 2 -b 8 --trace --out-dir d
    fails 1 "another trace" import --batch-size 8
    fails 1 "another trace" as-import - --out-dir d <<<$'rows,dim\n10,4'
    fails 1 "another vocabulary" as-import d/../before/trace.safetensors --out-dir d
    diff -r before d
    as-import - --out-dir d --force <<<$'rows,dim\n10,4'
    fails 1 "d holds imported tables" as-synth --out-dir d
    as-synth --num-tables 2 --out-dir d --force
    fails 0 "replaced d" import
    diff -r before d
}

@test "repeating a command keeps a folder and its edits, and another command is refused" {
    import
    fails 0 "kept d: 2 tables" import
    fails 0 "replaced d" import --dim 8 # the ids are the same, and nothing was edited
    edit_tables
    echo item >d/test.txt
    cp -r d before
    fails 0 "kept your edits to table_configs.json" import --dim 8
    fails 1 "d holds edits to table_configs.json" import --dim 4
    fails 1 "d holds edits to test.txt" import --dim 8 --num-test 2
    diff -r before d

    rm d/trace.safetensors
    import --dim 8 --num-train 3
    [[ $(wc -l <d/train.txt) == 3 ]]
    diff -r -x train.txt -x autoshard.checksums before d
    import --dim 8 --force
    holds 'all(.[0].tables[]; .dim == 8)' d/table_configs.json
    echo item >d/test.txt
    fails 1 "d holds edits to test.txt" import --dim 4
}

@test "a stored folder without checksums is written again only if nothing in it changes" {
    import
    cp -r d expected
    rm d/autoshard.checksums
    fails 1 "d may hold edits to table_configs.json" import --dim 8
    printf X | dd of=d/trace.safetensors bs=1 seek=12 conv=notrunc status=none # in its header
    import
    diff -r expected d

    touch d/autoshard.unfinished
    fails 1 "d is unfinished" as-select d/test.txt
    import --force
    diff -r expected d
}
