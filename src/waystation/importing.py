"""Importing a log file: through the running gateway, or straight into the store if none runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, Final, TypeAlias

from waystation import control, identity, plugins
from waystation.clock import Clock
from waystation.config.gateway import IMPORT_SOURCE, GatewayConfig
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.intake.pipeline import Batch, Pipeline, Tally
from waystation.store import database, schema
from waystation.store.gateway import GatewayStore
from waystation.transport import Arrival

Commit: TypeAlias = Callable[[list[Arrival]], Tally]

# Small enough that a running gateway's other sources barely wait.
_FRAMES_PER_COMMIT: Final = 1000
_BYTES_PER_COMMIT: Final = 64 * 1024


def import_log(config: GatewayConfig, device: str, file: BinaryIO) -> Iterator[Tally]:
    """The running total after each commit. The place of a problem in it is a line number."""
    sender = _sender(config, device)
    settings = config.devices.get(device)
    binary = settings is not None and settings.profile is not None and settings.profile.binary
    frames = plugins.load("importers", "rawlog")(file, sender, binary)
    total = Tally()
    with _committer(config, device) as commit:
        for chunk in _chunks(frames):
            tally = commit([arrival for _, arrival in chunk])
            for problem in tally.problems:
                problem.place = chunk[problem.place][0]
            total.add(tally, 0)
            yield total


def _sender(config: GatewayConfig, name: str) -> str:
    """A mistyped name must not file a log under a device that does not exist."""
    if name in config.devices:
        return identity.named(name)
    with database.reader(config.store_path, schema.GATEWAY) as connection:
        devices = GatewayStore(connection).devices
        if name.isprintable() and devices.find([identity.named(name)]):
            return identity.named(name)
    fix = f"Add a [devices.{name}] table with its profile. "
    fix += suggest(name, config.devices) if config.devices else ""
    raise UserError(f"There is no device {name!r} in the config. {fix}".strip())


@contextmanager
def _committer(config: GatewayConfig, device: str) -> Iterator[Commit]:
    with ExitStack() as stack:
        if client := stack.enter_context(control.connect(config.data_dir)):
            settings = config.settings_digest(device)
            yield lambda arrivals: client.ask(control.Import(device, settings, arrivals), Tally)
            return
        store = GatewayStore(
            stack.enter_context(database.writer(config.store_path, schema.GATEWAY))
        )
        pipeline = Pipeline(store, config)
        clock = Clock(config.clock.trust_system, store.events.clocks.latest())
        with database.explained(config.store_path):
            yield lambda arrivals: pipeline.commit([Batch(IMPORT_SOURCE, clock.stamp(), arrivals)])[
                0
            ]


def _chunks(frames: Iterable[tuple[int, Arrival]]) -> Iterator[list[tuple[int, Arrival]]]:
    chunk, size = [], 0
    for frame in frames:
        chunk.append(frame)
        size += len(frame[1].payload)
        if len(chunk) >= _FRAMES_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
