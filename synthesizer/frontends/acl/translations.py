"""The form in which a reader gives the address translations that go with a filter.

As in Linux, a connection's first packet picks them. Its destination is translated before the filter's
stages, and its source after them. Replies are translated back, and meet no translation rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.regions import Interval, Region


@dataclass(frozen=True)
class Translate:
    """What one end of a connection becomes: its source or its destination, by the list that has it."""

    addresses: Interval | None = None  # One of these. None keeps the address.
    ports: Interval | None = None  # One of these. None keeps the port if it can.
    to_own: bool = False  # The address is the firewall's own, as for MASQUERADE and REDIRECT.
    keeps_host: bool = False  # `addresses` is a prefix, and the host bits stay, as for NETMAP.
    random_port: bool = False


class TranslationRule(NamedTuple):
    region: Region  # It tests no state, but one for sources may test `stages.DNAT`.
    to: Translate | None  # None exempts the connection from the rest of the list.
    place: Place


class TranslationList(NamedTuple):
    """The first rule that matches decides. A connection that matches none is not translated."""

    rules: Sequence[TranslationRule] = ()
    # Why the list could not be read. It is reported only if the firewall is to apply the list.
    problem: ChainfoldError | None = None


@dataclass(frozen=True)
class Translations:
    destination: TranslationList = TranslationList()  # noqa: RUF009 (a tuple, so it is safe to share)
    source: TranslationList = TranslationList()  # noqa: RUF009
    # Whether the filter's packets cross the file's host, are for it (INPUT) or come from it (OUTPUT).
    path: str = "FORWARD"
