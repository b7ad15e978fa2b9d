"""The ASGI application: which request may have what."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Final, TypeAlias
from urllib.parse import parse_qsl

import trio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.types import Receive, Scope, Send

from waystation import times
from waystation.store.base import Store
from waystation.supervisor import ActorStatus, Roster
from waystation.views.devices import Config, present
from waystation.web import access, health
from waystation.web.asking import Question
from waystation.web.reading import Reader
from waystation.web.service import Web

Actors: TypeAlias = Mapping[str, ActorStatus]

MAX_FORM_BYTES: Final = 16 * 1024
_HEADERS: Final = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with none at all, our forms would hide their origin
    "x-content-type-options": "nosniff",
}
_STATIC: Final = {
    "/page.css": "text/css",
    "/live.js": "text/javascript",
    "/icon.svg": "image/svg+xml",
}
_NEEDS_PASSWORD: Final = "Set password_file in [web], then run: waystation reload"


class App:
    """Pages and metrics each import their libraries on a reader's thread, when first asked for."""

    def __init__(self, web: Web, config: Callable[[], Config], roster: Roster) -> None:
        self._roster = roster
        # Each has its own, so that no page delays a scrape or the health check.
        self._pages, self._scrapes = Reader(config), Reader(config)
        self._probe = health.Probe(Reader(config))
        self._drawing = trio.CapacityLimiter(1)
        self._password = access.Secret(web.password) if web.password else None
        self._token = access.Secret(web.token) if web.token else None
        salt = f"{config().path} {web.listen.port}"
        self._sessions = access.Sessions(web.password, salt) if web.password else None
        self._cookie = f"waystation-{web.listen.port}"  # browsers share cookies between ports
        folder = files(__package__) / "static"
        self._static = {path: (folder / path[1:]).read_bytes() for path in _STATIC}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        request = Request(scope, receive)
        try:
            response = await self._answer(request)
        except ClientDisconnect:
            return
        except HTTPException as error:
            response = PlainTextResponse(f"{error.detail}\n", error.status_code, error.headers)
            if "text/html" in request.headers.get("accept", ""):
                page = await self._draw("problem", message=error.detail)
                response = HTMLResponse(page, error.status_code, error.headers)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        if request.method == "POST" and self._password:
            return (
                await self._log_out(request) if path == "/logout" else await self._log_in(request)
            )
        if request.method not in ("GET", "HEAD"):
            raise HTTPException(405, "This page only reads.", {"allow": "GET, HEAD"})
        if path in _STATIC:
            return Response(self._static[path], media_type=_STATIC[path])
        if path == "/health":
            return await self._health(request)
        if path == "/metrics":
            return await self._metrics(request)
        if self._password and not self._is_let_in(request):
            return await self._ask_for_password(401)
        if not self._is_let_in(request):
            raise HTTPException(403, f"Without a login, only localhost may look. {_NEEDS_PASSWORD}")
        return await self._page(request)

    def _is_let_in(self, request: Request) -> bool:
        if self._sessions is None:
            return access.is_from_here(request.headers)
        return self._sessions.is_valid(request.cookies.get(self._cookie, ""), times.now())

    def _is_scraper(self, request: Request) -> bool:
        scheme, _, offer = request.headers.get("authorization", "").partition(" ")
        if self._token is None or scheme.lower() != "bearer":
            return False
        return self._token.matches(offer, _address(request), trio.current_time())

    def _actors(self) -> Actors:
        return {name: each.status for name, each in self._roster.items()}

    def _guard(self, config: Config, store: Store) -> None:
        if self._password is None and access.has_limited_readers(config, store):
            fault = "Some readers here are limited to some devices, and this page shows all."
            raise HTTPException(403, f"{fault} {_NEEDS_PASSWORD}")

    async def _page(self, request: Request) -> Response:
        actors, has_login = self._actors(), self._password is not None

        def draw(config: Config, store: Store) -> str:
            from waystation.web import pages

            self._guard(config, store)
            surveys, now = self._pages.surveys, present(config, store)
            asked = Question(request.query_params, config, store, actors, surveys, now)
            return pages.draw(request.scope["path"], asked, has_login=has_login)

        with request.state.connection.answering():
            return HTMLResponse(await self._pages.run(draw))

    async def _metrics(self, request: Request) -> Response:
        wait = self._token and self._token.wait(_address(request), trio.current_time())
        actors, is_scraper = self._actors(), self._is_scraper(request)
        if not (is_scraper or self._is_let_in(request)):
            if wait:  # even the right token was not looked at
                fault = f"Too many wrong tokens have been tried. Wait {wait} s."
                raise HTTPException(429, fault, {"retry-after": str(wait)})
            fix = "Send Authorization: Bearer TOKEN, with the token in web.token_file."
            raise HTTPException(401, fix, {"www-authenticate": "Bearer"})

        def measure(config: Config, store: Store) -> Response:
            from waystation.web import metrics

            if not is_scraper:
                self._guard(config, store)
            text = metrics.scrape(config, store, actors, self._scrapes.surveys)
            return Response(text, media_type=metrics.MEDIA_TYPE)

        with request.state.connection.answering():
            return await self._scrapes.run(measure)

    async def _health(self, request: Request) -> Response:
        faults = health.faults_of(self._actors()) or await self._probe.faults()
        if not faults:
            return JSONResponse({"healthy": True})
        body = {"healthy": False, "reason": "; ".join(faults)}
        if self._is_scraper(request) or self._is_let_in(request):
            body["detail"] = "; ".join(faults.values())
        return JSONResponse(body, 503)

    async def _log_in(self, request: Request) -> Response:
        """The form is shown in place of the page that was asked for, and posts to its address."""
        assert self._password and self._sessions
        offer = (await _form(request)).get("password", "")
        address, now = _address(request), trio.current_time()
        if wait := self._password.wait(address, now):
            return await self._ask_for_password(429, f"Too many wrong tries. Wait {wait} s.")
        if not self._password.matches(offer, address, now):
            return await self._ask_for_password(401, "That is not the password.")
        query = request.scope["query_string"].decode("latin-1")
        page = request.scope["path"].rpartition("/")[2]
        response = RedirectResponse(f"./{page}{'?' if query else ''}{query}", 303)
        is_secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        session, age = self._sessions.begin(times.now()), access.SESSION_LENGTH // times.SECOND
        response.set_cookie(self._cookie, session, age, secure=is_secure, httponly=True)
        return response

    async def _log_out(self, request: Request) -> Response:
        await _form(request)
        response = RedirectResponse("./", 303)
        response.delete_cookie(self._cookie)
        return response

    async def _ask_for_password(self, status: int, message: str = "") -> Response:
        return HTMLResponse(await self._draw("login", message=message), status)

    async def _draw(self, template: str, message: str) -> str:
        def draw() -> str:
            from waystation.web import rendering

            return rendering.render(template, message=message)

        return await trio.to_thread.run_sync(draw, limiter=self._drawing, abandon_on_cancel=True)


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


async def _form(request: Request) -> dict[str, str]:
    if not access.is_our_form(request.headers):
        raise HTTPException(403, "That form came from another site. Open this page itself.")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise HTTPException(413, "That is too long for a password.")
    return dict(parse_qsl(body.decode(errors="replace")))
