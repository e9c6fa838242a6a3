"""`mgx-bisect explain` and `--find-fix`: a culprit's pass and hunks, its revert and its fix."""
