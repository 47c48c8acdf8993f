#!/usr/bin/env bats
# as-report on sharding plans. The latencies are made up, so that the correct results are known.
load ../helpers

# timed LABEL TASK SLOWEST [JQ]: a measured record. TASK is the table's row count, which identifies the task.
timed() {
    tiny "$2" | jq -c --arg name "$1" '.plan = {"label": $name, ndevices: 2, allocation: [0,1], seconds: 0.002} |
        .measured = {hardware: "H", group: '"$2"', latencies_ms: ['"$3"', 1], noise: 0.01} | '"${4:-.}"
}

@test "speed-ups pair tasks by content, with a t interval" {
    { timed mine 30 4 && timed mine 10 2 && timed mine 20 2 && timed mine 40 50 &&
        timed random 10 2 && timed random 20 4 && timed random 30 16; } >records
    as-report --format csv records >out
    # Ratios of 1, 2 and 4: their mean is 2, and exp(4.303 ln 2 / sqrt 3) is 5.596.
    has out "mine,2,,H,,4,4,0,14.5,0.3175,random,2,0.357412,11.1916,3,2,false"
    as-report records --baseline mine >out
    has out "2 devices with no memory limit, measured on H"
    grep -qE '^random +3 +0 +7\.33 +0\.27 +0\.50x +0\.09 to 2\.80 +2\.00$' out
    fails 2 "the records have only mine, random" as-report records --baseline best
}

@test "failures are counted against their algorithm" {
    { tiny 1e9 && tiny; } >tasks
    as-plan --alg random,size_greedy tasks | as-measure --rounds 2 >records || true
    echo 'not a record' >>records
    fails 1 "records:5: " as-report records
    grep -qE '^size_greedy +2 +1 ' out
    has out "size_greedy's speed-up covers the 1 task that it and the baseline both solved"
    has out "1 record failed before reaching any algorithm"
}

@test "each setting has its own section, and comparisons across groups are flagged" {
    { timed random 10 2 && timed a 10 1 '.measured.run = "other"' && timed a 10 9 '.measured.hardware = "G"' &&
        timed a 10 9 '.plan.capacity_bytes = [1e6, 1e6]'; } | as-report >out
    [ "$(grep -c '^2 devices' out)" = 3 ]
    has out "2.00x*"
    has out "* Not timed in one group"
}

@test "only measured times count as measured, and the sample is named" {
    as-select test.txt | as-plan --alg random | jq -c '.simulated = {latencies_ms: [range(8)]}' | as-report >out
    has out "8 devices of 7 GiB, not measured"
    has out "Tasks from the built-in synthetic sample"
    grep -qE '^random +10 +0 +- +- +- +- ' out
}

@test "a record that contradicts itself is refused" {
    timed a 10 2 '.measured.latencies_ms = [1]' >records
    fails 1 "records:1: measured: latencies_ms has 1 item; it must have 2" as-report records
    fails 1 "holds no records" as-report /dev/null
}

@test "the page is self-contained, has a bar for each device, and escapes names" {
    { timed '<script>=1,"' 10 2 && timed '=cmd' 10 3; } >records
    as-report --out page.html records
    [ "$(grep -o '<title>device' page.html | wc -l)" = 4 ]
    has page.html "<title>device 0: 3.00 ms</title>"
    has page.html "&#60;script&#62;"
    exits 1 grep -E '<script|src=|href=|url\(|@import' page.html
    as-report --out table.csv records
    has table.csv '"<script>=1,""",2,'
    has table.csv "'=cmd,2,"
}

@test "a report never overwrites its records" {
    timed a 10 2 >records
    fails 2 "would overwrite the records" as-report records --out ./records
    holds '.[0].plan.label == "a"' records
}

# distributed LABEL TASK COMPUTE STEP [JQ]: rank 0 computes for COMPUTE ms and rank 1 for 1; each
# communicates for 2.
distributed() {
    timed "$1" "$2" "$3" '.measured += {distributed: true, ranks: 2, hosts: 1, carrier: "mpi", shared_cores: false,
        step_ms: '"$4"', comm_ms: [2, 2], wait_ms: ['"$4 - $3 - 2, $4 - 3"']} | '"${5:-.}"
}

