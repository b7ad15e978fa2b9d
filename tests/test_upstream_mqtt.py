"""The `mqtt` upstream against Mosquitto."""

import json
import signal
import tomllib
from urllib.parse import unquote

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.support.broker import Mosquitto, free_port
from tests.support.inline import NOW
from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until, waystation
from tests.support.relay import Relay
from tests.support.targets.mqtt import Server
from waystation import values
from waystation.clock import Clock
from waystation.config.table import ConfigError, Table
from waystation.errors import LinkError, RefusedError, leaves
from waystation.model import RETRACTED, Delivery, Device, Record
from waystation.timekeeping.keeper import Keeper
from waystation.upstreams import mqtt
from waystation.upstreams.interface import Answer, Page, Sender, UpstreamContext
from waystation.upstreams.mqtt import topics

SENDER = Sender("ridge-1", "north", "store", "hq", Keeper(Clock(trust_system=True), None), None)


def configure(settings, folder, build=mqtt.build):
    keys = tomllib.loads(settings)["upstreams"]["hq"]
    del keys["type"]
    table = Table(keys, "upstreams.hq", folder)
    upstream = build(table, UpstreamContext("ridge-1", "hq", {}))
    table.finish()
    return upstream


def record(number, values=None, device=1, kind="measurement", at=None, **facts):
    at, deliveries = at or NOW + number, [Delivery("mqtt", "sensors", NOW + 60_000)]
    values = values or {"n": number}
    return Record(device, kind, at, 0, at, "device", at, values, deliveries, id=number, **facts)


def page(*records, names=("probe", "secret")):
    return Page(list(records), {n: Device(n, f"{n:010x}", name) for n, name in enumerate(names, 1)})


def deliver(upstream, *pages):
    """Its answers to pages that are all sent at once, or the error that ends the connection."""

    async def converse():
        with trio.fail_after(60):
            async with upstream.connect(SENDER) as link:
                for each in pages:
                    await link.send(each)
                return [await link.answer() for _ in pages]

    try:
        return trio.run(converse)
    except* LinkError as errors:
        failure = next(leaves(errors))
    raise failure


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def guarded(folder, rules):
    path = folder / "acl"
    path.write_text(f"user watcher\ntopic read #\nuser ridge-1\n{rules}\n")
    path.chmod(0o600)
    return Server(folder, conf=f"acl_file {path}")


def test_records_arrive_as_listed_and_do_not_loop_back(site, broker, server):
    same_broker = f'[upstreams.local]\ntype = "mqtt"\nurl = "{broker.url}"\n'
    gateway = site.gateway(source("mqtt", broker.url) + same_broker + server.settings()).start()
    gateway.wait_for_log("subscribed")
    body = json.dumps([{"ts": NOW + n, "values": {"n": n}} for n in range(300)])
    publish_all(broker.port, [("devices/probe/telemetry", body)])
    wait_until(lambda: len(server.readings()) == 300)
    gateway.wait_until_delivered()
    assert sorted(server.bodies(), key=lambda each: each["time"]) == gateway.records("--all")
    assert {topic for topic, _ in server.heard} == {
        "waystation/ridge-1/records/probe/measurement",
        "waystation/ridge-1/status",
    }
    status = server.bodies("/status")[-1]
    assert (status["liveness"], status["site"], status["clock"]) == ("live", "north", "system")

    gateway.stop()
    wait_until(lambda: server.bodies("/status")[-1]["liveness"] == "dark")
    late = server.watch()
    assert json.loads(wait_until(lambda: late)[0][1])["liveness"] == "dark"


@given(st.text("/+#$%2Ff{}a \\é", min_size=1).filter(values.is_name))
def test_a_name_is_one_level_from_which_it_can_be_read_back(name):
    level, last = topics.fill("{device}/{type}", device=name, type="event").split("/")
    assert (unquote(level), last) == (name, "event")
    assert not set(level) & set("+#$")


def test_awkward_names_reach_topics_of_their_own(server, tmp_path):
    names = ["a/b", "a%2Fb", "+", "#", "$SYS", "{type}", "éléphant"]
    upstream = configure(server.settings() + 'topic = "{device}/records/"', tmp_path)
    records = [record(n, device=n) for n in range(1, len(names) + 1)]
    assert deliver(upstream, page(*records, names=names)) == [Answer()]
    wait_until(lambda: len(server.readings()) == len(names))
    levels = [topic.split("/")[0] for topic, _ in server.heard if "/records/" in topic]
    assert list(map(unquote, levels)) == names


