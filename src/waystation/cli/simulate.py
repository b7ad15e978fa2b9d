from pathlib import Path

import click

from waystation import times
from waystation.cli import options
from waystation.cli.common import config_option, load_gateway
from waystation.cli.output import cell
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.playing import play


@click.command("simulate")
@config_option()
@click.argument("source")
@click.option("--device", required=True, metavar="ID", help="The configured device to play.")
@click.option("--count", default=3, type=click.IntRange(1, 10**6), help="How many frames to send.")
@click.option(
    "--interval", default="1s", callback=options.duration, help="Between frames; 0 for none."
)
@click.option(
    "--first",
    type=click.IntRange(times.YEAR_2000 // 1000, 2**32 - 1),
    metavar="SECONDS",
    help="The Unix time of the first reading. The same time gives the same reading on any path.",
)
def simulate_command(
    path: Path, source: str, device: str, count: int, interval: int, first: int | None
) -> None:
    """Play a device to one of the gateway's sources, over that source's real protocol.

    The made-up readings are stored and forwarded like real ones, so give the device a name and
    ids of its own.

    \b
    Example:
      waystation simulate lora --device bench-collar --count 5
    """
    config = load_gateway(path, links=True)
    for kind, name, known in (
        ("source", source, config.sources),
        ("device", device, config.devices),
    ):
        if name not in known:
            raise UserError(f"There is no {kind} {name!r} in the config. {suggest(name, known)}")
    play(config, source, config.devices[device], count, interval, first)
    click.echo(cell(f"Played {count} frames of {device} to {source}."))
