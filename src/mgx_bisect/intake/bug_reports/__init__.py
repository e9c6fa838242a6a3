"""Reads a bug report, whatever its source, for its repro, failure, versions, variables and GPU.

`report_case.py` is the way in. It chooses among the repros that `repros.py` finds, has
`chosen_repro.py` draft that one, and adds what the other modules read in the text.
"""
