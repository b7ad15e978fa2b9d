"""Everything that we say to an Iridium 9602 or 9603, for receiving and for sending.

A dialogue is a generator that yields requests, is sent their replies, and returns its result. It
does no I/O: `modem.Modem` runs one over a port. Only `attempt` costs money.

The order is `start` once, and then for each session `load`, `attempt`, `read` if a message came,
and `clear` when that message is on disk. After a `ModemError`, begin again with `start`.
"""

import re
from collections.abc import Generator
from typing import Final, TypeAlias, TypeVar

from msgspec import Struct

from waystation.errors import LinkError
from waystation.transports.satellite.outcomes import TRAFFIC_BAN, Session
from waystation.transports.satellite.replies import Reply, Request

T = TypeVar("T")
Dialogue: TypeAlias = Generator[Request, Reply, T]

MAX_SENT: Final = 340
MAX_RECEIVED: Final = 270
SESSION_LIMIT: Final = 60  # seconds
# Network time counts ticks from an epoch that Iridium moves before 32 bits overflow, next by 2037.
EPOCHS: Final = {1: 1_173_325_821_000, 2: 1_399_818_235_000, 3: 1_739_556_857_000}
TICK: Final = 90  # ms
_PROBES: Final = 5
_MAX_STALE_REPLIES: Final = 200
_READS: Final = 5
_NUMBER: Final = r"\s*(-?[0-9]{1,6})\s*"
_SIX_NUMBERS: Final = ",".join([_NUMBER] * 6)
_WRITE_FAULTS: Final = {"1": "bytes were lost", "2": "its checksum is wrong", "3": "it is too long"}


class ModemError(LinkError):
    """The modem is not in the state that we believed."""


class Buffers(Struct):
    mo_flag: int
    momsn: int
    mt_flag: int
    mtmsn: int
    ring: int  # an alert is unanswered
    waiting: int  # messages at Iridium, as of the last session


class Mail(Struct):
    payload: bytes  # empty if the buffer is
    is_sound: bool


def checksum(payload: bytes) -> bytes:
    return (sum(payload) & 0xFFFF).to_bytes(2)


def start(ring_alerts: bool) -> Dialogue[str]:
    """Wake and set up the modem, leaving a received message in place. Returns its IMEI."""
    for _ in range(_PROBES):
        # Unlike a bare AT, this is answered in words whatever profile the modem has stored.
        if (yield Request(b"ATV1\r", timeout=2.0)).final is not None:
            break
    else:
        raise ModemError("the modem does not answer; check its power, wiring and baud")
    own_imei = yield from imei()
    settings = ("E0", "&D0", "&K0", f"+SBDMTA={ring_alerts:d}", f"+SBDST={SESSION_LIMIT}")
    for setting in settings:
        yield from command(f"AT{setting}")
    yield from clear(received=False)
    return own_imei


def imei() -> Dialogue[str]:
    """It skips late replies to earlier commands, and so brings us into step with the modem."""
    request = Request(b"AT+CGSN\r")
    for _ in range(_MAX_STALE_REPLIES):
        reply = yield request
        if found := _find(reply, "[0-9]{15}"):
            return found[0]
        if reply.final is None:
            break
        request = Request(b"")
    raise ModemError("the device on the port states no IMEI")


def command(text: str) -> Dialogue[Reply]:
    reply = yield Request(f"{text}\r".encode())
    if reply.final != "OK":
        raise ModemError(f"the modem {'refused' if reply.final else 'did not answer'} {text}")
    return reply


def has_restarted() -> Dialogue[bool]:
    """A brown-out silently undoes `start`, and empties both buffers."""
    reply = yield Request(b"AT+SBDST?\r")
    return reply.echoed or reply.final is None or _find(reply, r"\+SBDST:\s*0+") is not None


def is_registered() -> Dialogue[bool]:
    """Whether Iridium knows where to send ring alerts."""
    return int((yield from _ask("AT+SBDREG?", rf"\+SBDREG:{_NUMBER}"))[1]) == 2


def traffic_ban() -> Dialogue[int]:
    """The seconds that are left of one."""
    found = yield from _ask("AT+SBDLOE", rf"\+SBDLOE:{_NUMBER},{_NUMBER}")
    return int(found[2]) if int(found[1]) == 0 else 0


def network_time(epoch: int = EPOCHS[3]) -> Dialogue[int | None]:
    """None until the modem has seen a satellite. Old firmware hangs in a session before that."""
    found = yield from _ask("AT-MSSTM", r"-MSSTM:\s*(?:([0-9a-fA-F]{1,8})|no network service)")
    return None if found[1] is None else epoch + int(found[1], 16) * TICK


def buffers() -> Dialogue[Buffers]:
    found = yield from _ask("AT+SBDSX", rf"\+SBDSX:{_SIX_NUMBERS}")
    return Buffers(*map(int, found.groups()))


def write(payload: bytes) -> Dialogue[None]:
    reply = yield Request(b"AT+SBDWB=%d\r" % len(payload))
    if reply.final == "READY":
        reply = yield Request(payload + checksum(payload))
    status = _find(reply, "[0-9]")
    if status is None or status[0] != "0":  # OK follows a failure too
        fault = _WRITE_FAULTS.get(status[0] if status else "", "it gave no reason")
        raise ModemError(f"the modem did not take the message: {fault}")


def load(payload: bytes | None) -> Dialogue[None]:
    """Make sure that a session would send exactly this payload, or none, and wipe no message."""
    yield from clear(received=False) if payload is None else write(payload)
    held = yield from buffers()
    if held.mt_flag:
        raise ModemError("the modem holds a message that a session would wipe")
    if bool(held.mo_flag) != (payload is not None):
        raise ModemError("the modem does not hold what we gave it")


def attempt(has_payload: bool, answering: bool = False) -> Dialogue[Session]:
    """One session, after `load`."""
    reply = yield Request(b"AT+SBDIXA\r" if answering else b"AT+SBDIX\r", SESSION_LIMIT + 30.0)
    found = _find(reply, rf"\+SBDIXA?:{_SIX_NUMBERS}")
    result = Session(*map(int, found.groups())) if found else Session()
    if result.mo_status == TRAFFIC_BAN:
        result.ban = yield from traffic_ban()
    elif has_payload and result.outcome == "sent" and (yield from has_restarted()):
        result.mo_status = None  # an emptied buffer is "sent" too
    return result


def read() -> Dialogue[Mail]:
    """The received message, which stays in the modem. Noise on the line is outlasted."""
    for _ in range(_READS):
        reply = yield Request(b"AT+SBDRB\r", binary=True)
        if reply.block is None or reply.final != "OK":
            raise ModemError("the modem did not hand over its message")
        payload = reply.block[:-2]
        if reply.block[-2:] == checksum(payload):
            return Mail(payload, is_sound=True)
    return Mail(payload, is_sound=False)


def clear(*, sent: bool = True, received: bool = True) -> Dialogue[None]:
    """A sent message that is left in the modem is sent, and billed, again by the next session."""
    which = 2 if sent and received else int(received)
    yield from _ask(f"AT+SBDD{which}", "0")


def _ask(text: str, pattern: str) -> Dialogue[re.Match[str]]:
    found = _find((yield from command(text)), pattern)
    if found is None:
        raise ModemError(f"the modem's answer to {text} is not as expected")
    return found


def _find(reply: Reply, pattern: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(pattern, line) for line in reply.lines)), None)
