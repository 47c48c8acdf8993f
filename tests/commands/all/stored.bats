#!/usr/bin/env bats
# Files that an earlier release wrote must keep their meaning. The expected numbers are that
# release's results.
load ../helpers
load ../training

STORED=$DATA/stored

# near EXPECTED ACTUAL: two JSON arrays of numbers, equal to one part in a thousand.
near() {
    holds '(map(length) | .[0] == .[1]) and
        (transpose | all((.[0] - .[1] | fabs) <= (.[0] | fabs) / 1000))' <(echo "$1") <(echo "$2") || {
        echo "$2 is not $1"
        return 1
    }
}

# column NAME FILE: of the CSV report on a file of stored records, with commas between the rows.
column() {
    as-report --format csv "$STORED/records/$2" | sed 's/"[^"]*"//g' |
        awk -F, -v name="$1" 'NR == 1 { while ($++at != name && at <= NF); next } { print $at }' | paste -sd,
}

@test "a data folder gives its tasks, its ids and its vocabulary" {
    as-select "$STORED/folder/test.txt" >tasks
    holds '.[0] | .batch_size == 40 and (.tables | map([.name, .rows, .dim, .pooling_factor])) ==
        [["item", 8, 4, 2], ["user", 6, 4, 1]]' tasks
    as-plan --alg size_greedy -d 1 tasks >plan
    as-measure --rounds 2 plan >out
    holds '.[0].measured.indices == "trace"' out
    as-import "$STORED/folder/trace.safetensors" --out-dir again
    holds '(map(.tables | map([.pooling_factor, .bins])) | .[0] == .[1]) and
        .[0].trace_fingerprint == .[1].trace_fingerprint' {again,"$STORED/folder"}/table_configs.json

    dlrm=("${DLRM[@]}" --data "$STORED/clicks.csv" --columns "user,item" --dense-columns age
        --label-column label --train-iters 2)
    "${dlrm[@]}" --plan plan >stored
    holds '.[0].data.mapping | contains("stored/folder/")' stored
}

@test "a folder from before plain forms gives its values their rows" {
    printf '%s\n' '{"batch_size":4,"tables":[{"name":"few","rows":6,"dim":2},{"name":"many","rows":6,"dim":2}]}' |
        jq -c --arg dir "$STORED/spellings" '.data_dir = $dir' | as-plan --alg size_greedy -d 1 >plan
    "${DLRM[@]}" --data "$STORED/spellings.csv" --plan plan --train-iters 4 >out
    near '[0.777491, 0.770295, 0.573723, 0.950468]' "$(field train .loss out)"
}

@test "records of each kind are read" {
    [[ $(column max_ms plans.jsonl) == 0.016711 ]]
    [[ $(column relative_volume reduce.jsonl) == 0.00539062 ]]
    [[ $(column loss run.jsonl) == 0.360559,0.889934 ]]
    [[ $(column mean_episode_return train.jsonl) == 0.924101,0.88684 ]]
    [[ $(column simulated_step_us graph.jsonl) == 3020 ]]
    as-export --format torchrec --optimizer sgd "$STORED/records/plans.jsonl" >out
    holds '.[0].tables | map_values(.ranks) == {item: [0], user: [1]}' out
    as-measure --rounds 2 --data-dir "$STORED/folder" "$STORED/records/plans.jsonl" >out
    holds '.[0].measured | .indices == "trace" and (.latencies_ms | length) == 2' out
    as-simulate "$STORED/records/graph.jsonl" >out
    holds '.[0].simulated | .step_us == 3020 and .peak_bytes == [1800, 1500]' out
    fails 1 "table 0 (item) needs 64 B" as-report "$STORED/records/failed.jsonl"
    as-plan --alg size_greedy -d 2 "$STORED/records/failed.jsonl" >out
    holds '.[0] | .error == null and .plan.allocation == [0, 1]' out
}

@test "measured links are a topology" {
    as-plan --alg size_greedy --topology "$STORED/links.json" "$STORED/twelve.jsonl" >out
    holds '.[0].plan | .ndevices == 2 and .topology.intra == {bytes_per_second: 56668959, latency_us: 16.7} and
        .topology.ids.intra.bytes_per_second == 42151972' out
}

@test "both cost models give the same predictions" {
    as-plan --alg size_greedy -d 3 "$STORED/twelve.jsonl" >plan
    predict() {
        as-costmodel predict --cost-model "$STORED/cost_$1.safetensors" plan | jq -c .predicted.latencies_ms
    }
    near '[0.003402, 0.003545, 0.003544]' "$(predict rates)"
    near '[0.004211, 0.003129, 0.003169]' "$(predict autoshard)"
}

@test "a policy gives the same plan, and its training resumes" {
    mkdir -p logs/autoshard
    gunzip <"$STORED/policy.safetensors.gz" >logs/autoshard/model.safetensors
    as-plan --alg autoshard -d 3 "$STORED/twelve.jsonl" >out
    holds '.[0].plan.allocation == [2, 1, 1, 2, 0, 0, 2, 1, 0, 0, 1, 1]' out
    cp "$STORED/cost_rates.safetensors" rates.safetensors
    as-train --resume --total-steps 48 "$STORED/twelve.jsonl" >out
    near '[12.2225, 12.9957]' "$(field update .total_loss out)"
}

@test "checkpoints of both models resume with the same losses" {
    resume() { # MODEL DATA
        as-run --load "$STORED/$1" --data "$STORED/$2" --save saved --exit-interval 4 >out
        jq -sc 'map(select(.event == "train").loss, select(.event == "end").valid_loss)' out
    }
    near '[1.04446, 0.549878, 0.549730]' "$(resume dlrm clicks.csv)"
    near '[0.755578, 0.692738, 0.537553]' "$(resume ncf ratings.tsv)"
}

@test "a run resumes beside its log for Weights & Biases, and leaves that as it is" {
    mkdir -p runs/ncf
    cp -r "$STORED/wandb" runs/ncf
    as-run --load "$STORED/ncf" --data "$STORED/ratings.tsv" --save saved --wandb >out
    diff -r {"$STORED",runs/ncf}/wandb/offline-run-0001
    holds '.[0].resumed and .[1].step == 3' runs/ncf/wandb/start-*.jsonl
}

@test "messages of every codec decode, and so does a file of tensors" {
    # How many values are not zero, and their sum with each multiplied by its position.
    while read -r name expected; do
        as-reduce --decode "$STORED/messages/$name" --out back.npy
        near "$expected" "$(od -An -v -tf4 -w4 -j128 back.npy |
            awk '$1 != 0 { n++; sum += NR * $1 } END { printf "[%d, %.0f]", n, sum }')"
    done <<'END'
plain       [192, 132547]
randomk     [192, -124844]
bloom_p0    [210, 65993]
bloom_p1    [192, 128500]
bloom_p2    [192, 132547]
bloom_qsgd  [192, 64514]
rle         [192, 132547]
huffman     [192, 132547]
delta_gzip  [192, 132547]
polyfit     [192, 132571]
polyfit_cpu [192, 132571]
dexp        [192, 132522]
sketchml    [192, 347323]
auto        [192, 131172]
END
    as-reduce -c "{}" "$STORED/tensors.safetensors" --out back.npy >out
    holds '.[0].tensor == "w"' out
    [[ $(od -An -tf4 -j128 back.npy | xargs) == "1 -2" ]]
}
