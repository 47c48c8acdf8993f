#!/usr/bin/env bats
load ../helpers

@test "with no data, the sample is used and says so" {
    fails 0 "using the built-in synthetic sample" as-select test.txt
    holds 'map(.task) == [range(10)] and all(.format == 1 and .kind == "tables" and .source == "sample" and
        .batch_size == 4096 and (.tables | length == 80 and all(.bins | length == 17)))' out
}

@test "a task file is looked up as a path, in the named folder, and then in data/dlrm_datasets" {
    for folder in data/dlrm_datasets named flagged .; do
        printf 'name,rows,dim,pooling_factor\n%s,10,4,1\n' "$folder" | as-import - --out-dir "$folder"
        [[ $folder != named ]] || export AS_DATA_DIR=named
        [[ $folder != flagged ]] || flag=(--data-dir flagged)
        as-select test.txt "${flag[@]}" >out
        holds ".[0] | .tables[0].name == \"$folder\" and .data_dir == \"$(realpath "$folder")\" and .source == null" out
    done
}

@test "a named folder never falls back on the sample" {
    fails 1 "there is no folder nowhere" as-select test.txt --data-dir nowhere
    fails 1 "other.txt is neither here" as-select other.txt
    echo 1,2 >test.txt
    fails 1 "has no table_configs.json beside it" as-select test.txt
}

@test "AutoShard's folder works as it is, at its trace's batch" {
    autoshard_folder
    as-select small/test.txt >out
    holds 'length == 3 and (.[0] | .batch_size == 256 and (.tables | map(.id)) == [7,2,10,6,19,15,1,20,22,5,23] and
        (.tables[6] | [.rows, .dim, .pooling_factor]) == [49912, 32, 1])' out
    as-select small/test.txt --batch_size 64 --dtype fp32 --pooling mean --weighted --optimizer adam >out
    holds '.[0] | [.batch_size, .bins_batch_size, .dtype, .pooling, .weighted, .optimizer] == [64, 256, "fp32", "mean", true, "adam"]' out
}

@test "NeuroShard's folder works as it is, with repeated ids" {
    autoshard_folder
    mv small/neuroshard_table_configs.json small/table_configs.json
    as-select small/neuroshard_tasks.txt >tasks
    holds '.[0].tables | map(.id) == [15,21,0,3,3,7,9,19,21] and map(.dim) == [32,8,128,128,8,32,64,128,64] and
        .[2].pooling_factor == 3.4140625' tasks
    fails 1 "table 7 has no dim" as-select small/test.txt
}

@test "a bad line becomes an error record, and the other tasks continue" {
    printf 'name,rows,dim,pooling_factor\na,10,4,1\nb c,20,4,1\n' | as-import - --out-dir d
    printf '\xef\xbb\xbf0, 1,\r\n\r\n# a note\r\n0,900\r\nb c;a;a\r\n0,,1\r\n0 1\n#REF!,1' >d/mine.txt
    fails 1 "d/mine.txt:4: table 900 is unknown; d/table_configs.json lists tables 0 to 1" as-select d/mine.txt
    has err "d/mine.txt:7: \"0 1\" may be two tables"
    holds 'map(.task) == [range(6)] and map(.error.line) == [null,4,null,6,7,8] and .[1].error.stage == "select" and
        (.[2].tables | map(.name)) == ["b c", "a", "a#2"]' out
}

@test "random tasks follow their seed" {
    as-select --random 20 --T-range 5,8 >first
    as-select --random 20 --T-range 5,8 | cmp - first
    as-select --random 20 --T-range 5,8 --seed 1 >second
    holds 'length == 20 and (map(.tables | map(.id) | unique | length) | unique) == [5,6,7]' first
    exits 1 cmp first second
    fails 2 "either a task file" as-select test.txt --random 2
}

@test "a trace from another import is detected" {
    as-import "$DATA/meta_small.pt.gz" --out-dir a
    as-import "$DATA/meta_small.pt.gz" --out-dir b --batch-size 8
    mv b/trace.safetensors a
    fails 1 "was not written with a/table_configs.json" as-select a/test.txt
}

@test "tables that have a trace cannot be reordered" {
    as-import "$DATA/meta_small.pt.gz" --out-dir d
    jq '.tables |= reverse' d/table_configs.json >moved && mv moved d/table_configs.json
    fails 1 "tables were moved or removed" as-select d/test.txt
}
