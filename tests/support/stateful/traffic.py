"""Seeded traffic for a stateful firewall: a few conversations at a time, over a bad network."""

from itertools import count, pairwise

from support.packets import ACK, ICMP, SYN, TCP, UDP, checksum
from support.stateful import tcp_traffic
from support.stateful.datagrams import ESP, GRE, End, error, icmp, other, tcp, udp

INSIDE = ["10.0.0.1", "10.0.0.130", "10.1.0.1", "10.1.0.6"]
OUTSIDE = ["192.0.2.1", "192.0.2.9", "198.51.100.7", "198.51.100.34"]
SERVICES = [22, 53, 80, 443, 5000]
_AT_ONCE = 4


def _udp(rng, client, server):
    for step in range(rng.randint(1, 6)):
        ends = rng.sample([client, server], 2) if step else (client, server)
        size = rng.choice([0, 5, 40, 300])
        datagram = udp(*ends, size, rng.choice([*[None] * 20, 7, 8, size + 9]))
        if rng.random() < 0.15:  # It has no checksum.
            datagram = datagram._replace(data=datagram.data[:6] + bytes(2) + datagram.data[8:])
        yield datagram


def _queries(rng, client, server):
    query, reply = rng.choice([*[(8, 0)] * 5, (13, 14), (15, 16), (17, 18), (10, 9), (42, 43)])
    for _ in range(rng.randint(2, 8)):
        honest = [(client, server, query), (server, client, reply)]
        way = rng.choice([*honest * 3, (server, client, query), (client, server, reply)])
        code, identifier = rng.choice([*[(0, client.port)] * 8, (1, client.port), (0, 1)])
        yield icmp(*way, code, identifier, b"x" * rng.choice([0, 5, 100]))


def _tunnel(rng, client, server):
    for _ in range(rng.randint(1, 5)):
        protocol = rng.choice([ESP, ESP, GRE, GRE, 51, 253])
        # GRE's first word says version 0, which has no call to track.
        data = b"\0\0\x08\0" + rng.randbytes(rng.choice([0, 12, 200]))
        yield other(protocol, *rng.sample([client, server], 2), data)


def _error_about(rng, datagram):
    """It comes from the datagram's far side: from its target, or from a router there."""
    far, near = (INSIDE, OUTSIDE) if datagram.inbound else (OUTSIDE, INSIDE)
    reporter = End(rng.choice([datagram.target.address, *far]))
    kind, code = rng.choice([(3, 3), (3, 4), (3, 1), (11, 0), (12, 0), (4, 0), (5, 1)])
    to = End(rng.choice(near)) if rng.random() < 0.15 else datagram.source
    quote = datagram.packet(1, *rng.choice([*[()] * 8, (0, 8), (8,)]))
    size = rng.choice([*[len(datagram.options) + 28] * 4, 128, 128, 548, 27, 24, 23, 20, 19, 0])
    return icmp(reporter, to, kind, code, body=quote[:size])


def _spoiled(rng, datagram, truncates):
    chance = rng.random()
    if chance < 0.04 and datagram.protocol in (TCP, UDP, ICMP):
        return datagram.corrupted()
    if chance < 0.05 and truncates:
        return datagram._replace(data=datagram.data[: rng.choice([0, 3, 4, 7])])
    if chance < 0.06 and datagram.protocol == TCP:
        ends = datagram.source, datagram.target
        return tcp(*ends, rng.choice([SYN, ACK]), 1, words=rng.choice([0, 4, 6, 15]))
    return datagram._replace(options=b"\1\1\1\0") if chance > 0.96 else datagram


def _header_size(datagram):
    """An ICMP error's is taken to include the headers that it quotes."""
    if datagram.protocol == TCP and len(datagram.data) > 12:
        return max(20, 4 * (datagram.data[12] >> 4))
    return 40 if _is_error(datagram) else 8


def _is_error(datagram):
    return datagram.protocol == ICMP and datagram.data[:1] in (
        b"\3",
        b"\4",
        b"\5",
        b"\x0b",
        b"\x0c",
    )


def _frames(rng, datagram, number, overlaps):
    """The datagram, whole or in fragments. Its first fragment has all of its transport header."""
    size = len(datagram.data)
    header = _header_size(datagram)
    places = range(header + -header % 8, size, 8)
    is_bad_error = _is_error(datagram) and checksum(datagram.data)  # Only a whole one shows that.
    if not places or is_bad_error or rng.random() > 0.2:
        return [datagram.sent(number)]
    cuts = sorted(rng.sample(places, min(len(places), rng.randint(1, 4))))
    pieces = list(pairwise([0, *cuts, size]))
    if rng.random() < 0.5:
        rng.shuffle(pieces)
    at = rng.randrange(len(pieces))
    match rng.randrange(10):
        case 0:
            del pieces[at]
        case 1 | 2 if overlaps:
            pieces.insert(at, rng.choice(pieces))
        case 3 if overlaps:
            start = rng.choice([0, *places])
            pieces.insert(at, (start, rng.choice([*(p for p in places if p > start), size])))
    return [datagram.sent(number, *piece) for piece in pieces]


def talk(rng, client, server):
    """The datagrams of one conversation, as its ends send them."""
    kinds = [*[tcp_traffic.conversation] * 4, *[tcp_traffic.babble] * 2, _udp, _queries, _tunnel]
    return list(rng.choice(kinds)(rng, client, server))


def on_the_wire(rng, datagram, number, truncates, overlaps=True):
    """A `Sent` for each frame of the datagram, which may be spoiled, cut into fragments or padded."""
    return [
        sent._replace(frame=sent.frame.ljust(60, b"\xee")) if rng.random() < 0.3 else sent
        for sent in _frames(rng, _spoiled(rng, datagram, truncates), number, overlaps)
    ]


def _conversation(rng, client_port, numbers, truncates):
    addresses = [rng.choice(INSIDE), rng.choice(OUTSIDE)][:: rng.choice([1, 1, -1])]
    ends = End(addresses[0], client_port), End(addresses[1], rng.choice(SERVICES))
    datagrams = []
    for datagram in talk(rng, *ends):
        datagrams.append(datagram)
        chance = rng.random()
        if chance < 0.06:
            datagrams.append(rng.choice(datagrams[-4:]))
        elif chance < 0.12:
            datagrams[-2:] = datagrams[:-3:-1]
        elif chance < 0.2:
            datagrams.append(_error_about(rng, rng.choice(datagrams)))
        elif chance < 0.21:
            stranger = udp(datagram.source._replace(port=9), datagram.target)
            datagrams.append(error(datagram.target, stranger))
    for datagram in datagrams:
        yield from on_the_wire(rng, datagram, next(numbers), truncates)


def traffic(rng, conversations, truncates=False):
    """A list of `Sent`. Each datagram has an identification of its own.

    With `truncates`, some have only a part of their transport header.
    """
    numbers, sent = count(1), []
    waiting = [_conversation(rng, 20_000 + n, numbers, truncates) for n in range(conversations)]
    while waiting:
        talking = rng.choice(waiting[:_AT_ONCE])
        if following := next(talking, None):
            sent.append(following)
        else:
            waiting.remove(talking)
    return sent
