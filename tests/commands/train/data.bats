#!/usr/bin/env bats
# What as-run makes of other programs' files, and of a plan that was made from part of the data.
# shellcheck disable=SC2016 # the dollars are jq's and awk's
load ../helpers
load ../training

# A user's parity decides the label. The first 200 rows have only 10 of the 200 users.
users_log() {
    awk 'BEGIN { print "label,user,item"; for (r = 0; r < 2000; r++) {
        user = r < 200 ? r % 10 : r * 7 % 200; print user % 2 "," user "," r % 3 } }'
}

RUN=(as-run --model dlrm --backend cpu --top-mlp 8 --lr 0.05 -b 100 --log-interval 9 --summary-dir=)

plan_from_head() { # IMPORT-OPTION...
    users_log >log
    head -201 log | as-import - -c user,item --dim 4 -o d "$@"
    as-select d/all.txt >task
    as-plan -d 1 --alg size_greedy task >plan
}

sizes() { # OPTION...
    as-run --describe --backend cpu "$@" | jq -c '[.tables[].rows]'
}

@test "a plan from the first rows of a log learns as no plan does, and fits the saved run" {
    plan_from_head
    "${RUN[@]}" --data log --columns user,item --dim 4 -e 4 >expected
    holds '.[-1].auc > 0.95' expected
    fails 0 "table 0 (user) grows from 11 to 201 rows" "${RUN[@]}" --data log --plan plan -e 4 --save saved
    same_losses expected out
    as-run --load saved/* --plan plan --mode inference --data log --backend cpu >out
    holds '.[-1].auc > 0.95' out

    head -201 log >part
    as-run --model dlrm --data part --columns user,item --dim 4 --describe | as-plan -d 1 --alg size_greedy >plan
    "${RUN[@]}" --data log --columns user,item --plan plan -e 4 >out
    same_losses expected out
}

@test "tables grow under every sharding type" {
    need_mpi
    plan_from_head
    "${RUN[@]}" --data log --plan plan -e 2 >expected
    plan_as mixed 2 <task >plan
    ranks 2 "${RUN[@]/100/50}" --data log --plan plan -e 2 >out
    same_losses expected out 1e-4
}

@test "row numbers and NCF's tables grow too" {
    plan_from_head --row-ids all
    [[ $(sizes --model dlrm --data log --plan plan) == "[200,3]" ]]
    printf '%s\n' {1..3},{1..25} >ratings
    head -45 ratings >part
    as-run --model ncf --data part --describe | as-plan -d 1 --alg size_greedy >plan
    [[ $(sizes --model ncf --data ratings --plan plan) == "[3,25,3,25]" ]]
}

@test "tables that outgrow the plan's memory stop the run, with the remedy" {
    plan_from_head
    jq -c '.tables[].dim = 1024' task | as-plan -d 1 --alg size_greedy -m 2MB >plan
    fails 1 "so plan from that whole file, or limit them with --max-rows" \
        "${RUN[@]/100/4}" --data log --plan plan --dry-run
    exits 0 "${RUN[@]/100/4}" --data log --plan plan --dry-run --max-rows 20
}

@test "a validation log whose values miss the training log's is never scored in silence" {
    users_log >log
    tail -200 log | awk -F, -v OFS=, '{ print $1, $3, $2 }' >swapped
    fails 1 "swapped has no header, and where the training log has column item" \
        sizes --model dlrm --data log --valid-data swapped --columns user,item
    sed '2,$s/,/,u/' log >renamed
    fails 0 "renamed: 100% of the values in column user are not in the training log" \
        sizes --model dlrm --data log --valid-data renamed --columns user,item
}

@test "RecBole's header says what each column is" {
    mkdir shop
    awk -v OFS='\t' 'BEGIN {
        print "user_id:token", "item_id:token", "rating:float", "timestamp:float", "item_id_list:token_seq",
            "city:token", "price:float", "label:float"
        for (u = 0; u < 60; u++) for (i = u; i < u + 25; i++)
            print u, i % 40, 3, 1500000000 + i, i % 40 " " (i + 1) % 40 " 7 8 9", "New York", i, i % 2 }' >shop/shop.inter
    as-import shop/shop.inter -c item_id_list:token_seq -o d
    holds '.[0].tables[0] | [.row, .pooling_factor] == [41, 5]' d/table_configs.json
    as-import shop/shop.inter -o d --force
    holds '.[0].tables | map(.row) == [61, 41, 41, 2]' d/table_configs.json
    [[ $(sizes --model dlrm --data shop/shop.inter --columns city,item_id_list) == "[2,41]" ]]
    "${RUN[@]}" --data shop/shop.inter --train-iters 1 >out
    holds '.[0].data | [.columns, .dense_columns, .label_column] == [4, 1, "label:float"]' out
    [[ $(sizes --model ncf --data shop) == "[60,40,60,40]" ]]
}

@test "Amazon's users stay users in each year's layout, and a saved run keeps its roles" {
    awk 'BEGIN { for (u = 0; u < 60; u++) for (i = u; i < u + 25; i++)
        printf "A%013d,B0%08d,4.0,%d\n", u, i % 40, 1400000000 + i }' >of2014
    awk -F, -v OFS=, '{ print $2, $1, $3, $4 }' of2014 | sort >of2018
    { echo user_id,parent_asin,rating,timestamp && sed 's/$/000/' of2014; } >of2023
    for file in of2014 of2018 of2023; do
        [[ $(sizes --model ncf --data $file) == "[60,40,60,40]" ]]
    done
    "${NCF[@]}" --data of2018 --columns 1,2,4 -b 8 --train-iters 1 --backend cpu --save saved >out
    as-run --load saved/* --mode inference --backend cpu >out
    holds '.[0].data | [.users, .items] == [40, 60]' out
    fails 0 "the saved run took these items for its users" \
        as-run --load saved/* --mode inference --backend cpu --data of2018
    holds '.[0].data | [.users, .items, .held_out, .with_unknown] == [40, 60, 1500, 0]' out
}
