"""The `iridium` upstream: days of it in virtual time."""

import random
from contextlib import asynccontextmanager
from functools import partial
from itertools import pairwise

import pytest
import trio
from msgspec.structs import replace

from tests.support.forwarding import Rig, Wire, pending
from tests.support.inline import NOW, message
from tests.support.modems import WiredModem
from waystation import clock, times
from waystation.errors import UserError
from waystation.supervisor import Health, supervise
from waystation.transports.satellite import station
from waystation.wire import sketches
from waystation.wire.sealing import Seal

HOUR, DAY = 3600, 86_400
KEY = "k" * 32
UPSTREAM = '[upstreams.sky]\ntype = "iridium"\nport = "modem"\nkey_file = "sky.key"\n'
ALONE = UPSTREAM + "no_ip_link = true\n"
FENCE = '[devices.fence]\nprofile = "fence.toml"\n'
FENCE_LAYOUT = """
[messages.alarm]
type = "event"
length = 1
fields.zone = { at = 0, type = "uint8" }
[messages.report]
type = "event"
length = 2
fields.zone = { at = 0, type = "uint8" }
""" + "".join(
    f'fields.{random.Random(n).randbytes(40).hex()} = {{ at = 1, type = "uint8" }}\n'
    for n in range(9)
)
MAILBOX = """
[devices.hut]
profile = "json"
[sources.modem]
type = "iridium-modem"
port = "./modem"
device = "hut"
"""


class Field(Rig):
    """A gateway's forwarder and modem source over one simulated modem."""

    def __init__(self, gateway, monkeypatch):
        super().__init__(gateway, monkeypatch, NOW)
        self.line = WiredModem(gateway)
        self.modem, self.line.tamper = self.line.modem, self._feed
        self.sessions, self.messages = [], []  # their times; each a time and its records
        monkeypatch.setattr(station, "open_line", self.line.open_line)
        monkeypatch.setattr(times, "now", self.line.now)

    def _feed(self, data):
        said = self.modem.feed(data)
        if data.startswith(b"AT+SBDIX"):
            self.sessions.append(trio.current_time())
        while self.modem.delivered:
            body = Seal("ridge-1", KEY).open(self.modem.delivered.popleft())
            self.messages.append((trio.current_time(), sketches.decode(body, "sky", NOW).records))
        return said

    @asynccontextmanager
    async def living(self, settings, head=ALONE, primary=None):
        """A life of the daemon, which ends as abruptly as a crash."""
        self.gateway.restart(FENCE + head + settings)
        config = self.gateway.config
        self._upstream, rules = config.upstreams["sky"]
        self.address, self.traits = self._upstream.address, self._upstream.traits
        self.sky = self.forwarder(self, rules, "sky")
        others = [self.forwarder(primary)] if primary else []
        self.sky.gate.primary = others[0] if others else None
        async with self.running(self.sky, *others), trio.open_nursery() as nursery:
            if source := config.sources.get("modem"):
                nursery.start_soon(supervise, partial(source.run, self.line), Health("modem"), 4)
            yield
            nursery.cancel_scope.cancel()

    def connect(self, sender):
        return self._upstream.connect(replace(sender, inlet=self.line))

    def fix(self, device="collar", age=0, **more):
        place = {"lat": -24 + random.random() / 10, "lon": 31 + random.random() / 10}
        self.publish({"ts": self.now - age} | place | more, device=device)

    def alarm(self, zone=1):
        self.take(message(bytes([zone]), "fence"))

    def sent(self, kind="position"):
        return [each for _, records in self.messages for each in records if each.type == kind]


@pytest.fixture
async def field(gateway, monkeypatch, tmp_path):
    (tmp_path / "sky.key").write_text(KEY)
    (tmp_path / "fence.toml").write_text(FENCE_LAYOUT)
    random.seed(1)
    return Field(gateway, monkeypatch)


def most_in_a_day(moments):
    return max(sum(start <= each < start + DAY for each in moments) for start in moments)


