"""The kinds of case.

A new kind is a subclass of `MigraphxForm` (`base.py`) here, and a line in `registry.py`, which
lists the kinds by the name that `case.toml` gives them.
"""
