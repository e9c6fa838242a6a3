"""The ways in which a command ends early. Each has its own exit code."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

_MOST_LISTED = 20


class Error(Exception):
    """A fault that the user can act on. The message names the cause and the remedy."""

    exit_code: int


class BadInputError(Error):
    exit_code = 2


class MissingFlagError(BadInputError):
    """Something that only the user can settle. A terminal asks for the flag's value instead."""

    def __init__(self, problem: str, flag: str, takes: str = "", meaning: str = "") -> None:
        usage = " ".join(part for part in (flag, takes, meaning) if part)
        super().__init__(f"{problem}\nGive {usage}.")
        self.problem = problem
        self.flag = flag
        self.takes = takes
        self.meaning = meaning


class BrokenEnvironmentError(Error):
    """The machine is at fault, so no commit may be marked."""

    exit_code = 3


class MissingImageError(BrokenEnvironmentError):
    """An image would have to be pulled or built, and the caller does not allow that."""


class TooCostlyError(Error):
    """A probe would take far longer than its caller allows. The machine is not at fault."""

    exit_code = 3


class CancelledError(Exception):
    """A probe was stopped because nobody waits for its result any longer."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message: the choice nearest to a mistyped word, or all of a few."""
    valid = sorted(set(choices))
    if 0 < len(valid) <= _MOST_LISTED and not difflib.get_close_matches(word, valid):
        return f" The valid choices are: {', '.join(valid)}."
    nearest = difflib.get_close_matches(word, valid, n=1, cutoff=0)
    return f" The nearest valid choice is '{nearest[0]}'." if nearest else ""


def explain_invalid(errors: Iterable[Mapping[str, Any]], keys: Collection[str]) -> str:
    """Pydantic's complaints about a table whose valid keys are `keys`, in the words of its file."""
    sentences: dict[str, str] = {}
    for error in islice(errors, _MOST_LISTED):
        path = [str(part) for part in error["loc"] if "[" not in str(part)]
        key = ".".join(path[:1] if path[1:] in (["str"], ["constrained-str"]) else path)
        if error["type"] == "extra_forbidden":
            sentence = f"'{key}' is not a known key.{suggest(key, keys) if len(path) == 1 else ''}"
        elif error["type"] == "missing":
            sentence = f"'{key}' is missing."
        else:
            message = error["msg"].removeprefix("Value error, ").replace("tuple", "list")
            sentence = f"'{key}': {message}." if key else f"{message}."
        sentences.setdefault(key, sentence)
    return " ".join(sentences.values())