@test "distributed plans are a setting of their own, and are compared by the measured step" {
    { distributed random 10 4 12 && distributed mine 10 4 6 && distributed mine 10 4 9 '.measured.shared_cores = true' &&
        timed random 10 2; } >records
    exits 0 as-report records
    [ "$(grep -c '^2 devices' out)" = 3 ]
    [ "$(grep -c 'The ranks shared cores' out)" = 1 ]
    has out "measured on H, as distributed steps of 2 ranks on 1 host, connected by mpi"
    grep -qE '^mine +1 +0 +6.00 +2.00x ' out
    grep -qE '^mine +2.50 +2.00 +1.50 +4.00 +0.25$' out
    exits 0 as-report -f csv records
    grep -qE '^mine,2,,H,,1,1,0,4,0.25,random,2,.*,false,,,,,,true,1,mpi,false,6,2.5,2,1.5,,,,,$' out
    grep -qE '^random,.*,false,,,,,,false,,,,,,,,,,,,$' out
    head -1 records | as-report -o page.html
    [ "$(grep -o '<title>rank' page.html | wc -l)" = 6 ]
    has page.html '<title>waiting: 6.00 ms measured, 50% of the step; device 0</title>'
    has page.html 'y="0" width="8" height="75"><title>rank 1: 9.00 ms of waiting</title>'
}

@test "a distributed step has no modelled part, and is compared with a fitted cost model's prediction" {
    links=$(tiny | as-plan -d 2 --intra-bandwidth 1KB | jq -c .plan.topology)
    linked=".plan.topology = $links | .predicted = {model: \"cost\", step_ms: 11, comm_ms: [1, 1]}"
    { distributed a 10 4 10 "$linked" && distributed a 20 4 20 "$linked | .predicted.step_ms = 16" &&
        distributed a 30 4 90 "$linked | .predicted.model = \"built-in formula\""; } >records
    exits 0 as-report records
    grep -qE '^a +2 +13.5 +15.0 +-5.0% +-20.0%$' out
    as-report -f html records | grep -qF '<title>predicted: 16.0 ms</title>'
    exits 0 as-report --explain records
    has out "The measured step is 10.0 ms, with 2 ranks on 1 host, connected by mpi."
    has out "Device 0 is slowest: 4.00 ms of measured compute, where the mean is 2.50, plus 2.00 ms of measured comm"
    has out "It waits 4.00 ms, where the mean is 5.50 and the most is 7.00."
    [ "$(grep -c 'A fitted cost model predicted' out)" = 2 ]
    grep -qE '^communication +2.00 +20% +0 +- +measured$' out
    has out "The collectives were not timed separately."
    exits 1 grep modelled <(as-report records)
    distributed a 10 4 10 '.predicted = {model: "cost", step_ms: 4}' | as-report >out
    has out "predicted without communication"
}

@test "a distributed record that contradicts itself is refused" {
    refused() {
        distributed a 10 4 10 ".measured$1" >records
        fails 1 "records:1: measured: $2" as-report records
        fails 1 "records:1: measured: $2" as-report --explain records
    }
    refused '.ranks = 3' "ranks is 3, but the plan has 2 devices"
    refused '.hosts = 3' "hosts is 3"
    refused '.distributed = "yes"' "distributed is the string"
    refused '.step_ms = null' '"step_ms" is missing'
    refused '.comm_ms = [2]' "comm_ms has 1 item; it must have 2"
    refused '.wait_ms[1] = -1' "wait_ms: a time is -1"
    refused '.wait_ms[1] = 1' "rank 1's latency, comm_ms and wait_ms add up to 4, but step_ms is 10"
}

# linked [OPTION...]: table 0 is on device 1, and table 1 on device 0. A device sends half of each
# buffer, at 1,000 bytes a millisecond. Device 1's ids are 2,000 x 8 + 1,000 x 4 = 20,000 bytes, which
# take 10 ms. Device 0's outputs are 1,000 x 8 x 4 = 32,000 bytes, which take 16 ms each way.
linked() {
    echo '{"batch_size":1000,"tables":[{"name":"hot","rows":8192,"dim":4,"pooling_factor":2,"cost_ms":8},
        {"name":"wide","rows":65536,"dim":8,"pooling_factor":1,"cost_ms":3}]}' | jq -c "${EDIT:-.}" |
        as-plan -d 2 --pin 0=1,1=0 --intra-bandwidth 1MB --intra-latency 0 "$@"
}

