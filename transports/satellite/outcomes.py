"""What became of a session, and how long to wait before another."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, Literal, TypeAlias

import trio
from msgspec import Struct

from waystation.errors import LinkError

# "unknown" means that the message may have arrived, although the modem never heard so.
Outcome: TypeAlias = Literal["sent", "retry", "unknown", "message fault", "operator"]

NO_NETWORK: Final = 32
TRAFFIC_BAN: Final = 38
_LAST_SUCCESS: Final = 4
_FAILURES: Final[dict[int | None, tuple[Outcome, str]]] = {
    None: ("unknown", "the modem did not report on the session"),
    10: ("unknown", "the session ran out of time"),
    11: ("retry", "Iridium's queue is full"),
    12: ("message fault", "the message has too many segments"),
    13: ("unknown", "the session was not completed"),
    14: ("message fault", "a segment has the wrong size"),
    15: ("operator", "Iridium denies access; check that the subscription is active"),
    16: ("operator", "the modem is locked"),
    17: ("unknown", "Iridium did not answer"),
    18: ("unknown", "the radio link dropped"),
    19: ("unknown", "the radio link failed"),
    NO_NETWORK: ("retry", "there is no network service"),
    33: ("operator", "the antenna is faulty"),
    34: ("operator", "the radio is switched off; AT*R1 turns it on"),
    35: ("retry", "the modem is busy"),
    36: ("retry", "the modem registered under 3 minutes ago"),
    37: ("retry", "the service is suspended for now"),
    TRAFFIC_BAN: ("retry", "Iridium is limiting traffic"),
    64: ("operator", "the modem transmitted outside its band"),
    65: ("operator", "the modem's radio is faulty"),
}
# In seconds. Satellites pass quickly, so the first retries come soon.
_EARLY_PAUSES: Final = (5, 5, 30, 30)
_LATER_PAUSE: Final = 300
_PAUSE_FOR_OPERATOR: Final = 3600
_LEAST_PAUSES: Final[dict[int | None, int]] = {36: 180, 37: 1800}


class Session(Struct):
    mo_status: int | None = None  # None if the modem gave none that can be believed
    momsn: int | None = None
    mt_status: int = 2  # 0: no message waited; 1: one is in the buffer; 2: the check failed
    mtmsn: int = 0
    mt_length: int = 0
    mt_queued: int = 0  # still at Iridium
    ban: int = 0  # seconds for which Iridium wants no session

    @property
    def outcome(self) -> Outcome:
        return self._meaning()[0]

    @property
    def reason(self) -> str:
        return self._meaning()[1]

    @property
    def has_checked_mailbox(self) -> bool:
        return self.mt_status == 1 or (self.mt_status == 0 and self.outcome == "sent")

    def pause(self, failures: int) -> float:
        """Seconds to wait, if this is the last of so many failures in a row."""
        if self.outcome == "operator":
            return _PAUSE_FOR_OPERATOR
        is_early = failures <= len(_EARLY_PAUSES)
        usual = random.uniform(0, _EARLY_PAUSES[failures - 1]) if is_early else _LATER_PAUSE
        return max(usual, self.ban, _LEAST_PAUSES.get(self.mo_status, 0))

    def _meaning(self) -> tuple[Outcome, str]:
        if self.mo_status is not None and 0 <= self.mo_status <= _LAST_SUCCESS:
            return "sent", "the session succeeded"
        return _FAILURES.get(self.mo_status, ("retry", f"it failed with status {self.mo_status}"))


class Retries(Struct):
    """It must outlive a run, so that a modem that keeps failing is not tried at every restart."""

    failures: int = 0
    not_before: float = -math.inf

    @property
    def are_early(self) -> bool:
        return 0 < self.failures <= len(_EARLY_PAUSES)

    def failed(self, session: Session) -> float:
        """The seconds until the next."""
        self.failures += 1
        pause = session.pause(self.failures)
        self.not_before = trio.current_time() + pause
        return pause

    @contextmanager
    def counting_errors(self) -> Iterator[None]:
        try:
            yield
        except LinkError:
            self.failed(Session())
            raise
