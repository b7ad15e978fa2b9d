"""The `serial` source: one device that sends frames unasked."""

import math
from contextlib import suppress
from typing import Final

import trio
from msgspec import Struct

from waystation import identity, times
from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.firmware_profiles.json import profile as json_profile
from waystation.profile import Frame, Profile
from waystation.supervisor import Health
from waystation.transport import Inlet, Receipt, SourceContext
from waystation.transports.framing import Framing, Piece, read_framing
from waystation.transports.framing.options import read_hex
from waystation.transports.heartbeat.formats import read_marked
from waystation.transports.serial.acknowledging import Debts
from waystation.transports.serial.noise import NoiseAllowance, read_allowance
from waystation.transports.serial.port import Line, PortSettings, open_line, read_port

_LAST_WORDS_TIMEOUT: Final = 1.0
# Of not reading: the device may then have tried again, and its bytes no longer tell the time.
_LATE_AFTER: Final = 0.5
_STALE_AFTER: Final = 4.0
_TOO_NOISY: Final = "; dropping noise, so check baud, mode, framing and the device's profile"


class SerialSource(Struct):
    port: PortSettings
    device: str
    profile: Profile
    framing: Framing
    ack: bytes
    silence_timeout: int | None
    allowance: NoiseAllowance
    default_profile: str = "json"

    @property
    def cannot_wait(self) -> bool:
        return not self.ack

    async def run(self, inlet: Inlet, health: Health) -> None:
        session = _Session(self, inlet, health)
        try:
            async with open_line(self.port) as line:
                await session.read(line)
        except LinkError:
            await session.lose_port()
            raise
        except trio.Cancelled:
            with trio.move_on_after(_LAST_WORDS_TIMEOUT, shield=True):
                await session.stop()
            raise


class _Session:
    """One opening of the port."""

    def __init__(self, source: SerialSource, inlet: Inlet, health: Health) -> None:
        self._source = source
        self._inlet = inlet
        self._health = health
        self._framer = source.framing()
        self._sender = identity.named(source.device)
        self._unsent: list[Piece] = []  # read, so a cancellation must not lose them
        self._debts = Debts()
        self._behind = 0.0  # how long the port's unread bytes may have waited
        self._have_waited = False

    async def read(self, line: Line) -> None:
        source, allowance = self._source, self._source.allowance
        silence = source.silence_timeout / 1000 if source.silence_timeout else math.inf
        heard_at = trio.current_time()
        self._health.up(f"reading {source.port.path}")
        while True:
            idle_at = heard_at + (self._framer.patience or math.inf)
            wake_at = min(idle_at, heard_at + silence, allowance.report_at)
            if data := await line.receive(wake_at - trio.current_time()):
                heard_at = trio.current_time()
                self._unsent = self._framer.feed(data)
                self._have_waited = self._behind > _STALE_AFTER
                if self._behind and not line.has_input():
                    self._behind = 0
            elif wake_at == idle_at:
                self._unsent = self._framer.idle()
            elif wake_at == heard_at + silence:
                span = times.format_duration(source.silence_timeout or 0)
                raise LinkError(f"{source.port.path} was silent for {span}")
            await self._hand_over(line)

    async def lose_port(self) -> None:
        allowance, now = self._source.allowance, trio.current_time()
        held = self._framer.flush("the port went away in the middle of this frame")
        self._unsent += [piece for piece in held if piece.is_frame or allowance.admits(piece, now)]
        self._unsent += allowance.report()
        await self._submit()

    async def stop(self) -> None:
        self._unsent += self._framer.flush("the gateway stopped in the middle of this frame")
        self._unsent += self._source.allowance.report()
        await self._submit()

    async def _hand_over(self, line: Line) -> None:
        source, allowance, now = self._source, self._source.allowance, trio.current_time()
        if self._framer.checked or not self._unsent:
            sound = [piece.is_frame for piece in self._unsent]
        else:
            # A vendor's codec may be slow.
            sound = await trio.to_thread.run_sync(
                self._judge, self._unsent.copy(), abandon_on_cancel=True
            )
        self._unsent = allowance.report(now) + [
            piece
            for piece, is_sound in zip(self._unsent, sound, strict=True)
            if is_sound or allowance.admits(piece, now)
        ]
        self._health.up(f"reading {source.port.path}{_TOO_NOISY if allowance.is_dropping else ''}")
        if any(sound):
            self._health.worked()
        if source.ack:
            self._unsent = self._debts.take(self._unsent)
        needs_commit = bool(source.ack) and any(piece.is_frame for piece in self._unsent)
        receipt = await self._submit(hurry=needs_commit)
        if receipt and needs_commit:
            await receipt.committed()
        if (took := trio.current_time() - now) > _LATE_AFTER and line.has_input():
            self._behind += took
        if source.ack and (count := self._debts.settle(is_late=self._behind > 0)):
            await line.send(source.ack * count)

    async def _submit(self, hurry: bool = False) -> Receipt | None:
        if not self._unsent:
            return None
        arrivals = [piece.arrival("serial", self._sender) for piece in self._unsent]
        for arrival in arrivals if self._have_waited else ():
            arrival.waited = True
        receipt = await self._inlet.submit(arrivals, hurry=hurry)
        self._unsent = []
        return receipt

    def _judge(self, pieces: list[Piece]) -> list[bool]:
        """With no checksum, only the profile can tell a frame from noise."""
        now = times.now()
        return [piece.is_frame and self._is_readable(piece.payload, now) for piece in pieces]

    def _is_readable(self, payload: bytes, now: int) -> bool:
        with suppress(Exception):  # a plug-in's fault, which the intake reports
            frame, profile = Frame(payload, "serial", None, now), self._source.profile
            if read_marked(payload) or profile.heartbeat(frame):
                return True
            decoded = profile.decode(frame)
            return bool(decoded.readings or decoded.facts)
        return False


def build(table: Table, context: SourceContext) -> SerialSource:
    port = read_port(table)
    device = context.device(table, "device")
    if table.text("profile"):
        raise table.fault(
            "profile", "belongs to the device", f"Move it to [devices.{device.name}]."
        )
    profile = device.profile or json_profile.build(Table({}))
    return SerialSource(
        port,
        device.name,
        profile,
        read_framing(table, profile.framing, binary=profile.binary),
        read_hex(table, "ack"),
        table.duration("silence_timeout", low=times.SECOND),
        read_allowance(table),
    )
