"""Finds the files that a stranger's report names: beside it, behind its links, or in archives."""

import gzip
import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.parse import quote, urljoin

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import (
    copy_within_limit,
    download,
    is_file,
    is_url,
    sha256,
    without_query,
)
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.intake.sources.posts import BugReport, Link, PostLine
from mgx_bisect.text import digest

_MOST_ARCHIVES = 4
_MOST_MEMBERS = 200
_LARGEST_HEADER = 2**14  # of a tar's member
_LARGEST_INDEX = 2**20  # all the headers of a tar
# GitHub takes a model in no other form.
_ARCHIVE = re.compile(r"(?i)\.(?:zip|tgz|tar\.gz|gz)$")
_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
    *(RuntimeError, EOFError, OSError, OverflowError, ValueError, IndexError),
)
# From the page that shows a file to the file.
_PAGES = (
    (r"(https://github\.com/[^/]+/[^/]+)/(?:blob|tree)/", r"\1/raw/"),
    (r"(https://huggingface\.co/(?:datasets/)?[^/]+/[^/]+)/blob/", r"\1/resolve/"),
    (r"(https://[^?#]+?)/-/blob/", r"\1/-/raw/"),
)


def bare_name(word: str) -> str:
    return PureWindowsPath(without_query(word)).name


@dataclass(frozen=True)
class Attachment:
    path: Path
    line: PostLine | None = None  # of the link


@dataclass(frozen=True)
class Attachments:
    report: BugReport
    home: Home
    say: Callable[[str], None]

    def beside(self, word: str) -> Path | None:
        """A report may name any path, so only its own folder is looked in, and no hidden file."""
        parts = (bare_name(word),) if is_url(word) else PureWindowsPath(word).parts
        for names in (parts, parts[-1:]):
            visible = all(re.fullmatch(r"\w[^/\\:\0]*", name) for name in names)
            if visible and is_file(path := self.report.folder.joinpath(*names)):
                return path.absolute()
        return None

    def link_to(self, word: str) -> Link | None:
        name = bare_name(word)
        named = [link for link in self.report.links if name in (link.name, link.label)]
        alike = [link for link in named if Path(link.name).suffix == Path(name).suffix]
        return min(alike, key=lambda link: link.url != word, default=None)

    def is_linked(self, word: str) -> bool:
        """As far as the names of the links tell, with nothing downloaded."""
        packed = (_ARCHIVE.sub("", link.name) for link in self._archives)
        return bool(self.link_to(word)) or bare_name(word) in packed

    def find(self, word: str) -> Attachment | None:
        if path := self.beside(word):
            return Attachment(path)
        if link := self.link_to(word):
            return Attachment(self._download(link), link.line)
        wanted = re.compile(re.escape(bare_name(word)))
        for link in self._likeliest_archives(wanted):
            try:
                if found := self._members(link, wanted):
                    return found[0]
            except BadInputError as error:  # it may be only a dependency that the report installs
                self.say(f"{link.name} is left out. {error}")
        return None

    def weights(self, word: str, model: Path, names: Sequence[str]) -> None:
        """Put a linked model's external data beside it."""
        if not self.beside(word) and (link := self.link_to(word)):
            for name in names:
                url = urljoin(_direct(link.url), quote(name))
                self._fetch(url, model.parent / name, f"weights of {model.name}")

    def packed(self, wanted: re.Pattern[str]) -> Iterator[Attachment]:
        """The files with such a name in the archives that it links to."""
        for link in self._likeliest_archives(wanted):
            yield from self._members(link, wanted)

    @property
    def _archives(self) -> list[Link]:
        links = {link.url: link for link in self.report.links if _ARCHIVE.search(link.name)}
        return list(links.values())

    def _likeliest_archives(self, wanted: re.Pattern[str]) -> list[Link]:
        """Those that are named after such a file come first, and then the zips."""

        def is_named(link: Link) -> bool:
            return bool(wanted.fullmatch(_ARCHIVE.sub("", link.name)))

        links = [link for link in self._archives if is_named(link) or not _is_one_file(link.name)]
        links.sort(key=lambda link: (not is_named(link), not _is_zip(link.name)))
        return links[:_MOST_ARCHIVES]

    def _members(self, link: Link, wanted: re.Pattern[str]) -> list[Attachment]:
        archive = self.beside(link.name) or self._download(link)
        folder = self.home.data / "attachments" / digest(sha256(archive), link.name)
        if not folder.exists():
            _unpack(archive, folder)
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return [Attachment(path, link.line) for path in files if wanted.fullmatch(path.name)]

    def _download(self, link: Link) -> Path:
        name = re.sub(r"[^\w.+-]", "_", link.name)[-100:].lstrip(".")
        path = self.home.data / "attachments" / digest(link.url) / name
        self._fetch(_direct(link.url), path, f"linked in {link.line.place}")
        return path

    def _fetch(self, url: str, path: Path, why: str) -> None:
        if not path.exists():
            self.say(f"Downloading {url} ({why})")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = shutil.move(download(url, self.home, untrusted=True), f"{path}.draft")
            Path(draft).rename(path)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int  # it cannot be read past this
    open: Callable[[], IO[bytes] | None]


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _is_one_file(name: str) -> bool:
    """As `trace.log.gz` is, whose name tells all that it holds."""
    return bool(re.search(r"(?i)\.(?!tar\.)[a-z]\w*\.gz$", name))


