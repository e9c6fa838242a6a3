"""What a probe of the user's own command records, and the notes that come of it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mgx_bisect.bisect.observations import Observation
from mgx_bisect.builders.views.surroundings import outermost

# Among an observation's facts. The first three are lists of paths.
COMMAND_WROTE = "command wrote"
BUILD_WROTE = "build wrote"
OWN_BUILD = "built over"
NO_CHECKOUT = "no checkout"
COPIED = "ran in"
UNCOVERED = "outside files"
REFUSED = "refused"
LEFT_SUBMODULE = "submodule left"
_NOTES = {
    NO_CHECKOUT: "Git could not check out some commits, so they were not tested: {}",
    COPIED: "Overlays are not available here, so the commands ran in {}.",
    UNCOVERED: "What the commands wrote outside that copy stays on your disk, and may have decided "
    "a verdict.",
    OWN_BUILD: "Each commit was built on top of your own {}, which may hold your configuration.",
    REFUSED: "A run failed with '{}', which may have decided a verdict. In a view, a file cannot "
    "be renamed or linked between the clone and other folders, and some folders cannot be renamed "
    "or removed.",
    LEFT_SUBMODULE: "The shallow submodule {} lacks a commit, so it was left as git leaves it. "
    "That may have decided a verdict.",
    COMMAND_WROTE: "Not kept: what the command wrote to {}. Do any building in --build. To keep "
    "results, write them to a folder outside the clone that MGX_BISECT_SHARED names.",
    BUILD_WROTE: "Not kept: what the build wrote to {}.",
}
_MOST_NAMED = 5
_MORE = " and more"


def some_of(paths: Iterable[Path | str]) -> str:
    names = list(map(str, paths))
    return ", ".join(names[:_MOST_NAMED]) + (_MORE if len(names) > _MOST_NAMED else "")


def listed(fact: str, paths: Iterable[Path]) -> dict[str, str]:
    return {fact: text} if (text := some_of(paths)) else {}


def refusal(output: str) -> dict[str, str]:
    """The errors that a view's mounts can cause."""
    found = re.search(r"cross-device link|EXDEV|resource busy|EBUSY", output)
    return {REFUSED: found[0]} if found else {}


def notes_on(observations: Iterable[Observation]) -> Iterator[str]:
    facts = [each.facts for each in observations]
    for fact, note in _NOTES.items():
        if found := [each[fact] for each in facts if fact in each]:
            names = outermost([*map(Path, ", ".join(found).replace(_MORE, "").split(", "))])
            is_whole = fact == NO_CHECKOUT or found[0].endswith(_MORE)
            yield note.format(found[0] if is_whole else some_of(names))
