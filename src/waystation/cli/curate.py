import os
import sys
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import asdict, replace

from waystation import control, curating, times
from waystation.cli.common import config_option, json_option, load_config, site_option
from waystation.cli.output import Progress, print_fields, print_json, print_table
from waystation.errors import UserError
from waystation.logs import printable
from waystation.store import opening
from waystation.store.base import Store
from waystation.timekeeping.correcting import Curation
from waystation.times import EARLIEST, LATEST, format_time
from waystation.views.devices import find_device, present
from waystation.views.records import View, show_curation

_MAX_REASON = 500


def _shift(text: str) -> int:
    try:
        shift = {"+": 1, "-": -1}[text[:1]] * times.parse_duration(text[1:])
    except (KeyError, ValueError):
        raise ValueError("write a sign and a duration, such as -2h or +1h30m") from None
    if not 0 < abs(shift) <= LATEST:
        raise ValueError("it is zero, or longer than the calendar")
    return shift


@click.command("curate")
@config_option()
@click.option("--device", "name", metavar="ID", help="Whose records to shift.")
@site_option
@click.option(
    "--from", "start", type=times.parse_moment, metavar="TIME", help="By their times as shown now."
)
@click.option(
    "--until", "end", type=times.parse_moment, metavar="TIME", help="The first time to leave alone."
)
@click.option("--shift", type=_shift, metavar="OFFSET", help="To add to each, such as -2h.")
@click.option(
    "--only",
    type=click.Choice(["invalid", "live"]),
    help="Only invalid records, or only those that the shift brings to their time of arrival.",
)
@click.option("--reason", metavar="TEXT", help="Why, for the history.")
@click.option("--yes", "-y", is_flag=True, help="Apply it without asking.")
@click.option("--history", is_flag=True, help="List all curations.")
@click.option("--undo", type=click.IntRange(1, 2**62), metavar="NUMBER", help="Take one back.")
@json_option
def curate_command(
    path: Path,
    name: str | None,
    site: str | None,
    start: int | None,
    end: int | None,
    shift: int | None,
    only: Literal["invalid", "live"] | None,
    reason: str | None,
    yes: bool,
    history: bool,
    undo: int | None,
    as_json: bool,
) -> None:
    """Shift the times of a device's records, at a gateway or a receiver.

    It shows what would change, then asks. With no terminal to ask on it only previews, unless
    given --yes. Validity, attribution, state and upstream copies follow, and so do records that
    arrive late for the range. Keys and the device's own times never change.

    \b
    Examples:
      waystation curate --device collar-7 --from 2026-07-01 --until 2026-07-09 \\
          --shift -2h --reason "clock set to local time"
      waystation curate --undo 3
    """
    config = load_config(path, links=False)
    with opening.for_reading(config) as store:
        now = present(config, store)
        if history:
            return _print_history(store, name, as_json)
        if undo is not None:
            if all(each.id != undo or each.undone_at for each in store.corrections.history()):
                raise UserError(f"No curation {undo} is in force. See: waystation curate --history")
            request: control.Curate | control.Undo = control.Undo(undo, now)
            result: View = {}
        else:
            if name is None or shift is None or not (reason or "").strip():
                raise click.UsageError(
                    "Give --device, --shift and --reason, or --history or --undo."
                )
            start, end = EARLIEST if start is None else start, LATEST + 1 if end is None else end
            if end <= start:
                raise click.UsageError("--until must be after --from.")
            author = printable(os.environ.get("SUDO_USER") or os.environ.get("USER", ""))
            why = printable(reason or "")[:_MAX_REASON]
            curation = Curation(
                find_device(store, name, site).id, start, end, shift, why, author, now, only
            )
            _refuse_a_repeat(store, curation)
            request, result = (
                control.Curate(curation),
                _show(curating.preview(store, config, curation)),
            )
    if not as_json:
        print_fields(result)
    if undo or yes or (not as_json and sys.stdin.isatty() and click.confirm("Apply it?")):
        with Progress("corrected") as progress:
            result["curation"] = curating.apply(config, request, progress.left)
    applied = "curation" in result
    if as_json:
        print_json([result | {"applied": applied}])
    elif not applied:
        click.echo("Nothing was changed.")
    else:
        click.echo("Undone." if undo else f"Done. To take it back: --undo {result['curation']}")
    return None


def _refuse_a_repeat(store: Store, new: Curation) -> None:
    """A command that was cut off has made its curation, and running it again would shift twice."""
    for each in store.corrections.book.curations.get(new.device, ()):
        if replace(each, id=0, author=new.author, made_at=new.made_at) == new:
            fix = "To shift again, give another reason."
            raise UserError(f"Curation {each.id} is the same, and is in force. {fix}")


def _show(preview: curating.Preview) -> View:
    ends = {"first": preview.first, "last": preview.last}
    return asdict(preview) | {
        name: move and {"from": format_time(move[0]), "to": format_time(move[1])}
        for name, move in ends.items()
    }


def _print_history(store: Store, name: str | None, as_json: bool) -> None:
    views = [show_curation(store, each) for each in store.corrections.history()]
    views = [view for view in views if name in (None, view["device"])]
    columns = ("curation", "device", "from", "until", "shift", "made_at", "undone_at", "reason")
    if as_json:
        print_json([views])
    elif not print_table(columns, ([view[column] for column in columns] for view in views)):
        click.echo("No curations.")
