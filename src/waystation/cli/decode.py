import os
from collections.abc import Sequence
from typing import cast

import click

from waystation import values
from waystation.cli.common import json_option
from waystation.cli.output import print_json, print_table
from waystation.config.files import parse_toml
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.errors import UserError
from waystation.model import PATHS, Path
from waystation.profile import Frame, Reading
from waystation.times import EARLIEST, LATEST, format_time, now


def _port(text: str) -> int:
    try:
        return int(text, 16 if text.lower().startswith("0x") else 10)
    except ValueError:
        raise ValueError("write a number, such as 13 or 0x1fcd2") from None


def _time(reading: Reading) -> str | None:
    time = reading.true_time or reading.time
    return format_time(time) if time is not None and EARLIEST <= time <= LATEST else None


@click.command("decode")
@click.argument("profile_name", metavar="PROFILE")
@click.argument("frame")
@click.option("--port", type=_port, metavar="N", help="The LoRaWAN FPort, or the port of BLE data.")
@click.option(
    "--path",
    type=click.Choice(PATHS),
    help="How the frame came. By default lorawan with --port, and otherwise serial.",
)
@click.option("--set", "settings", multiple=True, metavar="SETTING", help="An option, in TOML.")
@json_option
def decode_command(
    profile_name: str,
    frame: str,
    port: int | None,
    path: str | None,
    settings: list[str],
    as_json: bool,
) -> None:
    """Try one frame on a profile, storing nothing.

    PROFILE is a name or a file. FRAME is hex, or the text itself for a text profile. The exit
    status is 1 if the frame is damaged.

    \b
    Examples:
      waystation decode opencollar 930e00e1456a809fb3f10067ce120500 --port 13
      waystation decode json '{"ts": 1782972040000, "temperature": 21.5}'
    """
    try:
        options = parse_toml("\n".join(settings)) | {"profile": profile_name}
    except ValueError:
        raise UserError("""Write an option as in a config: --set 'ts_unit = "s"'""") from None
    table = Table(options)
    profile = read_profile(table, None)
    assert profile is not None
    table.finish()
    try:
        payload = bytes.fromhex(frame)
    except ValueError:
        if profile.binary:
            raise UserError("The frame is not hex: write two digits for each byte.") from None
        payload = os.fsencode(frame)
    way = cast(Path, path or ("serial" if port is None else "lorawan"))
    decoded = profile.decode(Frame(payload, way, port, now()))
    readings = [
        {
            "type": reading.type,
            "time": _time(reading),
            "values": values.sift(reading.values, decoded.problems),
        }
        | ({"bad_ts": reading.bad_time} if reading.bad_time else {})
        for reading in decoded.readings
    ]
    remarks: dict[str, Sequence[object]] = {
        "facts": decoded.facts,
        "notes": decoded.notes,
        "problems": decoded.problems,
    }
    if as_json:
        print_json([{"readings": readings} | remarks])
    else:
        rows = [
            (each["type"], each.get("bad_ts", each["time"]), each["values"]) for each in readings
        ]
        print_table(("type", "time", "values"), rows, "Readings")
        for title, items in remarks.items():
            print_table(None, [(item,) for item in items], title.capitalize())
    if decoded.problems:
        raise SystemExit(1)
