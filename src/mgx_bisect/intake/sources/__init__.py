"""Where bug reports and their files come from.

A new source, such as another issue tracker, is a module here that returns a `BugReport`
(`posts.py`), as `github.py` does. `intake/drafting.py` chooses the source by the address.
"""
