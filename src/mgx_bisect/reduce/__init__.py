"""`mgx-bisect reduce`: shrinks a model while its failure stays the same."""
