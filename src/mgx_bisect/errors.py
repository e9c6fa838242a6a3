"""The ways in which a command ends early. Each has its own exit code."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """A fault that the user can act on. The message names the cause and the remedy."""

    exit_code: int


class BadInputError(Error):
    exit_code = 2


class BrokenEnvironmentError(Error):
    """The machine is at fault, so no commit may be marked."""

    exit_code = 3


class CancelledError(Exception):
    """A probe was stopped because nobody waits for its result any longer."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a mistyped word, to append to a message."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0)
    return f" The nearest valid choice is '{nearest[0]}'." if nearest else ""
