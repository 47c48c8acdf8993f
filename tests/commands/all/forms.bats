#!/usr/bin/env bats
# Messy real-world files give the same result as a clean one, or a message with the cause and the line.
# shellcheck disable=SC2016 # some names look like shell on purpose
load ../helpers

# Each form is a sed script that rewrites a whole comma-separated file.
FORMS=(
    's/^/\xef\xbb\xbf/'
    's/\n/\r\n/g'
    's/\n/\r/g'
    's/\n$//'
    's/^/\n/; s/\n/\n \n\n/g'
    's/,/ , /g; s/\n/ \n /g'
    's/\n/,\n/g'
    's/([02468])\n/\1,,\n/g'
    's/,/;/g'
    's/,/\t/g'
    's/,/;/g; s/([0-9])\.([0-9])/\1,\2/g; s/^/Export, final\n/'
    's/^/My export\nmade by me\n\n/'
    's/^/My export,,,\n,,,\n/'
    's/[^,\n]+/"&"/g'
    's/[^,\n]+/"&"/g; s/,/ ; /g; s/\n/;\r\n\r\n/g; s/^/\xef\xbb\xbfMy export\r\n/; s/\r\n$//'
)
BARS='s/,/|/g'
BLANKS='s/,/   /g'
CAPITALS='s/^[^\n]*/\U&/'

# reads_the_same READER FORM...: the reader prints the same for each form of the file "clean".
reads_the_same() {
    local reader=$1 form actual
    shift
    $reader clean >expected
    for form in "$@"; do
        LC_ALL=C sed -zE "$form" clean >"a form"
        if cmp -s clean "a form" || ! actual=$($reader "a form" 2>err) || [[ $actual != "$(<expected)" ]]; then
            echo "the form changes nothing, or is read differently: $form"
            cat err
            return 1
        fi
    done
}

imported() { # FILE [OPTION...]
    as-import "$@" --out-dir d --force && sed -E 's/("delimiter":|"name":)"[^"]*"/\10/g; s/"columns":[^]]*],//' d/table_configs.json
}

listed() {
    as-import "$1" --out-dir d && cat d/table_configs.json
}

selected() {
    as-select --data-dir d - <"$1"
}

trained() { # FILE OPTION...
    as-run --data "$@" --backend cpu --train-iters 2 --batch-size 16 | grep -oE '"(valid_)?loss":[^,}]*'
}

graphed() { as-graph <"$1"; }
clicks() { imported "$1" --columns user,tags; }
dlrm() { trained "$1" --model dlrm --bottom-mlp 2 --top-mlp 2 --dim 2 "${@:2}"; }
dlrm_clicks() { dlrm "$1" --columns user,tags; }
ncf() { trained "$1" --model ncf --factors 2 --layers 4,2; }

tables() {
    printf '%s\n' name,rows,dim,pooling_factor user,1000000,16,1.5 広告,50,8,12 Товар,2500,4,0.25 "$@"
}

click_log() {
    echo label,I1,I2,user,tags
    for i in {1..20}; do
        echo "$((i % 3 == 0)),$((i % 2 ? i : 1000000)),$i.5,利用者$((i % 7)),a$((i % 2))|b$((i % 4))"
    done
}

criteo_log() {
    for i in {1..12}; do
        printf %d $((i % 2))
        printf ',%d' $((i * 7)){1..9}{,00000} | cut -d, -f1-14 | tr -d '\n'
        printf ',abcd%02d%02d' $((i % 5)) 0
        printf ",abcdef$((i % 3))%x" {1..12} {1..12}
        ((i % 2)) && echo , || echo ,abcdef00
    done
}

ratings() {
    for i in {0..59}; do
        echo "ü$((i % 3)),$((i / 2)),3.5,$((i == 9 ? 1000000 : 1000 + i))"
    done
}

@test "a table list reads the same in every form" {
    tables >clean
    reads_the_same listed "${FORMS[@]}" "$BARS" "$BLANKS" "$CAPITALS" s/rows/row/ s/rows/num_embeddings/ \
        s/1000000/1e6/ 's/1000000/"1,000,000"/' 's/,/;/g; s/1000000/1,000E+06/' 's/$/Total,1002550,,\n/'
    holds '.[0].tables | map([.name, .row, .dim, .pooling_factor]) ==
        [["user", 1000000, 16, 1.5], ["広告", 50, 8, 12], ["Товар", 2500, 4, 0.25]]' expected
}

