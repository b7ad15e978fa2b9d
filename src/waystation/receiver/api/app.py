"""The ASGI application: who may ask, how much at once, and how long an answer may wait."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

import msgspec
import trio
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from waystation.config.receiver import token_digest
from waystation.receiver.api import parameters
from waystation.receiver.api.answers import Page, Reader
from waystation.receiver.api.endpoints import DOCUMENT_PATH, ENDPOINTS, Endpoint, document
from waystation.receiver.api.problems import PROBLEMS, ApiError
from waystation.receiver.api.reading import LOOK_EVERY, Readers

MAX_REQUESTS: Final = 128
MAX_REQUESTS_PER_READER: Final = 32
# A search that has found nothing goes on for this long before it answers with an empty page.
SEARCH_TIME: Final = 1.0

_HEADERS: Final = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_HEADERS_BY_STATUS: Final = {
    401: {"www-authenticate": "Bearer"},
    405: {"allow": "GET, HEAD"},
    429: {"retry-after": "1"},
    503: {"retry-after": "5"},
}


class App:
    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._under_way = Counter[str]()
        self._document = msgspec.Raw(msgspec.json.encode(document()))
        routes = [Route(each.path, _Handler(readers, each)) for each in ENDPOINTS]
        self._router = Router(routes, redirect_slashes=False, default=_no_such_path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        only_reads = scope["method"] in ("GET", "HEAD")
        with ExitStack() as stack:
            try:
                if scope["path"] == DOCUMENT_PATH and only_reads:
                    await _json(self._document)(scope, receive, send)
                    return
                scope["digest"] = _digest(Request(scope))
                name = await self._readers.ask(scope["digest"], lambda reader: reader.grant.name)
                stack.enter_context(self._turn(name))
                stack.enter_context(scope["state"]["connection"].answering())
                if not only_reads:
                    raise ApiError(405, "This API only reads. Use GET.")
                await self._router(scope, receive, send)
            except ApiError as error:
                code, _ = PROBLEMS[error.status]
                problem = {"error": code, "message": str(error), "parameter": error.parameter}
                await _json(problem, error.status)(scope, receive, send)

    @contextmanager
    def _turn(self, reader: str) -> Iterator[None]:
        """Held until the answer is sent, which bounds the pages that wait for slow clients."""
        under_way = self._under_way
        if under_way[reader] >= MAX_REQUESTS_PER_READER or under_way.total() >= MAX_REQUESTS:
            raise ApiError(429, "Too many requests are under way. Wait for one to end.")
        under_way[reader] += 1
        try:
            yield
        finally:
            under_way[reader] -= 1


class _Handler:
    def __init__(self, readers: Readers, endpoint: Endpoint) -> None:
        self._readers = readers
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        pairs = request.query_params.multi_items()
        query = parameters.parse(self._endpoint.query, request.path_params, pairs)
        began = trio.current_time()
        patience = query.wait if isinstance(query, parameters.ChangesQuery) else 0
        answer, head = await self._ask(scope["digest"], query)
        while isinstance(answer, Page) and not answer.items and answer.next:
            if trio.current_time() - began >= max(patience, SEARCH_TIME * answer.more):
                break
            if not answer.more:
                with trio.move_on_at(began + patience):
                    if not await self._changes_before_hang_up(head, receive):
                        return
            answer, head = await self._ask(scope["digest"], replace(query, cursor=answer.next))
        await _json(answer)(scope, receive, send)

    async def _ask(self, digest: str, query: parameters.Query) -> tuple[object, int]:
        def job(reader: Reader) -> tuple[object, int]:
            return self._endpoint.answer(reader, query), reader.store.records.head()

        return await self._readers.ask(digest, job)

    async def _changes_before_hang_up(self, head: int, receive: Receive) -> bool:
        while True:
            with trio.move_on_after(LOOK_EVERY):
                while (await receive())["type"] != "http.disconnect":
                    pass
                return False
            if await self._readers.head() != head:
                return True


def _digest(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise ApiError(401, "A reader's token is needed. Send Authorization: Bearer TOKEN.")
    return token_digest(token.strip().encode("latin-1"))


async def _no_such_path(scope: Scope, receive: Receive, send: Send) -> None:
    raise ApiError(404, f"There is no such path. {DOCUMENT_PATH} lists them.")


def _json(body: object, status: int = 200) -> Response:
    headers = _HEADERS | _HEADERS_BY_STATUS.get(status, {})
    return Response(msgspec.json.encode(body), status, headers, "application/json")
