"""The satellite listeners, in the running daemon."""

import base64
import http.client
import json
import select
import socket
import struct
from contextlib import ExitStack, closing
from urllib.parse import urlencode

import jwt
import pytest
import trio
import trio.testing
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import collar
from tests.support.broker import free_port
from tests.support.inline import COLLAR
from tests.support.processes import TOKEN, wait_until, waystation
from waystation.config.table import ConfigError, Table
from waystation.supervisor import Health
from waystation.transports.satellite import directip

IMEI, PROBE_IMEI = "300000000000001", "300000000000002"
PROBE = f'[devices.probe]\nprofile = "json"\nimei = "{PROBE_IMEI}"\n'
SESSION = 1_783_000_000
SESSION_TEXT = "2026-07-02T13:46:40.000Z"
CONFIRMED = bytes.fromhex("01000405000101")
FIX = collar.stored(2, collar.full_fix(SESSION - 3600, -23.98, 31.55), SESSION - 3590)


def element(tag, body):
    return struct.pack(">BH", tag, len(body)) + body


def mo_message(payload, imei=IMEI, momsn=7):
    header = element(1, struct.pack(">I15sBHHI", 99, imei.encode(), 0, momsn, 0, SESSION))
    location = element(3, struct.pack(">BBHBHI", 2, 24, 30_000, 31, 0, 64))
    return element(1, header + location + (element(2, payload) if payload else b""))


def rock7_fields(payload, imei=IMEI):
    return {"imei": imei, "momsn": "7", "transmit_time": "26-07-02 13:46:40", "data": payload.hex()}


def lingo(payload, imei=IMEI):
    at = {"year": 2026, "month": 7, "day": 2, "hour": 13, "minute": 46, "second": 40}
    sbd = {"imei": imei, "momsn": 7, "sessionAt": at}
    return json.dumps({"sbd": sbd, "message": base64.b64encode(payload).decode()})


class Station:
    def __init__(self, site, devices=COLLAR + PROBE, **settings):
        (site.folder / "hook.token").write_text(TOKEN)
        settings = {
            "directip": "",
            "cloudloop": 'token_file = "hook.token"',
            "rock7": "",
        } | settings
        self.ports = {kind: free_port() for kind in settings}
        sources = [
            f'[sources.{kind}]\ntype = "{kind}"\nlisten = "127.0.0.1:{port}"\n{settings[kind]}\n'
            for kind, port in self.ports.items()
        ]
        self.daemon = site.gateway("".join(sources) + devices)
        self.start()

    def start(self):
        self.daemon.start().wait_for_log("listening on", times=3)

    def restart(self):
        self.daemon.kill()
        self.start()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.ports["directip"]), timeout=60)

    def deliver(self, data):
        with self.connect() as link:
            link.sendall(data)
            link.shutdown(socket.SHUT_WR)
            return link.recv(100)

    def post(self, kind, body, token=TOKEN):
        with closing(http.client.HTTPConnection("127.0.0.1", self.ports[kind], timeout=60)) as link:
            link.request("POST", f"/{token}", body)
            return link.getresponse().status

    def events(self, *options):
        return self.daemon.ask("events", "--json", *options)[::-1]


def test_one_reading_seven_times_by_three_providers_across_kills(site):
    station = Station(site)
    ways = [
        lambda *message: station.deliver(mo_message(*message)) == CONFIRMED,
        lambda *message: station.post("rock7", urlencode(rock7_fields(*message))) == 200,
        lambda *message: station.post("rock7", json.dumps(rock7_fields(*message))) == 200,
        lambda *message: station.post("cloudloop", lingo(*message)) == 200,
    ]
    for number in range(7):
        assert ways[number % 4](FIX, IMEI)
        assert ways[number % 4](b'{"level": 3}', PROBE_IMEI)
        if number % 3 == 0:
            station.restart()

    fix, level = station.daemon.records("--all")
    assert (fix["device"], fix["values"]["lat"], fix["time_source"]) == ("collar-7", -23.98, "true")
    assert (level["time"], level["time_source"]) == (SESSION_TEXT, "network")
    for record in (fix, level):
        deliveries = station.daemon.trace(record["key"])["deliveries"]
        assert [each["satellite_delivered_at"] for each in deliveries] == [SESSION_TEXT] * 7
        assert {each["link"]["momsn"] for each in deliveries} == {7}
        assert deliveries[0]["link"]["iridium_lat"] == -24.5
    assert "24.5" not in station.daemon.whole_log


