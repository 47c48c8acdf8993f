#!/usr/bin/env bats
# as-report on as-run's records. They are made up, so that the correct results are known.
load ../helpers

# event EVENT MEMBERS [JQ]
event() {
    jq -nc '{format: 1, kind: "run", event: "'"$1"'", name: "x", '"$2"'} | '"${3:-.}"
}

start() {
    event start 'model: "ncf", mode: "pretrain", resumed: false, ranks: 2, hardware: "H", backend: "cpu",
        carrier: "mpi", source: "synthetic", data: {samples: 900, popularity_hr10: 0.25}, iteration: 0,
        iterations: 8, options: {zero_stage: 2}' "$@"
}

# trained ITERATION LOSS [JQ]
trained() {
    event train 'iteration: '"$1"', loss: '"$2"', lr: 0.001, measured: {iterations: 2, ms_per_iteration: 10,
        samples_per_second: 6400, phases_ms: {forward: 3, backward: 6}}' "${3:-.}"
}

evaluated() {
    event eval "iteration: $1, valid_loss: 0.5, hr10: $2"
}

# memory RANK WEIGHTS [JQ]
memory() {
    event memory "rank: $1, predicted: {bytes: {weights: $2, novel: 1024}, total_bytes: ($2 + 1024)}" "${3:-.}"
}

# The CSV's run, iteration and loss, on one line.
curves() {
    as-report -f csv "$@" | tail -n +2 | cut -d, -f1,4,6 | paste -sd' '
}

@test "a run is summarised, with times weighted by their iterations" {
    { start '.shared_cores = true' && trained 2 0.7 && evaluated 2 0.6 &&
        trained 8 0.4 '.skipped = 3 | .measured = {iterations: 6, ms_per_iteration: 20,
            samples_per_second: 3200, phases_ms: {forward: 7, backward: 6, codec: 4}}' &&
        evaluated 8 0.5 && event save 'iteration: 8, path: "ck/8"' && memory 0 2048 '.measured.peak_bytes = 4096' &&
        event end 'iteration: 8, reason: "done", loss: 0.4, hr10: 0.5, best_hr10: 0.6, measured: {seconds: 3}'; } >records
    exits 0 as-report records
    has out "Run x: ncf on synthetic data"
    has out "2 ranks, connected by mpi, on H (cpu)."
    grep -qE '^2 +1.00e-03 +0.7000 +0.5000 +0.6000 +10.0$' out
    grep -qE '^forward +6.00 +34%$' out
    grep -qE '^codec +3.00 +17%$' out
    grep -qE '^the rest +2.50 +14%$' out
    grep -qE '^measured peak +4 KiB$' out
    has out "It finished at iteration 8 of 8, after 3.00 measured seconds."
    has out "HR@10 0.5000 (best 0.6000)"
    has out "It skipped 3 updates."
    has out "3657 samples per second, as measured." # 512 samples in 140 ms
    has out "The ranks shared cores"
    has out "at iteration 8, is ck/8."
    exits 0 as-report -f csv records
    has out ",timing,ms_per_iteration,samples_per_second,forward_ms,backward_ms,codec_ms"
    has out "x,ncf,synthetic,2,,0.7,,0.001,,,,0.5,,,0.6,,measured,10,6400,3,6,"
}

@test "a long run takes ten rows, and a page of bounded size" {
    # shellcheck disable=SC2016
    { start && trained 0 0 'range(1; 5001) as $i | .iteration = 2 * $i | .loss = $i % 2'; } >records
    exits 0 as-report records
    [ "$(grep -cE '^[0-9]+000 +1.00e-03 +0.5000 ' out)" = 10 ]
    (($(wc -l <out) < 30))
    has out "It has no end record, and was last seen at iteration 10000"
    (($(as-report -f html records | wc -c) < 20000))
}

@test "a resumed run supersedes its own curve, and a repeated name starts another run" {
    resume() { start '.resumed = true | .iteration = 2 | '"$1"; }
    { start && trained 2 0.1 && trained 4 0.2 && trained 6 0.3 && resume '.options.dry_run = true' && memory 0 1 &&
        resume '.ranks = 4' && trained 4 0.4 '.measured.ms_per_iteration = 30' && start && trained 2 0.5; } >records
    [ "$(curves records)" = "x,2,0.1 x,4,0.4 x #3,2,0.5" ]
    exits 0 as-report records
    has out "Dry run x #2"
    has out "resumed from iteration 2; times from its earlier setup are left out"
    grep -qE '^an iteration +30.0 ' out
    grep -qE '^x #3 +synthetic +2 +0.5000$' out
}

