"""Which of a device's frame counters have been used, and so what an authentic frame is."""

from bisect import bisect_right
from enum import Enum, auto
from typing import Final

from msgspec import Struct, field

from waystation.times import HOUR
from waystation.transports.lorawan.uplinks import REPEAT_WINDOW

# Well inside the window in which the intake joins copies, so that none becomes a second record.
COPY_WINDOW: Final = REPEAT_WINDOW // 2
MAX_LATENESS: Final = 16  # in frames
MAX_REPEATS: Final = 1000
SEARCHED_UPPER_HALVES: Final = 512
_MAX_SPANS: Final = 32
_RECENT_FRAMES: Final = 16


class Verdict(Enum):
    NEW = auto()
    COPY = auto()  # from another radio, or a retransmission
    STALE = auto()  # a replay, or from a device that has restarted its count


class History(Struct, array_like=True):
    """Stores keep it, so fields may only be added at the end."""

    # The first used counter of each span and the first unused one after it, in rising order.
    edges: list[int] = field(default_factory=list)
    highest_heard_at: int = 0
    recent: list[tuple[int, int]] = field(default_factory=list)  # fingerprint, when first heard
    repeats: int = 0
    repeats_since: int = 0
    last_opened: int = 0  # far below the highest while frames that waited for keys are taken in

    @property
    def highest(self) -> int:
        return self.edges[-1] - 1 if self.edges else -1

    def likely_upper_halves(self) -> list[int]:
        """Only the lower half of a counter is sent. The last guess is for a restart."""
        upper, last = max(self.highest, 0) >> 16, self.last_opened >> 16
        guesses = dict.fromkeys((upper, upper + 1, upper - 1, last, last + 1, 0))
        return [guess for guess in guesses if 0 <= guess <= 0xFFFF]

    def judge(self, counter: int, fingerprint: int, heard_at: int) -> Verdict:
        if counter > self.highest:
            return Verdict.NEW
        if bisect_right(self.edges, counter) % 2:
            first_heard = (at for known, at in self.recent if known == fingerprint)
            is_copy = any(abs(heard_at - at) <= COPY_WINDOW for at in first_heard)
            return Verdict.COPY if is_copy else Verdict.STALE
        # A frame that we missed can be replayed too, and would then be given the wrong time.
        delay = heard_at - self.highest_heard_at
        waited_for_keys = delay < 0
        overtaken = delay <= COPY_WINDOW and self.highest - counter <= MAX_LATENESS
        return Verdict.NEW if waited_for_keys or overtaken else Verdict.STALE

    def use(self, counter: int, fingerprint: int, heard_at: int) -> None:
        """Note a counter that was unused."""
        if counter > self.highest:
            self.highest_heard_at = heard_at
        self.edges = sorted({*self.edges} ^ {counter, counter + 1})
        if len(self.edges) > 2 * _MAX_SPANS:
            del self.edges[1:3]  # the oldest gap counts as used
        self.recent = [(fingerprint, heard_at), *self.recent[: _RECENT_FRAMES - 1]]
        self.repeats = 0

    def allow_repeat(self, heard_at: int) -> bool:
        """Anyone who has heard one frame can send it for ever, which must not fill the store."""
        if abs(heard_at - self.repeats_since) > HOUR:
            self.repeats, self.repeats_since = 0, heard_at
        self.repeats += 1
        return self.repeats <= MAX_REPEATS