@test "a task file reads the same in every form" {
    tables | as-import - --out-dir d
    printf '%s\n' 0,1,2 2,2,0 1 >clean
    reads_the_same selected "${FORMS[@]}" "$BARS" "$BLANKS" 's/,/ /g; s/\n/,\n/g' 's/2/2e0/g' 's/[^\n]+/"&"/g' \
        's/^/first,second,third\n/' 's/^/Set 1 of 2024\n/' 's/0/USER/g; s/1/広告/g; s/2/тОВАР/g'
    holds 'map([.task, .tables[].id]) == [[0, 0, 1, 2], [1, 2, 2, 0], [2, 1]]' expected
    printf '%s\n' user,広告,Товар 広告 >clean
    reads_the_same selected "${FORMS[@]:0:7}" "${FORMS[@]:8}" "$BARS" "$BLANKS"
    printf '%s\n' '0,1,2 8,16,32' '2,0 4,4' >clean
    reads_the_same selected "${FORMS[@]}" 's/ /\t/g' 's/ /   /g'
    holds 'map([.tables[] | .id, .dim]) == [[0, 8, 1, 16, 2, 32], [2, 4, 0, 4]]' expected
}

@test "a click log is imported the same in every form" {
    click_log >clean
    reads_the_same clicks "${FORMS[@]}" "$BLANKS" "$CAPITALS" 's/\n1,/\n,,,,\n1,/g' \
        's/\n1,/\n\xef\xbb\xbflabel,I1,I2,user,tags\n1,/'
    holds '.[0] | .batch_size == 20 and (.tables | map([.row, .pooling_factor])) == [[8, 1], [7, 2]]' \
        <(as-import clean -c user,tags -o d && cat d/table_configs.json)
    cut -d, -f4,5 clean >narrow && mv narrow clean
    reads_the_same clicks 's/^/Clicks, by day, 2024\n/'
    criteo_log >clean
    reads_the_same imported "${FORMS[@]}" "$BARS"
}

@test "a click log trains the same in every form" {
    click_log >clean
    reads_the_same dlrm_clicks "${FORMS[@]}" "$BLANKS" "$CAPITALS" s/1000000/1e6/g \
        's/label,I1,I2/Clicked,int_0,int_1/' 's/\n0,/\nFalse,/g; s/\n1,/\nTRUE,/g'
}

@test "Criteo's columns are recognised by their other names, and without a label" {
    criteo_log >samples
    (IFS=, && set -- label I{1..13} C{1..26} && echo "$*") | cat - samples >clean
    reads_the_same dlrm 's/^[^\n]*\n//' 's/,I/,int_/g; s/,C/,cat_/g' \
        's/,I/,integer_feature_/g; s/,C/,categorical_feature_/g'
    cut -d, -f2- samples >clean
    reads_the_same imported 's/\n/,\n/g'
}

@test "ratings read the same in every form" {
    { echo userId,movieId,rating,timestamp && ratings; } >clean
    reads_the_same ncf "${FORMS[@]}" "$BARS" "$BLANKS" "$CAPITALS" s/1000000/1e6/ \
        's/userId,movieId,rating,timestamp/reviewerID,asin,overall,unixReviewTime/'
    mv expected with-header
    ratings >clean
    reads_the_same ncf "${FORMS[@]:10}" "$BLANKS" s/,/::/g 's/[^,\n]+/"&"/g; s/,/ :: /g; s/\n/::\r\n/g' \
        's/,/\t/g; s/\t1([0-9]{3})\n/\t1,\1\n/g; s/1,([0-9]{3})\n/1 \1\n/g' 's/\nü1/\n\xef\xbb\xbfü1/'
    cmp expected with-header
}

