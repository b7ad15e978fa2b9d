"""What the providers' web hooks share: forms and JSON, with numbers as text and text as numbers."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Final, TypeAlias
from urllib.parse import parse_qsl

import msgspec

from waystation import times
from waystation.transport import Arrival
from waystation.transports.satellite.message import DamageError, Estimate, Message, damaged

Fields: TypeAlias = dict[str, Any]

_MAX_FORM_FIELDS: Final = 100
_WHOLE_NUMBER: Final = re.compile(r"[0-9]{1,18}")
_TWO_DIGIT_YEAR: Final = re.compile(r"[0-9]{2}-")
_decode_json = msgspec.json.Decoder(Fields).decode


def arrival_from(body: bytes, read: Callable[[], Message]) -> Arrival:
    """A post that makes no sense is kept and accepted, as no retry would mend it."""
    try:
        return read().arrival()
    except DamageError as error:
        return damaged(body, error)


def fields_of(body: bytes) -> Fields:
    try:
        if body.lstrip().startswith(b"{"):
            return _decode_json(body)
        form = body.decode().strip()
        return dict(parse_qsl(form, keep_blank_values=True, max_num_fields=_MAX_FORM_FIELDS))
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise DamageError("it is neither a form nor a JSON object") from None


def read_flat(fields: Fields) -> Message:
    """Rock7's fields, which Cloudloop's older formats have too."""
    if "imei" not in fields:
        raise DamageError("it has no imei field")
    try:
        payload = bytes.fromhex("" if fields.get("data") is None else fields["data"])
    except (TypeError, ValueError):
        raise DamageError("its data is not hex") from None
    return Message(
        text_of(fields["imei"]),
        payload,
        _transmit_time(fields.get("transmit_time")),
        whole_number(fields.get("momsn")),
        whole_number(fields.get("iridium_session_status")),
        estimate=estimate(
            fields.get("iridium_latitude"),
            fields.get("iridium_longitude"),
            fields.get("iridium_cep", fields.get("cep")),
        ),
    )


def text_of(value: object) -> str:
    """A list or an object has none, and may be nested too deep to print."""
    return "" if isinstance(value, list | dict) else str(value)


# These facts only describe a delivery, so a bad one is left out and the payload still counts.


def whole_number(value: object) -> int | None:
    return int(text) if _WHOLE_NUMBER.fullmatch(text := text_of(value)) else None


def estimate(lat: Any, lon: Any, cep_km: Any) -> Estimate | None:
    lat, lon = _number(lat), _number(lon)
    return None if lat is None or lon is None else Estimate(lat, lon, _number(cep_km))


def _number(value: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _transmit_time(text: Any) -> int | None:
    """Both providers state UTC, Rock7 as YY-MM-DD HH:MM:SS."""
    try:
        moment = datetime.fromisoformat(f"20{text}" if _TWO_DIGIT_YEAR.match(text) else text)
    except (TypeError, ValueError):
        return None
    at = times.from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return at if times.EARLIEST <= at <= times.LATEST else None
