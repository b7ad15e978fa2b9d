"""Text messages, which the device repeats with a rising retry number."""

from typing import Final

from waystation.firmware_profiles.opencollar.frame import LIVE, STORED, FrameReader, MalformedError
from waystation.model import Twin, Values, digest
from waystation.profile import RECEIVED, Reading
from waystation.times import HOUR, SECOND

# Retries come a minute apart by default, and sequence numbers restart at every boot.
_RETRY_WINDOW: Final = HOUR
_TIME_BYTES: Final = 4


def sent_text(frame: FrameReader, port: int, data: bytes) -> None:
    values = _read(frame, port, data, "text")
    signature = digest(port, data[:-1])
    reading = Reading("event", values, frame.store_time, fingerprint=signature)
    if frame.store_time is None:
        reading.message_id = f"text {values['sequence']}"
        reading.id_window = _RETRY_WINDOW
        form, time = LIVE, RECEIVED
    else:
        form, time = STORED, frame.store_time
    reading.twins = (Twin(signature, form, time, _RETRY_WINDOW, _RETRY_WINDOW),)
    frame.decoded.readings.append(reading)


def received_text(frame: FrameReader, port: int, data: bytes) -> None:
    """A text that was sent to the device, read back with the time at which it got there."""
    body, stamp = data[:-_TIME_BYTES], data[-_TIME_BYTES:]
    values = _read(frame, port, body, "text_received")
    time = int.from_bytes(stamp, "little") * SECOND
    reading = Reading("event", values, time, fingerprint=digest(port, body[:-1], "received"))
    frame.decoded.readings.append(reading)


def _read(frame: FrameReader, port: int, data: bytes, event: str) -> Values:
    if not data or len(data) != data[0] + 3:
        raise MalformedError("the length of the text does not match that of the message")
    raw, sequence, retry = data[1:-2], data[-2], data[-1]
    # Many databases refuse a NUL in text.
    text = raw.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
    values: Values = {"event": event, "text": text, "sequence": sequence}
    if text.encode() != raw:
        values["hex"] = raw.hex()
    frame.decoded.facts.append({"port": port, "retry": retry})
    return values
