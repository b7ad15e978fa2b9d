"""What must hold once the faults have stopped."""

import json
import math
from collections import Counter

from tests.simulation.ledger import readings_of
from tests.simulation.senders import COLLARS
from waystation.store import database, losses, schema
from waystation.store.gateway import GatewayStore
from waystation.store.receiver import ReceiverStore
from waystation.views.records import listing


def check(world, curations, counts, history):
    """Returns the faults, and adds to the counts and to the history's digest."""
    with (
        database.writer(world.gateway_config.store_path, schema.GATEWAY) as ours,
        database.writer(world.receiver_config.store_path, schema.RECEIVER) as theirs,
    ):
        stores = {"gateway": GatewayStore(ours), "receiver": ReceiverStore(theirs)}
        records = [*listing(stores["receiver"], None, True)]
        history.update(json.dumps(records).encode())
        faults = [
            fault
            for name, store in stores.items()
            for fault in _check_store(world, name, store, curations[name])
        ]
        faults += _check_for_doubles(world, listing(stores["gateway"], None, True))
        lost = losses.read(stores["gateway"])
        told = stores["receiver"].contacts({"ridge-1"})["ridge-1"].pulse.lost
        counts["expired"] = stores["gateway"].removal.standing().removed.records
        counts["radio_losses"] = lost.total
    radio = [each for each in records if each["device"] == "tag"]
    faults += _check_readings(world, [each for each in records if each["device"] != "tag"])
    faults += [f"radio: {f}" for f in world.radio_ledger.faults(readings_of(radio), lost.records)]
    if lost.frames + world.unsaved_losses < world.radio.dropped:
        faults.append(f"{world.radio.dropped} frames were dropped, and {lost.frames} counted")
    if told < lost.total:
        faults.append(f"{lost.total} were lost, and the receiver knows of {told}")
    if lost.rebuilds or any(world.gateway_config.data_dir.glob("damaged-*")):
        faults.append("the store was taken for damaged")
    return faults


def _check_store(world, name, store, acknowledged):
    """It also has the ledger follow the curations, which may include an unanswered one."""
    curations = store.corrections.history()
    if acknowledged - {each.id for each in curations}:
        yield f"the {name} has lost a curation"
    if (verdict := store.connection.pragma("integrity_check")) != "ok":
        yield f"the {name}'s store is damaged: {verdict}"
    least = most = sum(each.shift for each in curations if each.undone_at is None)
    if name == "gateway" and not world.keeps_all:  # a record that has expired follows no more
        least, most = 0, sum(each.shift for each in curations)
    for entry in world.ledger.entries.values():
        if entry.device == COLLARS[name]:
            entry.earliest, entry.latest = entry.earliest + least, entry.latest + most


def _check_for_doubles(world, records):
    """At the gateway, whose other upstreams would not merge them as a receiver does."""
    sure = [r for r in records if r["device"] != "tag" and "unsynced_clock" not in r["flags"]]
    faults = world.ledger.faults([(r["device"], r["values"], None) for r in sure], math.inf)
    return [f"at the gateway: {each}" for each in faults]


def _check_readings(world, records):
    """A time from a clock that nothing ever vouched for can only say so."""
    readings, unrepaired, devices = [], [], world.devices
    copies = Counter(str(each["values"]) for each in records)
    for record, (device, values, time) in zip(records, readings_of(records), strict=True):
        entry = id(world.ledger.find(device, values))
        if "unsynced_clock" in record["flags"]:
            if all(boot.was_trusted for boot in devices.boots[entry]):
                unrepaired.append(f"{device} {values}")
            time = time if record["device_time"] else None
            # Nor can such a clock tell that a device repeated an id within its window.
            if time is None and entry in devices.repeated and copies[str(values)] == 2:
                copies[str(values)] -= 1
                continue
        readings.append((device, values, time))
    faults = world.ledger.faults(readings)
    return faults + [f"{len(unrepaired)} unrepaired, such as {each}" for each in unrepaired[:1]]
