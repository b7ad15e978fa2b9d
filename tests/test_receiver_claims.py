"""The receiver keeps each gateway's claim, and owns the record that they make together."""

import pytest

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from waystation.config.policies import Assignment, Policy
from waystation.merging import Effect
from waystation.model import RETRACTED, Device
from waystation.receiver.loading import Loader
from waystation.store.tokens import Grant
from waystation.views.trace import trace
from waystation.wire.batches import Received

TS = NOW - 1000
EUI = "dev_eui:0011223344556677"


@pytest.fixture
def receiver(tmp_path, database_url):
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        yield receiver


@pytest.fixture
def other(tmp_path):
    with InlineGateway(tmp_path, "", name="ridge-2") as other:
        yield other


def revise(gateway, number=1, **changes):
    """Change a gateway's record, as a correction would."""
    with gateway.store.transaction():
        ledger = gateway.store.ledger()
        record = ledger.by_id(number)
        for name, value in changes.items():
            setattr(record, name, value)
        record.revision += 1
        ledger.update(record, Effect.REVISED)
        ledger.flush()


def test_two_gateways_make_one_record_and_the_earlier_delivery_is_first(gateway, other, receiver):
    gateway.publish({"ts": TS, "a": 1}, at=NOW + 5)
    other.publish({"ts": TS, "a": 1, "b": 2})
    gateway.deliver(receiver)
    other.deliver(receiver)
    (record,) = receiver.records()
    assert (record["values"], record["revision"], record["site"]) == ({"a": 1, "b": 2}, 2, "north")
    assert [delivery["gateway"] for delivery in record["deliveries"]] == ["ridge-2", "ridge-1"]
    claims = trace(receiver.store, gateway.records()[0]["key"])["claims"]
    assert {c["gateway"]: c["values"] for c in claims} == {
        "ridge-1": {"a": 1},
        "ridge-2": {"a": 1, "b": 2},
    }


@pytest.mark.parametrize(("sender", "records"), [("weather", 2), (EUI, 1)])
def test_across_sites_only_a_hardware_id_means_the_same_device(
    tmp_path, gateway, receiver, sender, records
):
    gateway.restart('[devices.tag]\ndev_eui = "0011223344556677"')
    with InlineGateway(tmp_path, "", name="far", site="south") as far:
        for each in (far, gateway):
            each.take(message({"ts": TS, "a": 1}, sender))
            each.deliver(receiver)
    assert [record["device"] for record in receiver.records()] == [
        sender.replace(EUI, "tag")
    ] * records
    assert len({record["key"] for record in receiver.records()}) == records


def test_a_device_belongs_to_the_site_that_names_it_and_only_that_renames_it(
    tmp_path, gateway, receiver
):
    def hear(each, name):
        each.restart(f'[devices.{name}]\ndev_eui = "0011223344556677"' if name else "")
        each.take(message({"ts": TS + len(receiver.records()), "a": 1}, EUI))
        each.deliver(receiver)
        receiver.correct()
        return {(r["device"], r["site"], r["entity"]) for r in receiver.records()}

    policy = Policy(assignments=[Assignment("p", "rhino", 0, NOW)])
    receiver.config.policies["north", "collar"] = policy
    with InlineGateway(tmp_path, "", name="far", site="south") as far:
        assert hear(far, None) == {("0011223344556677", "south", None)}
        for each, name in ((gateway, "collar"), (far, "visitor"), (far, "guest")):
            assert hear(each, name) == {("collar", "north", "rhino")}
    assert hear(gateway, "spare") == {("spare", "north", None)}


def test_a_gateway_limited_by_hardware_id_cannot_take_another_devices_name(gateway, receiver):
    def is_refused(name):
        loader = Loader(receiver.store, receiver.config, grant, "north", "store")
        devices = {1: Device(1, "00000000bb", name, (EUI,))}
        return bool(loader.load(Received(0, NOW, [], devices), NOW))

    def names():
        return [(each.name, each.hardware) for each in receiver.store.devices.all()]

    grant = Grant("gateway", "ridge-2", "north", (EUI,))
    gateway.publish({"ts": TS, "a": 1})
    gateway.deliver(receiver)
    assert [is_refused(name) for name in ("probe", "mine", "probe")] == [True, False, True]
    assert names() == [("probe", ()), ("mine", (EUI,))]


def test_clockless_readings_of_two_gateways_never_merge(gateway, other, receiver):
    for each in (gateway, other):
        each.publish({"a": 1})
        each.deliver(receiver)
    assert receiver.values() == [{"a": 1}] * 2


def test_sending_everything_again_changes_nothing(gateway, receiver):
    gateway.publish({"ts": TS, "a": 1}, {"ts": TS, "a": 2}, {"ts": TS, "b": 1}, {"c": 1})
    gateway.deliver(receiver)
    before = receiver.records()
    gateway.sent = gateway.sent.rewound(0)
    assert gateway.deliver(receiver) == 3
    assert receiver.records() == before


def test_a_new_delivery_is_forwarded_without_raising_the_revision(gateway, receiver):
    for body in ({"ts": TS, "a": 1}, {"ts": TS, "a": 1}):
        gateway.publish(body)
        gateway.deliver(receiver)
    (record,) = receiver.records()
    assert (record["revision"], len(record["deliveries"])) == (1, 2)


