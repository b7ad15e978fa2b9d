"""The real gateway and the `salvage` command, with a damaged store."""

import json
import shutil

import pytest

from tests.support.disks import fill, pages_of, small_disk, zero_pages
from tests.support.inline import NOW, SOURCE, InlineGateway
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until, waystation
from waystation.salvage import wrecks
from waystation.store import database, schema


def publish(broker, numbers):
    bodies = [json.dumps({"ts": NOW + n, "n": n}) for n in numbers]
    publish_all(broker.port, [("devices/probe/telemetry", body) for body in bodies])


@pytest.mark.parametrize("file", ["waystation.db", "waystation.db-wal"])
@pytest.mark.parametrize("how", ["zeroed", "cut to nothing"])
def test_the_files_are_kept_collecting_resumes_and_the_operator_is_told(site, broker, file, how):
    gateway = site.gateway(source("mqtt", broker.url) + site.upstream()).start("subscribed")
    publish(broker, range(100))
    gateway.wait_for_records(100)
    gateway.kill()
    path = site.folder / "ridge-1-data" / file
    path.write_bytes(content := bytes(path.stat().st_size * (how == "zeroed")))
    receiver = site.receiver().start()
    gateway.start("subscribed")
    assert "the store is rebuilt" in gateway.log
    assert (path.parent / "damaged-1" / file).read_bytes() == content
    publish(broker, [100])
    wait_until(lambda: 100 in [each["values"]["n"] for each in receiver.records()])
    assert receiver.status()["gateways"]["ridge-1"]["rebuilds"] == 1
    assert "lost" in [each["kind"] for each in gateway.ask("attention", "--json")[0]]


def backlog(site, count, **more):
    with InlineGateway(site.folder, "") as filling:
        for start in range(0, count, 1000):
            filling.publish(
                *({"ts": NOW - 10**8 + n, "n": n, **more} for n in range(start, start + 1000))
            )
    (site.folder / "ridge-1").rename(site.folder / "ridge-1-data")
    return site.folder / "ridge-1-data/waystation.db"


def test_damage_in_the_middle_of_a_backlog_stops_nothing(site, broker):
    store = backlog(site, 30_000)
    zero_pages(store, pages_of(store, "records")[500:1000:200])
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url, name="sensors") + site.upstream())
    gateway.start("the store is rebuilt").wait_for_log("subscribed")
    publish(broker, [30_000])
    found = receiver.wait_for_records(30_001)  # the lost ones are made again from their frames
    assert sorted(each["values"]["n"] for each in found) == list(range(30_001))
    assert {each["revision"] for each in found} == {1}
    assert 0 < wrecks.report_of(store.parent / "damaged-1").lost < 100
    gateway.stop()


@pytest.mark.parametrize(
    "damage", ["flags = -128", "device = 77", "readings = CAST(x'ff' AS TEXT)"]
)
def test_a_flipped_bit_that_would_hold_up_the_backlog_is_taken_for_damage(site, damage):
    with database.writer(backlog(site, 1000), schema.GATEWAY) as connection:
        connection.execute(f"UPDATE records SET {damage} WHERE id = 500")
    receiver = site.receiver().start()
    site.gateway(SOURCE + site.upstream()).start("the store is rebuilt")
    assert len(receiver.wait_for_records(1000)) == 1000


def test_a_dead_card_is_salvaged_elsewhere_and_replaying_doubles_nothing(site):
    store = backlog(site, 2000)
    receiver, gateway = site.receiver().start(), site.gateway(site.upstream()).start()
    gateway.wait_until_delivered()
    gateway.stop()
    zero_pages(store, [1, *pages_of(store, "records")[10:13]])
    card = site.folder / "card"
    shutil.copytree(store.parent, card / "var/lib/waystation")
    before = {path: path.read_bytes() for path in card.rglob("*") if path.is_file()}

    report = json.loads(waystation("salvage", card, cwd=site.folder).stdout)
    assert report["saved"] + report["lost"] == 2000 and 0 < report["lost"] < 100
    assert {path: path.read_bytes() for path in card.rglob("*") if path.is_file()} == before
    waystation("export", "-c", "salvaged/gateway.toml", "saved.wsb", cwd=site.folder)
    held = receiver.records("--all")
    assert receiver.ask("import", site.folder / "saved.wsb")
    assert receiver.records("--all") == held and len(held) == 2000

    assert "exists" in waystation("salvage", card, cwd=site.folder).stderr
    for wrong, said in ("received.db", "a receiver's store"), ("saved.wsb", "Nothing can be read"):
        assert said in waystation("salvage", wrong, "--to", "other", cwd=site.folder).stderr


def test_an_operator_can_have_the_store_rebuilt_whether_or_not_the_gateway_runs(site):
    backlog(site, 1000)
    gateway = site.gateway()
    assert gateway.ask("salvage")[0]["saved"] == 1000
    assert gateway.start().ask("salvage")[0]["saved"] == 1000
    gateway.wait_for_log("ready for commands", 2)
    assert gateway.status()["losses"]["rebuilds"] == 2


@pytest.mark.parametrize("is_filled", [False, True])
def test_without_room_for_a_copy_the_rest_follows_as_the_backlog_drains(site, is_filled):
    source_store = backlog(site, 3000, pad="x" * 1000)
    source_store.parent.rename(site.folder / "sound")
    with small_disk(source_store.parent, 14) as disk:
        shutil.copy(site.folder / "sound/waystation.db", disk)
        gateway = site.gateway(SOURCE + site.upstream()).start()
        gateway.wait_for_log("intake: collecting")
        gateway.kill()
        zero_pages(source_store, [pages_of(source_store, "store")[0]])
        if is_filled:
            fill(disk)
        receiver = site.receiver().start()
        gateway.start("no room yet")
        found = receiver.wait_for_records(3000)
        assert sorted(each["values"]["n"] for each in found) == list(range(3000))
        gateway.wait_for_log("salvage: finished")
        assert gateway.status()["lost"] == 0
