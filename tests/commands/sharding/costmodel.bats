#!/usr/bin/env bats
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

@test "as-costmodel needs a subcommand, and each subcommand needs its model file" {
    fails 2 "sample, fit, predict" as-costmodel
    fails 2 "--out is required" as-costmodel fit
    fails 2 "--cost-model is required" as-costmodel predict
    fails 2 "--cost-model is required" as-costmodel eval
    fails 2 "unknown option --plans" as-costmodel fit --plans 3
    fails 2 "--dims" as-costmodel sample --dims 8,0
}

@test "sampled plans are valid and varied, and the same seed reproduces them" {
    tasks 20 0 | jq -c '.note = "kept" | .tables[0].mine = [1, {"a": "],"}] |
        .tables[:3][].rows = 200' >in # only small tables are replicated
    exits 0 as-costmodel sample --plans 3 --pieces 0.3 in
    mv out plans
    holds 'length == 60 and all(.note == "kept" and .tables[0].mine[1].a == "],")' plans
    holds '[.[].plan.shards | group_by(.device)[] | length] | min == 1 and max > 10' plans
    holds '[.[].tables[].dim] | unique == [4, 8, 16, 32, 64, 128]' plans
    holds '[.[].plan.sharding[]] | unique == ["column_wise", "data_parallel", "row_wise", "table_wise"]' plans
    as-costmodel sample --plans 3 --pieces 0.3 in | cmp - plans
    exits 0 as-report plans

    as-costmodel sample --pieces 0 --other-widths 0 --max-memory 1MB --plans 1 in >plain
    [ "$(jq -c .tables plain)" = "$(jq -c .tables in)" ]
    holds 'all(.plan | . as $p | all(range(.ndevices); . as $d | $p.memory.weights[$d] <= 1e6 or
           ([$p.allocation[] | select(. == $d)] | length == 1)))' plain
}

@test "real timings give a model that names what it was fitted on" {
    tasks 4 0 | as-costmodel sample --plans 3 | as-measure --rounds 2 >timed
    exits 0 as-costmodel fit --out cost --epochs 5 timed
    holds '.[0] | .backend == "cpu" and .hardware != "unknown" and .batch_size == 64 and .dtype == "fp16"' out
    exits 0 as-costmodel predict --cost-model cost timed
    [ ! -s err ]
    holds 'all(.predicted.model == "cost" and .measured and (.predicted.latencies_ms | all(. > 0)))' out

    jq -c '.batch_size = 128 | .dtype = "fp32" | .measured += {hardware: "Abacus", batch_size: 128, dtype: "fp32"}' timed >other
    fails 0 "for the batch size 64, and is used here for 128" as-costmodel predict -c cost other
    has err "for the precision fp16, and is used here for fp32"
    has err "and is used here for Abacus"
    head -n 1 out | jq -c '.predicted.hardware = "Abacus"' >predicted
    fails 0 "cost was fitted for the hardware Abacus" as-measure --rounds 2 predicted
    cat timed other >mixed
    fails 1 "mixed:13: mixed hardware" as-costmodel fit --out cost2 mixed
    [ ! -e cost2 ]
    jq -c '.batch_size = 128' timed >edited
    fails 1 "it was timed at batch 64, but the task has 128" as-costmodel fit --out cost2 edited
    fails 1 "--batch-size is 32, but the record says 64" as-costmodel fit --out cost2 -b 32 timed
}

@test "another program's timings are enough, and missing conditions are stored as unknown" {
    tasks 10 0 | as-costmodel sample | invented_timings >timed
    exits 0 as-costmodel fit --out cost --epochs 3 timed
    holds '.[0] | [.hardware, .backend, .batch_size, .dtype] | all(. == "unknown")' out
    jq -c '.batch_size = 64' timed >stated
    fails 0 "unknown batch size" as-costmodel predict -c cost stated
    [ "$(jq -c .predicted out)" = "$(as-costmodel predict -c cost timed | jq -c .predicted)" ]
    exits 0 as-costmodel fit --out cost --epochs 3 --hardware H1 --backend fbgemm -b 64 --dtype fp32 timed
    holds '.[0] | [.hardware, .backend, .batch_size, .dtype] == ["H1", "fbgemm", 64, "fp32"]' out
    as-costmodel predict -c cost -b 64 --dtype fp32 timed >flagged
    jq -c '.measured += {batch_size: 64, dtype: "fp32"}' timed | as-costmodel predict -c cost >out 2>err
    [ ! -s err ]
    holds '.[0].predicted == .[20].predicted' flagged out
    cat timed stated >both
    fails 1 "say so with --batch-size" as-costmodel fit --out cost both
}

