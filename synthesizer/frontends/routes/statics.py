"""What a static route says in Cisco-like configurations, and where IOS XR and the ASA write theirs."""

import re

from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    LineError,
    Verdict,
    read_gateway,
    read_number,
    unsupported,
)

# What may stand in place of an interface. The last two are FRR's.
_DISCARDS = dict.fromkeys(("null0", "nu0", "blackhole"), Verdict.BLACKHOLE)
_DISCARDS["reject"] = Verdict.UNREACHABLE
_NOTES = ("name", "tag", "description")  # Each has a value, and changes no forwarding.
_DISTANCE = 1 << 32  # A step of distance outweighs any metric.
NEVER_INSTALLED = 255 * _DISTANCE

_ASA_ROUTE = re.compile(r"(no )?route (\S+) (\S+) (\S+)(.*)", re.I)
ASA_SIGN = rf"route[ \t]+[a-z]\S*[ \t]+\S+[ \t]+(?:{DOTTED}(?!\S)|0[ \t]+\S)"
XR_SIGN = r"router[ \t]+static(?!\S)"

Static = tuple[str | None, str | None, str]  # "no" or None, the VRF, and what follows `ip route`.


def static_hop(tail: str) -> Hop:
    """Reads what follows the prefix, in lower case."""
    words = re.sub(r'"[^"]*"', "text", tail).partition(" !")[0].rstrip("!").split(None, 100)
    hop, distance, metric = Hop(), 1, 0
    if words and words[0][0].isalpha() and words[0] not in ("dhcp", "track", "vrf", *_NOTES):
        name = words.pop(0)
        split = name not in _DISCARDS and not name[-1].isdigit()  # As in "Null 0".
        if words and split and words[0][0].isdigit() and as_address(words[0]) is None:
            name += words.pop(0)
        verdict = _DISCARDS.get(name)
        hop = hop._replace(verdict=verdict) if verdict else hop._replace(interface=name)
    if words and "." in words[0]:
        hop = hop._replace(gateway=read_gateway(words.pop(0)))
        # FRR writes the interface after the address.
        if words and not hop.interface and re.fullmatch(r"[a-z][\w.-]*[0-9]", words[0]):
            name = words.pop(0)
            hop = Hop(verdict=_DISCARDS[name]) if name in _DISCARDS else Hop(hop.gateway, name)
    rest = iter(words)
    for word in rest:
        if word[0].isdigit():
            distance = read_number(word, 1, 255, "a distance")
        elif word == "metric":
            metric = read_number(next(rest, ""), 0, _DISTANCE - 1, "a metric")
        elif word in ("track", "bfd"):
            cause = (
                f"a route with '{word}' cannot be honoured, since nothing here would withdraw it"
            )
            raise LineError(cause, "remove that to keep the route always, or use live routes")
        elif word not in ("permanent", "onlink") and not (word in _NOTES and next(rest, "")):
            raise unsupported(word)
    if hop.is_empty:
        raise LineError("this route has no next hop", "give it an address or an interface")
    return hop._replace(metric=distance * _DISTANCE + metric)


class AsaRoutes:
    """Finds `route INTERFACE ADDRESS MASK GATEWAY [DISTANCE]`."""

    def __init__(self) -> None:
        self._names = {"0": "0.0.0.0"}

    def find(self, text: str, indent: int | None) -> Static | bool:
        """The route on this line, or whether the line has been dealt with."""
        words = text.split()
        if words[0].lower() == "name" and len(words) > 2:
            self._names[words[2]] = words[1]
        if not (found := _ASA_ROUTE.fullmatch(text)):
            return False
        if words[-1].lower() == "tunneled":  # It is only for packets that leave a VPN.
            return True
        base, mask = (self._names.get(word, word) for word in found.group(3, 4))
        rest = found[5].split()
        if rest and found[2].lower() != "null0":
            rest[0] = self._names.get(rest[0], rest[0])
        return found[1], None, " ".join([base, mask, found[2], *rest])


class XrRoutes:
    """Finds the routes under `router static`, in sections or with the whole path on each line."""

    def __init__(self) -> None:
        self._is_open = False
        self._family = ""
        self._vrf: str | None = None
        self._has_family = False  # Whether the VRF's own `address-family` has been read.
        self._vrf_indent: int | None = None

    def find(self, text: str, indent: int | None) -> Static | bool:
        """The route on this line, or whether the line has been dealt with."""
        words = text.split()
        negated = words.pop(0) if words[0].lower() == "no" else None
        keys = [word.lower() for word in words]
        if keys[:2] == ["router", "static"]:
            self._is_open, self._vrf, self._family = True, None, ""
            words, keys = words[2:], keys[2:]
        elif not self._is_open:
            return False
        if keys[:1] == ["vrf"] and keys[1:]:
            self._vrf, self._vrf_indent, self._family = words[1], indent, ""
            self._has_family = False
            words, keys = words[2:], keys[2:]
        elif keys[:1] == ["address-family"] and self._is_outside_vrf(keys, indent):
            self._vrf = None
        if keys[:1] == ["address-family"]:
            self._family = " ".join(keys[1:3])
            self._has_family |= self._family == "ipv4 unicast"
            words, keys = words[3:], keys[3:]
        if negated and not words:
            raise LineError("'no' edits a configuration", "give the resulting one")
        if not words or keys[0] in ("maximum", "exit") or ":" in keys[0]:
            return True
        if not keys[0][0].isdigit():
            self._is_open = False
            return False
        if self._family not in ("ipv4 unicast", "ipv4 multicast"):
            raise LineError(
                "this route is under no IPv4 'address-family'", "give the whole section"
            )
        return (negated, self._vrf, " ".join(words)) if self._family == "ipv4 unicast" else True

    def _is_outside_vrf(self, keys: list[str], indent: int | None) -> bool:
        """Whether an `address-family` that follows a VRF belongs to the global table."""
        if self._has_family and keys[1:3] == ["ipv4", "unicast"]:
            return True
        return bool(self._vrf_indent) and indent is not None and indent <= (self._vrf_indent or 0)
