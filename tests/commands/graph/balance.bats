#!/usr/bin/env bats
# as-place's balancers, and the command that measures their rounds.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers

# chain COUNT: ops that each keep 1000 bytes.
chain() {
    jq -cn --argjson n "$1" '{kind: "graph", name: "chain",
        ops: [range($n) | {name: "op\(.)", time_us: 10, outputs: [8], persistent_bytes: 1000}],
        edges: [range(1; $n) | [. - 1, .]]}'
}

# Stands for real training, in which the first ten ops turn out to keep 4000 bytes and the rest 100.
trainer() {
    cat >train <<'END'
#!/bin/sh
echo training >&2
tee -a asked | jq -c '.placement as $p | {step_us: 77, peak_bytes: [range($p.ndevices) as $d |
    [$p.devices | to_entries[] | select(.value == $d) | if .key < 10 then 4000 else 100 end] | add // 0]}'
END
    chmod +x train
}

@test "each balancer logs its rounds, and returns the one that as-simulate confirms" {
    chain 40 | as-place --alg w_tf,w_clu,w_inc,pesto_clu -m 15000B --var_threshold 0.05 | as-simulate >placed
    holds 'map(.placement | [.alg, .grouper, .method, .peaks_from, .rounds[0].experiment]) == [
        ["w_tf", "tf", "m_sct", "simulated", "scratch_group_op_num_wainscot"],
        ["w_clu", "coplace", "m_sct", "simulated", "scratch_group_op_num_wainscot"],
        ["w_inc", "coplace", "m_sct", "simulated", "baechi"],
        ["pesto_clu", "tf", "m_sct", "simulated", "scratch_group_op_num_pesto"]]' placed
    holds 'all(.measured == null and .simulated.fits and
        (.placement | .rounds[.best_round] | [.step_us, .peak_bytes]) == (.simulated | [.step_us, .peak_bytes]))' placed
}

@test "a placement follows the measured peaks, not the simulated ones" {
    trainer
    chain 40 >graph
    as-place -d 2 --balancer w_tf graph >simulated
    holds '.[0].placement.devices | index(1) == 19' simulated

    # The simulator puts device 1 over this limit, and the trainer does not.
    exits 0 as-place -d 2 -m 25000B --balancer w_tf --measure-with ./train graph
    has err training
    holds '.[0].placement | .peaks_from == "measured" and .stopped == "balanced" and (.devices | index(1) == 5)' out
    holds '.[0].measured == {command: "./train", step_us: 77, peak_bytes: [20000, 23000]}' out
    holds '.[0].placement.rounds | length == '"$(wc -l <asked)" out
    holds 'all(.name == "chain" and .placement.alg == "w_tf" and .placement.capacity_bytes == [25000, 25000])' asked

    fails 1 "device 1 was measured at" as-place -d 2 -m 22000B --balancer w_tf --measure-with ./train graph
    holds '.[0] | .error.code == "no_fit" and .measured == null and .placement == null' out
}

@test "--balance_limit is the number of rounds, and w_inc's start is one of them" {
    trainer
    chain 40 | as-place -d 2 --balancer w_inc --placement_method m_etf --grouper tf --balance_limit 2 \
        --var_threshold 0 --measure-with ./train >placed 2>err
    holds '.[0].placement | .method == "m_etf" and .stopped == "limit" and
        (.rounds | map(.experiment)) == ["baechi", "baechi_two_levels"]' placed
}

@test "as-simulate's answers are taken, and stay simulated" {
    chain 41 >graph
    as-place --balancer w_tf --var_threshold 0 graph >inside
    as-place --balancer w_tf --var_threshold 0 --measure-with as-simulate graph >outside
    holds 'map(del(.placement.seconds)) | .[0] == .[1] and .[1].placement.peaks_from == "simulated"' inside outside
}

@test "a command that fails, or answers wrongly, fails the record" {
    chain 8 >graph
    measured_by() { as-place -d 2 --balancer w_tf --measure-with "$1" graph; }
    fails 1 "round 0: --measure-with: it exited with status 3" measured_by 'exit 3'
    fails 1 "its answer" measured_by 'echo hello'
    fails 1 "peak_bytes has 1 item" measured_by 'echo "{\"peak_bytes\":[1]}"'
    fails 1 "ran out of memory" measured_by 'echo "{\"out_of_memory\":true}"'
    holds '.[0].error.code == "no_fit"' out
}

@test "a command reads its own input, and its pipelines end quietly" {
    { chain 3000 && chain 8; } >graphs
    exits 0 as-place -d 2 --balancer w_tf --measure-with 'yes "{\"peak_bytes\":[5,5]}" | head -1' <graphs
    holds 'map(.measured.peak_bytes) == [[5, 5], [5, 5]] and all(.measured | has("step_us") | not)' out
    [[ ! -s err ]]
}

@test "devices with unequal limits get shares in proportion" {
    chain 40 | as-place -d 2 -m 33000B,11000B --balancer w_tf --var_threshold 0.02 >placed
    holds '.[0].placement | .stopped == "balanced" and (.devices | index(1) == 30)' placed
}

@test "backward ops follow, count in the peaks, and are left out of Pesto-Clu's units" {
    echo '{"kind":"graph","name":"g","ops":[{"name":"db","time_us":1,"group":"b","backward":true,"persistent_bytes":500},
        {"name":"a","time_us":1,"group":"a"},{"name":"b","time_us":1,"group":"b"},{"name":"c","time_us":1,"group":"a"}],
        "edges":[["b","a"],["a","c"],["c","db"]]}' | as-place -d 2 --is_pesto --balance_limit 1 --pesto_dir units >placed
    holds '.[0].placement | .devices == [0, 1, 0, 1] and .rounds[0].peak_bytes == [500, 0]' placed
    diff - units/*.csv <<'END'
op_nums,op_ids,colocation_group
1,"{2}",0
2,"{1, 3}",1
END
}
