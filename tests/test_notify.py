"""Channels, and the way of a notice through the real daemons."""

import json
from functools import partial

import pytest
import trio
from paho.mqtt.publish import multiple
from standardwebhooks import Webhook

from tests.support.broker import free_port
from tests.support.inline import NOW, InlineReceiver, message
from tests.support.processes import TOKEN, source, wait_until
from tests.support.relay import Relay
from tests.support.targets import mqtt
from tests.support.targets.http import SECRET
from tests.support.targets.web import WebTarget, reply, secret_file
from tests.test_alarms import HOT, PAGER, live, outgoing, told
from waystation import supervisor, times
from waystation.derive.alarms import notifier
from waystation.store.worker import Worker
from waystation.supervisor import Health, supervise
from waystation.times import DAY, HOUR, MINUTE


class Hook(WebTarget):
    def __init__(self, folder):
        super().__init__(folder)
        self.heard = []

    def table(self, path="/gateway"):
        token = secret_file(self.folder, "hook.token", TOKEN)
        secret = secret_file(self.folder, "hook.secret", SECRET)
        return (
            f'[notify.hook]\ntype = "http"\nurl = "{self.url(None)}{path}"\n'
            f'token_file = "{token}"\nsigning_secret_file = "{secret}"\n'
        )

    def serve(self, request):
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        self.heard.append((request.target, json.loads(request.body)))
        return reply(204)

    def states(self, path="/gateway"):
        return [(each["state"], each["value"]) for at, each in self.heard[:] if at == path]


@pytest.fixture
def hook(tmp_path):
    with Hook(tmp_path) as hook:
        yield hook


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_DELAY", 0.01)
    monkeypatch.setattr(notifier, "LOOK_AT_SHARED_STORE", 0.02)


def script(folder, text, settings=""):
    (folder / "tell").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "tell").chmod(0o700)
    return f'[notify.tell]\ntype = "command"\ncommand = ["./tell", "a; b"]\n{settings}\n'


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


async def notify_until(probe, *holders, now=lambda: NOW):
    async with trio.open_nursery() as nursery:
        for each in holders:
            alarms = each.config.plan.alarms
            for name, run in alarms.notifiers(each.store, Worker(), now, trio.Event, int).items():
                nursery.start_soon(supervise, run, Health(name), 15)
        await trio.to_thread.run_sync(wait_until, probe)
        nursery.cancel_scope.cancel()


def with_notices(gateway, channels, values=(50, 20)):
    gateway.restart(HOT + channels)
    gateway.derive()
    for at, t in enumerate(values):
        live(gateway, at, t)
    return gateway


async def test_a_hook_is_retried_in_order_under_one_id_while_another_channel_is_dead(gateway, hook):
    dead = f'[notify.dead]\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{free_port()}"\n'
    hook.script += [reply(503), b"", reply(200, b"<html>Log in", content_type="text/html")]
    await notify_until(lambda: len(hook.heard) == 2, with_notices(gateway, dead + hook.table()))
    assert hook.states() == [("raised", 50), ("cleared", 50)]
    *tries, last = [(each.headers["webhook-id"], each.body) for each in hook.requests]
    assert (len(tries), len(set(tries))) == (4, 1) and last[0] != tries[0][0]
    assert told(gateway, "dead") == ["raised", "cleared"]


async def test_a_notice_that_is_refused_for_its_content_blocks_only_for_its_ttl(gateway, hook):
    hook.script += [reply(422)] * 3
    with_notices(gateway, hook.table(), [50])

    def now():
        return NOW + (HOUR if len(hook.requests) == 3 else 0)

    gateway.take(message({"t": 60}, "mast"))
    gateway.derive()
    await notify_until(lambda: hook.heard, gateway, now=now)
    assert (hook.states(), len(hook.requests)) == ([("raised", 60)], 4)


