#!/usr/bin/env bats
# Checkpoints, and the three modes.
load ../helpers
load ../training

# continues WHOLE REST [TOLERANCE]: REST has the same losses as the end of WHOLE.
continues() {
    jq -c --argjson from "$(head -n 1 "$2" | jq .iteration)" 'select(.iteration > $from)' "$1" >ending
    same_losses ending "$2" "${3:-0}"
}

@test "a resumed run is exact, in every precision and with every optimizer" {
    for options in "" "--fp16 -b 1" "--bf16 --optimizer rowwise_adagrad" "--optimizer sgd --lr-decay-style cosine" \
        "--optimizer adagrad"; do
        for model in DLRM NCF; do
            declare -n command=$model
            echo "$model $options"
            rm -rf saved
            read -ra run <<<"${command[*]} --train-iters 20 -b 32 --dropout 0.2 --log-interval 3 --eval-interval 6 $options"
            "${run[@]}" >whole
            "${run[@]}" --save saved --save-interval 7 --exit-interval 9 >first
            holds '.[-1] | .iteration == 9 and .reason == "exit_interval"' first
            [[ $(cat saved/*/latest) == 9 ]]
            echo 7 >"$(echo saved/*)/latest"
            "${run[@]}" --load saved/* >rest
            continues whole rest
            [[ $(field end 'del(.name, .measured)' whole) == "$(field end 'del(.name, .measured)' rest)" ]]
        done
    done
}

@test "a resumed run restores its options, keeps its name, and appends to --out" {
    "${NCF[@]}" --train-iters 12 -b 32 --lr-decay-style linear --seed 5 >whole
    "${NCF[@]}" --train-iters 12 -b 32 --lr-decay-style linear --seed 5 --experiment-name try \
        --save saved --save-interval 5 --exit-interval 5 --out log
    [[ $(ls saved) =~ ^try(-[0-9]{2}){4}$ ]]
    exits 0 as-run --load saved/*/ --save saved --out log
    [ ! -s out ]
    holds 'map(.name) | unique | length == 1' log
    [[ $(field train .loss whole) == "$(field train .loss log)" ]]
    [[ $(cd saved/* && echo *) == "10 12 5 latest model_config.json" ]]
    exits 0 as-run --load saved/* --save saved
    holds 'map(.event) == ["start", "eval", "memory", "end"]' out
    [[ $(field end .loss out) == "$(field end .loss whole)" ]]
}

@test "a checkpoint loads under other ranks, another plan and another stage" {
    need_mpi
    run=("${DLRM[@]}" --train-iters 12 --global-batch-size 48 --dropout 0.1 --save saved --save-interval 3)
    for optimizer in adam adagrad rowwise_adagrad; do
        varied_task | plan_as table_wise 1 >plan
        "${run[@]}" --optimizer $optimizer --plan plan --save whole.saved >whole
        rm -rf saved
        [[ $optimizer == rowwise_adagrad ]] && first=row_wise || first=mixed
        varied_task | plan_as "$first" 4 >plan
        exits 0 ranks 4 "${run[@]}" --optimizer $optimizer --plan plan --zero-stage 3 --exit-interval 3
        plan_as table_row_wise 2 <saved/*/model_config.json >plan
        exits 0 ranks 2 as-run --load saved/* --save saved --plan plan --zero-stage 1 --exit-interval 6
        exits 0 ranks 3 as-run --load saved/* --zero-stage 2
        holds '.[0].iteration == 6' out
        continues whole out 2e-6
    done
    varied_task | jq -c '.tables[1].rows = 42' | plan_as table_wise 1 >plan
    fails 1 "plan: table 1 (b) is 42 x 12" as-run --load saved/* --plan plan
}

@test "a run killed at any moment resumes to the same losses" {
    run=("${NCF[@]}" --train-iters 300 -b 64 --eval-interval 0)
    "${run[@]}" >whole
    "${run[@]}" --save saved --save-interval 1 --exit-interval 1 >/dev/null
    for lines in 2 3 4 5 6 7 8 9 10 11; do
        mkfifo pipe
        "${run[@]}" --load saved/* --save saved --save-interval 1 >pipe 3>&- &
        exec 4<pipe
        for ((i = 0; i < lines; i++)); do read -r <&4; done
        kill -KILL $!
        wait $! || true
        exec 4<&-
        rm pipe
    done
    "${run[@]}" --load saved/* --no-save >rest
    holds '.[0].iteration > 10' rest
    continues whole rest
}

@test "an interrupted run saves before it ends" {
    mkfifo pipe
    "${NCF[@]}" -e 1000 -b 64 --save saved >pipe 3>&- &
    { read -r && read -r && kill -TERM $! && cat; } <pipe >out
    wait $! || [[ $? == 143 ]]
    holds ".[-1] | .reason == \"interrupted\" and .iteration == $(cat saved/*/latest)" out
}

@test "the RNG and the data loader can each be restarted" {
    run=("${NCF[@]}" --train-iters 10 -b 64)
    "${run[@]}" --save saved --save-interval 4 --exit-interval 4 >/dev/null
    "${run[@]}" --save bare --save-interval 4 --exit-interval 4 --no-save-rng >/dev/null
    "${run[@]}" --load saved/* --no-save >exact
    "${run[@]}" --load saved/* --no-save --no-load-rng >reseeded
    differ_losses exact reseeded
    exits 0 "${run[@]}" --load bare/*
    has err "saved with --no-save-rng"
    same_losses reseeded out 0

    "${run[@]}" --save-batches first >/dev/null
    "${run[@]}" --load saved/* --no-save --no-resume-dataloader --save-batches again >/dev/null
    cmp first/1-0-0.safetensors again/5-0-0.safetensors
    "${run[@]}" --load saved/* --mode finetune --resume-dataloader --save-batches tuned >/dev/null
    cmp first/5-0-0.safetensors tuned/1-0-0.safetensors
}

@test "finetune loads only the weights and starts at a low learning rate; inference only evaluates" {
    "${DLRM[@]}" --train-iters 30 -b 64 --dropout 0.5 --save saved >trained
    exits 0 as-run --mode inference --load saved/*
    holds 'map(.event) == ["start", "eval", "memory", "end"] and
        (.[2].predicted.bytes | .moments + .gradients + .table_state == 0)' out
    [[ $(field end '[.auc, .valid_loss]' out) == "$(field end '[.auc, .valid_loss]' trained)" ]]
    exits 0 as-run --model dlrm --mode inference --load_checkpoint_path saved/*/30
    [[ $(field end .auc out) == "$(field end .auc trained)" ]]

    exits 0 as-run --mode finetune --load saved/* --experiment-name tuned --train-iters 102 \
        --lr-decay-iters 10000 --log-interval 1
    holds '.[0] | .iteration == 0 and (.name | startswith("tuned-")) and .resumed == false' out
    holds '.[0] | [.[0], .[4], .[99], .[100]] | map(. * 1e9 | round) == [1000, 5000, 5000, 99990]' <(field train .lr out)
    fails 2 "--mode inference needs weights" as-run --model ncf --mode inference
    fails 1 "holds a dlrm model, not ncf" as-run --model ncf --load saved/*
}

@test "a finetune resumes within its first 100 steps, and logs to the same folder" {
    "${DLRM[@]}" --train-iters 2 --save base >/dev/null
    tune=(as-run --mode finetune --load base/* --lr 0.01 --train-iters 12 --log-interval 1)
    "${tune[@]}" >whole
    "${tune[@]}" --save saved --save-interval 5 --exit-interval 5 --summary-dir logs --wandb >/dev/null
    (cd base && as-run --load ../saved/*) >rest
    continues whole rest
    starts=(logs/runs/*/events.* logs/runs/*/wandb/start-*.jsonl)
    [[ ${#starts[@]} == 4 && ! -e base/runs ]]
}

@test "a run stops at its last epoch, whatever the batch that it resumes with" {
    for model in DLRM NCF; do
        declare -n command=$model
        rm -rf saved
        "${command[@]}" -e 2 -b 30000 --save saved --save-interval 4 --exit-interval 4 >/dev/null
        for batch in 7000 60000; do
            exits 0 as-run --load saved/* --no-save -b $batch
            has err "the global batch was 30000 and is now $batch"
            holds '.[-1].epoch >= 2 and .[-1].epoch < 2 + .[0].global_batch_size / .[0].data.samples * 1.3' out
        done
    done
}

@test "missing tensors need --force-train, and unexpected ones only warn" {
    as-run --model ncf --train-iters 1 -b 8 --layers 16,8 --save short >/dev/null
    deeper=(as-run --model ncf --train-iters 2 -b 8 --layers "16,8,8")
    fails 1 "lacks mlp.1.weight, mlp.1.bias; --force-train" "${deeper[@]}" --load short/*
    fails 1 "lacks mlp.1.weight" "${deeper[@]}" --load short/* --mode inference --force-train
    exits 0 "${deeper[@]}" --load short/* --force-train --save long
    has err "initializing missing tensors randomly: mlp.1.weight"
    exits 0 as-run --load long/* --layers 16,8 --mode finetune --train-iters 1 -b 8
    has err "loaded tensors that the model does not have: mlp.1.bias, mlp.1.weight"
    fails 1 "mlp.0.weight is 8 x 16 in the file, but 4 x 16 in this model" as-run --load short/* --layers 16,4
}

@test "a damaged checkpoint is named, and no run takes another's folder" {
    for _ in 1 2 3; do "${NCF[@]}" --train-iters 2 -b 8 --save saved >/dev/null; done
    runs=(saved/*)
    [[ ${#runs[@]} == 3 && $(ls saved) == "$(ls runs)" ]]
    fails 1 "saved has no file named latest" as-run --load saved
    fails 1 "nowhere is not a folder" as-run --load nowhere

    printf '\xef\xbb\xbf2\r\n' >"${runs[0]}/latest"
    exits 0 as-run --load "${runs[0]}"
    mv "${runs[0]}/2" "${runs[0]}/release"
    fails 1 "2/state.json: No such file" as-run --load "${runs[0]}"
    echo release >"${runs[0]}/latest"
    exits 0 as-run --load "${runs[0]}"
    sed -i 's/"format":1/"format":9/' "${runs[0]}/release/state.json"
    fails 1 "format 9" as-run --load "${runs[0]}"

    overwrite "${runs[1]}/2/rank_00.safetensors" final.bias '\x00\x00\xc0\x7f'
    fails 1 "final.bias is not finite" as-run --load "${runs[1]}"
    truncate -s 20000 "${runs[2]}/2/rank_00.safetensors"
    fails 1 "cut short" as-run --load "${runs[2]}"
    echo text >notes.pth
    fails 1 "notes.pth is neither" "${NCF[@]}" --load_checkpoint_path notes.pth
}

@test "a save that fails leaves the last checkpoint intact" {
    "${NCF[@]}" --train-iters 6 -b 8 --save saved --save-interval 2 --exit-interval 2 >/dev/null
    fails 1 "File too large" bash -c 'ulimit -f 100; exec "$@"' - as-run --load saved/* --save saved
    [[ $(cd saved/* && echo * "$(cat latest)") == "2 latest model_config.json 2" ]]
    exits 0 as-run --load saved/*
    touch file
    fails 1 "file exists and is not a folder" "${NCF[@]}" --save file
    [ ! -s out ]
}

@test "inference maps another log's values as training did" {
    click_log 1500 >train.tsv
    click_log 400 >test.tsv
    "${DLRM[@]}" --data train.tsv --valid-data test.tsv -e 2 -b 32 --save saved >trained
    cd saved
    click_log 30 >other.tsv
    exits 0 as-run --mode inference --load MyModel* --data other.tsv --valid-data ../test.tsv
    [[ $(field end .auc out) == "$(field end .auc ../trained)" ]]
    holds '.[-1].auc > 0.7' out
}
