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

MAX_CONNECTIONS: Final = 64
MAX_BODY: Final = MAX_PAYLOAD // 4
REQUEST_TIMEOUT: Final = 30.0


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
        slots = listening.Slots(MAX_CONNECTIONS)

        async def converse(stream: trio.abc.Stream, peer: str) -> None:
            self.guests.admit(peer)
            connection = h11.Connection(h11.SERVER)
            with trio.CancelScope() as scope:
                while True:
                    with slots.hold(scope):
                        if not await self._answer(connection, stream, inlet):
                            return
                    health.worked()
                    connection.start_next_cycle()

        listeners = await listening.bind(self.listen)
        health.up(f"listening on {self.listen}")
        await listening.serve(listeners, self.listen.tls, converse)

    async def _answer(self, http: h11.Connection, stream: trio.abc.Stream, inlet: Inlet) -> bool:
        """Whether another request may follow."""
        try:
            post = None
            with trio.move_on_after(REQUEST_TIMEOUT):
                post = await self._read(http, stream)
            if post is None:
                return False
            arrivals = self.interpret(post)
        except (RefusalError, h11.RemoteProtocolError) as error:
            status = error.status if isinstance(error, RefusalError) else HTTPStatus.BAD_REQUEST
            # h11 quotes what it could not parse, which may be a token.
            reason = str(error) if isinstance(error, RefusalError) else "the request is not HTTP"
            await _respond(http, stream, status, reason)
            raise LinkError(f"answered {status.value}, as {reason}") from None
        if arrivals:
            await (await inlet.submit(arrivals, hurry=True)).committed()
        await _respond(http, stream, HTTPStatus.OK, "stored")
        return http.our_state is h11.DONE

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
        offers = (credential, in_query.encode(), unquote(path.rpartition("/")[2]).encode())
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
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(bytes(await stream.receive_some()))
    return event


async def _respond(
    http: h11.Connection, stream: trio.abc.Stream, status: HTTPStatus, text: str
) -> None:
    body = b"" if status == HTTPStatus.METHOD_NOT_ALLOWED else f"{text}\n".encode()
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    if status != HTTPStatus.OK:
        headers.append(("Connection", "close"))
    head = http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    with suppress(h11.LocalProtocolError):  # the answer to a HEAD has no body
        head += http.send(h11.Data(body)) + http.send(h11.EndOfMessage())
    with trio.fail_after(REQUEST_TIMEOUT):
        await stream.send_all(head)
