#!/bin/sh
# Runs one compiler command. If it fails, tries again in ways that let an old commit compile with a
# newer compiler and standard library. A file that compiles as it is gets no help.
here=${0%/*}
case $1 in ccache) compiler=$2 ;; *) compiler=$1 && set -- $CCACHE_PREFIX "$@" ;; esac
# The virtual GPU runs a kernel from its bitcode, which it must find in a bundle that is not packed.
if [ -n "$MGX_EMBED_BITCODE" ]; then
    case " $* " in *" -x hip "* | *" -xhip "*) set -- "$@" -Xclang -fembed-bitcode=bitcode ;; esac
    case " $* " in *" --offload-compress "*) set -- "$@" --no-offload-compress ;; esac
fi
[ -z "$MGX_NO_RETRY" ] || exec "$@"
log=$(mktemp) || exec "$@"
trap 'rm -f "$log"' EXIT

attempt() {
    "$@" > "$log" 2>&1
    status=$?
    # A compiler that crashed or was killed would do so again.
    if [ $status != 1 ] || ! grep -q 'error: ' "$log"; then finish; fi
}

finish() {
    [ $status = 0 ] || printf '%s' "$emptied"
    cat "$log"
    exit $status
}

emptied=
attempt "$@"
# Standard headers include fewer of each other with each release, and warnings turn into errors.
case $("$compiler" --version) in *clang*) lenient=-Wno-everything ;; *) lenient=-fpermissive ;; esac
set -- "$@" -include "$here/standard_headers.hpp" $lenient
[ -z "$MGX_EMPTY_HEADERS" ] || set -- "$@" -idirafter "$MGX_EMPTY_HEADERS"
attempt "$@"

# A light build lacks some dependencies, whose headers a source may include and never use.
while [ -n "$MGX_EMPTY_HEADERS" ]; do
    header=$(sed -nE -e "s/.*fatal error: '(.+)' file not found.*/\1/p" \
        -e 's/.*fatal error: (.+): No such file or directory$/\1/p' "$log" | head -n 1)
    case $header in '' | migraphx/* | /* | *..*) break ;; esac
    case $emptied in *"'$header'"*) break ;; esac
    mkdir -p "$(dirname "$MGX_EMPTY_HEADERS/$header")" && : >> "$MGX_EMPTY_HEADERS/$header"
    emptied="${emptied}error: '$header' is missing, and an empty header did not serve in its place
"
    attempt "$@"
done
finish
