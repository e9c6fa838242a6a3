"""HTTP that reaches no local or private address without consent, at any step of a redirect.

Libraries for this look each name up themselves and fail if they cannot, which breaks a machine
that reaches the web only through a proxy.
"""

import socket
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.connectionpool import HTTPConnectionPool, HTTPSConnectionPool

from mgx_bisect.forms.consent import Consent, PrivateAddressError, is_public

_PRIVATE_NAMES = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home.arpa")


class _PublicConnection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """A name may lead elsewhere now than when it was looked up. Nothing has been sent yet."""
        connected = super()._new_conn()
        if not is_public(address := connected.getpeername()[0]):
            connected.close()
            raise PrivateAddressError(self.host, address)
        return connected


class _PublicTlsConnection(_PublicConnection, HTTPSConnection):
    pass


class _PublicPool(HTTPConnectionPool):
    ConnectionCls = _PublicConnection


class _PublicTlsPool(HTTPSConnectionPool):
    ConnectionCls = _PublicTlsConnection


def _require_public(url: str) -> None:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:  # a proxy may know the name, and then only the name tells
        if "." not in host or host.endswith(_PRIVATE_NAMES):
            raise PrivateAddressError(url, host) from None
        return
    for *_, (address, *_) in found:
        if not is_public(str(address)):
            raise PrivateAddressError(url, str(address))


class PublicOnlyAdapter(HTTPAdapter):
    """A proxy has connections of its own, so it may be at any address."""

    def __init__(self, consent: Consent) -> None:
        super().__init__()
        self.poolmanager.pool_classes_by_scheme = {"http": _PublicPool, "https": _PublicTlsPool}
        self._consent = consent
        self._anywhere = HTTPAdapter()

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        if self._consent.covers(url := str(request.url)):
            return self._anywhere.send(request, *args, **options)
        _require_public(url)
        return super().send(request, *args, **options)

    def close(self) -> None:
        self._anywhere.close()
        super().close()