@test "an explanation lists the phases in order, and the shards that dominate them" {
    linked >plan
    exits 0 as-report --explain plan
    has out "The predicted step is 50.0 ms, by the tables' cost_ms. Nothing was measured."
    diff - <(grep -A4 '^phase' out | tr -s ' ') <<'END'
phase ms share device buffer basis
ids all-to-all, table_wise 10.0 20% 1 19.53 KiB modelled
compute 8.00 16% 1 - predicted
forward all-to-all, table_wise 16.0 32% 0 31.25 KiB modelled
backward all-to-all, table_wise 16.0 32% 0 31.25 KiB modelled
END
    grep -A1 'Device 1 has the largest buffer of table_wise ids' out | grep -qF '100%  table 0 (hot)'
    grep -A1 'Device 0 has the largest buffer of table_wise pooled embeddings' out | grep -qF '100%  table 1 (wide)'
    exits 1 grep -E 'replicate|out of date' <(as-report --explain plan)

    jq -c '.measured.latencies_ms = [158, 2]' plan | as-report --explain >out
    has out "The step is 200 ms (measured compute and modelled collectives)."
    grep -qE '^compute +158 +79% +0 +- +measured$' out
    has out "largest buffer of table_wise pooled embeddings"
    [ "$(grep -c 'largest buffer' out)" = 1 ]
}

@test "an explanation prefers the record's times, and models those that it lacks" {
    linked >plan
    jq -c '.predicted.phases[0].ms = 60 | .predicted += {step_ms: 100, replicated_step_ms: 80}' plan |
        as-report --explain >out
    grep -qE '^ids all-to-all, table_wise +60.0 +60% ' out
    has out "The record's collectives take 92.0 ms, but the current plan's take 42.0"
    has out "the predicted step would be 80.0 ms instead of 100, or 25% faster"
    jq -c 'del(.predicted.phases) | .predicted.step_ms = 35' plan | as-report --explain >out
    has out "The predicted step is 50.0 ms"
    has out "The record predicts 35.0 ms and lists no phases"
    jq -c 'del(.predicted)' plan | as-report --explain >out
    has out "The predicted step is 50.0 ms, by the tables' cost_ms"
    jq -c 'del(.predicted, .plan.topology)' plan | as-report --explain >out
    has out "The predicted step is 8.00 ms"
    has out "its collectives are left out"
    exits 0 as-report --explain "$DATA/stored/records/plans.jsonl"

    jq -c '.predicted.phases[0].device = 2' plan >bad
    fails 1 "bad:1: predicted: phases: device is 2" as-report --explain bad
    fails 0 "bad:1: the plan is not drawn: predicted: phases: device is 2" as-report -f html bad
    jq -c '.predicted.phases += .predicted.phases' plan >bad
    fails 1 "table_wise has two ids phases" as-report --explain bad
}

@test "an explanation estimates with each plan's own hardware and estimator" {
    cp "$TOP/data/hardware/v100.json" card.json
    for costs in "--hardware v100" "--hardware b200 --estimator torchrec" "" "--hardware ./card.json"; do
        # shellcheck disable=SC2086
        tiny | as-plan -d 2 $costs
    done >plans
    exits 0 as-report --explain plans
    diff - <(sed -n 's/^Its compute, as estimated by //p' out | head -3) <<'END'
the built-in formula for the v100:
TorchRec's estimator for the b200:
the built-in formula for the h100:
END
    [ "$(grep -c -e 'out of date' -e 'cannot be read' out)" = 0 ]
    grep '^The predicted step' out >before
    rm card.json
    fails 0 "card.json" as-report --explain plans
    has out "card.json, cannot be read, so the h100 is used"
    grep '^The predicted step' out | diff before -
}

@test "an explanation gives the memory rule, limit and reserve" {
    linked -m 8MiB --reserve 25% --memory-rule weights | as-report --explain >out
    has out "The memory rule is weights"
    has out "Device 0, the fullest, holds 1 MiB of 6 MiB (8 MiB less a reserve of 2 MiB)."
    linked | as-report --explain >out
    has out "The task names no optimizer, so no state is counted"
    # Adam keeps two fp32 moments for each of 65,536 x 8 weights.
    EDIT='.optimizer = "adam"' linked | as-report --explain >out
    has out "The memory rule is training"
    has out "weights 1 MiB, optimizer state 4 MiB and buffers"
    [ "$(grep -c 'names no optimizer' out)" = 0 ]
}

