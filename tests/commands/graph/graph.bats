#!/usr/bin/env bats
# as-graph: profiles, splits, records and the built-in models.
load ../helpers
load ../inputs

one_device() {
    jq -c '.placement = {ndevices: 1, devices: [.ops[] | 0]}' | as-simulate
}

@test "a PipeDream profile gives its forward pass" {
    mkdir net
    pipedream >net/graph.txt
    exits 0 as-graph --forward-only net/graph.txt
    [ ! -s err ]
    holds '.[0] | .kind == "graph" and .name == "net" and .source == "pipedream" and .costs == "profiled" and
        [.ops[] | [.name, .time_us, .outputs[], .persistent_bytes]] ==
            [["node3", 3, 10, 2000], ["node1", 1, 100, null], ["node2", 1500, 50, 1000], ["node4", 1, 5, null]] and
        [.edges[] | [.from, .to]] == [[1, 2], [2, 3], [2, 0]]' out
    as-graph --only_forward -i net/graph.txt | cmp - out
}

@test "its backward pass holds gradients, optimizer state and activations" {
    pipedream >p
    as-graph p | one_device >out
    # At node3's backward op: all outputs, and the gradient of node2's.
    holds '.[0] | [.ops[] | select(.backward) | [.name, .group, .time_us, .outputs]] ==
            [["node3.backward", "node3", 4, [50]], ["node2.backward", "node2", 3000, []]] and
        .simulated.step_us == 4509 and .simulated.peak_bytes == [4 * 3000 + 165 + 50]' out
    for pair in sgd:0 momentum:1 adagrad:1 adam:2 adadelta:2 ftrl:2 rmsprop:2; do
        as-graph p --optimizer "${pair%:*}" >out
        holds "[.[0].ops[].persistent_bytes] | add == 3000 * (2 + ${pair#*:})" out
    done
}

@test "a profile may be gzipped, piped, and saved by an editor" {
    pipedream | as-graph - >expected
    pipedream | gzip | as-graph - | cmp - expected
    { printf '\xef\xbb\xbf\n'; pipedream | expand | sed 's/$/ \r/'; } | as-graph - | cmp - expected
    pipedream | sed '/=/s/$/ -- stage_id=1/' | iconv -t UTF-16 | as-graph - | cmp - expected
    partitioning | as-graph - >expected
    partitioning | jq . | gzip | as-graph - | cmp - expected
}

@test "a broken PipeDream profile is named with its line" {
    broken() {
        pipedream | sed "$1" >p
        fails 1 "$2" as-graph p
        [ ! -s out ]
    }
    broken 's/=1.500/=-1.5/' "p:3: node2: forward_compute_time is -1.5; it must be at least 0"
    broken 's/=1.500/=1,5/' "p:3: node2: \"5\" is not KEY=VALUE"
    broken 's/5.0]/nan]/' "p:3: node2: activation_size is \"nan\""
    broken '1s/, parameter.*//' "p:1: node3: parameter_size is missing"
    broken '4s/node4/node1/' "p:4: node1 is already defined on line 2"
    broken 's/node4/n\xe9/' "p:4: the node's name is not UTF-8"
    broken '7s/node3/node9/' "p:7: the edge from node2 to node9: no node is named node9"
    broken '5s/node1/node3/' "p: the graph has a cycle, through node"
    broken '7s/ --.*//' "p:7: \"node2\" is neither a node nor an edge; is the file cut short?"
    broken '5,7d' "p has 4 nodes but no edge"
    broken '1s/.*/digraph {/' "p:1: this is neither JSON nor PipeDream's"
    broken d "p has no nodes"
    pipedream | gzip | head -c 100 >p.gz
    fails 1 p.gz as-graph p.gz
}

@test "what would mislead gets a warning" {
    pipedream | sed '2s/0.000/9/' >p
    fails 0 "p: 86% of the time is in the Input node" as-graph p
    pipedream | sed 7d >p
    fails 0 "no edge touches 1 node, such as node3" as-graph p
    partitioning | jq 'del(.edges[2]) | .nodes[0].supportedOnFpga = 0' >d
    fails 0 "d: no edge joins the forward and the backward pass" as-graph d
    has err "supportedOnFpga is false for 1 node,"
    fails 0 "--optimizer has no effect" as-graph p --forward-only --optimizer sgd
    fails 0 "nothing arrived on standard input" as-graph --forward-only < <(true)
}