async def test_a_command_gets_names_as_text_and_none_of_our_secrets(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    say = 'printf "%s|%s|%s|%s\\n" "$1" "$WAYSTATION_DEVICE" "$PGPASSWORD" "$(cat)" >> said'
    with_notices(gateway, script(tmp_path, say), [])
    gateway.take(message({"t": 50}, name := "$(touch x) `y` '"))
    gateway.derive()
    await notify_until(partial(lines, tmp_path / "said"), gateway)
    *facts, body = lines(tmp_path / "said")[0].split("|")
    assert (facts, json.loads(body)["device"]) == (["a; b", name, ""], name)
    assert not (tmp_path / "x").exists()


async def test_a_command_that_hangs_is_ended_with_its_children_and_run_again(gateway, tmp_path):
    # The lock is free only once the first run's child is gone.
    text = """[ -e hung ] || flock lock sh -c 'touch hung; sleep 100'
        flock lock echo $WAYSTATION_STATE >> said"""
    with_notices(gateway, script(tmp_path, text, 'timeout = "0.3s"'))
    await notify_until(lambda: "cleared" in lines(tmp_path / "said"), gateway)
    assert list(dict.fromkeys(lines(tmp_path / "said"))) == ["raised", "cleared"]


async def test_receivers_share_the_sending_and_take_over_from_a_dead_one(
    gateway, postgres, tmp_path, hook
):
    with_notices(gateway, hook.table() + PAGER, [])
    gateway.publish(*({"ts": NOW + n, "t": 20 if n % 2 else 50 + n} for n in range(10)))
    with (
        InlineReceiver(tmp_path, url=postgres.url) as one,
        InlineReceiver(tmp_path, url=postgres.url) as other,
    ):
        one.config.plan = other.config.plan = gateway.config.plan
        one.derive()
        gateway.deliver(one)
        one.derive()
        assert outgoing(one, "hook").take(NOW, MINUTE)  # and then it dies
        assert outgoing(other, "hook").take(NOW + MINUTE - 1, MINUTE) is None
        assert told(other, now=NOW + HOUR) == []
        await notify_until(lambda: len(hook.heard) >= 10, one, other, now=lambda: NOW + MINUTE)
    assert hook.states() == [(s, t) for t in range(50, 60, 2) for s in ("raised", "cleared")]


def test_live_alarms_notify_at_gateway_and_receiver_and_replayed_ones_do_not(site, broker, hook):
    def publish(*readings):
        bodies = (json.dumps({"ts": at, "t": t}) for at, t in readings)
        multiple([("devices/probe/telemetry", b, 1) for b in bodies], "127.0.0.1", broker.port)

    def alarms(daemon):
        return daemon.ask("derived", "--kind", "alarm")

    with mqtt.Server(site.folder) as bus, Relay(site.port) as relay:
        rule = HOT + 'ttl = "30m"\n'
        channels = hook.table() + script(site.folder, "cat >> said")
        channels += bus.settings().replace("upstreams.", "notify.")
        links = source("mqtt", broker.url) + site.upstream(url=f"ws://127.0.0.1:{relay.port}")
        gateway = site.gateway(rule + channels + links).start("subscribed")
        began = times.now() - DAY - HOUR
        publish(*((began + n * 10 * MINUTE, 20 if n % 6 < 3 else 45) for n in range(144)))
        wait_until(lambda: len(alarms(gateway)) == 24)
        receiver = site.receiver(rule + hook.table("/receiver")).start()  # the uplink is back
        receiver.wait_for_records(144)
        wait_until(lambda: sum(each["gateway"] is None for each in alarms(receiver)) == 24)
        assert hook.heard == bus.heard == []

        expected = []
        for t, news in [(46, ("raised", 45)), (20, ("cleared", 45)), (50, ("raised", 50))]:
            publish((times.now(), t))
            expected.append(news)
            wait_until(lambda: hook.states() == hook.states("/receiver") == expected)
        wait_until(lambda: len(bus.heard) == len(lines(site.folder / "said")) == 3)
        gateway.stop()
    bodies = [each for path, each in hook.heard if path == "/gateway"]
    assert bodies == bus.bodies("waystation/north/alarms/probe/hot")
    assert bodies == [json.loads(each) for each in lines(site.folder / "said")]
    assert [each["backfill"] for each in bodies] == [True, True, False]
    assert alarms(gateway)[-1].items() <= bodies[-1].items()
    Webhook(SECRET).verify(hook.requests[-1].body, dict(hook.requests[-1].headers))
