"""Posting to one of our own web hooks, for simulators."""

from collections.abc import Iterable
from typing import Final
from urllib.parse import urlencode

import trio

from waystation.errors import LinkError
from waystation.transports.webhook import Post, Webhook
from waystation.upstreams.http_client import Client, Request, connect

ANSWER_TIMEOUT: Final = 60.0
_CONNECTIONS: Final = 64


async def post_all(hook: Webhook, posts: Iterable[Post]) -> None:
    """Over several connections at once, as providers do. Each post must be answered with 200."""
    waiting = list(posts)[::-1]

    async def keep_posting(client: Client) -> None:
        while waiting:
            with trio.move_on_after(ANSWER_TIMEOUT) as patience:
                response = await client.post(_request(hook, waiting.pop())).response()
            if patience.cancelled_caught:
                raise LinkError(f"{hook.listen} does not answer")
            if response.status != 200:
                raise LinkError(f"{hook.listen} answered with HTTP {response.status}")

    async with connect(hook.listen.from_here()) as client, trio.open_nursery() as nursery:
        for _ in range(min(len(waiting), _CONNECTIONS)):
            nursery.start_soon(keep_posting, client)


def _request(hook: Webhook, post: Post) -> Request:
    query = post.query | ({"token": hook.token} if hook.token else {})
    return Request(f"/?{urlencode(query)}", {"Content-Type": post.content_type}, post.body)
