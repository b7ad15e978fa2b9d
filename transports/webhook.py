"""A web hook listener, which answers 200 only once what was posted is on disk.

It is a plain h11 server: a web framework would add 10 MB to the daemon for one POST route.
"""

import base64
import hmac
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Final, NoReturn
from urllib.parse import parse_qsl, unquote

import h11
import trio
from msgspec import Struct

from waystation import listening
from waystation.config import network
from waystation.config.network import Endpoint, Guests
from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.supervisor import Health
from waystation.transport import MAX_PAYLOAD, Arrival, Inlet

MAX_CONNECTIONS: Final = 128  # that are sending or idle, and as many again that await their commit
MAX_BODY: Final = MAX_PAYLOAD // 4
REQUEST_TIMEOUT: Final = 30.0
# ChirpStack and The Things Stack reuse a connection for 90 s, and repeat no post that we cut off.
KEPT_TIMEOUT: Final = 90.0 + REQUEST_TIMEOUT
_LINGER: Final = 2.0
_MAX_DRAINED: Final = 16 * MAX_BODY
_REQUIRED_HEADERS: Final = {
    HTTPStatus.METHOD_NOT_ALLOWED: [("Allow", "POST")],
    HTTPStatus.UNAUTHORIZED: [("WWW-Authenticate", 'Basic realm="waystation"')],
}


class Post(Struct):
    """It holds no other header and no path, as those may carry secrets."""

    body: bytes
    content_type: str  # in lower case, without parameters
    query: dict[str, str]


class RefusalError(Exception):
    """Raised by `interpret` to keep nothing and answer with this status."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Webhook(Struct):
    """A source, given a way to turn each post into arrivals."""

    listen: Endpoint
    token: str | None
    guests: Guests
    interpret: Callable[[Post], list[Arrival]]
    default_profile: str | None = None

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        # Kept apart, so that strangers cannot displace a post that only awaits its commit.
        sending, storing = listening.Slots(MAX_CONNECTIONS), listening.Slots(MAX_CONNECTIONS)

        async def converse(stream: trio.abc.Stream, peer: str) -> None:
            self.guests.admit(peer)
            http, timeout = h11.Connection(h11.SERVER), REQUEST_TIMEOUT
            while True:
                arrivals = None
                with trio.move_on_after(timeout) as scope, sending.hold(scope, peer):
                    arrivals = await self._receive(http, stream)
                if arrivals is None:
                    return
                with trio.CancelScope() as scope, storing.hold(scope, peer):
                    if arrivals:
                        await (await inlet.submit(arrivals, hurry=True)).committed()
                    health.worked()
                    scope.relative_deadline = REQUEST_TIMEOUT
                    await stream.send_all(_response(http, HTTPStatus.OK, "stored"))
                if scope.cancelled_caught or http.our_state is not h11.DONE:
                    return
                http.start_next_cycle()
                timeout = KEPT_TIMEOUT

        listeners = await listening.bind(self.listen)
        health.up(f"listening on {self.listen}")
        await listening.serve(listeners, self.listen.tls, converse)

    async def _receive(self, http: h11.Connection, stream: trio.abc.Stream) -> list[Arrival] | None:
        """None if the client has no more to say. A refusal ends the connection."""
        try:
            post = await self._read(http, stream)
            return None if post is None else self.interpret(post)
        except RefusalError as refusal:
            await _refuse(http, stream, refusal)
            raise LinkError(f"answered {refusal.status.value}, as {refusal}") from None

    async def _read(self, http: h11.Connection, stream: trio.abc.Stream) -> Post | None:
        request = await _next_event(http, stream)
        if not isinstance(request, h11.Request):
            return None
        headers = dict(request.headers)
        path, _, query_text = request.target.decode().partition("?")
        query = dict(parse_qsl(query_text))
        self._check_token(path, query.pop("token", ""), headers.get(b"authorization", b""))
        if request.method != b"POST":
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "only POST is taken")
        _check_size(int(headers.get(b"content-length", 0)))
        if http.they_are_waiting_for_100_continue:
            await stream.send_all(http.send(h11.InformationalResponse(status_code=100, headers=[])))
        body = bytearray()
        while isinstance(event := await _next_event(http, stream), h11.Data):
            body += event.data
            _check_size(len(body))
        content_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        return Post(bytes(body), content_type.decode("latin-1"), query)

    def _check_token(self, path: str, in_query: str, authorization: bytes) -> None:
        """Some providers can set no header, so the token may stand in the URL."""
        if self.token is None:
            return
        scheme, _, credential = authorization.partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                credential = base64.b64decode(credential).partition(b":")[2]
        # People paste a base64 token into a URL as it is, with its + and /.
        in_path = unquote(path)[-len(self.token) - 1 :].removeprefix("/")
        in_url = (in_query, in_query.replace(" ", "+"), in_path)
        offers = (authorization, credential.strip(), *(offer.encode() for offer in in_url))
        if not any(hmac.compare_digest(offer, self.token.encode()) for offer in offers):
            raise RefusalError(HTTPStatus.UNAUTHORIZED, "the token is missing or wrong")


def read_webhook(
    table: Table,
    interpret: Callable[[Post], list[Arrival]],
    default_port: int,
    *,
    signed: bool = False,
) -> Webhook:
    """`signed` says that `interpret` authenticates each post itself."""
    listen = network.read_listen(table, default_port)
    token = network.read_token(table) if table.text("token_file") else None
    if token is None and not signed and not listen.is_loopback:
        raise table.missing("token_file", '"hook.token", as it listens beyond loopback')
    fix = "Set cert_file and key_file, or listen on 127.0.0.1 behind a TLS proxy."
    network.refuse_plaintext(table, "listen", listen, "the token and all readings", fix)
    return Webhook(listen, token, network.read_guests(table, None), interpret)


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        reason = f"the body is over {MAX_BODY // 1024} KiB"
        raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)


async def _next_event(http: h11.Connection, stream: trio.abc.Stream) -> object:
    while True:
        try:
            event = http.next_event()
        # The second is for a Content-Length of thousands of digits.
        except (h11.RemoteProtocolError, ValueError):
            # h11 quotes what it could not parse, which may be a token.
            reason = "the request is cut short, has too large a head, or is not HTTP"
            raise RefusalError(HTTPStatus.BAD_REQUEST, reason) from None
        if event is not h11.NEED_DATA:
            return event
        http.receive_data(bytes(await stream.receive_some()))


async def _refuse(http: h11.Connection, stream: trio.abc.Stream, refusal: RefusalError) -> None:
    with trio.move_on_after(_LINGER), suppress(trio.BrokenResourceError):
        await stream.send_all(_response(http, refusal.status, str(refusal)))
        if isinstance(stream, trio.SocketStream):
            await stream.send_eof()
        # Closing on unread bytes resets the connection, and the client may never see our answer.
        unread = _MAX_DRAINED
        while unread > 0 and (data := await stream.receive_some()):
            unread -= len(data)


def _response(http: h11.Connection, status: HTTPStatus, text: str) -> bytes:
    body = f"{text}\n".encode()
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    if status != HTTPStatus.OK:
        headers += [("Connection", "close"), *_REQUIRED_HEADERS.get(status, ())]
    answer = http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    with suppress(h11.LocalProtocolError):  # the answer to a HEAD has no body
        answer += http.send(h11.Data(body)) + http.send(h11.EndOfMessage())
    return answer
