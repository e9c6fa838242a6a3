"""Takes out of a report what must not be shared: credentials, and where a model is kept."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel

from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.git import without_credentials
from mgx_bisect.options import Settings
from mgx_bisect.store.result import Result
from mgx_bisect.store.sweep_status import Stretch
from mgx_bisect.text import plain

Model = TypeVar("Model", bound=BaseModel)

_HIDDEN = "REDACTED"
_SECRET = r"(?:token|secret|password|passwd|api[_-]?key|(?:access|secret|private)[_-]key|webhook)"
# A value ends at a quote, so that a command line keeps its quoting.
_VALUE = r"""[^\s'"&;]"""
_CREDENTIALS = re.compile(
    rf"""(?P<prefix>
        (?i:{_SECRET})=['"]?
      | --(?i:[\w-]{{0,30}}{_SECRET})\ ['"]?
      | (?i:authorization):\ (?:\w+\ )?
      | [?&](?i:x-amz-|x-goog-)?(?i:signature|credential|sig)=
      | hooks\.slack\.com/
    )(?!\$){_VALUE}{{6,}}
    | \b(?:gh[pousr]_|github_pat_|hf_|glpat-|xox[abprs]-)(?=[\w-]{{0,80}}[A-Z0-9])[\w-]{{20,}}
    | \b(?:AKIA|ASIA)[A-Z0-9]{{16}}\b""",
    re.VERBOSE,
)
# Each match of the above holds one of these. Looking for them first spares most logs the scan.
_HINTS: tuple[str, ...] = ("token", "secret", "passw", "key", "hook", "authorization", "sig")
_HINTS += ("credential", "_pat_", "glpat-", "hf_", "xox", "akia", "asia")
_HINTS += ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")
_SECRET_VARIABLE = re.compile(rf"{_SECRET}(?:_URL)?$", re.IGNORECASE)
_SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", would match ordinary text
# These make a line read in another order than it runs.
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_FOLDER = r"""(?<![^\s'"=(])[^\s'"=(]*/"""
_SHA = re.compile("[0-9a-f]{40}")


class Censor:
    """Makes text fit to show. Given a result, it also names that run's `--file`s by their hash."""

    def __init__(
        self, result: Result | None = None, paths: Sequence[tuple[re.Pattern[str], str]] = ()
    ) -> None:
        """`paths` are further patterns, each with what stands for it."""
        self._secrets = [
            value
            for name, value in os.environ.items()
            if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET
        ]
        self._files = [*(_files(result) if result else ()), *paths]

    def text(self, text: str) -> str:
        if _SHA.fullmatch(text):
            return text
        text = self._without_secrets(_REORDERING.sub("", plain(text)))
        for pattern, label in self._files:
            text = pattern.sub(label, text)
        return text

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        if "@" in text:
            text = without_credentials(text)
        lower = text.lower()
        if not any(hint in lower for hint in _HINTS):
            return text
        return _CREDENTIALS.sub(rf"\g<prefix>{_HIDDEN}", text)

    def model(self, model: Model) -> Model:
        if type(model) is Stretch:  # most of a sweep's status, and it holds no text
            return model
        values = {name: self._within(value) for name, value in model}
        if isinstance(model, Result) and (line := self._in_place_of_signature(model)):
            values["signature"] = line
        return model.model_copy(update=values)

    def _in_place_of_signature(self, result: Result) -> str:
        """A learned signature may cut or respace what it quotes, which disguises a secret."""
        failures = [each for each in result.evidence if each.verdict is Verdict.BAD]
        reasons = [each.reason for each in result.probes if each.verdict is Verdict.BAD]
        printed = plain("\n".join([*reasons, *(each.output for each in failures)]))
        if '"' not in result.signature or self._without_secrets(printed) == printed:
            return ""
        return self.text(next(filter(None, reasons), _HIDDEN))

    def _within(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self.model(value)
        if isinstance(value, Settings):
            return Settings(**self._within(vars(value)))
        if isinstance(value, dict):
            return {self._within(key): self._within(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._within, value))
        return self.text(value) if type(value) is str else value


def _files(result: Result) -> list[tuple[re.Pattern[str], str]]:
    """The paths of a run's files, as given or as a log prints them, and the hash of each."""

    def named(name: str, *paths: str) -> tuple[re.Pattern[str], str]:
        label = result.environment.get(f"file {name}", "sha256:unknown")[:19]
        return re.compile(rf"(?:{'|'.join(paths)})(?![\w/-])"), label

    found = []
    for assignment in result.settings.file:
        name, _, path = assignment.partition("=")
        # A bare name may be an ordinary word, so it counts only where it was assigned.
        given = ("" if "/" in path else f"(?<={re.escape(name)}=)") + re.escape(path)
        found.append(named(name, given, _FOLDER + re.escape(PurePosixPath(path).name)))
    if "file model" in result.environment:
        # Only its case knows where a model is kept, so any path of one is taken to be it.
        case = result.settings.case or ""
        as_case = [re.escape(case)] if case.endswith(".onnx") and "/" in case else []
        found.append(named("model", *as_case, rf"{_FOLDER}[\w.+-]+\.onnx"))
    return found
