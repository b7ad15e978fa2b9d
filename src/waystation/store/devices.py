"""Devices, and the identities by which each is recognised."""

from collections.abc import Iterable
from typing import Any, Final

from waystation.identity import default_uid
from waystation.model import Device
from waystation.store import database, queries

_SELECT: Final = "SELECT id, uid, name, hardware, site FROM devices"
_MAX_CACHED: Final = 8192


class Devices:
    def __init__(self, connection: queries.Connection) -> None:
        self._connection = connection
        self._cache: dict[int, Device] = {}

    def get(self, number: int) -> Device:
        device = self._cache.get(number)
        if device is None:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            if not (found := self._select("id = ?", number)):
                raise database.unreadable(f"device {number}")
            device = self._cache[number] = found[0]
        return device

    def find(self, identities: Iterable[str]) -> Device | None:
        """The device that has the first known one of these identities."""
        for identity in identities:
            sql = "SELECT device FROM identities WHERE identity = ?"
            if number := self._connection.execute(sql, (identity,)).get:
                return self.get(number)
        return None

    def with_uid(self, uid: str) -> Device | None:
        return next(iter(self._select("uid = ?", uid)), None)

    def with_name(self, name: str) -> list[Device]:
        return self._select("name = ?", name)

    def all(self) -> list[Device]:
        devices = self._select("id > ?", 0)
        self._cache = {device.id: device for device in devices[:_MAX_CACHED]}
        return devices

    def identities(self, number: int) -> list[str]:
        sql = "SELECT identity FROM identities WHERE device = ?"
        return [identity for (identity,) in self._connection.execute(sql, (number,))]

    def names(self, limit: int) -> list[str]:
        sql = "SELECT DISTINCT name FROM devices LIMIT ?"
        return [name for (name,) in self._connection.execute(sql, (limit,))]

    def count(self) -> int:
        """Devices are never removed, so the highest id is their number."""
        return self._connection.execute("SELECT max(id) FROM devices").get or 0

    def create(
        self, uid: str, name: str, hardware: tuple[str, ...], site: str | None = None
    ) -> Device:
        """A new device, with this uid unless another has it."""
        while self.with_uid(uid):
            uid = default_uid(uid, name, ())
        sql = f"INSERT INTO devices VALUES ({queries.next_id('devices')}, ?, ?, ?, ?) RETURNING id"
        number = self._connection.execute(sql, (uid, name, " ".join(hardware), site)).get
        return Device(number, uid, name, hardware, site)

    def describe(self, device: Device, name: str, hardware: tuple[str, ...]) -> None:
        if (name, hardware) != (device.name, device.hardware):
            sql = "UPDATE devices SET name = ?, hardware = ? WHERE id = ?"
            self._connection.execute(sql, (name, " ".join(hardware), device.id))
            self._cache.pop(device.id, None)

    def move(self, device: Device, site: str) -> None:
        if site != device.site:
            self._connection.execute("UPDATE devices SET site = ? WHERE id = ?", (site, device.id))
            self._cache.pop(device.id, None)

    def bind(self, device: Device, identities: Iterable[str]) -> None:
        """Let these identities mean this device, whatever they meant before."""
        self._connection.executemany(
            "INSERT INTO identities VALUES (?1, ?2)"
            " ON CONFLICT (identity) DO UPDATE SET device = ?2 WHERE identities.device != ?2",
            [(identity, device.id) for identity in identities],
        )

    def unbind(self, device: Device, identities: Iterable[str]) -> None:
        self._connection.executemany(
            "DELETE FROM identities WHERE identity = ? AND device = ?",
            [(identity, device.id) for identity in identities],
        )

    def _select(self, condition: str, value: Any) -> list[Device]:
        rows = self._connection.execute(f"{_SELECT} WHERE {condition}", (value,))
        return [
            Device(number, uid, name, tuple(hardware.split()), site)
            for number, uid, name, hardware, site in sorted(rows)
        ]
