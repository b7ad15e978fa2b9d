"""Alarms: the rules that raise them, and the channels that are told."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, Final

import trio

from waystation.config.files import ConfigFile
from waystation.config.policies import Policy, read_selection
from waystation.config.table import ConfigError, Table, suggest
from waystation.derive.alarms.channels import Channel
from waystation.derive.alarms.history import close_orphans
from waystation.derive.alarms.limits import Geofence, Threshold
from waystation.derive.alarms.notifier import Notifier
from waystation.derive.alarms.outgoing import Origin, Outgoing
from waystation.derive.alarms.rule import Rule, Terms, Uptime
from waystation.derive.alarms.silences import Dark, Stale
from waystation.model import Device, digest
from waystation.store.base import Store
from waystation.store.worker import Worker
from waystation.supervisor import Actor
from waystation.times import DAY, MINUTE, SECOND

__all__ = ["Alarms", "close_orphans", "read"]

DEFAULT_TTL: Final = 5 * MINUTE
_RULES: Final[dict[str, Callable[[Terms, Table], Rule[Any]]]] = {
    "threshold": Threshold,
    "geofence": Geofence,
    "dark": Dark,
    "stale": Stale,
}
_CHANNELS: Final = ("mqtt", "http", "command")  # each is a module, loaded only if it is used
_CACHED_DEVICES: Final = 8192


class Alarms:
    def __init__(
        self,
        rules: Sequence[Rule[Any]],
        channels: dict[str, Channel | None],
        origin: Origin,
        uptime: Uptime,
        policy: Callable[[Device], Policy],
        channel_signatures: dict[str, bytes],
    ) -> None:
        """A channel is None if the config was read without its links."""
        self.rules, self.channels, self.origin, self.uptime = rules, channels, origin, uptime
        self.channel_signatures = channel_signatures
        self.signature = digest(sorted(rule.signature for rule in rules)) or 1
        self.folds: Callable[[Device], Sequence[Rule[Any]]] = lru_cache(_CACHED_DEVICES)(
            lambda device: [r for r in rules if r.covers(device) and policy(device).retired is None]
        )

    def notifiers(
        self,
        store: Store,
        worker: Worker,
        now: Callable[[], int],
        worked: Callable[[], trio.Event],
        announce: Callable[[], None],
    ) -> dict[str, Actor]:
        """`worked` gives an event that is set after the next commit that may queue a notice.

        `announce` is called after commits of their own, which may mark an alarm as unheard.
        """
        self.uptime.began = time.monotonic()
        return {
            f"notify.{name}": Notifier(
                channel, Outgoing(store, name, self.origin), worker, now, worked, announce
            ).run
            for name, channel in self.channels.items()
            if channel is not None
        }


def read(file: ConfigFile, policy: Callable[[Device], Policy], links: bool) -> Alarms | None:
    channels: dict[str, Channel | None] = {}
    signatures = {}
    for name, table in file.tables("notify"):
        channels[name] = None
        with file.section(table if links else None):
            kind = _read_type(table, _CHANNELS)
            if links:
                channels[name] = import_module(f"{__name__}.channels.{kind}").build(table)
                signatures[f"notify.{name}"] = table.signature()
    rules, uptime = [], Uptime()
    for name, table in file.tables("alarms"):
        with file.section(table):
            make = _RULES[_read_type(table, _RULES)]
            ttl = table.duration("ttl", SECOND, 30 * DAY) or DEFAULT_TTL
            terms = Terms(name, read_selection(table), ttl, _read_notify(table, channels), uptime)
            rules.append(make(terms, table))
    if not (rules or channels):
        return None
    return Alarms(rules, channels, _read_origin(file), uptime, policy, signatures)


def _read_type(table: Table, known: Collection[str]) -> str:
    if (kind := table.choice("type", known)) is None:
        raise table.missing("type", " or ".join(f'"{each}"' for each in known))
    return kind


def _read_notify(table: Table, channels: Collection[str]) -> tuple[str, ...]:
    names = table.array("notify", str, '["rangers"]')
    for name in names or ():
        if name not in channels:
            raise table.fault("notify", f"there is no [notify.{name}]", suggest(name, channels))
    return tuple(dict.fromkeys(channels if names is None else names))


def _read_origin(file: ConfigFile) -> Origin:
    with suppress(ConfigError):  # the gateway's own reading reports it
        if not file.is_receiver:
            table = file.root.table("gateway")
            return Origin(table.text("id"), table.text("site") or table.text("id"))
    return Origin(None, None)
