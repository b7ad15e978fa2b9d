"""A day's messages and credits, spread over the day, with a part kept back for events."""

import math
from typing import Any, Final

from msgspec import Struct

from waystation.config.table import Table
from waystation.times import DAY, HOUR, SECOND
from waystation.transports.satellite.allowance import Allowance
from waystation.transports.satellite.dialogue import MAX_SENT

_WINDOW: Final = DAY + HOUR  # for which an `Allowance` may remember
_EVENT_SHARE: Final = 0.25
_MOST: Final = 10**6


class Tariff(Struct, frozen=True):
    messages: int  # a day
    credits: int | None = None  # likewise
    credit_bytes: int = 50
    min_credits: int = 1
    has_events: bool = True

    def price(self, size: int) -> int:
        return max(math.ceil(size / self.credit_bytes), self.min_credits)

    @property
    def daily_credits(self) -> int:
        """Without a limit, enough for the messages in both directions."""
        return self.credits or 2 * self.messages * self.price(MAX_SENT)

    @property
    def reserve(self) -> int:
        """The full messages that only events may use."""
        full = self._full_messages
        return min(math.ceil(full * _EVENT_SHARE), full - 1) if self.has_events else 0

    def spacing(self, size: int) -> int:
        """How long a message of this size puts off the next that holds no event."""
        share = max(1 / self.messages, self.price(size) / self.daily_credits)
        return round(_WINDOW * share / (1 - self.reserve / self._full_messages))

    @property
    def _full_messages(self) -> int:
        return min(self.messages, self.daily_credits // self.price(MAX_SENT))


class Spending:
    """The allowances are the hard bound. Within them, each message puts off the next."""

    def __init__(self, tariff: Tariff, saved: Any = None) -> None:
        messages, credits, debt, paid_at = saved or (None, None, 0, 0)
        self.paid_at: int = paid_at
        self._due: int = paid_at + round(debt * tariff.spacing(MAX_SENT))
        self._tariff = tariff
        self._messages = Allowance(tariff.messages, messages)
        self._credits = Allowance(tariff.daily_credits, credits)

    def to_save(self) -> object:
        # In messages, so that a changed budget sets the pace at once.
        debt = (self._due - self.paid_at) / self._tariff.spacing(MAX_SENT)
        return self._messages.to_save(), self._credits.to_save(), debt, self.paid_at

    def wait(self, now: int, *, urgent: bool, is_retry: bool = False) -> float:
        """The seconds until a full message may go, or until it is worth asking again."""
        tariff = self._tariff
        count = 1 if urgent else 1 + tariff.reserve
        price = count * tariff.price(MAX_SENT)
        if self._messages.is_spent(now, count) or self._credits.is_spent(now, price):
            return (HOUR - now % HOUR) / SECOND
        spacing = tariff.spacing(MAX_SENT)
        # A clock that was set back must not leave a long silence.
        self._due = min(self._due, now + (1 + tariff.reserve) * spacing)
        due = self._due - urgent * tariff.reserve * spacing
        return 0.0 if is_retry else max(due - now, 0) / SECOND

    def pay(self, now: int, size: int) -> None:
        self._messages.spend(now)
        self._credits.spend(now, self._tariff.price(size))
        self._due, self.paid_at = max(self._due, now) + self._tariff.spacing(size), now

    def refund(self, size: int) -> None:
        self._messages.refund()
        self._credits.refund(self._tariff.price(size))
        self._due -= self._tariff.spacing(size)

    def pay_for_mail(self, now: int, size: int) -> None:
        self._credits.spend(now, self._tariff.price(size))


def read_tariff(table: Table) -> Tariff:
    for key in ("daily_budget", "monthly_budget"):
        if key in table:
            fix = "Use max_messages_per_day and max_credits_per_day."
            raise table.fault(key, "counts the bytes of an IP link", fix)
    messages = table.integer("max_messages_per_day", 1, _MOST)
    if messages is None:
        raise table.missing("max_messages_per_day", "24, as every message is billed")
    tariff = Tariff(
        messages,
        table.integer("max_credits_per_day", 1, _MOST * MAX_SENT),
        table.integer("credit_bytes", 1, MAX_SENT) or 50,
        table.integer("min_credits", 1, MAX_SENT) or 1,
        "event" in (table.array("types", str, '["position"]') or ["event"]),
    )
    if tariff.daily_credits < (price := tariff.price(MAX_SENT)):
        fault = "does not pay for one full message"
        raise table.fault("max_credits_per_day", fault, f"Allow at least {price}.")
    return tariff
