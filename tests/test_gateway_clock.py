"""The gateway's own clock: who may vouch for it, and the repair that follows."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
import trustme

from tests.support import faketime
from tests.support.inline import NOW, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import serial_source, source, wait_until, waystation
from tests.test_redecode import redecode
from waystation import clock, times
from waystation.clock import Clock, ClockSpan, Stamp
from waystation.intake.batches import Batch
from waystation.liveness.clocks import measure
from waystation.liveness.monitor import Monitor
from waystation.times import DAY, HOUR, MINUTE, format_time, parse_moment

TOPIC = "devices/probe/telemetry"


@pytest.fixture
def unsynchronised(monkeypatch):
    monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)


def test_trust_outlasts_the_kernels_memory_a_restart_and_a_step(monkeypatch):
    monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: True)
    span = Clock(trust_system=False).stamp().span
    monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)
    assert (span.voucher, Clock(trust_system=False).stamp().span.voucher) == ("ntp", None)
    real_now = times.now
    monkeypatch.setattr(times, "now", lambda: real_now() + HOUR)
    stamp = Clock(trust_system=False, last_span=span).stamp()
    assert stamp.span == span and stamp.at == pytest.approx(real_now(), abs=2000)


def test_a_better_voucher_wins_and_none_may_go_back_before_what_is_known(unsynchronised):
    now = times.now()
    ours = Clock(trust_system=False, last_true=now - DAY)
    assert not ours.vouch(now - 2 * DAY, "gnss") and not ours.vouch(0, "receiver")
    assert ours.vouch(now + HOUR, "iridium") and ours.vouch(now + 2 * HOUR, "receiver")
    assert not ours.vouch(now + HOUR, "iridium")
    assert ours.stamp().at == pytest.approx(now + 2 * HOUR, abs=5000)
    assert not Clock(trust_system=True).vouch(now + HOUR, "gnss")


WRONG = -3 * DAY


def hear_with_a_wrong_clock(gateway, boot="boot"):
    gateway.take(
        message({"flat": 1}),
        message({"ts": NOW, "sent_ts": NOW, "right": 1}),
        message({"ts": NOW - 3 * HOUR, "sent_ts": NOW - 3 * HOUR, "slow": 1}),
        message({"ts": NOW + 2 * HOUR, "fast": 1}),
        message({"ts": 5000, "sent_ts": 65_000, "uptime": 1}),
        message({"network": 1}, path="lorawan", path_time=NOW),
        message({"local_network": 1}, path="lorawan", path_time=NOW + WRONG - 200),
        message({"id": "once-only", "repeated": 1}),
        at=NOW + WRONG,
        offset=WRONG,
        trusted=False,
        boot=boot,
    )


def test_repair_mends_this_boots_times_and_judges_the_devices_again(gateway, receiver):
    hear_with_a_wrong_clock(gateway)
    gateway.deliver(receiver)
    keys = {record["key"] for record in gateway.records()}
    gateway.restart()
    gateway.take(at=NOW + MINUTE)
    gateway.restart()
    gateway.correct()
    assert gateway.publish({"id": "once-only", "repeated": 1}, at=NOW + MINUTE).known == 1
    gateway.deliver(receiver)
    for store in (gateway, receiver):
        records = store.records()
        assert {record["key"] for record in records} == keys
        assert {record["ingested_at"] for record in records} == {format_time(NOW)}
        assert {
            next(iter(r["values"])): (parse_moment(r["time"]) - NOW, r["time_source"], *r["flags"])
            for r in records
        } == {
            "flat": (0, "gateway"),
            "right": (0, "device"),
            "slow": (0, "derived"),
            "fast": (2 * HOUR, "device", "clock_ahead"),
            "uptime": (-MINUTE, "derived"),
            "network": (0, "network"),
            "local_network": (-200, "network"),
            "repeated": (0, "gateway"),
        }
    assert redecode(gateway) == (0, 0, 0)


def test_a_boot_that_never_had_trust_stays_flagged(gateway):
    hear_with_a_wrong_clock(gateway, boot="earlier")
    before = gateway.records()
    gateway.publish({"later": 1}, trusted=False)
    gateway.take()
    gateway.correct()
    assert [record for record in gateway.records() if "later" not in record["values"]] == before
    assert all("unsynced_clock" in record["flags"] for record in before)


def sources_and_errors(gateway):
    records = gateway.records()
    return [(r["time_source"], parse_moment(r["time"]) - NOW, *r["flags"]) for r in records]


def test_repair_does_not_take_a_networks_delay_for_skew(gateway):
    body = {"ts": NOW - HOUR, "sent_ts": NOW - HOUR, "a": 1}
    held = message(body, path="lorawan", path_time=NOW - HOUR)
    gateway.take(held, at=NOW + WRONG, offset=WRONG, trusted=False)
    gateway.take()
    gateway.correct()
    assert sources_and_errors(gateway) == [("device", -HOUR)]
    assert redecode(gateway) == (0, 0, 0)


async def test_a_learnt_offset_reaches_what_arrives_between_a_reboot_and_trust(gateway):
    measured = Stamp(NOW - DAY, ClockSpan("earlier", 0, "ntp"))
    saved = "sensors", measure(None, NOW - DAY - 3 * HOUR, NOW - DAY), measured
    monitor = Monitor(gateway.config, Clock(trust_system=False), {})
    monitor.restore([("name:probe", msgspec.to_builtins(saved))])
    known = monitor.clock_for("name:probe", Stamp(NOW + WRONG, ClockSpan("boot", WRONG, None)))
    waiting = message({"ts": NOW - 4 * HOUR, "a": 1}, waited=True, clock=known)
    gateway.take(waiting, at=NOW + WRONG, offset=WRONG, trusted=False)
    gateway.take()
    gateway.correct()
    assert sources_and_errors(gateway) == [("derived", -HOUR)]
    assert redecode(gateway) == (0, 0, 0)


async def test_an_offset_follows_a_step_between_two_vouchers(gateway, unsynchronised):
    ours = Clock(trust_system=False)
    monitor = Monitor(gateway.config, ours, {})
    ours.vouch(times.now() + HOUR, "operator")
    monitor.beat("sensors", "mqtt", "name:probe", times.now())
    ours.vouch(times.now(), "receiver")
    assert monitor.sightings()["probe"].skew == pytest.approx(0, abs=2000)


def test_a_network_server_on_this_box_has_the_systems_wrong_clock(gateway):
    stamp = Stamp(NOW, ClockSpan("boot", 0, "receiver"), system_error=-WRONG)
    uplinks = [message({"a": 1}, path="lorawan", path_time=NOW + error) for error in (WRONG, 0)]
    gateway.pipeline.commit([Batch("sensors", stamp, uplinks)])
    assert sources_and_errors(gateway) == [("network", 0)] * 2


def test_an_operators_slip_is_repaired_and_mere_drift_is_not(gateway, receiver):
    def hear(error, voucher, *bodies):
        stamp = Stamp(NOW + error, ClockSpan("boot", error, voucher))
        gateway.pipeline.commit([Batch("sensors", stamp, list(map(message, bodies)))])
        gateway.correct()
        gateway.deliver(receiver)

    hear(WRONG, None, {"a": 1})
    hear(365 * DAY, "operator", {"b": 1}, {"ts": NOW, "sent_ts": NOW, "c": 1})
    hear(-2 * HOUR, "operator", {"ts": NOW - 1, "d": 1})
    gateway.restart()
    hear(0, "operator")
    hear(MINUTE, "receiver")
    for store in (gateway, receiver):
        expected = [("device", -1), ("device", 0), ("gateway", 0), ("gateway", 0)]
        assert sorted(sources_and_errors(store)) == expected
    assert redecode(gateway) == (0, 0, 0)


def is_about_now(text, since):
    return since - 2000 <= parse_moment(text) <= times.now() + 2000


@pytest.mark.parametrize("boot", ["in 1970", "three days ago", "next year"])
def test_a_wrong_clock_neither_shuts_out_tls_nor_outlives_the_first_contact(site, broker, boot):
    # Issued after every one of these boots but the last, and expired by then.
    authority, today = trustme.CA(), datetime.now(UTC)
    dates = {"not_before": today, "not_after": today.fromtimestamp(today.timestamp() + 86400, UTC)}
    issued = authority.issue_cert("127.0.0.1", **dates)
    issued.private_key_and_cert_chain_pem.write_to_path(site.folder / "server.pem")
    authority.cert_pem.write_to_path(site.folder / "ca.pem")
    began = times.now()
    error = {"in 1970": 1000 - began // 1000, "three days ago": -259_200, "next year": 31_536_000}
    environment = faketime.wrong_clock(site.folder, error[boot])
    upstream = site.upstream(url=f"wss://127.0.0.1:{site.port}") + 'ca_file = "ca.pem"\n'
    gateway = site.gateway(source("mqtt", broker.url) + upstream, trust="auto")

    gateway.start("subscribed", env=environment)
    publish_all(broker.port, [(TOPIC, '{"flat": 1}'), (TOPIC, json.dumps({"ts": began, "a": 1}))])
    stamped = gateway.wait_for_records(2)
    assert [(r["valid"], r["flags"]) for r in stamped] == [(True, ["unsynced_clock"])] * 2
    assert not any(is_about_now(record["ingested_at"], began) for record in stamped)
    gateway.kill()

    receiver = site.receiver('cert_file = "server.pem"').start()
    gateway.start("subscribed", env=environment).wait_for_log("connected to")
    publish_all(broker.port, [(TOPIC, '{"flat": 2}')])
    records = receiver.wait_for_records(3)
    assert [record["flags"] for record in records] == [[]] * 3
    assert all(is_about_now(r[name], began) for r in records for name in ("time", "ingested_at"))
    assert {record["key"] for record in stamped} < {record["key"] for record in records}
    wait_until(lambda: receiver.status()["gateways"]["ridge-1"]["backlog"] < 2)
    assert "was repaired" in " ".join(gateway.trace(stamped[0]["key"])["decisions"])

    # Once the time is known, dates count again, though the system's clock is still wrong.
    gateway.stop()
    gateway.start("connected to", env=environment).stop()


def test_a_certificate_that_is_known_to_have_expired_is_refused_whatever_the_clock(site):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", not_after=datetime(2025, 1, 1, tzinfo=UTC))
    issued.private_key_and_cert_chain_pem.write_to_path(site.folder / "server.pem")
    authority.cert_pem.write_to_path(site.folder / "ca.pem")
    site.receiver('cert_file = "server.pem"').start()
    upstream = site.upstream(url=f"wss://127.0.0.1:{site.port}") + 'ca_file = "ca.pem"\n'
    environment = faketime.wrong_clock(site.folder, 1000 - times.now() // 1000)
    gateway = site.gateway(upstream, trust="auto").start("it expired on", env=environment)
    assert not gateway.status()["clock_trusted"]


@pytest.mark.parametrize("voucher", ["ntp", "operator", "gnss", "iridium"])
def test_each_voucher_sets_off_the_repair(site, broker, voucher):
    began, environment = times.now(), faketime.wrong_clock(site.folder, -259_200)
    modem = '[sources.modem]\ntype = "iridium-modem"\nport = "modem"\ndevice = "probe"\n'
    devices = '[devices.probe]\n[devices.truck]\nprofile = "nmea"\n'
    settings = source("mqtt", broker.url) + serial_source("gnss", "truck") + modem + devices
    gateway = site.gateway(settings, trust="auto").start("subscribed", env=environment)
    publish_all(broker.port, [(TOPIC, '{"flat": 1}')])
    gateway.wait_for_records(1)
    if voucher == "ntp":
        faketime.set_clock(site.folder, 0, synchronised=True)
    elif voucher == "operator":
        assert gateway.ask("clock", "--set", format_time(times.now()))[0]["trusted"]
    else:
        played = ("mast", "truck", 8) if voucher == "gnss" else ("modem", "probe", 1)
        arguments = (played[0], "--device", played[1], "--count", played[2])
        assert waystation("simulate", "-c", gateway.config, *arguments).returncode == 0
    wait_until(lambda: not gateway.records("--device", "probe")[0]["flags"])
    flat = next(record for record in gateway.records() if "flat" in record["values"])
    # A simulated receiver's fixes lag by as long as it waited for its port to be opened.
    assert is_about_now(flat["time"], began - 10_000)
    assert gateway.ask("clock")[0]["vouched_by"] == voucher


async def test_a_replayed_gnss_log_does_not_tell_the_time(gateway, unsynchronised):
    keeper = gateway.intake(None).keeper
    keeper.clock = Clock(trust_system=False)
    for second in range(600):
        keeper.hear_fix(times.now() + second * 1000, uptime=second * 10)
    assert not keeper.clock.stamp().span.trusted
