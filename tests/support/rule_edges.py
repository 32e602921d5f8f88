"""Conversations at the edges of iptables rules. It reads the rules apart from the product."""

import re
import socket
import struct
from contextlib import suppress
from fnmatch import fnmatch
from ipaddress import IPv4Address, ip_interface

from support.packets import ACK, ICMP, MACS, SYN, TCP, UDP, checksum

_FLAGS = {"FIN": 1, "SYN": 2, "RST": 4, "PSH": 8, "ACK": 16, "URG": 32, "ALL": 63, "NONE": 0}
_OPTIONS = {
    "-s": "src", "--src-range": "src", "-d": "dst", "--dst-range": "dst", "-p": "proto",
    "--sport": "sport", "--sports": "sport", "--dport": "dport", "--dports": "dport",
    "--ports": "dport", "--icmp-type": "icmp", "--tcp-flags": "flags", "--mac-source": "mac",
}  # fmt: skip
_MOST = {"src": 2**32 - 1, "dst": 2**32 - 1, "mac": 2**48 - 1, "proto": 255, "flags": 63}
# Linux tracks these protocols by their own headers, which a test packet does not have.
_NOT_SENT = (33, 47, 132, 136)


def conversations(host, rng, both_ways=True):
    """(side, frame) pairs. Each rule on the way gets a packet inside it, and one on each side of each
    of its bounds. Half of these are answered and then followed by a second packet."""
    packets, used = [], set()
    for own, above in _reached(host):
        inside = {name: rng.choice(rng.choice(spans)) for name, spans in (above | own).items()}
        edges = {
            (n, v + d) for n, spans in own.items() for s in spans for v in s for d in (-1, 0, 1)
        }
        for change in [{}, {}, *({name: value} for name, value in sorted(edges))]:
            head = _usual(rng) | inside | change
            if not _can_be_sent(head, host) or not _is_fresh(head, used):
                continue
            packets.append((0, _frame(head)))
            if both_ways and rng.random() < 0.5 and head["dst"] != _broadcast(host):
                packets.append((1, _frame(_answer(head), 7000, 1001)))
                packets.append((0, _frame(head | {"flags": ACK}, 1001, 7001)))
    return packets


def _reached(host):
    """The bounds of each rule that the chain reaches, and those of the first jumps that lead there."""
    chains = {}
    for table, text in re.findall(r"(?ms)^\*(\w+)(.*?)^COMMIT", host.rules):
        for chain, rule in re.findall(r"(?m)^(?:\[\S+\] )?-A (\S+)(.*)", text):
            chains.setdefault((table, chain), []).append(rule)
    hooks = "PREROUTING", host.chain, "POSTROUTING"
    waiting = {key: {} for key in chains if key[1] in hooks}
    order = list(waiting)
    for key in order:
        for rule in chains[key]:
            if _is_elsewhere(rule, host):
                continue
            yield (own := _bounds(rule)), waiting[key]
            target = key[0], "".join(re.findall(r" -[jg] (\S+)", rule)[-1:])
            if target in chains and target not in waiting:
                waiting[target] = waiting[key] | own
                order.append(target)


def _is_elsewhere(rule, host):
    names = {"i": host.near, "o": host.far if host.chain == "FORWARD" else host.near}
    tests = re.findall(r"(?<!!) -([io]) ([^\s!]+)", rule)
    return not all(fnmatch(names[option], name.replace("+", "*")) for option, name in tests)


def _bounds(rule):
    found = {}
    for option, text, second in re.findall(r" (-\S+) (?:! )?(?=([^-\s]\S*) ?(\S*))", rule):
        if name := _OPTIONS.get(option):
            with suppress(ValueError, OSError, KeyError):  # A name, or a blanked value.
                texts = [second] if name == "flags" else text.split(",")
                found[name] = [_span(name, each) for each in texts]
    return found


def _span(name, text):
    if name in ("src", "dst") and "-" in text:
        return tuple(int(IPv4Address(end)) for end in text.split("-"))
    if name in ("src", "dst"):
        network = ip_interface(text).network
        return int(network[0]), int(network[-1])
    if name == "flags":
        return (sum(_FLAGS[flag] for flag in text.split(",")),) * 2
    if name == "mac":
        return (int(text.replace(":", ""), 16),) * 2
    if name == "icmp":
        kind, _, code = text.partition("/")
        return int(kind) << 8 | int(code or 0), int(kind) << 8 | int(code or 255)
    if name == "proto" and not text.isdigit():
        return (socket.getprotobyname(text),) * 2
    low, colon, high = text.partition(":")
    return int(low or 0), int(high or 65535) if colon else int(low)


def _usual(rng):
    return {
        "src": int(IPv4Address("198.18.0.0")) + rng.randrange(1, 20),
        "dst": int(IPv4Address("198.19.0.0")) + rng.randrange(1, 20),
        "proto": rng.choice([TCP, TCP, UDP, ICMP]),
        "sport": rng.randrange(1024, 65536),
        "dport": rng.choice([22, 53, 80, rng.randrange(1024, 65536)]),
        "icmp": 8 << 8,
        "flags": rng.choice([SYN, SYN, SYN, SYN, ACK, 0]),
        "mac": int.from_bytes(MACS[6:]),
    }


def _broadcast(host):
    return int(ip_interface(host.address).network.broadcast_address)


def _can_be_sent(head, host):
    """Linux's routing keeps some addresses from the rules."""
    if not all(0 <= value <= _MOST.get(name, 65535) for name, value in head.items()):
        return False
    own = int(ip_interface(host.address).ip), _broadcast(host)
    ends = head["src"], head["dst"]
    is_odd = any(end >> 24 in (0, 127) or end >> 24 >= 224 for end in ends) or ends[0] == ends[1]
    is_own = head["src"] in own or (head["dst"] in own and host.chain != "INPUT")
    return not is_odd and not is_own and head["proto"] not in (0, *_NOT_SENT)


def _is_fresh(head, used):
    """A firewall keys a connection by its sides too, so no packet may pass for another's answer."""
    ports = (head["sport"], head["dport"]) if head["proto"] in (TCP, UDP) else (0, 0)
    key = head["proto"], (head["src"], ports[0]), (head["dst"], ports[1])
    used.add(key)
    return (key[0], key[2], key[1]) not in used


def _answer(head):
    swapped = {"src": head["dst"], "dst": head["src"], "flags": SYN | ACK, "icmp": 0}
    ports = {"sport": head["dport"], "dport": head["sport"]} if head["proto"] != ICMP else {}
    return head | swapped | ports


def _frame(head, sequence=1000, acknowledged=0):
    proto, ends = head["proto"], struct.pack("!II", head["src"], head["dst"])
    ports = struct.pack("!HH", head["sport"], head["dport"])
    if proto == TCP:
        numbers = struct.pack("!IIBBH", sequence, acknowledged, 0x50, head["flags"], 8192)
        body, at = ports + numbers + bytes(4), 16
    elif proto == ICMP:
        body, at = struct.pack("!HHHH", head["icmp"], 0, head["sport"], 1) + bytes(12), 2
    else:
        body, at = ports + struct.pack("!HH", 20, 0) + bytes(12), 6
    pseudo = b"" if proto == ICMP else ends + struct.pack("!HH", proto, len(body))
    body = body[:at] + (checksum(pseudo + body) or 0xFFFF).to_bytes(2) + body[at + 2 :]
    header = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(body), 0, 0, 64, proto, 0) + ends
    return MACS[:6] + head["mac"].to_bytes(6) + b"\x08\x00" + header + body
