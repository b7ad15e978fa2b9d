"""The limits of docs/limits.md, and that a flooding or slow sender starves nobody."""

import json
import math
import resource
import socket
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import trio
from trio_websocket import ConnectionClosed, open_websocket_url

from tests.support import probing
from tests.support.broker import free_port
from tests.support.chirpstack import uplink
from tests.support.inline import NOW, message
from tests.support.mqtt_wire import publish_all
from tests.support.processes import TOKEN, source, wait_until, waystation
from waystation import control, importing, listening
from waystation.clock import ClockSpan, Stamp
from waystation.intake import directory, vocabulary, waiting
from waystation.intake.batches import Batch
from waystation.intake.filing import Filing
from waystation.packing import Shape
from waystation.transport import MAX_PAYLOAD
from waystation.transports import webhook
from waystation.wire import messages

GATEWAYS_MIB = 150
RECEIVERS_MIB = 200
# It keeps within its time limit, so nothing stops it.
SLOW_CODEC = """function decodeUplink(input) {
  for (var i = 0; i < 1000000 * input.bytes[0]; i++);
  return {data: {n: input.bytes[1] * 256 + input.bytes[2]}};
}"""
SLOW = '[devices.slow]\nprofile = "slow.js"\ntime_limit = "1s"\n'


def topic(device):
    return f"devices/{device}/telemetry"


def test_a_slow_profile_holds_up_neither_its_broker_nor_forwarding(site, broker):
    (site.folder / "slow.js").write_text(SLOW_CODEC)
    receiver = site.receiver().start()
    gateway = site.gateway(source("mqtt", broker.url) + SLOW + site.upstream()).start("subscribed")
    flood = [(topic("slow"), b"\1" + n.to_bytes(2)) for n in range(1000)]
    publish_all(broker.port, [*flood, (topic("probe"), b'{"n": 1}')])
    wait_until(lambda: probing.count_of(receiver, "probe"))
    assert probing.count_of(gateway, "slow") < 500
    assert "decoded in turn" in gateway.log

    gateway.kill()
    (site.folder / "slow.js").write_text(SLOW_CODEC.replace("1000000", "0"))
    gateway.start()
    wait_until(lambda: probing.count_of(receiver, "slow") >= 1000)
    wait_until(lambda: not probing.count(gateway, "memory WHERE source = 'waiting frames'"))
    slow = [each for each in probing.records(gateway, True) if each["device"] == "slow"]
    assert sorted(each["values"]["n"] for each in slow) == list(range(1000))
    assert (probing.count(gateway, "events"), probing.count(gateway, "remarks")) == (1001, 0)


def test_waiting_devices_take_turns_and_lose_nothing_to_retention(gateway, monkeypatch):
    monkeypatch.setattr(waiting, "_TURN", math.inf)
    with monkeypatch.context() as patch:
        patch.setattr(Filing, "_must_wait", lambda *_: True)
        patch.setattr(waiting, "_MAX_LANES", 2)
        patch.setattr("waystation.intake.filing.SLOW", 0)
        gateway.take(*(message({"n": n}, name) for name in "aaaabbcd" for n in range(2)))
    with gateway.store.transaction():
        gateway.store.connection.execute("DELETE FROM events WHERE id < 5; DELETE FROM remarks")
    gateway.restart()
    order = []
    while batches := waiting.next_turn(gateway.pipeline.recall):
        order += [each.arrivals[0].sender[-1] for each in batches[:3]]
        gateway.pipeline.commit(batches[:3])
    assert "".join(order) == "abcabcabdabdaaa"  # c and d share the last lane
    assert len(gateway.records()) == 16 and gateway.problems() == []


