"""Which values a record may hold. What passes here can be stored, sent and printed."""

import math
from typing import Final

import msgspec

from waystation.model import Values

MAX_VALUES: Final = 1000
MAX_BYTES: Final = 64 * 1024
MAX_NAME_LENGTH: Final = 128
MAX_DEPTH: Final = 8

_encode = msgspec.msgpack.Encoder().encode


def is_name(text: str) -> bool:
    """Whether text can name a device, a value or a gateway."""
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()


def fits(values: Values) -> bool:
    return len(values) <= MAX_VALUES and len(_encode(values)) <= MAX_BYTES


def sift(values: Values, problems: list[str]) -> Values:
    """The sound values. What is wrong with each of the others is added to `problems`."""
    sound = {}
    for name, value in values.items():
        if not is_name(name):
            problems.append(f"a value's name is not 1 to {MAX_NAME_LENGTH} printable characters")
        elif fault := _fault(value, MAX_DEPTH):
            problems.append(f"the value of {name!r} {fault}")
        else:
            sound[name] = value
    if not fits(sound):
        problems.append(f"a reading has over {MAX_VALUES} values or {MAX_BYTES // 1024} KiB")
        return {}
    return sound


def _fault(value: object, depth: int) -> str | None:
    if type(value) is float:
        return None if math.isfinite(value) else "is not a finite number"
    if isinstance(value, int):
        return None if -(2**63) <= value < 2**64 else "does not fit in 64 bits"
    if type(value) is str:
        try:
            value.encode()
        except UnicodeEncodeError:
            return "is not UTF-8 text"
        return None
    if value is None:
        return None
    if type(value) is dict and all(type(name) is str for name in value):
        value = [*value, *value.values()]
    if type(value) is not list:
        return "is not a JSON value"
    if depth == 0:
        return f"is nested more than {MAX_DEPTH} deep"
    return next(filter(None, (_fault(item, depth - 1) for item in value)), None)
