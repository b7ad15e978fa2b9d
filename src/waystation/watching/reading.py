"""What a frame says: by its device's profile or, for a stranger, by the one that evidently fits."""

from contextlib import suppress
from functools import cache

from msgspec import Struct

from waystation import plugins, values
from waystation.config.gateway import GatewayConfig
from waystation.config.table import Table
from waystation.errors import UserError
from waystation.model import Values
from waystation.profile import Decoded, Frame, Profile, decode_safely
from waystation.store.events import Event, Remark
from waystation.store.inbox import Letter
from waystation.transport import DeviceInfo

WITHHELD = "withheld, as it may hold keys"


class Sample(Struct):
    values: Values | None = None
    guess: str | None = None  # the profile that read them, which the config does not name
    remark: str | None = None  # why there are none


class Reader:
    def __init__(self, config: GatewayConfig) -> None:
        self.config = config
        self._devices = {sender: d for d in config.devices.values() for sender in d.senders}

    def device(self, sender: str | None) -> DeviceInfo | None:
        return self._devices.get(sender or "")

    def profile(self, event: Event) -> Profile | None:
        device = self.device(event.arrival.sender)
        return (device and device.profile) or self.config.default_profiles.get(event.source)

    def sample(self, event: Event) -> Sample:
        arrival, device = event.arrival, self.device(event.arrival.sender)
        if arrival.secret or event.remark.secret:
            return Sample(remark=WITHHELD)
        if remark := arrival.problem or arrival.note:
            return Sample(remark=remark)
        frame = Frame(arrival.payload, arrival.path, arrival.port, event.stamp.at)
        decoded = decode_safely(own, frame) if (own := self.profile(event)) else Decoded()
        if not (decoded.readings or decoded.secret or (device and device.profile)):
            if own is None and arrival.as_json:  # a guess must not displace the server's codec
                decoded = decode_safely(self.config.json_profile, Frame(arrival.as_json, "mqtt"))
            elif guess := _guess(frame):
                return guess
        if decoded.secret:
            return Sample(remark=WITHHELD)
        if decoded.readings:
            return Sample(_latest(decoded))
        remarks = (*decoded.problems, *decoded.notes) if device else ()
        return Sample(remark=next(iter(remarks), f"no profile fits its {len(frame.payload)} bytes"))


def as_event(letter: Letter) -> Event:
    arrival = letter.arrival
    remark = Remark(arrival.problem, arrival.note, arrival.secret)
    return Event(0, letter.source, letter.stamp, arrival, remark)


def _guess(frame: Frame) -> Sample | None:
    """A profile fits if it reads all of the frame, with no remark and no impossible time."""
    tried = {name: decode_safely(profile, frame) for name, profile in _candidates().items()}
    if any(decoded.secret for decoded in tried.values()):
        return Sample(remark=WITHHELD)
    fits = {
        name: _latest(decoded)
        for name, decoded in tried.items()
        if decoded.readings
        and not (decoded.problems or decoded.notes or any(r.bad_time for r in decoded.readings))
    }
    if not fits:
        return None
    name, sample = next(iter(fits.items()))
    if any(other != sample for other in fits.values()):
        return Sample(remark=f"it could be {' or '.join(fits)}")
    return Sample(sample, name)


def _latest(decoded: Decoded) -> Values:
    merged = {name: value for each in decoded.readings for name, value in each.values.items()}
    return values.sift(merged, [])


@cache
def _candidates() -> dict[str, Profile]:
    """Those that need no options."""
    found = {}
    for name in sorted(plugins.available("profiles")):
        with suppress(UserError):
            found[name] = plugins.load("profiles", name)(Table({}))
    return found
