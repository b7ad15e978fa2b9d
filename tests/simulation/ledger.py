"""What was sent and acknowledged, kept outside the system under test."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from waystation.times import parse_moment

_EXAMPLES = 3


@dataclass
class Entry:
    """The readings of one device that have the same values, and the times that they may have."""

    device: str
    values: dict
    earliest: float = -math.inf
    latest: float = math.inf
    sent: int = 0
    acknowledged: int = 0


class Ledger:
    def __init__(self):
        self.entries = {}

    @property
    def acknowledged(self):
        return sum(entry.acknowledged for entry in self.entries.values())

    def note(self, device, values, time=None):
        """Call it before sending, and count the entry's acknowledgement after that has come."""
        entry = self.entries.setdefault(_key(device, values), Entry(device, values))
        entry.sent += 1
        if time is not None:
            entry.earliest = entry.latest = time
        return entry

    def find(self, device, values):
        return self.entries.get(_key(device, values))

    def faults(self, readings, excused=0):
        """Of (device, values, time) as an upstream holds them, of which `excused` may be lost."""
        found, faults = Counter(), defaultdict(list)
        for device, values, time in readings:
            found[key := _key(device, values)] += 1
            if (entry := self.entries.get(key)) is None:
                faults["never sent"].append(key)
            elif time is not None and not entry.earliest <= time <= entry.latest:
                faults["mistimed"].append(f"{key} at {time}, not {entry.earliest}..{entry.latest}")
        for key, entry in self.entries.items():
            faults["lost"] += [key] * (entry.acknowledged - found[key])
            faults["doubled"] += [key] * (found[key] - entry.sent)
        if len(faults["lost"]) <= excused:
            del faults["lost"]
        return [
            f"{len(keys)} {fault}, such as {'; '.join(key[:120] for key in keys[:_EXAMPLES])}"
            for fault, keys in faults.items()
            if keys
        ]


def readings_of(records):
    """Of records in their JSON form."""
    return [(each["device"], each["values"], parse_moment(each["time"])) for each in records]


def _key(device, values):
    return f"{device} {json.dumps(values, sort_keys=True)}"


def four_kinds(ledger, number, time, devices=50):
    """Entries and bodies: with a time, with an id, with neither, and one that never changes."""
    device = f"probe-{number % devices}"
    timed, identified, flat, same = (
        {"timed": number},
        {"identified": number},
        {"flat": number},
        {"same": 0},
    )
    return [
        (ledger.note(device, timed, time), {"ts": time, "values": timed}),
        (ledger.note(device, identified), {"id": 10**6 + number, **identified}),
        (ledger.note(device, flat), flat),
        (ledger.note("door", same), same),
    ]


def as_message(entry, body):
    return f"devices/{entry.device}/telemetry", json.dumps(body)
