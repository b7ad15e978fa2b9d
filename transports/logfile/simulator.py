"""A device's log, written into the watched folder."""

import codecs
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path as FilePath

from msgspec import Struct

from waystation.config.table import Table
from waystation.errors import LinkError, UserError, describe
from waystation.firmware_profiles.csv.profile import CsvProfile
from waystation.model import Path
from waystation.profile import Frame, Profile
from waystation.simulation import Send
from waystation.transport import DeviceInfo
from waystation.transports.framing import read_framing
from waystation.transports.logfile.folder import Folder
from waystation.transports.logfile.scanning import is_system_name


class LogWriter(Struct):
    file: FilePath
    profile: Profile
    path: Path = "file"

    @asynccontextmanager
    async def play(self) -> AsyncIterator[Send]:
        spell = _speller(self.profile)

        async def send(frames: list[Frame]) -> None:
            try:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                with self.file.open("ab") as file:
                    file.write(b"".join(spell(frame.payload) for frame in frames))
            except OSError as error:
                raise LinkError(f"cannot write {self.file}: {describe(error)}") from None

        yield send


def _speller(profile: Profile) -> Callable[[bytes], bytes]:
    if not isinstance(profile, CsvProfile):
        return read_framing(Table({}), profile.framing, binary=profile.binary, live=False)().encode
    encoder = codecs.getincrementalencoder(profile.encoding)("replace")
    has_header = False

    def spell(payload: bytes) -> bytes:
        nonlocal has_header
        text = payload.decode().partition("\n")[2] if has_header else payload.decode()
        has_header = True
        return encoder.encode(f"{text}\n")

    return spell


def build(source: Folder, device: DeviceInfo) -> LogWriter:
    profile, only = source.profile_of(device), source.owners.only
    if only is not None and only.name != device.name:
        raise UserError(f"This source takes every file as {only.name}'s, so play that device.")
    if only is None and ("/" in device.name or is_system_name(device.name)):
        raise UserError(f"No folder can be named {device.name!r}, so set device in the source.")
    stem = f"simulated-{time.time_ns()}"
    names = [f"{stem}.{'csv' if profile.framing == 'csv' else 'log'}"]
    names += [each.replace("*", stem, 1) for each in source.patterns if "*" in each]
    if (name := next(filter(source.name_pattern().match, names), None)) is None:
        raise UserError('No new file can match this source\'s files; add one such as "*.log".')
    return LogWriter(source.path / ("" if only else device.name) / name, profile)
