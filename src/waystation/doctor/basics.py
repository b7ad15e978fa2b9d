"""The config, the daemon and the clock."""

import os
from collections.abc import Iterator
from typing import Final

from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.doctor.findings import Finding
from waystation.doctor.patient import Patient
from waystation.times import DAY, MINUTE, format_duration, format_time

_LOG: Final = "See its log: journalctl -u 'waystation*' -e"
_VOUCH: Final = "Let it reach NTP, a receiver or GNSS, or tell it the time: see waystation clock -h"


def check_config(patient: Patient) -> Iterator[Finding]:
    for fault in patient.faults:
        yield Finding("fail", "config", "", fault, "Mend it, and run: waystation check")
    if patient.faults:
        return
    if outdated := patient.outdated():
        message = f"the gateway runs with older settings for: {', '.join(outdated)}"
        yield Finding("fail", "config", "", message, "Run: waystation reload")
    else:
        yield Finding("ok", "config", "", f"{patient.path} is valid")
    if isinstance(config := patient.config, GatewayConfig):
        if not config.sources:
            fix = "Add a [sources.NAME] table."
            yield Finding("warn", "config", "sources", "there is none, so nothing is heard", fix)
        if not config.upstreams:
            fix = "Add an [upstreams.NAME] table, unless you carry data out with waystation export."
            yield Finding("warn", "config", "upstreams", "there is none, so nothing leaves", fix)


def check_daemon(patient: Patient) -> Iterator[Finding]:
    config = patient.config
    if config is None or (isinstance(config, ReceiverConfig) and config.database):
        return  # which has no control socket, and shows by its port
    is_gateway = isinstance(config, GatewayConfig)
    unit, command = ("waystation", "run") if is_gateway else ("waystation-receiver", "receive")
    folder = config.store_path.parent
    if patient.silence:
        fix = f"{_LOG}. Then: sudo systemctl restart {unit}"
        yield Finding("fail", "daemon", "", "it runs, but does not answer", fix)
    elif patient.pid is not None:
        yield Finding("ok", "daemon", "", "it is running")
    elif os.path.lexists(folder) and not os.access(folder, os.R_OK | os.X_OK):
        message = f"this user cannot look into {folder}, and so cannot tell whether it runs"
        yield Finding("fail", "daemon", "", message, "Run doctor with sudo.")
    else:
        fix = f"Start it: sudo systemctl enable --now {unit}, or by hand: waystation {command}"
        yield Finding("fail", "daemon", "", "it is not running", fix)
    for name, actor in patient.live.actors.items() if patient.live else ():
        is_checked_elsewhere = name.startswith(("sources.", "upstreams."))
        if actor.state in ("down", "crashed") and not is_checked_elsewhere:
            yield Finding("fail", "daemon", name, f"{actor.state}: {actor.detail}", _LOG)


def check_clock(patient: Patient) -> Iterator[Finding]:
    clock = patient.clock()
    stamp = patient.live.stamp if patient.live else clock.stamp()
    reads, voucher = f"it reads {format_time(stamp.at)}", stamp.span.voucher
    is_gateway = isinstance(patient.config, GatewayConfig)
    fix = _VOUCH if is_gateway and voucher != "system" else "Set it: sudo timedatectl set-ntp true"
    if stamp.at < clock.floor - DAY and voucher in (None, "system", "operator"):
        message = f"{reads}, though it has been {format_time(clock.floor)}"
        yield Finding("fail", "clock", "", message, fix, "clock")
    elif voucher is None:
        yield Finding("warn", "clock", "", f"{reads}, and nothing vouches for that", fix)
    elif abs(stamp.system_error) > MINUTE:
        error = format_duration(abs(stamp.system_error))
        message = f"{reads} by {voucher}. The system's is {error} off, which spoils only its logs"
        yield Finding("warn", "clock", "", message, "Set the system's with timedatectl.")
    else:
        by = "the config" if voucher == "system" else voucher
        yield Finding("ok", "clock", "", f"{reads}, vouched for by {by}")
