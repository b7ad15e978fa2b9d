"""Carrying records to a receiver on a stick, through the installed commands."""

import io
import json
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import waystation
from waystation.wire import bundles
from waystation.wire.messages import Heading, ProtocolError

START = 1_782_972_040_000
PROBE = '[devices.probe]\ndev_eui = "0011223344556677"\n'


def feed(gateway, numbers, device="probe", **more):
    lines = "\n".join(json.dumps({"ts": START + n, "n": n} | more) for n in numbers)
    gateway.ask("import", "-", "--device", device, input=lines)


def export(gateway, name, *options):
    (summary,) = gateway.ask("export", gateway.config.with_name(name), *options)
    return summary["file"], summary["records"]


@pytest.mark.parametrize("is_running", [False, True])
def test_bundles_in_any_order_give_what_the_link_gives(site, database_url, is_running):
    gateway, receiver = site.gateway(PROBE + site.upstream()), site.receiver(database=database_url)
    if is_running:
        receiver.start()
    feed(gateway, range(20))
    older, _ = export(gateway, "older.wsb")
    feed(gateway, range(10, 30), more=1)
    gateway.ask("curate", "--device", "probe", "--shift", "-1h", "--reason", "a test", "-y")
    site.gateway(PROBE.replace("probe", "mast") + site.upstream())
    feed(gateway, [30], "mast")
    newer, count = export(gateway, "newer.wsb")
    assert (count, gateway.status()["upstreams"]["hq"]["pending"]) == (31, 31)

    assert receiver.ask("import", newer)[0]["changes"] == 31
    first = receiver.records()
    for bundle in (older, newer, older):
        assert receiver.ask("import", bundle)[0]["changes"] == 0
    assert receiver.records() == first
    for ours, theirs in zip(gateway.records(), first, strict=True):
        del ours["deliveries"]
        assert {name: theirs[name] for name in ours} == ours

    if not is_running:
        receiver.start()
    gateway.start().wait_until_delivered()
    assert receiver.records() == first
    assert export(gateway, "nothing.wsb", "--pending", "hq")[1] == 0


def test_an_export_can_go_on_from_an_earlier_one(site):
    gateway, receiver = site.gateway(PROBE), site.receiver()
    (stick := site.folder / "stick").mkdir()
    feed(gateway, range(5))
    first, _ = export(gateway, "stick")
    assert [(f.suffix, f.stat().st_mode & 0o777) for f in stick.iterdir()] == [(".wsb", 0o600)]
    feed(gateway, range(4, 8), more=1)
    second, count = export(gateway, "second.wsb", "--after", first)
    assert count == 4
    for bundle in (second, first):
        receiver.ask("import", bundle)
    assert [each["values"] for each in receiver.records()] == [
        each["values"] for each in gateway.records()
    ]
    for arguments, fault in [
        ([second], "exists"),
        ([stick / "gone" / "x.wsb"], "No such file"),
        ([stick, "--after", gateway.config], "it is no bundle"),
    ]:
        assert fault in waystation("export", "-c", gateway.config, *arguments).stderr


def test_an_export_does_not_go_on_from_before_a_restore(site):
    gateway, data = site.gateway(PROBE), site.folder / "ridge-1-data"
    feed(gateway, range(2))
    shutil.copytree(data, site.folder / "backup")
    feed(gateway, range(2, 5))
    first, _ = export(gateway, "first.wsb")
    shutil.rmtree(data)
    (site.folder / "backup").rename(data)
    feed(gateway, range(10, 20))
    done = waystation("export", "-c", gateway.config, site.folder, "--after", first)
    assert done.returncode == 1 and "restored" in done.stderr


def test_what_a_receiver_lacks_is_what_its_filters_pass_and_what_it_refused(site):
    devices = PROBE + "[devices.refused]\n[devices.secret]\n"
    gateway = site.gateway(devices + site.upstream() + 'devices = ["probe", "refused"]')
    site.receiver(
        '[gateways.ridge-1]\ntoken_file = "ridge-1.token"\ndevices = ["probe"]', ()
    ).start()
    feed(gateway, range(1))
    feed(gateway, range(2), "refused")
    gateway.start().wait_until_delivered()
    gateway.stop()
    feed(gateway, range(1, 5))
    feed(gateway, range(8), "secret")
    assert export(gateway, "stick.wsb", "--pending", "hq")[1] == 6


def test_a_damaged_bundle_changes_nothing_unless_it_is_salvaged(site):
    gateway, receiver = site.gateway(PROBE), site.receiver()
    feed(gateway, range(3000), text="x" * 300)
    whole = (path := site.folder / export(gateway, "stick.wsb")[0]).read_bytes()
    flipped = whole[:150] + bytes([whole[150] ^ 1]) + whole[151:]
    for data, fault in [(whole[:-1], "cut short"), (b"", "no bundle"), (flipped, "checksum")]:
        path.write_bytes(data)
        done = waystation("import", "-c", receiver.config, path)
        assert done.returncode == 1 and fault in done.stderr
    assert receiver.records() == []
    done = waystation("import", "-c", receiver.config, path, "--salvage")
    counts = json.loads(done.stdout)
    assert (done.returncode, counts["damaged_batches"]) == (1, 1)
    assert 2000 < counts["found"] == receiver.status()["records"] < 3000


def test_a_bundle_is_held_to_what_its_gateway_may_say(site):
    gateway = site.gateway(PROBE + "[devices.other]\n")
    feed(gateway, range(3))
    feed(gateway, range(2), "other")
    bundle, _ = export(gateway, "stick.wsb")
    for limits, expected in [
        ("", "is unknown here"),
        ('[gateways.ridge-1]\nsite = "south"', "is of site south"),
        ('[gateways.ridge-1]\ndevices = ["probe"]', '"refused":2'),
    ]:
        receiver = site.receiver(limits, gateways=())
        done = waystation("import", "-c", receiver.config, bundle)
        assert done.returncode == 1 and expected in done.stdout + done.stderr
    assert {each["device"] for each in receiver.records()} == {"probe"}


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=4), st.integers(0, 2**32))
def test_no_damage_goes_unseen(batches, seed):
    file, chance = io.BytesIO(), random.Random(seed)
    writer = bundles.Writer(file, Heading("ridge-1", "north", "store", START))
    for batch in batches:
        writer.add(batch)
    writer.end(bundles.Ending(7, 7))
    data = file.getvalue()
    assert list(bundles.Reader(io.BytesIO(data)).batches()) == batches
    start = chance.randrange(len(data))
    end = chance.choice([start, start + 1, start + 20, len(data)])
    damaged = (
        data[:start] + chance.choice([b"", bytes(end - start), chance.randbytes(3)]) + data[end:]
    )
    try:
        assert bool(bundles.find_damage(bundles.Reader(io.BytesIO(damaged)))) == (damaged != data)
    except ProtocolError:
        assert damaged != data
