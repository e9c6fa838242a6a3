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
# The words in the name of a secret. Tensors and compiler passes have the doubtful ones too.
_SURE = r"secret|passw(?:or)?d|passphrase|webhook(?:_url)?"
_SURE += r"|(?:api|access|account|secret|private|license)[_-]?key"
_DOUBTFUL = r"key|pass|pwd|pw|auth|pat|credentials?|secrets|cookie"
_SURE_NAME = re.compile(rf"(?:{_SURE}|token|(?:db|sql|user|admin|smtp|ssh)_?p(?:ass|wd?))_?\d*$")
_DOUBTFUL_NAME = re.compile(rf"(?:^|_)(?:{_DOUBTFUL})$")
_QUALIFIED_NAME = re.compile(rf"(?:^|[_-])(?:{_SURE}|token)[_-](?!(?:.*[_-])?(?:file|ids?|name)$)")
_OF_A_MODEL = re.compile(
    r"(?:^|[_-])(?:eos|bos|pad|unk|sep|cls|mask|next|last|first|start|end|stop|cur|new|input|output"
    r"|image|per|max|num)[_-]token$"
)
# Searched in lower case, which is many times as fast as ignoring case.
_NAME = re.compile(
    rf"(?:{_SURE}|token)(?:[_-]?\d+|(?:[_-][a-z\d]+){{1,3}})?\b"
    rf"|(?:authorization|bearer|signature|sig|{_DOUBTFUL})\b"
)
_NAME_START = re.compile(r"[\w-]*$")
_ASSIGNED = re.compile(
    r"""(?: (?P<sign>(?:\\?["'])?\]?(?::[ ]str)?[ \t]{0,20}(?::=|=>|[:=](?![:=]))[ \t]{0,20}
              | ["'],?[ ]?"?value"?[:=][ ]? | >(?=[^<\n]{4,200}</) )
          | ["'],[ ]?(?=["']) | :?[ \t]*\n[ \t]{1,20} | [ \t]{1,20}(?:is:?[ ])? )
    (?:(?i:bearer|basic|token|digest|negotiate|apikey)[ ])?
    (?: [bru]?(?:""(?=")|\\)?(?P<quote>["'])(?P<quoted>(?:(?!\\?(?P=quote)).){4,2000})\\?(?P=quote)
      | ["']?(?P<bare>(?:(?!</|&[\w.-]+[=;]|&[&>])[^\s'";`\\]){3,2000}[^\s'"&;`\\<,:)}\]]) )""",
    re.VERBOSE,
)
_LOGIN = re.compile(r"""://([^/\s?#"':]*(?::[^/\s"]*)?|[\w.-]+:(?!\d+/)[^\s@"]{1,200})@""")
# Each of these is a secret by its place. Kingfisher wants more of a key, such as its checksum.
_BY_PLACE = {
    _LOGIN: "a login in a URL",
    re.compile(
        r"(?:hooks\.slack\.com|\.com/api/webhooks|webhook\.office\.com|api\.telegram\.org)"
        r"/([\w/:@-]{6,})"
    ): "a webhook",
    re.compile(r"(A[KS]IA[A-Z0-9]{16})\b"): "an AWS key",
    re.compile(
        r"((?:gh[pousr]_|hf_)(?<!\Bhf_)[A-Za-z0-9]{20,}"
        r"|(?:github_pat_|glpat-|xox[abprs]-|sk-(?<!\Bsk-))(?=[\w-]{0,80}[A-Z0-9])[\w-]{16,})"
    ): "a key",
    re.compile(
        r"PRIVATE KEY(?: BLOCK)?-----((?:\s+[\w-]+: .*)*(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+\S*)"
    ): "a private key",
    re.compile(r"login \S+\s+password (\S{4,})"): "a password",
    re.compile(r"(?:sshpass|mysql\w*|docker login)(?: \S+){0,8}? -p ?([^\s\d$'-][^\s']{3,})"): (
        "a password"
    ),
}
# A variable, an instruction of MIGraphX's IR, a model's special token, a path, or code.
_NO_VALUE = re.compile(
    r"\$[{(A-Za-z_]|@(?:param|literal|return|\d+\b)|<.*>$|\[\w+\]?$|[{(]|~?/\w+/|\.\.?/"
    r"|[\w.:]+[(\[<]"
)
# What a program says of a secret, or a type that it gives it.
_ABOUT = re.compile(
    r"none|null|true|false|string|bool(?:ean)?|bytes|\w+_type|(?:fail|pass|skipp|expect|deni)ed"
    r"|required|missing|invalid|error|empty|must|cannot",
    re.IGNORECASE,
)
_PART = r"[a-z]+(?:\d{1,3}[a-z]?\d{0,2})?"
_WORDS = re.compile(
    rf"{_PART}(?:[_./-]+(?:{_PART}|\d+(?:x\d+)*))+|[A-Za-z_.]+|[\d.,/]+(?:[mun]?s|%|,\w+=.*)?"
)
_IDENTIFIER = re.compile(r"[A-Za-z_.]+\d{0,2}")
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


def without_secrets(text: str, values: Iterable[str] | None = None, code: bool = False) -> str:
    """`values` are known to be secret. By default they are those of this process's variables.

    In `code`, a word with no quotes is the name of something, and not a secret.
    """
    text = without_values(text, secret_values(os.environ) if values is None else values)
    pieces, end = [], 0
    for found in sorted(_find(text, code), key=lambda found: found.start):
        if found.start >= end:
            pieces += [text[end : found.start], HIDDEN]
        end = max(end, found.start + len(found.value))
    return "".join([*pieces, text[end:]])


def is_code(file: str) -> bool:
    return bool(re.search(r"\.(?:py|[ch]|cc|[ch]pp|hip|rs|go|[jt]s|java|onnxtxt)$", file))


