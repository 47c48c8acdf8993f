#!/usr/bin/env bats
# Tests as-reduce, and gradient compression in as-run.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../inputs
load ../training

GATHER="'communicator': 'allgather'"
TOPK="'compressor': 'topk', 'memory': 'residual', $GATHER"
NONZERO="'compressor': 'threshold', 'memory': 'none', $GATHER, 'threshold': 0.0"
BLOOM="'deepreduce':'index', 'index':'bloom'"
# The eleven configurations of DeepReduce's launch script.
PUBLISHED=(
    "{$TOPK, 'compress_ratio': 0.01, $BLOOM, 'micro-benchmark':True}"
    "{'compressor': 'none', 'memory': 'none', 'communicator': 'allreduce'}"
    "{$NONZERO}"
    "{$NONZERO, $BLOOM}"
    "{$NONZERO, 'deepreduce':'value', 'value':'polyfit'}"
    "{$NONZERO, 'deepreduce':'value', 'value':'qsgd', 'buckets_num':128, 'quantum_num': 32}"
    "{$NONZERO, 'deepreduce':'both'}"
    "{$NONZERO, $BLOOM, 'policy':'p0', 'fpr':0.01}"
    "{$NONZERO, 'deepreduce':'both', 'index':'bloom', 'policy':'random', 'fpr':0.01, 'value':'qsgd'}"
    "{'compressor': 'SKCompressCPU','num_quantiles':128, 'sparsifier': 'threshold', 'threshold': 0.0, 'memory': 'none', $GATHER}"
    "{$TOPK, 'compress_ratio': 0.1, $BLOOM}"
)

# floats FILE: prints the values of a .npy file that as-reduce wrote, as a JSON array.
floats() {
    od -An -v -tf4 -w4 -j128 "$1" | sed -E 's/-?nan/"nan"/; s/(-?inf)/"\1"/' | jq -sc .
}

@test "the published configurations run, and the encoded file alone restores what was sent" {
    gradient 1 >g.npy
    as-reduce -c "{}" g.npy --out whole.npy >/dev/null
    for config in "${PUBLISHED[@]}" "{$TOPK, 'deepreduce': 'auto'}" "{'compressor': 'randomk'}" "{'memory': 'residual'}"; do
        echo "$config"
        exits 0 as-reduce --grace_config "$config" g.npy --encoded message --out mean.npy
        holds ".[0] | .elements == 12000 and .bytes == $(stat -c %s message) and .relative_volume == .bytes / 48000" out
        as-reduce --decode message --out back.npy
        cmp mean.npy back.npy
        has back.npy "'shape': (60, 200)"
        holds '(.[:2] | transpose | map(.[0] - .[1] | . * .) | add) / (.[0] | map(. * .) | add) - .[2].relative_error * .[2].relative_error |
            fabs < 1e-5' <(floats whole.npy) <(floats back.npy) out
    done
}

