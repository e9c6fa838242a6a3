#!/bin/sh
# Runs one compiler command with the standard library's headers precompiled. ccache starts it only
# when it has no object for the plain command, so a build that is all cached precompiles nothing.
here=$(basename "${0%/*}")
flags= cxx= previous= depfile=
for word; do
    case $word in
        -include | -x* | -E | --offload*) exec "$@" ;;
        -fmacro-prefix-map=*) ;;
        -std* | -[OgfmU]* | -pthread | -D_* | -DNDEBUG | --*=*) flags="$flags $word" ;;
        *.cpp | *.cc | *.cxx) cxx=1 ;;
    esac
    [ "$previous" != -MF ] || depfile=$word
    previous=$word
done
[ -n "$cxx" ] || exec "$@"

header=$here/$(echo "$1$flags" | cksum | tr ' ' -).hpp
if [ ! -e "$header" ]; then
    # The other compilers do without it meanwhile, rather than wait.
    (
        flock -n 9 && [ ! -e "$header" ] || exit
        "$1" $flags -w -x c++-header "$here/standard_headers.hpp" -o "$header.new" \
            && mv "$header.new" "$header.gch"
        [ $? -lt 128 ] && cp "$here/standard_headers.hpp" "$header"
    ) 9> "$header.lock" > /dev/null 2>&1
fi
[ -e "$header" ] && [ -e "$header.gch" ] || exec "$@"

log=$("$@" -include "$header" 2>&1)
status=$?
case $log in *"precompiled header"* | *"PCH file"* | *"AST file"*) rm -f "$header" "$header.gch" ;; esac
[ $status = 0 ] || [ -n "$MGX_NO_RETRY" ] || exec "$@"
# ccache gives this list to other build folders, which may never make the header.
[ ! -f "$depfile" ] || sed -i -E "s# [^ ]*$here/[^ ]*##g" "$depfile"
[ -z "$log" ] || echo "$log" >&2
exit $status
