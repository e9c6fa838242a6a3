"""Finds the files that a stranger's report names: beside it, behind its links, or in their zips."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from urllib.parse import quote, urljoin

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import copy_within_limit, download, is_file, is_url, sha256
from mgx_bisect.forms.posts import BugReport, Line, Link
from mgx_bisect.home import Home, remove_tree
from mgx_bisect.text import digest

_MOST_ZIPS = 4
_MOST_MEMBERS = 200
# From the page that shows a file to the file.
_PAGES = (
    (r"(https://github\.com/[^/]+/[^/]+)/(?:blob|tree)/", r"\1/raw/"),
    (r"(https://huggingface\.co/(?:datasets/)?[^/]+/[^/]+)/blob/", r"\1/resolve/"),
    (r"(https://[^?#]+?)/-/blob/", r"\1/-/raw/"),
)


def bare_name(word: str) -> str:
    return PureWindowsPath(re.split("[?#]", word)[0] if is_url(word) else word).name


@dataclass(frozen=True)
class Attachment:
    path: Path
    line: Line | None = None  # of the link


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

    def find(self, word: str) -> Attachment | None:
        if path := self.beside(word):
            return Attachment(path)
        if link := self.link_to(word):
            return Attachment(self._download(link), link.line)
        return next((each for each in self.zipped() if each.path.name == bare_name(word)), None)

    def weights(self, word: str, model: Path, names: Sequence[str]) -> None:
        """Put a linked model's external data beside it."""
        if not self.beside(word) and (link := self.link_to(word)):
            for name in names:
                url = urljoin(_direct(link.url), quote(name))
                self._fetch(url, model.parent / name, f"weights of {model.name}")

    def zipped(self) -> Iterator[Attachment]:
        """The files in the zips that it links to. GitHub takes a model in no other form."""
        zips = {link.url: link for link in self.report.links if link.name.lower().endswith(".zip")}
        for link in list(zips.values())[:_MOST_ZIPS]:
            archive = self.beside(link.name) or self._download(link)
            folder = self.home.data / "attachments" / sha256(archive)[:24]
            if not folder.exists():
                self._extract(archive, folder)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            yield from (Attachment(path, link.line) for path in files)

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

    def _extract(self, archive: Path, folder: Path) -> None:
        draft = folder.with_suffix(".draft")
        try:
            with zipfile.ZipFile(archive) as opened:
                members = [each for each in opened.infolist() if not each.is_dir()]
                if len(members) > _MOST_MEMBERS:
                    raise BadInputError(f"{archive.name} has more than {_MOST_MEMBERS} files.")
                total = sum(each.file_size for each in members)  # no member reads past its size
                draft.mkdir(parents=True, exist_ok=True)
                for member in members:
                    parts = PureWindowsPath(member.filename).parts  # PowerShell writes a\b
                    if all(re.match(r"\w", part) and part != "__MACOSX" for part in parts):
                        (path := draft.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                        with opened.open(member) as file:
                            chunks = iter(partial(file.read, 2**20), b"")
                            copy_within_limit(chunks, path, f"What {archive.name} holds", total)
            draft.rename(folder)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
            raise BadInputError(f"Cannot unpack {archive.name}: {error}.") from error
        finally:
            remove_tree(draft)


def _direct(url: str) -> str:
    for page, file in _PAGES:
        url = re.sub(f"^{page}", file, url)
    return url.partition("#")[0]
