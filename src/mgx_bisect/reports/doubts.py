"""Tells what casts doubt on an answer from what only adds to it.

A result stores its notes as text, so they are known here by their words.
"""

import re

from mgx_bisect.bisect.reasons import Reason
from mgx_bisect.store.result import Result

_REASONS = (
    Reason.ALSO_GOOD_FAILS,
    Reason.BRANCH_NOT_BISECTED,
    Reason.ENDS_SWAPPED,
    Reason.MATCHES_DIFFER,
    Reason.MAY_BE_ANOTHER_BUG,
    Reason.OTHER_TRANSITION,
    Reason.ROOT_FAILS,
    Reason.STRAY_FAILURE,
)
# Of the notes and the sections that no `Reason` makes.
PHRASES = (
    "This rests on partial builds",
    "This rests on the host form alone",
    "but the GPU form disagrees",
    "is the edge of a shallow clone",
    "is a merge, and no commit of the branch",
    "A patch applies on only one side",
    "applies to none of the commits",
    "may be the cause",
    "may have decided",
    "Git could not check out some commits",
    "The change is spread over several commits",
    "the revert does not cure it",
)


def _longest_phrase(reason: Reason) -> str:
    return str(max(re.split(r"\{.*?\}", reason.value), key=len))


_ALL_PHRASES = (*PHRASES, *map(_longest_phrase, _REASONS))


def casts_doubt(text: str) -> bool:
    return any(phrase in text for phrase in _ALL_PHRASES)


def warnings(result: Result) -> list[str]:
    """Why the answer may be the wrong commit, or not the whole cause."""
    notes = [note for note in result.notes if casts_doubt(note)]
    return notes + [f"{s.title}: {s.text}" for s in result.sections if casts_doubt(s.text)]


def other_notes(result: Result) -> list[str]:
    return [note for note in result.notes if not casts_doubt(note)]