def _unpack(archive: Path, folder: Path) -> None:
    draft = folder.with_suffix(".draft")
    unpack = _unpack_zip if _is_zip(archive.name) else _unpack_gzip
    try:
        files = draft / "files"
        files.mkdir(parents=True, exist_ok=True)
        unpack(archive, files)
        files.rename(folder)
    except _DAMAGED as error:
        raise BadInputError(f"Cannot unpack {archive.name}: {error}.") from error
    finally:
        remove_tree(draft)


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        files = (each for each in opened.infolist() if not each.is_dir())
        members = [_Member(f.filename, f.file_size, partial(opened.open, f)) for f in files]
        _write(archive, members, folder)


def _unpack_gzip(archive: Path, folder: Path) -> None:
    """It holds a tar or one file. Only a tar's plain files are taken, so no link is made."""
    content = folder.with_name("content")
    with gzip.open(archive) as file:
        _copy(archive, file.read, content)
    if not _is_tar(content):
        content.rename(folder / archive.stem)
        return
    with _TarIndex(content) as index, tarfile.open(fileobj=index, mode="r:") as listed:
        files = [each for each in listed if each.isfile() and each.size >= 0]
    with tarfile.open(content, "r:") as opened:
        members = [_Member(f.name, f.size, partial(opened.extractfile, f)) for f in files]
        _write(archive, members, folder)


def _is_tar(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(262)[257:] == b"ustar"


class _TarIndex(io.FileIO):
    """A tar whose members are only listed. `tarfile` alone reads headers of any size and number."""

    _taken = 0

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LARGEST_HEADER or self._taken > _LARGEST_INDEX:
            raise tarfile.TarError("its list of files is too long")
        self._taken += size
        return super().read(size)


def _write(archive: Path, members: Sequence[_Member], folder: Path) -> None:
    if len(members) > _MOST_MEMBERS:
        raise BadInputError(f"{archive.name} has more than {_MOST_MEMBERS} files.")
    total = sum(each.size for each in members)
    for member in members:
        parts = PureWindowsPath(member.name).parts  # PowerShell writes a\b
        visible = all(re.match(r"\w", part) and part != "__MACOSX" for part in parts)
        if visible and (file := member.open()):
            with file:
                path = folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                _copy(archive, file.read, path, total)


def _copy(archive: Path, read: Callable[[int], bytes], path: Path, total: int = 0) -> None:
    chunks = iter(partial(read, 2**20), b"")
    copy_within_limit(chunks, path, f"What {archive.name} holds", total)


def _direct(url: str) -> str:
    for page, file in _PAGES:
        url = re.sub(f"^{page}", file, url)
    return url.partition("#")[0]
