"""Which local and private addresses the user lets a download reach, during one command."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mgx_bisect.errors import MissingFlagError
from mgx_bisect.text import plain

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


def is_public(address: str) -> bool:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        return ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


class PrivateAddressError(MissingFlagError):
    def __init__(self, url: str, address: str) -> None:
        problem = (
            f"A link that you did not type leads to {plain(url)}, and {plain(address)} is on this "
            "machine or a private network."
        )
        super().__init__(problem, "--trust", meaning="to fetch it all the same")


def _server(url: str) -> tuple[str | None, int | None]:
    parts = urlsplit(url)
    return parts.hostname, None if parts.port in (80, 443) else parts.port


@dataclass
class Consent:
    trust: bool = False  # for every address
    _typed: set[tuple[str | None, int | None]] = field(default_factory=set)

    def add(self, url: str) -> None:
        """The user gave this address, and so consents to its host and port."""
        with suppress(ValueError):
            self._typed.add(_server(url))

    def covers(self, url: str) -> bool:
        return self.trust or _server(url) in self._typed


_GIVEN: ContextVar[Consent] = ContextVar("consent")


def given() -> Consent:
    return _GIVEN.get(Consent())


@contextmanager
def consenting(arguments: Mapping[str, object]) -> Iterator[None]:
    """With the consent that a command's arguments give: by --trust, or by naming an address."""
    consent = Consent(trust=bool(arguments.get("trust")))
    for value in arguments.values():
        words = value if isinstance(value, list | tuple) else [value]
        for url in re.findall(r"""https?://[^\s"']+""", " ".join(map(str, words))):
            consent.add(url)
    token = _GIVEN.set(consent)
    try:
        yield
    finally:
        _GIVEN.reset(token)
