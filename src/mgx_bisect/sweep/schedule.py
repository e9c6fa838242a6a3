"""A sweep's command line as a systemd timer, a cron line or a GitHub Actions workflow."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.home import Home
from mgx_bisect.outputs import Output, write_files
from mgx_bisect.privacy import LocalPaths, secret_kind
from mgx_bisect.sweep.settings import WEBHOOK_VARIABLE
from mgx_bisect.text import plain

# Debian's cron refuses a longer command.
_LONGEST_CRON_COMMAND = 998
_OTHER_NAME = "Give this schedule another --name"


@dataclass(frozen=True)
class Schedule:
    name: str
    hour: int
    minute: int
    program: Sequence[str]
    arguments: Sequence[str]  # those after `sweep`
    folder: Path  # where it starts, so that relative paths mean what they meant
    env: Mapping[str, str]
    log: Path  # for cron, which would otherwise send mail every night
    subject: str = ""  # what it sweeps. The schedule of another subject is not replaced.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name):
            raise BadInputError(f"--name takes letters, digits, - and _, not '{self.name}'.")
        for word in (*self.command, str(self.folder), str(self.log), *self.env.values()):
            if "\n" in word or plain(word) != word:
                raise BadInputError(f"A schedule cannot hold the control character in {word!r}.")
        for text in (*self.arguments, " ".join(self.arguments), *self.env.values()):
            if kind := secret_kind(text):
                raise BadInputError(
                    f"A schedule is not a safe place for a secret, and this one holds {kind}. "
                    "Put it in the settings file."
                )

    @property
    def command(self) -> list[str]:
        return [*self.program, "sweep", *self.arguments]

    @property
    def purpose(self) -> str:
        return f"the schedule for {self.subject}"


def time_of_day(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", text.strip())):
        raise BadInputError(f"--at takes a time on the 24-hour clock, such as 02:30, not '{text}'.")
    return int(found[1]), int(found[2])


def _unit_word(word: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", word).replace("%", "%%") + '"'


def _unit_words(*words: str) -> str:
    return " ".join(_unit_word(word).replace("$", "$$") for word in words)


def units(schedule: Schedule) -> dict[str, str]:
    # systemd takes neither quotes nor escapes in the program's path or in WorkingDirectory.
    start = _unit_words("-C", str(schedule.folder), *schedule.command)
    env = "".join(f"Environment={_unit_word(f'{n}={v}')}\n" for n, v in schedule.env.items())
    service = (
        "[Unit]\nDescription=mgx-bisect regression sweep\n\n"
        f"[Service]\nType=oneshot\n{env}ExecStart=/usr/bin/env {start}\nNice=10\n"
    )
    timer = (
        "[Unit]\nDescription=mgx-bisect regression sweep, every day\n\n"
        f"[Timer]\nOnCalendar=*-*-* {schedule.hour:02}:{schedule.minute:02}:00\nPersistent=true\n\n"
        "[Install]\nWantedBy=timers.target\n"
    )
    return {f"{schedule.name}.service": service, f"{schedule.name}.timer": timer}


def _cron_word(word: str) -> str:
    """Cron reads % as a new line and \\% as %, so a backslash is parted from what follows."""
    quoted = shlex.quote(word)
    return quoted.replace("\\", "\\''").replace("%", "\\%")


def cron_line(schedule: Schedule) -> str:
    env = [f"{name}={value}" for name, value in schedule.env.items()]
    start = " ".join(map(_cron_word, ["env", *env, *schedule.command]))
    folder, log = _cron_word(str(schedule.folder)), _cron_word(str(schedule.log))
    command = f"cd {folder} && {start} >>{log} 2>&1 {_cron_tag(schedule)}"
    if len(command.encode()) > _LONGEST_CRON_COMMAND:
        raise BadInputError(
            f"The command is longer than the {_LONGEST_CRON_COMMAND} bytes that cron takes. "
            "Move its flags into a settings file, shorten PATH, or use systemd."
        )
    return f"{schedule.minute} {schedule.hour} * * * {command}\n"


def _cron_tag(schedule: Schedule) -> str:
    return f"# mgx-bisect schedule {schedule.name}"


def _on_a_runner(schedule: Schedule, home: Home) -> LocalPaths:
    """This machine's folders as the runner's variables, each between two NULs."""
    places = {Path.home(): "\0HOME\0", home.data: "\0MGX_BISECT_HOME\0"}
    places[home.cache] = f"{places[home.data]}/cache"
    if (schedule.folder / ".git").exists():
        places[schedule.folder] = "\0GITHUB_WORKSPACE\0"
    return LocalPaths({str(path): label for path, label in places.items()})


def _workflow_word(word: str) -> str:
    # Actions would evaluate ${{ }} before the shell sees any quotes.
    quoted = shlex.quote(word).replace("${{", "$''{{")
    return re.sub("\0(\\w+)\0", r"""'"$\1"'""", quoted)


def workflow(schedule: Schedule, home: Home) -> str:
    moved = _on_a_runner(schedule, home).without_known
    variables = {name: moved(value) for name, value in schedule.env.items()}
    # Only the shell can fill in the runner's folders.
    words = [f"{name}={_workflow_word(v)}" for name, v in variables.items() if "\0" in v]
    words += ["mgx-bisect", "sweep", *(_workflow_word(moved(w)) for w in schedule.arguments)]
    command = " ".join(words)
    state = "$HOME/.local/share/mgx-bisect-" + schedule.name
    values = {n: v.replace("${{", "${{ '${{' }}") for n, v in variables.items() if "\0" not in v}
    env = "".join(
        f"          {name}: {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in values.items()
    )
    return f"""\
