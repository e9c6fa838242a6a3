"""Files that a case needs, known by their hash wherever they are."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.home import Home, number_from_environment


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def without_query(source: str) -> str:
    """A URL up to the end of its path. In a file's name, '?' and '#' mean nothing."""
    return re.split("[?#]", source)[0] if is_url(source) else source


def typed_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises for an unknown ~name)


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises for a name that is too long)


def write_whole(path: Path, content: bytes, home: Home) -> None:
    """Write a file in the cache, so that no reader sees a part of it."""
    with home.scratch() as scratch:
        (scratch / "draft").write_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "draft").replace(path)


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
            path = (folder / typed_path(self.path)).resolve()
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
        path = _cache_path(url, self.sha256.lower(), home)
        if path.exists():
            return path
        if (found := sha256(download(url, home, untrusted))) != self.sha256.lower():
            raise BadInputError(f"{url} has the sha256 {found}, not {self.sha256}.")
        return path


def _cache_path(url: str, checksum: str, home: Home) -> Path:
    name = PurePosixPath(urlsplit(url).path).name.lstrip(".") or "file"
    return home.cache / "downloads" / checksum / name


def copy_within_limit(chunks: Iterable[bytes], path: Path, name: str, size: int = 0) -> None:
    """Write a stranger's file. `size` is what it claims to be, which may be a lie."""
    limit = number_from_environment("MGX_BISECT_DOWNLOAD_GB", 2)
    written = 0
    with path.open("wb") as copy:
        for chunk in chain([b""], chunks):  # so that `size` is checked before anything is read
            written += len(chunk)
            if max(size, written) > limit * 2**30:
                raise BadInputError(
                    f"{name} is larger than {limit:g} GB, the limit for a file that a report links "
                    "to. Fetch it yourself, or raise MGX_BISECT_DOWNLOAD_GB."
                )
            copy.write(chunk)


def download(url: str, home: Home, untrusted: bool = False) -> Path:
    """Fetch a URL into the cache, where a `File` with that URL and the right hash finds it."""
    import requests

    from mgx_bisect.forms.anonymous import AnonymousSession

    with home.scratch() as scratch:
        draft = scratch / "download"
        uncompressed = {"Accept-Encoding": "identity"}
        try:
            urlsplit(url)  # says what is wrong with a URL, which requests does not
            with (
                AnonymousSession() if untrusted else requests.Session() as session,
                session.get(url, headers=uncompressed, stream=True, timeout=120) as response,
            ):
                response.raise_for_status()
                chunks = response.iter_content(2**20)
                if untrusted:
                    size = response.headers.get("Content-Length", "")
                    copy_within_limit(chunks, draft, url, int(size) if size.isdecimal() else 0)
                else:
                    with draft.open("wb") as copy:
                        copy.writelines(chunks)
        except (ValueError, OSError) as error:
            status = isinstance(error, requests.HTTPError) and response.status_code
            wrong_url = isinstance(error, ValueError) or status in (401, 403, 404)
            kind = BadInputError if wrong_url else BrokenEnvironmentError
            raise kind(f"Cannot download {url}: {error}") from error
        path = _cache_path(url, sha256(draft), home)
        path.parent.mkdir(parents=True, exist_ok=True)
        return draft.replace(path)
