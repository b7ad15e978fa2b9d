from pathlib import Path

import click

from waystation.cli.common import config_option, json_option
from waystation.cli.naming import insist_on_gateway
from waystation.cli.naming_report import report, wait_option
from waystation.cli.output import cell, show_progress
from waystation.config.table import Table
from waystation.errors import UserError, describe
from waystation.firmware_profiles.csv.dates import ORDERS
from waystation.naming import changes
from waystation.naming.applying import Draft, change_devices
from waystation.naming.device_list import MAX_BYTES, read_list
from waystation.times import EARLIEST

_AS_CSV = "Save it as CSV UTF-8, or give --encoding, such as cp1252 or utf-16."


@click.command("import")
@config_option()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--profile", help="For new devices whose row names none.")
@click.option("--date-order", type=click.Choice(ORDERS), help="For dates such as 01/07/2026.")
@click.option(
    "--zone", help="Of its dates and times, such as Africa/Nairobi. Dates default to UTC."
)
@click.option("--encoding", default="utf-8-sig", help="If it is not UTF-8, such as cp1252.")
@wait_option
@json_option
def import_command(
    path: Path,
    file: Path,
    profile: str | None,
    date_order: str | None,
    zone: str | None,
    encoding: str,
    wait: int,
    as_json: bool,
) -> None:
    """Add or update devices from a spreadsheet's CSV file.

    It needs a column name, and takes profile, dev_eui, imei, ble_address, ble_name, topic_id,
    heartbeat, project, entity, from and until. One bad row stops all, and importing a list twice
    does no harm.

    \b
    Example:
      waystation devices import collars.csv --profile opencollar --date-order dmy
    """
    text, tz = _read(file, encoding), Table({"--zone": zone}).zone("--zone")
    try:
        listed = read_list(text, tz, date_order)
    except UserError as error:
        raise UserError(f"Nothing was imported from {file}.\n{error}") from None
    if listed.ignored:
        click.echo(cell(f"Ignoring the columns: {', '.join(listed.ignored)}"), err=True)

    def take(draft: Draft) -> None:
        insist_on_gateway(draft)
        for name, entry in listed.entries.items():
            blank = {"profile": profile} if profile else {}
            table = changes.describe(draft.devices.get(name, blank), entry.settings)
            for posting in sorted(entry.postings, key=lambda each: each.start or EARLIEST):
                try:
                    table = draft.post(name, table, posting, is_listed=True)
                except UserError as error:
                    raise UserError(f"Nothing was imported. {name}: {error}") from None
            draft.devices[name] = table

    show_progress(f"Checking {len(listed.entries)} devices")
    try:
        applied = change_devices(path, take)
    finally:
        show_progress("")
    report(applied, wait, as_json)


def _read(file: Path, encoding: str) -> str:
    try:
        with file.open(encoding=encoding, newline="") as source:
            text = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {describe(error)}.") from None
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding. {_AS_CSV}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"{file} is not {encoding.removesuffix('-sig')} text. {_AS_CSV}")
    if len(text) > MAX_BYTES:
        raise UserError(f"{file} is over {MAX_BYTES >> 20} MiB. Split it.")
    return text