@test "a profile reads the same in every form of line, and a wrong kind is named" {
    local times='forward_compute_time=1, backward_compute_time=2, activation_size=8, parameter_size=4'
    printf '%s\n' "n1 -- Input -- $times" "n2 -- Linear(2, 2) -- $times" $'\tn1 -- n2' >clean
    reads_the_same graphed "${FORMS[@]:0:6}" 's/\t/    /'
    cp clean Net.TXT
    holds '.[0].name == "Net"' <(as-graph Net.TXT)
    fails 1 'its "kind" is not "graph"' as-graph <(jq '.kind = "Graph"' expected)
}

@test "what is ambiguous is refused or warned about, with its line" {
    printf '%s\n' 'name;rows;pf' 'a;10;1,5' 'b;10;1.250' >list
    fails 1 'list:3: pf is "1.250" in a column with decimal commas' as-import list -o d --force
    click_log | sed '3s/1000000/1.234/; s/1000000/7/' >log
    fails 0 "log:3: column I1 has numbers like 1.234 among whole ones" dlrm_clicks log
    { click_log && echo 6,1,1,,; } >log
    fails 0 "log:22: the label is not 0 or 1" clicks log
    printf '%s\n' 'My export,,' a,b,c >log
    fails 0 "log:1: only the first cell is filled" as-import log --no-header -c 2 -o d --force
    { echo 1,2 && ratings; } >log
    fails 0 "log:2: the data start here" ncf log

    tables USER,9,4,1 | as-import - -o d --force
    while IFS='|' read -r lines status message; do
        printf '%b' "$lines" >tasks
        fails "$status" "$message" selected tasks
    done <<'END'
My tasks\n0,1|0|:2: the data start here
usr\n0,1|1|:1: table "usr" is unknown
other,user\n0,1|1|:1: table "other" is unknown
other\nanother|1|:2: table "another" is unknown
0,1\nMy tasks\n0,1|1|:2: table "My" is unknown
0\nUser|1|:2: several tables are named "User"
0\n0,1 8|1|:2: the space between two numbers separates 2 tables from 1 dim
0\n"user,1\n2|1|:2: a quote is never closed
END
    printf '%s\n' '0.000,1.000 8.000,16.000' >tasks
    holds 'map(.tables[] | .id, .dim) == [0, 8, 1, 16]' <(selected tasks)
    as-synth --num-tables 1001 -o d --force
    fails 1 ":1: a table's position is \"1.000\", in which the mark" selected tasks
}

@test "the words of a single column stay one cell, and empty rows are samples if none has a label" {
    printf '%s\n' 'my user id' 'x y z' 'x v w' >log
    holds '.[0].tables[0].row == 3' <(imported log -c 'my user id' --value-separator none)
    fails 0 "each line is taken for one cell" imported log --no-header -c 1 --value-separator none
    holds '.[0].tables[0].row == 4' out
    holds '.[0].tables[0].row == 3' <(imported log --no-header -c 1 --delimiter ' ')
    printf '%s\n' a,b x,1 , y,0 >log
    holds '.[0].batch_size == 3' <(imported log -c a)
    holds '.[0].batch_size == 2' <(sed s/b/label/ log | imported - -c a)
}

@test "a plan finds its columns under another spelling, in any order" {
    printf '%s\n' 'label,User ID,Größe' {0,1},u{1..3},s1 >log
    echo '{"batch_size":16,"tables":[{"name":"GRÖßE","rows":2,"dim":2,"pooling_factor":1},
        {"name":"user_id","rows":4,"dim":2,"pooling_factor":1}]}' | as-plan -d 1 --alg size_greedy >plan
    for columns in user_id,größe GRÖßE,USERID; do
        trained log --model dlrm --top-mlp 2 --plan plan --columns $columns >"by $columns"
    done
    cmp "by user_id,größe" "by GRÖßE,USERID"
}

@test "any name can be listed, and chosen in a task file" {
    local names=('a, b' 'say "hi"' $'two\nlines' '<b>&amp;' '=1+1' '$(touch ran)' "it's" '#1 pick' '3 4' 'x;y|z')
    jq -rn '["name", "rows", "dim"], ($ARGS.positional[] | [., 10, 4]) | @csv' --args "${names[@]}" >list
    as-import list -o d
    jq -rn '$ARGS.positional | ., (.[] | [.]) | @csv' --args "${names[@]}" >tasks
    printf '%s\n' 'a, b' 'say "hi"' '#1 pick' '3 4' 'x;y|z' >>tasks
    selected tasks | jq -sc 'map([.tables[].name])' >actual
    jq -nc '$ARGS.positional | [., (.[], .[0, 1, 7, 8, 9] | [.])]' --args "${names[@]}" | diff - actual
}

