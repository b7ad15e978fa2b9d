"""What an uplink becomes, whichever input it came by."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Final

from msgspec import Meta, Struct

from waystation import times
from waystation.transport import Arrival

# Longer than retransmissions go on. After it, a restarted device may reuse a counter.
REPEAT_WINDOW: Final = 10 * times.MINUTE
# A radio's claim is believed this close to a better clock, as ChirpStack 4.13 does itself.
_MAX_RADIO_DRIFT: Final = 30 * times.SECOND
_MAX_RADIO_NAME: Final = 64

Moment = Annotated[datetime, Meta(tz=True)]
Unsigned = Annotated[int, Meta(ge=0, lt=2**32)]
Port = Annotated[int, Meta(ge=0, le=255)]


class Reception(Struct, gc=False):
    radio: str
    rssi: float | None
    snr: float | None


def uplink_arrival(
    sender: str,
    dev_addr: str,
    counter: int,
    port: int,
    plaintext: bytes,
    time: int | None,
    link: dict[str, Any],
) -> Arrival:
    """The message id holds only what every input knows, so that their copies are one record."""
    note = None
    if not plaintext:
        note = "the uplink has no payload"
    elif port == 0:
        note = "port 0 carries only MAC commands"
    return Arrival(
        "lorawan",
        sender,
        plaintext,
        port=port,
        path_time=time,
        link={"f_cnt": counter} | link,
        message_id=f"{dev_addr[:8].lower()}/{counter}/{port}",
        id_window=REPEAT_WINDOW,
        note=note,
    )


def plausible_time(moment: datetime | None) -> int | None:
    time = times.from_datetime(moment) if moment else 0
    return time if times.YEAR_2000 <= time <= times.LATEST else None


def is_believable(claim: datetime, reference: int) -> bool:
    return abs(times.from_datetime(claim) - reference) <= _MAX_RADIO_DRIFT


def radio_facts(receptions: Sequence[Reception], frequency: int) -> dict[str, Any]:
    """Of the radio that heard it best."""
    link: dict[str, Any] = {"frequency": frequency} if 0 < frequency < 2**40 else {}
    if receptions:
        best = max(receptions, key=lambda each: -math.inf if each.rssi is None else each.rssi)
        for name, level in (("rssi", best.rssi), ("snr", best.snr)):
            if level is not None and abs(level) < 1000:
                link[name] = int(level) if level % 1 == 0 else round(level, 2)
        link |= {"radio": best.radio[:_MAX_RADIO_NAME], "radios": len(receptions)}
    return link
