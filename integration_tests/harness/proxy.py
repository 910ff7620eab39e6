"""A TCP proxy on loopback that can delay or freeze what passes through it."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port, *, delay=0.0, frozen=False):
        """`delay` is added to each round trip."""
        self.delay = delay
        self.frozen = frozen
        self.connections = 0
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                self._sockets.append(client)
                if self.frozen:
                    continue
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets.append(server)
                asked = threading.Event()
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pump = (source, sink, asked, source is client)
                    threading.Thread(target=self._pump, args=pump, daemon=True).start()

    def _pump(self, source, sink, asked, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request:
                    asked.set()
                elif asked.is_set():  # the first bytes of an answer
                    asked.clear()
                    time.sleep(self.delay)
                if not self.frozen:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
