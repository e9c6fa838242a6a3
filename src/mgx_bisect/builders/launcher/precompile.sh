#!/bin/sh
# Runs one compiler command with a precompiled header: of the standard library, and of the project's
# headers too if `project/objects` names some for its object. ccache starts this only when it has no
# object for the plain command, so a build that is all cached precompiles nothing.
here=$(basename "${0%/*}")

version=$here/version-$(echo "$1" | cksum | tr ' ' -)
[ -e "$version" ] || { "$1" --version > "$version.$$"; mv "$version.$$" "$version"; }
clang=
if grep -q clang "$version"; then clang=1; fi

flags= source= object= depfile= previous=
for word; do
    case $previous in -o) object=$word ;; -MF) depfile=$word ;; esac
    case $word in
        -include | -x* | -E | --offload*) exec "$@" ;;
        -fmacro-prefix-map=* | -D__HIP*) ;;
        -g*) [ -n "$clang" ] || flags="$flags $word" ;;
        -std* | -[OfmU]* | -pthread | -D_* | -DNDEBUG | --*=*) flags="$flags $word" ;;
        *.cpp | *.cc | *.cxx) source=$word ;;
    esac
    previous=$word
done
[ -n "$source" ] || exec "$@"

# precompile HEADER TEXT COMMAND...: succeeds if `-include HEADER` now reads TEXT precompiled.
precompile() {
    name=$1 text=$2
    shift 2
    if [ ! -e "$name" ]; then
        # The other compilers do without it meanwhile, rather than wait.
        (
            flock -n 9 && [ ! -e "$name" ] || exit
            "$@" -w ${clang:+-fpch-instantiate-templates} -MD -MT header -MF "$name.d" \
                -x c++-header "$text" -o "$name.new" && mv "$name.new" "$name.gch"
            [ $? -lt 128 ] && cp "$text" "$name"
        ) 9> "$name.lock" > /dev/null 2>&1
    fi
    [ -e "$name" ] && [ -e "$name.gch" ]
}

# precompile_project COMMAND...: with the command's flags, less those that name its own files.
precompile_project() {
    previous=
    for word; do
        shift
        case $previous in -o | -MT | -MF) ;; *)
            case $word in -o | -MT | -MF | -MD | -c | -fmacro-prefix-map=* | "$source") ;; *)
                set -- "$@" "$word"
            esac
        esac
        previous=$word
    done
    if [ -n "$clang" ]; then
        # clang adds to the standard library's, which takes little more than one source gains.
        precompile "$project" "$here/project/$headers.txt" "$@" -include "$standard"
    else
        # GCC starts anew, which pays only once several sources have asked.
        echo >> "$project.asked"
        [ "$(wc -l < "$project.asked")" -ge 5 ] && precompile \
            "$project" "$here/project/$headers.txt" "$@" -include "$here/standard_headers.hpp"
    fi
}

standard=$here/$(echo "$1$flags" | cksum | tr ' ' -).hpp
precompile "$standard" "$here/standard_headers.hpp" "$1" $flags || exec "$@"
header=$standard
headers=$(awk -v object="$object" '$2 == object { last = $1 } END { print last }' \
    "$here/project/objects" 2> /dev/null)
project=$here/project/$headers-${standard##*/}
if [ -n "$headers" ] && [ -n "$depfile" ] && precompile_project "$@"; then header=$project; fi

log=$("$@" -include "$header" 2>&1)
status=$?
case $log in *"precompiled header"* | *"PCH file"* | *"AST file"*)
    rm -f "$header" "$header.gch"
    exec "$@"
esac
# A bundle that fails is split, and what broke it then comes here by itself.
[ $status = 0 ] || [ -n "$MGX_NO_RETRY" ] || exec "$@"
if [ $status = 0 ] && [ -f "$depfile" ]; then
    # A compiler need not list what it read precompiled, and Ninja and ccache go by that list.
    if [ "$header" = "$project" ]; then
        sed -i '$s/$/ \\/' "$depfile" && sed '1s/^header://' "$header.d" >> "$depfile" || exec "$@"
    fi
    # ccache gives the list to other build folders, which may never make the header.
    sed -i -E "s# ([\\].|[^ \\])*$here/[^ ]*##g" "$depfile"
fi
[ -z "$log" ] || echo "$log" >&2
exit $status
