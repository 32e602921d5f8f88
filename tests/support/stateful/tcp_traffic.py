"""Seeded TCP conversations, which stray from the protocol just where a tracker has to decide."""

from dataclasses import dataclass

from support.packets import ACK, FIN, RST, SYN
from support.stateful.datagrams import PSH, SACK_PERMITTED, URG, End, sack, scale, tcp

_FLAGS = [*[SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST, RST | ACK] * 6, ACK | PSH, ACK | URG]
_ODD_FLAGS = [0, FIN, SYN | FIN, SYN | RST, SYN | URG, SYN | 0xC0, RST | URG, FIN | ACK | URG]
_ACK_LAG = 66_000


@dataclass
class _Host:
    end: End
    next: int = 0  # Its next sequence number.
    heard: int = 0  # What it has acknowledged.
    window: int = 0
    shift: int = 0
    options: bytes = b""

    def restart(self, rng):
        self.next = rng.choice([rng.getrandbits(32), 2**32 - 50, 2**31 - 50, self.next + 500])
        self.window = rng.choice([0, 10, 100, 1000, 1000, 65535])
        self.shift = rng.choice([0, 0, 2, 7, 14])
        offers = [b"\2\4\5\xb4", SACK_PERMITTED, SACK_PERMITTED, scale(self.shift)]
        offers += rng.choice([[scale(self.shift)]] * 9 + [[b"\0", b"\x08\1", scale(15), b"\3\2"]])
        self.options = b"".join(rng.sample(offers, rng.randint(0, 4)))

    def send(self, peer, flags, size=0):
        if flags & ACK:
            self.heard = peer.next
        options = self.options if flags & SYN else b""
        ack = self.heard if flags & ACK else 0
        segment = tcp(self.end, peer.end, flags, self.next, ack, self.window, size, options)
        self.next += size + bool(flags & (SYN | FIN))
        return segment

    def stray(self, rng, peer):
        """A segment with a number at one of the edges of what the peer may take."""
        room, size = peer.window << rng.choice([0, peer.shift]), rng.choice([0, 0, 1, 20])
        seq, ack, options = self.next, peer.next, b""
        seqs = [peer.heard, peer.heard + room, peer.heard + 2 * room - size, seq - room - size]
        acks = [ack, ack - _ACK_LAG, ack - (self.window << self.shift), ack + 2**31]
        near = rng.choice([-2, -1, 0, 0, 1, 2])
        match rng.randrange(7):
            case 0 | 1 | 2:
                seq = rng.choice([*seqs, *seqs, seq, seq + 2**31, seq + 10**6, seq - 10**6]) + near
            case 3:
                ack = rng.choice(acks) + near
            case 4:
                ack -= rng.choice([0, 30, 2 * _ACK_LAG])
                options = sack(*(rng.choice(acks) + near for _ in range(rng.choice([2, 2, 4, 3]))))
            case 5:
                seq, ack = rng.choice([(0, ack), (seq, 0), (0, 0)])
        flags = rng.choice([*_FLAGS, *[ACK] * 30, *_ODD_FLAGS])
        window = rng.choice([self.window, self.window, 0, 5000])
        options = self.options if flags & SYN else options
        return tcp(self.end, peer.end, flags, seq, ack, window, size, options)


def _opening(rng, client, server):
    """Each step is a sender, a receiver and flags."""
    syn, syn_ack, ack = (client, server, SYN), (server, client, SYN | ACK), (client, server, ACK)
    return rng.choice([*[[syn, syn_ack, ack]] * 6, [syn, syn_ack], [syn], [], []])


def _simultaneous(client, server):
    pairs = (client, server), (server, client)
    yield from (one.send(other, SYN) for one, other in pairs)
    for one, other in pairs:
        one.next -= 1
        yield one.send(other, SYN | ACK)


def _closing(rng, one, other):
    fins = [(one, other, FIN | ACK), (other, one, ACK), (other, one, FIN | ACK), (one, other, ACK)]
    resets = [[(one, other, RST)], [(one, other, RST | ACK)]]
    return rng.choice([fins, fins, [fins[0], *fins[2:]], fins[:3], fins[:1], *resets, []])


def _lives(rng, client, server):
    """What two honest hosts send, over up to three connections between the same ports."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        client.restart(rng)
        server.restart(rng)
        if rng.random() < 0.1:
            yield from _simultaneous(client, server)
        else:
            yield from (a.send(b, flags) for a, b, flags in _opening(rng, client, server))
        for _ in range(rng.randint(0, 8)):
            one, other = rng.sample([client, server], 2)
            if rng.random() < 0.15:
                one.window = rng.choice([0, 10, 3000])
            yield one.send(other, ACK, min(other.window, rng.choice([0, 1, 10, 100, 900])))
        closing = _closing(rng, *rng.sample([client, server], 2))
        yield from (a.send(b, flags) for a, b, flags in closing)
        if rng.random() < 0.2:
            client, server = server, client


def conversation(rng, client, server):
    """An honest exchange with stray segments in it. Some of its own are lost."""
    hosts, strays = (_Host(client), _Host(server)), rng.choice([0, 0.2, 0.4, 0.6])
    for segment in _lives(rng, *hosts):
        if rng.random() > 0.04:
            yield segment
        while rng.random() < strays:
            one, other = rng.sample(hosts, 2)
            yield one.stray(rng, other)


def babble(rng, client, server):
    """Any flags in any order, over so few numbers that each comparison comes out both ways."""
    base = rng.choice([0, 0, 2**32 - 3, 5000])
    spread = rng.choice([2, 4, 8])
    for step in range(rng.randint(5, 30)):
        ends = rng.sample([client, server], 2)
        flags = SYN if not step and rng.random() < 0.8 else rng.choice(_FLAGS)
        seq, ack = (base + rng.randrange(spread) + step // 6 for _ in range(2))
        options = rng.choice([b"", b"", b"\1", scale(1), SACK_PERMITTED, sack(ack, ack + 1)])
        yield tcp(*ends, flags, seq, ack, rng.randrange(4), rng.choice([0, 0, 0, 1, 2]), options)
