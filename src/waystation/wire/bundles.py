"""A bundle: batches of the native protocol in a file. docs/protocol.md specifies it."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import BinaryIO, Final

from msgspec import Struct

from waystation.packing import Natural
from waystation.wire import messages
from waystation.wire.messages import MAX_MESSAGE_BYTES, Heading, ProtocolError

MAGIC: Final = b"waystation bundle 1\n"
_CHECKSUM: Final = 16
_LENGTH: Final = 4


class Ending(Struct, array_like=True):
    through: Natural
    mark: Natural


class Writer:
    def __init__(self, file: BinaryIO, heading: Heading) -> None:
        self._file = file
        self._checker = _Checker()
        file.write(MAGIC)
        self.add(messages.encode(heading))

    def add(self, part: bytes) -> None:
        self._file.write(len(part).to_bytes(_LENGTH) + part + self._checker.next(part))

    def end(self, ending: Ending) -> None:
        self.add(b"")
        self.add(messages.encode(ending))


class Reader:
    """Raises `ProtocolError`, which says what is wrong with the file."""

    def __init__(self, file: BinaryIO) -> None:
        self.ending = Ending(0, 0)  # known once all batches are read
        self._file = file
        self._checker = _Checker()
        if (magic := file.read(len(MAGIC))) != MAGIC:
            is_newer = magic.startswith(MAGIC[:-2])
            raise ProtocolError("a newer waystation wrote it" if is_newer else "it is no bundle")
        self.heading = messages.decode(self._sound_part(), Heading)

    def batches(self) -> Iterator[bytes | None]:
        """None stands for a damaged one."""
        while (part := self._part()) != b"":
            yield part
        self.ending = messages.decode(self._sound_part(), Ending)
        if self._file.read(1):
            raise ProtocolError("something follows its end")

    def _sound_part(self) -> bytes:
        if (part := self._part()) is None:
            raise ProtocolError("a checksum is wrong")
        return part

    def _part(self) -> bytes | None:
        length = int.from_bytes(self._read(_LENGTH))
        if length > MAX_MESSAGE_BYTES:
            raise ProtocolError("the length of a part is damaged")
        part = self._read(length)
        is_sound = self._read(_CHECKSUM) == self._checker.next(part)
        if not (is_sound or part):
            raise ProtocolError("a stretch of it is zeroed")
        return part if is_sound else None

    def _read(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise ProtocolError("it is cut short, as when a stick is pulled out too soon")
        return data


def find_damage(reader: Reader) -> str | None:
    """It reads to the end, unless it finds some."""
    try:
        return None if all(reader.batches()) else "a checksum is wrong"
    except ProtocolError as error:
        return str(error)


class _Checker:
    """Ties each part to its number and to the heading, so that none can be moved or left out."""

    def __init__(self) -> None:
        self._number, self._heading = 0, b""

    def next(self, part: bytes) -> bytes:
        salted = self._heading + self._number.to_bytes(_LENGTH) + part
        checksum = blake2b(salted, digest_size=_CHECKSUM).digest()
        self._number, self._heading = self._number + 1, self._heading or checksum
        return checksum
