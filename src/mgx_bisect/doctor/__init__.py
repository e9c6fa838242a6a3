"""`mgx-bisect doctor`: whether this machine can run a search."""
