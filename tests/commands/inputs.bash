# Each function prints a small input file in a third-party format.

# npy HEADER: starts a .npy file, on standard output.
npy() {
    printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' "$1"
}

# gradient SEED: 60 x 200 bytes of noise, read as small fp16 numbers, of which some are zero.
gradient() {
    npy "{'descr': '<f2', 'fortran_order': False, 'shape': (60, 200), }"
    printf '%b' "$(awk -v seed="$1" 'BEGIN { srand(seed); for (i = 0; i < 12000; i++)
        if (rand() < 0.4) printf "\\x00\\x00"; else printf "\\x%02x\\x%02x", rand() * 256, int(rand() * 16) + 32 + (rand() < 0.5) * 128 }')"
}

# ids TYPE SHAPE [True]: a .npy file of the integers on standard input, as <i4 or <i8. True means that
# they are in Fortran order.
ids() {
    npy "{'descr': '$1', 'fortran_order': ${3:-False}, 'shape': ($2), }"
    printf '%b' "$(awk -v bytes="${1: -1}" '{ for (i = 1; i <= NF; i++) for (b = 0; b < bytes; b++) {
        byte = ($i % 256 + 256) % 256; printf "\\x%02x", byte; $i = sprintf("%.0f", ($i - byte) / 256) } }')"
}

# layer NAME DESCRIPTION FORWARD BACKWARD ACTIVATIONS PARAMETERS
layer() {
    echo "$1 -- $2 -- forward_compute_time=$3, backward_compute_time=$4, activation_size=$5, parameter_size=$6"
}

# A PipeDream graph, in which node4's output is unused.
pipedream() {
    layer node3 "Linear(in_features=8, out_features=2)" 0.0025 0.004 10.000 2000.000
    layer node1 Input 0.000 0.000 100.0 0.000
    layer node2 "LSTM(8 -- 8)" 1.500 3.000 "[40.0; 5.0; 5.0]" 1000.000
    layer node4 "__getitem__(1)" 0.000 0.000 5.0 0.000
    printf '\tnode1 -- node2\n\tnode2 -- node4\n\tnode2 -- node3'
}

partitioning() {
    echo '{"maxFPGAs":2,"nodes":[
        {"id":7,"name":"a","fpgaLatency":0.25,"size":500.0,"isBackwardNode":0,"colorClass":1},
        {"id":3,"name":"b","fpgaLatency":0,"size":60.0,"isBackwardNode":false,"colorClass":2},
        {"id":9,"name":"a","fpgaLatency":1,"size":70.0,"isBackwardNode":1,"colorClass":1},
        {"id":4,"fpgaLatency":2,"size":0}],
      "edges":[{"sourceId":7,"destId":3,"cost":1,"size":20.0},{"sourceId":7,"destId":4,"cost":1,"size":20.0},
        {"sourceId":3,"destId":9,"cost":1,"size":30.0}]}'
}
