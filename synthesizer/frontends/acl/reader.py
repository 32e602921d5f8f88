"""Reads a filter in any known format."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Interface
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl import classbench
from chainfold.synthesizer.frontends.acl.asa import reader as asa
from chainfold.synthesizer.frontends.acl.asa.dialect import is_asa
from chainfold.synthesizer.frontends.acl.cisco import reader as cisco
from chainfold.synthesizer.frontends.acl.iptables import reader as iptables
from chainfold.synthesizer.frontends.acl.junos import reader as junos
from chainfold.synthesizer.frontends.acl.netfilter.host import Host, Route
from chainfold.synthesizer.frontends.acl.nftables import reader as nftables
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.acl.words import Line, listed, numbered_lines, plain_text

# What a typical line of each format starts with. The most frequent wins, and the first on a tie.
_SIGNS = {
    "cisco": r"(?i:(?:ip |ipv4 )?access-list|(?:[0-9]+[ \t]+)?(?:permit|deny))[ \t]",
    "iptables": r"\*(?:filter|nat|mangle|raw)|:\S+[ \t]+(?:ACCEPT|DROP|-)|COMMIT"
    r"|Chain[ \t]+\S+[ \t]+\((?:policy|[0-9]+[ \t]+references)"
    r"|(?:\[[0-9:]+\][ \t]+)?-[AINP][ \t]"
    r"|(?![#!]|remark|description)[^\n]{0,200}?(?:ip6?tables[\w-]{0,8}|\$\{?\w{1,40}\}?)[ \t]+-",
    "classbench": r"@[0-9]",
}
# One such line shows a format, whatever the other lines look like.
_PROOFS = {
    "junos": r"(?:(?:replace|inactive): )?(?:firewall|(?:filter|term)[ \t]+\S+)\s{0,200}\{"
    r"|(?:\S+@\S+#[ \t]*)?(?:set|edit)[ \t]+(?:(?:groups|logical-systems)[ \t]+\S+[ \t]+)?"
    r"(?:firewall|(?:family inet )?filter \S+ term|term \S+ (?:from|then))\s",
    "nftables": r"table[ \t]+(?:(?:ip6?|inet|arp|bridge|netdev)[ \t]+)?\S+[ \t]*\{|flush[ \t]+ruleset"
    r"|(?:(?:[^\s#!][^\n]{0,80}[$#] )?(?:sudo )?\S{0,40}nft[ \t]+['\"]?)?(?:add|create)[ \t]+table\s"
    r'|\{\s{0,20}"nftables"',
}
FORMATS = (*_SIGNS, *_PROOFS, "asa")
_SETTINGS = {
    "acl": ("cisco", "asa", "junos"),
    "chain": ("iptables", "nftables"),
    "ipsets": ("iptables",),
    "actions": ("classbench",),
    "diversions": ("cisco", "junos"),
}


@dataclass(frozen=True)
class Selection:
    """Which filter of a file is meant, and what the file leaves unsaid."""

    format: str | None = None  # One of FORMATS. None detects it from the content.
    acl: str | None = None  # Cisco, Junos: a name or number.
    interface: str | None = None  # Cisco, Junos: the ACL bound to it.
    direction: str | None = None  # With `interface`: "in" or "out", if both are bound.
    chain: str | None = None  # iptables, nftables: the built-in chain or hook, by default FORWARD.
    in_interface: str | None = None  # iptables: the names that -i and -o are compared with.
    out_interface: str | None = None
    actions: tuple[int | None, ...] = ()  # ClassBench: rule n, from 1, gets actions[n % len].
    diversions: tuple[tuple[str, int | None], ...] = ()  # Junos: each next hop's output.
    sets: tuple[str, ...] = ()  # The address sets that rules may name.
    time_ranges: tuple[tuple[str, bool], ...] = ()  # Cisco: whether each one is active.
    addresses: tuple[IPv4Interface, ...] = ()  # iptables: the Linux host's own.
    routes: tuple[Route, ...] = ()  # iptables: the Linux host's.
    mtu: int | None = None  # iptables: the path's, for rules that fit TCP's segments to it.
    ipsets: tuple[Line, ...] = ()  # iptables: the lines of a separate file from `ipset save`.
    origin: str = ""  # Names the text. Filters of one origin share the buckets of their limits.
    address: IPv4Interface | None = None  # The firewall's own.

    @property
    def host(self) -> Host:
        devices = self.in_interface, self.out_interface
        return Host(
            *devices, self.addresses, self.mtu, self.sets, self.routes, self.origin, self.address
        )


def read_filter(path: Path, selection: Selection, named_at: Place | None) -> Filter:
    return parse_filter(read_text(path, named_at), Place(str(path)), selection)


def parse_filter(text: str, place: Place, selection: Selection) -> Filter:
    """Reads a filter. `place` is that of the text's first line, or of the whole file."""
    text = plain_text(text)
    kind = selection.format or _detect(text, place)
    _check(selection, kind, place)
    lines = numbered_lines(text, place)
    if kind == "classbench":
        return Filter((classbench.read(lines, place, selection.actions),))
    if kind == "iptables":
        chain = selection.chain or "FORWARD"
        return iptables.read(lines, place, chain, selection.host, selection.ipsets)
    if kind == "nftables":
        return nftables.read(text, place, selection.chain, selection.host)
    acl, interface = selection.acl, selection.interface
    if kind == "junos":
        way, diversions = selection.direction, dict(selection.diversions)
        return junos.read(text, place, acl, interface, way, selection.in_interface, diversions)
    chosen = acl, interface, selection.direction, selection.sets, dict(selection.time_ranges)
    if kind == "asa":
        return asa.read(lines, place, *chosen)
    return cisco.read(lines, place, *chosen, dict(selection.diversions))


