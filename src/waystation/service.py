"""Being a service: telling systemd how we are, and reloading or stopping when told to."""

import contextlib
import faulthandler
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Final, NoReturn, Protocol, TypeAlias

import apsw
import trio

from waystation.errors import LinkError, UserError

log = logging.getLogger(__name__)

_PINGS_PER_TIMEOUT: Final = 4
_STEPS_OF_PROGRESS: Final = 1_000_000  # of SQLite's virtual machine


class Daemon(Protocol):
    async def reload(self) -> object:
        """A fault in the config is a `UserError`, and changes nothing."""

    async def prove_progress(self) -> None:
        """Return once the store's thread has had a turn, whatever the state of disk and links."""


Serve: TypeAlias = Callable[[trio.TaskStatus[Daemon]], Awaitable[object]]


def run(serve: Serve) -> None:
    """Run `serve`, which reports its start through `task_status`, until SIGTERM or SIGINT."""
    faulthandler.enable()
    # What is loaded by now lives for ever, and batches are freed by reference count alone.
    gc.freeze()
    gc.set_threshold(50_000)
    trio.run(_until_signalled, serve, _Watchdog.if_wanted())


def feed_watchdog_from(store: apsw.Connection) -> None:
    """Indexing a large store on a slow card may outlast the time-out."""
    if watchdog := _Watchdog.if_wanted():
        store.set_progress_handler(watchdog.ping_if_due, _STEPS_OF_PROGRESS)


class _Watchdog:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._pinged_at = 0.0

    @classmethod
    def if_wanted(cls) -> "_Watchdog | None":
        timeout = int(os.environ.get("WATCHDOG_USEC", 0)) / 10**6
        is_ours = int(os.environ.get("WATCHDOG_PID", os.getpid())) == os.getpid()
        return cls(timeout / _PINGS_PER_TIMEOUT) if timeout and is_ours else None

    def ping_if_due(self) -> bool:
        """Returns False, which lets SQLite go on."""
        if (now := time.monotonic()) - self._pinged_at >= self._interval / 2:
            self._pinged_at = now
            _notify("WATCHDOG=1")
        return False

    async def run(self, daemon: Daemon) -> NoReturn:
        while True:
            await daemon.prove_progress()
            self.ping_if_due()
            await trio.sleep(self._interval)


async def _until_signalled(serve: Serve, watchdog: _Watchdog | None) -> None:
    async def start(task_status: trio.TaskStatus[Daemon]) -> None:
        await serve(task_status)

    ask_reload, reloads = trio.open_memory_channel[None](1)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            daemon = await nursery.start(start)
            _notify("READY=1")
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
            nursery.start_soon(_keep_reloading, daemon, reloads)
            if watchdog:
                nursery.start_soon(watchdog.run, daemon)
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                with contextlib.suppress(trio.WouldBlock):
                    ask_reload.send_nowait(None)
            _notify("STOPPING=1")
            nursery.cancel_scope.cancel()
    log.info("stopped")


async def _keep_reloading(daemon: Daemon, reloads: trio.MemoryReceiveChannel[None]) -> None:
    async for _ in reloads:
        try:
            await daemon.reload()
        except (UserError, LinkError) as error:
            for line in str(error).splitlines():
                log.error("not reloaded: %s", line)
        except Exception:  # as a plug-in's, which must not end the daemon
            log.exception("not reloaded")


def _notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError):
            _link().sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


@cache
def _link() -> socket.socket:
    """Kept open, as a flood of connections may leave no descriptor free."""
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
