"""The envelope of a satellite message: its version, and its encryption or at least a check."""

from hashlib import blake2b
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from waystation.config.table import Table
from waystation.wire.sketches import UnusableError

# Neither is "R", with which Rock7 would take the message for one to another modem.
_CLEAR: Final = b"\xa0"
_ENCRYPTED: Final = b"\xa1"
_CHECK_BYTES: Final = 4
_TAG_BYTES: Final = 16
_MIN_SECRET_LENGTH: Final = 32


class Seal:
    """One gateway's. AES-SIV needs no nonce, so no crash or restored backup can repeat one."""

    def __init__(self, gateway: str, secret: str | None) -> None:
        self._gateway = gateway.encode()
        self._cipher = None if secret is None else AESSIV(blake2b(secret.encode()).digest())
        self.overhead = 1 + (_CHECK_BYTES if secret is None else _TAG_BYTES)

    def close(self, body: bytes) -> bytes:
        if self._cipher is None:
            return _CLEAR + self._check(body) + body
        return _ENCRYPTED + self._cipher.encrypt(body, [_ENCRYPTED + self._gateway])

    def open(self, message: bytes) -> bytes:
        version, body = message[:1], message[self.overhead :]
        if version not in (_CLEAR, _ENCRYPTED) or not body:
            raise UnusableError("it is not from an iridium upstream of this version")
        if self._cipher is None:
            if version == _ENCRYPTED:
                raise UnusableError("it is encrypted, and key_files has no key for its gateway")
            if message != self.close(body):
                raise UnusableError("it is damaged, or from another gateway than the modem's")
            return body
        if version == _CLEAR:
            raise UnusableError("it is not encrypted, although its gateway has a key")
        try:
            return self._cipher.decrypt(message[1:], [_ENCRYPTED + self._gateway])
        except InvalidTag:
            raise UnusableError("it is damaged, or has another key or gateway id") from None

    def _check(self, body: bytes) -> bytes:
        return blake2b(self._gateway + b"\0" + body, digest_size=_CHECK_BYTES).digest()


def read_secret(table: Table, key: str) -> str | None:
    secret = table.secret(key)
    if secret is not None and len(secret) < _MIN_SECRET_LENGTH:
        fault = f"the key has under {_MIN_SECRET_LENGTH} characters"
        raise table.fault(key, fault, "Make one with: openssl rand -hex 32")
    return secret
