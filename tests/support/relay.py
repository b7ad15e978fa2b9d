"""A TCP relay on loopback that can swallow what one side says."""

import contextlib
import socket
import threading

from tests.support.broker import free_port


class Relay:
    def __init__(self, target):
        self.port = free_port()
        self.drop_requests = self.drop_answers = False
        self.requested = self.answered = 0  # bytes from clients, and to them
        self._target = target
        self._links = []
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        links, self._links = self._links, []
        for link in links:
            _hang_up(link)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.socket()
                if server.connect_ex(("127.0.0.1", self._target)):
                    client.close()
                    server.close()
                    continue
                self._links += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_request):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.requested += len(data) * is_request
                self.answered += len(data) * (not is_request)
                if not (self.drop_requests if is_request else self.drop_answers):
                    sink.sendall(data)
        _hang_up(sink)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self.cut()


def _hang_up(link):
    with contextlib.suppress(OSError), link:
        link.shutdown(socket.SHUT_RDWR)
