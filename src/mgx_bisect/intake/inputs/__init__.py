"""Drafts a case from one thing to run, which the user gave or a bug report holds.

`models.py`, `commands.py`, `scripts.py` and `cpp_tests.py` each draft one sort of input. The other
modules carry the tests of a diff into a C++ program that compiles at other commits too.
"""
