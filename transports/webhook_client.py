"""Posting to one of our own web hooks, for simulators."""

from collections.abc import Iterable
from typing import Final
from urllib.parse import urlencode

import h11
import trio

from waystation import dialling
from waystation.errors import LinkError
from waystation.transports.webhook import Post, Webhook

ANSWER_TIMEOUT: Final = 60.0
_CONNECTIONS: Final = 64


async def post_all(hook: Webhook, posts: Iterable[Post]) -> None:
    """Over several connections at once, as providers do. Each post must be answered with 200."""
    waiting = list(posts)[::-1]

    async def keep_posting() -> None:
        async with dialling.connect(hook.listen.from_here()) as stream:
            http = h11.Connection(h11.CLIENT)
            while waiting:
                with trio.move_on_after(ANSWER_TIMEOUT) as patience:
                    await _post(http, stream, hook, waiting.pop())
                if patience.cancelled_caught:
                    raise LinkError(f"{hook.listen} does not answer")

    async with trio.open_nursery() as nursery:
        for _ in range(min(len(waiting), _CONNECTIONS)):
            nursery.start_soon(keep_posting)


async def _post(http: h11.Connection, stream: trio.abc.Stream, hook: Webhook, post: Post) -> None:
    query = post.query | ({"token": hook.token} if hook.token else {})
    headers = [
        ("Host", str(hook.listen)),
        ("Content-Type", post.content_type),
        ("Content-Length", str(len(post.body))),
    ]
    request = h11.Request(method="POST", target=f"/?{urlencode(query)}", headers=headers)
    head, body = http.send(request), http.send(h11.Data(post.body))
    await stream.send_all(head + body + http.send(h11.EndOfMessage()))
    try:
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(bytes(await stream.receive_some()))
            elif isinstance(event, h11.Response) and event.status_code != 200:
                raise LinkError(f"{hook.listen} answered with HTTP {event.status_code}")
        http.start_next_cycle()
    except h11.ProtocolError:
        raise LinkError(f"{hook.listen} hung up, or does not speak HTTP") from None