name: {json.dumps(schedule.name)}
on:
  schedule:
    - cron: "{schedule.minute} {schedule.hour} * * *" # UTC
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: {json.dumps(schedule.name)}
jobs:
  sweep:
    # The runner needs mgx-bisect on its PATH. It keeps the state, so always use the same one.
    runs-on: [self-hosted, linux]
    timeout-minutes: 1380
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Choose where state is kept
        run: echo "MGX_BISECT_HOME={state}" >> "$GITHUB_ENV"
      - name: Sweep
        env:
{env}          {WEBHOOK_VARIABLE}: ${{{{ secrets.{WEBHOOK_VARIABLE} }}}}
        run: |
          {command}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: dashboard
          path: ${{{{ env.MGX_BISECT_HOME }}}}/dashboard
"""


def _call(*argv: str, remedy: str, stdin: bytes = b"", harmless: Sequence[str] = ()) -> bytes:
    """The command's output. It may fail with one of the `harmless` messages."""
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True)
    except FileNotFoundError:
        raise BrokenEnvironmentError(
            f"{argv[0]} was not found. Install it, or choose another kind of schedule."
        ) from None
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode and not any(message in said for message in harmless):
        raise BrokenEnvironmentError(f"`{shlex.join(argv)}` failed: {said}\n{remedy}")
    return done.stdout


def _shape(*parts: str) -> str:
    """Of a text that has these parts, in this order."""
    return ".*".join(["", *map(re.escape, parts), ""])


def install_units(schedule: Schedule, folder: Path, home: Home, force: bool) -> list[str]:
    """Returns what the user should know."""
    start = _unit_words("-C", str(schedule.folder))
    sweep = _unit_words("sweep", *schedule.arguments)
    shapes = _shape(start, f" {sweep}\n"), _shape("Description=mgx-bisect regression sweep")
    outputs = [
        Output(os.path.realpath(folder / name), text.encode(), schedule.purpose, shape, home)
        for (name, text), shape in zip(units(schedule).items(), shapes, strict=True)
    ]
    notes = write_files(outputs, force, _OTHER_NAME)
    enable = ("systemctl", "--user", "enable", "--now", f"{schedule.name}.timer")
    remedy = f"The units are in {folder}. From a login session, run: {shlex.join(enable)}"
    _call("systemctl", "--user", "daemon-reload", remedy=remedy)
    _call(*enable, remedy=remedy)
    return notes


def install_cron_line(schedule: Schedule, home: Home, force: bool) -> list[str]:
    """Replaces its own line, and leaves the rest of the crontab as it is."""
    sweep = " ".join(map(_cron_word, ["sweep", *schedule.arguments]))
    log = _cron_word(str(schedule.log))
    shape = r"\d" + _shape(f" cd {_cron_word(str(schedule.folder))} && ", f" {sweep} >>{log} ")
    place, remedy = f"crontab:{schedule.name}", "The crontab was not changed."
    line = Output(place, cron_line(schedule).encode(), schedule.purpose, shape, home)
    listed = _call("crontab", "-l", remedy=remedy, harmless=("no crontab", "No such file"))
    tag = f"{_cron_tag(schedule)}\n".encode()
    lines = [each + b"\n" for each in listed.splitlines()]
    old = b"".join(each for each in lines if each.endswith(tag))
    if not (force or line.may_replace(old)):
        raise line.refusal(_OTHER_NAME)
    notes = line.take_place_of(old)
    others = [each for each in lines if not each.endswith(tag)]
    schedule.log.parent.mkdir(parents=True, exist_ok=True)
    _call("crontab", "-", remedy=remedy, stdin=b"".join([*others, line.content]))
    return notes
