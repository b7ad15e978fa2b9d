"""The dialogue that reads an OpenCollar's log: unlock, read, count. It does no I/O."""

from enum import Enum
from typing import Final

from msgspec import Struct

from waystation.firmware_profiles.opencollar.ports import COMMAND_PORT, SETTINGS_PORT, STREAM_PORT
from waystation.transports.ble import commands
from waystation.transports.ble.reassembly import Reassembler, split_records

SILENCE: Final = 12.0
LONGEST_DOWNLOAD: Final = 4 * 3600.0

_UNLOCK_RESULT: Final = bytes.fromhex("1f f3 02 c2")
_END_MARKER: Final = bytes.fromhex("1f f3 02 bb")
_COUNT: Final = bytes.fromhex("0e 94 05")
_LOG: Final = bytes([STREAM_PORT])
_DONE: Final = b"\x01"
# Settings and commands can hold the PIN and the LoRaWAN key, and never hold a reading.
_SECRET_PORTS: Final = (SETTINGS_PORT, COMMAND_PORT)


class _Stage(Enum):
    UNLOCKING = 1
    READING = 2
    COUNTING = 3


class Result(Struct, frozen=True):
    problem: str | None = None
    is_short: bool = False  # it ran to its end, but the collar counts more records


class Download:
    """Times are seconds on a clock that never steps."""

    def __init__(self, pin: str | None, piece_size: int, now: float) -> None:
        self.result: Result | None = None
        self.records = 0
        self._give_up_at = now + LONGEST_DOWNLOAD
        self._has_pin = pin is not None
        self._pieces = Reassembler(piece_size)
        self._stage = _Stage.READING if pin is None else _Stage.UNLOCKING
        self._command: bytes | None = commands.READ_LOG if pin is None else commands.unlock(pin)

    def take_command(self) -> bytes | None:
        command, self._command = self._command, None
        return command

    def feed(self, notification: bytes, now: float) -> list[bytes]:
        """The frames to keep."""
        frames = [kept for frame in self._pieces.feed(notification) if (kept := self._read(frame))]
        return frames + self.interrupt("time ran out") if now > self._give_up_at else frames

    def interrupt(self, cause: str) -> list[bytes]:
        """End it early. Of a cut frame, the whole records are kept."""
        partial = self._pieces.take_partial()
        kept = self._read_log(split_records(partial)[0]) if partial.startswith(_LOG) else b""
        if self._stage is _Stage.UNLOCKING:
            cause += " before taking the PIN; check pin_file"
        elif self.records or self._has_pin:
            cause += f" after {self.records} records"
        else:
            cause += " before any record; if the collar has a PIN, set pin_file"
        self.result = self.result or Result(cause)
        return [kept] if kept else []

    def _read(self, frame: bytes) -> bytes:
        if frame[0] == STREAM_PORT:
            return self._read_log(*split_records(frame))
        if frame.startswith((_UNLOCK_RESULT, _END_MARKER, _COUNT)):
            self._advance(frame)
            return b""
        return b"" if frame[0] in _SECRET_PORTS else frame

    def _read_log(self, records: list[bytes], damage: bytes = b"") -> bytes:
        self.records += len(records)
        kept = [part for part in (*records, damage) if part and part[0] not in _SECRET_PORTS]
        return _LOG + b"".join(kept) if kept else b""

    def _advance(self, answer: bytes) -> None:
        if self.result is not None:
            return
        if self._stage is _Stage.UNLOCKING and answer.startswith(_UNLOCK_RESULT):
            if answer == _UNLOCK_RESULT + _DONE:
                self._stage, self._command = _Stage.READING, commands.READ_LOG
            else:
                self.result = Result("the collar refused the PIN; check pin_file")
        elif self._stage is _Stage.READING and answer.startswith(_END_MARKER):
            if answer == _END_MARKER + _DONE:
                # The marker claims success even when frames were dropped.
                self._stage, self._command = _Stage.COUNTING, commands.COUNT_RECORDS
            else:
                self.result = Result(f"the collar reported a failure after {self.records} records")
        elif self._stage is _Stage.COUNTING and answer.startswith(_COUNT) and len(answer) == 8:
            count = int.from_bytes(answer[4:], "little")
            short = Result(f"{self.records} records came, but the collar counts {count}", True)
            self.result = short if self.records < count else Result()
