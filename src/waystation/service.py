"""Being a service: telling systemd how we are, and stopping when told to."""

import contextlib
import faulthandler
import gc
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import trio

log = logging.getLogger(__name__)

Serve: TypeAlias = Callable[..., Awaitable[object]]


def run(serve: Serve) -> None:
    """Run `serve`, which reports its start through `task_status`, until SIGTERM or SIGINT."""
    faulthandler.enable()
    # What is loaded by now lives for ever, and batches are freed by reference count alone.
    gc.freeze()
    gc.set_threshold(50_000)
    trio.run(_until_signalled, serve)


async def _until_signalled(serve: Serve) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(serve)
            _notify("READY=1")
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                log.warning("SIGHUP is ignored; restart to apply a changed config")
            _notify("STOPPING=1")
            nursery.cancel_scope.cancel()
    log.info("stopped")


def _notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, contextlib.suppress(OSError):
            link.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
