"""Whatever was acknowledged survives a power cut, and what was not is never doubled."""

import random
from contextlib import suppress

import apsw
import pytest

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.power import FlakyDisk
from waystation.errors import UserError
from waystation.store import database

# apsw reports each error that a VFS raises after the first one of a call.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
POWER_FAILURES = (apsw.Error, UserError)


def reading(number):
    """Every other one has neither time nor id, so only its packet id can reveal a repeat."""
    body = {"n": number, "ts": NOW - 10**6 + number} if number % 2 else {"n": number}
    return message(body, f"probe-{number % 5}", packet_id=number % 65535 + 1)


def cut_gateway(folder, seed, cuts):
    """Play a broker to a gateway that keeps losing power. Return the acknowledged readings lost."""
    chance = random.Random(seed)
    disk, acknowledged, in_flight = FlakyDisk(chance), 0, []
    gateway = InlineGateway(folder, vfs=disk.name)
    for _ in range(cuts):
        disk.steps_left = chance.randrange(120)
        with suppress(*POWER_FAILURES):
            gateway.restart()
            while True:
                for arrival in in_flight:
                    arrival.resent = True
                start = acknowledged + len(in_flight)
                in_flight += map(reading, range(start, start + chance.randint(1, 8)))
                gateway.take(*in_flight)
                acknowledged, in_flight = acknowledged + len(in_flight), []
        with suppress(*POWER_FAILURES):
            gateway.close()
        disk.restore_power()
    with gateway:
        gateway.restart()
        assert gateway.store.connection.pragma("integrity_check") == "ok"
        stored = [values["n"] for values in gateway.values()]
    assert len(stored) == len(set(stored))
    assert acknowledged > cuts
    return set(range(acknowledged)) - set(stored)


@pytest.mark.parametrize("seed", range(6))
def test_fifty_cuts_of_a_gateway_lose_nothing_acknowledged(tmp_path, seed):
    assert cut_gateway(tmp_path, seed, cuts=50) == set()


def test_the_cuts_do_catch_commits_that_are_not_synced(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_WRITER", database._WRITER.replace("FULL", "NORMAL"))
    assert cut_gateway(tmp_path, seed=0, cuts=20)


def test_cuts_of_a_receiver_lose_nothing_acknowledged(tmp_path, gateway):
    chance = random.Random(1)
    disk = FlakyDisk(chance)
    gateway.take(*map(reading, range(3000)))
    InlineReceiver(tmp_path, disk.name).close()  # making it takes more steps than a cut allows
    for _ in range(100):
        disk.steps_left = chance.randrange(150)
        acknowledged = gateway.sent.through
        with suppress(*POWER_FAILURES), InlineReceiver(tmp_path, disk.name) as receiver:
            assert receiver.store.holdings(1, "hq").through >= acknowledged
            gateway.deliver(receiver, page_size=chance.randint(1, 10))
        disk.restore_power()
    assert 100 < gateway.sent.through < 3000
    with InlineReceiver(tmp_path, disk.name) as receiver:
        gateway.deliver(receiver)
        assert sorted(values["n"] for values in receiver.values()) == list(range(3000))


def test_a_batch_refused_by_a_full_disk_is_stored_whole_once_there_is_room(tmp_path):
    disk = FlakyDisk(random.Random(0))
    with InlineGateway(tmp_path, vfs=disk.name) as gateway:
        disk.is_full = True
        with pytest.raises(apsw.FullError):
            gateway.take(*map(reading, range(10)))
        disk.is_full = False
        gateway.publish({"other": "shape"})
        assert gateway.take(*map(reading, range(10))).new == 10
        records = [record for record in gateway.records() if "n" in record["values"]]
    assert {(r["device"], r["values"]["n"]) for r in records} == {
        (f"probe-{n % 5}", n) for n in range(10)
    }
