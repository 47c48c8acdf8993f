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
    printf '\xef\xbb\xbf0, 1,\r\n\r\n# a note\r\n0,900\r\nb c;a;a\r\n0,,1\r\n0 1\n#REF!,1\n#a,b c' >d/mine.txt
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

@test "settings have the spellings of PyTorch, TorchRec and FBGEMM, in lists, options and records" {
    cat >list <<'END'
name,rows,dim,pf,data_type,pooling_mode,optimizer
a,9,4,1,torch.float16,PoolingType.SUM,Adagrad
b,9,4,1,DataType.FP32,1,EXACT_ROWWISE_ADAGRAD
c,9,4,1,<SparseType.BF16: 'bf16'>,NONE,<class 'torchrec.optim.optimizers.PartialRowWiseAdam'>
d,9,4,1,Half,<PoolingMode.MEAN: 1>,EmbOptimType.EXACT_SGD
END
    as-import list -o d
    as-select d/all.txt --dtype torch.bfloat16 --pooling MEAN --optimizer torch.optim.Adam >out
    holds '[.[0], .[0].tables[] | [.dtype, .pooling, .optimizer] | join(" ")] == ["bf16 mean adam", "fp16 sum adagrad",
        "fp32 mean rowwise_adagrad", "bf16 none partial_rowwise_adam", "fp16 mean sgd"]' out
    tiny | jq '.dtype = "torch.float32" | .optimizer = "exact_adagrad"' | as-plan -d 1 --alg random >plan
    holds '.[0].plan.memory | .weights == [65600] and .state == [65600]' plan
    for wrong in AdamW 2 keras.Adam sgd.adam; do
        fails 2 "--optimizer is \"$wrong\"; it must be sgd," as-select d/all.txt --optimizer $wrong
    done
}

@test "a list's modules, constraints and batch sizes reach the records" {
    cat >list.csv <<'END'
module,name,rows,dim,pf,pooling,managed_collision,feature_processed,batch_size,min_partition,sharding_types,compute_kernels,cache_load_factor,forward_precision
user.bags,item,900,8,2,,False,yes,16,4,"['column_wise', 'table_wise']",FUSED|fused_uvm_caching,0.25,CommType.FP16
user.sequences,item,900,8,9,none,True,,,,ShardingType.ROW_WISE,[],,
END
    as-import list.csv -b 64 -o d
    as-select d/all.txt | tee task | as-plan -d 2 >plan
    holds '.[0].tables == [{id: 0, name: "item", module: "user.bags", rows: 900, dim: 8, pooling_factor: 2,
        feature_processed: true, batch_size: 16, bins_batch_size: 16, min_partition: 4, cache_load_factor: 0.25,
        sharding_types: ["table_wise", "column_wise"], compute_kernels: ["fused", "fused_uvm_caching"],
        forward_precision: "fp16"}, {id: 1, name: "item", module: "user.sequences", rows: 900, dim: 8,
        pooling_factor: 9, pooling: "none", managed_collision: true, sharding_types: ["row_wise"]}]' task
    as-import task -o again
    cmp d/table_configs.json again/table_configs.json
    printf '%s\n' user.sequences.item item >d/mine.txt
    fails 1 'mine.txt:2: several tables are named "item"; write MODULE.item' as-select d/mine.txt
    holds '.[0].tables | map(.id) == [1]' out
    while IFS='|' read -r columns cells message; do
        printf 'name,rows,%s\na,10,%s\n' "$columns" "$cells" >list.csv
        fails 1 "$message" as-import list.csv -o d
    done <<'END'
compute_kernels|key_value|list.csv:2: compute_kernels is "key_value"; it must be fused
cache_load_factor|1|list.csv:2: cache_load_factor must lie strictly between 0 and 1
pooling,weighted|none,1|list.csv:2: it has no pooling, so its ids cannot be weighted
dtype,optimizer|torch.qint8,sgd|quantized tables is not trained
END
}

@test "any feature of a shared table selects the whole table" {
    printf '%s\n' name,embedding_name,rows,pf item,,100,1 user,,10,1 history,item,100,20 >list
    as-import list --dim-range "$(seq -s, 100)" -o d
    printf '%s\n' history,user,item 2,2 | as-select --data-dir d - >out
    holds 'map([.tables[] | .name, [.features[]?.pooling_factor]]) ==
        [["item", [1, 20], "user", []], ["item", [1, 20], "item#2", [1, 20]]]' out
    echo 'other,item,99,1' >>list
    fails 1 'tables 2 and 3 are both features of "item"' as-import list -o d
}

@test "inference and precisions go on the task" {
    printf 'rows,dim,pf,optimizer\n10,8,1,adam\n' | as-import - -o d
    as-select d/all.txt --forward-precision FP16 --backward_precision bf16 >out
    holds '.[0] | [.forward_precision, .backward_precision, .tables[0].optimizer] == ["fp16", "bf16", "adam"]' out
    as-select d/all.txt --inference --dtype int4 | as-plan -d 1 >out
    holds '.[0] | .inference and .dtype == "int4" and .tables[0].optimizer == null' out
    ignores '--backward-precision fp16' as-select d/all.txt --inference
    fails 2 "--optimizer does not go with inference" as-select d/all.txt --dtype int8 --optimizer sgd
    fails 2 "--weighted does not go with --pooling none" as-select d/all.txt --pooling none --weighted
}
