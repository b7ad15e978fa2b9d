from collections.abc import Container
from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import print_fields, print_json, print_table
from waystation.store import opening
from waystation.views.records import View
from waystation.views.trace import trace

_LISTED_APART = ("deliveries", "decisions", "conflicts", "claims")
_ONLY_IN_JSON = ("path", "first", "boot_id", "uptime_ms", "clock_trusted", "device", "retained")


@click.command("trace")
@config_option()
@click.argument("key")
@json_option
def trace_command(path: Path, key: str, as_json: bool) -> None:
    """Show every delivery and decision behind one record.

    KEY is as `waystation records` prints it. A gateway's keys also work at its receiver.
    """
    with opening.for_reading(load_config(path, links=False)) as store:
        view = trace(store, key)
    if as_json:
        print_json([view])
        return
    print_fields(_filled(view, _LISTED_APART))
    print_table(None, [(sentence,) for sentence in view["decisions"]], "Decisions")
    for number, delivery in enumerate(view["deliveries"], 1):
        hidden = (*_ONLY_IN_JSON, "hex") if "text" in delivery else _ONLY_IN_JSON
        print_fields(_filled(delivery, hidden), f"Delivery {number}, by {delivery['path']}")
    for title, names in (
        ("Conflicts", ("key", "ingested_at", "values")),
        ("Claims", ("gateway", "revision", "time", "time_source", "agrees", "values")),
    ):
        rows = [[each[name] for name in names] for each in view.get(title.lower(), ())]
        print_table(names, rows, title)


def _filled(view: View, hidden: Container[str]) -> View:
    return {
        name: item for name, item in view.items() if name not in hidden and item not in ([], {})
    }
