"""Derived results that a test states itself, and how they are listed."""

from tests.support.inline import NOW
from waystation.derive.fold import Subject
from waystation.derive.forms import Alarm, Result, Segment
from waystation.store.derived import Sought
from waystation.store.results import Results
from waystation.store.timeline import Timeline
from waystation.times import DAY, HOUR, MINUTE
from waystation.views.derived import Listing

START = NOW - NOW % DAY - 15 * DAY


def minutes(numbers, **more):
    return [{"ts": START + n * MINUTE, "t": n, **more} for n in numbers]


def trip(start=START, kind="trip", length=HOUR):
    form = Segment(start + length, False, 10 * MINUTE, -23.5, 31.0, -23.6, 31.25, 1500.5, 400.0)
    return Result(kind, start, form, "north", "rhino-14")


def alarm(start, end, rule="hot"):
    """It was live, and announced as it began."""
    form = Alarm(end, rule, "threshold", start, 41.5, False, start, 5 * MINUTE)
    return Result("alarm", start, form)


def conclude(holder, kind, *fresh, fingerprint=0, device="probe"):
    """They take the place of its own results of that kind and fingerprint."""
    store = holder.store
    (found,) = store.devices.with_name(device)
    with store.transaction():
        results = Results(Subject(store, found, Timeline(store, found.id), NOW))
        results.replace(fingerprint, results.between([kind], fingerprint, 0, 2 * NOW), fresh)
        results.flush()


def shown(holder, kind, **filters):
    return list(Listing(holder.store, holder.config.plan, Sought(kind, **filters)))