async def test_nothing_is_sent_while_ip_works_nor_before_after(field, autojump_clock, site):
    hq = Wire()
    settings = 'standby_for = "hq"\nafter = "1h"\nmax_messages_per_day = 100\n'
    async with field.living(settings, site.upstream() + UPSTREAM, hq):
        field.fix()
        await trio.sleep(3 * HOUR)
        hq.is_up = False
        field.fix()
        await trio.sleep(HOUR - 10)
        assert not field.sessions
        await trio.sleep(200)
        assert [each.key_time for each in field.sent()] == [NOW + 3 * HOUR * 1000]
        await trio.sleep(3 * HOUR)
        hq.is_up = True
        await trio.sleep(200)
        field.fix()
        await trio.sleep(3 * HOUR)
    assert (len(field.sessions), len(hq.arrived)) == (1, 3)


async def test_the_budget_is_spread_and_an_event_still_goes_at_once(field, autojump_clock):
    async with field.living("max_messages_per_day = 8\n"):
        for hour in range(48):
            for number in range(10):
                field.fix(f"collar-{number}")
            await trio.sleep(HOUR / 2)
            if hour in (22, 23):
                field.alarm(hour)
                await trio.sleep(1)
                assert field.sent("event")[-1].values == {"zone": hour}
            await trio.sleep(HOUR / 2)
    assert most_in_a_day(field.sessions) == 8
    assert max(later - earlier for earlier, later in pairwise(field.sessions)) < 13 * HOUR
    for at, records in field.messages[1:]:
        fresh = [each for each in records if NOW + at * 1000 - each.time < 1.01 * HOUR * 1000]
        assert len(fresh) >= 10 and (len(records) >= 30 or records[-1].type == "event")
    assert len({(each.key_time, *each.values.values()) for each in field.sent()}) == len(
        field.sent()
    )


async def test_a_flood_of_events_is_spread_over_the_day_too(field, autojump_clock):
    async with field.living("max_messages_per_day = 12\n"):
        for number in range(144):
            field.alarm(number)
            await trio.sleep(600)
    assert len(field.sessions) == 12 and field.sessions[-1] > 20 * HOUR


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("max_messages_per_day = 3\n", 3),
        ("max_messages_per_day = 99\nmax_credits_per_day = 30\n", 4),
        ("max_messages_per_day = 99\nmax_credits_per_day = 1800\ncredit_bytes = 1\n", 5),
    ],
)
async def test_budgets_hold_across_crashes(field, autojump_clock, settings, count):
    for number in range(400):
        field.fix(age=number * 60_001)
    for _ in range(12):
        async with field.living(settings + 'types = ["position"]\n'):
            await trio.sleep(2 * HOUR - 1)
    assert len(field.sessions) == count
    assert len({each.key_time for each in field.sent()}) == len(field.sent())


async def test_a_clock_that_nothing_vouches_for_frees_no_budget(field, autojump_clock, monkeypatch):
    for number in range(200):
        field.fix(age=number * 60_001)
    async with field.living("max_messages_per_day = 1\n"):
        await trio.sleep(HOUR)

    def wrong():
        return field.line.now() + 30 * times.DAY, round(trio.current_time() * 1000)

    monkeypatch.setattr(clock, "_read_clocks", wrong)
    field.clock = clock.Clock(trust_system=False)
    async with field.living("max_messages_per_day = 1\n"):
        await trio.sleep(DAY - HOUR)
        assert len(field.sessions) == 1
        await trio.sleep(3 * HOUR)
    assert len(field.sessions) == 2


async def test_a_raised_budget_sets_the_pace_at_once(field, autojump_clock):
    for number in range(200):
        field.fix(age=number * 60_001)
    for budget in (1, 100):
        async with field.living(f"max_messages_per_day = {budget}\n"):
            await trio.sleep(1300)
    assert len(field.sessions) == 3


async def test_sessions_of_unknown_outcome_are_spent_and_those_without_sky_are_not(
    field, autojump_clock
):
    field.modem.failures.extend([32] * 6 + [18] * 9)
    field.fix()
    async with field.living('max_messages_per_day = 3\ntypes = ["position"]\n'):
        await trio.sleep(DAY - 1)
        assert field.health["sky"].status.state != "crashed"
    pauses = [later - earlier for earlier, later in pairwise(field.sessions)]
    assert max(pauses[:2]) <= 5 and max(pauses[2:4]) <= 30 and min(pauses[4:]) >= 300
    assert (len(field.sessions), field.sent()) == (6 + 3, [])


