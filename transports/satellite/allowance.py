"""A daily bound on paid sessions or credits, which holds across restarts."""

from collections import Counter

from waystation.times import DAY, HOUR


class Allowance:
    """Counts by the hour, and forgets an hour a whole day after its end."""

    def __init__(self, per_day: int, saved: list[tuple[int, int]] | None = None) -> None:
        self._per_day = per_day
        self._spent = Counter(dict(saved or ()))

    def to_save(self) -> list[tuple[int, int]]:
        return list(self._spent.items())

    def is_spent(self, now: int, wanted: int = 1) -> bool:
        self._age(now)
        return self._spent.total() + wanted > self._per_day

    def spend(self, now: int, amount: int = 1) -> None:
        self._age(now)
        self._spent[now // HOUR] += amount

    def refund(self, amount: int = 1) -> None:
        """Take back the latest session."""
        self._spent[max(self._spent)] -= amount

    def _age(self, now: int) -> None:
        """A clock that was set back neither frees sessions nor holds them for over a day."""
        this_hour, before = now // HOUR, self._spent
        self._spent = Counter()
        for hour, count in before.items():
            if this_hour - hour <= DAY // HOUR:
                self._spent[min(hour, this_hour)] += count