@test "plans that were not measured are compared by their predicted steps, if one model made them" {
    linked >plan
    edited() { jq -c ".plan.label = \"$1\" | $2" plan; }
    { edited slow '.predicted.step_ms = 100' && cat plan && edited other '.predicted.model = "torchrec"' &&
        edited bare 'del(.predicted)'; } >records
    exits 0 as-report records
    has out "Predicted step times, which were not measured"
    grep -qE '^search +1 +0 +8.00 +42.0 +50.0 +2.00x +- ' out
    grep -qE '^other +1 +0 +8.00 +42.0 +50.0 +- +- ' out
    has out "other is predicted by TorchRec's estimator."
    has out "bare has no predicted step"
    exits 0 as-report -f csv records
    grep -qE '^label,.*,memory_bytes,predicted_path_ms,predicted_path_speedup$' out
    grep -qE '^search,2,[0-9]+,,,1,0,0,,,slow,,,,0,.*,50,2$' out
}

@test "plans are compared whatever reserve they keep, and so are their failures" {
    { tiny && tiny 1e9; } >tasks
    { as-plan -d 2 -m 20MiB --alg size_greedy tasks || as-plan -d 2 -m 20MiB tasks || true; } |
        jq -c 'if .plan then .measured = {hardware: "H", latencies_ms: [1, if .plan.alg == "search" then 2 else 3 end]} else . end' >records
    exits 1 as-report records
    [ "$(grep '^2 devices' out)" = "2 devices of 20 MiB, measured on H" ]
    grep -qE '^search +2 +1 +2.00 +0.50 +1.50x' out
    has out "the memory limits are 20 MiB for size_greedy, 17 MiB for search."
    exits 1 as-report -f csv records
    grep -qE '^size_greedy,2,20971520,H,.*,20971520,,$' out
    grep -qE '^search,2,17825792,H,.*,20971520,[0-9.e-]+,$' out
}

@test "the page draws the phases, shards and memory of a plan that was not measured" {
    EDIT='.optimizer = "adam" | .tables[0].name = "<b>"' linked -m 28MiB --reserve 25% >plan
    as-report -o page.html plan
    has page.html "search: 50.0 ms, predicted by the tables&#39; cost_ms"
    # The step is 996 pixels wide, so the ids take 199.2 and compute 159.4.
    has page.html '<rect class="compute" x="199.2" y="17" width="159.4" height="22"><title>compute: 8.00 ms predicted, 16%'
    has page.html "backward all-to-all, table_wise: 16.0 ms modelled, 32% of the step; device 0 has the largest buffer, 31.25 KiB"
    has page.html "<title>table 0 (&#60;b&#62;), table_wise: 8192 x 4, pooling factor 2; about 8.00 ms"
    # 28 MiB are 280 pixels, from 640 on.
    has page.html '<rect class="weights" x="640" y="44" width="10" height="13"/><rect class="state" x="650" y="44" width="40"'
    has page.html '<rect class="reserve" x="850" y="44" width="70"'
    exits 1 grep -E '<b>|Measured compute|<script|src=|href=|url\(' page.html
    jq -c '.measured.latencies_ms = [5, 4]' plan | as-report -o page.html
    has page.html "search: 47.0 ms, measured compute and modelled collectives"
    has page.html "Measured compute"
}

@test "the page stays small for many devices and for many plans" {
    jq -nc '{tables: [range(856) | {rows: 1000, dim: 16, pooling_factor: 1}]} | .tables[199].rows = 1e6 |
        .plan = {ndevices: 200, allocation: [range(856) | . % 200]}' >plan
    as-report -o page.html plan
    has page.html "Only 128 of the 200 devices are drawn"
    has page.html 'text-anchor="end">199</text>' # the fullest
    [ "$(grep -o '<rect class="weights"' page.html | wc -l)" = 128 ]
    (($(wc -c <page.html) < 300000))
    linked | jq -c '. as $record | range(250) as $i | $record | .task = $i | .tables[0].pooling_factor += $i' |
        as-report -o page.html
    has page.html "Of these 250 plans, 200 have a phase chart and 24 a device chart."
    (($(wc -c <page.html) < 400000))
}

