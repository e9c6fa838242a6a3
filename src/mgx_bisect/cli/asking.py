"""In a terminal, asks for the flag that an error would otherwise name."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from mgx_bisect.cli.output import say
from mgx_bisect.errors import BadInputError, MissingFlagError
from mgx_bisect.forms.consent import consenting
from mgx_bisect.options import FLAGS, Settings, names_of

T = TypeVar("T")
_STORE_IT_FIRST = "That is a flag of `mgx-bisect case add NAME REPORT`, so store a case first."


def asking(attempt: Callable[[dict[str, Any]], T], arguments: dict[str, Any]) -> T:
    """Call `attempt` with a command's arguments, and again with each answer added to them."""
    while True:
        try:
            with consenting(arguments):
                return attempt(arguments)
        except MissingFlagError as missing:
            name = missing.flag.removeprefix("--").replace("-", "_").replace("with", "attach")
            if name not in arguments:
                if name in names_of(Settings):
                    raise
                raise BadInputError(f"{missing} {_STORE_IT_FIRST}") from None
            if not (sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            answer = _answer(missing)
            arguments = {**arguments, name: _with(answer, name, arguments[name])}


def _with(answer: str | bool, name: str, before: Any) -> object:
    """The flag's value, as the parser would have given it."""
    if name == "repro":
        return int(answer) if str(answer).isdecimal() and len(str(answer)) < 9 else 0
    FLAGS[name].check(name, answer)
    return [*(before or ()), answer] if FLAGS[name].repeats else answer


def _answer(missing: MissingFlagError) -> str | bool:
    say(missing.problem)
    if missing.takes:
        question = f"{' '.join(filter(None, (missing.flag, missing.takes, missing.meaning)))}: "
    else:
        question = f"Do you want {missing.meaning} ({missing.flag})? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().strip()
    if not answer or not (missing.takes or answer.lower() in ("y", "yes")):
        raise BadInputError(f"Stopped, since it needs {missing.flag}.")
    return answer if missing.takes else True
