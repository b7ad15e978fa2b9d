"""The configs that `init` and `install` write. A # with no space after it hides an example."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from waystation.config.spelling import spell_table

TOKEN_FILE: Final = "hq.token"
RECEIVER_LISTEN: Final = "127.0.0.1:8750"
GATEWAY_WEB: Final = "127.0.0.1:8780"
RECEIVER_WEB: Final = "127.0.0.1:8781"

_BROKER: Final = "mqtt://127.0.0.1:1883"
_PORT: Final = "/dev/serial/by-id/usb-example"
# By type: its name, what it hears, and its keys.
SOURCES: Final[Mapping[str, tuple[str, str, Mapping[str, str]]]] = {
    "mqtt": ("sensors", "Devices that publish to devices/NAME/telemetry", {"url": _BROKER}),
    "chirpstack": ("lora", 'LoRaWAN. Other types are "tts" and "semtech-udp".', {"url": _BROKER}),
    "ble": ("radio", "Bluetooth beacons, and the logs of collars", {}),
    "directip": (
        "iridium",
        'Satellite. Other types are "rock7", "cloudloop" and "iridium-modem".',
        {"listen": "127.0.0.1:10800"},
    ),
    "folder": ("stick", "Log files, in a folder for each device", {"path": "/media/usb"}),
    "serial": (
        "mast",
        'A serial port. Other types are "modbus" and "sdi12".',
        {"port": _PORT, "device": "mast-weather"},
    ),
}


def gateway_text(
    gateway_id: str,
    data_dir: str | Path,
    *,
    site: str | None = None,
    sources: Mapping[str, Mapping[str, str | None]] | None = None,
    upstream: Mapping[str, object] | None = None,
    web: str = GATEWAY_WEB,
    trust_clock: bool = False,
) -> str:
    """`sources` are those to switch on, by type, with any keys that differ from the example."""
    head = {"id": gateway_id, "site": site, "data_dir": str(data_dir)}
    blocks = [
        "# Remove the # from an example to use it. Then: waystation check, waystation reload\n",
        spell_table(("gateway",), head),
    ]
    if trust_clock:
        clock = spell_table(("clock",), {"trust": "system"})
        blocks.append(f"# Remove this where the clock may be wrong at boot.\n{clock}")
    blocks.append(_web(web))
    hq = {"type": "waystation", "url": "wss://hq.example:8750", "token_file": TOKEN_FILE}
    table = spell_table(("upstreams", "hq"), {**hq, **(upstream or {})})
    blocks.append(_example("Where records go. Until one is set, they are kept.", table, upstream))
    for kind, (name, purpose, keys) in SOURCES.items():
        chosen = (sources or {}).get(kind)
        table = spell_table(("sources", name), {"type": kind, **keys, **(chosen or {})})
        if "device" in keys:
            table += spell_table(("devices", keys["device"]), {"profile": "json"})
        blocks.append(_example(purpose, table, chosen))
    blocks.append("# `waystation scan` finds devices, and `waystation devices add` names them.\n")
    return "\n".join(blocks)


def receiver_text(
    database: str | Path,
    *,
    listen: str = RECEIVER_LISTEN,
    gateway_id: str | None = None,
    web: str = RECEIVER_WEB,
    security: Mapping[str, object] | None = None,
) -> str:
    head = {"listen": listen, "database": str(database), **(security or {})}
    grant = spell_table(("gateways", gateway_id or "ridge-1"), {"token_file": TOKEN_FILE})
    blocks = [
        "# After a change: waystation check -c FILE, waystation reload -c FILE\n",
        "# Beyond loopback, add cert_file and key_file. The database may be a postgresql:// URL.\n"
        + spell_table(("receiver",), head),
        _web(web),
        _example("A gateway's token. `waystation token` makes them too.", grant, gateway_id),
    ]
    return "\n".join(blocks)


def _web(listen: str) -> str:
    return f"# The status page and metrics\n{spell_table(('web',), {'listen': listen})}"


def _example(purpose: str, table: str, chosen: object) -> str:
    mark = "#" if chosen is None else ""
    return f"# {purpose}\n" + "".join(f"{mark}{line}\n" for line in table.split("\n")[:-1])