def without_values(text: str, values: Iterable[str]) -> str:
    for value in values:
        in_command = value.replace("'", "'\"'\"'")  # as shlex quotes it
        text = text.replace(value, HIDDEN).replace(in_command, HIDDEN)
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
    """Those of the variables whose names say so, and the passwords of URLs, the longest first."""
    values = {
        part
        for variables in environments
        for name, value in variables.items()
        for part in _secret_parts(name, value)
        # A stock one, as in POSTGRES_PASSWORD=postgres, is an ordinary word of the output.
        if len(part) >= _SHORTEST_VALUE and part.lower() not in name.lower()
    }
    return sorted(values, key=lambda value: (-len(value), value))


def _secret_parts(name: str, value: str) -> list[str]:
    if _is_secret_variable(name, value):
        return [value.strip(), *map(str.strip, value.splitlines())]
    logins = (login.partition(":") for login in _LOGIN.findall(value))
    return [password for user, _, password in logins if password != user]


def named_values(command: str, shortest: int = _SHORTEST_VALUE) -> list[str]:
    """Those that a command gives to a secret variable or flag, and so may print with no name."""
    return [found.value for found in _by_name(command) if len(found.value) >= shortest]


@lru_cache(maxsize=1024)
def _is_secret_variable(name: str, value: str) -> bool:
    name = name.lower()
    if name == "pwd" or not value or value == HIDDEN or _OF_A_MODEL.search(name):
        return False
    if _SURE_NAME.search(name):
        return not re.fullmatch(r"<.*>|\[\w+\]|\$\{?\w+\}?|\$\{\{.*\}\}|[01]|true|false", value)
    if _NO_VALUE.match(value):
        return False
    is_hash = re.search("cache|hash|commit|build|public", name)
    is_named = _QUALIFIED_NAME.search(name) or _DOUBTFUL_NAME.search(name)
    return bool(is_named) and (_is_opaque(value) or (_is_long_hex(value) and not is_hash))


def _is_opaque(value: str) -> bool:
    """Not words, a number or a hash."""
    return not (" " in value or _WORDS.fullmatch(value) or _HEX.fullmatch(value))


def _find(text: str, code: bool = False) -> Iterator[_Secret]:
    for pattern, kind in _BY_PLACE.items():
        for match in pattern.finditer(text):
            if match[1] not in ("", "git", HIDDEN):
                yield _Secret(match[1], kind, match.start(1))
    yield from _by_name(text, code)
    yield from _by_form(text)


def _by_name(text: str, code: bool = False) -> Iterator[_Secret]:
    lower = text.encode("ascii", "replace").lower().decode()  # keeps each character's place
    end = 0
    for word in _NAME.finditer(lower):
        if word.end() < end or not (assigned := _ASSIGNED.match(text, word.end())):
            continue
        group = "quoted" if assigned["quoted"] else "bare"
        value, before = assigned[group], text[max(word.start() - 40, 0) : word.start()]
        name = _NAME_START.findall(before)[0] + text[word.start() : word.end()]
        if value == HIDDEN or _NO_VALUE.match(value) or _ABOUT.fullmatch(value):
            continue
        if group == "bare" and _refers(name, word[0], assigned, code):
            continue
        if _names(name, word[0], assigned, in_query=bool(re.search(r"[?&;]([xX]-\w+-)?$", before))):
            end = assigned.end()
            yield _Secret(value, f"a value named '{word[0]}'", assigned.start(group))


def _refers(name: str, word: str, assigned: re.Match[str], code: bool) -> bool:
    """Whether the value is a name in a program. A shell command in a string is not a program."""
    value, of_shell = assigned["bare"], name.startswith("--") or name.isupper()
    if code and not (of_shell and assigned["sign"] in ("=", None)):
        return bool(_IDENTIFIER.fullmatch(value))
    return bool(re.fullmatch(rf"(?i)(\w+\.)*([a-z]+_)*{word}", value))


def _names(name: str, word: str, assigned: re.Match[str], in_query: bool) -> bool:
    """Whether a name that ends in a word, with its sign, says that its value is a secret."""
    sign, value = assigned["sign"], assigned["quoted"] or assigned["bare"]
    is_flag, is_variable, name = name.startswith("-"), name.isupper(), name.lower()
    if word in ("signature", "sig") or (word == "credential" and in_query):
        return sign == "=" and in_query
    if not (sign or is_flag):  # prose, as in "using key ..."
        is_sure = word == "bearer" or _SURE_NAME.search(name)
        return _is_random(value) or bool(is_sure and _is_password(value) and len(value) >= 8)
    if word == "token" and not _OF_A_MODEL.search(name):
        # A parser's "unexpected token: x" names no secret.
        of_variable = sign in ("=", None) or (name != word and sign != " = ")
        of_variable = of_variable or bool(assigned["quoted"] and (name != word or ":" in sign))
        return of_variable or _is_opaque(value) or _is_long_hex(value)
    if word == "authorization" or _is_random(value):
        return True
    # Not "PASS: test2x", nor a tensor's or a table's key.
    if name == "pass" or (word == "key" and not (is_variable or in_query)):
        return sign == "=" and word != "key" and _is_password(value)
    name = name.strip("-").replace("-", "_")
    is_sure = _SURE_NAME.search(name)
    return _is_secret_variable(name, value) and bool(is_sure or _is_password(value) or is_variable)


def _is_long_hex(value: str) -> bool:
    return len(value) >= 16 and bool(_HEX.fullmatch(value))


def _is_password(value: str) -> bool:
    return _is_opaque(value) and bool(re.search(r"\d", value)) and not re.search(r"::|/.*/", value)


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
