"""The `iridium-modem` source: messages sent to a modem on our own serial port."""

import math
from typing import Any, Final, NoReturn

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from waystation import identity, times
from waystation.config.table import Table
from waystation.errors import LinkError
from waystation.model import digest
from waystation.supervisor import Health
from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.transport import Arrival, Inlet, Memory, SourceContext
from waystation.transports.satellite import dialogue
from waystation.transports.satellite.allowance import Allowance
from waystation.transports.satellite.dialogue import ModemError
from waystation.transports.satellite.modem import Modem
from waystation.transports.satellite.outcomes import NO_NETWORK, Session
from waystation.transports.serial.port import PortSettings, open_line

DEFAULT_SESSIONS_PER_DAY: Final = 24
# A brown-out makes no sound, so an idle modem is asked how it is. That costs nothing.
LOOK_EVERY: Final = 300.0
_PLAN: Final = "plan"
_LAST_READ: Final = "last read"
_LEFT_OVER: Final = "left_in_modem"

_TIME_WITHIN: Final = 5 * SECOND  # its ticks ignore leap seconds


class _Pacing(Struct):
    """It outlives a run, so that a modem that keeps failing is not tried at every restart."""

    failures: int = 0
    not_before: float = -math.inf


class Mailbox(Struct):
    port: PortSettings
    sender: str
    ring_alerts: bool
    register: bool
    check_interval: int | None
    sessions_per_day: int
    default_profile: str | None = None
    pacing: _Pacing = field(default_factory=_Pacing)

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        async with open_line(self.port) as line:
            modem = Modem(line)
            imei = await modem.run(dialogue.start(self.ring_alerts))
            await _Watch(self, modem, imei, inlet, health, await inlet.recall(_PLAN)).run()

    def unwrap(self, arrival: Arrival, memory: Memory) -> Arrival:
        """Recognises a message that we stored but did not get to clear, whatever the clock says."""
        link = arrival.link or {}
        mark = digest(link.get("modem"), link.get("mtmsn"), arrival.payload)
        if link.get(_LEFT_OVER) and memory.get(_LAST_READ) == mark:
            return replace(arrival, note="it was still in the modem, and is already stored")
        memory.set(_LAST_READ, mark)
        return arrival


