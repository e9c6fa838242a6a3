"""A case as one file: a gzipped tar of its folder, with the files from elsewhere that it needs.

The format's version is that of the `case.toml` inside.
"""

import io
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from mgx_bisect.cases.case import Case, load
from mgx_bisect.cases.library import review
from mgx_bisect.cases.named_files import named_paths
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import File
from mgx_bisect.forms.selected import FILE_NAME
from mgx_bisect.home import Home
from mgx_bisect.text import digest

SUFFIXES = (".tar.gz", ".tgz")
_MOST_FILES = 10_000
_MOST_BYTES = 50 * 2**30


def export(case: Case, archive: Path, home: Home) -> list[str]:
    """Write the archive whole or not at all. Returns what the user should know about it."""
    review(case, home)
    document = tomlkit.parse((case.folder / FILE_NAME).read_text(encoding="utf-8-sig"))
    own = [*case.select().own_paths(), *case.folder.glob("README.md")]
    names = {path: str(path.relative_to(case.folder)) for path in own if path != archive.resolve()}
    for entry in _file_entries(document):
        if "path" in entry and (path := File(**entry).locate(case.folder, home)):
            entry["path"] = names.setdefault(path, f"files/{digest(path)[:8]}/{path.name}")
    text = document.as_string()
    draft = archive.with_name(f".{archive.name}.draft")
    try:
        # The fastest level, since weights hardly compress.
        with tarfile.open(draft, "w:gz", compresslevel=1) as tar:
            tar.addfile(_member(case, FILE_NAME, len(text.encode())), io.BytesIO(text.encode()))
            for path, name in names.items():
                status = path.stat()
                with path.open("rb") as file:
                    tar.addfile(_member(case, name, status.st_size, status.st_mode), file)
        draft.replace(archive)
    except OSError as error:
        raise BadInputError(f"Cannot write {archive}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
    return [
        f"The case names {path}, which is not in the archive. Another machine may lack it."
        for path in named_paths([text])
    ]


def _file_entries(table: Mapping[str, Any]) -> Iterator[Any]:
    """Each table that describes a `File`, in any form of the case."""
    for key in ("host", "gpu", "virtual"):
        if form := table.get(key):
            yield from form.get("files", {}).values()
            yield from _file_entries(form)


def _member(case: Case, name: str, size: int, mode: int = 0) -> tarfile.TarInfo:
    """With no owner and no time, which are the sender's own business."""
    member = tarfile.TarInfo(f"{case.name}/{name}")
    member.size, member.mode = size, _plain_mode(mode)
    return member


def _plain_mode(mode: int) -> int:
    return 0o755 if mode & 0o100 else 0o644


def unpack(archive: Path, folder: Path) -> Case:
    """Make a new folder from an archive, which may be a stranger's."""
    try:
        with tarfile.open(archive) as tar:
            files = _checked_files(tar, archive)
            tops = [name.parent for name in files if name.name == FILE_NAME]
            if len(tops) != 1:
                raise BadInputError(
                    f"{archive} has {len(tops)} files named {FILE_NAME}, and a case has one. "
                    "`mgx-bisect case export` writes such an archive."
                )
            for name, member in files.items():
                if name.is_relative_to(tops[0]) and (content := tar.extractfile(member)):
                    path = folder / name.relative_to(tops[0])
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                    path.chmod(_plain_mode(member.mode))
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).partition(":\n")[0]
        raise BadInputError(f"Cannot unpack {archive} as a .tar.gz archive: {cause}.") from error
    case = load(folder)
    for file in (file for _, form in case.every_form for file in form.files.values()):
        if file.path and not _stays_inside(file.path):
            raise BadInputError(f"The case in {archive} reads {file.path}, outside its own folder.")
    return case


def _stays_inside(path: str) -> bool:
    return not path.startswith(("/", "~")) and ".." not in PurePosixPath(path).parts


def _checked_files(tar: tarfile.TarFile, archive: Path) -> dict[PurePosixPath, tarfile.TarInfo]:
    files, size = {}, 0
    for number, member in enumerate(tar, 1):
        size += member.size
        if number > _MOST_FILES or size > _MOST_BYTES:
            raise BadInputError(
                f"{archive} holds more than {_MOST_FILES:,} files or {_MOST_BYTES // 2**30} GB, "
                "the limit for a case."
            )
        if not (_stays_inside(member.name) and (member.isfile() or member.isdir())):
            raise BadInputError(
                f"{archive} holds {member.name!r}, which is not a plain file inside the case."
            )
        if member.isfile():
            files[PurePosixPath(member.name)] = member
    return files
