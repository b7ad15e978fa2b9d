"""The native upstream and the receiver, as real processes."""

import json
import shutil
import socket

import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from tests.support.processes import TOKEN, wait_until, waystation
from tests.support.relay import Relay
from waystation.wire import messages

PROBE = "[devices.probe]\n"
START = 1_782_972_040_000


def feed(gateway, numbers):
    log = gateway.config.with_suffix(".jsonl")
    log.write_text("".join(json.dumps({"ts": START + n, "n": n}) + "\n" for n in numbers))
    gateway.ask("import", log, "--device", "probe")


def numbers_at(receiver):
    return [record["values"]["n"] for record in receiver.records("--all")]


def test_it_collects_with_no_upstream_and_catches_up_without_sending_anything_twice(site):
    with Relay(site.port) as relay:
        upstream = site.upstream(url=f"ws://127.0.0.1:{relay.port}")
        gateway = site.gateway(PROBE + upstream).start()
        feed(gateway, range(5000))
        hq = gateway.status()["upstreams"]["hq"]
        assert (hq["pending"], hq["connected"]) == (5000, False)

        receiver = site.receiver().start()
        gateway.wait_until_delivered()
        gateway.stop()
        assert gateway.status()["upstreams"]["hq"]["pending"] == 0
        before = relay.requested
        feed(gateway, [5000])
        gateway.start().wait_until_delivered()
        assert relay.requested - before < 700
    assert numbers_at(receiver) == list(range(5001))


def test_progress_moves_only_on_an_acknowledgement(site):
    receiver = site.receiver().start()
    with Relay(site.port) as relay:
        gateway = site.gateway(PROBE + site.upstream(url=f"ws://127.0.0.1:{relay.port}"))
        gateway.start("connected to")
        relay.drop_answers = True
        feed(gateway, range(10))
        before = receiver.wait_for_records(10)
        assert gateway.status()["upstreams"]["hq"]["pending"] == 10
        relay.drop_answers = False
        relay.cut()
        gateway.wait_until_delivered()
    assert receiver.records() == before


def test_a_dead_upstream_does_not_hold_up_another(site):
    receiver = site.receiver().start()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        dead = site.upstream(url=f"ws://127.0.0.1:{mute.getsockname()[1]}", name="dead")
        gateway = site.gateway(PROBE + dead + site.upstream()).start()
        feed(gateway, range(10))
        assert len(receiver.wait_for_records(10)) == 10
        assert gateway.status()["upstreams"]["dead"]["pending"] == 10
        gateway.stop()


def test_a_receiver_or_a_gateway_restored_from_a_backup_loses_nothing(site):
    receiver, gateway = site.receiver().start(), site.gateway(PROBE + site.upstream())
    data, backup = site.folder / "ridge-1-data", site.folder / "backup"
    feed(gateway, range(10))
    shutil.copytree(data, backup)
    feed(gateway, range(10, 20))
    gateway.start().wait_until_delivered()
    gateway.stop()
    shutil.rmtree(data)
    backup.rename(data)
    feed(gateway, range(20, 25))
    gateway.start().wait_until_delivered()
    assert numbers_at(receiver) == list(range(25))

    receiver.stop()
    (site.folder / "received.db").unlink()
    receiver.start().wait_for_records(15)
    assert numbers_at(receiver) == [*range(10), *range(20, 25)]


def test_a_receiver_is_refilled_though_its_backup_predates_the_gateways_restore(site):
    def back_up(*names):
        return {name: shutil.copy(site.folder / name, site.folder / "backup") for name in names}

    (site.folder / "backup").mkdir()
    receiver, gateway = site.receiver().start(), site.gateway(PROBE + site.upstream())
    feed(gateway, range(3))
    backups = back_up("ridge-1-data/waystation.db")
    feed(gateway, range(3, 9))
    for name, numbers in [("ridge-1-data/waystation.db", range(9, 12)), ("received.db", ())]:
        gateway.start().wait_until_delivered()
        gateway.stop()
        receiver.stop()
        backups = back_up("received.db") | backups if numbers else backups
        shutil.copy(backups[name], site.folder / name)
        feed(gateway, numbers)
        receiver.start()
    gateway.start("is refilled").wait_until_delivered()
    assert numbers_at(receiver) == list(range(12))


def test_tls_is_verified(site, certificates):
    receiver = site.receiver(f'cert_file = "{certificates}/server.pem"').start()

    def start(scheme, settings, until):
        upstream = site.upstream(url=f"{scheme}://127.0.0.1:{site.port}")
        return site.gateway(PROBE + upstream + settings).start(until)

    start("wss", "", until="is not accepted").stop()
    start("wss", f'ca_file = "{certificates}/stranger.pem"', until="is not accepted").stop()
    start("ws", "", until="handshake").stop()
    feed(start("wss", f'ca_file = "{certificates}/ca.pem"', until="connected to"), range(3))
    assert len(receiver.wait_for_records(3)) == 3


def test_a_wrong_token_keeps_everything_until_it_is_mended(site):
    receiver = site.receiver(gateways=["ridge-1", "ridge-2"]).start()
    for token_of, refusal in [("nobody", "refused our token"), ("ridge-2", "for gateway ridge-2")]:
        gateway = site.gateway(PROBE + site.upstream(token_of)).start(refusal)
        feed(gateway, range(3))
        assert (gateway.status()["upstreams"]["hq"]["pending"], receiver.records()) == (3, [])
        gateway.stop()
    site.gateway(PROBE + site.upstream()).start().wait_until_delivered()
    assert numbers_at(receiver) == [0, 1, 2]
    heard = receiver.status()["gateways"]
    assert heard["ridge-1"]["collected_at"] and not heard["ridge-2"]["collected_at"]
    assert TOKEN not in receiver.whole_log + gateway.whole_log


def test_a_port_in_use_is_a_plain_error(site):
    with socket.create_server(("127.0.0.1", site.port)):
        done = waystation("receive", "-c", site.receiver().config)
    assert done.returncode == 1 and "Address already in use" in done.stderr


async def test_bad_clients_end_only_their_own_connections(site):
    receiver = site.receiver().start()
    gateway = site.gateway(PROBE + site.upstream()).start("connected to")
    url = f"ws://127.0.0.1:{site.port}"
    token = [(b"Authorization", f"Bearer {TOKEN}ridge-1".encode())]

    for junk in (b"", b"\xff" * 100_000, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", site.port)) as link:
            link.sendall(junk)
    for options, status in [({}, 401), ({"extra_headers": token, "subprotocols": ["v0"]}, 426)]:
        with pytest.raises(ConnectionRejected) as rejection:
            async with open_websocket_url(url, **options):
                pass
        assert rejection.value.status_code == status
    hello = messages.encode(messages.Hello("ridge-1", "north", "another store", "hq"))
    for talk in (["text"], [b"\xc1"], [hello, b"not a batch"], [hello, bytes(5_000_000)]):
        options = {"extra_headers": token, "subprotocols": [messages.SUBPROTOCOL]}
        async with open_websocket_url(url, **options) as link:
            with trio.fail_after(30), pytest.raises(ConnectionClosed):
                for message in talk:
                    await link.send_message(message)
                while True:
                    await link.get_message()

    feed(gateway, range(3))
    wait_until(lambda: numbers_at(receiver) == [0, 1, 2])
    assert gateway.log.count("connected to") == 1
