"""Posting over kept-alive HTTP/1.1 connections. Only for requests that may safely arrive twice."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Final

import h11
import trio
from msgspec import Struct

from waystation import dialling
from waystation.config.network import Endpoint
from waystation.errors import LinkError, describe, leaves

MAX_RESPONSE_BYTES: Final = 64 * 1024
# Routers forget a silent connection after some minutes, and tell neither end.
IDLE_TIMEOUT: Final = 120.0


class Request(Struct, frozen=True):
    target: str
    headers: Mapping[str, str]
    body: bytes


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]  # by their names in lower case
    body: bytes  # its beginning, if it is long


class Call:
    """A request under way."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._outcome: Response | BaseException
        self._ended = trio.Event()

    def end(self, outcome: Response | BaseException) -> None:
        self._outcome = outcome
        self._ended.set()

    async def response(self) -> Response:
        await self._ended.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class _Vacancy(Struct, eq=False):
    """A connection that waits for a call."""

    waiting: trio.CancelScope
    call: Call | None = None


class Client:
    """It holds at most as many connections as it has had calls under way at once."""

    def __init__(self, endpoint: Endpoint, nursery: trio.Nursery) -> None:
        self._endpoint = endpoint
        self._nursery = nursery
        self._vacancies: list[_Vacancy] = []
        self._host = str(endpoint).removesuffix(":443" if endpoint.tls else ":80")

    def post(self, request: Request) -> Call:
        call = Call(request)
        if self._vacancies:
            vacancy = self._vacancies.pop()
            vacancy.call = call
            vacancy.waiting.cancel()
        else:
            self._nursery.start_soon(self._dial_for, call)
        return call

    async def dial(self, task_status: trio.TaskStatus[None]) -> None:
        """Open a connection ahead of need."""
        async with dialling.connect(self._endpoint) as stream:
            task_status.started()
            await self._reuse(stream, h11.Connection(h11.CLIENT))

    async def _dial_for(self, call: Call) -> None:
        try:
            async with dialling.connect(self._endpoint) as stream:
                http = h11.Connection(h11.CLIENT)
                call.end(await self._exchange(stream, http, call.request))
                await self._reuse(stream, http)
        except* LinkError as errors:
            call.end(next(leaves(errors)))

    async def _reuse(self, stream: trio.abc.Stream, http: h11.Connection) -> None:
        while http.their_state is h11.IDLE and (call := await self._next_call(stream)):
            try:
                call.end(await self._exchange(stream, http, call.request))
            except LinkError:
                # The server may have been closing it as idle, which is no failure.
                self._nursery.start_soon(self._dial_for, call)
                return

    async def _next_call(self, stream: trio.abc.Stream) -> Call | None:
        """None once the server has closed the connection, or it has been idle for too long."""
        vacancy = _Vacancy(trio.move_on_after(IDLE_TIMEOUT))
        self._vacancies.append(vacancy)
        with vacancy.waiting, suppress(trio.BrokenResourceError):
            await stream.receive_some()
        if vacancy.call is None:
            self._vacancies.remove(vacancy)
        return vacancy.call

    async def _exchange(
        self, stream: trio.abc.Stream, http: h11.Connection, request: Request
    ) -> Response:
        """Leaves `http` idle if the connection can carry another request."""
        size = str(len(request.body))
        headers = [("Host", self._host), *request.headers.items(), ("Content-Length", size)]
        head = h11.Request(method="POST", target=request.target, headers=headers)
        message = http.send(head) + http.send(h11.Data(request.body))
        message += http.send(h11.EndOfMessage())
        is_sent = False

        async def send() -> None:
            nonlocal is_sent
            with suppress(trio.BrokenResourceError):  # the reader finds out why
                await stream.send_all(message)
                is_sent = True

        # A server may refuse a request, and hang up, without reading it to its end.
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send)
                response = await _receive(stream, http)
                nursery.cancel_scope.cancel()
        except* h11.RemoteProtocolError:
            raise LinkError(f"{self._endpoint} hung up, or does not speak HTTP") from None
        except* trio.BrokenResourceError as errors:
            raise LinkError(
                f"lost the connection to {self._endpoint}: {describe(errors)}"
            ) from None
        is_over = http.our_state is http.their_state is h11.DONE
        if is_sent and is_over and http.trailing_data == (b"", False):
            http.start_next_cycle()
        return response


async def _receive(stream: trio.abc.Stream, http: h11.Connection) -> Response:
    head, body, room = None, bytearray(), MAX_RESPONSE_BYTES
    while True:
        event = http.next_event()
        if isinstance(event, h11.Response):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif event is h11.NEED_DATA and room > 0:
            data = await stream.receive_some(room)
            room -= len(data)
            http.receive_data(bytes(data))
        elif not isinstance(event, h11.InformationalResponse):
            break
    if head is None:
        raise h11.RemoteProtocolError("no final response")
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Response(head.status_code, headers, bytes(body))


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Client]:
    """Entered once the server is reached. Leaving it abandons the calls that are under way."""
    async with trio.open_nursery() as nursery:
        client = Client(endpoint, nursery)
        await nursery.start(client.dial)
        yield client
        nursery.cancel_scope.cancel()
