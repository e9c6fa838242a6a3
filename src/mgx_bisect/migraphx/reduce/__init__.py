"""Shrinks a model while its failure stays the same."""
