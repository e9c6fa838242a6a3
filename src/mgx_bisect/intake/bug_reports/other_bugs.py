"""What a report quotes only to say that its own bug is another."""

import re
from dataclasses import replace

from mgx_bisect.intake.sources.posts import PostLine

_OTHER_BUG = (
    r"(?i)\b(?:(?:is|was|.s) ?n[o']t(?: related to| like)?|unlike|unrelated to) the "
    r"(?:known|old|usual|earlier|previous|(?:same |other )?(?:bug|issue|error)|(?=[`\"]))"
)
_QUOTATION = r"`[^`]*`|\"[^\"]*\"|what\(\):[^.,;]*"
# The quotation follows at once. After a verb it would be the reporter's own.
_DISOWNED = re.compile(
    rf"{_OTHER_BUG}(?: (?:bug|issue|error|one|with|as|in|#\d+),?){{0,5}} ?\(?(?:{_QUOTATION})"
)
_LEADS_TO_BLOCK = re.compile(
    rf"{_OTHER_BUG}(?: (?:bug|issue|error|one|as|in|#\d+),?){{0,5}} (?:which|that) \w+:\W*$"
)


def without_disowned(line: PostLine) -> PostLine:
    """As in "this is not the known `Dangling reference` error"."""
    is_found = not line.fenced and _DISOWNED.search(line.text)
    return replace(line, whole=_DISOWNED.sub("", line.text)) if is_found else line


def disowns_next_block(line: PostLine) -> bool:
    return not line.fenced and bool(_LEADS_TO_BLOCK.search(line.text))
