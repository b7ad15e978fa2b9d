"""What every upstream must do, against its real server or, where there is none, a simulated one."""

import itertools
import json
import math
import random
import socket
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import trio

from tests.support.broker import free_port
from tests.support.forwarding import Rig, pending
from tests.support.inline import InlineGateway
from tests.support.processes import wait_until
from tests.support.relay import Relay
from tests.support.targets import KINDS, server_of
from waystation import times
from waystation.times import DAY, HOUR
from waystation.upstreams.budget import Rank

DEVICES = "[devices.probe]\n[devices.banned]\n"


@pytest.fixture(params=KINDS)
def target(request, tmp_path):
    with server_of(request.param)(tmp_path) as target:
        yield target


@pytest.fixture
def relay(target):
    with Relay(target.port) as relay:
        yield relay


@pytest.fixture
def rig_for(tmp_path, monkeypatch, mock_clock):
    """A forwarder as the config makes it. Time passes as usual, but a test can jump ahead."""
    with InlineGateway(tmp_path, DEVICES) as gateway:

        def build(settings):
            mock_clock.rate = 1
            gateway.restart(DEVICES + settings)
            rig = Rig(gateway, monkeypatch, times.now())
            return rig, rig.forwarder(*gateway.config.upstreams["hq"])

        yield build


def numbers_at(target):
    return sorted(reading.values["n"] for reading in target.readings())


def feed(gateway, bodies, device="probe"):
    gateway.ask("import", "-", "--device", device, input="\n".join(map(json.dumps, bodies)))


async def until(probe):
    """It is not on trio's clock, which jumps."""
    deadline = times.now() + 60_000
    while not probe():
        assert times.now() < deadline
        await trio.to_thread.run_sync(threading.Event().wait, 0.01)


def test_a_month_offline_then_a_wrong_token_a_crash_and_one_bad_record(site, target, relay):
    def hq():
        return gateway.status()["upstreams"]["hq"]

    first = times.now() - 30 * DAY
    month = [{"ts": first + n * 43 * 60_000, "n": n} for n in range(999)]
    gateway = site.gateway(DEVICES + target.settings(free_port())).start("cannot connect")
    feed(gateway, [*month, {"ts": first + 60 * DAY, "n": 999}])  # the last is invalid
    assert hq()["pending"] == 1000
    gateway.stop()

    site.gateway(DEVICES + target.settings(relay.port, authorised=False))
    gateway.start("will keep trying").stop()
    assert (hq()["pending"], hq()["set_aside"], target.readings()) == (1000, 0, [])

    site.gateway(DEVICES + target.settings(relay.port))
    gateway.start().wait_until_delivered()
    gateway.kill()
    last = [{"ts": first + 30 * DAY - 1000 + n, "n": 1000 + n} for n in range(999)]
    feed(gateway, last[:500])
    if target.poison:
        feed(gateway, [{"ts": first + 1, **target.poison}], "banned")
    feed(gateway, last[500:])
    gateway.start().wait_until_delivered()

    stored = {each["values"]["n"]: each for each in gateway.records("--device", "probe")}
    wait_until(lambda: len(target.readings()) >= len(stored))
    assert numbers_at(target) == [each["n"] for each in month + last]
    for reading in target.readings():
        ours = stored[reading.values["n"]]
        theirs = times.format_time(reading.time), times.format_time(reading.ingested_at)
        assert (reading.device, *theirs) == ("probe", ours["time"], ours["ingested_at"])
    if target.poison:
        (aside,) = gateway.ask("set-aside")
        assert (aside["device"], aside["upstream"], hq()["set_aside"]) == ("banned", "hq", 1)
        assert gateway.ask("retry") == [{"upstream": "hq", "records": 1}]
        gateway.wait_until_delivered()
        assert gateway.ask("set-aside")[0]["refused_at"] > aside["refused_at"]


@pytest.mark.parametrize("reads", [True, False], ids=["never answers", "half-open"])
async def test_silence_is_noticed_in_90_s_and_loses_nothing(
    target, relay, rig_for, mock_clock, reads
):
    rig, forwarder = rig_for(target.settings(relay.port))
    async with rig.running(forwarder):
        rig.publish({"ts": rig.now - HOUR, "n": 0})
        await until(lambda: not pending(forwarder))
        relay.drop_answers, relay.drop_requests, before = True, not reads, relay.requested
        rig.publish(*({"ts": rig.now - 200 + n, "n": n} for n in range(1, 200)))
        await until(lambda: relay.requested > before)
        mock_clock.rate = 0
        mock_clock.jump(90)
        await until(lambda: rig.health["hq"].status.restarts)
        assert pending(forwarder) == 199
        mock_clock.rate, relay.drop_answers, relay.drop_requests = 1, False, False
        await until(lambda: not pending(forwarder))
    await until(lambda: len(target.readings()) >= 200)
    assert numbers_at(target) == list(range(200))


