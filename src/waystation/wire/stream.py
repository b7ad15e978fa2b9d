"""The stream that trio-websocket is given."""

import trio

from waystation.errors import LinkError, describe


class WatchedStream(trio.abc.Stream):
    """Raises `LinkError` at the end of the stream until the WebSocket is open.

    trio-websocket would go on waiting for the handshake of a peer that has hung up.
    """

    def __init__(self, stream: trio.abc.Stream, peer: str) -> None:
        self.is_open = False
        self._stream = stream
        self._peer = peer

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self.is_open:
            return await self._stream.receive_some(max_bytes)
        try:
            data = await self._stream.receive_some(max_bytes)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise LinkError(f"the handshake with {self._peer} failed: {describe(error)}") from None
        if not data:
            raise LinkError(f"{self._peer} hung up during the handshake; do both sides use TLS?")
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()