def test_a_revised_claim_replaces_what_it_said_and_the_best_time_wins(gateway, other, receiver):
    for each in (gateway, other):
        each.publish({"ts": TS, "a": 1} if each is other else {"ts": TS, "a": 1, "wrong": 9})
        each.deliver(receiver)
    revise(gateway, values={"a": 1}, time=TS - 500, time_source="curated")
    gateway.deliver(receiver)
    (record,) = receiver.records()
    assert (record["values"], record["time_source"], record["revision"]) == ({"a": 1}, "curated", 2)


def test_a_record_is_retracted_only_when_every_claim_is(gateway, other, receiver):
    for each in (gateway, other):
        each.publish({"ts": TS, "a": 1})
        each.deliver(receiver)
    key = receiver.records()[0]["key"]
    for each, left in ((gateway, 1), (other, 0)):
        revise(each, flags=RETRACTED)
        each.deliver(receiver)
        assert len(receiver.records()) == left
    assert trace(receiver.store, key)["flags"] == ["retracted"]


def test_a_conflict_between_gateways_ends_when_one_mends_its_claim(gateway, other, receiver):
    for value, each in enumerate((gateway, other)):
        each.publish({"ts": TS, "a": value})
        each.deliver(receiver)
    standing, conflict = receiver.records()
    assert (standing["values"], conflict["flags"]) == ({"a": 0}, ["conflict"])
    shown = trace(receiver.store, standing["key"])
    assert [each["key"] for each in shown["conflicts"]] == [conflict["key"]]
    assert {c["gateway"]: c["agrees"] for c in shown["claims"]} == {
        "ridge-1": True,
        "ridge-2": False,
    }

    revise(other, values={"a": 0})
    other.deliver(receiver)
    (record,) = receiver.records()
    assert (record["key"], len(record["deliveries"])) == (standing["key"], 2)


def test_hardware_that_moves_to_another_device_takes_its_readings_there(gateway, receiver):
    old, new = "0011223344556677", "ffffffffffffffff"
    gateway.restart(f'[devices.seven]\ndev_eui = "{old}"')
    gateway.take(message({"ts": TS, "a": 7}, "seven"))
    gateway.deliver(receiver)
    gateway.restart(f'[devices.seven]\ndev_eui = "{new}"')
    gateway.take()
    gateway.restart(f'[devices.seven]\ndev_eui = "{new}"\n[devices.eight]\ndev_eui = "{old}"')
    gateway.take(message({"ts": TS, "a": 8}, "eight"))
    gateway.deliver(receiver)
    assert [(r["device"], r["valid"]) for r in receiver.records()] == [
        ("seven", True),
        ("eight", True),
    ]


def test_devices_that_come_to_share_a_hardware_id_become_one(tmp_path, gateway, receiver):
    gateway.restart("")
    with InlineGateway(tmp_path, "[devices.tag]", name="far", site="south") as far:
        for ts, records in ((TS, 2), (TS + 1, 2)):
            for each, sender in ((gateway, EUI), (far, "tag")):
                each.take(message({"ts": ts, "a": 1}, sender))
                each.deliver(receiver)
            receiver.correct()
            assert len(receiver.records()) == records
            far.restart('[devices.tag]\ndev_eui = "0011223344556677"')


@pytest.mark.parametrize("order", [1, -1])
def test_one_timely_copy_makes_a_record_valid_whichever_comes_first(
    gateway, other, receiver, order
):
    other.restart('[clock]\noldest_accepted = "1s"')
    for each in (gateway, other)[::order]:
        each.publish({"ts": TS - 5000, "a": 1})
        each.deliver(receiver)
    assert receiver.values() == [{"a": 1}]


def test_gateways_that_heard_a_conflict_in_opposite_orders_make_one(gateway, other, receiver):
    for each, order in ((gateway, (1, 2)), (other, (2, 1))):
        each.publish(*({"ts": TS, "a": value} for value in order))
        each.deliver(receiver)
    found = [(r["values"]["a"], r["flags"], len(r["deliveries"])) for r in receiver.records()]
    assert found == [(1, [], 2), (2, ["conflict"], 2)]


def test_a_gateway_that_goes_back_to_an_old_revision_erases_nothing(gateway, receiver):
    gateway.publish({"ts": TS, "a": 1}, {"ts": TS, "b": 1}, {"ts": TS, "c": 1})
    gateway.deliver(receiver)
    revise(gateway, values={"a": 1}, revision=0)
    for name in "xy":
        gateway.publish({"ts": TS, name: 1})
        gateway.deliver(receiver)
    assert receiver.values() == [dict.fromkeys("abcxy", 1)]


def test_records_with_ever_new_long_names_still_fit_in_batches(gateway, receiver):
    names = [f"{n:0100}" for n in range(300)]
    for skipped in range(200):
        gateway.publish(
            {"ts": TS + skipped} | dict.fromkeys(names[:skipped] + names[skipped + 1 :], 1)
        )
    assert gateway.deliver(receiver) == 200
