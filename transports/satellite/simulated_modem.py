"""An Iridium 9603 and the network behind it, as seen from the serial line."""

import re
from collections import deque
from typing import Final

from waystation import times
from waystation.transports.satellite.dialogue import EPOCHS, MAX_SENT, TICK, checksum

RING: Final = b"\r\nSBDRING\r\n"
_OK, _ERROR = b"\r\nOK\r\n", b"\r\nERROR\r\n"
_MAX_COMMAND: Final = 128
_MAX_QUEUED: Final = 50
_SETTING: Final = re.compile(r"(E|V|&D|&K|\+SBDMTA=|\+SBDST=)([0-9]+)")


class SimulatedModem:
    def __init__(self, imei: str = "300000000000009") -> None:
        self.imei = imei
        self.queued: deque[bytes] = deque()  # at Iridium, for this modem
        self.delivered: deque[bytes] = deque(maxlen=_MAX_QUEUED)  # the latest that it sent
        self.failures: deque[int] = deque()  # the statuses of the coming sessions, if not 0
        self.sessions = self.momsn = self.mtmsn = 0
        self.power_up()

    def power_up(self) -> None:
        self.outgoing = self.incoming = b""
        self.is_ringing = False
        self._settings = {"E": 1, "+SBDMTA=": 1, "+SBDST=": 0}
        self._typed = bytearray()
        self._awaited = 0

    def ring(self) -> bytes:
        self.is_ringing = bool(self._settings["+SBDMTA="])
        return RING if self.is_ringing else b""

    def feed(self, data: bytes) -> bytes:
        said = bytearray()
        for byte in data:
            self._typed.append(byte)
            if self._awaited:
                if len(self._typed) == self._awaited:
                    said += self._store(self._take_typed())
                continue
            if self._settings["E"]:
                said.append(byte)
            if byte == ord("\r") or len(self._typed) == _MAX_COMMAND:
                text = self._take_typed().decode("latin-1").strip().upper()
                said += self.answer(text[2:]) if text.startswith("AT") else b""
        return bytes(said)

    def answer(self, command: str) -> bytes:
        """`command` is what follows AT."""
        if setting := _SETTING.fullmatch(command):
            self._settings[setting[1]] = int(setting[2])
            return _OK
        if length := re.fullmatch(r"\+SBDWB=([0-9]+)", command):
            if not 1 <= int(length[1]) <= MAX_SENT:
                return _line("3")
            self._awaited = int(length[1]) + 2
            return b"\r\nREADY\r\n"
        match command:
            case "":
                return _OK
            case "+CGSN":
                return _line(self.imei)
            case "-MSSTM":
                return _line(f"-MSSTM: {(times.now() - EPOCHS[3]) // TICK % 2**32:08x}")
            case "+SBDST?":
                return _line(f"+SBDST:{self._settings['+SBDST=']}")
            case "+SBDREG?":
                return _line(f"+SBDREG:{2 if self.momsn else 0}")
            case "+SBDLOE":
                return _line("+SBDLOE:0,600")
            case "+SBDSX":
                incoming = (1, self.mtmsn) if self.incoming else (0, -1)
                outgoing = bool(self.outgoing), self.momsn
                return _numbers("+SBDSX", *outgoing, *incoming, self.is_ringing, 0)
            case "+SBDIX" | "+SBDIXA":
                return _numbers("+SBDIX", *self._session())
            case "+SBDRB":
                held = self.incoming
                return len(held).to_bytes(2) + held + checksum(held) + _OK
            case "+SBDD0" | "+SBDD1" | "+SBDD2":
                self.outgoing = self.outgoing if command[-1] == "1" else b""
                self.incoming = self.incoming if command[-1] == "0" else b""
                return _line("0")
        return _ERROR

    def _take_typed(self) -> bytes:
        typed, self._typed, self._awaited = bytes(self._typed), bytearray(), 0
        return typed

    def _store(self, block: bytes) -> bytes:
        if block[-2:] != checksum(block[:-2]):
            return _line("2")
        self.outgoing = block[:-2]
        return _line("0")

    def _session(self) -> tuple[int, ...]:
        self.sessions += 1
        self.incoming = b""
        if self.failures:
            return self.failures.popleft(), self.momsn, 2, 0, 0, 0
        momsn, self.momsn = self.momsn, (self.momsn + 1) % 2**16
        self.is_ringing = False
        if self.outgoing:
            self.delivered.append(self.outgoing)
        if not self.queued:
            return 0, momsn, 0, 0, 0, 0
        self.incoming, self.mtmsn = self.queued.popleft(), self.mtmsn % 0xFFFF + 1
        return 0, momsn, 1, self.mtmsn, len(self.incoming), min(len(self.queued), _MAX_QUEUED)


def _line(text: str) -> bytes:
    return f"\r\n{text}\r\n".encode() + _OK


def _numbers(name: str, *numbers: int) -> bytes:
    return _line(f"{name}: " + ", ".join(f"{number:d}" for number in numbers))
