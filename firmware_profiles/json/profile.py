"""The `json` profile: a flat object, {"ts": ..., "values": {...}}, or an array of both."""

import json
import math
from datetime import tzinfo
from typing import Any, Final

from waystation.config.table import Table
from waystation.firmware_profiles.json.timestamps import NANOSECONDS_PER, read_time
from waystation.firmware_profiles.positions import make_position
from waystation.model import Path
from waystation.profile import COUNTER_WINDOW, Decoded, Frame, Heartbeat, Profile, Reading
from waystation.times import DAY, YEAR_2000

MAX_ELEMENTS: Final = 20_000
_LONGEST_HEARTBEAT: Final = 64
_ENVELOPE_KEYS: Final = frozenset({"ts", "id", "sent_ts", "true_ts"})

# Unlike faster parsers it takes NaN, so that one failed sensor does not cost the whole message.
_parse = json.JSONDecoder().decode


class JsonProfile(Profile):
    binary = False

    def __init__(self, unit: str, zone: tzinfo | None, id_window: int | None) -> None:
        self.unit = unit
        self.zone = zone
        self.id_window = id_window

    def sample(self, path: Path, time: int) -> Frame:
        values = {"temperature": round(20 + 5 * math.sin(time / DAY * math.tau), 1), "battery": 3.6}
        body = {"ts": time * 10**6 // NANOSECONDS_PER[self.unit], "values": values}
        payload = json.dumps(body, separators=(",", ":")).encode()
        return Frame(payload, path, 1 if path == "lorawan" else None, time)

    def heartbeat(self, frame: Frame) -> Heartbeat | None:
        if len(frame.payload) > _LONGEST_HEARTBEAT or b"," in frame.payload:
            return None
        try:
            document = _parse(frame.payload.decode())
        except ValueError:
            return None
        if type(document) is not dict or document.keys() - {"ts"}:
            return None
        return Heartbeat(self._read_clock(document.get("ts")))

    def _read_clock(self, stated: object) -> int | None:
        """A clock that counts from boot will do, but not one in the wrong unit."""
        time, fault = read_time(stated, self.unit, self.zone)
        return None if fault else time

    def decode(self, frame: Frame) -> Decoded:
        payload = frame.payload
        if frame.port == 0:
            return Decoded(notes=["port 0 carries no readings"])
        try:
            document = _parse(payload.decode(errors="surrogateescape").removeprefix("\ufeff"))
        except RecursionError:
            return Decoded(problems=["the JSON is nested too deep"])
        except ValueError as error:
            return Decoded(problems=[f"it is not JSON: {error}" if payload else "it is empty"])
        decoded = Decoded()
        if type(document) is not list:
            self._read(document, decoded, "the message")
        elif len(document) > MAX_ELEMENTS:
            decoded.problems.append(f"the array has more than {MAX_ELEMENTS} elements")
        elif not document:
            decoded.notes.append("the array is empty")
        else:
            for number, element in enumerate(document, 1):
                self._read(element, decoded, f"element {number}")
        return decoded

    def _read(self, element: Any, decoded: Decoded, label: str) -> None:
        if type(element) is not dict:
            decoded.problems.append(f"{label} is not a JSON object")
            return
        values = element.pop("values", {})
        if type(values) is not dict:
            decoded.problems.append(f'{label} has "values" that are not an object')
            return
        stated, exact, own_id = element.pop("ts", None), element.get("true_ts"), element.get("id")
        sent = element.get("sent_ts")
        if element:
            values = {name: v for name, v in element.items() if name not in _ENVELOPE_KEYS} | values
        if None in values.values():
            values = {name: value for name, value in values.items() if value is not None}

        reading, had_values = Reading("measurement", values), bool(values)
        if "lat" in values and "lon" in values:
            make_position(reading, decoded, label)
        if not values:
            (decoded.notes if had_values else decoded.problems).append(f"{label} has no values")
            return
        if stated is not None:
            reading.time, reading.bad_time = read_time(stated, self.unit, self.zone)
        if sent is not None:
            reading.sent_time = self._read_clock(sent)
        if exact is not None:
            true_time, fault = read_time(exact, self.unit, self.zone)
            # Without a fix, devices send 0.
            reading.true_time = true_time if (true_time or 0) >= YEAR_2000 else None
            if fault:
                decoded.problems.append(f"{label} has a true_ts that is no time")
        if own_id is None and reading.bad_time:
            own_id = stated  # it is no date, but a repeat still repeats it
        if own_id is not None and self.id_window != 0:
            reading.message_id = ascii(own_id).strip("'")
            reading.id_window = self.id_window or _window_for(own_id)
        decoded.readings.append(reading)


def _window_for(own_id: object) -> int:
    """A small number is a counter, which soon comes round or restarts."""
    small = type(own_id) is int and own_id < 2**16
    return COUNTER_WINDOW if small or len(str(own_id)) < 5 else DAY


def build(options: Table) -> JsonProfile:
    unit = options.choice("ts_unit", NANOSECONDS_PER) or "ms"
    return JsonProfile(unit, options.zone("ts_zone"), options.duration("id_window", low=0))
