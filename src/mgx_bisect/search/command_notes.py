"""What a result says of the files that a user's own commands saw and wrote."""

from collections.abc import Iterator

from mgx_bisect.builders.views.facts import notes_on
from mgx_bisect.search.outcome import SearchOutcome


def of_command(outcome: SearchOutcome) -> Iterator[str]:
    yield from outcome.experiment.edit_notes()
    yield from notes_on(each for runs in outcome.seen.values() for each in runs)
