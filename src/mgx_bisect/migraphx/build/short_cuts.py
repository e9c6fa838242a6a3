"""How a slice or a trimmed build gives way to a full one."""

from collections.abc import Iterator
from contextlib import contextmanager


class NoShortCutError(Exception):
    """The full build is needed after all. The message says why."""


@contextmanager
def or_no_short_cut() -> Iterator[None]:
    """A short cut reads much into a commit's files and commands, which a full build need not."""
    try:
        yield
    except (LookupError, ValueError, FileNotFoundError) as error:
        raise NoShortCutError(f"its files or commands were not understood: {error!r}") from error
