"""Satellite messages that gave no records, a file each, as their provider will not repeat them."""

import logging
from hashlib import blake2b
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from waystation import durable
from waystation.errors import LinkError, describe

log = logging.getLogger(__name__)

MAX_KEPT: Final = 1000


class Unused(Struct):
    sender: str | None
    delivered_at: int
    payload: bytes
    reason: str = ""
    is_final: bool = False  # no change of the config is to bring it in


class UnusedFolder(Struct):
    path: Path

    def keep(self, message: Unused) -> Path:
        """It is on disk when this returns."""
        file = self.path / f"{blake2b(message.payload, digest_size=10).hexdigest()}.json"
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            with durable.new_file(file) as kept:
                kept.write(msgspec.json.encode(message))
            for old in self.files()[:-MAX_KEPT]:
                log.warning("dropped %s, as only %d unused messages are kept", old, MAX_KEPT)
                old.unlink()
        except OSError as error:
            raise LinkError(f"cannot keep a message in {self.path}: {describe(error)}") from None
        return file

    def files(self) -> list[Path]:
        """The oldest first."""
        return sorted(self.path.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)


def read_unused(file: Path) -> Unused | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Unused)
    except (OSError, msgspec.DecodeError):
        log.warning("cannot read %s as a satellite message", file)
        return None
