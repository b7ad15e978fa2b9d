"""A relay on loopback that is as slow, as far away and as unsteady as a poor satellite link."""

import math
import threading
from contextlib import suppress

import trio

from tests.support.broker import free_port

RATE = 64_000 / 8  # bytes a second, each way, shared by all connections
ROUND_TRIP = 0.6
CUT_EVERY = 60
_SEGMENT = 1400


class SlowLink:
    """Its queue has no limit, which is the worst case for a live reading."""

    def __init__(self, target):
        self.port = free_port()
        self.carried = 0  # bytes that have reached the server
        self._target = target
        self._free_at = {True: 0, False: 0}
        self._ready = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._serve,), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._token.run_sync_soon(self._nursery.cancel_scope.cancel)
        self._thread.join()

    async def _serve(self):
        self._began, self._token = trio.current_time(), trio.lowlevel.current_trio_token()
        listeners = await trio.open_tcp_listeners(self.port, host="127.0.0.1")
        async with trio.open_nursery() as self._nursery:
            await self._nursery.start(trio.serve_listeners, self._relay, listeners)
            self._ready.set()

    async def _relay(self, client):
        left = CUT_EVERY - (trio.current_time() - self._began) % CUT_EVERY
        with trio.move_on_after(left) as cut:
            await trio.sleep(ROUND_TRIP)  # TCP's handshake
            server = await trio.open_tcp_stream("127.0.0.1", self._target)
            async with server, trio.open_nursery() as nursery:
                for ends in (client, server, True), (server, client, False):
                    nursery.start_soon(self._carry, *ends, nursery.cancel_scope)
        if cut.cancelled_caught:
            self._free_at = {True: 0, False: 0}

    async def _carry(self, source, sink, is_uplink, connection):
        put, queue = trio.open_memory_channel(math.inf)

        async def read():
            with put, suppress(trio.BrokenResourceError):
                while data := await source.receive_some(_SEGMENT):
                    start = max(self._free_at[is_uplink], trio.current_time())
                    self._free_at[is_uplink] = start + len(data) / RATE
                    put.send_nowait((self._free_at[is_uplink] + ROUND_TRIP / 2, data))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read)
            with suppress(trio.BrokenResourceError):
                async for due, data in queue:
                    await trio.sleep_until(due)
                    await sink.send_all(data)
                    self.carried += len(data) * is_uplink
            connection.cancel()
