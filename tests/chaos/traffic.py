"""Subscribers and a server, on the Linux stacks of the lab's hosts, that note all that happens."""

import ctypes
import selectors
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SERVER = "198.51.100.7"
ECHO, BOTH_DENY, B_DENIES, A_DENIES_REPLIES = 7, 9, 7001, 7002
_NETWORK_NAMESPACE = 0x40000000
_NUMBER = struct.Struct("!Q")
_ROUND_S, _FRESH_ROUNDS, _TCP_ROUNDS = 0.04, 2, 4


@dataclass
class Datagram:
    subscriber: str
    port: int
    fresh: bool  # The first and only one of its flow.
    sent: float
    arrived: float = 0
    public: tuple = ()
    answered: float = 0


@dataclass
class Connection:
    own: socket.socket
    sent: int = 0
    echoed: int = 0
    failed: bool = False


class Host:
    """Makes sockets in another process's network namespace."""

    def __init__(self, node):
        def enter():
            with Path(f"/proc/{node.pid}/ns/net").open() as namespace:
                assert not ctypes.CDLL(None).setns(namespace.fileno(), _NETWORK_NAMESPACE)

        self._thread = ThreadPoolExecutor(1, initializer=enter)

    def socket(self, kind, address, port=0):
        own = self._thread.submit(socket.socket, socket.AF_INET, kind).result()
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        own.bind((address, port))
        return own


class Traffic:
    """Each subscriber has one UDP flow and one TCP connection. The first also uses the ports that chains deny."""

    def __init__(self, inside, outside, subscribers):
        self.datagrams = []
        self.opening = False  # Whether each subscriber also keeps opening new flows.
        self._inside, outside = Host(inside), Host(outside)
        self._subscribers, self._selector, self._sending = (
            subscribers,
            selectors.DefaultSelector(),
            True,
        )
        for port in ECHO, BOTH_DENY, B_DENIES, A_DENIES_REPLIES:
            self._watch(outside.socket(socket.SOCK_DGRAM, SERVER, port), self._serve)
        listener = outside.socket(socket.SOCK_STREAM, SERVER, ECHO)
        listener.listen(1024)
        self._watch(listener, lambda own: self._watch(own.accept()[0], self._echo))
        flows = [(address, ECHO) for address in subscribers]
        flows += [(subscribers[0], port) for port in (BOTH_DENY, B_DENIES, A_DENIES_REPLIES)]
        self._flows = [(self._open(address), address, port) for address, port in flows]
        self._fresh, self._next_port = [], 1024
        self.connections = [self._connect(address) for address in subscribers]
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _watch(self, own, handler):
        own.setblocking(False)
        self._selector.register(own, selectors.EVENT_READ, handler)
        return own

    def _open(self, address, port=0):
        return self._watch(self._inside.socket(socket.SOCK_DGRAM, address, port), self._take_answer)

    def _connect(self, address):
        connection = Connection(self._inside.socket(socket.SOCK_STREAM, address))
        connection.own.settimeout(20)
        connection.own.connect((SERVER, ECHO))
        connection.own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._watch(connection.own, lambda _: self._take_echo(connection))
        return connection

    def _serve(self, own):
        data, public = own.recvfrom(64)
        if len(data) == _NUMBER.size:
            datagram = self.datagrams[_NUMBER.unpack(data)[0]]
            datagram.arrived, datagram.public = time.time(), public
            with suppress(OSError):  # Its link may be down.
                own.sendto(data, public)

    def _take_answer(self, own):
        self.datagrams[_NUMBER.unpack(own.recv(64))[0]].answered = time.time()

    def _echo(self, own):
        with suppress(OSError):
            if data := own.recv(1 << 16):
                own.send(data)
                return
        self._selector.unregister(own)

    def _take_echo(self, connection):
        with suppress(OSError):
            if data := connection.own.recv(1 << 16):
                connection.echoed += len(data)
                return
        connection.failed = True
        self._selector.unregister(connection.own)

    def _send(self, own, address, port, fresh=False):
        self.datagrams.append(Datagram(address, port, fresh, time.time()))
        with suppress(OSError):
            own.sendto(_NUMBER.pack(len(self.datagrams) - 1), (SERVER, port))

    def _send_round(self, number):
        for flow in self._flows:
            self._send(*flow)
        for connection in self.connections[number % _TCP_ROUNDS :: _TCP_ROUNDS]:
            try:
                connection.sent += connection.own.send(b"x")
            except OSError:
                connection.failed = True
        self._next_port += self.opening
        for address in self._subscribers[number % _FRESH_ROUNDS :: _FRESH_ROUNDS] * self.opening:
            self._fresh.append(own := self._open(address, self._next_port))
            self._send(own, address, ECHO, fresh=True)
        while len(self._fresh) > 30 * len(self._subscribers):
            self._selector.unregister(own := self._fresh.pop(0))
            own.close()

    def _run(self):
        number, due = 0, time.monotonic()
        while True:
            if time.monotonic() >= due:
                number, due = number + 1, time.monotonic() + _ROUND_S
                if self._sending:
                    self._send_round(number)
            for key, _ in self._selector.select(max(0, due - time.monotonic())):
                key.data(key.fileobj)

    def pause(self):
        self._sending = False

    def resume(self):
        self._sending = True

    def between(self, start, end=1e12, port=ECHO, fresh=False):
        return [
            d
            for d in self.datagrams
            if start <= d.sent < end and (d.port, d.fresh) == (port, fresh)
        ]

    def await_answers(self, since, seconds=30):
        """Until every subscriber has had an answer to something sent from then on."""
        deadline = time.monotonic() + seconds
        while {d.subscriber for d in self.between(since) if d.answered} != set(self._subscribers):
            assert self._thread.is_alive() and time.monotonic() < deadline, "no answers come"
            time.sleep(0.05)
        return time.time()

    def outcome(self, start, subscribers=None):
        """Pauses, so that what is on its way can arrive."""
        self._sending, end, deadline = False, time.time(), time.monotonic() + 5
        subscribers = self._subscribers if subscribers is None else subscribers
        own = [
            c for s, c in zip(self._subscribers, self.connections, strict=True) if s in subscribers
        ]
        steady = [d for d in self.between(start, end) if d.subscriber in subscribers]
        time.sleep(2 * _ROUND_S)
        while time.monotonic() < deadline and not (
            all(d.answered for d in steady) and all(c.echoed == c.sent for c in own)
        ):
            time.sleep(0.05)
        found = {
            "round trips": len(steady),
            "lost": sum(not d.answered for d in steady),
            "flows that changed their public port": len(
                {(d.subscriber, d.public) for d in steady if d.public}
            )
            - len(subscribers),
            "TCP connections": len(own),
            "broken": sum(c.failed or c.echoed != c.sent for c in own),
            "let through though both chains deny them": sum(
                bool(d.arrived) for d in self.between(0, port=BOTH_DENY)
            ),
        }
        self._sending = True
        assert self._thread.is_alive() and steady
        return found


UNHARMED = dict.fromkeys(
    (
        "lost",
        "flows that changed their public port",
        "broken",
        "let through though both chains deny them",
    ),
    0,
)