def test_bad_input_is_kept_with_a_reason_while_good_messages_go_on(site):
    station = Station(site)
    good = mo_message(FIX)
    with ExitStack() as idlers:
        for _ in range(directip.MAX_CONNECTIONS + 10):
            idlers.enter_context(station.connect())
        for data, answer in [
            (b"", b""),
            (b"GET / HTTP/1.1\r\n\r\n", b""),
            (good[:-1], b""),
            (element(1, good[3:-1]), CONFIRMED),
            (element(1, element(2, FIX)), CONFIRMED),
            (mo_message(FIX, imei="\0" * 15), CONFIRMED),
            (mo_message(b"x" * 60_000), CONFIRMED),
            (mo_message(b""), CONFIRMED),
        ]:
            assert station.deliver(data) == answer
        assert station.post("rock7", b"\xff" * 100) == 200
        assert station.post("cloudloop", lingo(FIX)[:-9]) == 200
        assert station.post("cloudloop", lingo(FIX), token="wrong") == 401
        assert station.post("rock7", "data=" + "00" * 200_000) == 413
        assert station.daemon.records("--all") == []
        assert station.deliver(good) == CONFIRMED
        station.daemon.stop()

    assert len(station.daemon.records()) == 1
    reasons = ["not DirectIP", "in the middle", "do not add up", "no sound header", "15 digits"]
    reasons += ["over the 1960", "mailbox check", "neither a form", "neither a form"]
    for event, reason in zip(station.events()[:-1], reasons, strict=True):
        assert reason in event["note" if reason == "mailbox check" else "problem"]


def test_a_modem_that_only_rock7s_key_vouches_for_waits_in_the_inbox(site):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    (site.folder / "rock7.pem").write_bytes(key.public_key().public_bytes(*form))
    station = Station(site, COLLAR, rock7='public_key_file = "rock7.pem"')

    def signed(fields, issuer="Rock 7"):
        return json.dumps({"JWT": jwt.encode(fields | {"iss": issuer, "iat": 2**32}, key, "RS256")})

    assert station.post("rock7", urlencode(rock7_fields(FIX))) == 401
    assert station.post("rock7", signed(rock7_fields(FIX), "someone")) == 401
    assert station.post("rock7", signed(rock7_fields(FIX))) == 200
    assert station.post("rock7", signed(rock7_fields(b'{"level": 3}', PROBE_IMEI))) == 200
    assert [record["device"] for record in station.daemon.records()] == ["collar-7"]
    assert [event["sender"] for event in station.events("--inbox")] == [f"imei:{PROBE_IMEI}"]
    done = waystation("simulate", "-c", station.daemon.config, "rock7", "--device", "collar-7")
    assert "Only Rock7 can sign" in done.stderr

    station.daemon.config.write_text(station.daemon.config.read_text() + PROBE)
    station.restart()
    assert station.daemon.wait_for_records(2)[1]["values"] == {"level": 3}


@pytest.mark.parametrize("confirm", ["true", "false"])
def test_each_simulator_delivers_every_frame(site, confirm):
    station = Station(site, directip=f"confirm = {confirm}")
    kinds = list(station.ports) if confirm == "true" else ["directip"]
    for kind in kinds:
        options = "--device", "collar-7", "--count", 150, "--interval", 0, "--first", SESSION
        assert waystation("simulate", "-c", station.daemon.config, kind, *options).returncode == 0
    records = station.daemon.records()
    sources = [[each["source"] for each in record["deliveries"]] for record in records]
    assert sources == [kinds] * 150


def test_a_peer_that_does_not_wait_for_its_confirmation_is_normal(site):
    station = Station(site)
    with station.connect() as link:
        link.sendall(mo_message(FIX))
    wait_until(station.daemon.records)
    assert "dropped" not in station.daemon.log


class SlowDisk:
    def __init__(self):
        self.sent, self.arrivals = trio.open_memory_channel(10)
        self.synced = trio.Event()

    async def submit(self, arrivals, *, hurry):
        self.sent.send_nowait(*arrivals)
        return self

    async def committed(self):
        await self.synced.wait()


async def test_directip_confirms_after_the_commit_and_shuts_out_strangers_and_idlers(
    nursery, monkeypatch
):
    port, disk, health = free_port(), SlowDisk(), Health("iridium")
    settings = {"listen": f"127.0.0.1:{port}", "allow_from": ["127.0.0.2"]}
    nursery.start_soon(directip.build(Table(settings), None).run, disk, health)
    with trio.fail_after(60):
        while health.status.state != "up":
            await trio.sleep(0.005)
        async with await trio.open_tcp_stream("127.0.0.1", port, local_address="127.0.0.3") as link:
            assert await link.receive_some() == b""
        async with await trio.open_tcp_stream("127.0.0.1", port, local_address="127.0.0.2") as link:
            for byte in mo_message(FIX):
                await link.send_all(bytes([byte]))
            assert (await disk.arrivals.receive()).payload == FIX
            await trio.testing.wait_all_tasks_blocked()
            assert select.select([link.socket], [], [], 0)[0] == []
            disk.synced.set()
            assert await link.receive_some() == CONFIRMED
        monkeypatch.setattr(directip, "MESSAGE_TIMEOUT", 0.05)
        async with await trio.open_tcp_stream("127.0.0.1", port) as link:
            assert await link.receive_some() == b""


def test_directip_listens_on_loopback_unless_it_has_a_list_of_addresses():
    assert str(directip.build(Table({}), None).listen) == "127.0.0.1:10800"
    with pytest.raises(ConfigError, match="allow_from: is missing"):
        directip.build(Table({"listen": "0.0.0.0:10800"}), None)
