"""Follows one TCP connection from the middle of its path, with the verdicts of Linux.

The *client* is the end that sent the first packet, and the *server* is the other.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

from chainfold.synthesizer.reference.elements import tcp_windows
from chainfold.synthesizer.reference.elements.tcp_windows import (
    ACK,
    FIN,
    RST,
    SYN,
    URG,
    Fit,
    Peer,
    Segment,
    before,
)


class Phase(Enum):
    NONE = auto()
    SYN_SENT = auto()
    BOTH_SENT_SYN = auto()
    SYN_RECEIVED = auto()
    ESTABLISHED = auto()
    FIN_WAIT = auto()
    CLOSE_WAIT = auto()
    LAST_ACK = auto()
    TIME_WAIT = auto()
    CLOSED = auto()


class Kind(Enum):
    SYN = auto()
    SYN_ACK = auto()
    ACK = auto()
    FIN = auto()
    RST = auto()


class Verdict(Enum):
    VALID = auto()
    INVALID = auto()
    ENDS = auto()  # It is valid, and the connection is to be forgotten.
    REOPENS = auto()  # The connection is to be forgotten, and the segment judged as a first one.


_KINDS = {
    SYN: Kind.SYN, SYN | URG: Kind.SYN, SYN | ACK: Kind.SYN_ACK,
    ACK: Kind.ACK, ACK | URG: Kind.ACK, FIN | ACK: Kind.FIN, FIN | ACK | URG: Kind.FIN,
    RST: Kind.RST, RST | ACK: Kind.RST,
}  # fmt: skip
_OPENING = Phase.SYN_SENT, Phase.BOTH_SENT_SYN
_CLOSING = Phase.FIN_WAIT, Phase.CLOSE_WAIT, Phase.LAST_ACK, Phase.TIME_WAIT, Phase.CLOSED
_AFTER_FIN = {
    Phase.SYN_RECEIVED: Phase.FIN_WAIT, Phase.ESTABLISHED: Phase.FIN_WAIT,
    Phase.FIN_WAIT: Phase.LAST_ACK, Phase.CLOSE_WAIT: Phase.LAST_ACK,
}  # fmt: skip
_AFTER_ACK = {
    Phase.NONE: Phase.ESTABLISHED, Phase.SYN_RECEIVED: Phase.ESTABLISHED,
    Phase.FIN_WAIT: Phase.CLOSE_WAIT, Phase.LAST_ACK: Phase.TIME_WAIT,
}  # fmt: skip


def kind_of(segment: Segment) -> Kind | None:
    """None for flags that no TCP sends together."""
    return _KINDS.get(segment.flags & (FIN | SYN | RST | ACK | URG))


@dataclass
class TcpConnection:
    client: Peer = field(default_factory=Peer)
    server: Peer = field(default_factory=Peer)
    phase: Phase = Phase.NONE
    is_liberal: bool = False  # The operator has turned the windows off.
    is_answered: bool = False
    is_assured: bool = False  # It has been established, with both ends heard.
    # The latest segment that counted. A reset or a SYN-ACK that answers it is believed.
    last_kind: Kind | None = None
    last_from_server: bool = False
    last_end: int = 0
    last_ack: int = 0
    reopener: Peer = field(default_factory=Peer)  # The client, by its latest SYN out of turn.
    is_simultaneous: bool = False
    awaits_challenge: bool = False  # The next ACK may answer a SYN, not the last FIN (RFC 5961).

    @classmethod
    def start(cls, segment: Segment, loose: bool, liberal: bool) -> Self | None:
        """The connection that `segment` opens, if it can be the first of one."""
        kind = kind_of(segment)
        if kind is Kind.SYN:
            connection = cls(is_liberal=liberal)
            connection.client.open(segment)
        elif kind is Kind.ACK and loose:  # The options are lost, and with them the windows' scale.
            unknown = Peer(takes_sack=True, is_liberal=True)
            connection = cls(unknown, replace(unknown), is_liberal=liberal)
            connection.client.join(segment)
        else:
            return None
        connection.follow(segment, from_server=False)
        return connection

    def follow(self, segment: Segment, from_server: bool) -> Verdict:
        match kind_of(segment):
            case Kind.SYN:
                verdict = self._syn(segment, from_server)
            case Kind.SYN_ACK:
                verdict = self._syn_ack(segment, from_server)
            case Kind.ACK:
                verdict = self._ack(segment, from_server)
            case Kind.FIN if self.phase not in _OPENING:
                verdict = self._move(_AFTER_FIN.get(self.phase, self.phase), segment, from_server)
            case Kind.RST:
                verdict = self._reset(segment, from_server)
            case _:
                verdict = Verdict.INVALID
        self.is_answered |= from_server and verdict is Verdict.VALID
        return verdict

    def _syn(self, segment: Segment, from_server: bool) -> Verdict:
        if self.phase in (Phase.NONE, *_OPENING):
            both = from_server or self.phase is Phase.BOTH_SENT_SYN
            self.is_simultaneous |= both
            return self._move(Phase.BOTH_SENT_SYN if both else Phase.SYN_SENT, segment, from_server)
        if from_server and self.phase is not Phase.TIME_WAIT:
            return Verdict.INVALID
        if self.phase in (Phase.TIME_WAIT, Phase.CLOSED):
            gave_up = self.last_kind is Kind.RST and self.last_from_server == from_server
            if gave_up or self.client.closed_first or self.server.closed_first:
                return Verdict.REOPENS
        if not from_server:
            self.reopener = Peer()
            self.reopener.open(segment)
            self.is_simultaneous, self.awaits_challenge = False, self.phase is Phase.LAST_ACK
        return self._let_by(segment, from_server)

    def _syn_ack(self, segment: Segment, from_server: bool) -> Verdict:
        if not from_server:
            if self.phase not in (Phase.BOTH_SENT_SYN, Phase.SYN_RECEIVED):
                return Verdict.INVALID
        elif self.phase not in _OPENING:
            if not self._answers(Kind.SYN, from_server) or segment.ack != self.last_end:
                return self._let_by(segment, from_server)
            # The two ends have agreed on a new connection, so the old one's numbers are void.
            self.client = replace(self.reopener)
            self.server, self.awaits_challenge = Peer(is_liberal=self.server.is_liberal), False
        return self._move(Phase.SYN_RECEIVED, segment, from_server)

    def _ack(self, segment: Segment, from_server: bool) -> Verdict:
        if self.phase in _OPENING:  # The server may still hold an earlier connection.
            return self._let_by(segment, from_server) if from_server else Verdict.INVALID
        if self.phase is Phase.SYN_RECEIVED and from_server and not self.is_simultaneous:
            return self._move(self.phase, segment, from_server)
        is_challenge = self.awaits_challenge and self._answers(Kind.SYN, from_server)
        if self.phase is Phase.LAST_ACK and is_challenge:
            self.awaits_challenge = False
            return Verdict.VALID
        return self._move(_AFTER_ACK.get(self.phase, self.phase), segment, from_server)

    def _reset(self, segment: Segment, from_server: bool) -> Verdict:
        if self.phase in _CLOSING:
            return self._enter(Phase.CLOSED, segment, from_server)
        phase, expected = Phase.CLOSED, self._ends(from_server)[1].acknowledged
        if expected is not None and self.last_kind is not Kind.SYN:
            is_up = self.phase is Phase.ESTABLISHED and self.is_assured
            if before(segment.seq, expected) and (segment.seq or is_up):
                return Verdict.INVALID
            follows_data = self.last_kind is Kind.ACK and self.last_from_server == from_server
            is_next = segment.seq == expected or (follows_data and segment.seq == self.last_end)
            if not is_up or is_next:
                return self._move(phase, segment, from_server)
            phase = self.phase  # Its receiver will challenge it, and may then carry on (RFC 5961).
        after_syn = self.is_answered and self._answers(Kind.SYN, from_server)
        after_ack = not self.is_assured and self.last_kind is Kind.ACK
        if (after_syn or after_ack) and segment.ack == self.last_end:
            return self._enter(phase, segment, from_server)
        was_challenged = self.last_kind is Kind.ACK and self.last_from_server
        if self.phase is Phase.SYN_SENT and was_challenged and segment.seq == self.last_ack:
            return self._enter(phase, segment, from_server)
        return self._move(phase, segment, from_server)

    def _answers(self, kind: Kind, from_server: bool) -> bool:
        return self.last_kind is kind and self.last_from_server != from_server

    def _ends(self, from_server: bool) -> tuple[Peer, Peer]:
        """The sender and the receiver."""
        return (self.server, self.client) if from_server else (self.client, self.server)

    def _let_by(self, segment: Segment, from_server: bool) -> Verdict:
        """Passes a segment that is out of turn. Its answer will show whether the ends believe it."""
        self.last_kind, self.last_from_server = kind_of(segment), from_server
        self.last_end, self.last_ack = segment.end, segment.ack
        return Verdict.VALID

    def _move(self, phase: Phase, segment: Segment, from_server: bool) -> Verdict:
        """Enters `phase`, if the segment's numbers are right."""
        fit, kind = self._fit(segment, from_server), kind_of(segment)
        if fit is Fit.INSIDE or self.is_liberal or self._ends(from_server)[0].is_liberal:
            return self._enter(phase, segment, from_server)
        if fit is Fit.HARMLESS:
            return Verdict.VALID
        answers_close = self._answers(Kind.FIN, from_server) or self._answers(Kind.RST, from_server)
        if self.is_assured and kind in (Kind.FIN, Kind.RST) and not answers_close:
            self.last_kind, self.last_from_server = kind, from_server
        return Verdict.INVALID

    def _fit(self, segment: Segment, from_server: bool) -> Fit:
        sender, receiver = self._ends(from_server)
        flags = segment.flags
        highest_ack = segment.highest_ack if receiver.takes_sack else segment.ack
        is_handshake = self.phase in (Phase.SYN_SENT, Phase.SYN_RECEIVED)
        starts_again = is_handshake and before(sender.sent, segment.end)
        # A stray segment may have come first, but this one shows that it has seen the SYN.
        is_true_answer = (
            self.phase is Phase.SYN_SENT and flags & ACK and segment.ack == receiver.sent
        )
        if flags & SYN and (not sender.window or starts_again or is_true_answer):
            is_first_word = not sender.window
            sender.open(segment)
            if from_server and not (sender.offers_scale and receiver.offers_scale):
                sender.scale = receiver.scale = 0
            if not flags & ACK and (is_first_word or from_server):
                return Fit.INSIDE
        elif not sender.window:
            sender.join(segment)
            if not receiver.window:
                receiver.sent = receiver.limit = highest_ack
            elif highest_ack == (receiver.sent + 1) % 2**32:  # It answers a keep-alive.
                receiver.sent = highest_ack
        if not flags & ACK or (flags & RST and not segment.ack):
            segment, highest_ack = segment._replace(ack=receiver.sent), receiver.sent
        if flags & RST and not segment.seq and self.phase is Phase.SYN_SENT:
            segment = segment._replace(seq=sender.sent, end=sender.sent)
        fit = tcp_windows.fit(sender, receiver, segment, highest_ack)
        if fit is Fit.INSIDE:
            tcp_windows.advance(sender, receiver, segment, highest_ack)
            if kind_of(segment) is Kind.ACK:
                self.last_end = segment.end
        return fit

    def _enter(self, phase: Phase, segment: Segment, from_server: bool) -> Verdict:
        self.last_kind, self.last_from_server = kind_of(segment), from_server
        if phase is Phase.FIN_WAIT and self.phase is not Phase.FIN_WAIT:
            self._ends(from_server)[0].closed_first = True
        self.phase = phase
        if not self.is_answered:
            return Verdict.ENDS if segment.flags & RST else Verdict.VALID
        self.is_assured |= phase is Phase.ESTABLISHED
        return Verdict.VALID
