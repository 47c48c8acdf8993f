#!/usr/bin/env bats
# as-report on compressed runs and on as-reduce's records. The records are made up, so that the
# correct results are known.
load ../helpers

# event EVENT MEMBERS [JQ]
event() {
    jq -nc '{format: 1, kind: "run", event: "'"$1"'", name: "x", '"$2"'} | '"${3:-.}"
}

# start LABEL [JQ]: with no label, there is no compression.
start() {
    event start 'model: "ncf", ranks: 2, hardware: "H", source: "synthetic", iterations: 8,
        compression: {label: "'"$1"'", config: {compressor: "topk"}}' \
        "if .compression.label == \"\" then del(.compression) else . end | ${2:-.}"
}

# finished LABEL VOLUME HR10 [JQ]
finished() {
    start "$1" "${4:-.}"
    event end "iteration: 8, relative_volume: $2, hr10: 0.1, best_hr10: $3"
}

# timed ITERATION STEP EXCHANGE CODING [JQ]
timed() {
    event time "iteration: $1, measured: {step_s: $2, exchange_s: $3, coding_s: $4, computation_s: ($2 - $3)}" "${5:-.}"
}

# coded ITERATION TENSOR ELEMENTS INDEX_VOLUME ENCODE_MS
coded() {
    event codec "iteration: $1, tensor: \"$2\", elements: $3, kept: ($3 / 100), index_volume: $4,
        value_volume: 0.01, measured: {encode_ms: $5, decode_ms: 1}"
}

# reduced TENSOR LABEL BYTES ERROR [JQ]
reduced() {
    jq -nc '{format: 1, kind: "reduce", file: "g.safetensors", tensor: "'"$1"'", label: "'"$2"'",
        elements: 10000, kept: 100, sent: 110, bytes: '"$3"', relative_volume: ('"$3"' / 40000),
        bits_per_index: 14.4, bits_per_value: 32, relative_error: '"$4"', kept_error: 0,
        measured: {backend: "cpu", hardware: "H", select_ms: 1, encode_ms: 2, decode_ms: 3}} | '"${5:-.}"
}

@test "runs are named by their compression, and compared with the dense run" {
    { finished "" null 0.6 && finished "top 1%" 0.01 0.5 && finished "<auto>" 0.1 0.61; } >records
    exits 0 as-report records
    has out "Run top 1%: ncf on synthetic data"
    has out "Gradient exchange: ncf on synthetic data"
    grep -qE '^x +1.00 +0.6000 +-$' out
    grep -qE '^top 1% +0.0100 +0.5000 +-0.1000$' out
    grep -qE '^<auto> +0.100 +0.6100 +\+0.0100$' out
    grep -qE '^ +0.5000 \|b$' out
    grep -qE '^ +0.6[0-9]+ \|-{30}c-{29}a$' out
    exits 0 as-report -f csv records
    has out "top 1%,ncf,synthetic,8,,,,,,,,,,,0.1,,,,,top 1%,0.01,"
    exits 0 as-report -f html records
    has out "best HR@10 against relative volume, on a logarithmic scale"
    has out '<circle cx="492"' # a tenth lies halfway from a hundredth to 1
    has out '<line class="dense"'
    has out "&#60;auto&#62;</text>"
}

@test "only runs of one model and data are plotted together, and equal labels are made distinct" {
    { finished a 0.01 0.5 && finished b 0.1 0.6 '.ranks = 4' && finished a 0.2 0.7 '.source = "file" | .options.data = "r.dat"' &&
        start c '.model = "resnet20" | .source = "file" | .options.data_dir = "cifar"' && event eval 'iteration: 8, top1: 0.4' &&
        event volume 'iteration: 8, relative_volume: 0.5, mean_relative_volume: 0.25'; } >records
    exits 0 as-report records
    [ "$(grep -c '^Gradient exchange' out)" = 3 ]
    [ "$(grep -c 'against relative volume' out)" = 1 ]
    [ "$(grep -c 'differ in their ranks, batch size or iterations' out)" = 1 ]
    has out "Run a (x): ncf on synthetic data"
    has out "Run a (x #3): ncf on r.dat"
    has out "Gradient exchange: resnet20 on cifar"
    grep -qE '^run +relative volume +best top-1$' out
    grep -qE '^c +0.250 +0.4000$' out
    as-report -f csv records | grep -q ',ndcg10,top1,timing,'
}

