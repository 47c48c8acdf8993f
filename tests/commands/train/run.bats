#!/usr/bin/env bats
# as-run on one rank: its options, schedules, reports and files.
# shellcheck disable=SC2016 # the dollars are jq's
load ../helpers
load ../training

@test "defaults come from the model, then from the general ones, and the first record has them all" {
    exits 0 as-run --model dlrm --dry-run
    holds '.[0] | .source == "synthetic" and (.options | .batch_size == 4 and .lr == 1e-4 and
        .train_iters == 10000 and .mode == "pretrain" and .seed == 1234 and .zero_stage == 0 and
        .lr_decay_style == "linear" and .lr_decay_ratio == 0.1 and .warmup == 0.01 and .dim == 16 and
        .weight_decay == 0.01 and .clip_grad == 0.1 and .betas == "0.9,0.999" and .log_interval == 50 and
        .save_interval == 5000 and .profiling == -1 and .distributed_backend == "gloo" and
        .wandb_project_name == "default_project" and has("save"))' out
    exits 0 as-run --model ncf --dry-run --zero-stage 2
    has err "the global batch of 1048576 is reduced to"
    holds '.[0] | .precision == "fp32" and .global_batch_size == .data.samples and .iterations == 30 and
        (.options | .lr == 0.0045 and .betas == "0.25,0.5" and .factors == 64 and .dropout == 0.5 and
        .layers == "256,256,128,64" and .weight_decay == 0 and .lr_decay_style == "constant")' out
    holds '.[0] | .parameters == (.data.users + .data.items) * 192 + 107073' out
}

@test "an epoch counts accumulation, and NCF drops its last incomplete batch" {
    exits 0 as-run --model dlrm -e=3 -b 7 --gradient-accumulation-steps 3 --dry-run
    holds '.[0] | .iterations == (3 * .data.samples / 21 | ceil) and .options.eval_interval == (.data.samples / 21 | ceil)' out
    exits 0 as-run --model ncf -e 3 -b 7000 --grads-accumulated 2 --dry-run
    holds '.[0] | .iterations == 3 * (.data.samples / 14000 | floor)' out
    fails 2 "50 does not divide into 3 micro-batches" as-run --model dlrm --global-batch-size 50 --grads_accumulated 3
}

@test "NCF's default batch is global, but for each rank under --weak_scaling" {
    awk 'BEGIN { for (i = 0; i < 450000; i++) print i % 999 "\t" i * 7 % 1013 "\t3\t" i }' >u.data
    as-run --model ncf --data u.data --describe | plan_as table_wise 2 >plan
    for options in "--seed 1" "--weak_scaling" "-b 10"; do
        # shellcheck disable=SC2086
        as-run --model ncf --data u.data --plan plan --dry-run $options >>runs
    done
    [[ $(field start .global_batch_size runs) == "[1048576,2097152,20]" ]]
}

@test "conflicting options are refused, and unused ones cause a warning" {
    fails 2 "--model is required" as-run
    fails 2 "give --train-iters or --epochs, not both" "${NCF[@]}" --train-iters 1 -e 1
    fails 2 "give --fp16 or --bf16" "${NCF[@]}" --fp16 --bf16
    fails 2 "--gradient-accumulation-steps or --grads_accumulated" "${NCF[@]}" --grads_accumulated 2 --gradient-accumulation-steps 2
    fails 2 "--batch-size or --global-batch-size" "${NCF[@]}" -b 2 --global-batch-size 2
    fails 2 "--seed is 0" "${NCF[@]}" --seed 0
    fails 2 "--warmup is 1.5" "${NCF[@]}" --warmup 1.5
    fails 2 "--betas is \"0.9,1\"" "${DLRM[@]}" --betas 0.9,1
    fails 2 "must be even" as-run --model ncf --layers 15,4
    fails 2 "--backend cpu cannot be used with" "${NCF[@]}" --backend cpu --distributed-backend nccl
    fails 1 "no GPU can be used" "${NCF[@]}" --distributed-backend nccl
    fails 2 "mpirun" env WORLD_SIZE=2 RANK=0 "${NCF[@]}"
    echo keep >ratings
    fails 2 "would overwrite an input" "${NCF[@]}" --data ratings --out ratings
    fails 2 "give --fp16 or --bf16" "${NCF[@]}" --fp16 --bf16 --out ratings
    [[ $(cat ratings) == keep ]]
    rm ratings
    exits 0 "${NCF[@]}" --describe --out ratings
    holds 'length == 1 and (.[0].tables | length == 4)' ratings

    exits 0 "${NCF[@]}" --dry-run --optimizer sgd --checkpoint-num-layers 2 --no-save-rng --force-train \
        --lr-decay-ratio 0.5 --wandb-project-name p --local_rank 1
    for unused in betas checkpoint-num-layers no-save-rng force-train lr-decay-ratio wandb-project-name; do
        has err "--$unused has no effect"
    done
    has err "--local_rank has no effect on the CPU"
    for option in '--factors 4' --weak_scaling '--valid-data absent' --no-header; do
        ignores "$option" "${DLRM[@]}" --describe
    done
    ignores '--dim 4' "${NCF[@]}" --describe
    exits 0 "${NCF[@]}" --dry-run --dim 4 --columns a
    holds '.[0].options | .dim == null and .columns == null' out
}

