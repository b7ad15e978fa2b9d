"""Notices as web hooks, signed as Standard Webhooks."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from waystation.config import network
from waystation.config.table import Table
from waystation.derive.alarms.channels import Channel, Letter, Refusal, Send
from waystation.errors import LinkError, RefusedError
from waystation.times import SECOND
from waystation.upstreams import http_client, posting
from waystation.upstreams.http import read_signing_keys, sign
from waystation.upstreams.http_client import Client, Request


class Webhook(Channel):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._endpoint = posting.read_url(table)
        self._keys = read_signing_keys(table)
        self._headers = {"Content-Type": "application/json"}
        if table.text("token_file"):
            self._headers["Authorization"] = f"Bearer {network.read_token(table)}"

    @asynccontextmanager
    async def connect(self, now: Callable[[], int]) -> AsyncIterator[Send]:
        async with http_client.connect(self._endpoint) as client:
            yield partial(self._send, client, now)

    async def _send(self, client: Client, now: Callable[[], int], letter: Letter) -> Refusal | None:
        headers = self._headers | {"webhook-id": letter.id, "Idempotency-Key": letter.id}
        if self._keys:
            seconds = now() // SECOND
            headers["webhook-timestamp"] = str(seconds)
            headers["webhook-signature"] = sign(self._keys, letter.id, seconds, letter.body)
        call = client.post(Request(self._endpoint.resource, headers, letter.body))
        response = await call.response()
        said = f"{self._endpoint} answered with HTTP {response.status}"
        if response.status < 300:
            if posting.is_web_page(response):
                fix = "check the url, or look for a login page"
                return Refusal(RefusedError(f"{said}, but with a web page: {fix}"))
            return None
        if response.status in (*posting.BAD_CONTENT, posting.TOO_LARGE):
            return Refusal(LinkError(f"{said}: check what it expects"), is_of_content=True)
        return Refusal(posting.failure(response, said, posting.retry_after(response, None)))


build = Webhook
