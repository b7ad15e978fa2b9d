"""How much ThingsBoard takes, and how fast. Times are seconds on a clock that never steps."""

import math
import re
from contextlib import suppress
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct, field

from waystation.config.table import Table
from waystation.transports.bucket import Bucket

_SHARE: Final = 0.8  # of a stated rate, as messages bunch up on their way
_RATE: Final = r"[1-9]\d{0,11}:[1-9]\d{0,8}"
_RATES: Final = re.compile(rf"{_RATE}(?:,{_RATE}){{0,7}}", re.ASCII)
_DEFAULT_PAYLOAD: Final = 65_536
_MIN_PAYLOAD: Final = 1024
# For limits that the server enforces but does not state, in data points a second.
_FIRST_GUESS: Final = 80
_LAST_GUESS: Final = 1_000_000
_DOUBLE_GUESS_AFTER: Final = 300.0


class Rates(Struct, frozen=True, rename="camel"):
    """Each is like "100:1,2000:60", in counts and seconds."""

    messages: str | None = None
    telemetry_messages: str | None = None
    telemetry_data_points: str | None = None


class Stated(Struct, frozen=True, rename="camel"):
    """The answer to getSessionLimits, or the config's keys in its form."""

    max_payload_size: Annotated[int, Meta(ge=_MIN_PAYLOAD)] | None = None
    max_inflight_messages: Annotated[int, Meta(ge=1)] = 100
    rate_limits: Rates | None = None  # for the gateway's own telemetry
    gateway_rate_limits: Rates | None = None  # for all of its devices together

    @property
    def window(self) -> int:
        """Each message in flight may follow a connect, which our window does not count."""
        return max((self.max_inflight_messages - 1) // 2, 1)


def read_overrides(table: Table) -> Stated:
    def rates(key: str) -> str | None:
        text = table.text(key)
        if text not in (None, "none") and not _counts(text):
            fix = 'Write counts and seconds, like "100:1,2000:60", or "none".'
            raise table.fault(key, "is not a list of rates", fix)
        return text

    size = table.integer("max_payload", _MIN_PAYLOAD, 1 << 24)
    given = Rates(rates("message_rate"), rates("telemetry_rate"), rates("point_rate"))
    return Stated(size, gateway_rate_limits=given)


def _counts(text: str | None) -> list[tuple[int, int]]:
    text = (text or "").replace(" ", "")
    pairs = [rate.split(":") for rate in text.split(",")] if _RATES.fullmatch(text) else []
    return [(int(count), int(seconds)) for count, seconds in pairs]


class _Meter:
    """All the rates of one thing."""

    def __init__(self, text: str | None = None) -> None:
        self.text = text
        shares = [
            (max(count * _SHARE, 1), seconds / _SHARE / count) for count, seconds in _counts(text)
        ]
        self.most = min((int(size) for size, _ in shares), default=_LAST_GUESS)
        self.is_limited = bool(shares)
        self._buckets = [Bucket(size, spacing) for size, spacing in shares]

    def updated(self, text: str | None) -> "_Meter":
        return self if text == self.text else _Meter(text)

    def ready_at(self, count: int) -> float:
        ready = -math.inf
        for bucket in self._buckets:
            ready = max(ready, bucket.ready_at(min(count, self.most)))
        return ready

    def charge(self, now: float, count: int) -> None:
        for bucket in self._buckets:
            bucket.charge(now, count)


class Allowance(Struct):
    messages: _Meter = field(default_factory=_Meter)
    telemetry: _Meter = field(default_factory=_Meter)
    points: _Meter = field(default_factory=_Meter)
    guessed_points: _Meter = field(default_factory=_Meter)

    @property
    def most_points(self) -> int:
        """In one message. The server never takes more than a whole bucket."""
        return min(self.points.most, self.guessed_points.most)

    def update(self, stated: Rates, given: Rates) -> None:
        self.messages = self.messages.updated(given.messages or stated.messages)
        self.telemetry = self.telemetry.updated(
            given.telemetry_messages or stated.telemetry_messages
        )
        self.points = self.points.updated(
            given.telemetry_data_points or stated.telemetry_data_points
        )

    def ready_at(self, points: int, telemetry: int = 1, others: int = 0) -> float:
        return max(
            self.messages.ready_at(telemetry + others),
            self.telemetry.ready_at(telemetry),
            self.points.ready_at(points),
            self.guessed_points.ready_at(points),
        )

    def spend(self, now: float, points: int, telemetry: int = 1, others: int = 0) -> bool:
        """All of it, or nothing."""
        if now < self.ready_at(points, telemetry, others):
            return False
        self.messages.charge(now, telemetry + others)
        self.telemetry.charge(now, telemetry)
        self.points.charge(now, points)
        self.guessed_points.charge(now, points)
        return True


class Limits:
    """They outlive a connection, as the server's counters do."""

    def __init__(self, overrides: Stated) -> None:
        self.devices, self.own = Allowance(), Allowance()
        self.stated = Stated()
        self._overrides = overrides
        self._guess: int | None = None
        self._guessed_at = 0.0
        self.hear(b"{}")

    @property
    def max_payload(self) -> int:
        return self._overrides.max_payload_size or self.stated.max_payload_size or _DEFAULT_PAYLOAD

    @property
    def is_paced(self) -> bool:
        meters = msgspec.structs.astuple(self.devices)
        return any(meter.is_limited for meter in meters)

    @property
    def denies_gateway(self) -> bool:
        """Whether the server has said that our device is no gateway."""
        return bool(self.stated.rate_limits and not self.stated.gateway_rate_limits)

    def hear(self, answer: bytes) -> None:
        """An old server passes the question to its rule engine, which may answer anything."""
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            self.stated = msgspec.json.decode(answer, type=Stated)
        own = self.stated.rate_limits or Rates()
        given = self._overrides.gateway_rate_limits or Rates()
        self.own.update(own, Rates())
        self.devices.update(self.stated.gateway_rate_limits or own, given)

    def slow_down(self, now: float, refused_points: int) -> None:
        """After a refusal for a limit that we do not know of, such as the tenant's."""
        first = max(refused_points // 4, _FIRST_GUESS)
        self._set_guess(now, first if self._guess is None else max(min(first, self._guess // 2), 2))

    def recover(self, now: float) -> None:
        if self._guess is not None and now - self._guessed_at > _DOUBLE_GUESS_AFTER:
            self._set_guess(now, self._guess * 2 if self._guess < _LAST_GUESS else None)

    def _set_guess(self, now: float, guess: int | None) -> None:
        self._guess, self._guessed_at = guess, now
        self.devices.guessed_points = _Meter(None if guess is None else f"{guess}:1")
