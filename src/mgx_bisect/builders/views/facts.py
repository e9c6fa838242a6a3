"""What a probe of the user's own command records, and the notes that come of it."""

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
_NOTES = {
    NO_CHECKOUT: "Git could not check out some commits, so they were not tested: {}",
    COPIED: "Overlays are not available here, so the commands ran in {}.",
    UNCOVERED: "What the commands wrote outside that copy stays on your disk, and may have decided "
    "a verdict.",
    OWN_BUILD: "Each commit was built on top of your own {}, which may hold your configuration.",
    COMMAND_WROTE: "The command wrote {}, which was not kept. Write results to an absolute path "
    "outside the clone, and do any building in --build.",
    BUILD_WROTE: "The build wrote {}, which was not kept.",
}
_MOST_NAMED = 5
_MORE = " and more"


def some_of(paths: Iterable[Path | str]) -> str:
    names = list(map(str, paths))
    return ", ".join(names[:_MOST_NAMED]) + (_MORE if len(names) > _MOST_NAMED else "")


def listed(fact: str, paths: Iterable[Path]) -> dict[str, str]:
    return {fact: text} if (text := some_of(paths)) else {}


def notes_on(observations: Iterable[Observation]) -> Iterator[str]:
    facts = [each.facts for each in observations]
    for fact, note in _NOTES.items():
        if found := [each[fact] for each in facts if fact in each]:
            names = outermost([*map(Path, ", ".join(found).replace(_MORE, "").split(", "))])
            is_whole = fact == NO_CHECKOUT or found[0].endswith(_MORE)
            yield note.format(found[0] if is_whole else some_of(names))
