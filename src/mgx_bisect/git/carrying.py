"""Carries as much of a change as will go onto another commit, whose code may have been reworked.

Where lines conflict, the files are merged word by word, which gets past a renamed variable, and
then without rewordings. Code that has left its file is looked for in others. What still conflicts
stays as it is, so the result is a guess, and only a run of it shows anything.
"""

import os
import re
from binascii import hexlify
from collections.abc import Sequence
from typing import NamedTuple

from mgx_bisect.git.checkout import Checkout
from mgx_bisect.git.command import GitError

_WORD = re.compile(rb"\w+|[ \t]+|.", re.S)
_MESSAGE = re.compile(rb""""[^"\n]* [^"\n]*"|'[^'\n]* [^'\n]*'""")
_LARGEST_FILE = 2**20
_MOST_MERGED = 100
_MOST_HOMES = 3
_SHORTEST_TELLING_LINE = 8


class _Blob(NamedTuple):
    mode: str
    sha: str


def _with_messages_of(base: bytes, text: bytes) -> bytes:
    """With the base's line in place of each that differs from it only in a quoted message."""
    lines, old = text.splitlines(keepends=True), base.splitlines(keepends=True)
    known, kept = set(old), set(lines)
    gone = {_MESSAGE.sub(b'""', line): line for line in old if line not in kept}
    return b"".join(x if x in known else gone.get(_MESSAGE.sub(b'""', x), x) for x in lines)


class Carrier(Checkout):
    def carry_what_fits(self, old: str, new: str, onto: str) -> str:
        """The tree `onto` with the change from the commit `old` to the commit `new`."""
        self.repository.fetch_files(old)
        self.repository.fetch_files(new)
        if tree := self._apply(self.diff(old, new), onto, "--3way"):
            return tree
        before, after, target = (self._blobs(each) for each in (old, new, onto))
        changed = [p for p in {**before, **after} if before.get(p) != after.get(p)]
        result = {p: after.get(p) for p in changed if target.get(p) == before.get(p)}
        edited = [p for p in changed if p not in result and p in before and p in after]
        for path in edited[:_MOST_MERGED]:
            base, theirs = self._text(before[path]), self._text(after[path])
            homes = [path] if path in target else []
            if not (homes and self._by_words([self._text(target[path]), base, theirs])):
                homes += self._other_homes(path, old, onto, base, theirs)
            for home in homes:
                ours = result.get(home) or target[home]
                texts = self._text(ours), base, theirs
                if merged := all(texts) and self._merged(*texts):
                    sha = self._git("hash-object", "-w", "--stdin", "--no-filters", stdin=merged)
                    result[home] = _Blob(ours.mode, sha)
        removal = _Blob("0", "0" * len(onto))
        rows = "".join(f"{' '.join(blob or removal)}\t{path}\0" for path, blob in result.items())
        self._git("read-tree", onto, index="draft")
        self._git("update-index", "-z", "--index-info", stdin=os.fsencode(rows), index="draft")
        return self._git("write-tree", index="draft")

    def tree_of(self, commit: str) -> str:
        self.repository.fetch_files(commit)
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def _fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        return os.fsdecode(self._run(*args, stdin=stdin)).split("\0")[:-1]

    def _blobs(self, tree: str) -> dict[str, _Blob]:
        rows = (row.split("\t", 1) for row in self._fields("ls-tree", "-rz", tree))
        return {path: _Blob(*about.split()[::2]) for about, path in rows}

    def _text(self, blob: _Blob) -> bytes:
        """Empty for what cannot be merged."""
        text = self._run("cat-file", "blob", blob.sha) if blob.mode.startswith("100") else b""
        return b"" if b"\0" in text or len(text) > _LARGEST_FILE else text

    def _merged(self, ours: bytes, base: bytes, theirs: bytes) -> bytes:
        texts, unreworded = (ours, base, theirs), (_with_messages_of(base, ours), base, theirs)
        return self._by_words(texts) or self._by_words(unreworded) or self._by_lines(texts)

    def _by_words(self, texts: Sequence[bytes]) -> bytes | None:
        """None if any word conflicts, since half of an edit to a line may mean anything."""
        columns = [b"".join(hexlify(word) + b"\n" for word in _WORD.findall(t)) for t in texts]
        try:
            return bytes.fromhex(self._merge(columns).decode())
        except GitError:
            return None

    def _by_lines(self, texts: Sequence[bytes]) -> bytes:
        return self._merge(texts, "--ours")

    def _merge(self, texts: Sequence[bytes], *options: str) -> bytes:
        files = [self.git_dir / name for name in ("ours", "base", "theirs")]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text)
        return self._run("merge-file", "-p", *options, *map(str, files))

    def _other_homes(self, path: str, old: str, onto: str, base: bytes, theirs: bytes) -> list[str]:
        """Files that git takes for its copies, and changed ones that have the lines to replace."""
        listing = os.fsdecode(self._run("diff-tree", "-r", "-z", "-C3", "--name-status", old, onto))
        rows = re.findall(r"(?:^|\0)(?:[RC]\d+\0([^\0]+)|[A-Z]\d*)\0([^\0]+)", listing)
        homes = [copy for source, copy in rows if source == path]
        replaced = {line.strip() for line in set(base.splitlines()) - set(theirs.splitlines())}
        if telling := [line for line in replaced if len(line) >= _SHORTEST_TELLING_LINE]:
            try:
                found = self._fields("grep", "-lzF", "-f-", onto, stdin=b"\n".join(telling))
            except GitError:  # which is how it says that no file has them
                found = []
            homes += [copy for _, copy in rows if f"{onto}:{copy}" in found and copy != path]
        return list(dict.fromkeys(homes))[:_MOST_HOMES]
