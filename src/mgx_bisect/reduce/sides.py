"""Where a reduction's cases run: where the original fails, and where it must keep passing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mgx_bisect.cases.case import parse_form
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.intake.draft import Draft
from mgx_bisect.lab.observer import Observer
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.text import short


@dataclass(frozen=True)
class Sides:
    """Their runs are kept in the store, which is how a reduction resumes."""

    bad: Observer
    good: Observer | None = None

    @property
    def case(self) -> SelectedCase:
        return self.bad.testbed.case

    @property
    def workspace(self) -> Workspace:
        return self.bad.testbed.workspace

    @property
    def by_name(self) -> dict[str, Observer]:
        return {"bad": self.bad, "good": self.good} if self.good else {"bad": self.bad}

    @property
    def where_it_fails(self) -> str:
        return f"at {short(self.bad.commit)}" if self.bad.commit else "on this MIGraphX"

    def changed(self, **values: Any) -> "Sides":
        """With these fields of both observers."""
        return Sides(*(replace(each, **values) for each in self.by_name.values()))

    @contextmanager
    def with_draft(self, draft: Draft, table: Mapping[str, Any]) -> Iterator["Sides"]:
        """For the case that has the draft's files and these keys."""
        with self.workspace.home.scratch() as folder:
            for name, content in draft.own.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                data = content.read_bytes() if isinstance(content, Path) else content
                (folder / name).write_bytes(data)
            case = replace(self.case, folder=folder, form=parse_form(table, self.case.name))
            yield Sides(*(each.with_case(case) for each in self.by_name.values()))