@test "both architectures learn a known cost, and beat the linear baselines on new tasks" {
    tasks 10 1 | as-costmodel sample --seed 1 | invented_timings >unseen
    for case in "rates 0.06" "autoshard 0.15"; do
        invented_model --model "${case% *}"
        holds ".[0] | .held_out == \"tasks\" and .test.mean_error < ${case#* }" fitted
        exits 0 as-costmodel eval -c cost -b 64 unseen
        holds ".[0] | .mean_error < ${case#* } and .rank_correlation > 0.97 and .best_line == \"lookup\"
               and .mean_error < 0.6 * .lines.lookup.mean_error" out
    done
}

@test "a slower machine raises the mean error, but not the error within groups" {
    invented_model
    jq -c '.measured.latencies_ms[] *= 2 | .measured.group = input_line_number' timed >slow
    fails 0 "not be running at the speed" as-costmodel eval -c cost -b 64 slow
    holds '.[0] | (.mean_error - 0.5 | fabs) < 0.03 and .error_within_groups < 0.06' out
}

@test "the default model extrapolates far beyond its training data" {
    invented_model
    for scale in 1 10 100 1000; do
        jq -nc "{batch_size: 64, tables: [range($scale) | {rows: 20000, dim: 32, pooling_factor: 20}],
                 plan: {ndevices: 2, allocation: [range($scale) | 0]}}"
    done | as-costmodel predict -c cost >out
    holds '[.[].predicted.latencies_ms] | .[0][1] == 0 and (.[3][0] / .[0][0] | . > 700 and . < 1400)' out
    echo '{"batch_size":64,"tables":[{"rows":1e9,"dim":1024,"pooling_factor":5000}]}' |
        as-plan -a random -d 1 -m 1e4 | as-costmodel predict -c cost >out
    holds '.[0].predicted.max_ms / (1032 * 5001 / 100) | . > 0.25 and . < 4' out
}

@test "a bad record is reported and skipped, and the rest are used" {
    tasks 10 0 | as-costmodel sample | invented_timings >timed
    head -n 1 timed | jq -c 'del(.measured), (.measured.latencies_ms[0] = 0), (.measured.latencies_ms += [1])' >bad
    cat bad >>timed
    fails 1 'timed:21: the record has no "measured"' as-costmodel fit --out cost --epochs 2 timed
    has err "timed:22: measured: device 0 holds table"
    has err "timed:23: measured: latencies_ms"
    [ -s cost ]
    fails 1 "holds no measured loads" as-costmodel fit --out none </dev/null
    tiny | as-plan -a random | invented_timings >few
    fails 1 "a fit needs 10" as-costmodel fit --out none few
    fails 2 "would overwrite a file that is not a cost model" as-costmodel fit --out timed few
}

@test "a model file that is truncated, of another kind or holds a NaN gets a clear error" {
    invented_model --epochs 1
    head -c -10 cost >short
    fails 1 "short: tensor terms: it ends past the end of the file" as-costmodel predict -c short timed
    fails 1 "timed: this is not a safetensors file" as-costmodel eval -c timed timed
    tasks 1 0 | as-train --reward predicted -c cost --total-steps 0 >/dev/null
    fails 1 "its kind is autoshard policy" as-costmodel predict -c logs/latest/model.safetensors timed
    damage cost rates_1.weight
    fails 1 "cost: tensor rates_1.weight is damaged" as-costmodel predict -c cost timed
    overwrite cost rates_1.weight '\x00\x00\xc0\x7f'
    fails 1 "cost: tensor rates_1.weight holds a NaN" as-costmodel predict -c cost timed
    [ ! -s out ]
}
