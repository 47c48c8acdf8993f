#!/usr/bin/env bats
# Importing ids that are row numbers, from NumPy's files, click logs and traces, with stated sizes.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../inputs

# traced FOLDER TABLE: the table's ids in the folder's trace, on one line.
traced() {
    local file=$1/trace.safetensors length first end
    length=$(od -An -N8 -tu8 "$file")
    read -r first end < <(head -c $((8 + length)) "$file" | tail -c +9 | jq -r ".\"ids.$2\".data_offsets | @tsv")
    od -An -v -tu4 -j $((8 + length + first)) -N $((end - first)) "$file" | xargs
}

@test "TorchRec's contiguous ids are rows, in any layout and by any route" {
    echo 2 5 3 1 2 9 | ids '<i8' '3, 2' >day_0_sparse.npy
    fails 0 "rows are inferred from the largest ids" as-import day_0_sparse.npy -o expected
    holds '.[0] | .source == "arrays" and .batch_size == 3 and (.tables |
        map([.name, .row, .pooling_factor, .rows_inferred]) == [["cat_0", 4, 1, true], ["cat_1", 10, 1, true]])' \
        expected/table_configs.json
    [[ $(traced expected 0) == "2 3 2" && $(traced expected 1) == "5 1 9" ]]
    echo 2 3 2 5 1 9 | ids '<i4' '3, 2' True | gzip >fortran.gz
    mkdir days
    echo 2 5 | ids '<i4' '1, 2' >days/day_2_sparse_contig_freq.npy
    echo 3 1 2 9 | ids '<i8' '2, 2' >days/day_10_sparse_contig_freq.npy
    touch days/day_2_{dense,labels,sparse}.npy
    for way in - fortran.gz days; do
        exits 0 as-import $way -o d < <(cat day_0_sparse.npy)
        diff -r expected d
    done
    has err "leaving out day_2_sparse.npy"
    as-select d/all.txt | as-plan -d 2 --alg size_greedy | as-measure --indices trace --rounds 2 >out
}

@test "hashes are taken modulo the stated sizes as in Python, and are otherwise counted" {
    echo -7 2147483647 -2000000001 12 -7 13 | ids '<i4' '3, 2' >raw.npy
    fails 0 "raw.npy: sample 1: id -2000000001 of cat_0 is outside its 10 rows" \
        as-import raw.npy --num_embeddings_per_feature 10,100 -o d
    [[ $(traced d 0) == "3 9 3" && $(traced d 1) == "47 12 13" && $(<err) != *inferred* ]]
    holds '.[0].tables | map([.row, .rows_inferred]) == [[10, null], [100, null]]' d/table_configs.json
    as-import raw.npy --num-embeddings 100 --max-rows 5 -o d --force
    [[ $(traced d 0) == "3 4 3" ]]
    fails 0 "inferred from the distinct values" as-import raw.npy -o d --force
    holds '.[0].tables | map([.row, .bin_0]) == [[3, 0.5], [4, 1]]' d/table_configs.json
    fails 1 "raw.npy: sample 1: id -2000000001 of cat_0 cannot be a row number" as-import raw.npy --row-ids all
}

@test "MLPerf's multi-hot arrays give bags, stored or deflated, with or without sizes" {
    for file in "$DATA"/tiny/multi_hot{,_deflated}.npz; do
        for way in "$file" -; do
            as-import "$way" -o d --force < <(gzip <"$file")
            holds '.[0].tables | map([.name, .row, .pooling_factor]) == [["cat_0", 12, 3], ["cat_1", 24, 1]]' \
                d/table_configs.json
            [[ $(traced d 0) == "$(seq -s ' ' 0 11)" ]]
            as-import "$way" --num-embeddings-per-feature '[40, 21]' -o d --force < <(cat "$file")
            [[ $(traced d 0) == "$(seq -s ' ' 0 11)" && $(traced d 1) == "20 0 1 2" ]]
        done
    done
    cp "$DATA/tiny/multi_hot.npz" flipped.npz
    printf '\1' | dd of=flipped.npz bs=1 seek=200 conv=notrunc status=none
    fails 1 "flipped.npz: the zip archive is damaged" as-import flipped.npz
    head -c 400 "$DATA/tiny/multi_hot.npz" >cut.npz
    fails 1 "cut.npz: the zip archive is damaged or cut short" as-import cut.npz
    fails 1 "cut short" as-import - < <(cat cut.npz)
}

