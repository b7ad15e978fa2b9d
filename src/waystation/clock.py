"""The gateway's own clock, and what vouches for it. It never sets the system's."""

import ctypes
import time
from contextvars import ContextVar
from pathlib import Path
from typing import Final, Literal, TypeAlias, get_args

from msgspec import Struct

from waystation import times

# From the least to the most exact.
Voucher: TypeAlias = Literal["iridium", "operator", "receiver", "gnss", "ntp", "system"]

_RANKS: Final = get_args(Voucher)
_STEP: Final = 100  # ms; a smaller jump cannot be told from being descheduled between two readings
_KERNEL_CHECK_INTERVAL: Final = times.SECOND
_CLOSE_ENOUGH: Final = times.SECOND
_SLIP: Final = 5 * times.MINUTE
_OUTRANKS_FOR: Final = times.DAY
_UNSYNCHRONISED_ERROR: Final = 16_000_000  # µs; timedatectl's test


class ClockSpan(Struct, frozen=True, gc=False):
    """A stretch of one boot in which our clock did not step and its trust did not change.

    A time stamped in it, less `offset`, is the boot clock's reading, which no step disturbs.
    """

    boot_id: str
    offset: int
    voucher: Voucher | None
    since: int = 0

    @property
    def trusted(self) -> bool:
        return self.voucher is not None

    def shows_slip_in(self, earlier: "ClockSpan") -> bool:
        """Whether an operator's time was further off than drift explains."""
        is_comparable = self.trusted and self.boot_id == earlier.boot_id
        is_far = abs(self.offset - earlier.offset) > _SLIP
        return earlier.voucher == "operator" and is_comparable and is_far


class Stamp(Struct, frozen=True, gc=False):
    at: int
    span: ClockSpan
    system_error: int = 0  # what the system's clock lacks

    @property
    def uptime(self) -> int:
        """The boot clock's reading."""
        return self.at - self.span.offset

    def moved_to(self, span: ClockSpan) -> "Stamp":
        """The same moment by a later span of the same boot."""
        step = span.offset - self.span.offset
        return Stamp(self.at + step, span, self.system_error + step)


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 512),
    )


_libc = ctypes.CDLL(None)


def kernel_is_synchronised() -> bool:
    state = _Timex()
    answered = _libc.adjtimex(ctypes.byref(state)) != -1
    return bool(answered and state.maxerror < _UNSYNCHRONISED_ERROR)


class Clock:
    """Once trusted it runs on the boot clock until the next boot, which a step cannot spoil."""

    def __init__(
        self, trust_system: bool, last_span: ClockSpan | None = None, last_true: int = 0
    ) -> None:
        """`last_span` carries trust over a restart, and `last_true` is the last time known true."""
        self.floor = max(last_true, times.BEFORE_RELEASE)
        self._trust_system = trust_system
        boot_id = _read_boot_id()
        if last_span is None or last_span.boot_id != boot_id:
            wall, uptime = _read_clocks()
            last_span = ClockSpan(boot_id, wall - uptime, None, wall)
        self._span = last_span
        self._next_kernel_check = 0
        self._confirmed_at = -_OUTRANKS_FOR  # on the boot clock

    def stamp(self) -> Stamp:
        wall, uptime = _read_clocks()
        span = self._span
        agrees = abs(wall - uptime - span.offset) <= _STEP
        if not (agrees and span.trusted):
            voucher = self._system_voucher(uptime)
            if voucher or not (agrees or span.trusted):
                offset = span.offset if agrees else wall - uptime
                span = self._span = ClockSpan(span.boot_id, offset, voucher, wall)
            elif span.trusted:
                return Stamp(uptime + span.offset, span, uptime + span.offset - wall)
        return Stamp(wall, span)

    def vouch(self, at: int, voucher: Voucher, within: int = 0) -> bool:
        """Hear that it is now `at`, give or take `within`. Return whether that began a new span."""
        self._next_kernel_check = 0
        now = self.stamp()
        span, uptime = now.span, now.uptime
        earliest = self.floor if voucher in ("gnss", "iridium") else times.BEFORE_RELEASE
        if self._trust_system or kernel_is_synchronised() or not earliest <= at <= times.LATEST:
            return False
        is_outranked = span.trusted and _RANKS.index(voucher) < _RANKS.index(span.voucher)
        if is_outranked and voucher != "operator" and uptime < self._confirmed_at + _OUTRANKS_FOR:
            return False
        self._confirmed_at = uptime
        error = at - now.at if abs(at - now.at) > within + _CLOSE_ENOUGH else 0
        if error or not span.trusted:
            self._span = ClockSpan(span.boot_id, span.offset + error, voucher, now.at + error)
        return self._span is not span

    def _system_voucher(self, uptime: int) -> Voucher | None:
        if self._trust_system:
            return "system"
        if uptime >= self._next_kernel_check:
            self._next_kernel_check = uptime + _KERNEL_CHECK_INTERVAL
            if kernel_is_synchronised():
                return "ntp"
        return None


# The running gateway's, against which certificates are judged.
current: ContextVar[Clock | None] = ContextVar("clock", default=None)


def _read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _read_clocks() -> tuple[int, int]:
    """The wall clock and the boot clock at one instant."""
    while True:
        before = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
        wall = times.now()
        uptime = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
        if uptime - before < _STEP // 4:
            return wall, uptime
