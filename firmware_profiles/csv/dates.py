"""Times as loggers and spreadsheets spell them. No order, unit or zone is ever guessed."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Final

from msgspec import Struct

from waystation.firmware_profiles.json.timestamps import read_time
from waystation.times import DAY, YEAR_2000

ORDERS: Final = ("dmy", "mdy", "ymd")
SPREADSHEET: Final = "spreadsheet"

_MONTHS: Final = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH: Final = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
DATE: Final = rf"(\d{{1,4}}|{_MONTH})[-/. ]{{1,2}}(\d\d?|{_MONTH})[-/., ]{{1,2}}(\d{{1,4}})"
OFFSET: Final = r"[-+]\d\d?(?::?\d\d)?"
_CLOCK: Final = r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?(?:([ap])\.?m\.?)?"
_MOMENT: Final = re.compile(rf"{DATE}(?:[t_, ]{{1,2}}{_CLOCK} ?(z|utc|gmt)?({OFFSET})?)?", re.ASCII)
_NUMBER: Final = re.compile(r"\d{1,20}([.,]\d{1,20})?", re.ASCII)
_SPREADSHEET_EPOCH: Final = datetime.fromisoformat("1899-12-30")
_SPREADSHEET_DAYS: Final = range(36_526, 73_051)  # 2000 to 2099
_CENTURY: Final = 36_525 * DAY
_FORMAT_FIX: Final = 'if it is a time, set ts_format, such as "%Y%m%d %H%M"'


class _UnreadableError(ValueError):
    """Its text goes on from the quoted cell."""


class TimeReader(Struct):
    zone: tzinfo | None
    unit: str
    order: str | None
    format: str | None

    def read(self, cell: str, heading_zone: tzinfo | None) -> tuple[int | None, str | None]:
        """The time, and what is wrong with it."""
        text = " ".join(cell.split())
        try:
            if self.format is not None:
                moment = self._read_formatted(text, self.format)
            elif not _NUMBER.fullmatch(text):
                moment = self._read_spelt(text)
            elif self.unit == SPREADSHEET:
                moment = _read_days(text)
            else:
                return self._read_number(text)
        except _UnreadableError as error:
            return None, f"{text[:40]!r} {error}"
        except (ValueError, OverflowError):
            return None, f"{text[:40]!r} is not a time that exists"
        return read_time(moment.isoformat(), "ms", heading_zone or self.zone)

    def _read_formatted(self, text: str, spelling: str) -> datetime:
        with suppress(ValueError):
            return datetime.strptime(text, spelling)  # noqa: DTZ007 (the zone comes later)
        with suppress(ValueError):
            if (moment := datetime.fromisoformat(text)).tzinfo is not None:
                return moment
        raise _UnreadableError(f"does not fit ts_format, which is {spelling!r}")

    def _read_number(self, text: str) -> tuple[int | None, str | None]:
        time, fault = read_time(text.replace(",", "."), self.unit, None)
        if time is not None and 0 <= time - YEAR_2000 < _CENTURY:
            return time, None
        if int(float(text.replace(",", "."))) in _SPREADSHEET_DAYS:
            raise _UnreadableError(f'looks like days; if so, set ts_unit = "{SPREADSHEET}"')
        return None, fault or f"{text!r} is no date in the unit of ts_unit; {_FORMAT_FIX}"

    def _read_spelt(self, text: str) -> datetime:
        if not (match := _MOMENT.fullmatch(text.lower())):
            raise _UnreadableError(f"cannot be read; {_FORMAT_FIX}")
        *date, hour, minute, second, fraction, half, utc, offset = match.groups("")
        if not hour:
            raise _UnreadableError(
                'has no time of day; name both columns, as in ts_column = ["Date", "Hour"], '
                'or for midnight set ts_format, such as "%Y-%m-%d"'
            )
        hours, minutes, seconds = int(hour), int(minute), int(second or 0)
        latest = (12, 59, 59) if half else (24, 0, 0)  # some loggers end their day at 24:00
        if (hours, minutes, seconds) > latest or max(minutes, seconds) > 59:
            raise ValueError
        if half:
            hours = hours % 12 + 12 * (half == "p")
        milliseconds = int(fraction.ljust(3, "0")[:3])
        moment = self._read_date(date) + timedelta(0, seconds, 0, milliseconds, minutes, hours)
        return moment.replace(tzinfo=fixed_zone(offset)) if utc or offset else moment

    def _read_date(self, parts: list[str]) -> datetime:
        dates = {order: date for order in ORDERS if (date := _in_order(parts, order))}
        if self.order in dates:
            return dates[self.order]
        speaks_for_itself = len(parts[0]) == 4 or not "".join(parts).isdigit()
        if self.order is not None and not speaks_for_itself:
            raise _UnreadableError(f'is no date with date_order = "{self.order}"')
        if len(set(dates.values())) > 1:
            choices = " or ".join(f'"{order}"' for order in dates)
            raise _UnreadableError(f"is ambiguous; set date_order = {choices}")
        if not dates:
            raise ValueError
        return dates.popitem()[1]


def fixed_zone(offset: str) -> tzinfo:
    """From text that fits `OFFSET`, or from none for UTC."""
    digits = offset[1:].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "")
    span = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    return timezone(-span if offset.startswith("-") else span)


def _in_order(parts: list[str], order: str) -> datetime | None:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2 or (len(month) > 2 and month.isdigit()):
        return None
    try:
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        # As in POSIX, so that a clock that was never set reads 1970.
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
        return datetime(century + int(year), number, int(day))  # noqa: DTZ001
    except ValueError:
        return None


def _read_days(text: str) -> datetime:
    """To the second, since spreadsheets round the fraction."""
    return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
