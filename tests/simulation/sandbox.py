"""Puts threads, clocks, sockets, the disk's size and every source of chance under one seed."""

import errno
import itertools
import logging
import os
import random
import shutil
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from types import SimpleNamespace

import apsw
import pytest
import trio

from tests.simulation.machine import InjectedError, current, true_time
from waystation import clock, control, crew, gateway, plugins, supervisor, times
from waystation.retention import sweeping
from waystation.timekeeping import jobs

_AUTOMATIC_CHECKPOINT = 1000  # pages


@contextmanager
def sandbox(world):
    """Yields the `MonkeyPatch` that holds it all."""
    state = random.getstate()
    with pytest.MonkeyPatch.context() as patch:
        for install in (_seed, _virtual_time, _virtual_devices, _crashable_actors, _watch_log):
            install(patch, world)
        # So that a few records take several steps, between which the power can go.
        patch.setattr(jobs, "RECORDS_PER_STEP", 40)
        patch.setattr(sweeping, "ROWS_PER_STEP", 40)
        # apsw reports each error that a VFS raises after the first one of a call.
        patch.setattr(sys, "unraisablehook", lambda _: None)
        try:
            yield patch
        finally:
            random.setstate(state)
            logging.getLogger("waystation").setLevel(logging.NOTSET)


def _seed(patch, world):
    def prepare(connection):
        connection.create_scalar_function("randomblob", world.chance.randbytes, 1)
        connection.set_wal_hook(_checkpoint)

    random.seed(world.seed)
    patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    patch.setattr(trio._core._run, "_r", random.Random(world.seed))
    patch.setattr(apsw, "connection_hooks", [prepare])


def _checkpoint(connection, _, pages):
    """As SQLite's own, whose failure it ignores. apsw would raise that from a Python VFS."""
    if pages >= _AUTOMATIC_CHECKPOINT:
        with suppress(apsw.Error):
            connection.wal_checkpoint()
    return apsw.SQLITE_OK


def _virtual_time(patch, world):
    async def run_sync(job, *arguments, limiter=None, **_):
        async with limiter or nullcontext():
            await trio.lowlevel.checkpoint_if_cancelled()
            if not current.get().is_running:
                await trio.sleep_forever()
            try:
                return job(*arguments)
            finally:
                if world.chance.random() < 0.2:
                    with trio.CancelScope(shield=True):
                        await trio.sleep(world.chance.uniform(0, 0.1))

    def read_clocks():
        return current.get().now(), true_time() - current.get().boot.began

    looks = itertools.count()  # each takes a while, so that work with a deadline is split
    patch.setattr(trio.to_thread, "run_sync", run_sync)
    patch.setattr(time, "monotonic", lambda: world.clock.current_time() + next(looks) / 500)
    patch.setattr(times, "time", SimpleNamespace(time_ns=lambda: current.get().now() * 10**6))
    patch.setattr(clock, "_read_clocks", read_clocks)
    patch.setattr(clock, "_read_boot_id", lambda: current.get().boot.id)
    patch.setattr(clock, "kernel_is_synchronised", lambda: current.get().boot.has_ntp)


def _virtual_devices(patch, world):
    async def listen(port, **_):
        return [world.network.listen(current.get(), port)]

    async def serve_commands(_, answer, health):
        current.get().answer = answer
        await trio.sleep_forever()

    def disk_usage(_):
        disk = current.get().disk
        return SimpleNamespace(total=disk.capacity, free=disk.free)

    def allocate(descriptor, offset, size, really=os.posix_fallocate):
        if offset + size - os.fstat(descriptor).st_size > current.get().disk.free:
            raise OSError(errno.ENOSPC, "the disk is full")
        really(descriptor, offset, size)

    patch.setattr(trio, "open_tcp_listeners", listen)
    patch.setattr(
        trio, "open_tcp_stream", lambda _, port, **__: world.network.connect(current.get(), port)
    )
    patch.setattr(control, "serve", serve_commands)
    patch.setattr(shutil, "disk_usage", disk_usage)
    patch.setattr(os, "posix_fallocate", allocate)
    radio = SimpleNamespace(load=lambda: lambda *_: world.radio)
    patch.setitem(plugins.available("sources"), "radio", radio)


def _crashable_actors(patch, world):
    async def crash_on(event):
        await event.wait()
        raise InjectedError

    async def run_until_crashed(run, health):
        machine, event = current.get(), trio.Event()
        machine.actors.append(event)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(crash_on, event)
                await run(health)
                nursery.cancel_scope.cancel()
        except Exception as error:
            machine.note_failure(error)
            raise
        finally:
            machine.actors.remove(event)

    async def supervise(run, *others):
        await supervisor.supervise(partial(run_until_crashed, run), *others)

    for module in (crew, gateway):
        patch.setattr(module, "supervise", supervise)


def _watch_log(patch, world):
    handler, log = logging.Handler(), logging.getLogger("waystation")
    handler.emit = world.note_log
    patch.setattr(log, "handlers", [handler])
    patch.setattr(log, "propagate", False)
    log.setLevel(logging.INFO)
