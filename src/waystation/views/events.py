"""A source event as commands show it."""

from contextlib import suppress

from waystation.model import PATH_TIME_NAMES
from waystation.store.events import Event
from waystation.store.gateway import GatewayStore
from waystation.times import format_time
from waystation.views.records import View


def show_event(store: GatewayStore, event: Event) -> View:
    arrival, span = event.arrival, event.stamp.span
    device = store.devices.find([arrival.sender]) if arrival.sender else None
    view: View = {
        "event": event.id,
        "source": event.source,
        "path": arrival.path,
        "sender": arrival.sender,
        "device": device and device.name,
        "ingested_at": format_time(event.stamp.at),
        "boot_id": span.boot_id,
        "uptime_ms": event.stamp.uptime,
        "clock_trusted": span.trusted,
        "port": arrival.port,
        "link": arrival.link or {},
        "retained": arrival.retained,
        "problem": event.remark.problem,
        "note": event.remark.note,
        "hex": None if event.remark.secret else arrival.payload.hex(),
    }
    if arrival.path_time is not None:
        view[PATH_TIME_NAMES.get(arrival.path, "path_time")] = format_time(arrival.path_time)
    with suppress(UnicodeDecodeError):
        if not event.remark.secret and (text := arrival.payload.decode()).isprintable():
            view["text"] = text
    return view
