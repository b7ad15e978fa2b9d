from pathlib import Path

import click

from waystation.cli.common import (
    config_option,
    json_option,
    load_config,
)
from waystation.cli.output import print_fields, print_json, print_table
from waystation.config.gateway import GatewayConfig
from waystation.store import opening
from waystation.times import format_duration
from waystation.views.records import View
from waystation.views.status import gateway_status, receiver_status

_TABLES = {
    "upstreams": ("pending", "set_aside", "connected", "delivered_at", "bytes_spent"),
    "actors": ("state", "since", "detail"),
    "gateways": ("liveness", "as_of", "backlog", "disk_free_mb", "failing"),
}


@click.command("status")
@config_option()
@json_option
def status_command(path: Path, as_json: bool) -> None:
    """Show what is stored, what waits for each upstream, and what is wrong."""
    config = load_config(path, links=False)
    if isinstance(config, GatewayConfig):
        with opening.for_reading(config) as store:
            view = gateway_status(config, store)
    else:
        with opening.for_reading(config) as received:
            view = receiver_status(config, received)
    if as_json:
        print_json([view])
        return
    print_fields({name: item for name, item in view.items() if not isinstance(item, dict | list)})
    if "retention" in view:
        print_fields(_in_words(view["retention"]), "Retention")
    for title, columns in _TABLES.items():
        rows = [(name, *map(item.get, columns)) for name, item in view.get(title, {}).items()]
        print_table(("name", *columns), rows, title.capitalize())
    columns = ("ingested_at", "source", "device", "problem")
    rows = [tuple(map(problem.get, columns)) for problem in view.get("recent_problems", ())]
    print_table(columns, rows, "Latest bad frames (all of them: waystation events --problems)")


def _in_words(retention: View) -> View:
    return {
        name.removesuffix("_ms"): format_duration(item) if name.endswith("_ms") else item
        for name, item in retention.items()
        if item is not None
    }