def test_a_retraction_is_a_higher_revision_of_the_same_key(server, tmp_path):
    pages = page(record(1), record(2)), page(record(1, flags=RETRACTED, revision=2))
    deliver(configure(server.settings(), tmp_path), *pages)
    first, _, last = wait_until(lambda: len(server.bodies()) == 3 and server.bodies())
    assert last == first | {"revision": 2, "valid": False, "flags": ["retracted"]}


def test_only_the_newest_liveness_is_retained(server, tmp_path):
    live, dark = (
        record(n, {"liveness": state}, kind="liveness") for n, state in ((1, "live"), (2, "dark"))
    )
    deliver(configure(server.settings(), tmp_path), page(live, dark), page(live, record(3)))
    late = server.watch()
    wait_until(lambda: len(late) >= 2)
    retained = json.loads(dict(late)["waystation/ridge-1/liveness/probe"])
    assert retained["values"] == {"liveness": "dark"}
    assert not any("/records/" in topic for topic, _ in late)


@pytest.mark.parametrize("limit", ["message_size_limit", "max_packet_size"])
def test_the_brokers_limits_cost_only_the_record_that_is_too_large(tmp_path, limit):
    with Server(tmp_path, conf=f"{limit} 2000\nmax_inflight_messages 2") as server:
        pages = [page(*map(record, range(n, n + 50))) for n in (1, 51, 101)]
        pages[1].records[7].values = Server.poison
        answers = deliver(configure(server.settings(), tmp_path), *pages)
        assert answers == [Answer(), Answer({58: "it is larger than the broker allows"}), Answer()]
        wait_until(lambda: len(server.bodies()) == 149)
        assert [each["values"]["n"] for each in server.bodies()] == sorted({*range(1, 151)} - {58})


def test_no_more_are_in_flight_than_the_broker_allows(tmp_path):
    async def send_unanswered(upstream, relay):
        async with upstream.connect(SENDER) as link:
            relay.drop_answers = True
            await link.send(page(*map(record, range(1, 100))))
            await trio.to_thread.run_sync(wait_until, lambda: len(server.heard) >= 5)

    with Server(tmp_path, conf="max_inflight_messages 5") as server, Relay(server.port) as relay:
        trio.run(send_unanswered, configure(server.settings(relay.port), tmp_path), relay)
        wait_until(lambda: server.bodies("/status")[-1]["liveness"] == "dark")
        assert len(server.bodies()) == 4  # after the status


def test_a_forbidden_topic_is_refused_even_alone(tmp_path):
    rules = "topic write waystation/+/status\ntopic write waystation/+/records/probe/#"
    with guarded(tmp_path, rules) as server:
        pages = page(record(1, device=2)), page(record(2, device=2), record(3))
        answers = deliver(configure(server.settings(), tmp_path), *pages)
        assert [list(each.refused) for each in answers] == [[1], [2]]
        assert wait_until(server.readings)[0].values == {"n": 3}


def test_losing_all_access_refuses_no_record(tmp_path):
    async def converse(upstream):
        async with upstream.connect(SENDER) as link:
            await link.send(page(record(1)))
            assert await link.answer() == Answer()
            (tmp_path / "acl").write_text("user ridge-1\ntopic read #\n")
            server.broker.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "Reloading" in server.broker.log.read_text())
            await link.send(page(record(2), record(3)))
            with pytest.raises(RefusedError, match="access list"):
                await link.answer()

    with guarded(tmp_path, "topic write #") as server:
        trio.run(converse, configure(server.settings(), tmp_path))
        with pytest.raises(RefusedError):
            deliver(configure(server.settings(), tmp_path), page(record(2)))


def test_a_wrong_password_is_a_refusal(server, tmp_path):
    with pytest.raises(RefusedError, match="check the credentials"):
        deliver(configure(server.settings(authorised=False), tmp_path), page(record(1)))


@pytest.mark.parametrize(
    ("conf", "fix", "hint"),
    [("retain_available false", "retain = false", "retain = false"), ("max_qos 0", "", "QoS 1")],
)
def test_a_broker_that_lacks_a_feature_says_so(tmp_path, conf, fix, hint):
    with Server(tmp_path, conf=conf) as server:
        with pytest.raises(RefusedError, match=hint):
            deliver(configure(server.settings(), tmp_path), page(record(1)))
        if fix:
            assert deliver(configure(server.settings() + fix, tmp_path), page(record(1)))


