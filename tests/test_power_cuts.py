"""Particular moments for a disk to fail. tests/simulation tries them at random."""

import random
from contextlib import ExitStack, suppress

import apsw
import pytest

from tests.support.inline import NOW, InlineGateway, message
from tests.support.power import FlakyDisk
from tests.support.retaining import RetainingGateway
from waystation.clock import ClockSpan, Stamp
from waystation.config.gateway import HEARTBEAT_SOURCE
from waystation.errors import UserError
from waystation.intake.batches import Batch
from waystation.salvage.opening import opened
from waystation.store import losses, resends
from waystation.store.space import Reserve
from waystation.times import DAY, HOUR

# apsw reports each error that a VFS raises after the first one of a call.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def reading(number, **facts):
    """It has neither time nor id, so only its packet id can reveal a repeat."""
    return message({"n": number}, f"probe-{number % 5}", packet_id=number + 1, **facts)


@pytest.mark.parametrize("steps", range(0, 24, 2))
def test_a_cut_while_the_store_is_first_made_is_no_damage(tmp_path, steps):
    disk, path = FlakyDisk(random.Random(steps)), tmp_path / "waystation.db"
    disk.steps_left = steps
    with pytest.raises((apsw.Error, UserError)), opened(path, vfs=disk.name):
        pass
    disk.restore_power()
    with opened(path) as store:
        assert losses.read(store).rebuilds == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_cut_that_undoes_the_growth_of_the_reserve_is_no_damage(tmp_path, seed):
    disk, path = FlakyDisk(random.Random(seed)), tmp_path / "waystation.db"
    with opened(path, vfs=disk.name):
        pass
    with ExitStack() as afterwards, suppress(apsw.IOError), opened(path, vfs=disk.name) as store:
        store.reserve = Reserve(store.connection, afterwards)
        with store.transaction():
            store.memory("").set("kept", True)
        disk.halt()
    disk.restore_power()
    with opened(path) as store:
        assert (losses.read(store).rebuilds, store.memory("").get("kept")) == (0, True)


def test_a_resend_is_known_after_its_frame_has_expired(tmp_path, monkeypatch):
    monkeypatch.setattr(resends, "_DEPTH_OF_EXPIRED", 10)
    with RetainingGateway(tmp_path, '[retention]\nraw = "1h"\n') as gateway:
        for first in (0, 15):
            gateway.arrive(*map(reading, range(first, first + 15)))
            gateway.wait(DAY)
        assert (gateway.count("events"), gateway.count("resendable")) == (1, 9)
        assert gateway.arrive(*(reading(n, resent=True) for n in range(20, 30))).new == 0
        assert gateway.arrive(message({"n": -1}, "probe-0", packet_id=26, resent=True)).new == 1


def test_a_record_that_is_committed_with_the_first_trust_is_repaired(gateway):
    wrong, right = ClockSpan("boot", 0, None), ClockSpan("boot", HOUR, "ntp")
    gateway.pipeline.commit(
        [Batch("sensors", Stamp(NOW, wrong), [reading(0)]), Batch("", Stamp(NOW + HOUR, right), [])]
    )
    gateway.correct()
    assert [(each.time, each.flags) for each in gateway.stored()] == [(NOW + HOUR, 0)]


def test_a_batch_refused_by_a_full_disk_is_stored_whole_once_there_is_room(tmp_path):
    disk = FlakyDisk(random.Random(0))
    with InlineGateway(tmp_path, vfs=disk.name) as gateway:
        disk.capacity = 0
        with pytest.raises(apsw.FullError):
            gateway.take(*map(reading, range(10)))
        disk.capacity = 10**9
        gateway.publish({"other": "shape"})
        assert gateway.take(*map(reading, range(10))).new == 10
        records = [record for record in gateway.records() if "n" in record["values"]]
    assert {(r["device"], r["values"]["n"]) for r in records} == {
        (f"probe-{n % 5}", n) for n in range(10)
    }


def test_a_repeat_after_a_reboot_is_merged_once_the_clock_is_repaired(gateway):
    body = {"id": "message-1", "n": 1}
    gateway.publish(body, boot="first")
    gateway.publish(body, boot="second", at=NOW - 400 * DAY, trusted=False)
    gateway.publish(boot="second", at=NOW + HOUR, offset=400 * DAY + HOUR)
    gateway.correct()
    assert [(each.time, len(each.deliveries)) for each in gateway.stored()] == [(NOW, 2)]


def test_a_repair_merges_no_rounds_of_a_counter_that_its_step_lines_up(gateway):
    for at in (NOW, NOW + HOUR):
        gateway.publish({"id": 7, "n": 1}, at=at, trusted=False)
    gateway.publish(at=NOW + 3 * HOUR, offset=HOUR)
    gateway.correct()
    assert [each.time for each in gateway.stored()] == [NOW + HOUR, NOW + 2 * HOUR]


def test_a_change_of_liveness_that_a_slow_stop_put_off_does_not_bar_later_starts(gateway):
    change = message(b"unknown", "probe")
    gateway.pipeline.out_of_time.set()
    gateway.pipeline.commit([Batch(HEARTBEAT_SOURCE, Stamp(NOW, ClockSpan("", 0, None)), [change])])
    gateway.restart()
    gateway.pipeline.review_inbox(None)
    assert gateway.store.inbox.last_number(HEARTBEAT_SOURCE) == 1
    assert gateway.store.memory(HEARTBEAT_SOURCE).items() == []  # each is read as a device's clock


def test_a_repeat_is_merged_though_its_own_time_needed_no_repair(gateway):
    gateway.publish({"id": "a", "n": 1}, at=NOW - 10**10, trusted=False, offset=-(10**10))
    gateway.publish({"id": "a", "n": 1}, at=NOW + 300, trusted=False)
    gateway.take(at=NOW + 1000)
    gateway.correct()
    assert gateway.values() == [{"n": 1}]
