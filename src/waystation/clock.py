"""The gateway's own clock, and whether anything vouches for it."""

import ctypes
import time
from pathlib import Path
from typing import Final

from msgspec import Struct

from waystation import times

_STEP: Final = 100  # ms; a smaller jump cannot be told from being descheduled between two readings
_TRUST_CHECK_INTERVAL: Final = times.SECOND
_UNSYNCHRONISED_ERROR: Final = 16_000_000  # µs; timedatectl's test


class ClockSpan(Struct, frozen=True, gc=False):
    """A stretch of one boot in which the wall clock did not step and its trust did not change.

    A time stamped in it, less `offset`, is the boot clock's reading, which no step disturbs.
    """

    boot_id: str
    offset: int
    trusted: bool


class Stamp(Struct, frozen=True, gc=False):
    at: int
    span: ClockSpan


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 512),
    )


def kernel_is_synchronised() -> bool:
    state = _Timex()
    answered = ctypes.CDLL(None).adjtimex(ctypes.byref(state)) != -1
    return bool(answered and state.maxerror < _UNSYNCHRONISED_ERROR)


class Clock:
    def __init__(self, trust_system: bool, last_span: ClockSpan | None = None) -> None:
        """`last_span` carries trust over a restart, as the kernel forgets it within nine hours."""
        self._trust_system = trust_system
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._span = last_span if last_span and last_span.boot_id == self._boot_id else None
        self._next_trust_check = 0

    def stamp(self) -> Stamp:
        wall, uptime = _read_clocks()
        span = self._span
        if span is None or abs(wall - uptime - span.offset) > _STEP:
            span = ClockSpan(self._boot_id, wall - uptime, trusted=False)
            self._next_trust_check = 0
        if not span.trusted and uptime >= self._next_trust_check:
            self._next_trust_check = uptime + _TRUST_CHECK_INTERVAL
            if self._trust_system or kernel_is_synchronised():
                span = ClockSpan(self._boot_id, span.offset, trusted=True)
        self._span = span
        return Stamp(wall, span)


def _read_clocks() -> tuple[int, int]:
    """The wall clock and the boot clock at one instant."""
    while True:
        before = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
        wall = times.now()
        uptime = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
        if uptime - before < _STEP // 4:
            return wall, uptime
