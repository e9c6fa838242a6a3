"""Where bug reports and their files come from.

A new source, such as another issue tracker, is a module here that returns a `BugReport`
(`posts.py`), as `github.py` does. `registry.py` lists them.
"""
