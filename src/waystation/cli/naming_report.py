"""Saying what a command did to the config's devices, and what came of it."""

from typing import Final

import click

from waystation.cli import options
from waystation.cli.output import cell, print_json, show_progress
from waystation.config.gateway import GatewayConfig
from waystation.config.spelling import spell_table
from waystation.naming.applying import Applied
from waystation.naming.following import Sequel, follow
from waystation.times import SECOND

_TABLES_SHOWN: Final = 3

wait_option = click.option(
    "--wait",
    default="10s",
    callback=options.duration,
    metavar="DURATION",
    help="How long to wait for its earlier readings to reach an upstream. By default 10s.",
)


def report(applied: Applied, wait: int, as_json: bool) -> None:
    config, changed, sequel = applied.config, applied.changed, None
    if wait and changed and applied.reach != "file" and isinstance(config, GatewayConfig):
        try:
            sequel = follow(config, {*changed}, applied.head, wait / SECOND, show_progress)
        finally:
            show_progress("")
    for note in applied.notes:
        click.echo(cell(note), err=True)
    bad = sequel.bad_frames if sequel else []
    for device, count, problem in bad[:_TABLES_SHOWN]:
        name = device.name if device else ""
        click.echo(cell(f"{name}: {count} of its frames are bad. The latest: {problem}"), err=True)
    added = [name for name in changed if name not in applied.before]
    if as_json:
        view = {
            "added": added,
            "changed": [name for name in changed if name in applied.before],
            "reloaded": applied.reach == "daemon",
            "records": sequel.records if sequel and sequel.is_decoded else None,
            "bad_frames": sum(each.total for each in bad),
            "confirmed_by": sequel.confirmed_by if sequel else [],
        }
        print_json([view])
        return
    if len(changed) > _TABLES_SHOWN:
        click.echo(f"Added {len(added)} devices, and changed {len(changed) - len(added)}.")
    else:
        for name, table in changed.items():
            click.echo("\n".join(map(cell, spell_table(("devices", name), table).split("\n"))))
    click.echo(cell(_reach(applied)))
    if sequel and (said := _sequel(sequel)):
        click.echo(cell(said))


def _reach(applied: Applied) -> str:
    config = applied.config
    kind = "gateway" if isinstance(config, GatewayConfig) else "receiver"
    if not applied.changed:
        return "Nothing has changed." if applied.notes else "The config already says so."
    if applied.reach == "daemon":
        return f"Saved, and the running {kind} has taken it up."
    if not isinstance(config, GatewayConfig) and config.database is not None:
        return "Saved, and the store has it. Send each receiver SIGHUP."
    return f"Saved. No {kind} is running."


def _sequel(sequel: Sequel) -> str | None:
    if not sequel.is_decoded:
        return "Earlier frames are being decoded in the background."
    if not sequel.records:
        return None
    made = f"New records: {sequel.records}"
    if sequel.confirmed_by:
        return f"{made}, confirmed by {', '.join(sequel.confirmed_by)}."
    return f"{made}, kept until an upstream confirms them. See: waystation status"
