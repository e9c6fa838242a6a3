"""Reads a bug report for its repro, its failure, its versions, its variables and its GPU."""
