"""A TCP proxy on loopback that counts what passes through it, and can spoil it."""

import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class RoundTrip:
    """All that a client sends before an answer begins, and that answer. A pipeline is one."""

    request: bytes
    """Its first bytes."""
    start: float
    end: float | None = None
    """When the answer's latest bytes were passed on. Both are by `time.monotonic`."""


class Proxy:
    """Each fault is an attribute, which may be changed at any time."""

    def __init__(self, port, *, delay=0.0, frozen=False, rate=None, reset_after=None, answer=None):
        self.target = port
        self.delay = delay
        """Added to each round trip."""
        self.frozen = frozen
        self.rate = rate
        """Bytes a second, on each connection and in each direction."""
        self.reset_after = reset_after
        """Each connection is reset once this many bytes have gone in one direction."""
        self.answer = answer
        """Given a request's first bytes, may return an answer to send in the server's place."""
        self.hangs_on = None
        """A request with these bytes gets no answer."""
        self.clear()
        self._counting = threading.Lock()
        self._listener = _bound(0)
        self._sockets = []
        self.port = self._listener.getsockname()[1]

    def clear(self):
        self.connections = self.bytes_up = self.bytes_down = 0
        self.round_trips = []

    @property
    def sequential_round_trips(self):
        return sequential(self.round_trips)

    def __enter__(self):
        self.listen()
        return self

    def __exit__(self, *exception):
        _close(self._listener)
        self.hang_up()

    def listen(self):
        self._listener.listen(512)
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def refuse(self):
        """Until `listen`. The port stays taken meanwhile."""
        self.__exit__()
        self._listener = _bound(self.port)

    def hang_up(self):
        while self._sockets:
            _close(self._sockets.pop())

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.connections += 1
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._sockets += [client, server]
                trips = []
                for source, sink in ((client, server), (server, client)):
                    pump = (source, sink, trips, source is client)
                    threading.Thread(target=self._pump, args=pump, daemon=True).start()

    def _pump(self, source, sink, trips, is_request):
        passed = 0
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(min(1 << 16, (self.rate or 1 << 20) // 10)):
                if is_request and (not trips or trips[-1].end):
                    trips.append(RoundTrip(data[:256], time.monotonic()))
                    self.round_trips.append(trips[-1])
                    if self.hangs_on and self.hangs_on in data:
                        while source.recv(1 << 16):
                            pass
                        break
                    if answer := self.answer and self.answer(data):
                        _hang_up_with(answer, source, sink)
                        return
                elif not is_request and trips and not self.frozen:
                    if trips[-1].end is None:
                        time.sleep(self.delay)
                    trips[-1].end = time.monotonic()
                if self.frozen:
                    continue
                if (allowed := self.reset_after) is not None and passed + len(data) > allowed:
                    sink.sendall(data[: max(0, allowed - passed)])
                    _reset(source, sink)
                    return
                passed += len(data)
                with self._counting:
                    self.bytes_up += len(data) if is_request else 0
                    self.bytes_down += 0 if is_request else len(data)
                sink.sendall(data)
                if self.rate:
                    time.sleep(len(data) / self.rate)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def sequential(round_trips):
    """The most round trips that followed one another. Those of several proxies may be joined."""
    count, free_at = 0, 0.0
    for trip in sorted((trip for trip in round_trips if trip.end), key=lambda trip: trip.end):
        if trip.start >= free_at:
            count, free_at = count + 1, trip.end
    return count


def _hang_up_with(answer, client, server):
    client.sendall(answer)
    server.shutdown(socket.SHUT_RDWR)
    while client.recv(1 << 16):  # unread bytes would turn the close into a reset
        pass


def _reset(*sockets):
    for each in sockets:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        each.shutdown(socket.SHUT_RD)  # wakes the other direction's pump
        each.close()


def _bound(port):
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Like a real link, it holds little of what a throttled client sends.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    listener.bind(("127.0.0.1", port))
    return listener


def _close(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
    each.close()