async def test_a_dropped_session_is_tried_again_soon(field, autojump_clock):
    field.modem.failures.append(18)
    field.fix()
    async with field.living("max_messages_per_day = 8\n"):
        await trio.sleep(6)
    assert (len(field.sessions), len(field.sent()), field.modem.outgoing) == (2, 1, b"")


async def test_no_message_is_spent_on_a_revision_or_on_what_can_never_fit(field, autojump_clock):
    async with field.living("max_messages_per_day = 100\n"):
        body = {"ts": NOW, "lat": -24.0, "lon": 31.0}
        field.publish(body)
        await trio.sleep(HOUR)
        field.publish(body | {"alt": 300}, body | {"lat": 1.0}, {"ts": NOW, "level": 3})
        field.take(message(b"\1\2", "fence"))
        await trio.sleep(HOUR)
        assert (len(field.sessions), pending(field.sky)) == (1, 0)
        ((_, refusal),) = field.sky.account.outbox.set_aside()
        assert "too large" in refusal.reason
        await field.sky.replay((NOW, NOW + 1))
        await trio.sleep(HOUR)
    assert len(field.sent()) == 2


async def test_mail_that_a_session_brings_down_is_kept_without_a_source(field, autojump_clock):
    field.modem.queued.extend([b"first", b"second"])
    field.line.disk_works = False
    field.fix()
    async with field.living("max_messages_per_day = 100\n"):
        await trio.sleep(2 * HOUR)
    assert (len(field.sessions), field.modem.incoming) == (1, b"first")
    field.line.disk_works = True
    async with field.living("max_messages_per_day = 100\n"):
        await trio.sleep(DAY)
    kept = [event.arrival.payload for event in field.gateway.store.events.newest_first(True)]
    assert (kept, len(field.sessions)) == ([b"second", b"first"], 2)


async def test_one_modem_serves_a_source_and_the_upstream(field, autojump_clock):
    async with field.living("max_messages_per_day = 100\n" + MAILBOX):
        field.modem.queued.extend([b'{"level": 1}', b'{"level": 2}'])
        field.fix()
        await trio.sleep(HOUR)
    levels = sorted(values["level"] for values in field.gateway.values() if "level" in values)
    assert (levels, len(field.sent()), len(field.sessions)) == ([1, 2], 1, 2)


@pytest.mark.parametrize("source", ["", MAILBOX], ids=["alone", "shared"])
@pytest.mark.parametrize("step", range(9, 32, 2))
@pytest.mark.parametrize("fault", ["brown-out", "lost reply"])
async def test_a_fault_at_any_step_loses_no_position(field, autojump_clock, source, step, fault):
    steps, feed = iter(range(10**6)), field.line.tamper

    def strike(data):
        is_due = next(steps) == step
        if is_due and fault == "brown-out":
            field.modem.power_up()
        said = feed(data)
        return b"" if is_due and fault == "lost reply" else said

    field.line.tamper = strike
    field.fix()
    async with field.living("max_messages_per_day = 8\n" + source):
        await trio.sleep(HOUR)
        assert pending(field.sky) == 0
    assert 1 <= len(field.sent()) <= len(field.sessions) <= 2


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (UPSTREAM + "max_messages_per_day = 5", "standby_for: is missing.*no_ip_link"),
        (ALONE, "max_messages_per_day: is missing"),
        (ALONE.replace("key_file", "#") + "max_messages_per_day = 5", "key_file.*allow_plaintext"),
        (ALONE + "max_messages_per_day = 5\nmax_credits_per_day = 6", "at least 7"),
        (ALONE + 'daily_budget = "1MB"', "Use max_messages_per_day"),
        (ALONE + "max_messages_per_day = 5\nbaud = 9600" + MAILBOX, "differs from.*sources.modem"),
    ],
)
async def test_nothing_costly_or_exposed_is_a_default(field, autojump_clock, settings, fault):
    with pytest.raises(UserError, match=fault):
        field.gateway.restart(settings)