@test "the trace spans a file that numbers its rows by first appearance" {
    seq 0 8191 | sed 's/.*/& 7/' | tee log | ids '<i4' '8192, 2' >day.npy
    as-import day.npy -b 1024 -o inferred
    as-import day.npy -b 1024 --num-embeddings 8192 -o stated
    as-import log --no-header --delimiter ' ' -c 1,2 --row-ids all -b 1024 -o text
    cmp inferred/trace.safetensors stated/trace.safetensors
    cmp inferred/trace.safetensors text/trace.safetensors
    holds '.[0].tables[0].row == 8192' inferred/table_configs.json
    holds '(unique | length) == 1024 and (group_by(. / 2048 | floor) | map(length) |
        length == 4 and all(. > 200 and . < 312))' <(traced stated 0)
}

@test "with stated sizes, only the trace's samples of a huge file are read" {
    npy "{'descr': '<i4', 'fortran_order': False, 'shape': (200000000, 26), }" >day_0_sparse.npy
    fails 1 "day_0_sparse.npy: the file is cut short" as-import . --num-embeddings 10 -o d
    truncate -s $((128 + 200000000 * 26 * 4)) day_0_sparse.npy
    as-import . --num-embeddings 10 -b 32768 -o d
    holds '.[0] | .batch_size == 32768 and (.tables | length == 26 and .[25].name == "cat_25")' d/table_configs.json
}

@test "arrays that are not ids, or that disagree, are refused by name" {
    echo 0 1 | ids '<i4' '2, 1' >labels.npy
    fails 1 "labels.npy: it holds one column, like Criteo's labels" as-import labels.npy
    gradient 1 >dense.npy
    fails 1 "like Criteo's dense features" as-import dense.npy
    fails 1 ". is a folder with no day_N_sparse.npy" as-import .
    echo 1 2 3 | ids '<i4' '1, 3' >day_0_sparse.npy
    echo 1 2 | ids '<i4' '1, 2' >day_1_sparse.npy
    fails 1 "day_1_sparse.npy lacks feature 2" as-import .
    fails 1 "has 2 sizes, but there are 3 features" as-import day_0_sparse.npy --num-embeddings-per-feature 5,5
    fails 2 "not both" as-import day_0_sparse.npy --num-embeddings-per-feature 5,5,5 --num-embeddings 5
    fails 1 "is given 5000000000 rows" as-import day_0_sparse.npy --num-embeddings 5e9
    fails 1 '--row-ids: no column is named "cat_3"' as-import day_0_sparse.npy --row-ids cat_3
    mkdir parts
    printf 'PAR1\x15\x04\x15\x00' >parts/part_0.parquet
    fails 1 "parts holds Parquet; import it with as-import-parquet" as-import parts
    fails 1 "as-import-parquet" as-import parts/part_0.parquet
    [ ! -e data ]
}

log() {
    printf '%s\n' label,user,history,city '1,7,3|90|3,Oslo' 0,1e1,,Rome '1,0,"[4.0, 5]",Oslo' >log.csv
}

