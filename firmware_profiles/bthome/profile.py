"""The `bthome` profile: a packet's header, and whether its objects may be believed."""

import re
import struct
from typing import TYPE_CHECKING, Final

from waystation import identity
from waystation.config.table import Table
from waystation.firmware_profiles.advertised import Advertised
from waystation.firmware_profiles.bthome.readings import read_objects
from waystation.firmware_profiles.quantities import sample_temperature
from waystation.profile import BLE_SERVICE_DATA, Decoded
from waystation.times import SECOND

if TYPE_CHECKING:
    from waystation.firmware_profiles.bthome.encryption import Cipher

NOT_ENCRYPTED: Final = "it is not encrypted, and this device has a key_file"
_VERSION_2: Final = 0x40
_ENCRYPTED: Final = 0x01
_HAS_ADDRESS: Final = 0x02
_ONLY_ON_EVENTS: Final = 0x04
_KEY: Final = re.compile(r"[0-9a-fA-F]{32}")


class BTHome(Advertised):
    title = "BTHome v2"
    port = BLE_SERVICE_DATA + 0xFCD2

    def __init__(self, cipher: "Cipher | None") -> None:
        self.cipher = cipher

    def resembles(self, payload: bytes) -> bool:
        return payload[0] & ~(_ENCRYPTED | _HAS_ADDRESS | _ONLY_ON_EVENTS) == _VERSION_2

    def read(self, payload: bytes) -> Decoded:
        info = payload[0]
        if info >> 5 != 2:
            return Decoded(problems=[f"it states BTHome version {info >> 5}, and only 2 is known"])
        start = 7 if info & _HAS_ADDRESS else 1
        if len(payload) < start:
            return Decoded(problems=["the address in it is cut short"])
        address, body = payload[1:start][::-1], payload[start:]
        if not info & _ENCRYPTED:
            return Decoded(problems=[NOT_ENCRYPTED]) if self.cipher else read_objects(body)
        if self.cipher is None:
            fix = 'set profile = "bthome", ble_address and key_file for this device'
            return Decoded(problems=[f"it is encrypted: {fix}"])
        if opened := self.cipher.open(info, address, body):
            return read_objects(*opened)
        fault = "it does not decrypt: it is damaged, or the key_file or ble_address is wrong"
        return Decoded(problems=[fault])

    def make(self, time: int) -> bytes:
        seconds = time // SECOND % 2**32
        objects = (
            struct.pack("<BB", 0x00, seconds % 256)
            + struct.pack("<BB", 0x01, 93)
            + struct.pack("<Bh", 0x02, round(100 * sample_temperature(time)))
            + struct.pack("<BI", 0x3E, seconds)
        )
        if self.cipher is None:
            return bytes([_VERSION_2]) + objects
        info = _VERSION_2 | _ENCRYPTED
        return bytes([info]) + self.cipher.seal(info, objects, seconds)


def build(options: Table) -> BTHome:
    key, address = options.secret("key_file"), options.text("ble_address")
    if key is None:
        return BTHome(None)
    if not _KEY.fullmatch(key):
        fix = "Put the device's encryption key in it, and nothing else."
        raise options.fault("key_file", "the file does not hold 32 hex digits", fix)
    sender = identity.hardware_id("ble_address", address or "")
    if sender is None:
        example = identity.HARDWARE["ble_address"][1]
        fix = f'Put both in the device\'s table, such as: ble_address = "{example}"'
        raise options.fault("key_file", "decrypting needs the device's address too", fix)
    from waystation.firmware_profiles.bthome.encryption import Cipher  # few need it; it is large

    return BTHome(Cipher(bytes.fromhex(key), bytes.fromhex(sender.partition(":")[2])))
