"""Named conversations, with the state that each packet must get, or the time that they must last."""

from typing import NamedTuple

from support.packets import ACK, FIN, RST, SYN
from support.stateful.datagrams import (
    ESP,
    GRE,
    SACK_PERMITTED,
    End,
    error,
    icmp,
    other,
    sack,
    scale,
    tcp,
    udp,
)

NEW, ESTABLISHED, RELATED, INVALID = "NEW", "ESTABLISHED", "RELATED", "INVALID"
LOST = "LOST"  # It never meets the rules.
ROUTER, STRANGER = End("198.51.100.1"), End("10.9.9.9")
C, S = 10_000_000, 50_000_000  # The client's and the server's first numbers after their SYNs.
FAR = 5_000_000
SCTP = 132


class Step(NamedTuple):
    datagram: object
    state: str
    in_linux: str | None = None  # If that differs.
    pieces: tuple[tuple[int, ...], ...] = ((),)  # The start and the stop of each fragment.


class Talk:
    """Builds the packets between one client, inside, and its server."""

    def __init__(self, number):
        self.client, self.server = End(f"10.0.{number}.1", 40_000), End(f"192.0.2.{number}", 80)
        self.up, self.down = (self.client, self.server), (self.server, self.client)
        self.syn, self.syn_ack = self.c(SYN, C - 1, 0), self.s(SYN | ACK, S - 1)
        self.open = self.handshake(b"", b"")
        self.fins = [self.c(FIN | ACK), self.s(ACK, S, C + 1), self.s(FIN | ACK, S, C + 1)]
        self.fins.append(self.c(ACK, C + 1, S + 1))
        self.ping, self.pong = icmp(*self.up, 8, 0, 7), icmp(*self.down, 0, 0, 7)
        self.question, self.answer = udp(*self.up, 40), udp(*self.down, 40)

    def c(self, flags, seq=C, ack=S, **more):
        return tcp(*self.up, flags, seq, ack, **more)

    def s(self, flags, seq=S, ack=C, **more):
        return tcp(*self.down, flags, seq, ack, **more)

    def handshake(self, clients, servers):
        syns = self.c(SYN, C - 1, 0, options=clients), self.s(SYN | ACK, S - 1, options=servers)
        return [(syns[0], NEW), *valid(syns[1], self.c(ACK), self.s(ACK))]

    def cut(self, state, *pieces, in_linux=None):
        return [Step(self.question, state, in_linux, pieces)]


def valid(*datagrams):
    return [(datagram, ESTABLISHED) for datagram in datagrams]


