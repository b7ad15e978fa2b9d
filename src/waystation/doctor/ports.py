"""Serial ports, which are looked at and never opened, and ports to listen on."""

import errno
import grp
import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from waystation.config import network
from waystation.config.network import Endpoint
from waystation.config.receiver import ReceiverConfig
from waystation.config.table import Table
from waystation.doctor.findings import Finding
from waystation.doctor.patient import Patient
from waystation.doctor.permissions import daemon_user
from waystation.errors import describe
from waystation.transports.lorawan.semtech import SemtechListener
from waystation.transports.serial.port import PortSettings

_BY_ID: Final = Path("/dev/serial/by-id")
_NUMBERED_BY_CHANCE: Final = re.compile(r"tty(USB|ACM)\d+")


def check_serial_ports(patient: Patient) -> Iterator[Finding]:
    for name, part in patient.parts():
        if isinstance(port := getattr(getattr(part, "modem", part), "port", None), PortSettings):
            verdict = _serial_fault(patient, name, port.path)
            yield verdict or Finding("ok", "port", name, f"{port.path} is there, for us alone")
            if _NUMBERED_BY_CHANCE.fullmatch(port.path.name):
                stable = (
                    each for each in _BY_ID.glob("*") if each.resolve() == port.path.resolve()
                )
                fix = f'Set port = "{next(stable, _BY_ID / "...")}".'
                message = f"{port.path} may be another device after a reboot"
                yield Finding("warn", "port", name, message, fix)


def _serial_fault(patient: Patient, name: str, path: Path) -> Finding | None:
    user = daemon_user(patient)
    if not path.is_char_device():
        present = ", ".join(map(str, sorted(_BY_ID.glob("*")))) or "none"
        fix = f"Plug it in, or correct port. USB serial ports that are present: {present}."
        fault = "is not a serial port" if path.exists() else "is missing"
        return Finding("fail", "port", name, f"{path} {fault}", fix)
    if not user.may(path, os.R_OK | os.W_OK):
        group = "dialout"
        with suppress(KeyError):
            group = grp.getgrgid(path.stat().st_gid).gr_name if path.stat().st_gid else group
        fix = f"Run: sudo usermod -aG {group} {user.name}, and restart the gateway."
        return Finding("fail", "port", name, f"the user {user.name} may not use {path}", fix)
    device = path.resolve()
    holders = _holders({str(device)})
    others = [who for pid, who in holders.items() if pid != patient.pid]
    # Whatever plays the far end of a pseudo-terminal may hold this end too, but does not lock it.
    is_rival = not device.is_relative_to("/dev/pts") or (
        patient.pid not in holders and _is_locked(device)
    )
    if others and is_rival:
        fix = "Stop that program. ModemManager, gpsd and a serial console are the usual ones."
        return Finding("fail", "port", name, f"{path} is in use by {', '.join(others)}", fix)
    return None


def _is_locked(device: Path) -> bool:
    facts = device.stat()
    file = f" {os.major(facts.st_dev):02x}:{os.minor(facts.st_dev):02x}:{facts.st_ino} "
    return file in Path("/proc/locks").read_text()


def _holders(targets: set[str]) -> dict[int, str]:
    """The processes that have one of these open, of those that we may look into."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) in targets:
                        program = (process / "comm").read_text(errors="replace").strip()
                        found[int(process.name)] = f"{program} (process {process.name})"
    return found


def check_listeners(patient: Patient) -> Iterator[Finding]:
    for name, part in patient.parts():
        if (listen := _address_of(patient, name, part)) is not None:
            yield _listener(patient, name, listen, is_udp=isinstance(part, SemtechListener))


def _address_of(patient: Patient, name: str, part: Any) -> Endpoint | None:
    if name == "api":
        from waystation.receiver.api.service import DEFAULT_PORT

        return network.read_address(Table(patient.settings["api"]), DEFAULT_PORT)
    listen = getattr(part, "listen", None)
    return listen if isinstance(listen, Endpoint) else None


def _listener(patient: Patient, name: str, listen: Endpoint, *, is_udp: bool) -> Finding:
    config, actor = patient.config, patient.actor(name)
    if actor is not None and actor.state == "up":
        return Finding("ok", "port", name, f"the daemon listens on {listen}")
    holders = _holders(_sockets_on(listen.port, "udp" if is_udp else "tcp"))
    is_shared = isinstance(config, ReceiverConfig) and config.database is not None
    if patient.pid in holders or (is_shared and any(map(_is_receiver, holders))):
        return Finding("ok", "port", name, f"the daemon listens on {listen}")
    try:
        _try_binding(listen, is_udp=is_udp)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"{listen} is in use by {', '.join(holders.values()) or 'another program'}"
            return Finding("fail", "port", name, message, "Stop that, or change listen.")
        fix = "Give listen an address of this box. For a port below 1024, run doctor with sudo."
        return Finding("fail", "port", name, f"cannot listen on {listen}: {describe(error)}", fix)
    if patient.pid is not None or is_shared:
        fix = "Start the daemon or, if it runs: waystation reload"
        return Finding("fail", "port", name, f"nothing listens on {listen}", fix)
    return Finding("ok", "port", name, f"{listen} is free")


def _try_binding(listen: Endpoint, *, is_udp: bool) -> None:
    """Without listening, so that no caller is taken from a daemon that is starting."""
    kind = socket.SOCK_DGRAM if is_udp else socket.SOCK_STREAM
    family, *_, address = min(socket.getaddrinfo(listen.host, listen.port, type=kind))
    with socket.socket(family, kind) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, not is_udp)
        trial.bind(address)


def _sockets_on(port: int, protocol: str) -> set[str]:
    """As /proc names them."""
    tables = filter(Path.exists, (Path("/proc/net", protocol + end) for end in ("", "6")))
    rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    return {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}


def _is_receiver(pid: int) -> bool:
    return b"receive" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