@test "names stay text in pages, CSV and the terminal" {
    local name=$' =<Z>"Z&Z;\e[2J\xc2\x9b%n'
    {
        tiny | jq -c --arg name "$name" '.tables[0].name = $name + "x" + "広" * 40' |
            tee task | as-plan -d 2 --alg size_greedy | as-measure --backend cpu --rounds 2
        exits 1 as-plan -d 2 -m 1kB --alg random task && cat out
    } >plans
    mv err shown
    jq -nc --arg name "$name" '{$name, hardware: $name, ops: [{$name, time_us: 5, outputs: [8]}]}' |
        as-place -d 1 | as-simulate >placements
    for records in plans placements; do
        jq -c --arg name "$name" '(.plan // .placement // .error).label = $name' $records >named
        for format in table csv html; do
            as-report -f $format named >>r.$format || (($? == 1))
        done
        as-report --explain named >>r.table || (($? == 1))
    done 2>>shown
    has r.table ' =<Z>"Z&Z;?[2J??%n'
    has r.csv $'"\' =<Z>""Z&Z;?[2J??%n",'
    has r.html ' =&#60;Z&#62;&#34;Z&#38;Z;?[2J??%n'
    has shown ' =<Z>"Z&Z; [2J??%nx広'
    exits 1 grep -E '<Z|"Z|&Z' r.html
    cat shown r.* | iconv -f UTF-8 -t UTF-16 >/dev/null
    LC_ALL=C exits 1 grep -E $'\e|\xc2\x9b' shown r.*
}

@test "a line end in a name starts no line of an explanation" {
    local name=$'a\nforged'
    {
        tiny | jq -c --arg name "$name" '.tables[0].name = $name' | as-plan -d 1 --alg random --label "$name"
        jq -nc --arg name "$name" '{$name, ops: [{$name, time_us: 5, outputs: [8]}]}' | as-place -d 1 | as-simulate
    } | as-report --explain >explained
    has explained 'table 0 (a?forged)'
    has explained 'Graph a?forged'
    exits 1 grep ^forged explained
}

@test "stray quotes that join rows are warned about, and a cell of two lines is not" {
    printf '%s\n' user,query 'u1,"big tv' u2,i1 'u3,tv 42"' u4,i3 >log
    fails 0 "log:2: quotes make one row of this line and those up to 4" as-import log -c user -o d
    printf '%s\n' name,rows,dim '"a,10,16' 'b",20,16' >list
    fails 0 "list:2: quotes make one row" as-import list -o e
    printf '%s\n' user,query 'u1,"big' 'tv"' >log
    exits 0 as-import log -c user,query -o f
    [[ $(<err) != *quotes* ]]
}

@test "a header below the header is not silently a sample" {
    printf '%s\n' 'Clicks by user, item' user,item u1,i1 >log
    fails 0 "log:2: this row is taken for a sample; if it is the header" as-import log -c item -o d
    printf '%s\n' user,item u1,i1 item,user i1,u2 >log
    fails 1 "log:3: the header comes again, in another order" as-import log -c user,item -o e
    printf '%s\n' click,user,item 1,u1,i1 click,item,user 0,i1,u2 >log
    fails 1 "log:3" as-run --model dlrm --data log --columns user,item --describe
}

@test "columns that are not what their place or name suggests are refused" {
    printf '%s\n' 1,10,1365029107,9 1,11,1365029108,7 >ratings
    fails 1 "ratings:1: the time seems to come before the rating" as-run --model ncf --data ratings --describe
    printf '%s\n' user,item,time 1,10,04/03/2013 >ratings
    fails 1 'ratings:2: the time is "04/03/2013"; it must be a number, or be written like' \
        as-run --model ncf --data ratings --describe
    printf '%s\n' row,name,size,dim 1,a,1000,16 2,b,500,16 >list
    fails 1 "rows count up like line numbers" as-import list -o d
}
