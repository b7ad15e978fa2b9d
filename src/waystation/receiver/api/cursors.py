"""Cursors: where a client has got to, and what must still be so for it to go on from there."""

import base64
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from waystation.model import digest
from waystation.packing import Natural, Offset
from waystation.receiver.api.history import Mark, mark_now, still_holds
from waystation.receiver.api.problems import ApiError, bad_parameter
from waystation.store.base import Store

Position = TypeVar("Position")
InTime: TypeAlias = tuple[Offset, Natural]


class _Cursor(Struct, Generic[Position], array_like=True):
    question: int
    position: Position
    mark: Mark
    devices_known: Natural
    devices_chosen: int


class Walk(Generic[Position]):
    """One question's way through one snapshot. `devices` are those that it covers, if not all."""

    def __init__(
        self, store: Store, kind: object, question: object, devices: Sequence[int] | None = None
    ) -> None:
        self._store = store
        self._kind = kind
        self._question = digest(question)
        self._devices = devices
        self.mark = mark_now(store)

    def cursor_at(self, position: Position) -> str:
        known = self._store.devices.count()
        cursor = _Cursor(self._question, position, self.mark, known, self._chosen(known))
        body = msgspec.msgpack.encode(cursor)
        return base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")

    def resume(self, text: str | None) -> Position | None:
        if text is None:
            return None
        cursor = _decode(text)
        if cursor.question != self._question:
            fix = "Keep the path and the filters as they were, or leave the cursor out."
            raise bad_parameter("cursor", "belongs to another question", fix)
        if cursor.mark != self.mark and not still_holds(self._store, cursor.mark):
            raise _start_over("is from another database, or from before this one was restored")
        # A device that is renamed into the choice brings records that the cursor has passed.
        if cursor.devices_chosen != self._chosen(cursor.devices_known):
            raise _start_over("covers other devices, as a name or this reader's limits changed")
        try:
            position: Position = msgspec.convert(cursor.position, self._kind)
        except msgspec.ValidationError:
            raise _damaged() from None
        return position

    def _chosen(self, known: int) -> int:
        devices = self._devices
        return 0 if devices is None else digest(self._store.id, [n for n in devices if n <= known])


def _decode(text: str) -> _Cursor[object]:
    with suppress(ValueError, msgspec.DecodeError):
        raw = base64.urlsafe_b64decode(text + "==")
        if raw[-4:] == _checksum(raw[:-4]):
            return msgspec.msgpack.decode(raw[:-4], type=_Cursor[object])
    raise _damaged()


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _damaged() -> ApiError:
    return bad_parameter("cursor", "is damaged", "Give the whole of an answer's next, unchanged.")


def _start_over(fault: str) -> ApiError:
    fix = "Start over: drop what you have read, and ask again without a cursor."
    return ApiError(410, f"cursor {fault}. {fix}", "cursor")
