"""What a single IPFilter test, such as `tcp dst port > 1023`, says about a packet's bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError
from chainfold.common.protocol_names import ANY_TRANSPORT, DCCP, ICMP, TCP, TCP_OR_UDP, UDP
from chainfold.synthesizer.model.expressions import (
    TRUE,
    All,
    Any,
    Base,
    Compare,
    Expression,
    Operator,
)

Complaint: TypeAlias = Callable[[str, str], ChainfoldError]


class Slice(NamedTuple):
    """`bits` bits, `shift` from the low end of `size` bytes of the IP or a transport header."""

    protocol: int | None
    offset: int
    size: int
    bits: int
    shift: int


KINDS = ("host", "net", "port", "proto", "opt", "frag", "unfrag", "ect", "ce")
FIELDS = {
    "vers": Slice(None, 0, 1, 4, 4),
    "hl": Slice(None, 0, 1, 4, 0),
    "tos": Slice(None, 1, 1, 8, 0),
    "dscp": Slice(None, 1, 1, 6, 2),
    "len": Slice(None, 2, 2, 16, 0),
    "id": Slice(None, 4, 2, 16, 0),
    "ttl": Slice(None, 8, 1, 8, 0),
    "win": Slice(TCP, 14, 2, 16, 0),
    "type": Slice(ICMP, 0, 1, 8, 0),
}
_PROTOCOL = Slice(None, 9, 1, 8, 0)
_ECN = Slice(None, 1, 1, 2, 0)
_WITHOUT_VALUE = {
    "frag": Compare("ip", 6, 2, 0x3FFF, ">", 0),
    "unfrag": Compare("ip", 6, 2, 0x3FFF, "==", 0),
    "ect": Compare("ip", 1, 1, 3, ">", 0),
    "ce": Compare("ip", 1, 1, 3, "==", 3),
}


@dataclass
class Test:
    """One test of an expression, completed with the qualifiers that it inherits from the test before."""

    header: str = ""  # "ip" or "ether".
    protocol: int | None = None
    direction: str = ""  # "src", "dst", "and" or "or".
    kind: str = ""  # One of KINDS, "ether", or "field" with a `slice`.
    slice: Slice | None = None
    mask: int | None = None
    mask_is_number: bool = False
    operator: Operator = "=="
    value_kind: str = ""
    value: int = 0
    netmask: int = 0xFFFFFFFF


def meaning(test: Test, error: Complaint) -> Expression:
    if test.kind == "proto":
        return _protocol_test(test, error)
    protocol = test.protocol
    body: Expression
    if test.kind in ("host", "net", "ether"):
        body = _address_test(test, error)
    elif test.kind in _WITHOUT_VALUE and not test.value_kind and test.mask is None:
        body = _WITHOUT_VALUE[test.kind]
    elif test.kind == "port":
        protocol = TCP_OR_UDP if protocol is None else protocol
        if protocol not in (TCP, UDP, TCP_OR_UDP, DCCP):
            raise error(f"protocol {protocol} has no ports", "name tcp, udp or dccp")
        source, target = (_compare(test, Slice(protocol, at, 2, 16, 0), error) for at in (0, 2))
        body = _sides(test, source, target)
    elif test.kind == "opt":
        plain = test.operator == "==" and test.mask is None and protocol in (None, TCP)
        if not plain or test.value_kind not in ("opt", "number") or test.value > 255:
            raise error("a TCP flag test is malformed", "write it as 'tcp opt syn'")
        protocol = TCP
        body = Compare("transport", 13, 1, test.value, "==", test.value)
    elif test.slice or test.kind == "ect":
        body = _compare(test, test.slice or _ECN, error)
    else:
        raise error(f"'{test.kind}' takes no value or mask", "remove it")
    return body if protocol is None else All((_is_protocol(protocol), body))


def _is_protocol(protocol: int) -> Expression:
    if protocol == TCP_OR_UDP:
        return Any((_is_protocol(TCP), _is_protocol(UDP)))
    return TRUE if protocol == ANY_TRANSPORT else Compare("ip", 9, 1, 0xFF, "==", protocol)


def _protocol_test(test: Test, error: Complaint) -> Expression:
    if test.protocol is not None:
        if test.value_kind and (test.value_kind, test.value) != ("proto", test.protocol):
            raise error("a protocol is followed by a value", "say what it is, as in 'tcp port 80'")
        test.value_kind, test.value = "proto", test.protocol
    if test.value_kind == "proto" and test.operator == "==" and test.mask is None:
        return _is_protocol(test.value)
    return _compare(test, _PROTOCOL, error)


def _compare(test: Test, part: Slice, error: Complaint) -> Compare:
    name = "a header field" if test.kind == "field" else f"'{test.kind}'"
    if test.value_kind not in ("number", "type", test.kind):
        raise error(f"{name} lacks a number to compare with", "add one")
    full = (1 << part.bits) - 1
    mask = full if test.mask is None else test.mask
    equality = test.operator in ("==", "!=")
    if mask > full or (equality and test.value > full):
        raise error(f"{max(mask, test.value)} is too large for {name}", f"the most is {full}")
    value = test.value & mask if equality else test.value
    base: Base = "ip" if part.protocol is None else "transport"
    return Compare(
        base, part.offset, part.size, mask << part.shift, test.operator, value << part.shift
    )


def _address_test(test: Test, error: Complaint) -> Expression:
    ether = test.value_kind == "ether"
    if test.value_kind != test.kind and not (ether and test.kind == "host"):
        wanted = "a prefix, such as 10.0.0.0/8" if test.kind == "net" else "a single address"
        raise error(f"'{test.kind}' has no fitting address", f"give {wanted}")
    if test.operator not in ("==", "!="):
        raise error(f"addresses cannot be compared with '{test.operator}'", "use == or !=")
    mask = (1 << 48) - 1 if ether else test.netmask
    if test.mask is not None:
        if (test.mask > 0xFFFFFFFF and not ether) or (ether and test.mask_is_number):
            raise error("the mask does not fit the address", "write it like the address")
        # Click lays a numeric mask over the address in host order: little-endian, in practice.
        swapped = test.mask_is_number
        mask = int.from_bytes(test.mask.to_bytes(4), "little") if swapped else test.mask
    base: Base = "frame" if ether else "ip"
    source, target = (
        Compare(base, at, 6 if ether else 4, mask, test.operator, test.value & mask)
        for at in ((6, 0) if ether else (12, 16))
    )
    return _sides(test, source, target)


def _sides(test: Test, source: Compare, target: Compare) -> Expression:
    if test.direction in ("src", "dst"):
        return source if test.direction == "src" else target
    # Click builds !=, < and <= by negating the two-sided test, which swaps "either" and "both".
    both = (test.direction == "and") != (test.operator in ("!=", "<", "<="))
    return All((source, target)) if both else Any((source, target))
