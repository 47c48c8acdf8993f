# shellcheck shell=bash
# Bash completion for autoshard's commands. It reads all options and choices from the command's
# --help. The build appends a line that registers the commands.

# Prints the help of COMMAND [VERB], with each option on one line.
_autoshard_help() {
    "$@" --help 2>/dev/null | sed -E ':more; $!N; s/\n {7,}/ /; t more; P; D'
}

# Prints the choices that end an option's help, as in "WHAT: a, b (the default), c (default b)".
_autoshard_choices() { # TEXT
    sed -En 's/ \([^()]*\)//g; /: [[:alnum:]_-]+(, [[:alnum:]_-]+)+$/ { s/.*: //; s/,//g; p }' <<<"$1"
}

_autoshard_files() { # -f|-d WORD
    compopt -o filenames 2>/dev/null
    local word=${2//\\ / }
    mapfile -t COMPREPLY < <(compgen "$1" -- "$word")
}

# Completes an option's value, and fails if the option takes none.
_autoshard_value() { # HELP OPTION WORD
    local line entry='^  (-.|  )[, ] (--[^ ]+) ([^ ]+) +(.*)' earlier=
    while IFS= read -r line; do
        [[ $line =~ $entry ]] || continue
        [[ $2 == "${BASH_REMATCH[1]}" || ${2//_/-} == "${BASH_REMATCH[2]//_/-}" ]] || continue
        local placeholder=${BASH_REMATCH[3]} text=${BASH_REMATCH[4]}
        case $placeholder in
        FILE | PATH) _autoshard_files -f "$3" ;;
        DIR) _autoshard_files -d "$3" ;;
        *)
            [[ $placeholder != *,* || $3 != *,* ]] || earlier=${3%,*},
            mapfile -t COMPREPLY < <(compgen -P "$earlier" -W "$(_autoshard_choices "$text")" -- "${3#"$earlier"}")
            ;;
        esac
        return 0
    done <<<"$1"
    return 1
}

_autoshard() { # COMMAND WORD PREVIOUS
    local command=${1/#\~\//$HOME/} word=$2 option=$3 help verbs
    COMPREPLY=()
    help=$(_autoshard_help "$command")
    verbs=$(sed -En 's/^usage: [^ ]+ ([a-z]+) .*/\1/p' <<<"$help")
    if [[ $verbs ]] && ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W "$verbs --help --version" -- "$word")
        return
    fi
    [[ -z $verbs ]] || help=$(_autoshard_help "$command" "${COMP_WORDS[1]}")

    # Bash makes three words of --option=value.
    [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
    if [[ $option == -* && $word != --* ]] && _autoshard_value "$help" "$option" "$word"; then
        return
    elif [[ $word == -* ]]; then
        while read -r option; do # - and _ are interchangeable
            [[ ${option//_/-} != "${word//_/-}"* ]] || COMPREPLY+=("$word${option:${#word}}")
        done < <(sed -En 's/^  ... (--[^ ]+).*/\1/p' <<<"$help")
    else
        _autoshard_files -f "$word"
    fi
}
