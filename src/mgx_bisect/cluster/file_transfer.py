"""Files on their way to another host: in chunks, and checked by hash when they are all there."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.errors import BrokenEnvironmentError
from mgx_bisect.forms.files import sha256
from mgx_bisect.text import digest

CHUNK_BYTES = 8 * 2**20  # all of a chunk is in the scheduler's memory as it passes


@dataclass(frozen=True)
class Item:
    name: str  # its path in the file set
    source: Path  # its path on the host that sends it
    size: int = 0
    sha256: str = ""
    executable: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Piece:
    item: Item
    start: int
    size: int


@dataclass(frozen=True)
class FileSet:
    what: str
    items: tuple[Item, ...]

    @classmethod
    def of_files(cls, what: str, files: Mapping[str, Path]) -> "FileSet":
        """A link is sent as the file that it leads to."""
        return cls(what, tuple(_file(name, path) for name, path in sorted(files.items())))

    @classmethod
    def of_folder(cls, what: str, folder: Path) -> "FileSet":
        """Links stay links, since a library is known by several names."""
        items = []
        for path in sorted(folder.rglob("*")):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                target = path.readlink()
                if target.is_relative_to(folder):
                    target = Path(os.path.relpath(target, path.parent))
                items.append(Item(name, path, link=str(target)))
            elif path.is_file():
                items.append(_file(name, path))
        return cls(what, tuple(items))

    @property
    def key(self) -> str:
        return digest([(item.name, item.sha256, item.executable, item.link) for item in self.items])

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)

    def chunks(self) -> Iterator[list[Piece]]:
        """Small files share a chunk, and a large one takes several."""
        chunk, room = [], CHUNK_BYTES
        for item in self.items:
            start = 0
            while start < item.size:
                size = min(room, item.size - start)
                chunk.append(Piece(item, start, size))
                start += size
                room -= size
                if not room:
                    yield chunk
                    chunk, room = [], CHUNK_BYTES
        if chunk:
            yield chunk

    def complete(self, folder: Path) -> None:
        """Check the pieces that were written to a folder, and add what has no content."""
        for item in self.items:
            path = _inside(folder, item.name)
            if item.link is not None:
                path.symlink_to(item.link)
                continue
            path.touch()
            path.chmod(0o755 if item.executable else 0o644)
            if (found := sha256(path)) != item.sha256:
                raise BrokenEnvironmentError(
                    f"{item.source} arrived with the sha256 {found}, not {item.sha256}. "
                    "It changed while it was sent, or a disk is at fault. Run the command again."
                )


def _file(name: str, path: Path) -> Item:
    status = path.stat()
    return Item(name, path, status.st_size, sha256(path), bool(status.st_mode & 0o100))


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise BrokenEnvironmentError(f"{name} lies outside the file set that it came in.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def read(pieces: Sequence[Piece]) -> list[bytes]:
    contents = []
    for piece in pieces:
        with piece.item.source.open("rb") as file:
            file.seek(piece.start)
            contents.append(file.read(piece.size))
    return contents


def write(folder: Path, pieces: Sequence[Piece], contents: Sequence[bytes]) -> None:
    for piece, content in zip(pieces, contents, strict=True):
        path = _inside(folder, piece.item.name)
        path.touch()
        with path.open("r+b") as file:
            file.seek(piece.start)
            file.write(content)
