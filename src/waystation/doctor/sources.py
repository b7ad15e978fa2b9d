"""Whether each source works, and has heard anything."""

from collections.abc import Iterator
from typing import Final

from waystation.config.gateway import GatewayConfig
from waystation.doctor.findings import Finding, link_fault
from waystation.doctor.patient import Patient
from waystation.store import opening, queries
from waystation.store.gateway import GatewayStore
from waystation.supervisor import ActorStatus
from waystation.times import DAY, MINUTE, SECOND, format_duration, now

_FRAMES_SEARCHED: Final = 100_000
_FORWARDER_SILENCE: Final = MINUTE  # it sends a keep-alive every 10 s
_SILENT: Final = "Wake a device, and watch for it with: waystation scan"


def check_sources(patient: Patient) -> Iterator[Finding]:
    if not isinstance(config := patient.config, GatewayConfig):
        return
    with opening.for_reading(config) as store:
        heard = _last_frames(store)
        present = (patient.live.stamp if patient.live else patient.clock().stamp()).at
    outdated = patient.outdated()
    for name in config.sources:
        subject, kind = f"sources.{name}", config.source_types[name]
        actor = patient.actor(subject)
        if subject in outdated:
            message = "not checked, as the gateway does not run with these settings"
            yield Finding("fail", "source", subject, message, "Run: waystation reload")
        elif actor and actor.state in ("down", "crashed"):
            yield link_fault("source", subject, f"{actor.state}: {actor.detail}", actor.cause)
        else:
            if actor and kind == "semtech-udp":
                yield _forwarder(subject, actor)
            elif actor and kind == "iridium-modem" and actor.state == "up":
                yield Finding("ok", "radio", subject, f"the modem answers: {actor.detail}")
            yield _hearing(subject, name in heard, heard.get(name), present)


def _forwarder(subject: str, actor: ActorStatus) -> Finding:
    silence = now() - (actor.heard_at or actor.since)
    if actor.heard_at is not None and silence <= _FORWARDER_SILENCE:
        return Finding("ok", "radio", subject, f"a packet forwarder was heard {_ago(silence)}")
    message = f"no packet forwarder has been heard for {_roughly(silence)}"
    fix = "Start it, and point its server_address and both serv_port settings at listen."
    return Finding(
        "fail" if silence > _FORWARDER_SILENCE else "warn", "radio", subject, message, fix
    )


def _hearing(subject: str, has_heard: bool, at: int | None, present: int) -> Finding:
    if not has_heard:
        return Finding("warn", "source", subject, "it has heard nothing of ours yet", _SILENT)
    if at is None:
        message = f"none of the last {_FRAMES_SEARCHED:,} frames came through it"
        return Finding("warn", "source", subject, message, _SILENT)
    message = f"its last frame came {_ago(present - at)}"
    if present - at > DAY:
        return Finding("warn", "source", subject, message, _SILENT)
    return Finding("ok", "source", subject, message)


def _last_frames(store: GatewayStore) -> dict[str, int | None]:
    """When each source that has ever heard a device of ours last did, if that was lately."""
    sql = """SELECT body ->> 0, max(last) FROM origins LEFT JOIN (
        SELECT origin, max(id) AS last FROM events WHERE id > ? GROUP BY origin
    ) ON origin = origins.id GROUP BY 1"""
    events = store.events
    rows = queries.all_rows(store.connection, sql, (events.last_id() - _FRAMES_SEARCHED,))
    return {name: last and events.repaired(events.get(last).stamp).at for name, last in rows}


def _roughly(span: int) -> str:
    return format_duration(max(span // SECOND, 1) * SECOND)


def _ago(span: int) -> str:
    return f"{_roughly(span)} ago"
