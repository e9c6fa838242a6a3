"""Finds secrets: by the variable that holds one, by the name before one, and by its own form.

The forms of the providers' keys come from Kingfisher's rules. They leave out what only its name
or its randomness shows to be a secret, so those two rules are here.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

HIDDEN = "REDACTED"

_SHORTEST_VALUE = 8  # of a variable. A shorter one, such as "true", would match ordinary text.
# How the name of a secret ends. Tensors and compiler passes have the doubtful endings too.
_SURE = r"secret|passw(?:or)?d|passphrase|webhook(?:_url)?"
_SURE += r"|(?:api|access|account|secret|private|license)[_-]?key"
_DOUBTFUL = r"key|pass|pwd|auth|pat|credentials?"
_SURE_NAME = re.compile(rf"(?:{_SURE}|token)(?:_\d+)?$", re.IGNORECASE)
_DOUBTFUL_NAME = re.compile(
    rf"(?:^|_)(?:{_DOUBTFUL})$|(?:^|_)(?:secret|password|token)_", re.IGNORECASE
)
# Searched in lower case, which is many times as fast as ignoring case.
_NAME = re.compile(rf"(?:{_SURE}|token|authorization|bearer|signature|sig|{_DOUBTFUL})\b")
_FLAG = re.compile(r"(?<!\S)--[\w-]*$")
_ASSIGNED = re.compile(
    r"""(?P<sign>(?:\\?["'])?\]?[ \t]{0,20}(?::=|=>|[:=](?![:=]))[ \t]{0,20}|[ \t])
    (?:(?i:bearer|basic|token)[ ])?
    (?: \\?(?P<quote>["'])(?P<quoted>(?:(?!\\?(?P=quote)).){4,2000})\\?(?P=quote)
      | ["']?(?P<bare>[^\s'"&;`\\]{5,2000}[^\s'"&;`\\,)}\]]) )""",
    re.VERBOSE,
)
_LOGIN = re.compile(r"://([^/\s]+)@")
_WEBHOOK = re.compile(r"hooks\.slack\.com/([\w/-]{6,})")  # any address there is a credential
_AWS_ID = re.compile(r"(A[KS]IA[A-Z0-9]{16})\b")  # Kingfisher reports one only beside its key
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----((?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+\S*)")
# A variable, a parameter of MIGraphX's IR, a model's special token, a path, or code.
_NO_VALUE = re.compile(r"\$[{(A-Za-z_]|@param|<.*>$|\[\w+\]?$|[{(]|~?/\w+/|\.\.?/|[\w.:]+[(\[<]")
_WORDS = re.compile(r"[a-z]+\d{0,2}(?:[_./-]+(?:[a-z]+\d{0,2}|\d+))+|[A-Za-z_]+|[\d.,]+")
_HEX = re.compile(r"(?:0x)?[0-9a-f]+")
_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_CAMEL_CASE = re.compile(r"[a-z]*+(?:[A-Z]{1,4}+[a-z]{2,}+)*+\d{0,3}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_PREFIXED_HEX = re.compile(r"[_-][0-9a-f]{32}|[0-9a-f]-us\d")
_PREFIXED = re.compile(r"(?<![\w./-])[a-z]{2,6}(?:[_-][a-z0-9]{1,6})?[_-]([A-Za-z0-9]{20,}[\w-]*)")


class _Secret(NamedTuple):
    value: str
    kind: str
    start: int


def without_secrets(text: str, values: Iterable[str] | None = None) -> str:
    """`values` are known to be secret. By default they are those of this process's variables."""
    text = without_values(text, secret_values(os.environ) if values is None else values)
    pieces, end = [], 0
    for found in sorted(_find(text), key=lambda found: found.start):
        if found.start >= end:
            pieces += [text[end : found.start], HIDDEN]
        end = max(end, found.start + len(found.value))
    return "".join([*pieces, text[end:]])


def without_values(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = text.replace(value, HIDDEN)
    return text


def secret_kind(text: str) -> str | None:
    """What the first secret in a text is, in words that follow "holds" and do not quote it."""
    for name, value in os.environ.items():
        if value in text and secret_values({name: value}):
            return f"the value of {name}"
    return next((found.kind for found in _find(text)), None)


def variable_secret_kind(name: str, value: str) -> str | None:
    """As `secret_kind`, for NAME=VALUE."""
    return "a secret, by its name" if _is_secret_variable(name, value) else secret_kind(value)


def secret_values(*environments: Mapping[str, str]) -> list[str]:
    """Those of the variables whose names say that they are secret, the longest first."""
    values = {
        part
        for variables in environments
        for name, value in variables.items()
        if _is_secret_variable(name, value)
        for part in (value.strip(), *map(str.strip, value.splitlines()))
        if len(part) >= _SHORTEST_VALUE
    }
    return sorted(values, key=lambda value: (-len(value), value))


def named_values(command: str, shortest: int = _SHORTEST_VALUE) -> list[str]:
    """Those that a command gives to a secret variable or flag, and so may print with no name."""
    return [found.value for found in _by_name(command) if len(found.value) >= shortest]


@lru_cache(maxsize=1024)
def _is_secret_variable(name: str, value: str) -> bool:
    if name == "PWD" or not value or value == HIDDEN:
        return False
    if _SURE_NAME.search(name):
        return not re.fullmatch(r"<.*>|\[\w+\]|\$\{?\w+\}?|\$\{\{.*\}\}|[01]|true|false", value)
    return bool(_DOUBTFUL_NAME.search(name)) and _is_opaque(value) and not _NO_VALUE.match(value)


def _is_opaque(value: str) -> bool:
    """Not words, a number or a hash."""
    return not (" " in value or _WORDS.fullmatch(value) or _HEX.fullmatch(value))


def _find(text: str) -> Iterator[_Secret]:
    by_place = {_LOGIN: "a login in a URL", _WEBHOOK: "a webhook", _PRIVATE_KEY: "a private key"}
    by_place[_AWS_ID] = "an AWS key"
    for pattern, kind in by_place.items():
        for match in pattern.finditer(text):
            if match[1] not in ("git", HIDDEN):
                yield _Secret(match[1], kind, match.start(1))
    yield from _by_name(text)
    yield from _by_form(text)


def _by_name(text: str) -> Iterator[_Secret]:
    lower = text.encode("ascii", "replace").lower().decode()  # keeps each character's place
    for name in _NAME.finditer(lower):
        if not (assigned := _ASSIGNED.match(text, name.end())):
            continue
        group = "quoted" if assigned["quoted"] else "bare"
        value, before = assigned[group], text[max(name.start() - 40, 0) : name.start()]
        refers = re.fullmatch(rf"(?i)(\w+\.)*([a-z]+_)*{name[0]}", value) and group == "bare"
        if value == HIDDEN or refers or _NO_VALUE.match(value):
            continue
        if _names(before, name[0], assigned):
            yield _Secret(value, f"a value named '{name[0]}'", assigned.start(group))


def _names(before: str, name: str, assigned: re.Match[str]) -> bool:
    """Whether a name, with what stands around it, says that its value is a secret."""
    sign, value = assigned["sign"], assigned["quoted"] or assigned["bare"]
    if name in ("signature", "sig", "credential") and sign == "=":
        return bool(re.search(r"(?i)[?&;](x-\w+-)?$", before))
    if name == "authorization":
        return bool(sign.strip())
    if sign.isspace() and not _FLAG.search(before):  # prose, as in "using key ..."
        return _is_random(value) or (name == "bearer" and _is_opaque(value))
    if name == "token":
        # A parser's "unexpected token: x" and a model's "eos_token = y" name no secret.
        of_variable = sign == "=" or sign.isspace() or (before.endswith("_") and sign != " = ")
        of_variable = of_variable or bool(assigned["quoted"] and before.endswith(("_", '"', "'")))
        of_model = re.search(r"(?i)(eos|bos|pad|unk|sep|cls|mask|next|last|start|end)_$", before)
        return not of_model and (of_variable or _is_opaque(value) or _is_long_hex(value))
    if _SURE_NAME.fullmatch(name):
        return True
    if name in ("signature", "sig") or before[-1:].isalpha():
        return False
    return _is_random(value) or (name != "key" and value.isascii() and _is_password(value))


def _is_long_hex(value: str) -> bool:
    return len(value) >= 16 and bool(_HEX.fullmatch(value))


def _is_password(value: str) -> bool:
    return _is_opaque(value) and bool(re.search(r"\d", value)) and "::" not in value


def _is_random(value: str) -> bool:
    """Whether it has a long stretch that no one would choose as a name, and that is no hash."""
    return not value.startswith("_Z") and any(
        len(run) >= 20
        and not _HEX.fullmatch(run)
        and (len(set(run)) >= 22 or len(run) < 2.5 * len(_PIECE.findall(run)))
        and not re.search(r"\dx\d+x\d", run)
        for run in _RUN.findall(value)
    )


def _by_form(text: str) -> Iterator[_Secret]:
    # Loading the rules takes longer than writing a report, and most hold nothing like a key.
    if not (any(map(_may_be_key, set(_RUN.findall(text)))) or _PREFIXED_HEX.search(text)):
        return
    findings = _scanner().scan(text.encode(errors="replace"))
    # One that is not visible is a part of a credential, such as its host or its second key.
    whole = any(each.visible for each in findings)
    rules = {f.secret: f.rule_id for f in findings if f.visible or (whole and _is_random(f.secret))}
    for secret, rule in rules.items():
        # A commit or a hash is no secret, whichever provider's name stands near it.
        if not _HEX.fullmatch(secret):
            for match in re.finditer(re.escape(secret), text):
                yield _Secret(secret, f"a key ({rule.partition('.')[2]})", match.start())
    for match in _PREFIXED.finditer(text):
        if _is_random(match[1]):
            yield _Secret(match[0], "a random key", match.start())


def _may_be_key(run: str) -> bool:
    return not _HEX.fullmatch(run) and (len(run) >= 24 or not _CAMEL_CASE.fullmatch(run))


@cache
def _scanner() -> "Scanner":
    """It only matches text. Asking a provider whether a key is live is another class's work."""
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)
