"""Which frames, and which devices, a message is for."""

import re
from typing import Final, TypeAlias

from waystation.config.table import Table
from waystation.firmware_profiles.layout.message import MAX_FRAME
from waystation.profile import BLE_CHARACTERISTIC

Firmware: TypeAlias = tuple[float, ...]

MAX_PORT: Final = BLE_CHARACTERISTIC + 0xFFFF
# What a frame can show, in the order in which messages are ruled out.
TRAITS: Final = ("port", "id", "version", "length")
_FIRMWARE: Final = re.compile(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})*)")


def read_firmware(table: Table, key: str) -> Firmware | None:
    text = table.text(key)
    if text is None:
        return None
    if not (match := _FIRMWARE.fullmatch(text)):
        raise table.fault(key, f"{text!r} is not a version", 'Write numbers and dots: "2.10.1".')
    parts = [int(part) for part in match[1].split(".")]
    while parts and parts[-1] == 0:  # 2 and 2.0 are one version
        parts.pop()
    return tuple(parts)


class Selector:
    def __init__(self, table: Table, ranges: dict[str, range]) -> None:
        """`ranges` has the values that `id` and `version` can take, if the file says where."""
        ranges = ranges | {"port": range(MAX_PORT + 1), "length": range(1, MAX_FRAME + 1)}
        # A trait that is absent rules nothing out.
        self.wanted: dict[str, list[int]] = {}
        for trait in TRAITS:
            if (numbers := table.array(trait, int, "2, or [2, 3]")) is None:
                continue
            if (span := ranges.get(trait)) is None:
                fix = f'Add it above the first message: {trait} = {{ at = 0, type = "uint8" }}'
                raise table.fault(trait, f"the file does not say where the {trait} is", fix)
            if not numbers or any(number not in span for number in numbers):
                fix = f"Use numbers from {span[0]} to {span[-1]}."
                raise table.fault(trait, "is empty or out of range", fix)
            self.wanted[trait] = numbers

        firmware = table.table("firmware")
        self.needs_firmware = "firmware" in table
        self._from = read_firmware(firmware, "from") or ()
        below = read_firmware(firmware, "below")
        self._below = (float("inf"),) if below is None else below
        firmware.finish()
        if self._from >= self._below:
            raise firmware.fault("below", "leaves no version", "Make it higher than from.")

    def accepts(self, trait: str, value: object) -> bool:
        return trait not in self.wanted or value in self.wanted[trait]

    def suits(self, firmware: Firmware) -> bool:
        return self._from <= firmware < self._below

    def overlaps(self, other: "Selector") -> bool:
        return max(self._from, other._from) < min(self._below, other._below) and all(
            any(other.accepts(trait, number) for number in numbers)
            for trait, numbers in self.wanted.items()
        )
