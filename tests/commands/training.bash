# Helpers shared by the tests of as-run and of as-measure --distributed.

# Small models that report every iteration.
# shellcheck disable=SC2034
DLRM=(as-run --model dlrm --bottom-mlp 16 --top-mlp "24,8" --lr 0.01 --log-interval 1)
# shellcheck disable=SC2034
NCF=(as-run --model ncf --factors 6 --layers "16,8,4" --dropout 0.25 --betas "0.9,0.999" --log-interval 1)

# Sum and mean tables of several widths, with id weights, two features on one table, and fewer rows
# than ranks.
varied_task() {
    echo '{"batch_size":50,"tables":[
        {"name":"a","rows":300,"dim":8,"pooling_factor":3,"pooling":"mean"},
        {"name":"b","rows":41,"dim":12,"pooling_factor":2},
        {"name":"c","rows":3,"dim":5,"pooling_factor":0.7,"pooling":"mean"},
        {"name":"d","rows":90,"dim":8,"pooling_factor":4,"weighted":true,"pooling":"mean"},
        {"name":"e","rows":64,"dim":4,"features":[{"pooling_factor":1},{"pooling_factor":2.5}]},
        {"name":"f","rows":1000,"dim":12,"pooling_factor":1},
        {"name":"g","rows":17,"dim":8,"pooling_factor":2,"weighted":true}]}' | tr -d ' \n'
    echo
}

# plan_as TYPE RANKS: plans the task on standard input with every table of that sharding type. Hosts
# have half the ranks. "mixed" takes the types in turn, and "lopsided" leaves the last rank nothing.
# "one_block" and "many_blocks" are column_wise, with whole tables and with several blocks on a rank.
plan_as() {
    jq -c --arg type "$1" --argjson n "$2" '
        def cut($size; $parts; $i): ($size / $parts | ceil) as $b | [$i, $i + 1] | map([. * $b, $size] | min);
        ["row_wise", "column_wise", "data_parallel", "grid_shard", "table_row_wise", "table_wise",
         "table_column_wise"] as $types |
        ([$n / 2, 1] | max | floor) as $half | ($n / $half) as $hosts |
        [range(.tables | length) | if $type == "mixed" then $types[. % 7]
            elif $type == "lopsided" then "table_wise" else $type end] as $sharding |
        .plan = {ndevices: $n, label: $type, sharding: ($sharding | map(sub(".*_blocks?$"; "column_wise"))),
          topology: {devices_per_host: $half},
          shards: [.tables | to_entries[] | .key as $t | .value as $v | ($t % $hosts * $half) as $host |
            {table_wise: [[$t % ($n - (if $type == "lopsided" then 1 else 0 end)), 1, 0, 1, 0]],
             data_parallel: [range($n) | [., 1, 0, 1, 0]],
             row_wise: [range($n) | [., $n, ., 1, 0]],
             column_wise: [range($n) | [(. + $t) % $n, 1, 0, $n, .]],
             one_block: [[$t % $n, 1, 0, 1, 0]],
             many_blocks: [range(2 * $n + 1) | [(. + $t) % $n, 1, 0, 2 * $n + 1, .]],
             table_row_wise: [range($half) | [$host + ., $half, ., 1, 0]],
             table_column_wise: [range($half) | [$host + ., 1, 0, $half, .]],
             grid_shard: [range($n) | [., $half, . % $half, $hosts, (. / $half | floor)]]}[$sharding[$t]][] |
            {table: $t, device: .[0], rows: cut($v.rows; .[1]; .[2]), cols: cut($v.dim; .[3]; .[4])}]}'
}

# field EVENT KEY FILE...: that field of every such record, as one array.
field() {
    local event=$1 key=$2
    shift 2
    jq -sc "map(select(.event == \"$event\") | $key)" "$@"
}

# same_losses A B [TOLERANCE]: two runs have the same training and held-out losses.
same_losses() {
    local losses='map(select(.event == "train" or .event == "end") | .valid_loss // .loss)'
    [[ $(jq -n --slurpfile a "$1" --slurpfile b "$2" "[\$a, \$b | $losses] |
        (.[0] | length > 2) and (.[0] | length) == (.[1] | length) and
        (transpose | all(.[0] - .[1] | fabs <= ${3:-2e-6}))") == true ]] || {
        echo "the losses of $1 and $2 differ:"
        jq -sc "$losses" "$1"
        jq -sc "$losses" "$2"
        return 1
    }
}

# differ_losses A B: two runs have different training losses.
differ_losses() {
    [[ $(field train .loss "$1") != "$(field train .loss "$2")" ]]
}

# click_log ROWS: prints a log in Criteo's layout, whose label depends on the first category.
click_log() {
    awk -v rows="$1" 'BEGIN { srand(rows); for (r = 0; r < rows; r++) {
        first = int(rand() * 10); printf "%d", rand() < (first < 5 ? 0.1 : 0.8)
        for (i = 0; i < 13; i++) printf "\t%s", rand() < 0.2 ? "" : int(rand() * 50) - 2
        printf "\t%08x", first
        for (i = 1; i < 26; i++) printf "\t%s", rand() < 0.1 ? "" : sprintf("%08x", int(rand() * 3 * i))
        print "" } }'
}
