import logging
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import click
from msgspec.structs import asdict

from waystation import control, durable
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import cell, print_json, show_progress
from waystation.config.gateway import STORE_NAME, GatewayConfig
from waystation.config.spelling import spell_table
from waystation.errors import UserError
from waystation.installing.layout import DATA
from waystation.salvage import beginning, opening, rescuing, wrecks
from waystation.salvage.pages import Pages
from waystation.salvage.tables import Tables
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.store.salvaging import Report
from waystation.store.summaries import summarise

_ASKED: Final = "an operator asked for that"
_POLL: Final = 0.2
_PATIENCE: Final = 60.0


@click.command("salvage")
@config_option("gateway.toml")
@click.argument("source", required=False, type=click.Path(path_type=Path, exists=True))
@click.option(
    "--to",
    "folder",
    type=click.Path(path_type=Path),
    default="salvaged",
    help="A new folder for what SOURCE gives. By default salvaged.",
)
@json_option
def salvage_command(path: Path, source: Path | None, folder: Path, as_json: bool) -> None:
    """Save all that can still be read from a gateway's damaged store.

    SOURCE is a mounted copy of its card, its data folder or its waystation.db. It is only read, and
    needs no config. Without SOURCE, this gateway's own store is set aside and rebuilt, as the
    gateway does unasked when it meets damage.

    \b
    Example:
      waystation salvage /media/card --to saved
      waystation export -c saved/gateway.toml ridge-1.wsb
    """
    logging.getLogger().addHandler(logging.NullHandler())  # the report says it
    try:
        if source is None:
            config = load_gateway(path, links=False, profiles=False)
            report, folder = _in_place(config), config.data_dir
        else:
            report = _elsewhere(_find_store(source), folder)
    finally:
        show_progress("")
    if as_json:
        print_json([{"folder": str(folder), **asdict(report)}])
        return
    lost = f"{'about ' * report.lost_is_estimate}{report.lost:,}"
    click.echo(f"Saved {report.saved:,} records and {report.frames:,} frames. Lost {lost} records.")
    if report.damaged_tables:
        click.echo(f"There was damage in: {', '.join(report.damaged_tables)}")
    if no_room := report.left_behind:
        click.echo(f"There is no room for {no_room:,} more. A gateway takes them in as it drains.")
    if source is not None:
        click.echo(cell(f"Next: waystation export -c {folder / 'gateway.toml'} saved.wsb"))


def _find_store(source: Path) -> Path:
    if not source.is_dir():
        return source
    places = source, source / "data", source / DATA.relative_to("/")
    for store in (each / STORE_NAME for each in places):
        with database.explained(store, OSError):
            if store.exists():
                return store
    raise UserError(f"There is no {STORE_NAME} in {source}. Name the gateway's data folder.")


def _elsewhere(source: Path, folder: Path) -> Report:
    target = folder / STORE_NAME
    with database.explained(source, OSError):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} exists. Name a new folder with --to.")
        pages = Pages(source)
        wrecks.insist_on_ours(source, pages.read(1))
    with pages, database.writer(target, schema.GATEWAY) as link, database.explained(target):
        store, cause = GatewayStore(link), pages.log.fault or "it was salvaged"
        beginning.begin(store, Tables(pages, link), str(source.absolute()), cause)
        with store.transaction():  # those that it had not finished itself lie beside it
            salvages = store.salvaging.pending
            for each in salvages:
                each.wreck = str(wrecks.data_folder_of(source.absolute()) / each.wreck)
            store.salvaging.save_pending(salvages)
        with closing(rescuing.rescue(store)) as steps:
            for saved in steps:
                show_progress(f"{saved:,} records saved")
        owner, report = store.salvaging.owner, store.salvaging.report
        if report and len(salvages) > 1:
            report.saved = sum(each.count for each in summarise(store))
    if report is None or not (report.saved or report.frames or owner):
        for file in folder.iterdir():
            file.unlink()
        raise UserError(f"Nothing can be read in {source}. Is it a gateway's store?")
    names = {"id": owner.gateway, "site": owner.site} if owner else {"id": "unknown"}
    with durable.new_file(folder / "gateway.toml") as config:
        config.write(spell_table(("gateway",), names | {"data_dir": "."}).encode())
    if owner is None:
        click.echo("The gateway's id and site are lost. Put them into gateway.toml.", err=True)
    return report


def _in_place(config: GatewayConfig) -> Report:
    with control.connect(config.store_path) as client:
        if client is not None:
            before = wrecks.latest(config.data_dir)
            with suppress(UserError):  # it hangs up at once
                client.ask(control.Rebuild(_ASKED), type(None))
            return _await_report(config, before)
    with database.explained(config.store_path, OSError):
        if not config.store_path.exists():
            raise UserError(f"There is no store at {config.store_path}. Name one as SOURCE.")
    show_progress("Salvaging")
    with opening.for_command(config.store_path, _ASKED) as store:
        return store.salvaging.report or Report(_ASKED)


def _await_report(config: GatewayConfig, before: Path | None) -> Report:
    show_progress("The gateway is salvaging")
    heard_at = time.monotonic()
    while time.monotonic() < heard_at + _PATIENCE:
        time.sleep(_POLL)
        wreck = wrecks.latest(config.data_dir)
        if wreck and wreck != before and (report := wrecks.report_of(wreck)):
            return report
        with control.connect(config.store_path) as client:
            heard_at = heard_at if client is None else time.monotonic()
    raise UserError("The gateway has stopped. It goes on with the salvage when it starts.")
