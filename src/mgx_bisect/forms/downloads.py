"""Fetches a file from the web into the home, where it is known by its hash."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from email.message import Message
from enum import Enum, auto
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms import consent, share_pages
from mgx_bisect.home import Home, number_from_environment

if TYPE_CHECKING:
    from requests import Response, Session

_CHUNK = 2**20


class Chooser(Enum):
    """Who chose an address."""

    USER = auto()  # by typing it, or by giving a file that names it
    OWN_CASE = auto()  # which also gives the file's hash
    STRANGER = auto()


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


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name)[-100:].lstrip(".") or "file"


def _name_in(url: str) -> str:
    return PurePosixPath(urlsplit(url).path).name.lstrip(".") or "file"


def downloaded(url: str, checksum: str, home: Home) -> Path | None:
    folder, name = home.kept(home.cache / "downloads" / checksum), _name_in(url)
    if Path(name).suffix:
        return folder / name if (folder / name).exists() else None
    return min(folder.glob("*"), default=None)


def download(url: str, home: Home, chooser: Chooser = Chooser.USER, checksum: str = "") -> Path:
    """Fetch a file to where `downloaded` finds it. With `checksum`, it must have that sha256."""
    with home.staging(home.downloads) as staging:
        draft = save(url, staging, chooser)
        with draft.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if checksum and found != checksum:
            raise BadInputError(f"{url} has the sha256 {found}, not {checksum}.")
        (home.downloads / found).mkdir(exist_ok=True)
        return draft.replace(home.downloads / found / draft.name)


def save(url: str, folder: Path, chooser: Chooser) -> Path:
    """Fetch the file that an address names, or that its page shows, into a folder.

    It is named as in the address or, where that has no file's name, as the server says.
    """
    import requests

    try:
        name = _name_in(url)  # says what is wrong with a URL, which requests does not
        with _session(chooser) as session, _opened(url, session) as (response, chunks):
            path = folder / (name if Path(name).suffix else _served_name(response) or name)
            if chooser is Chooser.STRANGER:
                size = response.headers.get("Content-Length", "")
                copy_within_limit(chunks, path, url, int(size) if size.isdecimal() else 0)
            else:
                with path.open("wb") as copy:
                    copy.writelines(chunks)
    except (ValueError, OSError) as error:
        answer = error.response if isinstance(error, requests.HTTPError) else None
        is_refused = answer is not None and answer.status_code in (401, 403, 404)
        wrong_url = isinstance(error, ValueError) or is_refused
        kind = BadInputError if wrong_url else BrokenEnvironmentError
        raise kind(f"Cannot download {url}: {error}") from error
    return path


def _session(chooser: Chooser) -> "Session":
    import requests

    from mgx_bisect.forms.anonymous import AnonymousSession
    from mgx_bisect.forms.public_only import PublicOnlyAdapter

    session = AnonymousSession() if chooser is Chooser.STRANGER else requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    if chooser is not Chooser.OWN_CASE:
        for scheme in ("http://", "https://"):
            session.mount(scheme, PublicOnlyAdapter(consent.given()))
    return session


@contextmanager
def _opened(url: str, session: "Session") -> Iterator[tuple["Response", Iterable[bytes]]]:
    address: str | None = share_pages.direct(url)
    for _ in range(2):  # the first answer may ask for a confirmation
        if not address:
            break
        with session.get(address, stream=True, timeout=120) as response:
            response.raise_for_status()
            chunks = response.iter_content(_CHUNK)
            start = next(chunks, b"")
            if not share_pages.is_page(start, response.headers.get("Content-Type", ""), url):
                yield response, chain([start], chunks)
                return
            page = bytearray(start)
            while len(page) < _CHUNK and (more := next(chunks, b"")):
                page += more
            address = share_pages.confirmed(bytes(page), response.url)
    raise BadInputError(
        f"{url} gives a web page, and not the file. It may need a login, or have reached its limit "
        "of downloads. Download the file in a browser, and give its path."
    )


def _served_name(response: "Response") -> str:
    header = Message()
    header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    name = safe_name(header.get_filename() or unquote(_name_in(response.url)))
    return name if Path(name).suffix else ""