async def test_twenty_crashes_before_progress_is_saved_make_one_record(target, rig_for):
    settings = target.settings()
    for restart in range(20):
        rig, forwarder = rig_for(settings)
        if not restart:
            rig.publish({"ts": rig.now, "n": 1})
        assert pending(forwarder) == 1
        forwarder.account.keep_saving = lambda _: trio.sleep_forever()
        async with rig.running(forwarder):
            await until(lambda f=forwarder: not pending(f))
    await until(target.readings)
    assert numbers_at(target) == [1]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if server_of(kind).can_refuse_old])
async def test_live_data_flows_past_a_backlog_that_is_too_old(kind, tmp_path, rig_for):
    with server_of(kind)(tmp_path, refuses_old=True) as target:
        rig, forwarder = rig_for(target.settings())
        rig.publish(*({"ts": rig.now - 20 * DAY + n, "n": -1} for n in range(300)))
        rig.publish(*({"ts": rig.now - DAY + n, "n": n} for n in range(20)))
        async with rig.running(forwarder):
            await until(lambda: pending(forwarder) < 290)
            rig.publish({"ts": rig.now, "n": 20})
            while 321 not in forwarder.progress.done[1]:
                await trio.sleep(0.001)
            assert pending(forwarder) > 200
            await until(lambda: not pending(forwarder))
            await forwarder.account.save()
        assert numbers_at(target) == list(range(21))
        assert forwarder.account.outbox.count_set_aside() == 300


class Patient:
    """Lets virtual time run ahead only between attempts, and notes when each was made."""

    def __init__(self, upstream, clock):
        self.address, self.traits, self.attempts = upstream.address, upstream.traits, []
        self._upstream, self._clock = upstream, clock

    @asynccontextmanager
    async def connect(self, sender):
        self._clock.autojump_threshold, self._clock.rate = math.inf, 1
        self.attempts.append(trio.current_time())
        try:
            async with self._upstream.connect(sender) as link:
                yield link
        finally:
            self._clock.autojump_threshold, self._clock.rate = 0, 0


async def attempts_within(seconds, rig_for, settings, clock):
    rig, _ = rig_for(settings)
    upstream, rules = rig.gateway.config.upstreams["hq"]
    forwarder = rig.forwarder(patient := Patient(upstream, clock), rules)
    rig.publish(*({"ts": rig.now - 1000 + n, "n": n} for n in range(1000)))
    async with rig.running(forwarder):
        await trio.sleep(seconds)
    assert pending(forwarder) == 1000
    return patient.attempts, forwarder


async def test_a_server_that_accepts_and_drops_is_tried_ever_more_slowly(
    target, rig_for, mock_clock
):
    accepted = []

    def drop_all():
        with suppress(OSError):
            while True:
                accepted.append(listener.accept()[0].close())

    with socket.create_server(("127.0.0.1", free_port())) as listener:
        threading.Thread(target=drop_all, daemon=True).start()
        settings = target.settings(listener.getsockname()[1])
        attempts, _ = await attempts_within(600, rig_for, settings, mock_clock)
        listener.shutdown(socket.SHUT_RDWR)
    waits = [later - earlier for earlier, later in itertools.pairwise(attempts)]
    assert min(waits[7:]) >= 45
    # An HTTP client tries once more, as servers close idle connections.
    assert len(attempts) <= len(accepted) <= 2 * len(attempts)


async def test_a_budget_holds_when_the_records_change_their_kind(target, relay, rig_for):
    rig, forwarder = rig_for(target.settings(relay.port) + 'daily_budget = "100kB"\n')
    texts = (random.Random(n).randbytes(400).hex() for n in range(12))
    rig.publish(*({"ts": rig.now - DAY + n, "log": text} for n, text in enumerate(texts)))
    rig.publish(*({"ts": rig.now - HOUR + n, "n": n * n % 9973} for n in range(3000)))
    async with rig.running(forwarder):
        await until(
            lambda: not pending(forwarder) or forwarder.gate.verdict(0).rank != Rank.BACKLOG
        )
        rig.publish({"ts": rig.now, "n": 1})
        await until(lambda: 3013 in forwarder.progress.done[1])
    assert 5000 < relay.requested + relay.answered < forwarder.account.meter.total < 100_000


async def test_a_day_of_refused_credentials_stays_within_the_budget(
    target, relay, rig_for, mock_clock
):
    settings = target.settings(relay.port, authorised=False) + 'daily_budget = "40kB"\n'
    attempts, forwarder = await attempts_within(24 * 3600, rig_for, settings, mock_clock)
    assert 4 <= len(attempts) < 20  # without a budget there are over a hundred
    assert 0 < relay.requested + relay.answered < forwarder.account.meter.total < 40_000
