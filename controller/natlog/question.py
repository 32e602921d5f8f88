"""What `whois` is asked."""

from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from typing import NamedTuple

TICK_S = 0.125  # How coarse the log's clock is.
NO_PORT = 0  # Stands for ESP and GRE. A NAT never hands this port out.
Stretch = tuple[float, float]  # From one time to another.


class Question(NamedTuple):
    address: IPv4Address
    port: int
    protocol: str | None  # None is any.
    time: float
    slack: float  # By how much the reporter's clock may be off, either way.
    chain: str | None = None  # None is any.
    span: float = 0  # Seconds after `time` that its precision leaves open: 60 for a minute.
    remote: str | None = None  # The other end of the tunnel that is meant. None is any.

    @property
    def is_about_tunnels(self) -> bool:
        return self.port == NO_PORT

    @property
    def window(self) -> Stretch:
        """The earliest and the latest time that the question may mean."""
        return self.time - self.slack, self.time + self.span + self.slack

    def meets(self, start: float, end: float) -> bool:
        """Whether the question may mean a time in that stretch."""
        slack = max(TICK_S, self.slack)
        return start - slack <= self.time + self.span and self.time <= end + slack


def time_text(time: float) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=round(time * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
