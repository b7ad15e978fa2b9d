import shutil
import textwrap
from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import print_json
from waystation.config.gateway import GatewayConfig
from waystation.logs import printable
from waystation.store import opening
from waystation.views.devices import present
from waystation.views.glance import Glance, Line
from waystation.views.status import gateway_status, receiver_status

_NARROWEST = 20  # columns


@click.command("status")
@config_option()
@json_option
def status_command(path: Path, as_json: bool) -> None:
    """Show what is wrong, what waits for each upstream, and what is stored.

    --json has every figure, and the state of every part.
    """
    config = load_config(path, links=False)
    if isinstance(config, GatewayConfig):
        with opening.for_reading(config) as store:
            view, now = gateway_status(config, store), present(config, store)
    else:
        with opening.for_reading(config) as received:
            view, now = receiver_status(config, received), present(config, received)
    if as_json:
        print_json([view])
        return
    sections = Glance(config, view, now).sections().items()
    shown = [_wrapped(*each) for number, each in enumerate(sections) if each[1] or not number]
    click.echo("\n\n".join(shown))


def _wrapped(title: str, lines: list[Line]) -> str:
    """A command stays on one line, so that it can be copied."""
    width = max(shutil.get_terminal_size().columns, _NARROWEST)
    rows = textwrap.wrap(printable(title), width)
    for text, command in lines:
        rows += textwrap.wrap(
            printable(text),
            width,
            initial_indent="- ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
        rows += [f"    {printable(command)}"] if command else []
    return "\n".join(rows)
