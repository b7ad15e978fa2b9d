import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
from msgspec.structs import replace

from waystation import times
from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import cell, print_json, print_table
from waystation.cli.reading import reading
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.derive.plan import Plan
from waystation.model import READING_TYPES, ReadingType
from waystation.store.base import Store
from waystation.store.feed import Wanted
from waystation.store.listing import Listing, all_of
from waystation.views import spreadsheet
from waystation.views.devices import Config, present
from waystation.views.records import View, show_all

_MAPS = ("geojson", "gpx")


def _span(text: str) -> int:
    try:
        return times.parse_duration(text)
    except ValueError:
        raise ValueError("write a number and its unit, such as 30m, 2h or 7d") from None


@click.command("records")
@config_option()
@click.option("--device", metavar="ID", help="Only this device's records.")
@click.option(
    "--from",
    "start",
    type=times.parse_moment,
    metavar="TIME",
    help="The first time to list: a date in UTC, or a time with its zone.",
)
@click.option(
    "--until", "end", type=times.parse_moment, metavar="TIME", help="The first time to leave out."
)
@click.option(
    "--last", "span", type=_span, metavar="DURATION", help="From so long ago, such as 2h or 7d."
)
@click.option(
    "--type",
    "types",
    type=click.Choice(READING_TYPES, case_sensitive=False),
    metavar="TYPE",
    multiple=True,
    help=f"One of {', '.join(READING_TYPES)}. Repeat it for several.",
)
@click.option("--project", metavar="NAME", help="Only those assigned to this project.")
@click.option("--entity", metavar="NAME", help="Only those assigned to this animal or thing.")
@click.option(
    "--limit", type=click.IntRange(1, sys.maxsize), metavar="N", help="Only the first so many."
)
@click.option("--all", "invalid_too", is_flag=True, help="Add invalid records and conflicts.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv", *_MAPS], case_sensitive=False),
    help="csv has a cell for each value. geojson and gpx draw positions, and break at gaps.",
)
@json_option
def records_command(
    path: Path,
    device: str | None,
    start: int | None,
    end: int | None,
    span: int | None,
    types: tuple[ReadingType, ...],
    project: str | None,
    entity: str | None,
    limit: int | None,
    invalid_too: bool,
    form: str | None,
    as_json: bool,
) -> None:
    """List a gateway's or a receiver's records, oldest first.

    Times are those of the readings, after any correction, and not those of their arrival.

    \b
    Examples:
      waystation records --device collar-7 --last 2h
      waystation records --from 2026-07-01 --until 2026-08-01 --format csv > july.csv
      waystation records --project north --type position --limit 100
      waystation records --entity rhino-14 --format gpx > rhino-14.gpx
      waystation records -c receiver.toml --all > everything.jsonl
    """
    if invalid_too and form in _MAPS:
        raise click.UsageError(f"{form} draws valid positions only. Leave out --all, or use csv.")
    if types and "position" not in types and form in _MAPS:
        raise click.UsageError(f"{form} draws positions only. Leave out --type, or use csv.")
    if span is not None and (start, end) != (None, None):
        raise click.UsageError("--last counts back from now. Leave out --from and --until, or it.")
    if start is not None and end is not None and start >= end:
        raise click.UsageError("--until must be later than --from, as it is itself left out.")
    config = load_config(path, links=False)
    with reading(config) as store:
        if span is not None:
            start = max(present(config, store) - span, times.EARLIEST)
        everything = all_of(_devices_named(config, store, device), invalid_too)
        filters = {"start": start, "end": end, "project": project, "entity": entity}
        given = {name: value for name, value in filters.items() if value is not None}
        wanted = replace(everything, types=types or READING_TYPES, **given)
        _remark_on_unknown_owners(store, wanted)
        if form is not None and form != "jsonl":
            pieces = _render(form, store, wanted, limit, config.plan)
            sys.stdout.buffer.writelines(map(str.encode, pieces))
            sys.stdout.buffer.flush()
            return
        views = islice(show_all(store, Listing(store, wanted)), limit)
        if as_json or form:
            print_json(views)
        elif not print_table(("time", "device", "key", "reading"), map(_row, views)):
            click.echo("No records match." if given or types else "No records.")


def _devices_named(config: Config, store: Store, name: str | None) -> list[int] | None:
    if name is None:
        return None
    chosen = [each.id for each in store.devices.with_name(cell(name))]
    if not chosen and not (isinstance(config, GatewayConfig) and name in config.devices):
        fix = suggest(name, store.devices.names(limit=1000))
        click.echo(cell(f"No device {name!r} has been heard. {fix}"), err=True)
    return chosen


def _remark_on_unknown_owners(store: Store, wanted: Wanted) -> None:
    for field, name in (("project", wanted.project), ("entity", wanted.entity)):
        if name is not None:
            shapes = Listing(store, all_of(None, invalid_too=True)).shapes()
            known = {getattr(shape, field) for shape in shapes} - {None}
            if name not in known:
                fix = suggest(name, sorted(known)[:1000])
                click.echo(cell(f"No record is assigned to {field} {name!r}. {fix}"), err=True)


def _render(
    form: str, store: Store, wanted: Wanted, limit: int | None, plan: Plan
) -> Iterator[str]:
    if form == "csv":
        return spreadsheet.render(store, wanted, limit)
    from waystation.views import geojson, gpx, lines  # slow to import

    draw = gpx.render if form == "gpx" else geojson.render
    return draw(lines.tracks(store, wanted, plan, limit))


def _row(view: View) -> tuple[object, ...]:
    paths = "+".join(dict.fromkeys(delivery["path"] for delivery in view["deliveries"]))
    flags = "".join(f" [{flag}]" for flag in view["flags"])
    reading = f"{view['type']} by {paths}{flags}: {cell(view['values'])}"
    return view["time"], view["device"], view["key"], reading
