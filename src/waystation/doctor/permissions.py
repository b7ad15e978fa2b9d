"""What the daemon's user may do with its folder and secrets, and what others may."""

import os
import pwd
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from msgspec import Struct

from waystation.config.gateway import GatewayConfig
from waystation.doctor.disk import nearest_existing
from waystation.doctor.findings import Finding
from waystation.doctor.patient import Patient

_SECRET_KEY: Final = re.compile(r"(.*_)?(token|password|secret|key|pin)_file")
_UNITS: Final = Path("/etc/systemd/system")


class User(Struct, frozen=True):
    uid: int
    groups: frozenset[int]

    @property
    def name(self) -> str:
        with suppress(KeyError):
            return pwd.getpwuid(self.uid).pw_name
        return str(self.uid)

    def may(self, path: Path, wanted: int) -> bool:
        """By its mode. `wanted` is as for `os.access`."""
        if self.uid == os.geteuid():
            return os.access(path, wanted)
        facts = path.stat()
        shift = 6 if facts.st_uid == self.uid else 3 if facts.st_gid in self.groups else 0
        return self.uid == 0 or facts.st_mode >> shift & wanted == wanted


def daemon_user(patient: Patient) -> User:
    """That of the running daemon, or else the owner of its data, as doctor is run with sudo."""
    with suppress(OSError):
        status = Path(f"/proc/{patient.pid}/status").read_text()
        found = re.findall(r"^(Uid|Gid|Groups):(.*)", status, re.MULTILINE)
        ids = {name: [*map(int, numbers.split())] for name, numbers in found}
        return User(ids["Uid"][1], frozenset([ids["Gid"][1], *ids["Groups"]]))
    with suppress(OSError, KeyError):
        if patient.config is not None and os.geteuid() == 0:
            owner = pwd.getpwuid(patient.config.store_path.parent.stat().st_uid)
            return User(owner.pw_uid, frozenset(os.getgrouplist(owner.pw_name, owner.pw_gid)))
    return User(os.geteuid(), frozenset([os.getegid(), *os.getgroups()]))


def check_permissions(patient: Patient) -> Iterator[Finding]:
    if patient.config is None:
        return
    user = daemon_user(patient)
    faults = [*_data_faults(patient, user), *_secret_faults(patient, user)]
    yield from faults
    if not faults:
        message = f"data and secrets are private, and open to the user {user.name}"
        yield Finding("ok", "permissions", "", message)


def _data_faults(patient: Patient, user: User) -> Iterator[Finding]:
    config = patient.config
    if config is None or not (isinstance(config, GatewayConfig) or config.database is None):
        return
    store = config.store_path
    folder = nearest_existing(store.parent)
    files = [store.with_name(store.name + end) for end in ("", "-wal", "-shm", "-lock")]
    needs = {folder: os.W_OK | os.X_OK} | {f: os.R_OK | os.W_OK for f in files if f.exists()}
    for path in (path for path, wanted in needs.items() if not user.may(path, wanted)):
        fix = f"Check that the disk is writable, and: sudo chown {user.name} {_quoted(path)}"
        if folder != store.parent:
            fix = f"Make it: sudo install -d -m 700 -o {user.name} {_quoted(store.parent)}"
        yield Finding("fail", "permissions", "", f"the user {user.name} cannot write {path}", fix)
    if store.exists() and _is_public(store):
        message, fix = f"any user can read {store}", f"sudo chmod o= {_quoted(store)}*"
        yield Finding("fail", "permissions", "", message, fix)


def _secret_faults(patient: Patient, user: User) -> Iterator[Finding]:
    for key, name in _secret_files(patient.settings, ""):
        path = patient.path.absolute().parent / name
        if not os.path.isfile(path):  # noqa: PTH113, as Path.is_file can raise
            continue  # a credential, or a fault of the config
        if _is_public(path):
            fix = f"sudo chown {user.name} {_quoted(path)} && sudo chmod 600 {_quoted(path)}"
            yield Finding("warn", "permissions", key, f"any user can read {path}", fix)
        elif not user.may(path, os.R_OK) and not _is_credential(path.name):
            message = f"the user {user.name} cannot read {path}, so the next start would fail"
            fix = (
                f"sudo chown {user.name} {_quoted(path)}, unless the unit loads it as a credential"
            )
            yield Finding("fail", "permissions", key, message, fix)


def _secret_files(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _secret_files(value, f"{prefix}{key}.")
        elif isinstance(value, str) and _SECRET_KEY.fullmatch(key):
            yield prefix + key, value


def _is_credential(name: str) -> bool:
    units = [*_UNITS.glob("waystation*.service"), *_UNITS.glob("waystation*.service.d/*.conf")]
    loads = re.compile(rf'^LoadCredential\w*="?{re.escape(name)}\b', re.MULTILINE)
    return any(loads.search(unit.read_text(errors="replace")) for unit in units if unit.is_file())


def _is_public(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IROTH and path.parent.stat().st_mode & stat.S_IXOTH)


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
