"""Reads an issue and its comments through GitHub's REST API."""

import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, TypeAdapter

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.forms import consent
from mgx_bisect.forms.pasted import tidy
from mgx_bisect.intake.sources.posts import BugReport, require_size
from mgx_bisect.text import clip, duration

if TYPE_CHECKING:
    import requests

ISSUE = re.compile(
    r"(?:https?://)?(?:www\.)?github\.com/(\w[\w.-]*/[\w.-]*\w)/(?:issues|pull)/(\d+)(?:[/?#]\S*)?",
    re.I,
)
_MOST_PAGES = 10
_LARGEST_PAGE = 16 * 2**20
_LONGEST_WAIT = 60
_TRIES = 3


class _User(BaseModel):
    type: str = ""


class _Post(BaseModel):
    title: str = ""
    body: str | None = None
    user: _User | None = None


def read_issue(url: str, say: Callable[[str], None]) -> BugReport:
    found = ISSUE.fullmatch(url)
    assert found
    if "#issuecomment-" in url:
        say(
            "The whole issue is read, and not only that comment. --repro chooses a comment's repro."
        )
    api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
    consent.given().add(api)  # a company's own GitHub keeps its attachments there too
    address = f"{api}/repos/{found[1]}/issues/{found[2]}"
    issue: _Post = _get(address, _Post, url, say)[0]
    posts = [issue.body or ""]
    page = f"{address}/comments?per_page=100"
    for _ in range(_MOST_PAGES):
        comments, page = _get(page, list[_Post], url, say)
        # A bot's comment keeps its place, so that the others keep their numbers.
        posts += ["" if c.user and c.user.type == "Bot" else c.body or "" for c in comments]
        require_size(sum(map(len, posts)), url)
        if not page:
            name = f"issue-{found[2]}"
            return BugReport(name, list(map(tidy, posts)), Path(), tidy(issue.title), url)
        if not page.startswith(f"{api}/"):
            raise BrokenEnvironmentError(f"GitHub's API names a next page outside {api}.")
    raise BadInputError(f"{url} has more than {_MOST_PAGES * 100:,} comments, the limit.")


def _token() -> str:
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise BadInputError("GITHUB_TOKEN or GH_TOKEN has a character that no token has.")
    return token


def _get(address: str, kind: Any, url: str, say: Callable[[str], None]) -> tuple[Any, str]:
    """What is there, and the address of the next page."""
    for tries_left in reversed(range(_TRIES)):
        response, body = _request(address, url)
        if (wait := _rate_limit(response, body)) is None:
            break
        if wait > _LONGEST_WAIT or not tries_left:
            more = "" if _token() else " Set GITHUB_TOKEN for a higher limit."
            raise BrokenEnvironmentError(
                f"GitHub's rate limit is reached. Try again in {duration(wait)}, or save the "
                f"report to a file.{more}"
            )
        say(f"GitHub's rate limit is reached. Waiting {duration(wait)}.")
        time.sleep(wait)
    if response.status_code == 401:
        raise BadInputError("GitHub refuses the token in GITHUB_TOKEN or GH_TOKEN.")
    if response.status_code in (403, 404, 410):
        raise BadInputError(
            f"GitHub does not show {url} ({response.status_code}: {_message(body)}). Check the "
            "address. If the repository is private, set GITHUB_TOKEN to a token that can read it."
        )
    if response.status_code != 200:
        raise BrokenEnvironmentError(f"GitHub answers {response.status_code} for {url}.")
    try:
        return TypeAdapter(kind).validate_json(body), response.links.get("next", {}).get("url", "")
    except ValueError as error:
        raise BrokenEnvironmentError(f"The answer from {address} is not GitHub's JSON.") from error


def _request(address: str, url: str) -> tuple["requests.Response", bytes]:
    from mgx_bisect.forms.anonymous import AnonymousSession

    headers = {
        "Accept": "application/vnd.github+json",
        "User-Agent": "mgx-bisect",
        "X-GitHub-Api-Version": "2022-11-28",
    }
    if token := _token():
        headers["Authorization"] = f"Bearer {token}"
    body = b""
    try:
        with (
            AnonymousSession() as session,
            session.get(address, headers=headers, stream=True, timeout=30) as response,
        ):
            for chunk in response.iter_content(2**20):
                body += chunk
                if len(body) > _LARGEST_PAGE:
                    require_size(len(body), url)
            return response, body
    except (OSError, ValueError) as error:
        raise BrokenEnvironmentError(
            f"Cannot read {url}: {clip(str(error), 300)}\nSave the report to a file, and give that."
        ) from error


def _rate_limit(response: "requests.Response", body: bytes) -> float | None:
    """The seconds to wait, if it was refused for that."""
    if response.status_code not in (403, 429):
        return None
    after, reset = (response.headers.get(n, "") for n in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return float(after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in _message(body) else None


def _message(body: bytes) -> str:
    try:
        return clip(str(json.loads(body)["message"]), 200)
    except (ValueError, KeyError, TypeError):
        return "no reason given"