@test "a dnn-partitioning graph keeps its sizes, classes and passes" {
    partitioning >small.json
    exits 0 as-graph small.json
    [ ! -s err ]
    holds '.[0] | .name == "small" and .source == "dnn-partitioning" and all(.ops[]; .outputs_persist) and
        [.ops[] | [.name, .time_us, .outputs, .persistent_bytes, .group, .backward]] ==
            [["a", 250, [20], 500, "color1", null], ["b", 1, [30], 60, "color2", null],
             ["a#9", 1000, [], 70, "color1", true], ["#4", 2000, [], null, null, null]]' out
    as-graph small.json --forward-only >out
    holds '[.[0].ops[].name] == ["a", "b", "#4"]' out
    partitioning | jq '.edges[1].size = 8' | as-graph - >out
    holds '.[0] | .ops[0].outputs == [8, 20] and [.edges[].outputs] == [[1], [0], null]' out
}

@test "a broken dnn-partitioning graph is named with its node or edge" {
    broken() {
        partitioning | jq "$1" >d
        fails 1 "$2" as-graph d
        holds '.[0] | .error.stage == "graph" and .ops == null and .nodes == null' out
    }
    broken '.nodes[1].fpgaLatency = -2' "d:1: node 3, b: fpgaLatency is -2; it must be at least 0"
    broken 'del(.nodes[3].size)' 'node 4: "size" is missing'
    broken '.nodes[2].id = 7' "nodes[0] and nodes[2] both have the id 7"
    broken '.nodes[0].isBackwardNode = 2' "node 7, a: isBackwardNode is a number; it must be true or false"
    broken '.edges[2].destId = 5' "edges[2]: destId is 5, but no node has that id"
    broken '.edges[2].destId = 7' "the graph has a cycle, through"
    broken '.nodes = [] | .edges = []' "the graph has no ops"
    partitioning | head -c 200 >d
    fails 1 "d:1: the input ends in the middle of a record" as-graph d
}

@test "a split becomes a placement, and the nodes that it leaves out follow their class" {
    partitioning >d
    echo '{"cpus":[{"nodes":[]}],"fpgas":[{"nodes":[3]},{"nodes":[7]},{"nodes":[4]}]}' >split.json
    as-graph d --placement split.json | as-simulate >out
    holds '.[0] | (.placement | [.alg, .label, .ndevices, .devices]) == ["expert", "expert", 3, [1, 0, 1, 2]] and
        .simulated.transfers == 3' out
    as-graph d --placement split.json --forward-only >out
    holds '.[0].placement.devices == [1, 0, 2]' out
    broken() {
        jq "$1" split.json >s
        fails 1 "$2" as-graph d --placement s
    }
    broken '.fpgas[2].nodes = []' "s: it has no device for #4"
    broken '.fpgas[2].nodes += [8]' "s: fpgas[2]: the graph has no node 8"
    broken '.fpgas[2].nodes += [3]' "node 3 is in fpgas[0] too"
    broken '.fpgas[2].nodes += [9]' "a#9 has the colorClass of a, which is in fpgas[1]"
    broken '.cpus[0].nodes = [4]' "it puts nodes on a CPU"
    fails 1 "give it to --placement" as-graph split.json
}

@test "the published splits serve the inference and the training graphs" {
    need_shared graphs/dnn-partitioning
    from=$SHARED/graphs/dnn-partitioning
    for model in bert24 gnmt inceptionv3 resnet50; do
        for kind in inference training; do
            as-graph "$from/throughput-inputs/LayerGraphs/${model}_$kind.json" \
                --placement "$from/human-experts/${model}_inference_expert.json" 2>/dev/null
        done
    done | as-simulate >out
    holds 'length == 8 and all(.simulated.peak_bytes | length == 6 and min > 0)' out
}

