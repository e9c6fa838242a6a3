"""What the search needs of a format in which a model is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mgx_bisect.reduce.formats.graph import ModelGraph


@dataclass(frozen=True)
class Written:
    name: str  # of the file
    content: bytes
    listing: str = ""  # the same as text, if it is small
    external: Mapping[str, Path] = field(default_factory=dict)  # the original's files that it reads


class ModelFormat(Protocol):
    @property
    def graph(self) -> ModelGraph:
        """Of the original."""

    def write(self, graph: ModelGraph, names: Mapping[str, str], final: bool = False) -> Written:
        """With these names for its values, if there are any. The `final` one is for people too."""

    def inferred(self, graph: ModelGraph, before: ModelGraph) -> ModelGraph | None:
        """With the shapes that follow from a change to `before`. None if it is no longer valid."""

    def resized(self, graph: ModelGraph, sizes: Mapping[int, int]) -> ModelGraph | None:
        """With other sizes in place of these, wherever they are. None if it cannot have them."""

    def remains(self, graph: ModelGraph) -> list[str]:
        """What it holds of the original besides its nodes and values."""

    def read(self, path: Path, written: Written) -> "ModelFormat":
        """What was written, read anew from its file."""

    def names(self) -> set[str]:
        """All that the model's author chose, at any depth."""

    def numbers(self) -> set[str]:
        """Those of its weights that are short enough to be printed, as MIGraphX prints them."""

    def own_weights(self) -> list[int]:
        """How many values each weight has, but for those whose values are generated."""