@test "without start records, a new run begins where the iterations go back" {
    { trained 2 0.1 && evaluated 2 0.5 && trained 4 0.2 && trained 2 0.3 && trained 2 0.4 '.name = "y"' &&
        trained 4 0.5 && event novelty 'iteration: 1'; } >records
    [ "$(curves records)" = "x,2,0.1 x,4,0.2 x #2,2,0.3 x #2,4,0.5 y,2,0.4" ]
    exits 0 as-report records
    has out "Its start record is missing"
    { event end 'iteration: 8, loss: 0.1' && event end 'iteration: 8, loss: 0.2'; } >records
    [ "$(curves records)" = "x,8,0.1 x #2,8,0.2" ]
}

@test "simulated times are never called measured" {
    { start && trained 2 0.1 '.simulated = .measured | del(.measured)' &&
        event end 'iteration: 2, simulated: {seconds: 1}'; } >records
    for format in table csv html; do
        as-report -f "$format" records | sed 's/simulated and not measured//' >report
        has report simulated
        exits 1 grep measured report
    done
    { start && trained 2 0.1; } | cat records - | as-report >out
    grep -qE '^run .* measured samples/s +simulated samples/s$' out
    grep -qE '^x +2 +2 +- +6400$' out
}

@test "a loss that is not finite leaves a gap, and is noted" {
    { start && trained 2 0.5 && trained 4 0.6 && trained 6 null && trained 8 1e30 && trained 10 1e31 &&
        trained 12 null '.lr = null | .measured[] = null'; } >records
    exits 0 as-report records
    has out "The loss was not finite in 2 train records, first at iteration 6."
    exits 1 grep "Last loss" <(as-report records)
    as-report -o page.html records
    [ "$(grep 'training loss, on a logarithmic scale' page.html | grep -o '<polyline' | wc -l)" = 2 ]
    exits 1 grep -wE 'nan|inf' page.html
}

@test "a dry run is a table of memory" {
    { start '.options.dry_run = true' && memory 1 1048576 && memory 0 2048; } >records
    exits 0 as-report records
    grep -qE '^predicted memory +rank 0 +rank 1$' out
    grep -qE '^weights +2 KiB +1 MiB$' out
    grep -qE '^novel +1 KiB +1 KiB$' out
    has out "Nothing was trained."
    exits 1 grep measured <(as-report records)
    exits 0 as-report -f csv records
    has out "run,model,source,rank,weights_bytes,novel_bytes,predicted_total_bytes,measured_peak_bytes"
    has out "x,ncf,synthetic,1,1048576,1024,1049600,"
    # shellcheck disable=SC2016
    memory 0 0 'range(20) as $r | .rank = $r | .predicted.total_bytes = $r % 10' | as-report >out
    [ "$(grep -oE 'rank [0-9]+' out | cut -c6- | paste -sd' ')" = "6 7 8 9 16 17 18 19" ]
}

@test "runs share the page's charts, and their names are escaped" {
    { start && trained 2 0.7 && trained 4 0.6 && evaluated 4 0.5 && start && trained 2 0.5 &&
        trained 4 0.4 '.measured.phases_ms["<script>"] = 1' && evaluated 4 0.6; } |
        jq -c '.name = "<script>"' | as-report -o page.html
    [ "$(grep -c 'against iterations' page.html)" = 4 ]
    [ "$(grep 'training loss' page.html | grep -o '<polyline' | wc -l)" = 2 ]
    [ "$(grep -o 'popularity baseline, 0.2500' page.html | wc -l)" = 1 ]
    has page.html "&#60;script&#62; #2 (synthetic data)"
    has page.html "<title>backward: 6.00 ms</title>"
    exits 1 grep -E '<script|src=|href=|url\(|@import' page.html
}

@test "a run's faulty record is refused by its line, and the rest is reported" {
    refused() {
        local text=$1
        shift
        { start && trained 2 0.5 && "$@"; } >records
        fails 1 "records:3: $text" as-report records
        has out "Last loss 0.5000."
        has out "1 record could not be used."
    }
    refused 'loss is the string "low"' trained 4 '"low"'
    refused '"iteration" is missing' trained null 0.1
    refused "measured: phases_ms: forward is -1" trained 4 0.1 '.measured.phases_ms.forward = -1'
    refused "measured: phases_ms has more than 64 distinct names" trained 4 0.1 '.measured.phases_ms = ([{"\(range(70))": 1}] | add)'
    refused 'the record has both "measured" and "simulated"' trained 4 0.1 '.simulated = {}'
    refused "format 2 is newer" trained 4 0.1 '.format = 2'
    refused "hr10 is 2" evaluated 4 2
    refused "rank is 2, but the run has 2 ranks" memory 2 1
    refused "predicted: bytes is an array" memory 0 1 '.predicted.bytes = []'
    refused "data: samples is 0.5" start '.data.samples = 0.5'
    refused "reason is" event end 'iteration: 4, reason: "bored"'
    fails 1 "--explain is for plans" as-report --explain records
}
