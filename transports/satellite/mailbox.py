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
from waystation.times import DAY, MINUTE, SECOND
from waystation.transport import Arrival, Inlet, Memory, SourceContext
from waystation.transports.satellite import dialogue
from waystation.transports.satellite.allowance import Allowance
from waystation.transports.satellite.dialogue import ModemError
from waystation.transports.satellite.errands import Errands
from waystation.transports.satellite.outcomes import Retries, Session
from waystation.transports.satellite.station import (
    LEFT_OVER,
    Bill,
    Station,
    open_station,
    read_modem_port,
)
from waystation.transports.serial.port import PortSettings

DEFAULT_SESSIONS_PER_DAY: Final = 24
# A brown-out makes no sound, so an idle modem is asked how it is. That costs nothing.
LOOK_EVERY: Final = 300.0
_PLAN: Final = "plan"
_LAST_READ: Final = "last read"


class Mailbox(Struct):
    port: PortSettings
    sender: str
    ring_alerts: bool
    register: bool
    check_interval: int | None
    sessions_per_day: int
    default_profile: str | None = None
    retries: Retries = field(default_factory=Retries)
    errands: Errands = field(default_factory=Errands)

    async def run(self, inlet: Inlet, health: Health) -> NoReturn:
        async with open_station(self.port, inlet, self.sender, self.ring_alerts) as station:
            await _Watch(self, station, health, await inlet.recall(_PLAN)).run()

    async def transmit(self, payload: bytes, bill: Bill, inlet: Inlet) -> Session:
        """For an upstream that shares the modem."""
        return await self.errands.ask(payload, bill)

    def unwrap(self, arrival: Arrival, memory: Memory) -> Arrival:
        """Recognises a message that we stored but did not get to clear, whatever the clock says."""
        link = arrival.link or {}
        mark = digest(link.get("modem"), link.get("mtmsn"), arrival.payload)
        if link.get(LEFT_OVER) and memory.get(_LAST_READ) == mark:
            return replace(arrival, note="it was still in the modem, and is already stored")
        memory.set(_LAST_READ, mark)
        return arrival


class _Watch:
    """Lasts as long as the modem stays as we set it up."""

    def __init__(self, mailbox: Mailbox, station: Station, health: Health, plan: Any) -> None:
        self._mailbox = mailbox
        self._station = station
        self._modem = station.modem
        self._health = health
        spent, checked_at, mail_waits = plan or (None, 0, False)
        self._checked_at: int = checked_at
        self._mail_waits: bool = mail_waits
        self._allowance = Allowance(mailbox.sessions_per_day, spent)
        self._is_ringing = False
        self._next_check = self._timed_check_at()
        self._ready = f"reading the mailbox of modem {station.imei} on {mailbox.port.path}"

    async def run(self) -> NoReturn:
        await self._look()
        self._health.up(self._ready)
        if self._mailbox.register and not await self._modem.run(dialogue.is_registered()):
            self._next_check = -math.inf
        errands = self._mailbox.errands
        while True:
            rang = False
            with errands.until_asked():
                rang = await self._modem.wait_for_ring(
                    min(self._seconds_until_session(), LOOK_EVERY)
                )
            if rang and self._mailbox.ring_alerts:
                self._is_ringing = True
                if not self._mail_waits:
                    self._mail_waits = True
                    await self._save()  # Iridium will not ring again
            await self._look()
            if errands.waiting:
                await self._run_errand()
            elif self._seconds_until_session() == 0:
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
        due = max(now if self._mail_waits else self._next_check, self._mailbox.retries.not_before)
        if due <= now and self._allowance.is_spent(times.now()):
            self._health.up("the mailbox must wait, as max_sessions_per_day is used up")
            return math.inf
        return max(due - now, 0)

    async def _look(self) -> None:
        held = await self._station.look()
        self._is_ringing |= bool(held.ring) and self._mailbox.ring_alerts
        self._mail_waits |= self._is_ringing or held.waiting > 0

    async def _check(self) -> None:
        bill = Bill(self._pay, self._refund)
        with self._mailbox.retries.counting_errors():
            session = await self._station.exchange(None, bill, self._is_ringing)
        if not session.has_checked_mailbox:
            self._put_off(session)
        await self._conclude(session)

    async def _run_errand(self) -> None:
        """Its session checks the mailbox too."""
        with self._mailbox.errands.take() as errand:
            errand.session = await self._station.exchange(
                errand.payload, errand.bill, self._is_ringing
            )
        await self._conclude(errand.session)

    async def _conclude(self, session: Session) -> None:
        if session.has_checked_mailbox:
            self._note_success(session)
            await self._save()
        if session.mo_status is None:
            raise ModemError(session.reason)

    async def _pay(self) -> None:
        self._allowance.spend(times.now())
        await self._save()

    async def _refund(self) -> None:
        self._allowance.refund()
        await self._save()

    def _note_success(self, session: Session) -> None:
        self._mailbox.retries = Retries()
        self._mail_waits, self._is_ringing = session.mt_queued > 0, False
        self._checked_at = times.now()
        self._next_check = self._timed_check_at()
        self._health.up(self._ready)
        self._health.worked()

    def _put_off(self, session: Session) -> None:
        self._mailbox.retries.failed(session)
        reason = "Iridium could not deliver" if session.outcome == "sent" else session.reason
        if session.outcome == "operator":
            self._health.failed(LinkError(reason))
        else:
            self._health.up(f"will check the mailbox again: {reason}")

    async def _save(self) -> None:
        plan = (self._allowance.to_save(), self._checked_at, self._mail_waits)
        await self._station.inlet.remember(_PLAN, plan)


def build(table: Table, context: SourceContext) -> Mailbox:
    mailbox = Mailbox(
        read_modem_port(table),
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
