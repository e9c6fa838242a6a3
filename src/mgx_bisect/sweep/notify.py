"""Tells a webhook and a command of each change. Neither, nor what it answers, is ever shown."""

import html
import json
import os
import ssl
import subprocess
from collections.abc import Callable
from functools import partial

import requests

from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.reports.privacy import Censor
from mgx_bisect.store.sweep_status import Change, group_changes
from mgx_bisect.sweep.settings import SweepSettings

_WEBHOOK_SECONDS = 20
_COMMAND_SECONDS = 120
_LONGEST_MESSAGE = 3000


class _UndeliveredError(Exception):
    pass


def channels(settings: SweepSettings) -> dict[str, Callable[[Change], None]]:
    ways = {"webhook": (_post, settings.webhook), "command": (_run, settings.on_change)}
    return {name: partial(send, to.get_secret_value()) for name, (send, to) in ways.items() if to}


def deliver(workspace: Workspace, settings: SweepSettings) -> int:
    """Send what is waiting, the oldest first. Returns how many notifications still wait."""
    store, waiting = workspace.store, 0
    for name, send in channels(settings).items():
        for group in group_changes(store.undelivered(name)):
            try:
                send(Change.of(group))
            except _UndeliveredError as error:
                # Later ones wait too, or a fix would be announced before its break.
                waiting += len(group_changes(store.undelivered(name)))
                workspace.say(f"The {name} failed: {error}. The next sweep will try again.")
                break
            store.mark_delivered(name, group)
    return waiting


def _censored(change: Change) -> Change:
    return Censor.of_sweep([change.repository]).model(change)


def message(change: Change) -> str:
    change = _censored(change)
    lines = [("Regression. " if change.regression else "") + change.summary]
    if commit := change.commit:
        lines += [
            f"{change.culprit} by {commit.author}",
            commit.pull_request_url or commit.url or "",
        ]
    lines += [change.cases[0].reason, *change.findings, change.evidence]
    return "\n".join(filter(None, lines))[:_LONGEST_MESSAGE]


def _post(url: str, change: Change) -> None:
    try:
        response = requests.post(
            url,
            # Slack reads <...> as a mention, so a commit's subject could page a whole channel.
            json={"text": html.escape(message(change), quote=False), "mrkdwn": False},
            headers={"X-Mgx-Bisect-Change": str(change.id)},
            timeout=_WEBHOOK_SECONDS,
            allow_redirects=False,  # the POST would become a GET, succeed and deliver nothing
            auth=lambda request: request,  # no password from ~/.netrc
            verify=ssl.get_default_verify_paths().cafile or True,  # the machine's certificates
            stream=True,  # the body is never read
        )
        response.close()
    except (OSError, ValueError) as error:
        raise _UndeliveredError(_cause(error)) from None
    if response.status_code >= 300:
        raise _UndeliveredError(f"it answered HTTP {response.status_code}")


def _cause(error: BaseException) -> str:
    """Never the error's own text, which has the URL in it."""
    if error.__context__:
        return _cause(error.__context__)
    return getattr(error, "strerror", None) or type(error).__name__


def _run(command: str, change: Change) -> None:
    # The command runs on this machine, and may want to look into the clone.
    fields = _censored(change).model_dump(mode="json")
    fields["repository"] = Censor().text(change.repository)
    try:
        done = subprocess.run(
            ["sh", "-c", command],
            input=json.dumps({"version": 1, **fields}).encode() + b"\n",
            env=os.environ | {"MGX_MESSAGE": message(change)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _UndeliveredError(f"it took more than {_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise _UndeliveredError(f"it ended with exit {done.returncode}")
