"""An uplink that counts its bytes and can be cut."""

import selectors
import socket
import threading

from tests.support.broker import free_port


class Relay:
    def __init__(self, target_port):
        self.port = free_port()
        self.bytes = 0  # TCP payload, in both directions
        self._target_port = target_port
        self._cut = threading.Event()
        self._thread = None

    def start(self):
        self._cut.clear()
        listener = socket.create_server(("127.0.0.1", self.port))
        self._thread = threading.Thread(target=self._serve, args=(listener,), daemon=True)
        self._thread.start()

    def stop(self):
        """Close every connection and refuse new ones."""
        self._cut.set()
        self._thread.join()

    def _serve(self, listener):
        with selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            while not self._cut.is_set():
                # One at a time, because forwarding may close another socket that was ready.
                for key, _ in selector.select(0.2)[:1]:
                    if key.fileobj is listener:
                        self._accept(selector, listener)
                    else:
                        self._forward(selector, key.fileobj, key.data)
            for key in selector.get_map().values():
                key.fileobj.close()

    def _accept(self, selector, listener):
        near, _ = listener.accept()
        far = socket.create_connection(("127.0.0.1", self._target_port))
        for source, sink in (near, far), (far, near):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source.settimeout(30)
            selector.register(source, selectors.EVENT_READ, sink)

    def _forward(self, selector, source, sink):
        try:
            data = source.recv(1 << 18)
            self.bytes += len(data)
            sink.sendall(data)
        except OSError:
            data = b""
        if not data:
            for end in source, sink:
                selector.unregister(end)
                end.close()
