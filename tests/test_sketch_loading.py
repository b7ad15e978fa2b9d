"""What a receiver makes of satellite messages, on each database."""

import json
import random
import tomllib

import pytest
from msgspec.structs import replace

from tests.support import collar
from tests.support.inline import COLLAR, NOW, InlineGateway, InlineReceiver, message
from tests.test_receiver_claims import revise
from waystation.config.receiver import token_digest
from waystation.config.table import ConfigError, Table
from waystation.model import RETRACTED
from waystation.receiver import satellite, unused
from waystation.receiver.loading import Loader
from waystation.store.tokens import Grant
from waystation.times import DAY, HOUR, MINUTE, SECOND
from waystation.transports.satellite.message import Message
from waystation.upstreams.iridium.filling import Filler
from waystation.wire.batches import Received
from waystation.wire.sealing import Seal

KEY = "k" * 32
ROOM = 340 - Seal("ridge-1", KEY).overhead
IMEIS = {"ridge-1": "300000000000009", "ridge-2": "300000000000008"}


class Sky:
    """From gateways' stores to a receiver's, by satellite messages."""

    def __init__(self, receiver, folder):
        self.receiver, self.folder = receiver, folder
        for name, imei in IMEIS.items():
            receiver.config.gateways_by_imei[f"imei:{imei}"] = name
            self.grant(name)
        (folder / "sat.key").write_text(KEY)
        self.configure()

    def grant(self, name, devices=None):
        self.receiver.config.grants["gateway", name] = Grant("gateway", name, "north", devices)

    def configure(self, keys='ridge-1 = "sat.key", ridge-2 = "sat.key"'):
        table = Table(tomllib.loads(f'type = "rock7"\nkey_files = {{ {keys} }}'), "", self.folder)
        self.downlink = satellite.build(table, "sat", self.receiver.config)

    def sketch(self, gateway):
        store = gateway.store
        filling = Filler({each.id: each for each in store.devices.all()}, ROOM).fill(
            gateway.stored()
        )
        payload = Seal(gateway.config.id, KEY).close(filling.body)
        return Message(IMEIS[gateway.config.id], payload, NOW + HOUR, 1)

    def take(self, *messages):
        for each in messages:
            self.downlink.take(self.receiver.store, self.receiver.config, each.arrival())
        self.receiver.correct()

    def restart(self):
        self.downlink.try_unused(self.receiver.store, self.receiver.config)

    def reasons(self):
        return [json.loads(file.read_text())["reason"] for file in self.downlink.unused.files()]


@pytest.fixture
def receiver(tmp_path, database_url):
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        yield receiver


@pytest.fixture
def sky(receiver, tmp_path):
    return Sky(receiver, tmp_path)


def fix(number=0, device="probe"):
    body = {"ts": NOW - MINUTE - number, "lat": -23.9871234, "lon": 31.5512345, "alt": 300}
    return message(body, device)


def essence(store, *names):
    names = names or ("key", "device", "time", "ingested_at", "values", "flags")
    return [[record[name] for name in names] for record in store.records()]


def test_a_sketch_of_a_stranger_becomes_the_same_record_under_its_name(gateway, receiver, sky):
    gateway.take(fix())
    sketch = sky.sketch(gateway)
    sky.take(sketch, replace(sketch, time=NOW + DAY))
    (record,) = receiver.records()
    assert record["device"] == f"unnamed-{record['key'][:10]}" and record["site"] == "north"
    assert record["values"] == {"lat": -23.98712, "lon": 31.55123}
    assert record["precision"] == {"lat": 5, "lon": 5}
    (delivery,) = record["deliveries"]
    assert (delivery["path"], delivery["gateway"]) == ("satellite", "ridge-1")
    assert delivery["satellite_delivered_at"] == "2026-07-02T14:46:40.000Z"

    gateway.deliver(receiver)
    sky.take(sketch)
    (full,) = receiver.records()
    assert essence(receiver) == essence(gateway) and full["key"] == record["key"]
    assert full["revision"] > record["revision"] and "precision" not in full
    assert [each["path"] for each in full["deliveries"]] == ["mqtt"]


def test_a_device_that_is_known_keeps_its_name(gateway, receiver, sky):
    gateway.take(fix(1))
    gateway.deliver(receiver)
    gateway.take(fix(2))
    sky.take(sky.sketch(gateway))
    assert essence(receiver, "key", "device") == essence(gateway, "key", "device")


