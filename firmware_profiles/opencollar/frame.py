"""Collects what the messages of one frame say, and identifies those with no time of their own."""

from itertools import pairwise
from typing import Final, NamedTuple

from msgspec.structs import replace

from waystation.model import Path, RecordType, Twin, Values, digest
from waystation.profile import RECEIVED, Decoded, Reading
from waystation.times import DAY, SECOND

LIVE: Final = 0
STORED: Final = 1
STORED_TRULY: Final = 2
# A fix is stored up to 9 s after it is taken, and the receiver may stay on for 15 s more.
_LONGEST_DELAY: Final = 30 * SECOND
_NEVER: Final = -1


class MalformedError(Exception):
    """Why a message is unusable. This reaches the log, so it quotes no position or secret."""


class Windows(NamedTuple):
    """How far apart two copies of a message with no time of its own may be."""

    live_to_stored: int = 60 * SECOND
    stored_to_stored: int = 5 * SECOND

    def under_half(self, distance: int) -> "Windows":
        """Windows that cannot confuse two readings this far apart."""
        limit = (distance - 1) // 2
        return Windows(min(self.live_to_stored, limit), min(self.stored_to_stored, limit))


class FrameReader:
    __slots__ = ("_stored_times", "_windows", "decoded", "leads", "path", "store_time")

    def __init__(self, path: Path, windows: Windows) -> None:
        self.path = path
        self.decoded = Decoded()
        # Of the record being read. A live message has none.
        self.store_time: int | None = None
        # For each good fix in a stream: its store time, and that time's lead on GNSS.
        self.leads: list[tuple[int, int]] = []
        self._windows = windows
        self._stored_times: dict[int, list[tuple[int, Reading]]] = {}

    def add_untimed(self, kind: RecordType, values: Values, port: int, data: bytes) -> None:
        signature = digest(port, data)
        time = self.store_time
        reading = Reading(kind, values, time, fingerprint=signature)
        if time is None:
            reading.twins = (Twin(signature, LIVE, RECEIVED, self._windows.live_to_stored, _NEVER),)
        else:
            reading.twins = (Twin(signature, STORED, time, *self._windows),)
            self._stored_times.setdefault(signature, []).append((time, reading))
        self.decoded.readings.append(reading)

    def separate_repeats(self) -> None:
        """A resting device repeats its bytes, and within one stream each repeat is a reading."""
        for signature, repeats in self._stored_times.items():
            if len(repeats) == 1:
                continue
            windows = {time: self._windows for time, _ in repeats}
            for earlier, later in pairwise(sorted(windows)):
                windows[earlier] = windows[earlier].under_half(later - earlier)
                windows[later] = windows[later].under_half(later - earlier)
            for time, reading in repeats:
                reading.twins = (Twin(signature, STORED, time, *windows[time]),)

    def take_off_lead(self) -> None:
        """The clock is only set forwards, so it can stay ahead. A fix shows by how much."""
        if all(lead <= _LONGEST_DELAY for _, lead in self.leads):
            return
        for reading in self.decoded.readings:
            if (time := reading.time) is None or reading.true_time is not None:
                continue
            distance, lead = min((abs(stored - time), lead) for stored, lead in self.leads)
            if distance < DAY and lead > _LONGEST_DELAY:
                reading.skew = -lead
                if reading.type != "position":  # so that its live copy finds it
                    reading.twins += tuple(
                        replace(twin, form=STORED_TRULY, time=twin.time - lead)
                        for twin in reading.twins
                    )
