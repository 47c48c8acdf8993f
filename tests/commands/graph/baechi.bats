#!/usr/bin/env bats
# as-place with Baechi's methods, groupers and fusion, on graphs that can be worked by hand.
load ../helpers

METHODS=m_topo,m_topo_nonuniform,m_etf,m_etf_reserve,m_sct,m_sct_reserve

# graph 'OP...' 'FROM-TO...' [JQ]: each op takes 10 us and has one empty output.
graph() {
    jq -cn --arg ops "$1" --arg edges "$2" '{ops: [$ops | split(" ")[] | {name: ., time_us: 10, outputs: [0]}],
        edges: [$edges | split(" ")[] | split("-")]} | '"${3:-.}" >graph
}

# chain COUNT [JQ]: ops that each keep 100 bytes and pass on 10.
chain() {
    jq -cn --argjson n "$1" '{edges: [range(1; $n) | [. - 1, .]],
        ops: [range($n) | {name: "op\(.)", time_us: 10, outputs: [10], persistent_bytes: 100}]} | '"${2:-.}" >graph
}

# gives 'MEMBER...' EXPECTED OPTION...: those members of each placement, where a transfer takes 100 us.
gives() {
    local members=$1 expected=$2
    shift 2
    exits 0 as-place --comm_cost_coeffs 0,100 "$@" graph
    holds "map(.placement | .${members// /, .}) == [$expected]" out
}

@test "m_topo fills each device to an even share and one op more, or to its limit" {
    chain 8 # the quota is 880 / 4 + 110
    gives devices '[0,0,0,1,1,1,2,2]' --alg m_topo
    gives devices '[0,0,1,1,2,2,3,3]' --alg m_topo -m 250B
    gives devices '[0,0,0,0,0,0,0,0]' --alg m_topo_nonuniform
    gives devices '[0,1,1,1,1,1,1,2]' --alg m_topo_nonuniform -m 150B,650B,900B
}

@test "m_topo places a group that is larger than its quota" {
    chain 12 '.ops[range(6)].group = "g"' # the quota becomes 1320 / 4 + 660
    gives devices '[0,0,0,0,0,0,0,0,0,1,1,1]' --alg m_topo
}

@test "m_etf starts each op where it can start first" {
    graph 'in a b out' 'in-a in-b a-out b-out' '.ops[1, 2].time_us = 3000'
    gives devices '[0,0,1,1]' --alg m_etf
    gives devices '[1,1,0,0]' --alg m_etf --speeds 1,2
    gives devices '[0,0,0,0]' --alg m_etf --comm_cost_factor 50
    # Each edge pays for half of its transfer.
    gives lp_objective_us 3120 --alg m_sct
}

@test "m_sct keeps a device for the favourite child" {
    graph 'in short long' 'in-short in-long' '.ops[1].time_us = 500 | .ops[2].time_us = 3000'
    gives 'devices lp_objective_us' '[0,0,1], null, [0,1,0], 3010, [0,1,0], 3010' --alg m_etf,m_sct,m_sct_reserve
    # With a threshold that both edges meet, the later one wins.
    graph 'in short long' 'in-long in-short' '.ops[1].time_us = 500 | .ops[2].time_us = 3000'
    gives devices '[0,1,0]' --alg m_sct
    gives devices '[0,0,1]' --alg m_sct --sct_threshold 1
}

@test "a reserve keeps other ops out of the memory that a group will need" {
    graph 'a b c' 'a-b b-c' '.ops[0, 2].group = "g" | .ops[1, 2].temp_bytes = 600'
    gives devices '[0,0,0], [0,0,0], [0,1,0], [0,1,0]' --alg m_etf,m_sct,m_etf_reserve,m_sct_reserve -m 1000B
}

@test "a method that overshoots runs again with a smaller budget" {
    graph 'a b c' 'a-b b-c' '.ops[0, 2].group = "g" | .ops[1].persistent_bytes = 600 | .ops[2].temp_bytes = 600'
    gives devices '[0,1,0], [0,1,0]' --alg m_etf,m_sct -m 1000B
}

@test "received copies take memory, except under Baechi's simulator" {
    graph 'a b' 'a-b' '.ops[].persistent_bytes = 600 | .ops[0].outputs = [300]'
    gives devices '[0,2]' --alg m_etf -m 900B,700B,900B
    gives devices '[0,1]' --alg m_etf -m 900B,700B,900B --simulator baechi
}

