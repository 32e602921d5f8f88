"""Where a peer is, and how to reach it safely. Only TLS may leave the machine.

asyncio is imported where it is used, since a command such as `block` has no time for it.
"""

from __future__ import annotations

import re
import ssl
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted

if TYPE_CHECKING:
    import asyncio

API = "unix:/run/chainfold/api.socket"
_LONGEST_PATH = 107
_CONNECT_S = 3


class Identity(NamedTuple):
    """Our TLS certificate and key, and the authority that signs our peers' certificates."""

    ca: Path
    certificate: Path
    key: Path

    def context(self, serving: bool, mutual: bool = True) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
        try:
            context.load_verify_locations(self.ca)
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            cause = (
                f"cannot use '{self.ca}', '{self.certificate}' and '{self.key}': {error.strerror}"
            )
            raise ChainfoldError(
                None, cause, "give PEM files, and a key with no password"
            ) from None
        return context


class Address(NamedTuple):
    scheme: str  # "unix", "tcp" or "tls".
    host: str  # Or a socket's path.
    port: int = 0

    def __str__(self) -> str:
        return f"{self.scheme}:{self.authority if self.port else self.host}"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.scheme == 'tls' else 'http'}://{self.authority}"

    def client_context(self, identity: Identity | None) -> ssl.SSLContext | None:
        return identity.context(serving=False) if identity and self.scheme == "tls" else None

    async def connect(
        self, identity: Identity | None, limit: int = 1 << 16
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Raises OSError if the peer cannot be reached."""
        import asyncio

        async with asyncio.timeout(_CONNECT_S):
            if self.scheme == "unix":
                return await asyncio.open_unix_connection(self.host, limit=limit)
            context = self.client_context(identity)
            return await asyncio.open_connection(self.host, self.port, ssl=context, limit=limit)

    async def serve(
        self,
        identity: Identity | None,
        take: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None],
    ) -> asyncio.Server:
        import asyncio

        try:
            if self.scheme == "unix":
                return await asyncio.start_unix_server(take, self.host)
            context = identity.context(serving=True) if identity and self.scheme == "tls" else None
            return await asyncio.start_server(take, self.host, self.port, ssl=context)
        except OSError as error:
            raise cannot_listen(self, error) from None


def cannot_listen(address: Address, error: OSError) -> ChainfoldError:
    return ChainfoldError(
        None, f"cannot listen on {address}: {error.strerror}", "choose another address"
    )


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(text: str, place: Place | None = None, folder: Path = Path()) -> Address:
    if text.startswith("unix:") and text[5:] and "\0" not in text:
        if len(bytes(path := (folder / text[5:]).absolute())) > _LONGEST_PATH:
            cause = f"the socket's path is over {_LONGEST_PATH} bytes"
            raise ChainfoldError(place, cause, "shorten it")
        return Address("unix", str(path))
    found = re.fullmatch(
        r"(tcp|tls):(?:\[([0-9a-fA-F:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63})):(\d{1,5})",
        text,
        re.ASCII,
    )
    if not found or not 0 < int(found[4]) < 65536:
        remedy = "write unix:PATH, tcp:127.0.0.1:PORT or tls:HOST:PORT"
        raise ChainfoldError(place, f"{quoted(text)} is not an address", remedy)
    address = Address(found[1], found[2] or found[3], int(found[4]))
    if address.scheme == "tcp" and not is_loopback(address.host):
        cause = f"{address} would cross the network in the clear"
        raise ChainfoldError(place, cause, f"write tls:{address.authority}")
    return address