def test_the_old_protocol_works_when_asked_for(server, tmp_path):
    upstream = configure(server.settings() + 'protocol = "3.1.1"', tmp_path)
    assert deliver(upstream, page(*map(record, range(1, 301)))) == [Answer()]
    wait_until(lambda: len(server.readings()) == 300)


def test_an_idle_link_is_pinged_and_given_up_when_it_falls_silent(server, tmp_path):
    async def idle(upstream, relay):
        async with upstream.connect(SENDER) as link:
            before, relay.drop_answers = relay.requested, True
            with trio.fail_after(60), pytest.raises(LinkError):
                await link.answer()
            assert relay.requested > before

    with Relay(server.port) as relay:
        settings = server.settings(relay.port) + 'keep_alive = "1s"'
        trio.run(idle, configure(settings, tmp_path), relay)


def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path, certificates):
    conf = (
        f"cafile {certificates}/ca.pem\ncertfile {certificates}/server.pem\n"
        f"keyfile {certificates}/server.pem\nrequire_certificate true"
    )
    with Mosquitto(tmp_path, conf) as broker:
        head = f'[upstreams.hq]\ntype = "mqtt"\nurl = "mqtts://127.0.0.1:{broker.port}"\n'

        def attempt(keys):
            return deliver(configure(head + keys, certificates), page(*map(record, range(1, 200))))

        assert attempt('ca_file = "ca.pem"\ncert_file = "client.pem"') == [Answer()]
        with pytest.raises(RefusedError, match="certificate"):
            attempt('ca_file = "stranger.pem"\ncert_file = "client.pem"')
        with pytest.raises(LinkError):
            attempt('ca_file = "ca.pem"')


@pytest.mark.parametrize(
    "reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x20\xff\xff\xff\x7f.", b""]
)
def test_a_server_of_another_kind_is_a_plain_failure(tmp_path, reply):
    port = free_port()
    upstream = configure(
        f'[upstreams.hq]\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{port}"', tmp_path
    )

    async def serve(stream):
        await stream.receive_some()
        await stream.send_all(reply)

    async def attempt():
        async with trio.open_nursery() as nursery:
            listeners = await trio.open_tcp_listeners(port, host="127.0.0.1")
            nursery.start_soon(trio.serve_listeners, serve, listeners)
            async with upstream.connect(SENDER):
                raise AssertionError("it connected")

    with pytest.raises(ExceptionGroup) as errors:
        trio.run(attempt)
    assert [type(each) for each in leaves(errors.value)] == [LinkError]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ('topic = "a/+/{device}"', "topic: is not a topic template"),
        ('topic = "a/{name}"', r"It may hold \{gateway\}"),
        ('status_topic = "a/{device}"', "status_topic: is not a topic template"),
        ('liveness_topic = "a/b"', "same for all devices"),
        ('topic = "a/{device}"\nderived_topic = "a/{device}"', "derived_topic: is the same as"),
    ],
)
def test_bad_templates_are_explained(tmp_path, keys, fault):
    with pytest.raises(ConfigError, match=fault):
        configure(f'[upstreams.hq]\ntype = "mqtt"\nurl = "mqtt://localhost"\n{keys}', tmp_path)


def test_check_finds_loops_shared_ids_and_records_in_clear(site):
    def upstream(name, keys, url="mqtt://localhost"):
        return f'[upstreams.{name}]\ntype = "mqtt"\nurl = "{url}"\n{keys}\n'

    gateway = site.gateway(
        source("mqtt", "mqtt://127.0.0.1", 'client_id = "ours"')
        + upstream("loop", 'topic = "devices/{device}/telemetry"')
        + upstream("echo", 'derived_topic = "devices/{kind}/telemetry"')
        + upstream("sound-too", 'derived_topic = "devices/{device}/{kind}"')
        + upstream("twin", 'client_id = "ours"')
        + upstream("clear", "", "mqtt://broker.example")
        + upstream("sound", 'topic = "devices/{device}/{type}"')
    )
    faults = waystation("check", "-c", gateway.config).stderr
    assert "upstreams.loop.topic: would feed our own messages back into sources.mqtt" in faults
    assert "upstreams.echo.derived_topic: would feed our own messages back" in faults
    assert "upstreams.twin.client_id: is also that of sources.mqtt" in faults
    assert "upstreams.clear.url: would expose all records" in faults
    assert "sound" not in faults
