#!/usr/bin/env bats
# Behaviour that all commands share, the manual, and installation.
load ../helpers

@test "every command has help, a version and a page with each of its options" {
    for path in "$BUILD"/bin/as-*; do
        command=${path##*/}
        exits 0 "$command" --version
        has out "$command (autoshard) "
        exits 0 "$command" --help
        has out "usage: $command"
        grep -oE '^ +(-[a-z], )?--[A-Za-z-]+' out | sed 's/.*--//' | grep -vxE 'help|version' >options
        while read -r option; do
            has "$TOP/man/$command.1" "Fl -$option"
        done <options
    done
}

@test "every source file that the map of the code names exists" {
    grep -E '^\.(It )?Pa ' "$TOP/man/autoshard.7" | grep -oE '\b(cmd|lib|kernels|tests|pipelines|data)/[^ ]+' >paths
    [ "$(wc -l <paths)" -gt 40 ]
    (cd "$TOP" && xargs ls -d) <paths
}

@test "a usage error exits with status 2, with a hint and no output" {
    fails 2 "unknown option --ndevcies; did you mean --ndevices?" as-plan --ndevcies 4
    [ ! -s out ]
    fails 2 "did you mean --max-memory?" as-plan --max 4
    fails 2 "--ndevices is 0; it must be at least 1" as-plan --alg random --ndevices=0
    fails 2 "give one input" as-measure a --input b
}

@test "a closed pipe ends a command quietly" {
    as-synth --out-dir d 2>/dev/null
    as-select --data-dir d --random 1000000000 2>err | as-plan --alg random 2>>err | head -n 1 >out
    [ ! -s err ]
    holds 'length == 1' out
}

@test "a full disk is a failure" {
    tiny >task
    for command in "as-select test.txt" "as-plan --alg random task" "as-plan --help"; do
        fails 1 "No space left on device" bash -c "$command >/dev/full"
    done
}

@test "a missing input is named" {
    fails 1 "as-plan: nothing.jsonl: No such file or directory" as-plan --alg random nothing.jsonl
    fails 1 "is a folder, not a file" as-report .
}

# staged install|uninstall: under ./stage/opt/as.
staged() {
    [ -z "${AS_SANITIZED:-}" ] || skip "make install is not for the sanitized build"
    env -u MAKEFLAGS -u MAKELEVEL make -s -C "$TOP" "$1" BUILD="$(realpath --relative-to="$TOP" "$BUILD")" \
        NVCC= DESTDIR="$PWD/stage" PREFIX=/opt/as >/dev/null
}

@test "a moved installation finds its sample and its plug-in" {
    staged install
    [ -f stage/opt/as/share/man/man1/as-plan.1 ]
    mv stage/opt/as moved
    has moved/share/bash-completion/completions/as-plan "complete -F _autoshard"
    moved/bin/as-select test.txt >tasks
    holds 'length == 10 and all(.source == "sample")' tasks
    install -D "$BUILD/shim/backend-cuda.so" moved/lib/autoshard/backend-cuda.so
    tiny | as-plan --alg random | env -u AS_PLUGIN_DIR moved/bin/as-measure --backend cuda >out
    holds '.[0].simulated.backend == "cuda"' out
    install -D -t "from pip/bin" moved/bin/as-measure
    env -u AS_PLUGIN_DIR PATH="$PWD/moved/bin:$PATH" "from pip/bin/as-measure" --backend cuda out >again
    holds '.[0].simulated.backend == "cuda"' again
}

@test "the C example runs against the installed library, and uninstalling leaves no file" {
    staged install
    "$TOP/tests/manual/c_example" "$PWD/stage/opt/as"
    readelf -d plan | grep -qF '[libautoshard.so.1]'
    exits 0 ./plan
    [ ! -s err ]
    holds '.[0] | .plan.ndevices == 4 and .plan.sharding[0] != "table_wise" and .predicted.step_ms > 0' out
    as-report --explain out | grep -q '^The predicted step'
    nm -D --defined-only stage/opt/as/lib/libautoshard.so >symbols
    exits 1 grep -v ' autoshard_' symbols
    staged uninstall
    [ -z "$(find stage ! -type d)" ]
}

@test "the library plans alike in a program whose locale has a decimal comma" {
    printf '%s\n' LC_NUMERIC 'decimal_point ","' 'thousands_sep ""' 'grouping -1' 'END LC_NUMERIC' >comma.def
    localedef -c -i comma.def ./comma 2>/dev/null || [ -e comma/LC_NUMERIC ] || skip "localedef cannot make a locale"
    staged install
    printf '%s\n' '#include <locale.h>' '#include <stdlib.h>' \
        '__attribute__((constructor)) static void start(void) { if (!setlocale(LC_NUMERIC, "")) abort(); }' >start.h
    "$TOP/tests/manual/c_example" "$PWD/stage/opt/as" -include start.h
    env -u LC_ALL LC_NUMERIC=C ./plan >point.json
    env -u LC_ALL LOCPATH="$PWD" LC_NUMERIC=comma ./plan >comma.json
    holds 'map(del(.plan.seconds)) | .[0] == .[1]' point.json comma.json
}

@test "missing packages are announced and installed, or only named" {
    mkdir bin
    ln -s "$(command -v bash)" "$(command -v env)" "$(command -v chmod)" bin
    printf '#!/bin/sh\nexec "$@"\n' >bin/sudo
    printf '#!/bin/sh\n' | tee bin/{g++,parallel,bzip2,ip,pkg-config} >bin/bats
    chmod +x bin/{sudo,g++,bats,parallel,bzip2,ip,pkg-config}
    need=(env -u CXX -u AS_NO_INSTALL PATH="$PWD/bin")
    fails 1 "as Debian names them: jq" "${need[@]}" "$TOP/pipelines/need" test
    has err "this system's package manager"

    # shellcheck disable=SC2016
    printf '#!/bin/sh\necho "$*" >>calls; case "$*" in *install*) : >bin/jq; chmod +x bin/jq; esac\n' >bin/apt-get
    chmod +x bin/apt-get
    fails 1 "AS_NO_INSTALL is set" "${need[@]}" AS_NO_INSTALL=1 "$TOP/pipelines/need" test
    [ ! -e calls ]
    fails 0 "Installing missing packages" "${need[@]}" "$TOP/pipelines/need" test
    has calls "install -y --no-install-recommends jq"
}
