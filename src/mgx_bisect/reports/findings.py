"""What was found past the commit, in the words that every format uses."""

from urllib.parse import quote

from mgx_bisect.bisect.answers import Direction
from mgx_bisect.store.explanation import HunkInfo
from mgx_bisect.store.result import REDUCING_STOPPED, Result, Section
from mgx_bisect.text import count

REDUCED_TITLE = "The reduced model"


def address(result: Result, hunk: HunkInfo) -> str | None:
    """Of the hunk's first line on GitHub, unless its path would mean more in an address."""
    url = result.commits[str(result.culprit)].url
    deleted = hunk.diff.startswith("deleted file")
    if deleted or not (url and hunk.line and quote(hunk.path) == hunk.path):
        return None
    return f"{url.rpartition('/commit/')[0]}/blob/{result.culprit}/{hunk.path}#L{hunk.line}"


def hunks_title(result: Result) -> str:
    assert result.hunks
    fix = result.direction is Direction.FIX
    if len(result.hunks.needed) > 1:
        return "The hunks that fix it" if fix else "The hunks that break it"
    return "The hunk that fixes it" if fix else "The hunk that breaks it"


def hunks_text(result: Result) -> str:
    hunks = result.hunks
    assert hunks
    commit, does = ("fix", "passes") if result.direction is Direction.FIX else ("culprit", "fails")
    if hunks.total == 1:
        return f"It is the {commit}'s only hunk."
    needed = len(hunks.needed)
    some = "all" if needed == hunks.total else f"only {needed} of"
    sentences = [f"The parent {does} with {some} the {commit}'s {count(hunks.total, 'hunk')}."]
    if not hunks.complete:
        sentences.append("Fewer may do: `explain --hunks` goes on from here.")
    elif needed > 1:
        sentences.append(
            f"When each is left out in turn, it no longer {does} so, or does not build."
        )
    if hunks.provisional:
        sentences.append("No whole build has confirmed that.")
    elif hunks.built_with:
        sentences.append(
            f"The whole build that confirmed it also had {_places(hunks.built_with)}, so that the "
            "other sources would compile."
        )
    sentences += [f"It also {does} with just {_places(other)}." for other in hunks.others]
    return " ".join(filter(None, [*sentences, hunks.fallback]))


def _places(hunks: list[HunkInfo]) -> str:
    return ", ".join(hunk.place for hunk in hunks)


def own_sections(result: Result) -> list[Section]:
    """The stored ones, less the word of a stopped reduction that a later one has finished."""
    return [s for s in result.sections if not (result.reduced and s.title == REDUCING_STOPPED)]


def has_stopped(section: Section) -> bool:
    return " stopped" in section.title


def around_hunks(result: Result) -> tuple[list[Section], list[Section]]:
    """The sections that go before the hunks, and those about reverts and stopped steps."""
    current = own_sections(result)
    after = [each for each in current if " reverted" in each.title or has_stopped(each)]
    return [each for each in current if each not in after], after


def sections(result: Result) -> list[Section]:
    """A run's own, with its hunks, as plain text."""
    before, after = around_hunks(result)
    if result.hunks:
        before.append(hunks_section(result))
    return before + after


def hunks_section(result: Result) -> Section:
    assert result.hunks
    code = "\n".join(f"{hunk.place}\n{hunk.diff}" for hunk in result.hunks.needed)
    return Section(title=hunks_title(result), text=hunks_text(result), code=code)
