"""The profile of a device that names a vendor's codec, as in `profile = "vendor.js"`."""

import pathlib
import re
from functools import lru_cache
from typing import Final

from waystation.config.table import Table
from waystation.firmware_profiles.javascript.codec import Answer, Codec, allowance
from waystation.firmware_profiles.javascript.engine import LimitError, ScriptError
from waystation.firmware_profiles.vendor_values import to_values
from waystation.model import Path
from waystation.profile import Decoded, Frame, Profile, Reading
from waystation.times import SECOND

MAX_SOURCE_BYTES: Final = 4 << 20
_MAX_REMARKS: Final = 10
_MAX_REMARK_LENGTH: Final = 200
_LINE: Final = re.compile(r"<input>:(\d+)")
# What could be a coordinate, a key or the payload itself.
_TELLING: Final = re.compile(
    r"(?:\b(?:0x)?[0-9a-f]{2}\b[ ,:-]*){3,}|(?:0x)?(?=[a-f]*\d)[0-9a-f]{5,}(?:\.\d+)?"
    r"|\d+(?:[.,] ?\d+)+",
    re.IGNORECASE,
)


class JavaScriptProfile(Profile):
    def __init__(self, codec: Codec, options: Table) -> None:
        self._codec = codec
        self._allowance = allowance(2.0)
        self._limit = (options.duration("time_limit", 10, SECOND) or 100) / SECOND
        self._default_port = options.integer("default_port", 1, 255) or 1
        variables = options.table("variables")
        self._variables = {name: variables.text(name) for name in variables.unread()}
        try:
            self._sample = bytes.fromhex(options.text("sample_frame") or "")
        except ValueError:
            raise options.fault("sample_frame", "is not hex", 'Write it like "00d9a1".') from None

    def sample(self, path: Path, time: int) -> Frame | None:
        port = self._default_port if path == "lorawan" else None
        return Frame(self._sample, path, port, time) if self._sample else None

    def decode(self, frame: Frame) -> Decoded:
        # Few codecs check the length, so an empty payload would come back as 0 °C.
        if frame.port == 0:
            return Decoded(notes=["port 0 carries no readings"])
        if not frame.payload:
            return Decoded(notes=["the payload is empty"])
        given = {
            "bytes": list(frame.payload),
            "fPort": frame.port or self._default_port,
            "time": frame.received_at,
            "variables": self._variables,
        }
        try:
            return _to_decoded(self._codec.decode(given, self._limit, self._allowance))
        except LimitError as error:
            return Decoded(problems=[f"the codec {error}"], gave_up=True)
        except ScriptError as error:
            first_line = str(error).partition("\n")[0]
            return Decoded(problems=[f"the codec failed: {_masked(first_line)}"])


def _to_decoded(answer: Answer) -> Decoded:
    decoded = Decoded(
        problems=[f"the codec says: {_masked(text)}" for text in answer.errors[:_MAX_REMARKS]],
        notes=[f"the codec warns: {_masked(text)}" for text in answer.warnings[:_MAX_REMARKS]],
    )
    if answer.errors:
        return decoded
    if answer.data is None:
        if not answer.warnings:
            decoded.problems.append("the codec returned no data")
    elif values := to_values(answer.data if type(answer.data) is dict else {"data": answer.data}):
        is_position = "lat" in values and "lon" in values
        decoded.readings.append(Reading("position" if is_position else "measurement", values))
    else:
        decoded.notes.append("the codec found no values")
    return decoded


def _masked(text: str) -> str:
    """A codec's own words reach the log, which must hold no positions."""
    return _TELLING.sub("#", text[:_MAX_REMARK_LENGTH])


@lru_cache(maxsize=256)
def _load(source: bytes) -> Codec | tuple[str, str]:
    """The codec, or a fault and its fix. Either is worked out once for all devices."""
    if len(source) > MAX_SOURCE_BYTES:
        return f"is over {MAX_SOURCE_BYTES >> 20} MiB", "Name the codec's own file."
    if b"\0" in source:
        return "is not UTF-8 text", "Save it with the UTF-8 encoding."
    try:
        codec = Codec(source.decode("utf-8-sig", errors="replace"))
    except LimitError as error:
        return f"{error} while loading", "Mend the code outside its functions."
    except ScriptError as error:
        lines = _LINE.findall(str(error))  # the inner frames may be the host's
        fault = str(error).partition("\n")[0][:_MAX_REMARK_LENGTH]
        fix = "Use the vendor's whole codec, as one script without import or export."
        return f"cannot be loaded: {fault}{f', at line {lines[-1]}' if lines else ''}", fix
    if not codec.has_entry_point:
        fix = "Use the vendor's uplink decoder for The Things Stack or ChirpStack."
        return "has no function decodeUplink, Decoder or Decode", fix
    return codec


def build(path: pathlib.Path, options: Table) -> JavaScriptProfile:
    with path.open("rb") as file:
        codec = _load(file.read(MAX_SOURCE_BYTES + 1))
    if isinstance(codec, tuple):
        raise options.fault("profile", f"{path} {codec[0]}", codec[1])
    return JavaScriptProfile(codec, options)