@test "labels of points that coincide do not cover each other, and values off the axes are not drawn" {
    { for i in {1..12}; do finished "top 10% + bloom $i" 0.1 0.5; done && finished none 0 0.5 && finished lost null 0.5; } >records
    exits 0 as-report -f html records
    sed -n 's/.*r="3.5"\/><text x="[^"]*" y="\([^"]*\)".*/\1/p' out | sort -n >heights
    holds 'length == 12 and ([.[1:], .[:-1]] | transpose | all(.[0] - .[1] >= 14))' heights
    for i in {13..28}; do finished "$i" 1e-30 1; done >>records
    exits 0 as-report records
    has out "only the first 26 are drawn"
    [ "$(grep -ciw 'nan\|inf' out)" = 0 ]
}

@test "a step's parts are averaged, and compared only with a dense run with the same setup and timing" {
    { start dense '.compression.config.compressor = "none"' && timed 1 0.1 0.08 0 && timed 2 0.3 0.28 0 &&
        start auto && timed 1 0.05 0.03 0.01 && start wide '.ranks = 4' && timed 1 0.05 0.03 0.01 &&
        start emulated && timed 1 0.05 0.03 0.01 '.simulated = .measured | del(.measured)'; } >records
    exits 0 as-report records
    grep -qE '^dense +200 +180 +0.0000 +20.0 +1.00$' out
    grep -qE '^auto +50.0 +30.0 +10.0 +20.0 +4.00$' out
    grep -qE '^wide +50.0 +30.0 +10.0 +20.0 +-$' out
    grep -A1 '^simulated means' out | grep -qE '^emulated .* -$'
}

@test "times from before a run resumed under another compression are left out" {
    { start a && timed 1 9 1 1 && start b '.resumed = true | .iteration = 1' && timed 2 0.05 0.03 0.01; } >records
    exits 0 as-report records
    grep -qE '^b +50.0 +30.0 ' out
}

@test "codec records are averaged by tensor, and added up over a step" {
    { start a && coded 1 small 1000 0.02 1 && coded 1 large 3000 0.004 2 &&
        coded 2 small 1000 0.02 3 && coded 2 large 3000 0.004 6; } >records
    exits 0 as-report records
    grep -qE '^small +1000 +10 +0.0200 +0.0100 +2.00 +1.00$' out
    grep -qE '^a +4000 +40 +0.00800 +0.0100 +6.00 +2.00$' out
    { start a && for i in {1..12}; do coded 1 "t$i" "${i}000" 0.02 1; done; } | as-report >out
    [ "$(grep -oE '^t[0-9]+' out | paste -sd' ')" = "t3 t4 t5 t6 t7 t8 t9 t10 t11 t12" ]
}

@test "as-reduce's records are tabulated by file, tensor and label" {
    { reduced w top 800 0.7 && reduced b top 400 0.6 && reduced "" top 800 0.5 '.file = "c.npy" | .tensor = null' &&
        reduced w auto 80 0.71 '.measured += {ranks: 2, carrier: "mpi", shared_cores: true, exchange_ms: 4,
            dense_ms: 8, speedup: 2, break_even_bytes_per_second: 1.25e7}'; } >records
    exits 0 as-report records
    grep -A1 -E '^w: top +10000 +100 +110 +800 +0.0200 +14.4 +32.0 +0.700 +0$' out | grep -q '^w: auto '
    has out "Measured on H (cpu), with 2 ranks connected by mpi."
    has out "The ranks shared cores"
    grep -qE '^w: auto +1.00 +2.00 +3.00 +4.00 +8.00 +2.00 +100 Mbit/s$' out
    grep -qE '^top +2 +20000 +1200 +0.0150$' out
    has out "relative error of w against relative volume"
    has out "Tensors of c.npy"
    exits 0 as-report -f html records
    has out "kept error of w against relative volume"
    exits 0 as-report -f csv records
    has out "g.safetensors,w,auto,measured,H,2,true,10000,100,110,80,,,0.002,14.4,32,0.71,0,1,2,3,4,8,2,1.25e+07,"
    { cat records && finished a 0.1 0.5; } >both
    exits 0 as-report -f csv both
    has err "so as-reduce's records are left out"
}

@test "a failed tensor is listed, and an invalid record is refused with its field's name" {
    reduced w top 800 0.7 '.error = {stage: "reduce", code: "bad_input", message: "it holds a NaN"}' >records
    exits 1 as-report records
    has out "Failed on w with top: it holds a NaN"
    fails 1 "relative_error" as-report <(reduced w top 800 1 && reduced w top 800 -1)
    has out "1 record could not be used."
    fails 1 "measured: encode_ms" as-report <(reduced w top 800 1 '.measured.encode_ms = "slow"')
    fails 1 "compression: " as-report <(start a '.compression.label = 3')
    fails 1 "measured: step_s" as-report <(start a && timed 1 -1 0 0)
    fails 1 "mean_relative_volume" as-report <(start a && event volume 'iteration: 1')
}
