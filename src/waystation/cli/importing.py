from pathlib import Path
from typing import BinaryIO

import click
from msgspec.structs import asdict

from waystation.cli.common import config_option, json_option, load_gateway, load_receiver
from waystation.cli.output import (
    Progress,
    cell,
    print_fields,
    print_json,
    print_table,
    show_progress,
)
from waystation.config.files import ConfigFile
from waystation.errors import UserError, describe
from waystation.importing import import_log
from waystation.intake.batches import Tally


@click.command("import")
@config_option()
@click.argument("file", type=click.File("rb"))
@click.option("--device", metavar="ID", help="The device that wrote the log.")
@click.option("--salvage", is_flag=True, help="Take the sound parts of a damaged bundle.")
@json_option
def import_command(
    path: Path, file: BinaryIO, device: str | None, salvage: bool, as_json: bool
) -> None:
    """Take a log file into a gateway, or a bundle into a receiver, running or not.

    The device's profile says what a log holds: JSON, CSV, NMEA, or a binary frame to a line in
    base64 or hex. The counts are of readings found, new and already known, and of damaged lines.
    A bundle comes from `waystation export`. Importing either again is harmless.

    \b
    Examples:
      waystation import raw_logs-all-SP0a1b2c_2026-05-10_143000.txt --device collar-7
      waystation import -c receiver.toml /media/stick/ridge-1-20260701T060000Z.wsb
    """
    is_receivers = ConfigFile(path).is_receiver
    if is_receivers != (device is None) or (salvage and not is_receivers):
        raise UserError(
            "A log needs a gateway's config and --device ID. "
            "A bundle needs a receiver's config, and no --device."
        )
    try:
        if device is None:
            _import_bundle(path, file, salvage, as_json)
        else:
            _import_log(path, file, device, as_json)
    except OSError as error:
        raise UserError(f"Cannot read {file.name}: {describe(error)}.") from None


def _import_bundle(path: Path, file: BinaryIO, salvage: bool, as_json: bool) -> None:
    from waystation.receiver.bundles import Counts, import_bundle

    counts = Counts()
    with Progress("imported"):
        for counts in import_bundle(load_receiver(path, links=False), file, salvage=salvage):
            show_progress(f"{counts.found} records so far")
    if as_json:
        print_json([counts])
    else:
        print_fields(asdict(counts))
    if counts.damaged_batches or counts.refused:
        raise UserError("Some of it was damaged or refused. The gateway still has all of it.")


def _import_log(path: Path, file: BinaryIO, device: str, as_json: bool) -> None:
    tally = Tally()
    try:
        for tally in import_log(load_gateway(path, links=False), device, file):
            show_progress(f"{tally.new + tally.known} readings so far")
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