class _Watch:
    """Lasts as long as the modem stays as we set it up."""

    def __init__(
        self, mailbox: Mailbox, modem: Modem, imei: str, inlet: Inlet, health: Health, plan: Any
    ) -> None:
        self._mailbox = mailbox
        self._modem = modem
        self._imei = imei
        self._inlet = inlet
        self._health = health
        spent, checked_at, mail_waits = plan or (None, 0, False)
        self._checked_at: int = checked_at
        self._mail_waits: bool = mail_waits
        self._allowance = Allowance(mailbox.sessions_per_day, spent)
        self._is_ringing = False
        self._next_check = self._timed_check_at()
        self._ready = f"reading the mailbox of modem {imei} on {mailbox.port.path}"

    async def run(self) -> NoReturn:
        await self._look()
        self._health.up(self._ready)
        if self._mailbox.register and not await self._modem.run(dialogue.is_registered()):
            self._next_check = -math.inf
        while True:
            wait = min(self._seconds_until_session(), LOOK_EVERY)
            if await self._modem.wait_for_ring(wait) and self._mailbox.ring_alerts:
                self._is_ringing = True
                if not self._mail_waits:
                    self._mail_waits = True
                    await self._save()  # Iridium will not ring again
            await self._look()
            if self._seconds_until_session() == 0:
                await self._check()

    def _timed_check_at(self) -> float:
        """A restart does not bring a paid check forward."""
        interval = self._mailbox.check_interval
        if interval is None:
            return math.inf
        left = min(self._checked_at + interval - times.now(), interval)
        return trio.current_time() + left / SECOND

    def _seconds_until_session(self) -> float:
        now = trio.current_time()
        due = max(now if self._mail_waits else self._next_check, self._mailbox.pacing.not_before)
        if due <= now and self._allowance.is_spent(times.now()):
            self._health.up("the mailbox must wait, as max_sessions_per_day is used up")
            return math.inf
        return max(due - now, 0)

    async def _look(self) -> None:
        if await self._modem.run(dialogue.has_restarted()):
            raise ModemError("the modem restarted or fell silent; check its power supply")
        if (now := await self._modem.run(dialogue.network_time())) is not None:
            self._inlet.tell_time(now, "iridium", _TIME_WITHIN)
        held = await self._modem.run(dialogue.buffers())
        if held.mt_flag:
            await self._collect({"mtmsn": held.mtmsn, _LEFT_OVER: True}, None)
        self._is_ringing |= bool(held.ring) and self._mailbox.ring_alerts
        self._mail_waits |= self._is_ringing or held.waiting > 0

    async def _check(self) -> None:
        at = await self._modem.run(dialogue.network_time())
        if at is None:
            self._put_off(Session(NO_NETWORK))
            return
        self._allowance.spend(times.now())
        await self._save()  # first, as a crash must not make a session free
        try:
            session = await self._modem.run(dialogue.attempt(answering=self._is_ringing))
        except LinkError:
            self._pace(Session())
            raise
        if session.mt_status == 1:
            # After Iridium next moves its epoch, network time will be years behind.
            believed = at if at > times.now() - HOUR else None
            await self._collect({"mtmsn": session.mtmsn, "momsn": session.momsn}, believed)
        if session.has_checked_mailbox:
            self._note_success(session)
        else:
            self._put_off(session)
            if session.mo_status == NO_NETWORK:
                self._allowance.refund()
        await self._save()
        if session.mo_status is None:
            raise ModemError(session.reason)

    async def _collect(self, link: dict[str, Any], at: int | None) -> None:
        """Iridium has dropped its copy, so the modem's is cleared only once ours is on disk."""
        mail = await self._modem.run(dialogue.read())
        arrival = Arrival("satellite", self._mailbox.sender, mail.payload, path_time=at)
        arrival.link = {"modem": self._imei, **link}
        if not mail.is_sound:
            arrival.problem = "its checksum was wrong at every reading; check the modem's wiring"
        elif not mail.payload:
            arrival.problem = "the modem lost this message before it was read; check its power"
        await (await self._inlet.submit([arrival], hurry=True)).committed()
        await self._modem.run(dialogue.clear())

    def _note_success(self, session: Session) -> None:
        self._mailbox.pacing = _Pacing()
        self._mail_waits, self._is_ringing = session.mt_queued > 0, False
        self._checked_at = times.now()
        self._next_check = self._timed_check_at()
        self._health.up(self._ready)
        self._health.worked()

    def _put_off(self, session: Session) -> None:
        self._pace(session)
        reason = "Iridium could not deliver" if session.outcome == "sent" else session.reason
        if session.outcome == "operator":
            self._health.failed(LinkError(reason))
        else:
            self._health.up(f"will check the mailbox again: {reason}")

    def _pace(self, session: Session) -> None:
        pacing = self._mailbox.pacing
        pacing.failures += 1
        pacing.not_before = trio.current_time() + session.pause(pacing.failures)

    async def _save(self) -> None:
        plan = (self._allowance.to_save(), self._checked_at, self._mail_waits)
        await self._inlet.remember(_PLAN, plan)


def build(table: Table, context: SourceContext) -> Mailbox:
    port = table.path("port")
    if port is None:
        raise table.missing("port", '"/dev/serial/by-id/usb-example"')
    mailbox = Mailbox(
        PortSettings(port, table.integer("baud", 600, 115_200) or 19_200, "8N1"),
        identity.named(context.device(table, "device").name),
        ring_alerts=table.flag("ring_alerts", default=True),
        register=table.flag("register"),
        check_interval=table.duration("check_interval", MINUTE, 4 * DAY),
        sessions_per_day=table.integer("max_sessions_per_day", 1, 10**6)
        or DEFAULT_SESSIONS_PER_DAY,
    )
    if not mailbox.ring_alerts and mailbox.check_interval is None:
        fix = 'Add check_interval = "6h", or remove this key.'
        raise table.fault("ring_alerts", "is off, so the mailbox would never be read", fix)
    return mailbox
