"""Importing a log file."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Final

from waystation import identity, plugins
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.intake.batches import Tally
from waystation.model import digest
from waystation.profile import Profile
from waystation.store import opening
from waystation.transport import MAX_PAYLOAD, Arrival
from waystation.writing import open_writer

# Small enough that a running gateway's other sources barely wait.
_FRAMES_PER_COMMIT: Final = 1000
_BYTES_PER_COMMIT: Final = 64 * 1024
# Fewer frames go at once if their profile is so slow.
_SECONDS_PER_COMMIT: Final = 2.0
_FEWEST_FRAMES: Final = 20


def import_log(config: GatewayConfig, device: str, file: BinaryIO) -> Iterator[Tally]:
    """The running total after each commit. The place of a problem in it is a line number."""
    sender = _sender(config, device)
    settings = config.devices.get(device)
    frames = read_log(file, sender, (settings and settings.profile) or config.json_profile)
    total = Tally()
    with open_writer(config) as writer:
        for chunk in chunks(frames):
            tally = writer.commit([arrival for _, arrival in chunk])
            for problem in tally.problems:
                problem.place = chunk[problem.place][0]
            total.add(tally, 0)
            yield total


def read_log(file: BinaryIO, sender: str, profile: Profile) -> Iterator[tuple[int, Arrival]]:
    """Each frame with its line number. A framing needs no importer if it is one of a stream."""
    name = profile.framing if profile.framing in plugins.available("importers") else "rawlog"
    frames: Iterator[tuple[int, Arrival]] = plugins.load("importers", name)(file, sender, profile)
    file_name = os.fsencode(Path(str(getattr(file, "name", ""))).name)
    for line, arrival in frames:
        # Two days' files may begin alike.
        arrival.message_id = f"{digest(file_name, arrival.message_id):x}"
        # The intake still sees that it is too long, and a running daemon can be sent it.
        arrival.payload = arrival.payload[: MAX_PAYLOAD + 1]
        yield line, arrival


def _sender(config: GatewayConfig, name: str) -> str:
    """A mistyped name must not file a log under a device that does not exist."""
    if name in config.devices:
        return identity.named(name)
    with opening.for_reading(config) as store:
        if name.isprintable() and store.devices.find([identity.named(name)]):
            return identity.named(name)
    fix = f"Add a [devices.{name}] table with its profile. {suggest(name, config.devices)}"
    raise UserError(f"There is no device {name!r} in the config. {fix}")


def chunks(frames: Iterable[tuple[int, Arrival]]) -> Iterator[list[tuple[int, Arrival]]]:
    chunk, size, most = [], 0, _FEWEST_FRAMES
    for frame in frames:
        chunk.append(frame)
        size += len(frame[1].payload)
        if len(chunk) >= most or size >= _BYTES_PER_COMMIT:
            began = time.monotonic()
            yield chunk
            in_time = len(chunk) * _SECONDS_PER_COMMIT / max(time.monotonic() - began, 0.001)
            most = min(max(int(in_time), _FEWEST_FRAMES), _FRAMES_PER_COMMIT)
            chunk, size = [], 0
    if chunk:
        yield chunk