# placed TABLES PLAN [JQ]: a plan written by hand, with the links of `linked`.
placed() {
    linked | jq -c '{batch_size, tables: '"$1"' | map({rows: 65536, dim: 8, pooling_factor: 1} + .),
        plan: ({ndevices: 2, topology: .plan.topology} + '"$2"')} | '"${3:-.}"
}

# Outputs of 32,000 bytes for each of the first two tables, and 80,000 for the sequence table.
collections() {
    placed '[{module: "ads", name: "a"}, {module: "ads", name: "b"},
        {module: "user.history", name: "a", pooling: "none", pooling_factor: 2.5}]' '{allocation: [0, 0, 0]}' "$@"
}

@test "an explanation sums a phase over the collections, and lists the largest buffer's collection" {
    collections >plan
    exits 0 as-report --explain plan
    grep -qE '^forward all-to-all, table_wise +72.0 +[0-9]+% +0 +78.12 KiB ' out
    has out "The task has 2 collections."
    diff - <(grep -A2 'largest buffer of' out) <<'END'
Device 0 has the largest buffer of table_wise ids, 23.44 KiB, in user.history:
        100%  table 2 (user.history.a), table_wise: 65536 x 8, sequence length 2.5
Device 0 has the largest buffer of table_wise sequence embeddings and gradients, 78.12 KiB, in user.history:
        100%  table 2 (user.history.a), table_wise: 65536 x 8, sequence length 2.5

END
    collections '.tables[2].pooling_factor = 1.5' | as-report --explain >out
    grep -A2 'table_wise pooled embeddings and gradients, 62.5 KiB, in ads:' out >listed
    has listed "50%  table 0 (ads.a), table_wise: 65536 x 8, pooling factor 1"
    has listed "50%  table 1 (ads.b)"

    # The short bars have room for "ads.a", but not for "user.history.a".
    collections '.tables |= [(.[0] | .cost_ms = 8), (.[1] | .cost_ms = 88), (.[2] | .cost_ms = 4)]' | as-report -o page.html
    has page.html "Some tasks have several collections."
    has page.html ">ads.a</text>"
    exits 1 grep -F '>a</text>' page.html
}

@test "an explanation has a list for each direction if the codecs differ" {
    placed '[{forward_precision: "fp8", backward_precision: "fp32"}, {forward_precision: "fp16", backward_precision: "fp16"}]' \
        '{allocation: [0, 1]}' | as-report --explain >out
    grep -A1 -F 'Device 1 has the largest buffer of table_wise pooled embeddings, 15.62 KiB:' out | grep -qF '100%  table 1,'
    grep -A1 -F 'Device 0 has the largest buffer of table_wise gradients, 31.25 KiB:' out | grep -qF '100%  table 0,'
    placed '[{forward_precision: "fp16", backward_precision: "bf16", batch_size: 500}]' '{allocation: [0]}' |
        as-report --explain >out
    has out "pooled embeddings and gradients, 7.812 KiB:"
    has out "pooling factor 1, 0.5 ids per sample"
}

@test "a plan for inference is reported without gradients or optimizers" {
    EDIT='.dtype = "int8"' linked | jq -c '.predicted.replicated_step_ms = 1' >plan
    exits 0 as-report --explain plan
    has out "The predicted step is 34.0 ms"
    has out "Device 0 has the largest buffer of table_wise pooled embeddings, 31.25 KiB:"
    has out "The task is for inference"
    has out "With as-plan --replicate"
    as-report -f html plan | sed '1,/<\/style>/d' | cat out - >both
    has both "The phases of each step"
    exits 1 grep -iE 'backward|gradient|optimizer|train|state' both
    EDIT='.inference = true | .tables[1].extra_row_bytes = 32' linked | as-report --explain >out
    has out "weights 1 MiB, per-row state 2 MiB and buffers"
}

