"""The flags of a driver's command line, some of which name inputs of the model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mgx_bisect.cases.kinds.driver import DEVICE_FLAGS

PASS_FLAGS = ("--apply-pass", "-p")
_BY_INPUT = ("--dyn-input-dim", "--load-arg")
_IN_THE_MODEL = "--input-dim"


@dataclass(frozen=True)
class DriverFlag:
    name: str
    words: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.name, *self.words])

    @property
    def optional(self) -> bool:
        """Another target would take another build."""
        return self.name not in (*DEVICE_FLAGS, _IN_THE_MODEL)

    @property
    def by_name(self) -> dict[str, list[str]]:
        """The words after each `@name`."""
        named: dict[str, list[str]] = {}
        words: list[str] = []
        for word in self.words:
            if word.startswith("@"):
                words = named.setdefault(word[1:], [])
            else:
                words.append(word)
        return named

    def for_inputs(self, inputs: Mapping[str, str]) -> list[str]:
        """Its words for a model that has only these inputs, under these names."""
        if self.name == _IN_THE_MODEL:
            return []
        if self.name.startswith("--fill"):
            words = [inputs[word] for word in self.words if word in inputs]
        elif self.name in _BY_INPUT:
            kept = ((inputs[name], rest) for name, rest in self.by_name.items() if name in inputs)
            words = [word for name, rest in kept for word in (f"@{name}", *rest)]
        else:
            return [self.name, *self.words]
        return [self.name, *words] if words else []


def read_flags(args: Sequence[str]) -> Iterator[DriverFlag]:
    starts = [i for i, word in enumerate(args) if not i or word.startswith("-")]
    for start, end in zip(starts, [*starts[1:], len(args)], strict=False):
        yield DriverFlag(args[start], tuple(args[start + 1 : end]))


def given_shapes(flags: Sequence[DriverFlag]) -> dict[str, list[int]]:
    named = (flag.by_name for flag in flags if flag.name == _IN_THE_MODEL)
    return {n: [int(w) for w in words if w.isdecimal()] for x in named for n, words in x.items()}


def given_batch(flags: Sequence[DriverFlag]) -> int | None:
    batches = (flag.words[0] for flag in flags if flag.name == "--batch" and flag.words)
    return next((int(size) for size in batches if size.isdecimal()), None)
