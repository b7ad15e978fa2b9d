"""What a store says from its summaries, held against a scan of all its records."""

from collections import Counter

from msgspec.structs import replace

from tests.support.retaining import START
from waystation.model import INVALID, READING_TYPES, RETRACTED, UNSYNCED_CLOCK
from waystation.spans import Spans
from waystation.store import places, problems, summaries
from waystation.store.listing import Listing, all_of
from waystation.store.outbox import Outbox
from waystation.store.progress import ORDINARY, URGENT, Progress
from waystation.times import HOUR, MINUTE


def every_record(store):
    rows = store.connection.execute("SELECT * FROM records ORDER BY id").fetchall()
    return [store.records.from_row(row) for row in rows]


def time_of(record):
    return record.key_time if record.time is None else record.time


def check_summaries(store, readings):
    def figures(items):
        found = {}
        for key, *values in items:
            old = found.get(key, [0, *values[1:]])
            merges = (sum, min, max, max)
            found[key] = [merge(pair) for merge, *pair in zip(merges, old, values, strict=True)]
        return found

    def kind(record, names, entity):
        return record.device, record.flags, names, entity

    assert figures(
        (kind(s, s.shape.names, s.shape.entity), s.count, s.earliest, s.latest, s.last_id)
        for s in summaries.summarise(store)
    ) == figures(
        (kind(r, tuple(r.values), r.entity), 1, time_of(r), time_of(r), r.id) for r in readings
    )


def check_device(store, device, valid, chance):
    doubtful_after = chance.choice([START, *(each.time for each in valid)])

    def newest(records):
        def newness(r):
            is_doubtful = r.flags & UNSYNCED_CLOCK and r.time > doubtful_after
            return not is_doubtful, *summaries.precedence(r)

        return {name: r.id for r in sorted(records, key=newness) for name in r.values}

    assert newest(summaries.newest_of_each_shape(store, device, doubtful_after)) == newest(valid)
    lead, within = -chance.randrange(3) * HOUR, 40 * MINUTE
    near = [
        r.time
        for r in valid
        if r.time == r.key_time and abs(r.time - r.ingested_at - lead) < within
    ]
    expected = (min(near), max(near)) if near else None
    assert summaries.span_with_lead(store, device, lead, within) == expected


def check_listing(store, readings, chance):
    start, end = sorted(chance.choices([0, START, *map(time_of, readings)], k=2))
    everything = all_of(chance.choice([None, None, [1], [2, 3]]), chance.random() < 0.5)
    types, project = chance.choice([READING_TYPES, ["position"]]), chance.choice([None, "p"])
    for wanted in (
        everything,
        replace(everything, start=start, end=end, types=types, project=project),
    ):
        expected = [
            r
            for r in sorted(readings, key=time_of)
            if wanted.start <= time_of(r) < wanted.end and not r.flags & wanted.without_flags
            if r.type in wanted.types and wanted.project in (None, r.project)
            if wanted.devices is None or r.device in wanted.devices
        ]
        assert [r for page in Listing(store, wanted).pages() for r in page] == expected
        assert list(Listing(store, wanted).by_device()) == sorted(expected, key=lambda r: r.device)


def check_gateway(store, chance):
    assert (
        problems.count(store) == store.connection.execute("SELECT count(problem) FROM remarks").get
    )
    bad = [(e.arrival.sender, e.remark.problem) for e in store.events.newest_first(True)]
    counts, latest = Counter(sender for sender, _ in bad), dict(reversed(bad))
    assert problems.by_device(store) == [
        (store.devices.find([s]), counts[s], latest[s]) for s in sorted(counts)
    ]
    head, measured = store.records.head(), store.removal.standing().measured
    worst = store.lateness.with_stored(summaries.summarise(store))
    assert worst == store.lateness.by_device(measured, head)
    for mirrors in (False, True):
        done = {
            lane: Spans(tuple(sorted({*chance.choices(range(head + 1), k=6)})[:6]))
            for lane in (URGENT, ORDINARY)
        }
        done = {lane: Spans(each.edges[: len(each) * 2]) for lane, each in done.items()}
        for progress in (Progress(mirrors), Progress(mirrors, done)):
            expected = Outbox(store, "hq", mirrors).count_pending(progress)
            assert places.count_pending(store, "hq", progress) == expected


def check(store, chance):
    standing = [each for each in every_record(store) if not each.flags & RETRACTED]
    readings = [each for each in standing if each.type in READING_TYPES]
    check_summaries(store, readings)
    check_listing(store, readings, chance)
    device = chance.randint(1, 3)
    valid = [each for each in readings if each.device == device and not each.flags & INVALID]
    check_device(store, device, valid, chance)
    changes = [each for each in standing if each.type == "liveness"]
    changes.sort(key=time_of if store.is_receivers else lambda each: each.id)
    latest = {(each.device, each.flags, each.time_source): each.id for each in changes}
    found = {each.id for each in summaries.liveness_changes(store)}
    assert {each.device: each.id for each in changes}.items() <= {
        (device, number) for (device, *_), number in latest.items() if number in found
    }
    assert found <= set(latest.values())
    if not store.is_receivers:
        check_gateway(store, chance)
