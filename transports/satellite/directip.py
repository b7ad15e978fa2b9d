"""The `directip` source: Iridium's gateway connects to us, once for each message."""

from contextlib import suppress
from typing import Final, NoReturn

import trio
from msgspec import Struct

from waystation import listening
from waystation.config import network
from waystation.config.network import Endpoint, Guests
from waystation.config.table import Table
from waystation.supervisor import Health
from waystation.transport import Arrival, Inlet, SourceContext
from waystation.transports.satellite import elements
from waystation.transports.satellite.message import DamageError, damaged

DEFAULT_PORT: Final = 10800
MAX_CONNECTIONS: Final = 128  # that are sending, and as many again that await their commit
MESSAGE_TIMEOUT: Final = 30.0
_KEPT_OF_GARBAGE: Final = 4096


class DirectIp(Struct):
    listen: Endpoint
    guests: Guests
    confirm: bool
    default_profile: str | None = None

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        sending, storing = listening.Slots(MAX_CONNECTIONS), listening.Slots(MAX_CONNECTIONS)

        async def take(stream: trio.abc.Stream, peer: str) -> None:
            self.guests.admit(peer)
            arrival, is_whole = await _receive(stream, peer, sending)
            if arrival is None:
                return
            with trio.CancelScope() as scope, storing.hold(scope, peer):
                await (await inlet.submit([arrival], hurry=is_whole)).committed()
                health.worked()
                # Even one that makes no sense: a refusal would block the queue behind it.
                if is_whole and self.confirm:
                    with suppress(trio.BrokenResourceError):  # Iridium need not wait for it
                        await stream.send_all(elements.ACCEPTED)

        listeners = await listening.bind(self.listen)
        health.up(f"listening on {self.listen}")
        await listening.serve(listeners, None, take)


async def _receive(
    stream: trio.abc.Stream, peer: str, slots: listening.Slots
) -> tuple[Arrival | None, bool]:
    """What the peer sent, if anything, and whether that was all of a message."""
    reader = elements.MessageReader()
    is_whole, reason = False, "the connection ended or stalled in the middle of it"
    with trio.move_on_after(MESSAGE_TIMEOUT) as scope, slots.hold(scope, peer):
        try:
            while not is_whole and (data := await stream.receive_some()):
                is_whole = reader.feed(data)
        except DamageError as error:
            reason = str(error)
        except trio.BrokenResourceError:
            pass
    raw = bytes(reader.raw)
    if not is_whole:
        return damaged(raw[:_KEPT_OF_GARBAGE], reason) if raw else None, False
    try:
        return elements.parse(raw).arrival(), True
    except DamageError as error:
        return damaged(raw, error), True


def build(table: Table, context: SourceContext) -> DirectIp:
    listen = network.read_address(table, DEFAULT_PORT)
    confirm = table.flag("confirm", default=True)
    return DirectIp(listen, network.read_guests(table, listen), confirm)
