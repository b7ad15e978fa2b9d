import os
import sys
from pathlib import Path

import click

from waystation import control
from waystation.cli import options
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import cell, print_json
from waystation.config.gateway import IMPORT_SOURCE
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.times import SECOND
from waystation.views.records import View
from waystation.watching.arrivals import MAX_AT_ONCE, Arrivals
from waystation.watching.pacing import ticks, until_interrupted

_READINGS_SHOWN = 3


@click.command("tail")
@config_option()
@click.option("--device", "devices", multiple=True, metavar="ID", help="A name or a hardware id.")
@click.option("--source", "sources", multiple=True, metavar="NAME", help="Only this source's.")
@click.option(
    "-n",
    "--last",
    default=10,
    type=click.IntRange(0, MAX_AT_ONCE),
    metavar="N",
    help="How many earlier arrivals to begin with. By default 10.",
)
@click.option("--for", "span", callback=options.duration, metavar="DURATION", help="Then stop.")
@json_option
def tail_command(
    path: Path,
    devices: tuple[str, ...],
    sources: tuple[str, ...],
    last: int,
    span: int | None,
    as_json: bool,
) -> None:
    """Show arrivals live: new, a repeat, or bad and why.

    It only reads the store, and runs until Ctrl-C.

    \b
    Examples:
      waystation tail --device collar-7
      waystation tail --source lora --for 5m
    """
    with until_interrupted():
        config = load_gateway(path, links=True)
        for name in set(sources) - {*config.sources, IMPORT_SOURCE}:
            raise UserError(f"There is no source {name!r}. {suggest(name, config.sources)}")
        for name in set(devices) - config.devices.keys():
            _say(f"The config does not name {name!r}. {suggest(name, config.devices)}")
        arrivals = Arrivals(config, devices, sources)
        earlier = arrivals.take(last)[0]
        if control.live_status(config.store_path) is None:
            _say("No gateway is running, so nothing will arrive. Start it: waystation run")
        try:
            _print(earlier, as_json)
            for _ in ticks(None if span is None else span / SECOND):
                views, skipped = arrivals.take(MAX_AT_ONCE)
                if skipped:
                    _say(f"{skipped} arrivals came too fast to show. They are stored.")
                _print(views, as_json)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(text: str) -> None:
    click.echo(cell(text), err=True)


def _print(views: list[View], as_json: bool) -> None:
    if as_json:
        print_json(views)
    elif views:
        click.echo("\n".join(map(_line, views)))


def _line(view: View) -> str:
    readings = [cell(each["values"]) for each in view["readings"][:_READINGS_SHOWN]]
    if (more := len(view["readings"]) - _READINGS_SHOWN) > 0:
        readings.append(f"and {more} more")
    parts = (
        view["ingested_at"][11:19] + "Z",
        view["source"],
        view["device"] or view["sender"] or "?",
        None if view["rssi"] is None else f"{view['rssi']} dBm",
        view["verdict"] + (f" ({view['why']})" if view["why"] else ""),
        "; ".join(readings),
    )
    return "  ".join(cell(part) for part in parts if part)
