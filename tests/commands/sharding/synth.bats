#!/usr/bin/env bats
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

@test "the built-in sample is as-synth's output" {
    as-synth --preset meta --batch-size 4096 --out-dir d
    diff -r "$TOP/data/sample" d
    [ "$(wc -l <d/train.txt) $(wc -l <d/test.txt)" = "90 10" ]
}

@test "the Meta preset matches the published totals under any seed" {
    as-synth --seed 5 --out-dir d
    holds '.[0] | .batch_size == 65536 and (.tables | length == 856 and (map(.row) | max) == 12543670 and
        (map(.row) | add / length / 4.1e6 - 1 | fabs) < 0.01 and (map(.pooling_factor) | max) == 193 and
        (map(.pooling_factor) | add * 65536 / 887017990 - 1 | fabs) < 0.01)' d/table_configs.json
}

@test "the DLRM-DCNv2 preset has MLPerf's totals, and accepts --max-rows" {
    as-synth --preset dlrm_dcnv2 --out-dir d
    holds '.[0].tables | (map(.row) | add) == 204184588 and (map(.pooling_factor) | add) == 214 and all(.dim == 128)' \
        d/table_configs.json
    as-synth --preset dlrm-dcnv2 --max-rows 2e6 --batch-size 4096 --out-dir d
    holds '.[0] | .batch_size == 4096 and (.tables | map(.row) | max) == 2000000' d/table_configs.json
}

@test "the DLRM-DCNv2 preset is the published list" {
    need_shared datasets/dlrm-tables.json
    as-synth --preset dlrm-dcnv2 --out-dir d
    holds '(.[0].tables | [map(.row), map(.pooling_factor)]) == (.[1].mlperf_dlrm_dcnv2 | [.table_rows, .multi_hot_sizes])' \
        d/table_configs.json "$SHARED/datasets/dlrm-tables.json"
}

embark_totals() { # PRESET TABLES ROWS IDS
    as-synth --preset "$1" --out-dir d
    holds ".[0] | .batch_size == 65536 and (.tables | [length, (map(.row) | add), (map(.pooling_factor) | add)] == [$2, $3, $4] and
        all(.optimizer == null and (.dim_drawn | not)))" d/table_configs.json
}

@test "the EMBark presets have HugeCTR's totals" {
    embark_totals 7table 7 7430000000 163
    embark_totals 180table 177 1130980100 14450
    embark_totals 510table 510 895100000 2670
}

@test "the EMBark presets are the published lists" {
    need_shared datasets/embark-tables.json
    for preset in 7table 180table 510table; do
        as-synth --preset $preset --out-dir d
        holds '.[1] as $real | (.[0].tables | map([.row, .pooling_factor, .dim])) ==
            [$real["'$preset'"][] | range(.[0]) as $_ | .[1:]]' \
            d/table_configs.json "$SHARED/datasets/embark-tables.json"
    done
}

@test "an EMBark preset accepts --max-rows, which the ids of its largest table need" {
    fails 1 "table 3: it has 5000000000 rows" as-synth --preset 7table --batch-size 256 --trace --out-dir d
    [ ! -e d ]
    as-synth --preset 7table --batch-size 256 --max-rows 1e6 --trace --out-dir d
    holds '.[0] | .batch_size == 256 and .bins_batch_size == 256 and all(.tables[]; .row == 1000000)' d/table_configs.json
    as-import d/trace.safetensors --out-dir again
    statistics_agree d again 1e-12
}

statistics_agree() { # FOLDER FOLDER TOLERANCE
    holds 'map(.tables) | transpose | all(. as [$a, $b] | $a.pooling_factor == $b.pooling_factor and
        ($a.row == $b.row or $a.pooling_factor == 0) and
        all(range(17); "bin_\(.)" as $bin | (($a[$bin] // 0) - $b[$bin] | fabs) <= '"$3"'))' \
        "$1/table_configs.json" "$2/table_configs.json"
}

@test "importing synthetic ids recovers their statistics" {
    as-synth --num-tables 60 --batch-size 4096 --trace --out-dir preset
    as-import preset/trace.safetensors --out-dir again
    statistics_agree preset again 1e-12

    as-import "$DATA/meta_small.pt.gz" --out-dir real
    as-synth real/table_configs.json --trace --out-dir twin
    as-import twin/trace.safetensors --out-dir again --force
    statistics_agree real again 1e-12
}

@test "an option without effect gets a warning" {
    as-synth --preset 7table -o plain
    for option in --num-tables --bins-batch-size; do
        fails 0 "$option has no effect" as-synth --preset 7table "$option" 5 -o other
        cmp plain/table_configs.json other/table_configs.json
    done
}

@test "options that contradict each other are refused" {
    fails 2 "not both" as-synth list.csv --preset meta
    fails 2 "not both" as-synth --dim 8 --dim-range 4,8
    [ ! -e data ]
}

@test "the trace is long enough for each table's own batch" {
    printf '%s\n' rows,dim,pf,batch_size 50,4,1,8 50,4,1,32 >list
    as-synth list --out-dir d
    holds '.[0].batch_size == 32' d/table_configs.json
    as-synth list --trace --batch-size 16 --out-dir d
    as-import d/trace.safetensors --out-dir e
    holds '.[0].batch_size == 32' e/table_configs.json
}
