from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from waystation.cli.common import F, json_option, load_gateway, load_receiver
from waystation.cli.output import cell, print_json, show_progress
from waystation.config.files import ConfigFile
from waystation.installing import configs, steps
from waystation.installing.box import Box
from waystation.installing.layout import GATEWAY, RECEIVER, Role


def _shared_options(command: F) -> F:
    options: list[Callable[[F], F]] = [
        json_option,
        click.option(
            "--root",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            default="/",
            metavar="FOLDER",
            help="Work on the system in this folder, and start or stop nothing.",
        ),
        click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
        click.option("--receiver", is_flag=True, help="The receiver, and not the gateway."),
    ]
    for option in options:
        command = option(command)
    return command


@click.command("install")
@click.option(
    "-c",
    "--config",
    "given",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Copy this config, and the files that it names. By default the installed one is kept; "
    "failing that, gateway.toml or receiver.toml is taken from here, or a new one is written.",
)
@click.option(
    "--credential",
    "credentials",
    multiple=True,
    metavar="NAME",
    help="Keep this secret file for root alone, and pass it as a systemd credential. Repeatable.",
)
@_shared_options
def install_command(
    given: Path | None,
    credentials: tuple[str, ...],
    receiver: bool,
    dry_run: bool,
    root: Path,
    as_json: bool,
) -> None:
    """Make this a service that starts at boot.

    It adds the user, folders, config, unit and udev rules, and starts the service. A config or
    secret is never overwritten. Run it again after an upgrade, or to mend owners and modes.

    \b
    Examples:
      sudo waystation install
      sudo waystation install -c ridge-1.toml
      sudo waystation install --receiver
    """
    box = Box(root, dry_run=dry_run)
    role = RECEIVER if receiver or (given and ConfigFile(given).is_receiver) else GATEWAY
    load = partial(load_gateway if role == GATEWAY else load_receiver, links=True)
    with _reported(box, role, as_json):
        steps.check_box(box, f"install{role.option}")
        steps.install(box, role, configs.choose(box, role, given, load), credentials)
        if not dry_run and box.is_live:
            where = "" if role == GATEWAY else f" -c {role.config}"
            box.notes.append(
                f"The {role.name} is running from {role.config}. "
                f"Next: sudo waystation doctor{where}"
            )


@click.command("uninstall")
@_shared_options
def uninstall_command(receiver: bool, dry_run: bool, root: Path, as_json: bool) -> None:
    """Stop and remove the service, but keep its data and config.

    \b
    Examples:
      sudo waystation uninstall
      sudo waystation uninstall --receiver
    """
    box, role = Box(root, dry_run=dry_run), RECEIVER if receiver else GATEWAY
    with _reported(box, role, as_json):
        steps.check_box(box, f"uninstall{role.option}")
        steps.uninstall(box, role)


@contextmanager
def _reported(box: Box, role: Role, as_json: bool) -> Iterator[None]:
    """What was changed before a failure is told too."""
    is_done = False
    show_progress(f"Working on {role.unit}...")
    try:
        with box.at_work():
            yield
        is_done = True
    finally:
        show_progress("")
        notes = box.notes if is_done else []
        if as_json:
            outcome = {"ok": is_done, "unit": role.unit, "dry_run": box.dry_run}
            print_json([outcome | {"changes": box.changes, "notes": notes}])
        else:
            for change in box.changes:
                click.echo(f"{'would ' * box.dry_run}{change.action:7} {cell(change.what)}")
            if is_done and not box.changes:
                click.echo("Nothing needs to change.")
            for note in notes:
                click.echo(f"\n{cell(note)}")
