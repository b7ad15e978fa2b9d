"""The `waystation` command."""

import errno
import importlib
import os
from typing import Any, Final

import click

from waystation.errors import UserError, leaves
from waystation.logs import printable

# Each is imported only when used, which keeps the daemon small and the commands quick.
_MODULES: Final = {
    "install": "install",
    "uninstall": "install",
    "init": "init",
    "run": "daemons",
    "receive": "daemons",
    "check": "check",
    "scan": "scan",
    "tail": "tail",
    "doctor": "doctor",
    "status": "status",
    "attention": "devices",
    "devices": "devices",
    "state": "devices",
    "records": "records",
    "derived": "derived",
    "trace": "trace",
    "events": "events",
    "import": "importing",
    "export": "export",
    "set-aside": "resending",
    "retry": "resending",
    "replay": "resending",
    "backup": "backup",
    "salvage": "salvage",
    "support-bundle": "support",
    "token": "token",
    "decode": "decode",
    "redecode": "redecode",
    "curate": "curate",
    "clock": "clock",
    "reload": "reload",
    "simulate": "simulate",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"waystation.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries again as it exits
            raise click.ClickException("Cannot write the output: the disk is full.") from None
        except (UserError, ExceptionGroup) as error:
            mistakes = list(leaves(error))
            if not all(isinstance(mistake, UserError) for mistake in mistakes):
                raise
            lines = str(mistakes[0]).split("\n")
            raise click.ClickException("\n".join(map(printable, lines))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="waystation")
def main() -> None:
    """An edge gateway that loses nothing and tells the truth about time."""