def test_ever_new_names_of_values_cost_only_their_sender(gateway, monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_NAMES_PER_DEVICE", 20)
    monkeypatch.setattr(vocabulary, "MAX_NAMES_OF_ADOPTED", 30)
    for start in (0, 100):
        gateway.restart("[devices.ours]")
        gateway.publish(*({"n": n, f"at {n}": 1} for n in range(start, start + 100)))
    assert [each["n"] for each in gateway.values()] == list(range(200))
    assert count_shapes(gateway) == 20
    assert len(gateway.problems()) == 181 and "this device has" in gateway.problems()[-1]

    gateway.take(*(message({f"of {n}": 1}, f"stranger-{n}") for n in range(50)))
    assert count_shapes(gateway) == 30 and "adopted devices have" in gateway.problems()[-1]
    assert gateway.take(message({"fresh": 1}, "ours"), message({"n": 1}, "other")).new == 2


def count_shapes(gateway):
    return gateway.store.connection.execute("SELECT count(*) FROM shapes").get


def test_ever_new_senders_cost_only_their_source(gateway, monkeypatch):
    for name in ("MAX_DEVICES", "MAX_FURTHER_DEVICES", "MAX_UNADOPTED"):
        monkeypatch.setattr(directory, name, 10)
    for _ in range(2):
        gateway.restart("")
        tally = gateway.take(*(message({"n": 1}, f"tag-{n}") for n in range(100)))
        assert (tally.new, tally.damaged) == (20, 80)
    assert gateway.store.connection.execute("SELECT count(*) FROM origins").get == 31
    assert "tag-99 is not adopted" in gateway.problems()[-1]
    gateway.config.default_profiles["other"] = gateway.config.json_profile
    stamp = Stamp(NOW, ClockSpan("boot", 0, "system"))
    assert gateway.pipeline.commit([Batch("other", stamp, [message({"n": 1})])])[0].new == 1


def post(body, length=None):
    head = b"POST /?event=up HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"
    return head % (length or len(body)) + body


def test_floods_and_idlers_on_all_listeners_leave_room_and_memory_for_others(site, broker):
    hook, direct, udp = free_port(), free_port(), free_port()
    listeners = {"chirpstack": hook, "directip": direct, "semtech-udp": udp}
    tables = [
        f'[sources.{kind}]\ntype = "{kind}"\nlisten = "127.0.0.1:{port}"\nprofile = "json"\n'
        for kind, port in listeners.items()
    ]
    gateway = site.gateway(source("mqtt", broker.url) + "".join(tables) + "[devices.probe]")
    gateway.start("subscribed").wait_for_log("listening on", 3)
    with ExitStack() as stack:

        def connect(port, data, address):
            link = socket.create_connection(("127.0.0.1", port), 60, (address, 0))
            stack.enter_context(link).sendall(data)
            return link

        honest = post(uplink("0011223344556677", 1, b'{"n": 1}')[1])
        slow = connect(hook, honest[:-1], "127.0.0.1")
        for _ in range(2 * webhook.MAX_CONNECTIONS):
            with suppress(ConnectionError):
                connect(hook, post(bytes(webhook.MAX_BODY - 1), webhook.MAX_BODY), "127.0.0.2")
                connect(direct, b"\1\7\xff" + bytes(1000), "127.0.0.2")
        for _ in range(2 * control.MAX_CLIENTS):
            stack.enter_context(control.connect(site.folder / "ridge-1-data/waystation.db"))
        radio = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for _ in range(200):
            radio.sendto(b"\2\0\0\0" + bytes(8) + b"[" * 60_000, ("127.0.0.1", udp))
        flood = [(topic("babbler"), b"\xff" * 100)] * 3000
        flood += [(topic(f"tag-{n}"), json.dumps({f"v{n}": 1})) for n in range(2000)]
        flood += [(topic("x" * 60_000), b"1")] * 50
        flood += [(topic("huge"), bytes(64 * MAX_PAYLOAD))]
        flood += [(topic("wide"), b'{"a": [%s[]]}' % (b"[]," * (MAX_PAYLOAD // 3 - 9)))]
        publish_all(broker.port, [*flood, (topic("probe"), b'{"n": 1}')])

        slow.sendall(honest[-1:])
        assert slow.recv(100).startswith(b"HTTP/1.1 200")
        wait_until(lambda: probing.count_of(gateway, "probe"))
        status = gateway.status()
    assert status["running"] and status["records"] == 2002 and status["undecodable"] >= 3052
    assert probing.peak_mib(gateway) < GATEWAYS_MIB
    assert len(gateway.log.splitlines()) < 200


def test_an_overlong_row_is_kept_with_its_reason_by_a_running_gateway(site):
    gateway = site.gateway('[devices.logger]\nprofile = "csv"\n').start()
    cell = "\n".join(["x" * (MAX_PAYLOAD - 100)] * 18)
    rows = f'time,a\n2026-07-01T00:00:00Z,"{cell}"\n2026-07-01T00:01:00Z,2\n'
    (site.folder / "log.csv").write_text(rows)
    (counts,) = gateway.ask("import", site.folder / "log.csv", "--device", "logger")
    assert (counts["new"], counts["damaged"]) == (1, 1)
    assert probing.peak_mib(gateway) < GATEWAYS_MIB


@pytest.mark.parametrize("profile", ["json", "csv"])
def test_a_file_with_no_line_end_is_imported_in_less_memory_than_it_has_bytes(site, profile):
    gateway, log = site.gateway(f'[devices.logger]\nprofile = "{profile}"\n'), site.folder / "log"
    with log.open("wb") as file:
        file.write(b"time,a\n" if profile == "csv" else b"")
        file.writelines([b"x" * 2**20] * 120)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (100 * 2**20,) * 2)

    done = waystation("import", "-c", gateway.config, log, "--device", "logger", preexec_fn=cap)
    log.unlink()
    assert json.loads(done.stdout)["damaged"] == 1


def test_an_import_hands_over_fewer_frames_at_once_if_they_are_slow(monkeypatch):
    now, sizes = [0], []
    monkeypatch.setattr(importing, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for chunk in importing.chunks(enumerate([message(b"1")] * 2120)):
        sizes.append(len(chunk))
        now[0] += len(chunk) / 16 if len(sizes) < 4 else 0
    assert sizes == [20, 32, 32, 32, 1000, 1000, 4]


async def test_a_flood_of_connections_displaces_only_its_own():
    slots, scopes = listening.Slots(4), [trio.CancelScope() for _ in range(10)]
    with ExitStack() as stack:
        for number, scope in enumerate(scopes):
            stack.enter_context(slots.hold(scope, "flooder" if number else "slow"))
    assert [n for n, scope in enumerate(scopes) if not scope.cancel_called] == [0, 7, 8, 9]


def native_batch(number, count, value=1):
    times = [0, -number * count, *[-1] * (count - 1)]
    group = messages.Group(0, count, 0, times, 0, [value])
    shape = Shape("measurement", "device", ("n",), "mqtt", "sensors")
    return messages.encode(
        messages.Batch(number, NOW, [group], [messages.DeviceEntry("probe")], [shape], reset=True)
    )


async def greet(link, gateway):
    await link.send_message(messages.encode(messages.Hello(gateway, gateway, "store", "hq")))
    await link.get_message()
    return messages.Compressor().compress


async def test_a_flooding_and_a_stalled_gateway_starve_no_other(site):
    receiver = site.receiver(gateways=("flood", "stalled", "honest")).start()

    def connect(gateway):
        headers = [(b"Authorization", f"Bearer {TOKEN}{gateway}".encode())]
        return open_websocket_url(
            receiver.url, extra_headers=headers, subprotocols=[messages.SUBPROTOCOL]
        )

    with trio.fail_after(60):
        for bomb in (bytes(200_000_000), native_batch(1, 1, [None, [0] * 100_000])):
            async with connect("flood") as link:
                await link.send_message((await greet(link, "flood"))(bomb))
                with pytest.raises(ConnectionClosed):
                    await link.get_message()
        async with connect("flood") as flood, connect("stalled"), connect("honest") as honest:
            flooding, polite = await greet(flood, "flood"), await greet(honest, "honest")
            for number in range(1, 201):
                await flood.send_message(flooding(native_batch(number, 2000)))
            await flood.get_message()
            await honest.send_message(polite(native_batch(1, 1)))
            assert messages.decode(await honest.get_message(), int) == 1
            assert probing.count(receiver) < 100 * 2000
            assert probing.peak_mib(receiver) < RECEIVERS_MIB
            receiver.kill()
