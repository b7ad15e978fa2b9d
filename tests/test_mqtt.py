"""The mqtt source: the real daemon against a real Mosquitto."""

import json
import resource
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mqtt_wire
from tests.support.broker import Mosquitto, free_port, program
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until
from tests.support.relay import Relay
from waystation.errors import LinkError
from waystation.transport import MAX_PAYLOAD
from waystation.transports.mqtt.packets import PacketReader
from waystation.transports.mqtt.queue import Lag, Window

TOPIC = "devices/probe/telemetry"
both_protocols = pytest.mark.parametrize("protocol", ['protocol = "5"', 'protocol = "3.1.1"'])


def numbered(numbers):
    return [(TOPIC, json.dumps({"n": number})) for number in numbers]


def numbers_in(records):
    return sorted(record["values"]["n"] for record in records)


@both_protocols
def test_what_is_published_while_we_are_down_arrives_later(site, broker, protocol):
    gateway = site.gateway(source("mqtt", broker.url, protocol)).start("subscribed")
    publish_all(broker.port, numbered(range(500)))
    gateway.wait_for_records(1)
    gateway.stop()
    publish_all(broker.port, numbered(range(500, 3000)))
    assert numbers_in(gateway.start().wait_for_records(3000)) == list(range(3000))


@both_protocols
def test_messages_whose_acknowledgement_was_lost_are_not_doubled(site, broker, protocol):
    with Relay(broker.port) as relay:
        url = f"mqtt://127.0.0.1:{relay.port}"
        gateway = site.gateway(source("mqtt", url, protocol)).start("subscribed")
        relay.drop_requests = True
        publish_all(broker.port, [(TOPIC, '{"door": "open"}')] * 10)
        gateway.wait_for_records(10)
        gateway.kill()
        relay.drop_requests = False
        gateway.start("subscribed")
        publish_all(broker.port, [(TOPIC, '{"door": "shut"}')])
        wait_until(lambda: gateway.records()[-1]["values"] == {"door": "shut"})
    assert len(gateway.records()) == 11


def test_nothing_is_acknowledged_while_the_disk_takes_no_writes(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("subscribed")
    for cure in ("restart", "room"):
        before = gateway.status()["records"]
        log_size = gateway.config.with_suffix(".log").stat().st_size
        limit = (log_size + 4096, resource.RLIM_INFINITY)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limit)
        publish_all(broker.port, numbered(range(before, before + 100)))
        gateway.wait_for_log("the store failed")
        assert gateway.status()["actors"]["intake"]["state"] == "down"
        if cure == "restart":
            gateway.stop()
            gateway.start("subscribed")
        else:
            resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (limit[1], limit[1]))
        assert numbers_in(gateway.wait_for_records(before + 100)) == list(range(before + 100))


def test_it_waits_for_a_broker_that_is_late_and_one_that_restarts(site, tmp_path):
    broker = Mosquitto(tmp_path)
    gateway = site.gateway(source("mqtt", broker.url)).start("Connection refused")
    assert gateway.status()["actors"]["sources.mqtt"]["state"] == "down"
    for life in (1, 2):
        with broker:
            gateway.wait_for_log("subscribed", times=life)
            publish_all(broker.port, [(TOPIC, '{"n": 0}')])
            assert len(gateway.wait_for_records(life)) == life


def test_a_retained_value_is_no_new_reading_at_each_start(site, broker):
    publish_all(broker.port, [(TOPIC, '{"n": 1}')], retain=True)
    publish_all(
        broker.port, [("devices/b/telemetry", '{"ts": 1782972040000, "n": 2}')], retain=True
    )
    gateway = site.gateway(source("mqtt", broker.url))
    for life in (1, 2):
        gateway.start("subscribed")
        wait_until(lambda life=life: len(gateway.ask("events")) == 2 * life)
        gateway.stop()
    assert numbers_in(gateway.records("--all")) == [2]


