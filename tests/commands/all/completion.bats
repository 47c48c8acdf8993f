#!/usr/bin/env bats
# Bash completion, which reads each command's --help.
load ../helpers

# offers EXPECTED WORD...: what Tab offers for the last word. As in bash, = is a word of its own.
offers() {
    local COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)) COMPREPLY word=${!#} previous=${*: -2:1}
    [[ $word != = ]] || word=
    # shellcheck disable=SC1091
    source "$BUILD/share/bash-completion/completions/autoshard"
    _autoshard "$2" "$word" "$previous" || true
    # shellcheck disable=SC2053 # EXPECTED is a pattern
    [[ ${COMPREPLY[*]} == $1 ]] || {
        echo "${COMP_WORDS[*]} offers: ${COMPREPLY[*]}"
        return 1
    }
}

@test "every command completes its options" {
    for path in "$BUILD"/bin/as-*; do
        offers '*--help --version' "${path##*/}" --
        complete -p "${path##*/}"
    done
    offers '--inter-bandwidth --inter-latency' as-plan --inte
    offers '--freeze-sharding' as-plan -d 4 --fre
    offers '--grace-config' as-run --grace-c
    offers '--max_memory' as-plan --max_me
}

@test "choices are completed, in every spelling of the option and within lists" {
    offers 'auto cpu cuda' as-measure --backend ''
    offers 'auto cpu cuda' as-measure --backend =
    offers 'cpu cuda' as-measure --backend = c
    offers 'html' as-report -f h
    offers 'constant cosine' as-run --lr_decay_style co
    offers 'random,size_greedy random,size_lookup_greedy random,search' as-plan --alg random,s
    offers 'search' as-place --alg s
    offers '' as-plan --intra-bandwidth ''
}

@test "each subcommand has its own options" {
    offers 'sample fit predict eval --help --version' as-costmodel ''
    offers '--plans --pieces' as-costmodel sample --p
    offers '--patience' as-costmodel fit --p
    offers 'relative squared' as-costmodel fit --loss ''
}

@test "files and folders are offered only where they belong" {
    mkdir 'my data'
    touch 'my model'
    offers 'my data' as-select --data-dir my
    offers 'my model' as-plan --cost-model 'my\ m'
    offers 'my model' as-plan --freeze-sharding 'my\ m'
    offers '' as-plan --ndevices my
}
