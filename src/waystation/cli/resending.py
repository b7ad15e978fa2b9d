from collections.abc import Iterator
from pathlib import Path

import click

from waystation import control, times
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import print_json, print_table
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.model import RESULT_KINDS
from waystation.store import opening
from waystation.store.base import Store
from waystation.store.outbox import Outbox, saved_progress
from waystation.store.progress import Replay
from waystation.views.records import View, show_record
from waystation.views.results import show_whole

_upstream_argument = click.argument("upstream", required=False)


@click.command("set-aside")
@config_option()
@_upstream_argument
@json_option
def set_aside_command(path: Path, upstream: str | None, as_json: bool) -> None:
    """List the records that upstreams have refused for good, and why.

    They block nothing and stay in the store. `waystation retry` offers them again.
    """
    config = load_gateway(path, links=False, profiles=False)
    names = config.upstream_names if upstream is None else [choose_upstream(config, upstream)]
    control.live_status(config.store_path)  # which has a running gateway save the latest
    with opening.for_reading(config) as store:
        views = (view for name in names for view in _set_aside(store, name))
        if as_json:
            print_json(views)
        elif not print_table(("upstream", "time", "device", "key", "refusal"), map(_row, views)):
            click.echo("Nothing is set aside.")


@click.command("retry")
@config_option()
@_upstream_argument
@json_option
def retry_command(path: Path, upstream: str | None, as_json: bool) -> None:
    """Offer an upstream the records that it refused, once the cause is mended."""
    _send_again(path, upstream, None, as_json)


@click.command("replay")
@config_option()
@_upstream_argument
@click.option("--from", "start", type=times.parse_moment, metavar="TIME", required=True)
@click.option(
    "--until", "end", type=times.parse_moment, metavar="TIME", help="The first time to leave out."
)
@json_option
def replay_command(
    path: Path, upstream: str | None, start: int, end: int | None, as_json: bool
) -> None:
    """Send an upstream the records of a range of reading times once more.

    They go as backlog, through its filters and within its budget, and count as pending in
    `waystation status`. A gateway that is not running sends them after its next start.

    \b
    Example:
      waystation replay hq --from 2026-07-01 --until 2026-07-08
    """
    if end is not None and end <= start:
        raise UserError("--until is not after --from.")
    _send_again(path, upstream, (start, times.LATEST + 1 if end is None else end), as_json)


def choose_upstream(config: GatewayConfig, name: str | None) -> str:
    names = config.upstream_names
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        fault = "Name an upstream." if name is None else f"There is no upstream {name!r}."
        raise UserError(f"{fault} {suggest(name or '', names)}")
    return name


def _set_aside(store: Store, name: str) -> Iterator[View]:
    for record, refusal in Outbox(store, name, saved_progress(store, name).mirrors).set_aside():
        why = {"refusal": refusal.reason, "refused_at": times.format_time(refusal.at)}
        show = show_whole if record.type in RESULT_KINDS else show_record
        yield {"upstream": name, **why, **show(store.devices.get(record.device), record)}


def _row(view: View) -> tuple[object, ...]:
    time, refusal = view.get("time"), view["refusal"]
    if "kind" in view:
        time, refusal = view["start"], f"{refusal} (a derived {view['kind']})"
    return view["upstream"], time, view["device"], view["key"], refusal


def _send_again(
    path: Path, upstream: str | None, span: tuple[int, int] | None, as_json: bool
) -> None:
    config = load_gateway(path, links=False, profiles=False)
    name = choose_upstream(config, upstream)
    with control.connect(config.store_path) as client:
        if client is not None:
            count = client.ask(control.SendAgain(name, span), int)
        else:
            with opening.for_writing(config) as store:
                progress, replay = saved_progress(store, name), Replay(span, store.records.head())
                outbox = Outbox(store, name, progress.mirrors)
                outbox.save(progress.replaying(replay), {})
                count = outbox.count_replayed(replay)
    if as_json:
        print_json([{"upstream": name, "records": count}])
    else:
        click.echo(f"Up to {count} records will be sent again.")