@pytest.mark.parametrize("has_own_uid", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_near_twins_of_two_gateways_end_as_one_record_in_any_order(
    tmp_path, gateway, receiver, sky, seed, has_own_uid
):
    def heard(data, port):
        return message(data, "imei:300000000000001", "lorawan", port=port)

    seconds, place = NOW // SECOND - 60, (-23.9871234, 31.5512345)
    settings = COLLAR.replace('dev_eui = "0011223344556677"', "") if has_own_uid else COLLAR
    with InlineGateway(tmp_path, settings, "ridge-2") as other:
        gateway.take(heard(collar.full_fix(seconds, *place), 2))
        other.take(heard(collar.short_fix(seconds + 2 * (seed % 2), *place), 13))
        steps = [sky.sketch(gateway), sky.sketch(other)] * 2 + [gateway, other]
        random.Random(seed).shuffle(steps)
        for step in steps:
            sky.take(step) if isinstance(step, Message) else step.deliver(receiver)
    receiver.correct()
    (record,) = receiver.records()
    assert (record["device"], record["flags"]) == ("collar-7", [])
    assert record["values"] == gateway.values()[0]
    paths = sorted((each["gateway"], each["path"]) for each in record["deliveries"])
    assert paths == [("ridge-1", "lorawan"), ("ridge-2", "lorawan")]


def test_another_gateways_copy_names_a_sketch(tmp_path, gateway, receiver, sky):
    gateway.take(fix())
    sky.take(sky.sketch(gateway))
    with InlineGateway(tmp_path, "", "ridge-2") as other:
        other.take(fix())
        other.deliver(receiver)
    assert essence(receiver) == essence(gateway)


def test_the_full_copy_of_an_exact_sketch_is_no_revision(gateway, receiver, sky):
    gateway.publish({"ts": NOW - MINUTE, "lat": -24.5, "lon": 31.25})
    sky.take(sky.sketch(gateway))
    gateway.deliver(receiver)
    assert essence(receiver, "device", "revision") == [["probe", 1]]


@pytest.mark.parametrize("later", ["", '[devices.probe]\ndev_eui = "0011223344556677"'])
def test_a_rebuilt_gateway_that_is_first_heard_by_satellite_doubles_nothing(
    tmp_path, gateway, receiver, sky, later
):
    gateway.take(fix(1, "old"))
    gateway.deliver(receiver)
    (tmp_path / "new").mkdir()
    with InlineGateway(tmp_path / "new") as rebuilt:
        rebuilt.take(fix())
        sky.take(sketch := sky.sketch(rebuilt))
        rebuilt.restart(later)
        rebuilt.take()
        rebuilt.deliver(receiver)
        sky.take(sketch)
        assert essence(receiver) == essence(gateway) + essence(rebuilt)
        revise(rebuilt, flags=RETRACTED)
        rebuilt.deliver(receiver)
        assert essence(receiver) == essence(gateway)


def test_a_limited_gateway_speaks_only_for_devices_shown_to_be_its_own(
    tmp_path, gateway, receiver, sky
):
    with InlineGateway(tmp_path, "", "ridge-2") as other:
        other.take(fix(9, "own-1"), fix(9, "theirs"))
        other.deliver(receiver)
    sky.grant("ridge-1", ("probe", "own-*"))
    gateway.take(*(fix(0, name) for name in ("probe", "own-1", "theirs", "stranger")))
    sky.take(sky.sketch(gateway))
    names = [each["device"][:8] for each in receiver.records() if "precision" in each]
    assert sorted(names) == ["own-1", "unnamed-"]
    assert sky.reasons() == ["gateway ridge-1 may not speak for 2 of its devices"]


def test_a_revoked_gateways_message_is_kept_but_never_loaded(gateway, receiver, sky):
    gateway.take(fix())
    grant = Grant("gateway", "ridge-1", made_at=1)
    receiver.store.save_tokens({token_digest(b"old"): replace(grant, revoked_at=2)})
    sky.take(sky.sketch(gateway))
    receiver.store.save_tokens({token_digest(b"new"): grant})
    sky.restart()
    assert (receiver.records(), sky.reasons()) == ([], ["gateway ridge-1 is revoked"])


def test_an_unusable_message_is_kept_and_loaded_once_the_config_is_mended(
    gateway, receiver, sky, caplog
):
    gateway.take(fix())
    sky.configure(keys="")
    sketch = sky.sketch(gateway)
    sky.take(sketch, sketch, replace(sketch, payload=b""), replace(sketch, payload=b"hello"))
    assert (len(receiver.records()), len(sky.reasons())) == (0, 2)
    assert "key_files has no key" in caplog.text
    sky.configure()
    sky.restart()
    assert (len(receiver.records()), len(sky.reasons())) == (1, 1)


def test_the_unused_are_bounded(sky, monkeypatch, caplog):
    monkeypatch.setattr(unused, "MAX_KEPT", 3)
    sky.take(*(Message("300000000000555", b"%d" % n, NOW) for n in range(5)))
    assert sky.reasons() == ["no gateway has this imei"] * 3
    assert caplog.text.count("dropped") == 2


def test_a_receivers_faults_name_the_fix(sky):
    with pytest.raises(ConfigError, match=r"ridge-11: is no gateway.*Did you mean ridge-1"):
        sky.configure('ridge-11 = "sat.key"')
    sky.receiver.config.grants["gateway", "ridge-2"] = Grant("gateway", "ridge-2")
    with pytest.raises(ConfigError, match=r"gateways\.ridge-2 has no site"):
        sky.configure()


def test_a_bundle_from_before_the_latest_sketch_still_names_its_device(gateway, sky):
    gateway.take(fix())
    sky.take(sky.sketch(gateway))
    store, config = sky.receiver.store, sky.receiver.config
    devices = {each.id: each for each in gateway.store.devices.all()}
    older = Received(0, NOW, gateway.stored(), devices)
    Loader(store, config, Grant("gateway", "ridge-1"), "north", gateway.store.id).load(older, NOW)
    assert essence(sky.receiver) == essence(gateway)