def test_bad_and_huge_messages_are_kept_with_a_reason_and_stop_nothing(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("subscribed")
    payloads = [b"\xff junk", b"x" * 40_000_000, '{"n": 1}']
    publish_all(broker.port, [(TOPIC, payload) for payload in payloads])
    assert numbers_in(gateway.wait_for_records(1)) == [1]
    huge, junk = gateway.ask("events", "--problems")
    assert ("1024 KiB" in huge["problem"], junk["hex"]) == (True, b"\xff junk".hex())
    assert gateway.status()["undecodable"] == 2
    with open(f"/proc/{gateway.process.pid}/status") as status:  # noqa: PTH123
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak < 70_000


def test_another_topic_layout_and_qos_0_with_properties(site, broker):
    import paho.mqtt.client as paho
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    settings = 'topic = "farm/+/{device}/#"\nts_unit = "s"'
    gateway = site.gateway(source("mqtt", broker.url, settings)).start("subscribed")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    client.connect("127.0.0.1", broker.port)
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("padding", "x" * 300)
    client.publish("farm/barn/küh 1/a/b", '{"ts": 1782972040, "n": 1}', properties=properties)
    (record,) = gateway.wait_for_records(1)
    client.disconnect()
    assert (record["device"], record["time"]) == ("küh 1", "2026-07-02T06:00:40.000Z")


@both_protocols
def test_tls_with_a_password_and_a_client_certificate(site, tmp_path, certificates, protocol):
    passwords, port = tmp_path / "passwords", free_port()
    for user in (["-c", passwords, "ridge"], [passwords, "other"]):
        subprocess.run([program("mosquitto_passwd"), "-b", *user, "s3cret words"], check=True)
    secure = (
        f"password_file {passwords}\nlistener {port} 127.0.0.1\nrequire_certificate true\n"
        f"cafile {certificates}/ca.pem\n"
        f"certfile {certificates}/server.pem\nkeyfile {certificates}/server.pem"
    )

    def start(authority, password, until):
        (tmp_path / "password").write_text(password)
        settings = (
            f'{protocol}\nusername = "ridge"\npassword_file = "password"\n'
            f'ca_file = "{certificates}/{authority}"\ncert_file = "{certificates}/client.pem"'
        )
        return site.gateway(source("mqtt", f"mqtts://127.0.0.1:{port}", settings)).start(until)

    with Mosquitto(tmp_path, secure) as broker:
        start("stranger.pem", "s3cret words", until="certificate of").stop()
        start("ca.pem", "wrong", until="check username and password").stop()
        gateway = start("ca.pem", "s3cret words\r\n", until="subscribed")
        publish_all(broker.port, numbered(range(100)))
        assert numbers_in(gateway.wait_for_records(100)) == list(range(100))
    assert "s3cret" not in gateway.whole_log


def test_a_broker_without_mqtt_5_is_asked_again_in_3_1_1(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        site.gateway(source("chirpstack", f"mqtt://127.0.0.1:{listener.getsockname()[1]}")).start()
        versions = []
        for _ in range(2):
            with listener.accept()[0] as link:
                versions.append(mqtt_wire.read_packet(link.makefile("rb"))[1][6])
                link.sendall(mqtt_wire.packet(0x20, b"\0\1"))
    assert versions == [5, 4]


def read_in_pieces(stream, size):
    reader, messages, others = PacketReader(version_5=False), [], []
    for start in range(0, len(stream), size):
        new_messages, new_others = reader.feed(stream[start : start + size])
        messages += new_messages
        others += new_others
    return [message.payload for message in messages], others


@given(st.lists(st.binary(max_size=300)), st.integers(1, 400))
def test_packets_are_the_same_however_the_stream_is_cut(payloads, size):
    pong = mqtt_wire.packet(0xD0, b"")
    stream = b"".join(mqtt_wire.publish_packet(TOPIC, payload, 1) + pong for payload in payloads)
    assert read_in_pieces(stream, size) == (payloads, [pong] * len(payloads))


@pytest.mark.parametrize("size", [1000, 65536, 10**7])
def test_an_oversized_packet_is_cut_and_the_next_is_found(size):
    stream = b"".join(mqtt_wire.publish_packet(TOPIC, body, 1) for body in (b"x" * 3_000_000, b"a"))
    (huge, after), _ = read_in_pieces(stream, size)
    assert (MAX_PAYLOAD < len(huge) < 2 * MAX_PAYLOAD, after) == (True, b"a")


@given(st.binary(), st.booleans())
def test_garbage_is_at_worst_a_link_error(data, version_5):
    try:
        messages, others = PacketReader(version_5).feed(data)
    except LinkError as error:
        assert "malformed" in str(error) or "does not speak" in str(error)
    else:
        assert sum(len(m.payload) for m in messages) + sum(map(len, others)) <= len(data)


@pytest.mark.parametrize("width", [1, 20])
def test_a_full_window_is_not_kept_waiting_except_by_a_rare_probe(width):
    window, waited = Window(), 0
    for turn in range(1000):
        waited += not window.is_full_after(width, now=turn / 100)
        window.acknowledged(width)
    assert waited == 5


def test_steady_traffic_is_not_mistaken_for_a_full_window():
    window = Window()
    for turn in range(20):
        hurried = [window.is_full_after(1, now=turn / 4) for _ in range(25)]
        window.acknowledged(25)
        assert not any(hurried[:-1])


def test_messages_count_as_having_waited_until_the_broker_shows_room_to_spare():
    window = Window()
    lag = Lag(window, resumed=True, now=0)
    for turn, released in enumerate((20, 20, 20, 3)):
        lag.pinged(turn / 100)
        assert lag.has_waited(turn / 100)
        window.is_full_after(released, turn / 100)
        lag.answered(turn / 100)
        window.acknowledged(released)
        lag.acknowledged(released, turn / 100)
    assert not lag.has_waited(0.05)


def test_falling_behind_while_connected_is_noticed_too():
    window = Window()
    lag = Lag(window, resumed=False, now=0)
    waited = []
    for second in range(8):
        waited.append(lag.has_waited(second))
        window.is_full_after(20, second)
    assert waited == [False] * 5 + [True] * 3


def test_a_slow_profile_does_not_delay_a_stop_or_lose_anything(site, broker):
    codec = (
        "function decodeUplink(i) { for (let n = 0; n < %d; n++); return {data: {n: i.bytes[0]}} }"
    )
    (site.folder / "slow.js").write_text(codec % 2_000_000)
    settings = source("mqtt", broker.url, 'profile = "slow.js"\ntime_limit = "1s"')
    gateway = site.gateway(settings).start("subscribed")
    publish_all(broker.port, [(TOPIC, bytes([number % 250])) for number in range(1000)])
    gateway.stop()
    (site.folder / "slow.js").write_text(codec % 0)
    assert numbers_in(gateway.start().wait_for_records(1000)) == sorted([*range(250)] * 4)
