"""One message from a remote modem, the same whichever provider delivered it."""

from typing import Any, Final

from msgspec import Struct

from waystation import identity
from waystation.times import DAY
from waystation.transport import Arrival

# Rock7 retries for almost six days, the longest of any provider.
RETRY_WINDOW: Final = 7 * DAY
_GOOD_SESSIONS: Final = (None, 0, 1, 2)
_FAILED_SESSIONS: Final = {
    10: "it timed out",
    12: "the message was too large",
    13: "the radio link was lost",
    14: "the protocol was broken",
    15: "the modem is barred",
}


class DamageError(Exception):
    """What came is no message. The text says why, and quotes nothing from it."""


class Estimate(Struct):
    """Where Iridium thinks that the modem was. It is often tens of kilometres out."""

    lat: float
    lon: float
    cep_km: float | None


class Message(Struct):
    imei: str
    payload: bytes
    time: int | None  # of the session
    momsn: int | None = None
    session_status: int | None = None
    mtmsn: int | None = None
    cdr: int | None = None
    estimate: Estimate | None = None
    # Tells messages apart where there is no MOMSN.
    provider_id: str | None = None
    problem: str | None = None

    def arrival(self) -> Arrival:
        sender = identity.hardware_id("imei", self.imei)
        if sender is None:
            raise DamageError("its IMEI is not 15 digits")
        arrival = Arrival("satellite", sender, self.payload, self.problem, path_time=self.time)
        arrival.link = self._link_facts()
        # MOMSN alone will not do, as a modem that loses power can use a number again.
        number = self.provider_id if self.momsn is None else self.momsn
        if number is not None or self.time is not None:
            arrival.message_id, arrival.id_window = f"{number}@{self.time}", RETRY_WINDOW
        if self.session_status not in _GOOD_SESSIONS:
            cause = _FAILED_SESSIONS.get(self.session_status, f"status {self.session_status}")
            if self.payload:
                arrival.problem = f"its session failed ({cause}), so it may be incomplete"
            else:
                arrival.note = f"a failed session ({cause})"
        elif not self.payload:
            arrival.note = "a mailbox check, with no payload"
        return arrival

    def _link_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "momsn": self.momsn,
            "mtmsn": self.mtmsn or None,
            "session_status": self.session_status,
            "cdr": self.cdr,
            "provider_id": self.provider_id,
        }
        if self.estimate is not None:
            facts["iridium_lat"] = self.estimate.lat
            facts["iridium_lon"] = self.estimate.lon
            facts["iridium_cep_km"] = self.estimate.cep_km
        return {name: fact for name, fact in facts.items() if fact is not None}


def damaged(raw: bytes, reason: object) -> Arrival:
    return Arrival("satellite", None, raw, str(reason))