@test "a record is checked and passed on" {
    pipedream | as-graph - | one_device | jq -c '.note = "mine"' >record
    as-graph record | cmp - record
    as-graph record --forward-only >out
    holds '.[0] | .note == "mine" and (.ops | length) == 4 and .placement == null and .simulated == null' out
    { jq -c '.edges += [[0, 1]]' record; tiny; cat record; } >records
    fails 1 "records:1: the graph has a cycle" as-graph records
    has err "records:2: this is not a graph"
    holds 'map(.error.stage) == ["graph", "graph", null]' out
}

@test "the default model is GNMT v2, with estimated costs" {
    as-graph </dev/null | one_device >out
    holds '.[0] | .name == "gnmt_v2" and .costs == "estimated" and .batch_size == 128 and .optimizer == "adam" and
        .shape == {max_seq_length: 40, vocab_size: 30000, num_layers: 4, rnn_units: 512, rnn_unit_type: "lstm",
            encoder_type: "gnmt", residual: true} and
        .parameters == 70740480 and (.simulated.peak_bytes[0] | . > 3.6e9 and . < 4.4e9)' out
    as-graph --model_name transformer >out
    holds '.[0] | .name == "transformer_big" and .parameters == 210804736' out
}

@test "every option of a model changes its graph" {
    small=(--max_seq_length=3 --num_layers=4)
    for option in --residual --no-residual --batch_size=2 --vocab_size=9 --max_seq_length=2 --num_layers=2 \
        --rnn_units=8 --rnn_unit_type=gru --encoder_type={bi,uni} --disable_nmt_colocation --optimizer=sgd \
        --tflops=1 --memory-bandwidth=9 --launch-us=0 --only_forward --model_name={gnmt,nmt,attention_nmt,transformer}; do
        as-graph "${small[@]}" "$option"
    done >out
    for option in --transformer_type={base,tiny} --vocab_size=9 --num_layers=1; do
        as-graph "${small[@]}" --model_name transformer "$option"
    done >>out
    holds 'length == 24 and (map([.ops, .edges]) | unique | length) == 24' out
    as-graph "${small[@]}" | as-graph --forward-only - | jq -S . >dropped
    as-graph "${small[@]}" --forward-only | jq -S . | cmp - dropped
}

@test "a model may have 100,000 ops, and one beyond the limits is refused" {
    as-graph --num_layers 16 --max_seq_length 400 >out
    (($(grep -o '"time_us"' out | wc -l) > 100000))
    fails 1 "lower --num-layers or --max-seq-length" as-graph --max_seq_length 1e9
    fails 1 "a graph may have 1000000" as-graph --model_name transformer --num_layers 1e9
    fails 1 "would need more than 1 PiB" as-graph --batch_size 1e9 --vocab_size 1e9 --rnn_units 1e9
}

@test "an invalid option is wrong usage, and one that does not apply gets a warning" {
    pipedream >p
    partitioning >d
    as-graph d >record
    fails 2 "as-graph-torch" as-graph --model_name inception_v3
    fails 2 "keras_nmt is not built in" as-graph --model_name keras_nmt
    fails 2 "gnmt_v2" as-graph --model_name gmnt_v2
    ignores '--rnn-units 8' as-graph --model_name transformer --num_layers 1
    ignores --disable-nmt-colocation as-graph --model_name transformer --num_layers 1
    ignores '--transformer-type tiny' as-graph --max_seq_length 2
    fails 2 "needs an even number" as-graph --encoder_type bi --num_layers 3
    fails 2 "GNMT's encoder has at least 2" as-graph --num_layers 1
    fails 2 "not both" as-graph --residual --no-residual
    ignores '--batch-size 8' as-graph p
    ignores '--optimizer sgd' as-graph d
    for source in p record --max_seq_length=2; do
        ignores '--placement split.json' as-graph "$source"
    done
}

@test "with no file, data on standard input is read, unless a model is named" {
    as-graph --model-name nmt --num-layers 2 --max-seq-length 2 --forward-only >small
    as-graph <small >out
    cmp small out
    { sleep 1.2 && cat small; } | as-graph | cmp - small
    as-graph --model-name transformer --num-layers 1 <small >out
    holds '.[0].name | startswith("transformer")' out
}
