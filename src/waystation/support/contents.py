"""What goes into a support bundle. Each field is named here, so a new one elsewhere stays out."""

import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any, Final

import apsw
import msgspec
import trio

from waystation import times
from waystation.config.gateway import GatewayConfig
from waystation.doctor.patient import Patient
from waystation.doctor.rounds import Options, examine
from waystation.errors import UserError
from waystation.store import opening
from waystation.support.shape import part_names, shape_of
from waystation.support.wording import Wording
from waystation.views.records import View
from waystation.views.status import gateway_status, receiver_status

LOG_LINES: Final = 500
_JOURNAL_TIMEOUT: Final = 20
_TOTALS: Final = """running clock_trusted clock_vouched_by records invalid conflicts devices
    to_correct store_bytes undecodable inbox inbox_dropped salvaging losses disk_full"""
_RETENTION: Final = "worst_lateness_ms raw_kept_ms max_bytes short_of_space disk_full removed"
_ROWS: Final = {
    "upstreams": "pending set_aside connected delivered_at bytes_spent",
    "actors": "state since restarts",
    "gateways": """collected_at liveness as_of clock_ahead_ms backlog backlog_since set_aside
        disk_free_mb undecodable inbox_dropped disk_full salvaging lost rebuilds lost_at""",
}
_PRAGMAS: Final = "user_version page_size page_count freelist_count journal_mode"


class _LogEntry(msgspec.Struct, rename={"at": "__REALTIME_TIMESTAMP", "text": "MESSAGE"}):
    at: int
    text: str
    PRIORITY: int = 6


def gather(patient: Patient) -> dict[str, bytes]:
    """By file name. What cannot be read is said to be so, as that is when help is needed."""
    wording = Wording(part_names(patient.settings))
    findings = [
        {"verdict": each.verdict, "check": each.check, "cause": each.cause}
        | {"subject": wording.reduce(each.subject), "message": wording.reduce(each.message)}
        for each in trio.run(examine, patient, Options(is_passive=True))
    ]
    try:
        status, store = _status_and_store(patient, wording)
    except UserError as error:
        status = store = {"unavailable": wording.reduce(str(error))}
    views = {
        "versions": _versions(),
        "config": shape_of(patient.settings, wording),
        "status": status,
        "doctor": findings,
        "store": store,
    }
    files = {f"{n}.json": msgspec.json.format(msgspec.json.encode(v)) for n, v in views.items()}
    return files | {"log.txt": "\n".join([*_log_lines(wording), ""]).encode()}


def _versions() -> View:
    packages = {"waystation": metadata.version("waystation")}
    for requirement in metadata.requires("waystation") or ():
        with suppress(metadata.PackageNotFoundError):
            if "extra ==" not in requirement:
                name = re.split(r"[^\w.-]", requirement)[0]
                packages[name] = metadata.version(name)
    system = None
    with suppress(OSError):
        system = platform.freedesktop_os_release().get("PRETTY_NAME")
    return {
        "made_at": times.format_time(times.now()),
        "system": system,
        "kernel": platform.release(),
        "machine": platform.machine(),
        "python": platform.python_version(),
        "sqlite": apsw.sqlite_lib_version(),
        "packages": packages,
    }


def _status_and_store(patient: Patient, wording: Wording) -> tuple[View, View]:
    if (config := patient.config) is None:
        raise UserError("The config does not say where the store is.")
    if patient.silence:
        raise UserError(patient.silence)
    if isinstance(config, GatewayConfig):
        with opening.for_reading(config) as store:
            whole, facts = gateway_status(config, store), _file_facts(store.connection)
            facts |= {"changes": store.records.head(), "frames": store.events.last_id()}
    else:
        with opening.for_reading(config) as received:
            whole, facts = receiver_status(config, received), _file_facts(received.connection)
            facts["changes"] = received.records.head()
    status = _only(whole, _TOTALS)
    if "retention" in whole:
        status["retention"] = _only(whole["retention"], _RETENTION)
    for table in _ROWS.keys() & whole.keys():
        status[table] = {name: _only(row, _ROWS[table]) for name, row in whole[table].items()}
    for name, actor in whole.get("actors", {}).items():
        status["actors"][name]["detail"] = wording.reduce(actor["detail"])
    if "gateways" in status:  # whose ids tend to be places
        status["gateways"] = list(status["gateways"].values())
    return status, facts


def _file_facts(connection: object) -> View:
    if not isinstance(connection, apsw.Connection):
        return {"engine": "postgresql"}
    facts: View = {"engine": "sqlite"} | {
        name: connection.pragma(name) for name in _PRAGMAS.split()
    }
    if connection.filename:
        disk = shutil.disk_usage(connection.filename)
        facts |= {"disk_bytes": disk.total, "disk_free_bytes": disk.free}
    return facts


def _only(view: Mapping[str, Any], names: str) -> View:
    return {name: view[name] for name in names.split() if name in view}


def _log_lines(wording: Wording) -> list[str]:
    command = ["journalctl", "--unit=waystation*", f"--lines={LOG_LINES}", "--output=json"]
    lines = []
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, timeout=_JOURNAL_TIMEOUT, check=False)
        for line in done.stdout.splitlines()[-LOG_LINES:]:
            with suppress(ValueError):  # such as a message that is not text
                entry = msgspec.json.decode(line, type=_LogEntry, strict=False)
                at = times.format_time(entry.at // 1000)
                lines.append(f"{at} <{entry.PRIORITY}> {wording.reduce(entry.text)}")
    return lines or ["The journal has no lines of waystation's that this user may read."]
