"""BTHome's AES-CCM. After the header come the ciphertext, a counter and the tag."""

from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESCCM

_UUID: Final = b"\xd2\xfc"
_TAG: Final = 4
_TRAILER: Final = 4 + _TAG


class Cipher:
    def __init__(self, key: bytes, address: bytes) -> None:
        self._ccm = AESCCM(key, tag_length=_TAG)
        self._address = address

    def open(self, info: int, own_address: bytes, body: bytes) -> tuple[bytes, int] | None:
        """The objects and the counter, if genuine. `own_address` is empty unless it was sent."""
        if len(body) < _TRAILER:
            return None
        ciphertext, counter, tag = body[:-_TRAILER], body[-_TRAILER:-_TAG], body[-_TAG:]
        nonce = _nonce(own_address or self._address, info, counter)
        try:
            objects = self._ccm.decrypt(nonce, ciphertext + tag, None)
        except InvalidTag:
            return None
        return objects, int.from_bytes(counter, "little")

    def seal(self, info: int, objects: bytes, count: int) -> bytes:
        counter = count.to_bytes(4, "little")
        sealed = self._ccm.encrypt(_nonce(self._address, info, counter), objects, None)
        return sealed[:-_TAG] + counter + sealed[-_TAG:]


def _nonce(address: bytes, info: int, counter: bytes) -> bytes:
    return address + _UUID + bytes([info]) + counter
