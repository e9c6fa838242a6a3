"""Why a search did or concluded something. Code goes by a reason and its fields, never by words."""

from enum import Enum, StrEnum


class Purpose(StrEnum):
    """What a probe is for."""

    BAD_END = "bad end"
    GOOD_END = "good end"
    NEAR_BAD_END = "near the bad end"
    NEAR_GOOD_END = "near the good end"
    BAD_END_AGAIN = "bad end, again"
    GOOD_END_AGAIN = "good end, again"
    MAY_BE_FLAKY = "bad end, in case the failure is flaky"
    WHAT_VARIES = "bad end, to see what varies"
    COVERAGE = "bad end, to see which lines run"
    STEP_BACK = "looking for a good commit"
    MERGE_BASE = "merge base"
    MERGED_BRANCH = "merged branch"
    BISECT = "bisect"
    REPEAT = "repeat"
    RERUN = "rerun"
    CONFIRM = "confirm"
    WORDING = "where the failure changes"
    MEASURE_ENDS = "measuring the ends"
    MEASURE_STEP = "measuring the step"


class Reason(Enum):
    BAD_END_PASSES = "The bad end, {end:.10}, passed in all {runs}."
    BAD_END_TOO_RARE = (
        "The bad end failed in only {fails} of {runs} runs. That is too rare to bisect."
    )
    BAD_END_HIDDEN = (
        "The bad end, {end:.10}, is untestable ({why}), and its nearest testable neighbour, "
        "{neighbour:.10}, passes."
    )
    BAD_END_UNTESTABLE = (
        "The bad end, {end:.10}, is untestable ({why}), and so is every neighbour that was tried."
    )
    GOOD_END_FAILS = "The good end, {end:.10}, fails in the same way as the bad end."
    GOOD_END_HIDDEN = (
        "The good end, {end:.10}, is untestable ({why}), and its nearest testable neighbours on "
        "both sides fail."
    )
    GOOD_END_UNTESTABLE = (
        "The good end, {end:.10}, is untestable ({why}), and no commit was seen to pass."
    )
    GOOD_END_NOT_NEEDED = (
        "The good end, {end:.10}, was not tested, since a commit nearer to the bad end passes."
    )
    END_REPLACED = (
        "The {side}, {end:.10}, is untestable ({why}), so its neighbour {neighbour:.10} stands in "
        "for it."
    )
    BASE_REPLACED = (
        "The merge base, {base:.10}, is untestable, so its neighbour {neighbour:.10} was tested "
        "instead."
    )
    OLDER_UNTESTABLE = (
        "The commits tried before {oldest:.10} are untestable, or fail in another way."
    )
    UNRELATED_HISTORY = "{merge:.10} merges an unrelated history."
    BRANCH_NOT_BISECTED = (
        "The branch that {merge:.10} merges was not bisected: it already gave the merge's verdict "
        "where it forked, at {base:.10}."
    )
    OTHER_TRANSITION = "The verdict also changes between {one:.10} ({was}) and {other:.10} ({now})."
    SHORT_CUTS_MISLED = (
        "Partial builds gave other verdicts than full ones at {commits}, so the search went on "
        "with full builds."
    )
    ENDS_SWAPPED = (
        "The bad end, {bad:.10}, passes and the good end, {good:.10}, fails. They may be the wrong "
        "way round: swap --good and --bad."
    )
    ALSO_GOOD_FAILS = "{commit:.10} was given as good, but it fails."
    ROOT_FAILS = (
        "{merge:.10} merges an unrelated history, which fails from its first commit, {root:.10}."
    )
    STRAY_FAILURE = "{commit:.10} failed once and then passed {passes} times, so it counts as good."
    EARLIER_CONTRADICTED = (
        "{commit:.10} no longer does what an earlier run saw, so something outside the repository "
        "has changed. What earlier runs saw was set aside."
    )
    NUMBER_VARIES = "A number in the failure changes from commit to commit, so it was not compared."
    MATCHES_DIFFER = (
        "The failures that the pattern matched differ from each other: {commit:.10} prints "
        '"{theirs}" where the bad end prints "{ours}". If they are two bugs, narrow --expect.'
    )
    UNDOING_CURES = "It is one bug in several forms: {at:.10} passes with {undone}."
    OLDER_IS_GONE = "The other failure in its history is gone: {at:.10} passes with {undone}."
    LATER_ONLY_REWORD = (
        "It is one bug in several forms: with the later changes applied, {commit:.10} alone turns "
        "a pass into today's failure."
    )
    ONE_BUG_BY_TEXT = "Its first failure and today's count as one bug, since {rules}."
    OLDER_UNDONE = (
        "The other failure in its history is a bug of its own. With {undone}, {before:.10} passes "
        "and {after:.10} fails, and the evidence is of those runs."
    )
    LINES_LOST = (
        "The output is too long to keep whole, so lines that were left out may have decided "
        "whether two failures are the same. --expect keeps the lines that it matches."
    )
    MAY_BE_ANOTHER_BUG = (
        "Neither the text of the failures nor undoing these commits shows whether this is one bug "
        "or several. An older failure can also hide the commit that brought a newer one. If they "
        "are one bug, give an --expect that matches them all, or --any-failure."
    )
    EXIT_CODE_COUNTS = (
        "The bad end's command cannot be run ({ending}), though an older commit's can. That counts "
        "as the failure."
    )
    ANOTHER_FAILURE = "another failure, {how}"

    def __call__(self, **fields: object) -> "Note":
        note = Note(self.value.format(**fields))
        note.reason, note.fields = self, fields
        return note


class Note(str):
    """A reason and its fields. As a string, it is what a report shows of them."""

    reason: Reason
    fields: dict[str, object]


def reason_of(text: str) -> Reason | None:
    return text.reason if isinstance(text, Note) else None
