"""`mgx-bisect case add`: from a bug report or a file to a case."""