@test "on the real gradients, delta and auto meet their sizes" {
    need_shared oracle/deepreduce
    for file in "$SHARED"/oracle/deepreduce/*.npy; do
        as-reduce -c "{$TOPK, 'compress_ratio': 0.01, 'deepreduce': 'index', 'index': 'delta'}" "$file" >>gaps
        as-reduce -c "{$TOPK, 'compress_ratio': 0.01, 'deepreduce': 'auto'}" "$file" >>auto
    done
    holds 'map(.kept) == [2152, 2697, 368] and all(.bits_per_index <= 6 and .kept_error == 0)' gaps
    holds 'length == 3 and all(.relative_volume <= 0.0025 and .kept_error <= 0.08 and .sent == .kept)' auto
    as-report gaps >report
    has report resnet20_conv
}

@test "arrays of any order, precision and size are read, and the rest refused" {
    { npy "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }" &&
        printf '%b\x00\x00' '\x3f\x80' '\x40\x80' '\x40\x00' '\x40\xa0' '\x40\x40' '\x40\xc0'; } | gzip >f.npy.gz
    as-reduce -c "{}" --out back.npy <f.npy.gz >/dev/null
    [[ $(floats back.npy) == "[1,2,3,4,5,6]" ]]
    { npy "{'descr': '<f8', 'fortran_order': False, 'shape': (), }" && printf '\0\0\0\0\0\0\x04\x40'; } >scalar.npy
    npy "{'descr': '<f4', 'fortran_order': False, 'shape': (0, 5), }" >empty.npy
    for setting in "scalar [2.5]" "empty []"; do
        as-reduce -c "{$TOPK, 'deepreduce': 'both'}" "${setting% *}.npy" --encoded message >/dev/null
        as-reduce --decode message --out back.npy
        [[ $(floats back.npy) == "${setting#* }" ]]
    done

    npy "{'descr': '<i8', 'fortran_order': False, 'shape': (1,), }" >ints.npy
    fails 1 "ints.npy: its type is <i8" as-reduce -c "{}" ints.npy
    gradient 1 >g.npy
    head -c 5000 g.npy >short.npy
    fails 1 "short.npy: the file is cut short" as-reduce -c "{}" short.npy
    fails 1 "is neither a .npy nor a safetensors" as-reduce -c "{}" message
    fails 2 "would be overwritten" as-reduce -c "{}" g.npy --encoded g.npy
    fails 2 "--encoded and --out are both same" as-reduce -c "{}" g.npy --encoded same --out same
    fails 2 "it must end in .npy or .safetensors" as-reduce --decode message --out -
    fails 2 "compres_ratio" as-reduce -c "{$TOPK, 'compres_ratio': 0.1}" g.npy
    fails 2 "allgather" as-reduce -c "{'compressor': 'topk'}" g.npy
    fails 0 "--grace_config has no effect" as-reduce -c "{}" --decode message --out x.npy
}

@test "tensors that are not floating-point are skipped" {
    header='{"mask":{"dtype":"BOOL","shape":[4],"data_offsets":[4,8]},"w":{"dtype":"F32","shape":[1,1,1,1,1],"data_offsets":[0,4]}}'
    printf '\x80\0\0\0\0\0\0\0%-128s\0\0\x80\x3f\1\0\1\0' "$header" >mixed
    exits 0 as-reduce -c "{}" mixed --out W.SAFETENSORS
    has err "skipping mask"
    holds 'map(.shape) == [[1, 1, 1, 1, 1]]' out
}

@test "NaN and infinity are kept, and arrive unchanged" {
    gradient 1 >g.npy
    printf '\x00\x7e\x00\xfc' | dd of=g.npy bs=1 seek=1128 conv=notrunc status=none
    for config in "$TOPK, 'deepreduce': 'auto'" "$NONZERO, 'deepreduce': 'both'"; do
        as-reduce -c "{$config}" g.npy --out back.npy >out
        holds '.[0][500:502] == ["nan", "-inf"] and (.[0] | map(strings) | length == 2) and .[1].relative_error == null' <(floats back.npy) out
    done
}

@test "a safetensors file gives a record for each tensor, and a damaged message is refused" {
    "${NCF[@]}" --train-iters 0 --optimizer sgd --save saved >/dev/null
    exits 0 as-reduce -c "{$NONZERO, 'deepreduce': 'index', 'index': 'rle'}" saved/*/0/*.safetensors --encoded message --out sent.safetensors
    holds "length == 10 and (map(.bytes) | add) == $(stat -c %s message) and any(.tensor == \"mlp.0.weight\" and .shape == [8, 16])" out
    mv out records
    fails 2 "must end in .safetensors" as-reduce --decode message --out back.npy
    as-reduce --decode message --out back.safetensors
    cmp sent.safetensors back.safetensors

    head -c "$(jq -s '.[0].bytes' records)" message >short
    fails 1 "cut short" as-reduce --decode short --out x.safetensors
    head -c -1 message >short
    fails 1 "cut short" as-reduce --decode short --out x.safetensors
    printf '\xff\x00\xff' | dd of=message bs=1 seek=3000 conv=notrunc status=none
    fails 1 "checksum" as-reduce --decode message --out x.safetensors
    printf '\x02' | dd of=message bs=1 seek=2 conv=notrunc status=none
    fails 1 "frame version 2 is newer" as-reduce --decode message --out x.safetensors
    [ ! -e x.safetensors ]
}

@test "ranks get the mean of what each sent, by every communicator and on GPUs" {
    need_mpi
    for rank in 0 1 2; do gradient $rank >g$rank.npy; done
    for config in "$TOPK, 'compress_ratio': 0.05, $BLOOM, 'policy': 'p0'" "$NONZERO, 'deepreduce': 'auto'" \
        "'compressor': 'topk', 'communicator': 'broadcast'" "'compressor': 'randomk'" "'memory': 'residual'"; do
        exits 0 ranks 3 as-reduce -c "{$config}" 'g{rank}.npy' -r 1 --encoded 'm{rank}' --out mean.npy
        holds 'length == 1 and (.[0].measured | .ranks == 3 and .dense_ms > 0 and .break_even_bytes_per_second >= 0)' out
        for rank in 0 1 2; do as-reduce --decode m$rank --out s$rank.npy; done
        holds 'transpose | length == 12000 and all((.[:3] | add / 3) - .[3] | fabs < 1e-7)' \
            <(floats s0.npy) <(floats s1.npy) <(floats s2.npy) <(floats mean.npy)
        (use_emulated_gpus && exits 0 ranks 3 as-reduce -c "{$config}" 'g{rank}.npy' -r 1 --out gpu.npy)
        holds '.[0].simulated.backend == "cuda"' out
        holds 'transpose | all(.[0] - .[1] | fabs < 1e-7)' <(floats mean.npy) <(floats gpu.npy)
    done
    npy "{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }" >g2.npy
    fails 1 "rank 2 has different names or shapes" ranks 3 as-reduce -c "{}" 'g{rank}.npy'
    fails 2 "g1.npy would be overwritten" ranks 2 as-reduce -c "{}" 'g{rank}.npy' --encoded g1.npy
}

@test "lossless configurations train as the dense run does" {
    need_mpi
    short=(--train-iters 6 --global-batch-size 600 --log_volume)
    "${NCF[@]}" "${short[@]}" >dense
    holds 'map(select(.event == "volume")) | length == 6 and all(.relative_volume == 1)' dense
    for setting in "0 {$NONZERO, 'deepreduce': 'index', 'index': 'rle'}" "1 {$NONZERO, $BLOOM, 'policy': 'p0'}" \
        "0 {'communicator': 'broadcast', 'deepreduce': 'value', 'value': 'gzip'}" "2 {}"; do
        exits 0 ranks 3 "${NCF[@]}" "${short[@]}" --zero-stage "${setting%% *}" --grace_config "${setting#* }"
        same_losses dense out
    done
    varied_task | plan_as mixed 2 >plan
    exits 0 ranks 2 "${DLRM[@]}" "${short[@]}" --plan plan
    mv out dense
    use_emulated_gpus
    exits 0 ranks 2 "${DLRM[@]}" "${short[@]}" --plan plan --grace_config "{$NONZERO}"
    same_losses dense out
    fails 2 "--grace_config cannot be used with --zero-stage 2" "${NCF[@]}" --zero-stage 2 --grace_config "{$TOPK}"
}

@test "the published configurations train, and the volume, time and codec logs are consistent" {
    for config in "${PUBLISHED[@]}"; do
        exits 0 "${NCF[@]}" --train-iters 3 -b 256 --grace_config "$config"
        holds '.[-1].loss < 0.8 and .[-1].relative_volume > 0 and .[0].compression.label != ""' out
    done
    exits 0 "${NCF[@]}" --train-iters 3 -b 256 --grace_config "${PUBLISHED[0]}" --log_volume --log_time --extra_wandb_tags a,b
    holds '.[0].parameters as $n | map(select(.event == "volume")) | length == 3 and .[0].dense_bytes == 4 * $n and
        (.[-1].mean_relative_volume - (map(.bytes / .dense_bytes) | add / 3) | fabs < 1e-12)' out
    holds 'map(select(.event == "time").measured) | length == 3 and
        all(.coding_s > 0 and .exchange_s >= .coding_s and (.step_s - .exchange_s - .computation_s | fabs < 1e-8))' out
    holds 'map(select(.event == "codec")) | length == 12 and all(.elements > 1000 and .index_volume < .value_volume)' out
    as-report out >report
    has report "bloom"
}

@test "residuals are part of a checkpoint" {
    need_mpi
    for precision in --seed=3 --fp16; do
        rm -rf saved
        run=("${NCF[@]}" --train-iters 9 --global-batch-size 128 "$precision"
            --grace_config "{$TOPK, 'compress_ratio': 0.02, 'deepreduce': 'both', 'policy': 'p2', 'value': 'qsgd'}")
        ranks 2 "${run[@]}" --save saved --save-interval 4 >whole
        echo 4 >"$(echo saved/*)/latest"
        ranks 2 as-run --load saved/* "$precision" >rest
        [[ $(field train .loss whole | jq -c '.[4:]') == "$(field train .loss rest)" ]]
        [[ $(field end .relative_volume whole) == "$(field end .relative_volume rest)" ]]
    done
    echo 4 >"$(echo saved/*)/latest"
    exits 0 as-run --load saved/* --fp16 --no-save
    exits 0 as-run --load saved/* --fp16 --grace_config "{$NONZERO}"
    has err "dropping the checkpoint's residuals"
}

@test "an overflow sends nothing, and does not corrupt the residuals" {
    exits 0 "${DLRM[@]}" --fp16 -b 1 --train-iters 13 --exit-interval 1 --save saved --grace_config "{$TOPK}"
    sed -i 's/"loss_scale":[0-9]*/"loss_scale":4194304/' saved/*/1/state.json
    exits 0 as-run --load saved/* --fp16 --log_volume
    holds '(map(select(.event == "train").skipped) | add) as $skipped | $skipped > 0 and
        (map(select(.event == "volume")) | length) == 12 - $skipped and .[-1].loss > 0' out
    exits 0 as-run --load saved/* --fp16 --train-iters 14
}

@test "on 4 ranks, top-10% with Bloom P0 and with auto match the dense run's hit rate" {
    need_mpi
    [[ -z ${AS_SANITIZED:-} ]] || skip "it is long, and other tests run the same code"
    run=(as-run --model ncf --factors 16 --layers "64,32,16" --dropout 0 --lr 0.005 --betas "0.9,0.999" --global-batch-size 2048 -e 6)
    ranks 4 "${run[@]}" >runs.jsonl
    for codec in "$BLOOM, 'policy': 'p0'" "'deepreduce': 'auto'"; do
        ranks 4 "${run[@]}" --grace_config "{$TOPK, 'compress_ratio': 0.1, $codec}" >>runs.jsonl
    done
    holds 'map(select(.event == "end")) | .[0].best_hr10 as $dense | $dense > 0.8 and
        all(.best_hr10 > $dense - 0.02 and .identical_weights) and .[2].relative_volume < .[1].relative_volume / 3' runs.jsonl
}
