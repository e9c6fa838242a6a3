"""Finds the files that a stranger's report names: beside it, behind its links, or in archives."""

import gzip
import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.parse import quote, unquote, urljoin

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms import share_pages
from mgx_bisect.forms.consent import PrivateAddressError
from mgx_bisect.forms.downloads import Chooser, copy_within_limit, safe_name, save
from mgx_bisect.forms.files import is_file, is_url, sha256, without_query
from mgx_bisect.home import Home, replacing, write_atomically
from mgx_bisect.intake.sources.posts import BugReport, Link, PostLine
from mgx_bisect.text import clip, digest, plain

_MOST_ARCHIVES = 4
_MOST_SHARED = 4
_MOST_MEMBERS = 200
_LARGEST_HEADER = 2**14  # of a tar's member
_LARGEST_INDEX = 2**20  # all the headers of a tar
# GitHub takes a model in no other form.
_ARCHIVE = re.compile(r"(?i)\.(?:zip|tgz|tar\.gz|gz)$")
_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
    *(RuntimeError, EOFError, OSError, OverflowError, ValueError, IndexError),
)
_TELLS_OF_A_FILE = re.compile(r"(?i)\b(?:models?|onnx|weights|files?|download|upload|attach)")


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
    _gave: dict[str, str] = field(default_factory=dict)  # what came of each share link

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
        is_named = any(_names(link, word) for link in self._share_links(word))
        return bool(self.link_to(word)) or bare_name(word) in packed or is_named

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
            except PrivateAddressError:
                raise
            except BadInputError as error:  # it may be only a dependency that the report installs
                self.say(f"{link.name} is left out. {error}")
        return next(self._shared(re.compile(re.escape(safe_name(bare_name(word)))), word), None)

    def lack_of(self, word: str) -> str:
        """Why `find` has nothing, as the end of a sentence, with the links that may hold it."""
        links = {
            link.url: self._gave.get(link.url, "It was not followed.")
            for link in self.report.links
            if link.url in self._gave or _may_hold_a_file(link)
        }
        if not links:
            return "which is neither beside it nor linked."
        listed = [f"\n  {plain(url)}\n    {plain(gave)}" for url, gave in links.items()]
        return (
            "and no link gave a file of that name. If it is behind one of these, download it and "
            f"give its path:{''.join(listed[:_MOST_SHARED])}\nIt is named here:"
        )

    def weights(self, word: str, model: Path, names: Sequence[str]) -> None:
        """Put a linked model's external data beside it."""
        if not model.is_relative_to(self.home.attachments):
            return
        link = self.link_to(word)
        for name in names:
            if (path := model.parent / name).exists():
                continue
            if link and not self.link_to(name):
                url = urljoin(share_pages.direct(link.url), quote(name))
                self._fetch(url, f"weights of {model.name}", path.parent, path.name)
            elif found := self.find(name):
                with found.path.open("rb") as file, replacing(path) as copy:
                    shutil.copyfileobj(file, copy)

    def packed(self, wanted: re.Pattern[str]) -> Iterator[Attachment]:
        """The files with such a name in the archives that it links to, or behind share links."""
        for link in self._likeliest_archives(wanted):
            yield from self._members(link, wanted)
        yield from self._shared(wanted)

    def _share_links(self, word: str) -> list[Link]:
        """Those that do not end in a file's name, and yet may give a file with no browser."""
        links = {
            link.url: link
            for link in self.report.links
            if not Path(link.name).suffix and (_names(link, word) or share_pages.has_file(link.url))
        }
        return sorted(links.values(), key=lambda link: not _names(link, word))[:_MOST_SHARED]

    def _shared(self, wanted: re.Pattern[str], word: str = "") -> Iterator[Attachment]:
        """Only its server tells what a share link holds. A file of another name is not taken."""
        for link in self._share_links(word):
            try:
                path = self._download(link)
                files = self._unpacked(path) if _ARCHIVE.search(path.name) else [path]
            except PrivateAddressError:
                raise
            except (BadInputError, BrokenEnvironmentError) as error:
                why = clip(str(error).replace(f"{link.url} gives", "It gives"), 300)
                self._gave[link.url] = why
                self.say(f"{link.url} is left out. {why}")
                continue
            self._gave[link.url] = f"It gave a file of another name, which is now {path}"
            if not path.suffix and _names(link, word):
                files = [path.with_name(safe_name(bare_name(word)))]
                with suppress(FileExistsError):
                    files[0].hardlink_to(path)
            yield from (
                Attachment(f, link.line) for f in files if wanted.fullmatch(safe_name(f.name))
            )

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
        files = self._unpacked(self.beside(link.name) or self._download(link))
        return [Attachment(path, link.line) for path in files if wanted.fullmatch(path.name)]

    def _unpacked(self, archive: Path) -> list[Path]:
        folder = self.home.attachments / digest(sha256(archive), archive.name)
        if not folder.exists():
            with self.home.staging(folder.parent) as staging:
                _unpack(archive, staging / "files")
                if not folder.exists():
                    (staging / "files").rename(folder)
        return sorted(path for path in folder.rglob("*") if path.is_file())

    def _download(self, link: Link) -> Path:
        folder, why = self.home.attachments / digest(link.url), f"linked in {link.line.place}"
        if Path(link.name).suffix:
            return self._fetch(link.url, why, folder, safe_name(link.name))
        # Its name is noted, since its weights may join it.
        if not (note := folder / ".name").exists():
            write_atomically(note, self._fetch(link.url, why, folder).name)
        return folder / note.read_text(encoding="utf-8")

    def _fetch(self, url: str, why: str, folder: Path, name: str = "") -> Path:
        """With no `name`, it is as the server says."""
        if name and (folder / name).exists():
            return folder / name
        self.say(f"Downloading {url} ({why})")
        with self.home.staging(self.home.attachments) as staging:
            draft = save(url, staging, Chooser.STRANGER)
            folder.mkdir(parents=True, exist_ok=True)
            return draft.rename(folder / (name or draft.name))


def _names(link: Link, word: str) -> bool:
    """Whether its label is that file's name, or its address has it, as in `/a.onnx/download`."""
    name = bare_name(word)
    return bool(name) and name in (link.label, *re.split("[/?&=#]", unquote(link.url)))


def _may_hold_a_file(link: Link) -> bool:
    is_told = _TELLS_OF_A_FILE.search(f"{link.line.heading} {link.line.text}")
    is_other = is_told and not link.line.fenced and "//github.com/" not in link.url
    return share_pages.is_sharing_site(link.url) or bool(is_other and not Path(link.name).suffix)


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
    unpack = _unpack_zip if _is_zip(archive.name) else _unpack_gzip
    try:
        folder.mkdir()
        unpack(archive, folder)
    except _DAMAGED as error:
        raise BadInputError(f"Cannot unpack {archive.name}: {error}.") from error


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
