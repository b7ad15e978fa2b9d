import shlex
import signal
import stat
from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import print_fields, print_json, show_progress
from waystation.cli.targets import new_target
from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.store import database, opening, schema
from waystation.store.backups import back_up
from waystation.store.gateway import GatewayStore


@click.command("backup")
@config_option()
@click.argument("target", type=click.Path(path_type=Path))
@json_option
def backup_command(path: Path, target: Path, as_json: bool) -> None:
    """Copy the store as of one moment, whether or not the daemon runs.

    TARGET is a folder, such as a mounted USB stick, or the name of a new file. The copy is synced
    and verified. It holds every position unencrypted, and neither the config nor its secrets.

    \b
    Example:
      sudo waystation backup /media/stick
    \b
    To restore it:
      sudo systemctl stop waystation
      sudo mkdir -m 700 /var/lib/waystation/old
      sudo sh -c 'cd /var/lib/waystation && mv waystation.db* old'
      sudo install -m 600 -o waystation BACKUP /var/lib/waystation/waystation.db
      sudo systemctl start waystation
    """
    config = load_config(path, links=False)
    if isinstance(config, GatewayConfig):
        name, form = config.id, schema.GATEWAY
    elif config.database is None:
        name, form = "receiver", schema.RECEIVER
    else:
        command = (
            f"pg_dump --format=custom --file=received.dump {shlex.quote(str(config.database))}"
        )
        raise UserError(f"This receiver's store is in PostgreSQL. Back it up with: {command}")
    store = config.store_path
    with database.explained(store, OSError):
        if not store.exists():
            raise UserError(f"There is no store at {store} yet, so there is nothing to back up.")
    with opening.for_reading(config) as found:
        if isinstance(found, GatewayStore):
            found.insist_on_whole()
    for number in signal.SIGTERM, signal.SIGHUP:  # so that the unfinished copy is removed
        signal.signal(number, signal.default_int_handler)
    with new_target(target, name, ".db") as file:
        try:
            back_up(store, form, file, show_progress)
        finally:
            show_progress("")
        facts = file.stat()
    is_private = not facts.st_mode & (stat.S_IRWXG | stat.S_IRWXO)  # FAT has no modes
    summary = {"file": str(file), "bytes": facts.st_size, "verified": True, "private": is_private}
    if as_json:
        print_json([summary])
    else:
        print_fields(summary)