# fmt: off
STATES = {
    "a SYN and its repeat are new": lambda t: [(t.syn, NEW), (t.syn, NEW)],
    "UDP is new until its reply": lambda t: [(t.question, NEW), (t.question, NEW), *valid(t.answer, t.question)],
    "an echo request is new": lambda t: [(t.ping, NEW), (t.ping, NEW), *valid(t.pong, t.ping)],
    "an unknown protocol is new": lambda t: [(other(253, *t.up), NEW), *valid(other(253, *t.down))],
    "ESP goes by addresses": lambda t: [(other(ESP, *t.up), NEW), *valid(other(ESP, *t.down, b"otherSPI"))],
    "GRE is apart from ESP": lambda t: [(other(ESP, *t.up), NEW), (other(GRE, *t.down), NEW), *valid(other(GRE, *t.up))],
    "a SYN-ACK and what follows are established": lambda t: [*t.open, *valid(t.c(ACK, size=100), *t.fins[:1])],
    "a stray ACK is new": lambda t: [(t.c(ACK), NEW), *valid(t.s(ACK), t.c(ACK, C + FAR))],
    "a stray SYN-ACK is invalid": lambda t: [(t.syn_ack, INVALID)],
    "a stray reset is invalid": lambda t: [(t.c(RST), INVALID)],
    "a stray FIN-ACK is invalid": lambda t: [(t.c(FIN | ACK), INVALID)],
    "a stray echo reply is invalid": lambda t: [(t.pong, INVALID)],
    "FIN alone is invalid": lambda t: [*t.open, (t.c(FIN), INVALID)],
    "SYN with FIN is invalid": lambda t: [(t.c(SYN | FIN), INVALID)],
    "no flags are invalid": lambda t: [*t.open, (t.c(0), INVALID)],
    "a bad TCP checksum is invalid": lambda t: [(t.syn.corrupted(), INVALID), *t.open, (t.c(RST).corrupted(), INVALID)],
    "a bad UDP checksum opens nothing": lambda t: [(t.question.corrupted(), INVALID), (t.answer, NEW)],
    "a bad ICMP checksum is invalid": lambda t: [(t.ping, NEW), (t.pong.corrupted(), INVALID)],
    "a sequence far ahead is invalid": lambda t: [*t.open, (t.c(ACK, C + FAR), INVALID)],
    "an acknowledgement ahead is invalid": lambda t: [*t.open, (t.c(ACK, C, S + 1), INVALID)],
    "an acknowledgement half the space away is invalid": lambda t: [*t.open, (t.c(ACK, C, S + 2**31), INVALID)],
    "a reset outside the window is invalid": lambda t: [*t.open, (t.s(RST, S + FAR), INVALID), (t.s(RST, S - 1), INVALID)],
    "a sequence far behind is established": lambda t: [*t.open, *valid(t.c(ACK, C - FAR))],
    "an acknowledgement far behind is established": lambda t: [*t.open, *valid(t.c(ACK, C, S - FAR))],
    "a small overrun of the window passes": lambda t: [*t.open, *valid(t.c(ACK, C + 1999)), (t.c(ACK, C + 2000), INVALID)],
    "a reset that answers a SYN ends the entry": lambda t: [(t.syn, NEW), *valid(t.s(RST | ACK, 0)), (t.syn_ack, INVALID)],
    "windows scale if both SYNs offer it": lambda t: [*t.handshake(scale(7), scale(7)), *valid(t.c(ACK, C + 100_000))],
    "one SYN does not scale windows": lambda t: [*t.handshake(b"", scale(7)), (t.c(ACK, C + 100_000), INVALID)],
    "SACK edges count": lambda t: [*t.handshake(SACK_PERMITTED, SACK_PERMITTED), (t.c(ACK, options=sack(S, S + 9)), INVALID)],
    "SACK edges that were not agreed do not count": lambda t: [*t.open, *valid(t.c(ACK, options=sack(S, S + 9)))],
    "a closed connection reopens": lambda t: [*t.open, *valid(*t.fins), (t.c(SYN, C + FAR), NEW)],
    "the server may reopen it": lambda t: [*t.open, *valid(*t.fins), (t.s(SYN, S + FAR), NEW)],
    "both ends may open at once": lambda t: [(t.syn, NEW), *valid(t.s(SYN, S - 1), t.c(SYN | ACK, C - 1), t.syn_ack, t.c(ACK))],
    "a restarted client is followed": lambda t: [*t.open, *valid(t.c(SYN, 99), t.s(SYN | ACK, 499, 100), t.c(ACK, 100, 500)), (t.c(ACK), INVALID)],
    "a client may reset a server that challenges it": lambda t: [(t.syn, NEW), *valid(t.s(ACK, 5, C + FAR), t.c(RST, C + FAR))],
    "a stray reset does not hide the true SYN-ACK": lambda t: [(t.syn, NEW), (t.s(RST | ACK, S + FAR, C + FAR), INVALID), *valid(t.syn_ack, t.c(ACK))],
    "an outbound ping lets no ping in": lambda t: [(t.ping, NEW), (icmp(*t.down, 8, 0, 7), NEW), (icmp(*t.down, 0, 0, 8), INVALID)],
    "an error for the quoted sender is related": lambda t: [(t.question, NEW), (error(ROUTER, t.question), RELATED), (t.question, NEW)],
    "an error about a ping is related": lambda t: [(t.ping, NEW), (error(ROUTER, t.ping, 11, 0), RELATED)],
    "an error about ESP is related": lambda t: [(other(ESP, *t.up), NEW), (error(ROUTER, other(ESP, *t.up), 3, 4), RELATED)],
    "an error for another host is invalid": lambda t: [(t.question, NEW), (error(ROUTER, t.question, to=STRANGER), INVALID)],
    "an error that quotes no connection is invalid": lambda t: [(error(ROUTER, t.question), INVALID)],
    "fragments are judged once": lambda t: [*t.cut(NEW, (32,), (0, 16), (16, 32)), *valid(t.answer)],
    "a missing fragment opens nothing": lambda t: [*t.cut(LOST, (0, 16), (32,)), (t.answer, NEW)],
    "a repeated fragment is dropped": lambda t: t.cut(NEW, (0, 16), (0, 16), (16,)),
    "a repeat may span fragments that came in order": lambda t: t.cut(NEW, (0, 16), (16, 32), (8, 24), (32,)),
    "a repeat may not span fragments that came out of order": lambda t: t.cut(LOST, (16, 32), (0, 16), (8, 24), (32,)),
    "an overlap drops the datagram": lambda t: t.cut(LOST, (0, 24), (16, 32), (24,)),
    "a fragmented segment has its whole length": lambda t: [*t.open, Step(t.c(ACK, size=100), ESTABLISHED, None, ((0, 24), (24,))), *valid(t.s(ACK, S, C + 100))],
    # The differences from Linux.
    "a reply from the wrong side finds nothing": lambda t: [(t.question, NEW), (t.answer._replace(inbound=False), NEW, ESTABLISHED)],
    "an error from the wrong side is invalid": lambda t: [(t.question, NEW), (error(ROUTER, t.question)._replace(inbound=False), INVALID, RELATED)],
    "the checksum of known UDP is not read": lambda t: [(t.question, NEW), (t.answer.corrupted()._replace(spared_by=()), ESTABLISHED, INVALID)],
    "the checksum of established TCP is not read": lambda t: [*t.open, (t.c(ACK).corrupted()._replace(spared_by=()), ESTABLISHED, INVALID)],
    "SCTP is an unknown protocol": lambda t: [(other(SCTP, *t.up), NEW, INVALID)],
    "an error's first fragment must have the quote": lambda t: [(t.question, NEW), Step(error(ROUTER, t.question), INVALID, RELATED, ((0, 16), (16,)))],
    "the checksum of a fragmented error is not read": lambda t: [(t.question, NEW), Step(error(ROUTER, t.question, size=68).corrupted(), RELATED, INVALID, ((0, 40), (40,)))],
    "a ragged fragment drops its datagram": lambda t: t.cut(LOST, (0, 20), (16,), in_linux=NEW),
    "a tiny first fragment drops its datagram": lambda t: [Step(t.syn, LOST, NEW, ((0, 8), (8,)))],
}


