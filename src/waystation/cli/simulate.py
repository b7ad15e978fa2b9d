from pathlib import Path

import click
import trio

from waystation import plugins, times
from waystation.cli.common import config_option, load_gateway
from waystation.cli.output import cell
from waystation.config.table import suggest
from waystation.errors import LinkError, UserError, leaves
from waystation.profile import Profile
from waystation.simulation import Simulator

_FRAMES_AT_ONCE = 2000


def _duration(_: click.Context, __: click.Parameter, text: str) -> int:
    try:
        return 0 if text == "0" else times.parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}; write it like 2s") from None


@click.command("simulate")
@config_option()
@click.argument("source")
@click.option("--device", required=True, metavar="ID", help="The configured device to play.")
@click.option("--count", default=3, type=click.IntRange(1, 10**6), help="How many frames to send.")
@click.option("--interval", default="1s", callback=_duration, help="Between frames; 0 for none.")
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
    source_type, info = config.source_types[source], config.devices[device]
    if source_type not in plugins.available("simulators"):
        raise UserError(f"A source of type {source_type} has no simulator.")
    simulator = plugins.load("simulators", source_type)(config.sources[source], info)
    profile = info.profile or config.default_profiles.get(source) or config.json_profile
    try:
        trio.run(_play, simulator, profile, count, interval, first)
    except* LinkError as errors:
        raise UserError(f"The simulation failed: {next(leaves(errors))}.") from None
    click.echo(cell(f"Played {count} frames of {device} to {source}."))


async def _play(
    simulator: Simulator, profile: Profile, count: int, interval: int, first: int | None
) -> None:
    # Whole seconds and at least one apart, as many devices can tell no finer time.
    step = max(interval // 1000, 1)
    if first is None:
        first = times.now() // 1000 - (count - 1) * (step - interval // 1000)
    at_once = 1 if interval else _FRAMES_AT_ONCE
    async with simulator.play() as send:
        for start in range(0, count, at_once):
            await trio.sleep(interval / 1000 if start else 0)
            numbers = range(start, min(start + at_once, count))
            frames = [profile.sample(simulator.path, 1000 * (first + n * step)) for n in numbers]
            if None in frames:
                raise UserError(f"This device's profile has no sample frame for {simulator.path}.")
            await send([frame for frame in frames if frame])
