"""Whatever is summarised of a store, and whenever, its views agree with its records."""

import random
from contextlib import suppress

import apsw
import pytest
from msgspec.structs import replace

from tests.support.inline import InlineReceiver, message
from tests.support.power import FlakyDisk
from tests.support.processes import wait_until
from tests.support.retaining import START, RetainingGateway
from tests.support.scanning import check
from waystation.cli.common import load_config
from waystation.clock import Stamp
from waystation.config.gateway import HEARTBEAT_SOURCE
from waystation.intake.batches import Batch
from waystation.intake.redecoding import Redecoding
from waystation.salvage import beginning, rescuing
from waystation.salvage.opening import opened
from waystation.store import blocks, database, filling, listing, opening, problems, summaries
from waystation.timekeeping.correcting import Curation
from waystation.timekeeping.jobs import take_step
from waystation.times import DAY, HOUR, MINUTE

RETENTION = '[retention]\nraw = "10d"\nkeys = "20d"\nresults = "30d"\nfollow_lateness = false\n'
ROLLUPS = '[derive]\nrollups = ["1d"]\n'
OWNED = (
    '[devices.a]\nassignments = [{ project = "p", entity = "e", from = 2026-07-01T23:00:00Z }]\n'
)
EUIS = ["0011223344556677", "0011223344556688"]


def use_small_blocks(store):
    with store.transaction():
        store.connection.execute("DELETE FROM block_sizes")
        store.connection.execute("INSERT INTO block_sizes VALUES (4), (8), (32)")


def decode_again(gateway):
    run = Redecoding(None, gateway.store.records.head(), gateway.store.events.last_id())
    while run.remaining:
        run = gateway.pipeline.redecode(run)


class Story:
    """Things that befall a gateway and its receiver."""

    def __init__(self, gateway, receiver, disk, chance):
        self.gateway, self.receiver, self.disk, self.chance = gateway, receiver, disk, chance

    def hear(self):
        chance, now = self.chance, self.gateway.now
        for _ in range(3):
            time = chance.choice([now - chance.randrange(8) * 20 * MINUTE] * 8 + [5, now + DAY])
            values = chance.choice([{"t": 1}, {"t": 2}, {"u": 1}, {"lat": 1.0, "lon": 2.0}])
            bodies = [{"ts": time, **values}, {"ts": time - 1, "v": 1}, values, b"{", b"[1"]
            sender = chance.choice(["a", "b", *(f"dev_eui:{each}" for each in EUIS)])
            self.gateway.hear(*chance.sample(bodies, 3), device=sender)
        self.gateway.now += 20 * MINUTE

    def change_liveness(self):
        gateway, chance = self.gateway, self.chance
        arrivals = [message(chance.choice([b"live", b"dark"]), name) for name in "ab"]
        gateway.now += MINUTE
        gateway.pipeline.commit(
            [Batch(HEARTBEAT_SOURCE, Stamp(gateway.now, gateway.span), arrivals)]
        )

    def doubt_or_repair_the_clock(self):
        span = self.gateway.span
        if span.trusted:
            self.gateway.span = replace(span, boot_id=f"boot-{self.gateway.now}", voucher=None)
        else:
            self.gateway.span = replace(span, offset=span.offset + HOUR, voucher="system")
            self.gateway.now += HOUR

    def curate_or_undo(self):
        chance, now = self.chance, self.gateway.now
        store = chance.choice([self.gateway, self.receiver]).store
        with store.transaction():
            if (history := store.corrections.history()) and chance.random() < 0.3:
                store.corrections.undo(chance.choice(history).id, now)
            elif count := store.devices.count():
                span = now - chance.randrange(6) * HOUR, now + 2 * DAY
                shift = chance.choice([-DAY, -HOUR, HOUR])
                curation = Curation(chance.randint(1, count), *span, shift, "why", "me", now)
                store.corrections.curate(curation)

    def correct(self):
        for each in (self.gateway, self.receiver):
            while take_step(each.store, each.config.time_rules) and self.chance.random() < 0.9:
                pass

    def merge_and_decode_again(self):
        gateway = self.gateway
        gateway.restart(f'{RETENTION}{ROLLUPS}{OWNED}dev_eui = "{self.chance.choice(EUIS)}"\n')
        decode_again(gateway)

    def deliver(self):
        self.gateway.deliver(self.receiver)

    def expire(self):
        self.gateway.wait(4 * DAY, self.receiver)

    def fill_after_other_changes(self):
        steps = [s for each in (self.gateway, self.receiver) for s in filling.steps_due(each.store)]
        self.chance.choice([self.hear, self.correct, self.deliver])()
        for step in steps:
            step()

    def lose_power(self):
        self.disk.steps_left = self.chance.randrange(60)
        with suppress(apsw.IOError):
            self.gateway.correct()
            filling.fill_all(self.gateway.store)
        self.disk.steps_left = 0
        with suppress(apsw.IOError):
            self.gateway.close()
        self.disk.restore_power()
        self.gateway.restart()

    def go_on(self):
        events = [self.hear] * 3 + [self.fill_after_other_changes] * 2
        events += [self.change_liveness, self.doubt_or_repair_the_clock, self.curate_or_undo]
        events += [self.correct, self.merge_and_decode_again, self.deliver, self.expire]
        self.chance.choice([*events, self.lose_power])()


