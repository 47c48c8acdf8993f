#!/usr/bin/env bats
# The latencies here are made up, so that the right figures are known.
load helpers

# timed LABEL TASK SLOWEST [JQ]: a task is told by its rows.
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
    has out "2 devices with no cap, measured on H"
    grep -qE '^random +3 +0 +7\.33 +0\.27 +0\.50x +0\.09 to 2\.80 +2\.00$' out
    fails 2 "the records have only mine, random" as-report records --baseline best
}

@test "failures are counted against their algorithm" {
    { tiny 1e9 && tiny; } >tasks
    as-plan --alg random,size_greedy tasks | as-measure --rounds 2 >records || true
    echo 'not a record' >>records
    fails 1 "records:5: " as-report records
    grep -qE '^size_greedy +2 +1 ' out
    has out "size_greedy is compared on the 1 task that both solved"
    has out "1 record failed before reaching any algorithm"
}

@test "settings are kept apart, and comparisons across groups are flagged" {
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

@test "the page is self-contained, has a bar for each device, and keeps names as text" {
    { timed '<script>=1,"' 10 2 && timed '=cmd' 10 3; } >records
    as-report --out page.html records
    [ "$(grep -o '<rect' page.html | wc -l)" = 4 ]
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

# stepped LABEL TASK COMPUTE STEP [JQ]: rank 0 computes for COMPUTE ms and rank 1 for 1; each
# communicates for 2.
stepped() {
    timed "$1" "$2" "$3" '.measured += {distributed: true, ranks: 2, hosts: 1, carrier: "mpi", shared_cores: false,
        step_ms: '"$4"', comm_ms: [2, 2], wait_ms: ['"$4 - $3 - 2, $4 - 3"']} | '"${5:-.}"
}

@test "distributed plans are a setting of their own, and are compared by the measured step" {
    { stepped random 10 4 12 && stepped mine 10 4 6 && stepped mine 10 4 9 '.measured.shared_cores = true' &&
        timed random 10 2; } >records
    exits 0 as-report records
    [ "$(grep -c '^2 devices' out)" = 3 ]
    [ "$(grep -c 'The ranks shared cores' out)" = 1 ]
    has out "measured on H, as whole steps of 2 ranks on 1 host, joined by mpi"
    grep -qE '^mine +1 +0 +6.00 +2.00x ' out
    grep -qE '^mine +2.50 +2.00 +1.50 +4.00 +0.25$' out
    exits 0 as-report -f csv records
    grep -qE '^mine,2,,H,,1,1,0,4,0.25,random,2,.*,false,,,,,,true,1,mpi,false,6,2.5,2,1.5,,$' out
    grep -qE '^random,.*,false,,,,,,false,,,,,,,,,$' out
    head -1 records | as-report -o page.html
    [ "$(grep -o '<rect' page.html | wc -l)" = 6 ]
    has page.html 'y="0" width="8" height="75"><title>rank 1: 9.00 ms of waiting</title>'
}

@test "a distributed step has no modelled part, and stands beside a fitted model's" {
    links=$(tiny | as-plan -d 2 --intra-bandwidth 1KB | jq -c .plan.topology)
    linked=".plan.topology = $links | .predicted = {model: \"cost\", step_ms: 11, comm_ms: [1, 1]}"
    { stepped a 10 4 10 "$linked" && stepped a 20 4 20 "$linked | .predicted.step_ms = 16" &&
        stepped a 30 4 90 "$linked | .predicted.model = \"built-in formula\""; } >records
    exits 0 as-report records
    grep -qE '^a +2 +13.5 +15.0 +-5.0% +-20.0%$' out
    as-report -f html records | grep -qF '<title>predicted: 16.0 ms</title>'
    exits 0 as-report --explain records
    has out "The measured step is 10.0 ms, with 2 ranks on 1 host, joined by mpi."
    has out "Device 0 is slowest: 4.00 ms of measured compute, where the mean is 2.50, plus 2.00 ms of measured comm"
    has out "It waits 4.00 ms, where the mean is 5.50 and the most is 7.00."
    [ "$(grep -c 'A fitted model predicted' out)" = 2 ]
    exits 1 grep modelled <(as-report records && as-report --explain records)
    stepped a 10 4 10 '.predicted = {model: "cost", step_ms: 4}' | as-report >out
    has out "predicted without communication"
}

@test "a distributed record that contradicts itself is refused" {
    refused() {
        stepped a 10 4 10 ".measured$1" >records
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
