"""The `semtech-udp` source: listens to packet forwarders at a site with no network server."""

import logging
import socket
from contextlib import suppress
from typing import Final, NoReturn, Self

import trio

from waystation import times
from waystation.config import network
from waystation.config.network import Endpoint, Guests
from waystation.config.table import Table
from waystation.errors import LinkError, describe
from waystation.supervisor import Health
from waystation.transport import Arrival, Inlet, Memory, SourceContext
from waystation.transports.lorawan import datagrams
from waystation.transports.lorawan.keyring import Keyring

log = logging.getLogger(__name__)

DEFAULT_PORT: Final = 1700
_MAX_DATAGRAM: Final = 65_535
_RECEIVE_BUFFER: Final = 2 * 1024 * 1024
_BATCH: Final = 256
_FAREWELL_TIMEOUT: Final = 1.0
_COMPLAINT_INTERVAL: Final = 600.0


class SemtechListener:
    default_profile: str | None = None
    cannot_wait = True

    def __init__(self, listen: Endpoint, guests: Guests, keyring: Keyring) -> None:
        self.listen = listen
        self._guests = guests
        self._keyring = keyring
        self._next_complaint = 0.0

    def unwrap(self, arrival: Arrival, memory: Memory) -> Arrival:
        return self._keyring.unwrap(arrival, memory)

    def follow(self, fresh: Self) -> None:
        self._keyring = fresh._keyring

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        try:
            with await self._bind() as udp:
                health.up(f"listening on {self.listen}")
                while True:
                    await trio.lowlevel.wait_readable(udp)
                    if arrivals := self._drain(udp):
                        await _hand_over(arrivals, inlet)
                    health.worked()
                    health.heard(deaf_after=60)  # forwarders send a keep-alive every 10 s
        except OSError as error:
            raise LinkError(f"cannot listen on {self.listen}: {describe(error)}") from None

    async def _bind(self) -> socket.socket:
        family, address = await resolve(self.listen)
        udp = socket.socket(family, socket.SOCK_DGRAM)
        try:
            if family == socket.AF_INET6:
                udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            udp.bind(address)
        except OSError:
            udp.close()
            raise
        udp.setblocking(False)
        return udp

    def _drain(self, udp: socket.socket) -> list[Arrival]:
        """Take what waits, without a checkpoint at which acknowledged frames could be lost."""
        arrivals: list[Arrival] = []
        for _ in range(_BATCH):
            try:
                datagram, peer = udp.recvfrom(_MAX_DATAGRAM)
            except BlockingIOError:
                break
            if not self._admits(peer[0]):
                continue
            # A forwarder never sends a frame again, and is deaf while it waits for this.
            if answer := datagrams.answer(datagram):
                with suppress(OSError):
                    udp.sendto(answer, peer)
            arrivals += datagrams.read(datagram, times.now())
            if len(arrivals) >= _BATCH:
                break
        return arrivals

    def _admits(self, peer: str) -> bool:
        try:
            self._guests.admit(peer)
        except LinkError as error:
            if trio.current_time() >= self._next_complaint:
                self._next_complaint = trio.current_time() + _COMPLAINT_INTERVAL
                log.warning("ignoring datagrams from %s: %s", peer, error)
            return False
        return True


async def _hand_over(arrivals: list[Arrival], inlet: Inlet) -> None:
    try:
        await inlet.submit(arrivals)
    except trio.Cancelled:
        with trio.move_on_after(_FAREWELL_TIMEOUT, shield=True):
            await inlet.submit(arrivals)
        raise


async def resolve(endpoint: Endpoint) -> tuple[socket.AddressFamily, tuple[object, ...]]:
    found = await trio.socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_DGRAM)
    # Most forwarders know only IPv4.
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, address


def build(table: Table, context: SourceContext) -> SemtechListener:
    listen = network.read_address(table, DEFAULT_PORT)
    guests = network.read_guests(table, unauthenticated=listen)
    return SemtechListener(listen, guests, Keyring(context.devices.values()))