# Every table has 1 MiB of weights. A quarter of 65,536 fp16 rows of 8 are a cache of 256 KiB.
offloaded() {
    placed '[{module: "m", name: "<b>", pooling_factor: 3}, {}, {}, {}]' '{label: "mine", host_capacity_bytes: [8388608, 2097152],
        shards: [{table: 0, device: 0, compute_kernel: "fused_uvm_caching", cache_load_factor: 0.25, miss_rate: 0.1},
                 {table: 1, device: 0, compute_kernel: "fused_uvm_caching", cache_load_factor: 0.5, miss_rate: 0.5},
                 {table: 2, device: 1, compute_kernel: "fused_uvm"}, {table: 3, device: 1}]}' "$@"
}

@test "an explanation and the page list the tables in host memory, and each device's part of it" {
    offloaded >plan
    exits 0 as-report --explain plan
    diff - <(sed -n '/are in host memory/,$p' out | tr -s ' ' | grep .) <<'END'
3 tables are in host memory, with predicted miss rates:
table sharding kernel host memory cached rows cache miss rate
table 0 (m.<b>) table_wise fused_uvm_caching 1 MiB 25% 256 KiB 10%
table 1 table_wise fused_uvm_caching 1 MiB 50% 512 KiB 50%
table 2 table_wise fused_uvm 1 MiB - - -
2 devices use host memory:
device host memory limit used caches miss rate
1 1 MiB 2 MiB 50% - -
0 2 MiB 8 MiB 25% 768 KiB 20%
END
    has out "pooling factor 3; fused_uvm_caching, 1 MiB in host memory, a cache of 256 KiB, predicted miss rate 10%"
    as-report -o page.html plan
    has page.html "weights 768 KiB; host memory 2 MiB of 8 MiB"
    has page.html "table 0 (m.&#60;b&#62;)</th><td>table_wise</td><td>fused_uvm_caching</td>"
    offloaded '.plan.host_capacity_bytes[0] = 0' | as-report --explain >out
    has out "1 device exceeds its limit of host memory."
    offloaded 'del(.plan.host_capacity_bytes)' | as-report --explain >out
    grep -qE '^0 +2 MiB +- +- +768 KiB +20%$' out

    jq -nc '{tables: [range(40) | {rows: (1000 + .), dim: 4, pooling_factor: 1}],
        plan: {ndevices: 40, shards: [range(40) | {table: ., device: ., compute_kernel: "fused_uvm"}]}}' | as-report --explain >out
    has out "These are the 32 fullest:"
    [ "$(grep '^table [0-9]' out | sed -n '1p;$p' | cut -c 1-8 | xargs)" = "table 39 table 8" ]
}

@test "a comparison shows each label's host memory" {
    { offloaded && offloaded '.plan.shards[0, 1] |= {table, device}' &&
        offloaded '.plan = {label: "plain", ndevices: 2, allocation: [0, 0, 1, 1]}'; } >records
    exits 0 as-report records
    [ "$(grep -c '^2 devices' out)" = 1 ]
    grep -qE '^mine +2.0 +1.0 +20% +1 MiB +2 MiB$' out
    grep -qE '^plain +0.0 +0.0 +- +- +-$' out
    exits 0 as-report -f csv records
    has out ",host_tables,cached_tables,predicted_miss_rate,host_bytes,host_capacity_bytes,memory_bytes,"
    grep -qE '^mine,.*,2,1,0.2,1048576,2097152,,,$' out
}

@test "plans and failures are compared only with those that have as many sharding groups" {
    { tiny && tiny 1e12; } >tasks
    for devices in 2 4 8; do
        as-plan -d "$devices" --sharding-group-size 2 --label "on$devices" --steps 1000 tasks || true
    done >records
    exits 1 as-report records
    diff - <(grep '^2 devices' out) <<'END'
2 devices of 7 GiB, not measured
2 devices of 7 GiB in each of 2 sharding groups, not measured
2 devices of 7 GiB in each of 4 sharding groups, not measured
END
    [ "$(grep -cE '^on[248] +2 +1 .* 1.00x ' out)" = 3 ]
    [ "$(grep -c 'without synchronising the groups' out)" = 2 ]
    exits 1 as-report -f csv records
    [ "$(cut -d , -f 23 out | xargs)" = "sharding_groups 1 2 4" ]
    exits 1 as-report --explain records
    has out "on8, on 2 devices in each of 4 sharding groups"
    has out "A group reads 8 of the 32 samples."
}
