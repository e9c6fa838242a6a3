"""Files that a case needs, known by their hash wherever they are."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.downloads import Chooser, download, downloaded
from mgx_bisect.home import Home


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def without_query(source: str) -> str:
    """A URL up to the end of its path. In a file's name, '?' and '#' mean nothing."""
    return re.split("[?#]", source)[0] if is_url(source) else source


def typed_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises for an unknown ~name)


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises for a name that is too long)


def sha256(path: Path) -> str:
    status = path.stat()
    return _sha256(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4096)
def _sha256(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class File(BaseModel):
    """A file outside the case's folder. With no path or URL, it is one that `--file` may supply."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: str | None = None
    url: str | None = None
    sha256: str | None = None

    def locate(self, folder: Path, home: Home, untrusted: bool = False) -> Path | None:
        """Where the file is on this machine, downloaded if need be."""
        if self.path:
            path = home.kept(folder / typed_path(self.path)).resolve()
        elif self.url:
            path = self._download(self.url, home, untrusted)
        else:
            return None
        if not is_file(path):
            raise BadInputError(f"The case needs {path}, which is not a file.")
        if self.sha256 and sha256(path) != self.sha256.lower():
            raise BadInputError(
                f"{path} has changed: its sha256 is {sha256(path)}, not {self.sha256}. "
                "Restore the file, or correct the hash in case.toml."
            )
        return path

    def _download(self, url: str, home: Home, untrusted: bool) -> Path:
        if not (self.sha256 and self.sha256.isalnum() and is_url(url)):
            raise BadInputError(f"{url} must be an http or https URL, and needs its sha256.")
        try:
            urlsplit(url)
        except ValueError as error:
            raise BadInputError(f"Cannot download {url}: {error}") from error
        checksum = self.sha256.lower()
        chooser = Chooser.STRANGER if untrusted else Chooser.OWN_CASE
        return downloaded(url, checksum, home) or download(url, home, chooser, checksum)
