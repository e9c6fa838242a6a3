"""A case, with one of its forms selected."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mgx_bisect.errors import BadInputError
from mgx_bisect.forms.files import sha256
from mgx_bisect.forms.form import Form
from mgx_bisect.forms.recipe import BuildRecipe
from mgx_bisect.home import Home
from mgx_bisect.text import digest
from mgx_bisect.toolchains.toolchain import Target

FILE_NAME = "case.toml"


@dataclass(frozen=True)
class SelectedCase:
    """One form of a case, ready to be replayed."""

    name: str
    folder: Path | None  # None for a command given on the command line
    target: Target
    form: Form
    virtual: bool = False  # whether the GPU is the virtual one
    has_host_form: bool = False
    untrusted: bool = False  # whether a stranger wrote it

    def __post_init__(self) -> None:
        object.__setattr__(self, "form", self.form.placed(self.base, self.target, self.virtual))

    @property
    def base(self) -> Path:
        """What the form's relative paths start from."""
        return self.folder or Path.cwd()

    @property
    def where(self) -> str:
        return f"{self.target} form, virtual GPU" if self.virtual else f"{self.target} form"

    @cached_property
    def recipe(self) -> BuildRecipe:
        return self.form.recipe(self.base)

    def changed(self, **values: object) -> "SelectedCase":
        """With some of the form's values replaced, and checked like the rest."""
        merged = {**self.form.model_dump(exclude_unset=True), **values}
        return replace(self, form=self.form.parse(merged, self.name))

    def files(self, home: Home) -> dict[str, Path]:
        if self.folder and home.cache.is_relative_to(self.folder):
            raise BadInputError(
                f"The case's folder, {self.folder}, holds this tool's own state, which would count "
                "as part of the case. Give the case a folder of its own, or move MGX_BISECT_HOME."
            )
        located = {n: f.locate(self.base, home, self.untrusted) for n, f in self.form.files.items()}
        given = {n: self.form.readable_file(path, home) for n, path in located.items() if path}
        return given | self.form.derived_files(home)

    def notes(self, home: Home) -> list[str]:
        """What a reader of its verdicts should know."""
        own = [self.form.note] if self.form.note else []
        return [*own, *self.form.assumptions(self.files(home)), *self.form.caveats()]

    def own_paths(self) -> list[Path]:
        """The files in the case's folder that a replay may read."""
        paths = self.folder.rglob("*") if self.folder else ()
        return sorted(
            path
            for path in paths
            if path.is_file()
            and path.name not in (FILE_NAME, "README.md")
            and not any(part.startswith((".", "__pycache__")) for part in self._parts(path))
        )

    def _parts(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.base).parts

    def fingerprint(self, home: Home) -> str:
        """Of all that a replay's output depends on, as far as the case has a say."""
        values = self.form.model_dump(exclude={*self.form.JUDGING, "files"}, exclude_defaults=True)
        own = [(self._parts(path), sha256(path)) for path in self.own_paths()]
        files, source = self.files(home), self.form.source(self.base)
        outside = {name: sha256(path) for name, path in files.items()}
        program = source and sha256(source)
        return digest(self.target, values, own, outside, program, *self.form.implied(files))
