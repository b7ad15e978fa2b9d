from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import print_json, print_table
from waystation.store import opening
from waystation.store.events import Event
from waystation.store.gateway import GatewayStore
from waystation.views.events import show_event
from waystation.views.records import View
from waystation.watching.reading import as_event

_SHOWN_CHARACTERS = 120


@click.command("events")
@config_option()
@click.option("--problems", is_flag=True, help="Only frames that could not be wholly decoded.")
@click.option("--limit", type=click.IntRange(0, 2**62), metavar="N", help="Only the newest N.")
@click.option("--inbox", is_flag=True, help="The frames of senders that the config does not name.")
@json_option
def events_command(
    path: Path, problems: bool, inbox: bool, limit: int | None, as_json: bool
) -> None:
    """List the raw frames that a gateway has kept, newest first.

    \b
    Example:
      waystation events --problems --limit 20
    """
    with opening.for_reading(load_gateway(path, links=False, profiles=False)) as store:
        events = _from_inbox(store) if inbox else store.events.newest_first(problems)
        views = (show_event(store, event) for event in islice(events, limit))
        if as_json:
            print_json(views)
        elif not print_table(("ingested_at", "source", "device", "frame"), map(_row, views)):
            click.echo("No frames.")


def _from_inbox(store: GatewayStore) -> Iterator[Event]:
    for letter in sorted(store.inbox, key=lambda letter: -letter.stamp.at):
        yield as_event(letter)


def _row(view: View) -> tuple[object, ...]:
    frame = view.get("text", view["hex"])
    frame = "(withheld, as it may hold keys)" if frame is None else frame[:_SHOWN_CHARACTERS]
    if remark := view["problem"] or view["note"]:
        frame = f"{remark}: {frame}"
    return view["ingested_at"], view["source"], view["device"] or view["sender"], frame