@pytest.mark.parametrize("seed", range(2))
def test_answers_from_blocks_are_those_of_a_full_scan(tmp_path, database_url, monkeypatch, seed):
    chance = random.Random(f"{seed} {database_url is None}")
    monkeypatch.setattr(listing, "_PAGE", 16)
    monkeypatch.setattr(blocks, "_MOST_SCANS", 3)
    disk = FlakyDisk(chance)
    with (
        RetainingGateway(tmp_path, RETENTION + ROLLUPS + OWNED, disk.name) as gateway,
        InlineReceiver(tmp_path, url=database_url) as receiver,
    ):
        for each in (gateway, receiver):
            use_small_blocks(each.store)
        story = Story(gateway, receiver, disk, chance)
        for event in [*[story.go_on] * 50, *[story.expire] * 3, *[story.go_on] * 5]:
            event()
            check(gateway.store, chance)
            check(receiver.store, chance)
        assert gateway.count("blocks") and gateway.store.removal.standing().removed.records


def test_a_further_delivery_spoils_no_block_and_a_further_value_only_its_own(gateway):
    use_small_blocks(gateway.store)
    gateway.publish(*[{"ts": START + n, "t": 1} for n in range(40)])
    gateway.derive()
    readings = blocks.Blocks(gateway.store.connection, summaries.READINGS)
    gateway.publish({"ts": START + 8, "t": 1})
    assert readings.due() == []
    gateway.publish({"ts": START + 8, "u": 1})
    assert readings.due() == [(4, 2), (8, 1), (32, 0)]
    assert not readings.is_pressing(readings.due())
    gateway.publish({"ts": START + 20, "u": 1})
    assert readings.is_pressing(readings.due())


def test_frames_that_turn_bad_in_a_filled_block_are_counted(gateway):
    use_small_blocks(gateway.store)
    gateway.publish(*[{"ts": START + n, "t": 1} for n in range(10)])
    gateway.derive()
    gateway.restart('[devices.probe]\nprofile = "nmea"')
    decode_again(gateway)
    assert problems.count(gateway.store) == 10


def test_a_salvage_and_its_gap_in_the_ids_leave_answers_exact(gateway, monkeypatch):
    monkeypatch.setattr(beginning, "_SPARE_IDS", 10**9)
    monkeypatch.setattr(rescuing, "_PAGES_PER_STEP", 1)
    chance, path = random.Random(1), gateway.config.store_path
    gateway.publish(*[{"ts": START + n, "t": 1} for n in range(100)], b"{")
    gateway.close()
    with database.locked(path), opened(path, "it was damaged"):
        pass
    gateway.restart()
    store = gateway.store
    with store.transaction():
        store.connection.execute("DELETE FROM block_sizes")
        store.connection.executemany(
            "INSERT INTO block_sizes VALUES (?)", [(4**n,) for n in range(1, 15)]
        )
    for step, _ in enumerate(rescuing.rescue(store)):
        gateway.publish({"ts": START + 1000 + step, "u": 1}, b"[%d" % step)
        assert len(filling.steps_due(store)) < 500
        filling.fill_all(store)
        check(store, chance)
    assert step > 3 and not filling.steps_due(store)
    assert sum(each.count for each in summaries.summarise(store)) == 101 + step


def test_a_larger_block_that_would_save_little_keeps_no_rows(gateway):
    use_small_blocks(gateway.store)
    gateway.take(*[message({"ts": START + n, "t": 1}, f"d{n % 8}") for n in range(64)])
    filling.fill_all(gateway.store)
    sql = "SELECT size, count(*) FROM reading_summaries GROUP BY size"
    assert dict(gateway.store.connection.execute(sql)) == {4: 63, 32: 16}
    check(gateway.store, random.Random(1))


def test_daemons_fill_blocks_and_fill_them_again_after_a_curation(site, database_url):
    receiver = site.receiver(database=database_url)
    gateway, log = site.gateway("[devices.probe]\n" + site.upstream()), site.folder / "log.jsonl"
    configs = [load_config(each.config, links=False) for each in (gateway, receiver)]
    for config in configs:
        with opening.for_writing(config) as store:
            use_small_blocks(store)

    def is_filled(config):
        with opening.for_reading(config) as store:
            is_settled = store.records.head() >= 40 and not store.corrections.remaining()
            return is_settled and not filling.steps_due(store, only_pressing=True)

    receiver.start(), gateway.start()
    log.write_text("".join(f'{{"ts": {START + n}, "t": 1}}\n' for n in range(40)))
    gateway.ask("import", log, "--device", "probe")
    wait_until(lambda: all(map(is_filled, configs)))
    for each in (receiver, gateway):
        each.ask("curate", "--device=probe", "--shift=-2h", "--reason=why", "-y")
    wait_until(lambda: all(map(is_filled, configs)))
