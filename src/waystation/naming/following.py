"""Seeing a newly named device's earlier frames through to an upstream."""

import time
from collections.abc import Callable
from typing import Final

from msgspec import Struct, field

from waystation import control
from waystation.config.gateway import GatewayConfig
from waystation.model import INVALID
from waystation.store import opening, problems, queries
from waystation.store.gateway import GatewayStore
from waystation.store.naming import Naming
from waystation.store.outbox import Outbox
from waystation.store.problems import BadFrames
from waystation.store.progress import ORDINARY, URGENT, Progress
from waystation.store.records import LIVENESS

_POLL: Final = 0.1


class Sequel(Struct):
    is_decoded: bool = False
    records: int = 0  # of these devices, and new
    bad_frames: list[BadFrames] = field(default_factory=list)
    confirmed_by: list[str] = field(default_factory=list)


def follow(
    config: GatewayConfig, names: set[str], head: int, seconds: float, report: Callable[[str], None]
) -> Sequel:
    """Of the records after `head`. It ends once any upstream has them, or the time is up."""
    deadline, sequel, last = time.monotonic() + seconds, Sequel(), head
    while True:
        live = control.live_status(config.store_path)
        with opening.for_reading(config) as store:
            if not sequel.is_decoded and Naming(store).is_settled:
                sequel.is_decoded, last = True, store.records.head()
                sequel.records = _count(store, names, head, last)
                bad = problems.by_device(store)
                sequel.bad_frames = [e for e in bad if e.device and e.device.name in names]
            if sequel.records and live:
                sequel.confirmed_by = [
                    name
                    for name, progress in live.progress.items()
                    if _has_taken(Outbox(store, name, progress.mirrors), progress, head, last)
                ]
        is_due = sequel.records and live and live.progress and not sequel.confirmed_by
        if not live or (sequel.is_decoded and not is_due) or time.monotonic() >= deadline:
            return sequel
        report("Waiting for an upstream" if sequel.is_decoded else "Decoding earlier frames")
        time.sleep(_POLL)


def _count(store: GatewayStore, names: set[str], after: int, last: int) -> int:
    sql = f"""SELECT device, count(*) FROM records WHERE id > ? AND id <= ?
        AND +type < {LIVENESS} AND flags & {INVALID} = 0 GROUP BY +device"""
    rows = queries.all_rows(store.connection, sql, (after, last))
    return sum(count for device, count in rows if store.devices.get(device).name in names)


def _has_taken(outbox: Outbox, progress: Progress, after: int, last: int) -> bool:
    """Progress also passes what was refused."""
    if any(progress.done[lane].gaps(after, last).size for lane in (URGENT, ORDINARY)):
        return False
    return not any(record.id > after for record, _ in outbox.set_aside())