# rates STYLE OPTION...: the learning rate x 1e9 at five of 10,000 steps, with a peak of 1e-4.
rates() {
    as-run --model dlrm --plan plan --bottom-mlp 1 --top-mlp 1 -b 1 --log-interval 1 --lr-decay-style "$@" 2>/dev/null |
        grep '"event":"train"' | sed -n '1p; 100p; 101p; 5000p; 10000p' | jq -sc 'map(.lr * 1e9 | round)'
}

@test "the learning rate schedules give their reference values" {
    echo '{"tables":[{"rows":10,"dim":1,"pooling_factor":1}]}' | plan_as table_wise 1 >plan
    [[ $(rates linear) == "[1000,100000,99990,51000,1000]" ]]
    [[ $(rates cosine) == "[1000,100000,100000,56413,10022]" ]]
    [[ $(rates exponential) == "[1000,100000,99977,32359,10233]" ]]
    [[ $(rates constant --warmup 0) == "[100000,100000,100000,100000,100000]" ]]
    [[ $(rates linear --lr-decay-iters 1000) == "[10000,91000,90900,0,0]" ]]
    [[ $(rates cosine --lr-decay-iters 1000 --lr-decay-ratio 0) == "[10000,98015,97971,0,0]" ]]
    [[ $(rates constant --warmup 0 --mode finetune) == "[5000,5000,100000,100000,100000]" ]]
}