@test "tf joins labels that meet on an op, and coplace an op to its only successor" {
    graph 'in a b out end' 'in-a in-b a-out b-out out-end' \
        '.ops[1, 2].time_us = 3000 | .ops[1].group = "g" | .ops[2].group = "h" | .ops[3].group = ["g", "h"]'
    gives 'grouper groups devices' '"tf", 3, [0,0,0,0,0]' --alg m_etf
    graph 'in a b out end' 'in-a in-b a-out b-out out-end' '.ops[1, 2].time_us = 3000'
    gives 'groups placed_nodes devices' '2, 5, [0,0,0,0,0]' --alg m_etf --grouper coplace
    # Fused, the two branches run in turn, and the one edge left goes unpaid.
    gives 'groups placed_nodes lp_objective_us' '2, 2, 6030' --alg m_sct --grouper coplace --placer_type fusion
}

@test "coplace keeps a group within a device, and says when it leaves too few" {
    chain 8
    gives groups 1 --alg m_etf --grouper coplace
    has err "leaves only 1 for 4 devices"
    gives 'groups devices' '4, [0,0,1,1,2,2,3,3]' --alg m_etf --grouper coplace -m 250B
    [ ! -s err ]
    # Three groups of 3, 3 and 2 ops do not pack into these.
    gives 'groups devices' '8, [0,0,0,1,1,2,2,3]' --alg m_etf --grouper coplace -m 350B,250B,250B,150B
    has err "m_etf fits only with coplace's groups limited to"
}

@test "fusion and colocation join the ops of a group unless that makes a cycle" {
    nodes() {
        gives placed_nodes "$1" --alg m_etf --placer_type fusion
        gives placed_nodes "$2" --alg m_etf --placer_type fusion --fusion_check_disjoint_paths
        gives placed_nodes "$3" --alg m_etf --placer_type colocation
    }
    graph 'a b c d' 'a-c a-d b-c b-d' '.ops[0, 2].group = "g"'
    nodes 4 3 3
    graph 'a b c d' 'a-c a-d b-c b-d' '.ops[0, 1].group = "g"'
    nodes 4 4 3
    graph 'a b c' 'a-b b-c a-c' '.ops[0, 2].group = "g"'
    nodes 3 3 3
}

@test "fused nodes break ties as their ops would" {
    # v comes before u among the ops, but would come after it in an order of the nodes.
    graph 'p0 p1 p2 q u v' 'p0-p1 p1-p2 p2-u q-u q-v p0-v' '.ops[0, 1, 2].group = "p"'
    gives 'placed_nodes devices' '4, [0,0,0,1,1,0]' --alg m_etf --placer_type fusion -d 2 --comm_cost_factor 0.001
}

@test "an op with no edge is placed, and --only_forward lets backward ops follow" {
    graph 'a b alone' 'a-b'
    gives 'devices' '[0,0,1]' --alg m_etf
    graph 'a b back' 'a-b a-back' '.ops[1, 2].time_us = 3000 | .ops[2].backward = true'
    gives 'placed_nodes devices' '3, [0,0,1]' --alg m_etf
    gives 'placed_nodes devices' '2, [0,0,0]' --alg m_etf --only_forward
}

@test "every method keeps the limits of a small GNMT, with every grouping" {
    as-graph --num_layers 2 --max_seq_length 2 >graph
    for options in tf:default tf:colocation coplace:fusion; do
        as-place --alg $METHODS -m 500M --grouper "${options%:*}" --placer_type "${options#*:}" graph
    done | as-simulate >out
    holds 'length == 18 and all(.simulated.peak_bytes | max <= 500 * 1048576 and add > 1e9)' out
}

@test "every method names what does not fit" {
    chain 4 '.ops[1, 2, 3].group = "g"'
    exits 1 as-place --alg $METHODS -m 250B graph
    holds 'length == 6 and all(.error | .code == "no_fit" and
        (.message | contains("the colocation group of op1, op2 and op3 needs at least 320 B, which is 70 B over")))' out
    chain 3
    exits 1 as-place --alg $METHODS -d 2 -m 200B graph
    holds 'length == 6 and all(.placement == null and (.error | .code == "no_fit" and
        (.message | test("m_[a-z_]+ gave up: device [01] needs 220 B at op op[12].*20 B over its limit of 200 B"))))' out
}