@test "a log's row ids stay as they are, beside other values" {
    log
    as-import log.csv -c user,history,city --row-ids user,history -o d
    holds '.[0].tables | map([.row, .mapping.rule]) == [[11, "row"], [91, "row"], [3, "vocabulary"]]' d/table_configs.json
    [[ $(traced d 0) == "7 10 0" && $(traced d 1) == "3 90 3 4 5" ]]
    fails 0 "log.csv:2: id 90 of history is outside its 50 rows" as-import log.csv -c user,history --num-embeddings 50 -o d --force
    [[ $(traced d 1) == "3 40 3 4 5" ]]
    fails 1 'log.csv:2: "Oslo" in column city is not a row number' as-import log.csv -c user,city --num-embeddings 50
    as-import log.csv -c user,city --num-embeddings 50 --row-ids user -o d --force
    holds '.[0].tables | map([.row, .mapping.rule]) == [[50, "row"], [50, "hash"]]' d/table_configs.json
    fails 1 "may be one value or several" as-import - -c a --row-ids all <<<$'a;b\n1,234;x'
    fails 1 "if the commas separate ids" as-import - -c a --row-ids all --value-separator none <<<$'a;b\n1,234;x'
    fails 1 "<stdin>:3: id -1 of a cannot be a row number" as-import - -c a --row-ids all <<<$'a,b\n1,x\n-1,x'
    echo "0,$(seq -s, 13),$(seq -s, -f 'a%07g' 26)" | as-import - --num-embeddings 9 -o d --force
    holds '.[0].tables | length == 26 and all(.row == 9 and .mapping.rule == "hash")' d/table_configs.json
}

@test "as-run reads the rows that the folder's ids name" {
    { echo label,item && for i in {1..40}; do echo $((i % 2)),$((i % 5)); done; } >log.csv
    as-import log.csv -c item --num-embeddings 10 --dim 2 -b 8 -o d
    as-select d/all.txt | as-plan -d 1 --alg size_greedy >plan
    run=(as-run --model dlrm --plan plan --top-mlp 2 --backend cpu --train-iters 2 --log-interval 1 --data)
    "${run[@]}" log.csv | grep -o '"loss":[^,]*' >expected
    sed -E 's/,([0-9])$/,1\1/' log.csv >wrapped.csv
    "${run[@]}" wrapped.csv | grep -o '"loss":[^,]*' | cmp - expected
    echo 1,x >>log.csv
    fails 1 'log.csv:42: "x" in column item is not a row number' "${run[@]}" log.csv
}

@test "a table list chooses the columns, and gives their tables' sizes and settings" {
    log
    printf '%s\n' name,embedding_name,module,rows,dim,optimizer t_user,,a,20,8,Adagrad history,t_user,a,20,8,Adagrad \
        user,,b,11,4,SGD >list.csv
    as-import log.csv --table-configs list.csv -o d
    as-select d/all.txt >task
    holds '.[0].tables | map([.module, .name, .rows, .dim, .optimizer, .id, [.features[]? | .name, .id]]) ==
        [["a", "t_user", 20, 8, "adagrad", null, ["user", 0, "history", 1]], ["b", "user", 11, 4, "sgd", 2, []]]' task
    [[ $(traced d 1) == "3 10 3 4 5" ]]
    as-plan -d 2 --alg size_greedy task >plan
    printf '%s\n' name,rows users,20 items,100 >list.csv
    fails 0 "matched in order: user is users" as-import log.csv -c user,history --table-configs list.csv -o d --force
    fails 1 "list.csv lists 2 tables for 1 feature" as-import log.csv -c user --table-configs list.csv
    printf '%s\n' name,rows user,20 histroy,100 >list.csv
    fails 1 "list.csv: table 1 (histroy) is named after none of the columns" as-import log.csv --table-configs list.csv
    echo '[{"name":"user","dim":4},{"name":"history","rows":100}]' >list.json
    as-import log.csv --table-configs list.json --row-ids all -o d --force
    holds '.[0].tables | map([.row, .rows_inferred]) == [[11, true], [100, null]] and .[0].dim == 4' d/table_configs.json
    fails 0 "--num-embeddings has no effect" as-import list.csv --num-embeddings 5 -o d --force
}

@test "a trace takes stated sizes too" {
    as-import "$DATA/meta_small.pt.gz" --max-rows 500 -o limited
    fails 0 "has ids outside its 500 rows" as-import "$DATA/meta_small.pt.gz" --num-embeddings 500 -o d
    cmp limited/trace.safetensors d/trace.safetensors
    holds '.[0].tables | length == 24 and all(.row == 500 and (.rows_inferred | not))' d/table_configs.json
}
