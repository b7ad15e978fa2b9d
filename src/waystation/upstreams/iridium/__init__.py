"""The `iridium` upstream: the most valuable records through an attached modem, within a budget."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from msgspec import Struct

from waystation.config.table import Table
from waystation.transports.satellite.dialogue import SESSION_LIMIT
from waystation.transports.satellite.mailbox import Mailbox
from waystation.transports.satellite.station import OwnPort, Transmitter, read_modem_port
from waystation.upstreams.interface import Sender, Traits, UpstreamContext
from waystation.upstreams.iridium.link import IridiumLink
from waystation.upstreams.iridium.spending import Tariff, read_tariff
from waystation.wire.sealing import Seal, read_secret

TRAITS: Final = Traits(
    revises=True,  # by the full copy, so nothing waits for our clock
    types=("position", "event"),
    window=1,
    sketches=True,
    answer_timeout=5.0 * SESSION_LIMIT,  # a mailbox check may come before our session
)


class IridiumUpstream(Struct):
    modem: Transmitter
    seal: Seal
    tariff: Tariff
    traits: Traits = TRAITS
    link: IridiumLink | None = None

    @property
    def address(self) -> str:
        return f"the modem on {self.modem.port.path}"

    @asynccontextmanager
    async def connect(self, sender: Sender) -> AsyncIterator[IridiumLink]:
        if isinstance(self.modem, OwnPort):
            await self.modem.look(sender.inlet)
        if self.link is None:
            self.link = await IridiumLink.restore(sender, self.modem, self.seal, self.tariff)
        self.link.reset()
        yield self.link


def build(table: Table, context: UpstreamContext) -> IridiumUpstream:
    modem = _read_modem(table, context)
    if table.flag("no_ip_link"):
        if "standby_for" in table:
            raise table.fault("no_ip_link", "contradicts standby_for", "Remove one of them.")
    elif "standby_for" not in table:
        raise table.missing("standby_for", '"hq", or no_ip_link = true to send at all times')
    tariff, secret = read_tariff(table), read_secret(table, "key_file")
    if not table.flag("allow_plaintext") and secret is None:
        fault = "is missing, so anyone with a radio could read the positions"
        fix = "Make a key with `openssl rand -hex 32`, or set allow_plaintext = true."
        raise table.fault("key_file", fault, fix)
    return IridiumUpstream(modem, Seal(context.gateway_id, secret), tariff)


def _read_modem(table: Table, context: UpstreamContext) -> Transmitter:
    """A source that reads the same modem holds its port, and so sends for us."""
    port = read_modem_port(table)
    device = os.path.realpath(port.path)
    for name, source in context.sources.items():
        if isinstance(source, Mailbox) and os.path.realpath(source.port.path) == device:
            if "baud" in table and port.baud != source.port.baud:
                raise table.fault("baud", f"differs from that of sources.{name}", "Remove it.")
            context.leans_on.add(name)
            return source
    return OwnPort(port)
