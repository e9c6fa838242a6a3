"""Works out which tests a diff brings, and gathers what they need from the repository."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import PurePosixPath

from mgx_bisect.errors import BadInputError
from mgx_bisect.git import Repository
from mgx_bisect.git.command import GitError, as_text
from mgx_bisect.home import Home
from mgx_bisect.intake.draft import Report
from mgx_bisect.intake.inputs.cpp_source import (
    code_of,
    declarations,
    declared,
    head,
    included,
    reached,
    tests_in,
)
from mgx_bisect.intake.inputs.diffs import FileDiff, without_spaces
from mgx_bisect.intake.inputs.joined_tests import DiffedTest, is_provided, without_guard
from mgx_bisect.migraphx.revisions import Resolver


@dataclass(frozen=True)
class NearbyFiles:
    """MIGraphX's files near a report. The repository is opened only if one is asked for."""

    report: Report
    home: Home

    @cached_property
    def repository(self) -> Repository:
        return Repository.open(self.report.repo, self.home)

    @cached_property
    def commits(self) -> dict[str, str]:
        """Where to look for a file: at the bad end, on the mainline, and at the good end."""
        ends = self.report.values
        names = {"bad": ends.get("bad"), "main": self.repository.mainline, "good": ends.get("good")}
        resolver = Resolver(self.repository)
        return {end: resolver.obtain(name)[0] for end, name in names.items() if name}

    @property
    def likeliest(self) -> str:
        return next(iter(self.commits.values()))

    def versions(self, path: str, blob: str | None = None) -> Iterator[bytes]:
        names = [f"{commit}:{path}" for commit in self.commits.values()]
        for name in [blob, *names] if blob else names:
            with suppress(GitError):
                yield self.repository.run("cat-file", "blob", name)

    def grep(self, *options: str, within: str) -> str:
        repository, commit = self.repository, self.likeliest
        with suppress(GitError):  # which it is if nothing matches
            return as_text(repository.run("grep", "--no-color", *options, commit, "--", within))
        return ""

    def naming(self, word: str) -> set[str]:
        """The files under src/ that hold it."""
        found = self.grep("-lwF", "-e", word, within=":(top)src")
        return {line.partition(":")[2] for line in found.splitlines()}


def before_fix(changes: Sequence[FileDiff], tree: NearbyFiles) -> str | None:
    """The parent of the oldest commit that a diff's headers name, if the repository has them.

    A patch from somebody's own branch names a commit that nobody else has, which is no fault.
    """
    parents = []
    for commit in dict.fromkeys(each.commit for each in changes if each.commit):
        try:
            parents.append(Resolver(tree.repository).resolve(f"{commit}^")[0])
        except (BadInputError, GitError):
            return None
    if not parents:
        return None
    holds = tree.repository.holds
    oldest = reduce(lambda one, other: other if holds(one, other) else one, parents)
    return None if "good" in tree.commits and holds(tree.commits["good"], oldest) else oldest


