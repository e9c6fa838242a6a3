#!/bin/sh
# Logs the sources that a compiler command is given, and runs it. ccache starts this only when it
# lacks the object, so the log has what was really compiled.
for word; do
    case $word in
        unit-*.cxx) cut -d '"' -f 2 "$word" ;; # a bundle, whose lines each include a source
        *.c | *.cc | *.cpp | *.cxx | *.hip) printf '%s\n' "$word" ;;
    esac
done >> compiled.log
exec "$@"
