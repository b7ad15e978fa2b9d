"""Earlier frames are decoded once their device is named."""

import pytest

from tests.support import collar
from tests.support.inline import COLLAR, NOW, InlineGateway, message
from waystation.intake import redecoding
from waystation.store.naming import Naming
from waystation.transport import Arrival

EUI, IMEI = "dev_eui:0011223344556677", "imei:300000000000001"
IN_SECONDS = '[devices.probe]\nts_unit = "s"\nimei = "300000000000002"\n'


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(redecoding, "_ROWS_PER_STEP", 2)


def hear(gateway):
    for number in range(6):
        fix = collar.short_fix(NOW // 1000 - 900 * number, -23.5 + number, 31.5)
        gateway.take(Arrival("lorawan", EUI, fix, port=13, unvouched=number % 2 == 1))
        misread = {"ts": NOW // 1000 - number, "n": number}
        gateway.take(message(misread, "probe" if number % 2 else "imei:300000000000002"))
    gateway.take(message({"ts": NOW, "n": 1}, "bystander"))


def catch_up(gateway):
    steps = 0
    while gateway.pipeline.catch_up():
        steps += 1
    gateway.correct()
    return steps


def essence(store):
    return sorted((r["device"], r["time"], str(r["values"]), r["flags"]) for r in store.records())


@pytest.mark.parametrize("steps_before_a_crash", [0, 1, 2, 3, 5, 8, 11, 99])
def test_it_ends_as_if_they_had_always_been_named(
    tmp_path, gateway, receiver, steps_before_a_crash
):
    gateway.restart("")
    hear(gateway)
    gateway.deliver(receiver)
    gateway.restart(COLLAR + IN_SECONDS)
    for _ in range(steps_before_a_crash):
        gateway.pipeline.catch_up()
    gateway.restart()
    catch_up(gateway)
    gateway.deliver(receiver)
    with InlineGateway(tmp_path, COLLAR + IN_SECONDS, name="fresh") as fresh:
        hear(fresh)
        assert essence(gateway) == essence(receiver) == essence(fresh)
    assert len(gateway.values()) == 13 and gateway.problems() == []
    assert Naming(gateway.store).is_settled and gateway.store.inbox.count() == 0


def test_it_is_done_once_and_again_for_a_further_id(gateway):
    by_radio = '[devices.c]\nprofile = "opencollar"\ndev_eui = "0011223344556677"\n'
    gateway.restart("")
    hear(gateway)
    gateway.restart(by_radio)
    sample = gateway.config.devices["c"].profile.sample
    gateway.take(Arrival("satellite", IMEI, sample("satellite", NOW - 5000).payload))
    assert catch_up(gateway) > 2
    gateway.restart(by_radio + 'heartbeat = "1h"')
    assert catch_up(gateway) == 1  # a look at the inbox
    gateway.restart(by_radio + 'imei = "300000000000001"')
    catch_up(gateway)
    assert [r["device"] for r in gateway.records()].count("c") == 7


def test_a_step_ends_when_its_time_is_up(gateway, monkeypatch):
    monkeypatch.setattr(redecoding, "_STEP_SECONDS", -1)
    gateway.publish({"a": 1}, {"a": 2})
    run = gateway.pipeline.redecode(redecoding.Redecoding(None, 2, 2))
    assert (run.records_done, run.remaining) == (1, 3)


def test_the_inbox_uses_no_number_twice(gateway):
    gateway.restart("")
    gateway.take(message({"a": 1}, unvouched=True))
    gateway.restart("[devices.probe]")
    catch_up(gateway)
    gateway.take(message({"a": 1}, "other", unvouched=True))
    assert [letter.number for letter in gateway.store.inbox] == [2]
