"""Which of a firewall's connections a rewriter is to list or end."""

from ipaddress import IPv4Network
from typing import NamedTuple

_ANY = 1 << 16
ANYWHERE = IPv4Network("0.0.0.0/0")


class ConnectionFilter(NamedTuple):
    tables: tuple[int, ...]  # By their places among the program's tables.
    address: IPv4Network = ANYWHERE  # Has either end.
    peer: IPv4Network = ANYWHERE  # Has the other end.
    protocol: int | None = None
    port: int | None = None  # Of either end.
    state: str = ""

    def numbers(self) -> list[int]:
        """As the command `connections` takes them. The state is its body."""
        values = [_ANY if value is None else value for value in (self.protocol, self.port)]
        ranges = [int(prefix[end]) for prefix in (self.address, self.peer) for end in (0, -1)]
        return [*values, *ranges, *self.tables]
