"""Where a reduced case is stored. It replaces only what the same reduction wrote before."""

import re
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.cases import library
from mgx_bisect.cases.library import STAMP
from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.home import Home, write_atomically
from mgx_bisect.intake import writing
from mgx_bisect.intake.draft import Draft, Report
from mgx_bisect.text import digest


@dataclass(frozen=True)
class SmallCase:
    folder: Path
    origin: str  # a hash of what was reduced

    @classmethod
    def of(
        cls, case: SelectedCase, name: str | None, home: Home, *regression: str | None
    ) -> "SmallCase":
        """With no name given, it takes the first that no other case has."""
        origin = digest(case.name, case.fingerprint(home), *regression)
        stem = re.sub(r"[^\w+-]", "_", Path(case.name).stem)[:80]
        numbered = (f"{stem}-small{n if n > 1 else ''}" for n in range(1, 1000))
        stored = library.stored(home)
        for each in numbered if name is None else [name]:
            library.check_name(each)
            small = cls(home.cases / each, origin)
            if not (each in stored or small.folder.exists()) or small._is_as_written():
                return small
        raise BadInputError(f"There is already a case named {each}. Give --name another.")

    def write(self, draft: Draft, home: Home) -> None:
        if self.folder.exists() and not self._is_as_written():
            raise BadInputError(
                f"The case {self.folder.name} was added or edited meanwhile. "
                "Run this again with another --name, which reuses the tries."
            )
        writing.write(draft, Report(), self.folder, home, replace=True)
        write_atomically(self.folder / STAMP, self._stamp())

    def _is_as_written(self) -> bool:
        stamp = self.folder / STAMP
        return stamp.is_file() and stamp.read_text() == self._stamp()

    def _stamp(self) -> str:
        paths = sorted(p for p in self.folder.rglob("*") if p.is_file() and p.name != STAMP)
        return digest(self.origin, [(str(p.relative_to(self.folder)), sha256(p)) for p in paths])
