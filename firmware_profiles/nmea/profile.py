"""The `nmea` profile: a position for each instant at which the receiver had a valid fix."""

import math
import re
from datetime import UTC, datetime
from itertools import groupby
from types import MappingProxyType
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.nmea import sentences
from waystation.firmware_profiles.nmea.sentences import LENT, Sentence
from waystation.model import Path, Values
from waystation.profile import Decoded, Frame, Profile, Reading
from waystation.times import BEFORE_RELEASE, DAY, MINUTE, YEAR_2000

ROLL_OVER: Final = 1024 * 7 * DAY
_YEAR: Final = 365 * DAY
_LINE: Final = re.compile(rb"(?:%s)?[^\r\n][^$\r\n]*" % LENT)


class Nmea(Profile):
    binary = False
    framing = "nmea"
    tells_time = True
    stale_after = MappingProxyType({"default": 10 * MINUTE})

    def __init__(self, not_before: int | None) -> None:
        self._not_before = not_before

    def sample(self, path: Path, time: int) -> Frame:
        moment, turn = datetime.fromtimestamp(time // 1000, UTC), time // 1000 / 10_000
        place = f"23{58 + math.sin(turn):07.4f},S,031{33 + math.cos(turn):07.4f},E"
        bodies = (
            f"GNRMC,{moment:%H%M%S}.00,A,{place},0.40,90.0,{moment:%d%m%y},,,A".encode(),
            f"GNGGA,{moment:%H%M%S}.00,{place},1,08,1.1,300.0,M,20.0,M,,".encode(),
        )
        payload = b"\r\n".join(b"$%s*%02X" % (body, sentences.checksum(body)) for body in bodies)
        return Frame(payload, path, 1 if path == "lorawan" else None, time)

    def decode(self, frame: Frame) -> Decoded:
        decoded = Decoded()
        lender, timed = None, []
        for line in _LINE.findall(frame.payload):
            try:
                sentence = sentences.parse(line.removeprefix(LENT).strip())
            except ValueError as error:
                decoded.problems.append(str(error))
                continue
            if line.startswith(LENT):
                lender = sentence
            elif sentence.kind in sentences.KINDS:
                timed.append(sentence)
        for clock, group in groupby(timed, lambda each: each.clock):
            instant = list(group)
            if clock is not None and (values := _merged(instant)):
                lender = sentences.dated(instant) or lender
                reading = Reading("position", values)
                self._date(reading, _stated_time(clock, lender), frame, decoded.notes)
                decoded.readings.append(reading)
        if not decoded.readings and not decoded.problems:
            decoded.notes.append("it holds no valid fix")
        return decoded

    def _date(self, reading: Reading, stated: int | None, frame: Frame, notes: list[str]) -> None:
        if stated is None:
            # A live fix is as old as its arrival. Nothing says how old one in a file is.
            if frame.path == "file":
                reading.bad_time = "no RMC or ZDA sentence gives this fix a date"
            return
        floor = self._not_before if self._not_before is not None else _likely_floor(stated, frame)
        missed = max(-((stated - floor) // ROLL_OVER), 0)
        reading.time, reading.true_time = stated, stated + missed * ROLL_OVER
        if missed:
            notes.append(f"the date was moved on by {1024 * missed} weeks for the week roll-over")


def _likely_floor(stated: int, frame: Frame) -> int:
    """A date has slipped if whole roll-overs bring it near its arrival. Other old dates stand."""
    is_log = frame.path == "file"
    if frame.received_at < BEFORE_RELEASE and not is_log:
        return BEFORE_RELEASE
    floor = frame.received_at - _YEAR
    has_slipped = (stated - floor) % ROLL_OVER <= _YEAR + (DAY if is_log else _YEAR)
    return floor if has_slipped else YEAR_2000


def _merged(instant: list[Sentence]) -> Values:
    """Where two talkers report one instant, the first stands."""
    values: Values = {}
    for sentence in instant:
        for name, value in (sentence.fix or {}).items():
            values.setdefault(name, value)
    return values


def _stated_time(clock: int, dated: Sentence | None) -> int | None:
    """On the day that puts it within 12 hours of the dated sentence."""
    if dated is None or dated.midnight is None or dated.clock is None:
        return None
    return dated.midnight + dated.clock + (clock - dated.clock + DAY // 2) % DAY - DAY // 2


def build(options: Table) -> Nmea:
    year = options.integer("earliest_year", 1980, 2079)
    return Nmea(None if year is None else int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 1000)
