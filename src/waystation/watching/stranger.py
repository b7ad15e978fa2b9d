"""A simulated collar that the config does not know."""

import time
from itertools import count
from typing import Final

from waystation import control, identity, plugins
from waystation.config.gateway import GatewayConfig
from waystation.config.table import Table, suggest
from waystation.errors import UserError
from waystation.playing import play
from waystation.transport import DeviceInfo

FRAMES: Final = 3
# The others read only devices that the config names.
_HEAR_STRANGERS: Final = ("chirpstack", "tts", "directip", "rock7", "cloudloop", "mqtt")
_PATIENCE: Final = 15.0


def choose_source(config: GatewayConfig, wanted: str | None) -> str:
    able = [name for name, kind in config.source_types.items() if kind in _HEAR_STRANGERS]
    if not able:
        raise UserError(
            f"A simulated stranger needs a source of type {', '.join(_HEAR_STRANGERS)}. "
            "For a config that has one, use: waystation init --trial"
        )
    if wanted is not None and wanted not in able:
        raise UserError(f"No stranger can be played to {wanted!r}. {suggest(wanted, able)}")
    return wanted or able[0]


def play_stranger(config: GatewayConfig, source: str) -> tuple[str, ...]:
    """Returns the senders that it may be heard as."""
    _wait_until_up(config, source)
    known = {sender for device in config.devices.values() for sender in device.senders}
    collar = next(each for each in map(_collar, count(1)) if known.isdisjoint(each.senders))
    play(config, source, collar, FRAMES, 0, None)
    return collar.senders


def _collar(number: int) -> DeviceInfo:
    name = f"simulated-{number}"
    ids = {"dev_eui": f"00000000feed{number:04}", "imei": f"00000000000{number:04}"}
    hardware = {kind: f"{kind}:{digits}" for kind, digits in ids.items()}
    profile = plugins.load("profiles", "opencollar")(Table({}))
    return DeviceInfo(name, profile, hardware, (identity.named(name),), None, Table({}))


def _wait_until_up(config: GatewayConfig, source: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        live = control.live_status(config.store_path)
        status = live.actors.get(f"sources.{source}") if live else None
        if status and status.state == "up":
            return
        if time.monotonic() > deadline:
            why = status.detail if status else "the gateway lacks it; run waystation reload"
            raise UserError(f"The source {source} is not up: {why}.")
        time.sleep(0.1)
