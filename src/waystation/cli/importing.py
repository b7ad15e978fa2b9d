from pathlib import Path
from typing import BinaryIO

import click

from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import cell, print_fields, print_json, print_table, show_progress
from waystation.errors import UserError, describe
from waystation.importing import import_log
from waystation.intake.batches import Tally


@click.command("import")
@config_option()
@click.argument("file", type=click.File("rb"))
@click.option("--device", required=True, metavar="ID", help="The device that wrote the log.")
@json_option
def import_command(path: Path, file: BinaryIO, device: str, as_json: bool) -> None:
    """Take in a log file, whether or not the gateway is running.

    The device's profile says what FILE holds: JSON, CSV, NMEA, or a binary frame to a line in
    base64 or hex. The counts are of readings found, new and already known, and of damaged lines.
    Importing again is harmless.

    \b
    Example:
      waystation import raw_logs-all-SP0a1b2c_2026-05-10_143000.txt --device collar-7
    """
    tally = Tally()
    try:
        for tally in import_log(load_gateway(path, links=False), device, file):
            show_progress(f"{tally.new + tally.known} readings so far")
    except OSError as error:
        raise UserError(f"Cannot read {file.name}: {describe(error)}.") from None
    finally:
        show_progress("")
    found = tally.new + tally.known
    counts = {"found": found, "new": tally.new, "known": tally.known, "damaged": tally.damaged}
    counts["invalid"] = tally.invalid
    if as_json:
        problems = [{"line": each.place, "problem": each.text} for each in tally.problems]
        print_json([counts | {"problems": problems}])
    else:
        print_fields(counts)
        rows = [(each.place, each.text) for each in tally.problems]
        print_table(("line", "problem"), rows, "The first damaged lines")
    if tally.invalid:
        why = f"The first invalid record: {tally.invalid_because}. See: waystation records --all"
        click.echo(cell(why), err=True)
    if tally.damaged and not found:
        raise UserError(f"No line could be read. Is this a log of {device}, and its profile right?")
