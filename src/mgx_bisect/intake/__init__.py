"""`mgx-bisect case add`: from a bug report or a file to a case.

    sources/      where a report and its files come from, such as a GitHub issue
    bug_reports/  what a report says: its repro, its error, its versions and its GPU
    inputs/       one model, command, script or test, given alone or found in a report

`drafting.py` is the way in. It tells what the user gave, and returns a `Draft` (`draft.py`), which
`writing.py` saves as a case. The kinds of case themselves are in `cases/kinds/`.
"""
