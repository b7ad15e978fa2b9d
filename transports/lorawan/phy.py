"""LoRaWAN 1.0.x data uplinks: their layout, integrity code and cipher."""

import hashlib
import hmac
import struct
from collections.abc import Iterable
from typing import Final

from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC
from msgspec import Struct

MAX_FRAME: Final = 255
_UNCONFIRMED_UP: Final = 0x40
_CONFIRMED_UP: Final = 0x80
_TYPE_AND_VERSION: Final = 0b1110_0011
_JOIN_REQUEST_SIZE: Final = 23
_MIC_SIZE: Final = 4
_HEADER: Final = struct.Struct("<BIBH")  # MHDR, DevAddr, FCtrl, FCnt
_BLOCK: Final = struct.Struct("<B5xIIxB")  # purpose, DevAddr, whole FCnt, length or index


class FrameError(ValueError):
    """Why some bytes are no data uplink."""


class DataFrame(Struct, gc=False):
    dev_addr: int
    wire_counter: int  # the lower 16 bits
    port: int  # 0 if it has none
    ciphertext: bytes
    signed: bytes
    mic: bytes


def parse(phy: bytes) -> DataFrame:
    if not _HEADER.size + _MIC_SIZE <= len(phy) <= MAX_FRAME:
        raise FrameError(f"no LoRaWAN frame has {len(phy)} bytes")
    header, dev_addr, control, wire_counter = _HEADER.unpack_from(phy)
    if header == 0 and len(phy) == _JOIN_REQUEST_SIZE:
        dev_eui = phy[9:17][::-1].hex()
        raise FrameError(f"{dev_eui} asks to join, and only a network server can answer")
    if header & _TYPE_AND_VERSION not in (_UNCONFIRMED_UP, _CONFIRMED_UP):
        raise FrameError("it is not a LoRaWAN data uplink")
    signed, port_at = phy[:-_MIC_SIZE], _HEADER.size + (control & 15)
    if port_at > len(signed):
        raise FrameError("the frame ends within its MAC commands")
    port = signed[port_at] if port_at < len(signed) else 0
    return DataFrame(dev_addr, wire_counter, port, signed[port_at + 1 :], signed, phy[-_MIC_SIZE:])


class Session:
    """One device's address and keys."""

    def __init__(self, dev_addr: int, nwk_s_key: bytes, app_s_key: bytes) -> None:
        self.dev_addr = dev_addr
        # New keys start a new count, and this tells them apart without giving them away.
        self.id = f"{dev_addr:08x}-{hashlib.sha256(nwk_s_key).hexdigest()[:8]}"
        self._cmac = CMAC(AES(nwk_s_key))
        self._network_cipher = Cipher(AES(nwk_s_key), modes.ECB()).encryptor()
        self._application_cipher = Cipher(AES(app_s_key), modes.ECB()).encryptor()

    def find_counter(self, frame: DataFrame, upper_halves: Iterable[int]) -> int | None:
        """The whole counter under which the frame's MIC is right."""
        for upper in upper_halves:
            counter = upper << 16 | frame.wire_counter
            if hmac.compare_digest(self._mic(frame.signed, counter), frame.mic):
                return counter
        return None

    def decrypt(self, frame: DataFrame, counter: int) -> bytes:
        return self._crypt(frame.ciphertext, frame.port, counter)

    def seal(self, counter: int, port: int, plaintext: bytes) -> bytes:
        """An unconfirmed uplink, as the device would send it."""
        header = _HEADER.pack(_UNCONFIRMED_UP, self.dev_addr, 0, counter & 0xFFFF)
        signed = header + bytes([port]) + self._crypt(plaintext, port, counter)
        if len(signed) + _MIC_SIZE > MAX_FRAME:
            raise FrameError(f"{len(plaintext)} bytes do not fit in a LoRaWAN frame")
        return signed + self._mic(signed, counter)

    def _mic(self, signed: bytes, counter: int) -> bytes:
        cmac = self._cmac.copy()
        cmac.update(_BLOCK.pack(0x49, self.dev_addr, counter, len(signed)) + signed)
        return cmac.finalize()[:_MIC_SIZE]

    def _crypt(self, text: bytes, port: int, counter: int) -> bytes:
        size = len(text)
        blocks = [_BLOCK.pack(1, self.dev_addr, counter, n + 1) for n in range((size + 15) // 16)]
        cipher = self._application_cipher if port else self._network_cipher
        stream = cipher.update(b"".join(blocks))[:size]
        return (int.from_bytes(text) ^ int.from_bytes(stream)).to_bytes(size)
