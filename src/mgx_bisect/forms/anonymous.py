"""HTTP that carries none of the user's stored credentials."""

from typing import Any

import requests


class AnonymousSession(requests.Session):
    """A plain session adds the logins in ~/.netrc, at first and again after each redirect."""

    def __init__(self) -> None:
        super().__init__()
        self.auth = lambda request: request

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        if self.should_strip_auth(response.request.url, prepared_request.url):
            prepared_request.headers.pop("Authorization", None)
