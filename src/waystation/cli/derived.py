from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Final

import click

from waystation import times
from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import cell, print_json, print_table
from waystation.cli.reading import reading
from waystation.config.table import suggest
from waystation.derive.plan import WINDOWS, Plan
from waystation.errors import UserError
from waystation.identity import Selection
from waystation.model import RESULT_KINDS, RecordType
from waystation.store.base import Store
from waystation.store.derived import Sought
from waystation.views.derived import Listing
from waystation.views.records import View

_NEEDS: Final = {
    "gap": "Add a [derive] table.",
    "trip": "Set tracks = true under [derive].",
    "idle": "Set tracks = true under [derive].",
    "alarm": "Add an [alarms.NAME] table for each rule.",
}


@click.command("derived")
@config_option()
@click.option("--kind", type=click.Choice(RESULT_KINDS), required=True, help="Which results.")
@click.option("--device", metavar="ID", help="Only this device's. * stands for any text.")
@click.option("--site", help="At a receiver, only those of this site's devices.")
@click.option("--window", type=click.Choice(list(WINDOWS)), help="Only rollups of this length.")
@click.option("--metric", metavar="NAME", help="Only this metric of rollups.")
@click.option(
    "--from", "start", type=times.parse_moment, metavar="TIME", help="The earliest start."
)
@click.option(
    "--until", "end", type=times.parse_moment, metavar="TIME", help="The first start to leave out."
)
@click.option("--all", "retracted_too", is_flag=True, help="Add retracted results.")
@json_option
def derived_command(
    path: Path,
    kind: RecordType,
    device: str | None,
    site: str | None,
    window: str | None,
    metric: str | None,
    start: int | None,
    end: int | None,
    retracted_too: bool,
    as_json: bool,
) -> None:
    """List rollups, gaps, trips, idle periods or alarms, in the order of their starts.

    A rollup gives a line for each metric, and those share its key and its revision.

    \b
    Examples:
      waystation derived --kind trip --device collar-7
      waystation derived --kind rollup --window 1h --metric temperature --from 2026-07-01
    """
    if kind != "rollup" and (window or metric is not None):
        raise UserError("--window and --metric are only for --kind rollup.")
    span = times.EARLIEST if start is None else start, times.LATEST + 1 if end is None else end
    if span[1] <= span[0]:
        raise UserError("--until is not after --from.")
    config = load_config(path, links=False)
    with reading(config) as store:
        if site is not None and not store.is_receivers:
            raise UserError("--site is only for a receiver's config. Leave it out.")
        chosen = _choose(store, device, site)
        sought = Sought(kind, chosen, *span, WINDOWS.get(window or ""), metric, retracted_too)
        rest = iter(Listing(store, config.plan, sought))
        first = next(rest, None)
        if not (first and first.get("gateway")) and (lack := _lack(config.plan, kind, window)):
            left = "These are from before, and are not kept up to date. " if first else ""
            click.echo(cell(f"{path} derives no {lack[0]}. {left}{lack[1]}"), err=True)
        _print(chain([first], rest) if first else [], as_json)


def _choose(store: Store, name: str | None, site: str | None) -> list[int] | None:
    if name is None and site is None:
        return None
    known = store.devices.all()
    there = [each for each in known if site in (None, each.site)]
    named = Selection([name or "*"])
    chosen = [each.id for each in there if each in named]
    if site is not None and not there:
        fix = suggest(site, {each.site or "" for each in known})
        click.echo(cell(f"No site {site!r} has been heard. {fix}"), err=True)
    elif name is not None and not chosen:
        fix = suggest(name, {each.name for each in there[:1000]})
        click.echo(cell(f"No device {name!r} has been heard. {fix}"), err=True)
    return chosen


def _lack(plan: Plan, kind: RecordType, window: str | None) -> tuple[str, str] | None:
    """What the config does not derive, and the fix."""
    if window and WINDOWS[window] not in plan.windows:
        return f"{window} rollups", f'Put "{window}" in rollups under [derive].'
    if kind in plan.kinds:
        return None
    if kind == "rollup":
        return "rollups", 'Set rollups = ["1m", "1h", "1d"] under [derive].'
    return "idle periods" if kind == "idle" else f"{kind}s", _NEEDS[kind]


def _print(views: Iterable[View], as_json: bool) -> None:
    if as_json:
        print_json(views)
    elif not print_table(("start", "lasts", "device", "result"), map(_row, views)):
        click.echo("No results.")


def _row(view: View) -> tuple[object, ...]:
    marks = "".join(f" [{each}]" for each in ("ongoing", "backfill", "retracted") if view.get(each))
    origin = f" (from {view['gateway']})" if view.get("gateway") else ""
    lasts = None if view["duration_s"] is None else _duration(view["duration_s"])
    return view["start"], lasts, view["device"], f"{_summary(view)}{marks}{origin}"


def _summary(view: View) -> str:
    match view["kind"]:
        case "rollup":
            figures = ", ".join(
                f"{name} {view[name]:.6g}" for name in ("mean", "min", "max", "last")
            )
            return (
                f"{view['metric']}: {figures} of {view['count']}, {view['observed']:.0%} observed"
            )
        case "gap":
            return f"{view['explanation']}, expected every {_duration(view['expected_s'])}"
        case "alarm":
            value = "" if view["value"] is None else f" at {cell(view['value'])}"
            return f"{view['rule']} ({view['rule_type']}){value}"
    inferred = _duration(view["inferred_s"])
    if view["kind"] == "idle":
        known = f"at {view['start_lat']:.5f}, {view['start_lon']:.5f}"
    else:
        known, inferred = f"{view['distance_m']:.0f} m", f"{view['inferred_m']:.0f} m in {inferred}"
    return f"{known}, {inferred} inferred" if view["inferred_s"] else known


def _duration(seconds: float) -> str:
    return times.format_duration(round(seconds * times.SECOND))
