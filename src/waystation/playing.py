"""Playing a device to one of a gateway's sources, through that source's simulator."""

from typing import Final

import trio

from waystation import plugins, times
from waystation.config.gateway import GatewayConfig
from waystation.errors import LinkError, UserError, leaves
from waystation.profile import Profile
from waystation.simulation import Simulator
from waystation.transport import DeviceInfo

_FRAMES_AT_ONCE: Final = 2000


def play(
    config: GatewayConfig,
    source: str,
    device: DeviceInfo,
    count: int,
    interval: int,
    first: int | None,
) -> None:
    """`first` is the time of the first reading, in seconds."""
    source_type = config.source_types[source]
    if source_type not in plugins.available("simulators"):
        raise UserError(f"A source of type {source_type} has no simulator.")
    simulator = plugins.load("simulators", source_type)(config.sources[source], device)
    profile = device.profile or config.default_profiles.get(source) or config.json_profile
    try:
        trio.run(_play, simulator, profile, count, interval, first)
    except* LinkError as errors:
        raise UserError(f"The simulation failed: {next(leaves(errors))}.") from None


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
