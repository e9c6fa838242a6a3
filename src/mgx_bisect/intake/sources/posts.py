"""A bug report as its lines, code blocks and links, each of which knows where it stands."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby, islice, pairwise
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import without_query
from mgx_bisect.intake.sources.commit_headers import commit_headers
from mgx_bisect.text import clip, plain, plain_spaces

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LARGEST_REPORT = 2**20
_MOST_LINES = 20_000
_MOST_LINKS = 500
_LONGEST_READ = 1000  # of one line, wherever it is not part of a program
_URL = re.compile(r"""https?://[^\s<>()\[\]"'`|]+(?<![.,;:!?*_])""")
_TAGS = re.compile(r"</?(?:details|summary|pre|code|b|p|br)\s?/?>", re.I)
_COMMENT = re.compile(r"^ *<!--(?:(?!<!--).)*?-->", re.S | re.M)


@dataclass(frozen=True, order=True)
class PostLine:
    post: int  # 0 for the report itself, and then its comments
    number: int  # 0 for the title
    whole: str = field(compare=False)
    fenced: bool = field(default=False, compare=False)
    heading: str = field(default="", compare=False)  # of its section
    fix: str = field(default="", compare=False)  # the commit, if the line heads that commit's diff

    @cached_property
    def text(self) -> str:
        return plain_spaces(self.whole[:_LONGEST_READ])

    @property
    def place(self) -> str:
        comment = f"comment {self.post}, " if self.post else ""
        return f"{comment}line {self.number}" if self.number else "the title"

    def __str__(self) -> str:
        return f"{self.place}: {clip(plain(self.whole.strip()), 120)}"


@dataclass(frozen=True)
class Finding:
    """A value that a report gives, or that it lacks."""

    key: str
    value: str | None
    line: PostLine | None = None
    remark: str = ""

    def __str__(self) -> str:
        text = self.key
        if self.value:
            text += f" = {self.value}"
        elif not self.line:
            text += ": not in the report"
        if self.remark:
            text += f" ({self.remark})"
        return f"{text}\n    {self.line}" if self.line else text


@dataclass(frozen=True)
class Link:
    url: str
    label: str
    line: PostLine

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(without_query(self.url))).name


def joined(lines: Sequence[PostLine]) -> str:
    return "".join(f"{line.whole}\n" for line in lines)


def require_size(size: int, name: str) -> None:
    if size > LARGEST_REPORT:
        raise BadInputError(
            f"{name} is larger than 1 MB, the limit for a report. Move its long log to a file of "
            "its own, and give that with --from-log."
        )


@dataclass(frozen=True)
class BugReport:
    name: str
    posts: Sequence[str]  # in Markdown or plain text
    folder: Path  # where the files that it names may be
    title: str = ""
    url: str = ""

    def __post_init__(self) -> None:
        require_size(sum(len(post.encode(errors="replace")) for post in self.posts), self.name)
        if sum(post.count("\n") for post in self.posts) > _MOST_LINES:
            raise BadInputError(
                f"{self.name} has more than {_MOST_LINES:,} lines, the limit for a report."
            )

    @cached_property
    def blocks(self) -> list[list[PostLine]]:
        """Each fenced block, and each stretch of text between two."""
        title = [[PostLine(0, 0, self.title)]] if self.title else []
        return [*title, *(b for n, post in enumerate(self.posts) for b in _blocks(post, n))]

    @cached_property
    def lines(self) -> list[PostLine]:
        return [line for block in self.blocks for line in block]

    @cached_property
    def links(self) -> list[Link]:
        found = (link for line in self.lines if "://" in line.text for link in _links(line))
        return list(islice(found, _MOST_LINKS))

    @property
    def subject(self) -> str:
        first = next((line.text for line in self.lines if line.text.strip()), "")
        is_title = self.title or (first.startswith("# ") and "description" not in first.lower())
        return clip(plain(first).strip("# "), 120) if is_title else ""


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False})


def _blocks(post: str, index: int) -> Iterator[list[PostLine]]:
    # GitHub does not show a comment, so nobody has read it.
    post = _COMMENT.sub(lambda found: "\n" * found[0].count("\n"), post)
    texts = post.split("\n")
    tokens: list[Token] = []
    _parser().block.parse(post, _parser(), {}, tokens)
    fences: dict[int, int | None] = {}
    headings = {}
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            content = token.content.removesuffix("\n").split("\n")
            fences |= dict.fromkeys(range(start, end))
            for at, text in zip(range(start + 1, end), content, strict=False):
                texts[at], fences[at] = text, start
        elif token.type == "heading_open" and following:
            headings[start] = following.content.strip("*: ")[:100]
    lines, heading, fixes = [], "", commit_headers(texts)
    for at, text in enumerate(texts):
        heading = headings.get(at, heading)
        shown = text if at in fences else _TAGS.sub("", text)
        lines.append(PostLine(index, at + 1, shown, at in fences, heading, fixes.get(at, "")))
    for fence, group in groupby(lines, lambda line: fences.get(line.number - 1, -1)):
        if fence is not None:
            yield list(group)


def _links(line: PostLine) -> Iterator[Link]:
    labels = {}
    if not line.fenced and re.search(r"\]\([^()]+\)", line.text):
        tokens = _parser().parseInline(line.text)[0].children or []
        for token, following in pairwise(tokens):
            if token.type == "link_open":
                labels[str(token.attrs["href"])] = following.content
    for url in dict.fromkeys([*labels, *_URL.findall(line.text)]):
        if url.startswith(("http://", "https://")):
            yield Link(url, labels.get(url, ""), line)
