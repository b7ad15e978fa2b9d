"""A web server for simulated services, and a way to post to it without a daemon."""

import contextlib
import gzip
import json
import socket
import ssl
import threading
import tomllib
from collections import deque
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.broker import free_port
from tests.support.inline import NOW
from tests.support.targets import Target
from waystation.clock import Clock
from waystation.config.table import Table
from waystation.errors import LinkError, leaves
from waystation.model import Delivery, Device, Record
from waystation.timekeeping.keeper import Keeper
from waystation.upstreams.interface import Page, Sender, UpstreamContext

PROBE = Device(1, "00000000aa", "probe")


class Posted(NamedTuple):
    target: str
    headers: Message
    body: bytes

    def inflated(self):
        is_gzipped = self.headers["Content-Encoding"] == "gzip"
        return gzip.decompress(self.body) if is_gzipped else self.body


def reply(status, body=b"", **headers):
    """A whole response. A body that is not bytes is sent as JSON."""
    if not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"content_type": "application/json"} | headers
    fields = headers | {"content_length": len(body)}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status} Status\r\n{lines}\r\n".encode() + body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.target.connections.append(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def do_POST(self):
        target, size = self.server.target, int(self.headers["Content-Length"])
        if size > target.max_body:  # as a proxy does, without reading it
            answer = reply(413, b"<html>Too large</html>", connection="close")
        elif len(body := self.rfile.read(size)) == size:
            answer = target.respond(Posted(self.path, self.headers, body))
        else:
            answer = b""
        self.wfile.write(answer)
        self.close_connection = not answer or b"connection: close" in answer


class WebTarget(Target):
    """A subclass has `serve`, which answers a `Posted`.

    Whatever is in `script` answers first: a response, b"" to hang up, or a function like `serve`.
    With `certificates` it speaks TLS, and demands a client's certificate.
    """

    max_body = 25_000_000

    def __init__(self, folder, *, refuses_old=False, certificates=None):
        super().__init__(folder, refuses_old=refuses_old)
        self.port = free_port()
        self.script = deque()
        self.requests = deque(maxlen=100)
        self.connections = []
        self.lock = threading.Lock()
        self._certificates = certificates

    def serve(self, request):
        raise NotImplementedError

    def respond(self, request):
        with self.lock:
            self.requests.append(request)
            if not self.script:
                return self.serve(request)
            step = self.script.popleft()
        return step(request) if callable(step) else step

    def url(self, port):
        return f"http{'s' if self._certificates else ''}://127.0.0.1:{port or self.port}"

    def hang_up(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self):
        self._server = server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        server.target = self
        if self._certificates:
            authority = self._certificates / "ca.pem"
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
            tls.load_cert_chain(self._certificates / "server.pem")
            tls.verify_mode = ssl.CERT_REQUIRED
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()


def secret_file(folder, name, secret):
    (folder / name).write_text(f"{secret}\n")
    return name


def record(number, values=None, kind="measurement", *, time=None, device=1, **fields):
    """Read `number` seconds before `NOW`, unless `time` is given, and ingested at `NOW`."""
    time = NOW - number * 1000 if time is None else time
    stated = {"key_time": time, "fingerprint": 0, "time_source": "device", "device_time": time}
    return Record(
        device=device,
        type=kind,
        time=time,
        values={"n": number} if values is None else values,
        deliveries=[Delivery("mqtt", "sensors", NOW)],
        id=number,
        **stated | fields,
    )


def page(*records, devices=(PROBE,), replay=0):
    return Page(list(records), {device.id: device for device in devices}, replay=replay)


def configure(module, settings, folder):
    """The upstream that a module makes of an [upstreams.hq] table."""
    table = Table(tomllib.loads(settings)["upstreams"]["hq"], "upstreams.hq", folder)
    table.text("type")
    upstream = module.build(table, UpstreamContext("ridge-1", "hq", {}))
    table.finish()
    return upstream


@contextlib.asynccontextmanager
async def connected(upstream, clock=None):
    """Its link, whose failure is raised bare."""
    keeper = Keeper(clock or Clock(trust_system=True), commit=None)
    try:
        async with upstream.connect(Sender("ridge-1", "north", "0", "hq", keeper, None)) as link:
            yield link
    except ExceptionGroup as errors:
        if isinstance(error := next(leaves(errors)), LinkError):
            raise error from None
        raise


async def ask(link, page):
    await link.send(page)
    return await link.answer()


async def deliver(upstream, page, clock=None):
    async with connected(upstream, clock) as link:
        return await ask(link, page)