@dataclass(frozen=True)
class FixDiff:
    changes: Sequence[FileDiff]  # a series of commits may change one file several times
    tree: NearbyFiles

    @cached_property
    def _files(self) -> dict[str, tuple[list[str], list[str]]]:
        """The declarations of each C++ file under test/, before and after."""
        paths = (each.path for each in self.changes if re.fullmatch(r"test/.+\.[ch]pp", each.path))
        return {path: self._apply(path) for path in dict.fromkeys(paths)}

    def _versions(self, path: str) -> tuple[list[FileDiff], list[str]]:
        """A file's changes, and the texts that they may have been made against."""
        changes = [each for each in self.changes if each.path == path]
        if changes[0].new:
            return changes, [""]
        return changes, list(map(as_text, self.tree.versions(path, changes[0].blob)))

    def _around(self, path: str) -> tuple[str, str] | None:
        """A file before and after, if its changes fit."""
        changes, texts = self._versions(path)
        for text in texts:
            if (after := _patched(text, changes)) is not None:
                return text, after
        for text in texts:  # the fix may have been merged
            if (before := _patched(text, [c.reversed() for c in reversed(changes)])) is not None:
                return before, text
        return None

    def _apply(self, path: str) -> tuple[list[str], list[str]]:
        if around := self._around(path):
            return declarations(around[0]), declarations(around[1])
        changes, texts = self._versions(path)
        if not texts:
            raise BadInputError(f"The diff changes {path}, which the repository does not have.")
        added = list({head(d): d for change in changes for d in _added(change)}.values())
        replaced = set(map(head, added))
        kept = [each for each in declarations(texts[0]) if head(each) not in replaced]
        includes = list(filter(included, added))
        return kept, [*includes, *kept, *(each for each in added if each not in includes)]

    def sources(self, paths: Sequence[str]) -> tuple[list[DiffedTest], list[str]]:
        """The tests that show the bug, and the names of the changed tests that are left out.

        New tests come first. A fix changes an old test to expect what only the fix does, so such
        a test may fail at the good end too.
        """
        new, changed = [], []
        old = {without_spaces(each) for before, _ in self._files.values() for each in before}
        now = (each for _, after in self._files.values() for each in after)
        edited = {each for each in now if without_spaces(each) not in old and declared(each)}
        for path in paths:
            before, after = self._files[path]
            tests, known = tests_in(after), set(tests_in(before).values())
            headers = self._headers(path, after, {}) if tests else {}
            every = [*(each for header in headers.values() for each in header), *after]
            added = [each for each, name in tests.items() if name not in known]
            altered = [each for each in tests if each in edited and each not in added]
            if not (added or altered):
                altered = [each for each in tests if edited & set(reached(every, [each]))]
            new.append(DiffedTest(path, after, added, headers))
            changed.append(DiffedTest(path, after, altered, headers))
        chosen = new if any(each.tests for each in new) else changed
        for source in chosen:
            source.needs_copies = self._needs_copies(source, edited)
        left = [name for each in changed for name in each.names] if chosen is new else []
        return [each for each in chosen if each.tests], left

    @cached_property
    def _own_names(self) -> set[str]:
        """What the fix adds to MIGraphX's headers, and they did not have."""
        names: set[str] = set()
        for path in {each.path for each in self.changes}:
            if re.fullmatch(r"src/.+\.h(?:pp)?", path) and (texts := self._around(path)):
                before, after = (set(re.findall(r"\w+", code_of(text))) for text in texts)
                names |= after - before
        return names

    def only_in_fix(self, test: str) -> list[str]:
        """The names in a test that MIGraphX did not have before the fix."""
        used = set(re.findall(r"(?:migraphx::(?:\w+::)*|\.|->)([A-Za-z_]\w*)", code_of(test)))
        own = {each.path for each in self.changes}
        return sorted(name for name in used & self._own_names if self.tree.naming(name) <= own)

    def _find(self, path: str, header: str) -> tuple[str, list[str]] | None:
        """A header of the tests' own, which is beside a file or in an `include` above it."""
        above = PurePosixPath(path).parents
        folders = [above[0], *(folder / "include" for folder in above[:-1])]
        places = [posixpath.normpath(folder / header[1:-1]) for folder in folders]
        for each in places:
            if each in self._files:
                return each, self._files[each][1]
        for each in places:
            if text := next(self.tree.versions(each), None):
                return each, declarations(as_text(text))
        return None

    def _headers(
        self, path: str, found: Sequence[str], headers: dict[str, list[str]], depth: int = 0
    ) -> dict[str, list[str]]:
        for header in filter(None, map(included, found)):
            own = re.fullmatch(r".(?!migraphx/)[\w./]+\.hpp.", header) and not is_provided(header)
            name = f"<{header[1:-1]}>"
            if own and name not in headers and depth < 8 and (file := self._find(path, header)):
                self._headers(*file, headers, depth + 1)
                headers[name] = without_guard(file[1])
        return headers

    def _needs_copies(self, source: DiffedTest, edited: set[str]) -> bool:
        """Whether the tests use a helper of a header that the fix changes or the good end lacks."""
        used = {each for header in source.headers.values() for each in header} & set(source.needed)
        if used & edited:
            return True
        if not used or not (good := self.tree.commits.get("good")):
            return False
        read = self.tree.repository.read
        texts = (read(good, f"test/include/{name[1:-1]}") or "" for name in source.headers)
        at_good = {None, *map(declared, declarations("\n".join(texts)))}
        return any(declared(each) not in at_good for each in used)


def _patched(text: str | None, changes: Sequence[FileDiff]) -> str | None:
    for change in changes:
        text = None if text is None else change.apply(text)
    return text


def _added(change: FileDiff) -> list[str]:
    """The whole declarations that a diff adds, for when its context fits nowhere."""
    found = []
    for hunk in change.hunks:
        new = [(sign, text) for sign, text in hunk.lines if sign != "-"]
        starts = [
            i for i, (sign, text) in enumerate(new) if sign == "+" and re.match(r"[\w#]", text)
        ]
        lines = {text for sign, text in new if sign == "+" and re.search(r"\w", text)}
        rest = "\n".join(text for _, text in new[starts[0] :]) if starts else ""
        found += [each for each in declarations(rest) if lines & set(each.split("\n"))]
    return found
