"""The link of every upstream that posts pages over HTTP. Each brings only its `Api`."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from gzip import compress
from typing import Final
from urllib.parse import quote

import trio
from msgspec import Struct
from msgspec.structs import replace

from waystation.clock import Stamp
from waystation.config import network
from waystation.config.network import Endpoint
from waystation.config.table import Table
from waystation.errors import BusyError, LinkError, RefusedError
from waystation.times import MINUTE, SECOND, format_duration
from waystation.upstreams import http_client
from waystation.upstreams.http_client import Call, Client, Request, Response
from waystation.upstreams.interface import Answer, Link, Page, Sender, Traits

# One page travels while the answer to the other does.
WINDOW: Final = 2
TOO_LARGE: Final = 413
BAD_CONTENT: Final = (400, 422)
_UNAUTHORISED: Final = (401, 403)
_SIGNATURE_TOLERANCE: Final = 5 * MINUTE
_PASSING: Final = (408, 409, 425, 429)
_FIXES: Final = {
    401: "check the credentials",
    403: "check what the credentials may do",
    410: "it wants no more",
    415: "check the format and gzip",
}


class Api:
    """What one kind of server takes, and how it answers."""

    max_records = Link.max_records
    # Whether it takes an empty page. If it refuses even that, no record is to blame.
    takes_empty = False
    signs_time = False  # so that the server refuses us if our clock is wrong

    def request(self, page: Page, sender: Sender) -> Request:
        raise NotImplementedError

    def doubt(self, response: Response, page: Page) -> str | None:
        """Why a 2xx does not show that the page arrived, as a captive portal's does not."""
        raise NotImplementedError

    def rejection(self, response: Response) -> str | None:
        """What a 400 or 422 says of the records, without quoting it. None if they are not meant."""
        raise NotImplementedError

    def fix(self, response: Response) -> str | None:
        """What the operator must do about a failure, where this server's meaning is its own."""
        return None


class PostingLink(Link):
    def __init__(self, client: Client, api: Api, sender: Sender, address: str) -> None:
        self.max_records = api.max_records
        self._client = client
        self._api = api
        self._sender = sender
        self._address = address
        self._unanswered: deque[tuple[Page, Call]] = deque()
        self._sent = trio.Event()
        self._answered = trio.Event()

    async def send(self, page: Page) -> None:
        if self._unanswered:  # a server that will refuse us is to cost one page, not two
            await self._answered.wait()
        self._unanswered.append((page, self._post(page)))
        self._sent.set()

    async def answer(self) -> Answer:
        while not self._unanswered:
            self._sent = trio.Event()
            await self._sent.wait()
        page, call = self._unanswered[0]
        response = await call.response()
        answer = self._judge(response, page)
        is_in_doubt = len(page.records) == 1 or not self._answered.is_set()
        if response.status in BAD_CONTENT and self._api.takes_empty and is_in_doubt:
            await self.try_empty_page()
        if response.status == TOO_LARGE:
            self.max_records = max(len(page.records) // 2, 1)
        else:
            self.max_records = min(self.max_records + 1, self._api.max_records)
        self._unanswered.popleft()
        self._answered.set()
        return answer

    def _post(self, page: Page) -> Call:
        return self._client.post(self._api.request(page, self._sender))

    async def try_empty_page(self) -> None:
        page = Page([], {})
        response = await self._post(page).response()
        if self._judge(response, page).rejection and self._api.takes_empty:
            raise RefusedError(
                f"{self._address} answered with HTTP {response.status} even to an empty batch: "
                "check the url, the secrets, the format, gzip and our clock"
            )

    def _judge(self, response: Response, page: Page) -> Answer:
        status = response.status
        said = f"{self._address} answered with HTTP {status}"
        if status < 300:
            if doubt := self._api.doubt(response, page):
                raise RefusedError(f"{said}, but {doubt}")
            return Answer(clock_lag=self._clock_lag(response) if page.test else None)
        if self._api.signs_time and (
            status in _UNAUTHORISED or (status in BAD_CONTENT and not page.records)
        ):
            lag = abs(self._clock_lag(response) or 0)
            if lag > _SIGNATURE_TOLERANCE:
                fault = f"our clock is {format_duration(lag // MINUTE * MINUTE)} off its own"
                raise RefusedError(f"{said}, and {fault}: see waystation clock", "clock")
        if fix := self._api.fix(response):
            raise RefusedError(f"{said}: {fix}")
        if status in BAD_CONTENT and (reason := self._api.rejection(response)):
            return Answer(rejection=f"HTTP {status}: {reason}")
        seconds = retry_after(response, self._sender.keeper.clock.stamp())
        if status == TOO_LARGE and not seconds:
            return Answer(rejection=f"HTTP {status}: too large")
        raise failure(response, said, seconds)

    def _clock_lag(self, response: Response) -> int | None:
        theirs = _parse_date(response.headers.get("date", ""))
        return None if theirs is None else theirs * SECOND - self._sender.keeper.clock.stamp().at


class PostingUpstream(Struct):
    endpoint: Endpoint
    api: Api
    traits: Traits

    @property
    def address(self) -> str:
        return str(self.endpoint)  # without the path, which can be a secret

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[PostingLink]:
        async with http_client.connect(self.endpoint) as client:
            yield PostingLink(client, self.api, sender, self.address)

    async def knock(self, sender: Sender) -> None:
        async with self.connect(sender) as link:
            await link.try_empty_page()


def read_url(table: Table) -> Endpoint:
    endpoint = network.read_url(table, plain={"http": 80}, secure={"https": 443})
    network.refuse_plaintext(table, "url", endpoint, "credentials and records", "Use https://.")
    return replace(endpoint, resource=quote(endpoint.resource, safe="/%:@!$&'()*+,;="))


def gzipped(request: Request) -> Request:
    body = compress(request.body, compresslevel=6, mtime=0)
    return Request(request.target, {**request.headers, "Content-Encoding": "gzip"}, body)


def failure(response: Response, said: str, asked_seconds: float) -> LinkError:
    """What an answer other than 2xx means for the next attempt."""
    status = response.status
    if status >= 500 or status == TOO_LARGE or status in _PASSING:
        if asked_seconds:
            return BusyError(f"{said}, and asks us to wait", asked_seconds)
        return LinkError(said)
    if status < 400:
        return RefusedError(f"{said}, a redirect: give the final url, or look for a login page")
    fix = _FIXES.get(status, "check the url")
    return RefusedError(f"{said}: {fix}", "credentials" if status in _UNAUTHORISED else None)


def is_web_page(response: Response) -> bool:
    # The type alone proves nothing: many frameworks call a plain "ok" HTML.
    is_markup = response.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    return is_markup and "html" in response.headers.get("content-type", "html").lower()


def retry_after(response: Response, now: Stamp | None) -> float:
    """The seconds that it asks us to wait, if any. A date is read by the server's own clock."""
    text = response.headers.get("retry-after", "")
    if text.isdecimal():
        return float(text)
    until, since = _parse_date(text), _parse_date(response.headers.get("date", ""))
    if since is None and now and now.span.trusted:
        since = now.at // SECOND
    return 0 if until is None or since is None else max(until - since, 0)


def _parse_date(text: str) -> int | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
    return None