@test "the loss scale halves on overflow, pauses the schedule, and doubles after 200 good steps" {
    exits 0 "${DLRM[@]}" --fp16 -b 1 --train-iters 400 --lr 1e-5 --warmup 1
    holds 'map(select(.event == "train")) | . as $all | ([65536] + map(.loss_scale)) as $scales |
        any(.skipped == 1) and (to_entries | any(.value.loss_scale > $scales[.key])) and
        (to_entries | all(.key as $i | .value | .loss_scale / $scales[$i] ==
            (if .skipped == 1 then 0.5 elif $i >= 199 and ($all[$i - 199:$i] | all(.loss_scale == $scales[$i] and .skipped == 0))
             then 2 else 1 end) and
            (.lr * 4e7 | round) == 1 + ($all[:$i] | map(1 - .skipped) | add // 0)))' out
    exits 0 "${DLRM[@]}" --bf16 --train-iters 2
    holds 'all(has("loss_scale") | not)' out
}

@test "a loss that is not finite skips the update, and says so" {
    exits 0 "${DLRM[@]}" --optimizer sgd --lr 1e30 --warmup 0 --clip-grad 0 --train-iters 4
    has err "the loss is not finite"
    holds '.[-1].iteration == 4 and (map(select(.event == "train")) | .[-1] | .loss == null and .skipped == 1)' out
}

@test "16 bits halve the shards and the activations" {
    for precision in --seed=1 --fp16 --bf16; do
        as-run --model dlrm -b 1024 --dry-run $precision >>memory
    done
    holds '.[0] | .[0] as $whole | .[1:] | all(.table_weights / $whole.table_weights < 0.51 and
        .activations / $whole.activations < 0.51 and .weights / $whole.weights < 0.51)' <(field memory .predicted.bytes memory)
}

@test "a dry run counts what reading the data takes" {
    awk 'BEGIN { for (i = 0; i < 900000; i++) print (i < 100 ? 0 : i) "\t" i "\t3\t" i }' >u.data
    "${NCF[@]}" --data u.data -b 64 --dry-run >dry
    "${NCF[@]}" --data u.data -b 64 --train-iters 1 >real
    [[ -z ${AS_SANITIZED:-} ]] || skip "the sanitizers keep what is freed"
    holds '.[1].predicted.bytes.reading > 1e7' dry
    holds '.[0][0] / .[1][0] - 1 | fabs < 0.1' \
        <(field memory .predicted.total_bytes dry) <(field memory .measured.peak_bytes real)
}

@test "the seed, and each optimizer setting, changes the run" {
    "${DLRM[@]}" --train-iters 4 -b 16 >plain
    "${DLRM[@]}" --train-iters 4 -b 16 >again
    same_losses plain again 0
    for option in --seed=7 --table-lr=0 --weight-decay=5 --betas=0.5,0.9 --eps=0.01 --clip-grad=0 --dropout=0.5; do
        "${DLRM[@]}" --train-iters 4 -b 16 $option >changed
        differ_losses plain changed
    done
    "${DLRM[@]}" --train-iters 4 -b 16 --log-interval 3 >coarse
    holds '(.[0][:3] | add / 3) - .[1][0] | fabs < 1e-12' <(field train .loss plain) <(field train .loss coarse)
    [[ $(field train .iteration coarse) == "[3,4]" ]]
    exits 0 "${DLRM[@]}" --train-iters 0
    holds '.[-1] | .iteration == 0 and .loss > 0 and .auc > 0' out
}

@test "--wandb keeps every scalar with no Python, and first checks the project's name" {
    exits 0 env PATH="$BUILD/bin" "${NCF[@]}" --train-iters 3 -b 8 --wandb --wandb-project-name "$(printf 'é%.0s' {1..128})"
    scalars=(runs/*/wandb/start-*.jsonl)
    has err "wandb sync \"\$(python3 '$(realpath runs/*/wandb/convert.py)')\""
    cmp runs/*/wandb/convert.py "$TOP/lib/train/wandb_convert.py"
    holds '.[0].name == .[1].name and .[0].options == .[1].options' <(head -qn 1 out "${scalars[@]}")
    holds 'map(.step) == [null, 1, 2, 3, 3, null] and .[-1].exit_code == 0' "${scalars[@]}"
    [[ $(jq -sc 'map(.scalars["Train/train_loss"] | values)' "${scalars[@]}") == "$(field train .loss out)" ]]

    rm -r runs
    for project in team/ads "$(printf 'x%.0s' {1..129})"; do
        fails 2 "at most 128 characters, and none of" "${NCF[@]}" --wandb --wandb-project-name "$project"
    done
    [[ ! -e runs ]]
}

@test "a run leaves its options, events and trace under the summary folder" {
    exits 0 "${NCF[@]}" --train-iters 5 -b 8 --summary-dir "my logs" --save-args --profiling 3 --wandb
    name=$(head -n 1 out | jq -r .name)
    has "my logs/runs/$name.txt" "zero_stage=0"
    [[ $(wc -l <"my logs/runs/$name.txt") == "$(head -n 1 out | jq '.options | length')" ]]
    grep -qa Train/train_loss "my logs/runs/$name"/events.out.tfevents.*
    has err "wandb sync"
    holds '.[0].traceEvents | map(select(.ph == "X").name) == ([3, 4] |
        map("data", "forward", "loss_and_metrics", "backward", "optimizer", "iteration\(.)"))' \
        "my logs/runs/$name/trace-3-rank0.json"
    holds 'map(select(.event == "train").measured) | all(.ms_per_iteration - (.phases_ms | add) | fabs < 0.001)' out
    as-report --format html out >page.html

    use_emulated_gpus
    exits 0 env AS_SHIM_TRACE=1 "${DLRM[@]}" --train-iters 2 --profiling 1 --summary-dir ""
    has err iteration1
    has err loss_and_metrics
    [[ $(<err) != *iteration0* ]]
    [ -d runs ]
}

@test "NCF beats popularity on synthetic ratings, and DLRM learns synthetic clicks" {
    exits 0 as-run --model ncf --factors 16 --layers 64,32,16 --dropout 0 --lr 0.005 --betas 0.9,0.999 -b 1024 -e 3
    holds '.[-1].best_hr10 > .[0].data.popularity_hr10 + 0.4 and (map(select(.event == "eval")) | length == 3)' out
    exits 0 "${DLRM[@]}" -b 256 --train-iters 200
    holds '.[-1].auc > 0.8' out
}

@test "NCF reaches HR@10 0.64 on MovieTweetings" {
    need_shared datasets/movietweetings
    exits 0 as-run --model ncf --data "$SHARED/datasets/movietweetings/ratings.dat.gz" --factors 16 \
        --layers 64,32,16 --dropout 0 --lr 0.002 --betas 0.9,0.999 -b 1024 -e 4
    holds '.[-1].best_hr10 >= 0.64' out
}

@test "a closed pipe ends a run quietly, and a full disk is a failure" {
    "${NCF[@]}" -b 8 --backend cpu 2>err | head -n 3 >out
    [[ $(cat err) == "as-run: with no --data, the samples are synthetic" ]]
    fails 1 "No space left on device" "${NCF[@]}" -b 8 --out /dev/full
}
