"""Writing config files: one command at a time, checked first, and readable by the service."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.durable import new_file
from waystation.errors import UserError, describe

Config: TypeAlias = gateway.GatewayConfig | receiver.ReceiverConfig


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """The lock is on the folder, as the file itself is replaced."""
    with _explained(path):
        folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def write_config(path: Path, text: str) -> Config:
    """Nothing is written unless the text passes `check`."""
    with _replacing(path, text, 0o644) as draft:
        try:
            file = ConfigFile(draft)
        except UserError as error:
            raise UserError(str(error).replace(str(draft), str(path))) from None
        file.path, file.root.folder = path, path.absolute().parent
        if file.is_receiver:
            return receiver.load(file, links=True)
        return gateway.load(file, links=True)


def restore(path: Path, text: str) -> None:
    with _replacing(path, text, 0o644):
        pass


def write_secret(path: Path, secret: str) -> None:
    """In a folder that root keeps for a service's group, that group may read it."""
    folder = path.parent.stat()
    is_services = os.geteuid() == folder.st_uid == 0 and folder.st_gid != 0
    with _replacing(path, f"{secret}\n", 0o640 if is_services else 0o600):
        pass


@contextmanager
def _replacing(path: Path, text: str, new_mode: int) -> Iterator[Path]:
    """It keeps its owner and mode. A new one gets the folder's owner."""
    target = path.resolve()
    with _explained(path):
        exists = target.exists()
        model = (target if exists else target.parent).stat()
        if exists and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only for this user")
        with new_file(target) as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(model.st_mode) if exists else new_mode)
            with suppress(*() if exists else (PermissionError,)):
                os.fchown(file.fileno(), model.st_uid, model.st_gid)
            yield Path(file.name)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Run this with sudo." if isinstance(error, PermissionError) else "Check its folder."
        raise UserError(f"Cannot write {path}: {describe(error)}. {fix}") from None
