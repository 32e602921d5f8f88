"""Seeded chains of stateful firewalls and their usual neighbours, and conversations across them."""

import random
from itertools import count, pairwise

from support import packets
from support.oracle import Exchange
from support.packets import ICMP, TCP, UDP
from support.random_tables import YamlDraft
from support.stateful import traffic
from support.stateful.datagrams import End, Sent, icmp, readdressed
from support.stateful.traffic import INSIDE, OUTSIDE, SERVICES

_PUBLIC, _POOL, _SERVICE = "203.0.113.1", "203.0.113.2", "203.0.113.80"
_ROUTER = """\
router:
      interfaces:
        inside: {address: 10.0.0.254/24, neighbours: {10.0.0.1: '02:00:00:00:09:01', 10.0.0.130: '02:00:00:00:09:02'}}
        outside: {address: 192.0.2.254/24, neighbours: {192.0.2.1: '02:00:00:00:09:03', 192.0.2.9: '02:00:00:00:09:04'}}
      routes: [default 192.0.2.1, 10.1.0.0/16 10.0.0.1, blackhole 198.51.100.32/27]"""
_TRANSLATORS = [
    f"napt: {{address: {_PUBLIC}}}",
    f"carrier_nat: {{subscribers: 10.0.0.0/15, pool: {_POOL}, pcp: off}}",
    f"load_balancer: {{address: {_SERVICE}, backends: [{OUTSIDE[0]}, {OUTSIDE[2]}]}}",
]
_EPISODES = 12
_MOST_DATAGRAMS = 12  # In one episode.


def _rule(rng, suffixes):
    def end():
        host = f"host {rng.choice([*INSIDE, *OUTSIDE, _PUBLIC, _POOL, _SERVICE])}"
        return rng.choice(
            ["any", "any", "any", "10.0.0.0 0.0.255.255", "192.0.2.0 0.0.0.255", host]
        )

    protocol = rng.choice(["ip", "ip", "tcp", "tcp", "udp", "icmp", "esp"])
    ports = ["", f"eq {rng.choice(SERVICES)}", "gt 1023"] if protocol in ("tcp", "udp") else [""]
    action = rng.choice(["permit", "deny"])
    return f"{action} {protocol} {end()} {end()} {rng.choice(ports)} {rng.choice(suffixes)}"


def _firewall(rng):
    if is_reflexive := rng.random() < 0.15:
        suffixes = [""]
        kinds = rng.choice([["ip"], ["tcp", "udp"], ["tcp", "udp", "icmp"]])
        last = [f"permit {kind} any any reflect back" for kind in kinds], ["evaluate back"]
    else:
        states = "new", "established", "related", "invalid", "new,invalid", "established,related"
        suffixes = ["", "", "", *(f"state {each}" for each in states)]
        outbound = rng.choice(["", "state new,established,related"])
        last = [f"permit ip any any {outbound}"], ["permit ip any any state established,related"]
    text = "firewall:"
    for direction, rules in zip(("outbound", "inbound"), last, strict=True):
        for _ in range(rng.randint(0, 3)):
            rules.insert(rng.randint(0, len(rules)), _rule(rng, suffixes))
        text += f"\n      {direction}:\n        rules:"
        text += "".join(f"\n          - {' '.join(rule.split())}" for rule in rules)
    # Between episodes, the clock moves on by about a day.
    return text + "\n      connections: {timeouts: {tcp_established: 7200}}" * (not is_reflexive)


def draft(rng):
    """A line of one or two firewalls, and perhaps a translator and a router, in any order."""
    functions = [_firewall(rng) for _ in range(rng.choice([1, 1, 1, 2]))]
    functions += [rng.choice(_TRANSLATORS)] * (rng.random() < 0.75)
    functions += [_ROUTER] * (rng.random() < 0.3)
    rng.shuffle(functions)
    text = "".join(f"  f{n}:\n    {function}\n" for n, function in enumerate(functions))
    links = (f"[f{a}.outside, f{b}.inside]" for a, b in pairwise(range(len(functions))))
    return YamlDraft((f"functions:\n{text}links: [{', '.join(links)}]\n",), ring=False)


def _ends_of(frame):
    """For a ping, the source's port is its identifier."""
    at, seen = packets.transport_at(frame), packets.parse(frame.ljust(64))
    source, target = (End(a, int(p)) for a, p in (e.split(":") for e in (seen.source, seen.target)))
    if frame[23] == ICMP:
        return source._replace(port=int.from_bytes(frame[at + 4 : at + 6])), target
    return source, target


def _is_first(frame):
    return frame[12:14] == b"\x08\x00" and not int.from_bytes(frame[20:22]) & 0x1FFF


def episode(device, chain, seed):
    """One conversation. Its server answers the addresses and ports that it has seen."""
    rng, numbers, said = random.Random(seed), count(1), []
    ports = {
        side: next(p for p in chain.entries if p.endswith(side)) for side in ("inside", "outside")
    }
    client = End(rng.choice(INSIDE), 20_000)
    server = End(rng.choice([*OUTSIDE, _SERVICE, _SERVICE, _SERVICE]), rng.choice(SERVICES))
    if rng.random() < 0.15:
        client, server = End(rng.choice(OUTSIDE), 20_000), client._replace(port=server.port)
    seen = {}  # By protocol: the client's and the server's ends, as the server sees them.

    def send(sent):
        port = ports[sent.port]
        said.append(Exchange(port, sent.frame, device.send(port, sent.frame)))
        return [frame for to, frame in said[-1].outputs if to != port and _is_first(frame)]

    device.forget()
    for datagram in traffic.talk(rng, client, server)[:_MOST_DATAGRAMS]:
        is_clients = datagram.source.address == client.address
        if not is_clients and datagram.protocol in seen:
            datagram = readdressed(datagram, *seen[datagram.protocol][::-1])
        # A NAT forgets a datagram once all of it has passed, so it may drop a repeated fragment.
        frames = traffic.on_the_wire(rng, datagram, next(numbers), truncates=False, overlaps=False)
        for frame in [frame for sent in frames for frame in send(sent)]:
            if is_clients:
                seen[datagram.protocol] = _ends_of(frame)
            if frame[23] in (TCP, UDP, ICMP) and rng.random() < 0.15:
                source, target = _ends_of(frame)
                error = icmp(target, source, 3, 3, body=frame[14 : packets.transport_at(frame) + 8])
                send(Sent(not datagram.inbound, error.sent(next(numbers)).frame))
    return said


def episodes(device, chain, seed):
    """Each episode, with the seed that repeats it."""
    return [(f"{seed}.{n}", episode(device, chain, f"{seed}.{n}")) for n in range(_EPISODES)]