def ipv6_filters(
    text: str, place: Place, selection: Selection
) -> tuple[Place | None, Place | None]:
    """The lines that filter IPv6 where the selected filter has IPv4: in its direction, and in the other."""
    text = plain_text(text)
    kind, lines = selection.format or _detect(text, place), numbered_lines(text, place)
    if kind == "asa":
        return (asa.ipv6_filter(lines),) * 2
    if kind == "cisco":
        acl, interface = selection.acl, selection.interface
        return cisco.ipv6_filters(lines, place, acl, interface, selection.direction)
    if kind == "iptables":
        chain = selection.chain or "FORWARD"
        return iptables.ipv6_filter(lines, place, chain, selection.host), None
    if kind == "junos":
        acl, interface = selection.acl, selection.interface
        return junos.ipv6_filters(text, place, acl, interface, selection.direction)
    if kind == "nftables":
        return nftables.ipv6_filter(text, place, selection.chain, selection.host), None
    return None, None


def looks_like_a_filter(text: str) -> bool:
    """Whether the start of the text has a line that is typical of some format."""
    signs = "|".join([*_PROOFS.values(), *_SIGNS.values()])
    return re.search(rf"(?m)^[ \t]*+(?:{signs})", text[: 1 << 20]) is not None


def _detect(text: str, place: Place) -> str:
    if not text.strip():
        raise ChainfoldError(place, "this is empty, and has no IPv4 filter rules", "add some")
    for kind, proof in _PROOFS.items():
        if re.search(rf"(?m)^[ \t]*+(?:{proof})", text):
            return kind
    counts = {f: len(re.findall(rf"(?m)^[ \t]*+(?:{_SIGNS[f]})", text)) for f in _SIGNS}
    kind = max(_SIGNS, key=counts.__getitem__)
    return "asa" if kind == "cisco" and is_asa(text, place) else kind


def _check(selection: Selection, kind: str, place: Place) -> None:
    if kind not in FORMATS:
        cause = f"{quoted(kind)} is not a filter format"
        raise ChainfoldError(place, cause, f"name one of {', '.join(FORMATS)}")
    for setting, owners in _SETTINGS.items():
        if getattr(selection, setting) and kind not in owners:
            cause = f"'{setting}' is for {listed(owners)} filters, but this one is read as {kind}"
            raise ChainfoldError(place, cause, f"remove '{setting}', or set 'format'")
