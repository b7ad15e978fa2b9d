import os
from collections.abc import Sequence
from typing import cast

import click

from waystation import plugins, values
from waystation.cli.common import json_option
from waystation.cli.output import print_json, print_table
from waystation.config.table import Table, suggest
from waystation.errors import UserError
from waystation.model import PATHS, Path
from waystation.profile import Profile
from waystation.times import format_time


@click.command("decode")
@click.argument("profile_name", metavar="PROFILE")
@click.argument("frame")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="The LoRaWAN FPort.")
@click.option(
    "--path",
    type=click.Choice(PATHS),
    help="How the frame came. By default lorawan with --port, and otherwise serial.",
)
@json_option
def decode_command(
    profile_name: str, frame: str, port: int | None, path: str | None, as_json: bool
) -> None:
    """Try one frame on a profile, storing nothing.

    FRAME is hex, or the text itself for a text profile. The exit status is 1 if it is damaged.

    \b
    Examples:
      waystation decode opencollar 930e00e1456a809fb3f10067ce120500 --port 13
      waystation decode json '{"ts": 1782972040000, "temperature": 21.5}'
    """
    known = plugins.available("profiles")
    if profile_name not in known:
        raise UserError(f"There is no profile {profile_name!r}. {suggest(profile_name, known)}")
    profile: Profile = plugins.load("profiles", profile_name)(Table({}))
    try:
        payload = bytes.fromhex(frame)
    except ValueError:
        if profile.binary:
            raise UserError("The frame is not hex: write two digits for each byte.") from None
        payload = os.fsencode(frame)
    way = cast(Path, path or ("serial" if port is None else "lorawan"))
    decoded = profile.decode(payload, way, port)
    readings = [
        {
            "type": reading.type,
            "time": format_time(reading.true_time or reading.time),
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
