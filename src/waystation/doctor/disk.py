"""The store, the room on its disk, and how long that would last in an outage."""

import shutil
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from waystation.clock import Stamp
from waystation.config.gateway import GatewayConfig
from waystation.doctor.findings import Finding, Verdict
from waystation.doctor.patient import Patient
from waystation.store import losses, opening, queries
from waystation.store.gateway import GatewayStore
from waystation.store.space import NEARLY_FULL
from waystation.times import DAY, HOUR, format_duration
from waystation.views.glance import size_in_words
from waystation.views.losses import in_words, is_news

TOO_FEW_DAYS: Final = 7
FEW_DAYS: Final = 90
_MEASURED_OVER: Final = 7 * DAY
_FEWEST_FRAMES: Final = 100
_FREE_SOME: Final = "Free some space, fit a larger card, or have devices report less often."


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def check_disk(patient: Patient) -> Iterator[Finding]:
    if (config := patient.config) is None:
        return
    if not isinstance(config, GatewayConfig):
        with opening.for_reading(config) as received:
            size = size_in_words(queries.size_in_bytes(received.connection))
        yield Finding("ok", "store", "", f"{config.database or config.store_path} holds {size}")
        if config.database is None:
            yield _room(shutil.disk_usage(nearest_existing(config.store_path)).free)
        return
    with opening.for_reading(config) as store:
        now = patient.live.stamp if patient.live else store.clock(config.trust_system).stamp()
        rate, reusable = bytes_per_day(store, now), store.removal.bytes_used_and_free()[1]
        lost = losses.read(store)
    if is_news(lost.last_at, now.at):
        fix = (
            f"Look at the reports in {config.data_dir}/damaged-*." if lost.rebuilds else _FREE_SOME
        )
        yield Finding("warn", "losses", "", in_words(lost), fix)
    free = shutil.disk_usage(nearest_existing(config.data_dir)).free + reusable
    yield _room(free)
    yield buffer_left(free, rate)


def buffer_left(free: int, rate: float | None) -> Finding:
    if rate is None:
        message = f"days left are unknown until {_FEWEST_FRAMES} frames have come over an hour"
        return Finding("warn", "buffer", "", message, "Run doctor again later.")
    days = max(free - NEARLY_FULL, 0) / rate
    lasts = "over 10 years" if days > 3653 else format_duration(int(days * 24) * HOUR)
    message = f"with no upstream reachable it lasts {lasts}, at {size_in_words(rate)} a day"
    verdict: Verdict = "fail" if days < TOO_FEW_DAYS else "warn" if days < FEW_DAYS else "ok"
    return Finding(verdict, "buffer", "", message, None if verdict == "ok" else _FREE_SOME)


def bytes_per_day(store: GatewayStore, now: Stamp) -> float | None:
    """The frames of the last week, at what the store takes for each with all that it leads to."""
    events, last = store.events, store.events.last_id()

    def age_from(number: int) -> int | None:
        """Of the next frame that is still there, unless its clock cannot be compared with ours."""
        sql = "SELECT min(id) FROM events WHERE id >= ?"
        then = events.repaired(events.get(store.connection.execute(sql, (number,)).get).stamp)
        if then.span.boot_id == now.span.boot_id:
            return now.uptime - then.uptime
        return now.at - then.at if then.span.trusted and now.span.trusted else None

    def is_recent(number: int) -> bool:
        return (age := age_from(number)) is not None and age <= _MEASURED_OVER

    kept = range(store.connection.execute("SELECT min(id) FROM events").get or 1, last + 1)
    recent = kept[bisect_left(kept, True, key=is_recent) :]
    if len(recent) < _FEWEST_FRAMES:
        return None
    # An older frame shows that we have been listening all week, however lately these came.
    is_whole_week = recent[0] > kept[0] and age_from(recent[0] - 1) is not None
    span = _MEASURED_OVER if is_whole_week else age_from(recent[0]) or 0
    per_frame = store.removal.bytes_used_and_free()[0] / len(kept)
    return per_frame * len(recent) * DAY / span if span >= HOUR else None


def _room(free: int) -> Finding:
    if free < NEARLY_FULL:
        return Finding("fail", "disk", "", f"only {size_in_words(free)} is free", _FREE_SOME)
    return Finding("ok", "disk", "", f"{size_in_words(free)} is free")