def _opened(t, *more):
    return [*(datagram for datagram, _ in t.open), *more]


# The seconds for which a connection lasts after these packets, which come at once.
TIMEOUTS = {
    "SYN sent": (120, lambda t: [t.syn]),
    "SYN received": (60, lambda t: [t.syn, t.syn_ack]),
    "established": (432_000, _opened),
    "unacknowledged": (300, lambda t: _opened(t, t.c(ACK, size=10))),
    "retransmitting": (300, lambda t: _opened(t, *[t.c(ACK, size=10)] * 4)),
    "repeating an ACK": (432_000, lambda t: _opened(t, *[t.c(ACK)] * 4)),
    "zero window": (300, lambda t: _opened(t, t.c(ACK, window=0))),
    "picked up": (300, lambda t: [t.c(ACK)]),
    "picked up and answered": (432_000, lambda t: [t.c(ACK), t.s(ACK), t.c(ACK)]),
    "picked up outside the windows": (300, lambda t: [t.c(ACK), t.s(ACK, S, C + 9), t.c(ACK, C, S + 9)]),
    "FIN wait": (120, lambda t: _opened(t, *t.fins[:1])),
    "close wait": (60, lambda t: _opened(t, *t.fins[:2])),
    "last ACK": (30, lambda t: _opened(t, *t.fins[:3])),
    "time wait": (120, lambda t: _opened(t, *t.fins)),
    "closed": (10, lambda t: _opened(t, t.c(RST))),
    "reset inexactly": (300, lambda t: _opened(t, t.c(RST, C + 9))),
    "closed out of the window": (300, lambda t: _opened(t, t.c(FIN | ACK, C + FAR), t.s(FIN | ACK, S + FAR))),
    "UDP": (30, lambda t: [t.question]),
    "UDP with a prompt reply": (30, lambda t: [t.question, t.answer, t.question]),
    "ICMP": (30, lambda t: [t.ping, t.pong]),
    "other": (600, lambda t: [other(ESP, *t.up)]),
    "GRE": (600, lambda t: [other(GRE, *t.up)]),
}
TIMEOUTS_IN_LINUX = {"repeating an ACK": 300, "GRE": 30}  # Where they differ.
# fmt: on
