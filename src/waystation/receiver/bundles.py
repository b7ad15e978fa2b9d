"""Importing a bundle at a receiver, running or not."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import BinaryIO

from msgspec import Struct

from waystation import control, times
from waystation.config.receiver import ReceiverConfig
from waystation.derive.service import settle
from waystation.errors import UserError
from waystation.receiver import access
from waystation.receiver.loading import Loader, Shipment
from waystation.store import opening
from waystation.store.receiver import ReceiverStore
from waystation.wire import bundles
from waystation.wire.batches import BatchDecoder, Received
from waystation.wire.messages import ProtocolError


class Counts(Struct):
    found: int = 0
    changes: int = 0  # to the receiver's records
    refused: int = 0  # of devices that the gateway may not speak for
    damaged_batches: int = 0

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def import_bundle(config: ReceiverConfig, file: BinaryIO, *, salvage: bool) -> Iterator[Counts]:
    """Yields the counts so far. Without `salvage`, a damaged bundle changes nothing."""
    try:
        heading = bundles.Reader(file).heading
    except ProtocolError as error:
        raise UserError(f"Cannot import {file.name}: {error}.") from None
    if not salvage:
        file.seek(0)
        if damage := bundles.find_damage(bundles.Reader(file)):
            fix = "Copy or export it again, or take what is sound with --salvage."
            raise UserError(f"Nothing was imported from {file.name}: {damage}. {fix}")
    file.seek(0)
    counts = Counts()
    with ExitStack() as stack:
        load = _way_in(config, stack)
        try:
            for batch in bundles.Reader(file).batches():
                counts.add(load(control.LoadBundled(heading, batch)) if batch else _DAMAGED)
                yield counts
        except ProtocolError:
            counts.add(_DAMAGED)
    yield counts


def load_batch(
    store: ReceiverStore, config: ReceiverConfig, request: control.LoadBundled
) -> Counts:
    heading = request.heading
    if (grant := access.admit_gateway(store, config, heading.gateway)) is None:
        fix = f"Make it a token, or add a table [gateways.NAME] with its site, {heading.site!r}."
        raise UserError(f"Gateway {heading.gateway!r} is unknown here, or revoked. {fix}")
    try:
        loader = Loader(store, config, grant, heading.site, heading.store)
        batch = BatchDecoder(heading.site).decode(request.batch)
        if not isinstance(batch, Received):
            raise ProtocolError("it holds a heartbeat")
    except ProtocolError as error:
        raise UserError(f"The bundle is refused: {error}.") from None
    uids = [batch.devices[record.device].uid for record in batch.records]
    shipment = Shipment(loader, batch, times.now())
    with store.transaction():
        before = store.records.head()
        Loader.write(store, config, [shipment])
        changes = store.records.head() - before
    strangers = set(loader.settle(shipment))
    return Counts(len(uids), changes, sum(uid in strangers for uid in uids))


def _way_in(config: ReceiverConfig, stack: ExitStack) -> Callable[[control.LoadBundled], Counts]:
    if (client := stack.enter_context(control.connect(config.store_path))) is not None:
        return partial(client.ask, kind=Counts)
    store = stack.enter_context(opening.for_writing(config))
    return partial(load_batch, stack.enter_context(_settled(store, config)), config)


@contextmanager
def _settled(store: ReceiverStore, config: ReceiverConfig) -> Iterator[ReceiverStore]:
    yield store
    settle(store, config.time_rules, config.plan, times.now())


_DAMAGED = Counts(damaged_batches=1)
