"""Reading a modem's mailbox: days of it in virtual time, over the real intake, and on a pty."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

from tests.support.inline import NOW
from tests.support.modems import WiredModem
from tests.support.processes import waystation
from tests.support.serial_device import SerialDevice
from waystation import times
from waystation.errors import LinkError, UserError
from waystation.supervisor import Health, supervise
from waystation.transports.satellite import station
from waystation.transports.satellite.allowance import Allowance

HOUR, DAY = 3600, 86_400
CONFIG = """
[devices.hut]
profile = "json"
[sources.modem]
type = "iridium-modem"
port = "modem"
device = "hut"
"""


def level(number):
    return b'{"level": %d}' % number


class Rig(WiredModem):
    def __init__(self, gateway):
        super().__init__(gateway)
        self.health = Health("modem")

    def mail(self, *numbers):
        self.modem.queued.extend(map(level, numbers))
        self._say.send_nowait(self.modem.ring())

    def levels(self):
        return [values["level"] for values in self.gateway.values()]

    @asynccontextmanager
    async def running(self, settings=""):
        """A life of the daemon, which ends as abruptly as a crash."""
        self.gateway.restart(CONFIG + settings)
        run = partial(self.gateway.config.sources["modem"].run, self)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(supervise, run, self.health, 4)
            yield
            nursery.cancel_scope.cancel()

    async def live(self, seconds, settings=""):
        async with self.running(settings):
            await trio.sleep(seconds)


@pytest.fixture
def rig(gateway, monkeypatch, caplog):
    rig = Rig(gateway)
    monkeypatch.setattr(station, "open_line", rig.open_line)
    monkeypatch.setattr(times, "now", rig.now)
    yield rig
    assert not [record for record in caplog.get_records("call") if record.exc_info]


async def test_by_default_only_a_ring_costs_money(rig, autojump_clock):
    rig.modem.outgoing = b"left by another program"
    async with rig.running():
        await trio.sleep(2 * DAY)
        assert rig.modem.sessions == 0
        rig.mail(1, 1, 2)
        await trio.sleep(1)
        assert sorted(rig.levels()) == [1, 1, 2]
        await trio.sleep(DAY)
    assert (rig.modem.sessions, rig.modem.incoming, list(rig.modem.delivered)) == (3, b"", [])
    for record in rig.gateway.records():
        assert (record["device"], record["time_source"]) == ("hut", "network")
        assert record["deliveries"][0]["satellite_delivered_at"].startswith("2026-07-04T13:46:")


async def test_timed_checks_keep_their_pace_across_restarts(rig, autojump_clock):
    for _ in range(13):
        await rig.live(HOUR, 'check_interval = "6h"\nring_alerts = false\n')
        rig.mail()
    assert (rig.modem.sessions, rig.gateway.records()) == (3, [])


async def test_register_pays_for_one_session_only(rig, autojump_clock):
    for _ in range(3):
        await rig.live(HOUR, "register = true\n")
    assert rig.modem.sessions == 1


async def test_the_daily_bound_holds_across_restarts_and_the_rest_follows_next_day(
    rig, autojump_clock
):
    rig.mail(*range(5))
    for _ in range(4):
        await rig.live(5 * HOUR, "max_sessions_per_day = 3\n")
    assert (rig.modem.sessions, sorted(rig.levels())) == (3, [0, 1, 2])
    assert "max_sessions_per_day" in rig.health.status.detail
    rig.modem.power_up()
    await rig.live(6 * HOUR, "max_sessions_per_day = 3\n")
    assert (rig.modem.sessions, len(rig.levels())) == (5, 5)


def test_a_clock_set_back_neither_frees_sessions_nor_holds_them_for_ever():
    allowance, earlier = Allowance(1), NOW - 400 * times.DAY
    allowance.spend(NOW)
    assert allowance.is_spent(earlier) and allowance.is_spent(earlier + times.DAY)
    assert not allowance.is_spent(earlier + times.DAY + times.HOUR)


async def test_no_sky_is_retried_ever_more_slowly_and_uses_no_allowance(rig, autojump_clock):
    rig.modem.failures.extend([32] * 6)
    async with rig.running("max_sessions_per_day = 1\n"):
        rig.mail(1)
        await trio.sleep(71)
        assert rig.modem.sessions == 5
        assert "no network service" in rig.health.status.detail
        await trio.sleep(601)
    assert (rig.modem.sessions, rig.levels()) == (7, [1])


async def test_a_fault_for_the_operator_is_shown_and_tried_hourly(rig, autojump_clock):
    rig.modem.failures.extend([15] * 9)
    rig.mail(1)
    await rig.live(2.5 * HOUR)
    assert (rig.modem.sessions, rig.health.status.state) == (3, "down")
    assert "subscription" in rig.health.status.detail


async def test_no_session_is_tried_before_the_modem_has_network_time(rig, autojump_clock):
    blind = b"\r\n-MSSTM: no network service\r\n\r\nOK\r\n"
    rig.tamper = lambda data: blind if data == b"AT-MSSTM\r" else rig.modem.feed(data)
    await rig.live(HOUR, 'check_interval = "1m"\n')
    assert rig.modem.sessions == 0


async def test_network_time_of_another_epoch_is_not_believed(rig, autojump_clock):
    early = b"\r\n-MSSTM: 00000001\r\n\r\nOK\r\n"
    rig.tamper = lambda data: early if data == b"AT-MSSTM\r" else rig.modem.feed(data)
    rig.mail(1)
    await rig.live(1)
    assert [record["time_source"] for record in rig.gateway.records()] == ["gateway"]


async def test_a_message_stays_in_the_modem_until_it_is_on_disk(rig, autojump_clock):
    rig.disk_works = False
    rig.mail(1, 2)
    await rig.live(HOUR, 'check_interval = "1m"\n')
    assert (rig.modem.sessions, rig.modem.incoming) == (1, level(1))
    rig.disk_works = True
    await rig.live(1)
    assert sorted(rig.levels()) == [1, 2]
    assert [r["flags"] for r in rig.gateway.records() if r["values"]["level"] == 1] == [["queued"]]


async def test_a_message_stored_but_not_cleared_is_not_doubled_whatever_the_clock(
    rig, autojump_clock
):
    rig.tamper = lambda data: b"" if data == b"AT+SBDD2\r" else rig.modem.feed(data)
    rig.mail(1)
    await rig.live(1)
    assert (rig.levels(), rig.modem.incoming) == ([1], level(1))
    rig.tamper, rig.clock_offset = rig.modem.feed, 400 * times.DAY
    await rig.live(1)
    assert (rig.levels(), rig.modem.incoming) == ([1], b"")


@pytest.mark.parametrize(("bad_reads", "levels"), [(4, [1]), (5, [])])
async def test_a_garbled_message_is_read_again_and_at_last_kept_as_it_is(
    rig, autojump_clock, bad_reads, levels
):
    reads = iter(range(99))

    def garble(data):
        said = rig.modem.feed(data)
        is_bad = data == b"AT+SBDRB\r" and next(reads) < bad_reads
        return said.replace(b"1", b"7") if is_bad else said

    rig.tamper = garble
    rig.mail(1)
    await rig.live(1)
    assert (rig.levels(), len(rig.gateway.problems())) == (levels, 1 - len(levels))


@pytest.mark.parametrize("step", range(24))
@pytest.mark.parametrize("fault", ["brown-out", "lost reply", "unplugged"])
async def test_a_fault_at_any_step_loses_nothing_silently_and_doubles_nothing(
    rig, autojump_clock, fault, step
):
    steps = iter(range(10**6))

    def strike(data):
        if next(steps) != step:
            return rig.modem.feed(data)
        if fault == "brown-out":
            rig.modem.power_up()
            return rig.modem.feed(data)
        rig.modem.feed(data)
        if fault == "unplugged":
            raise LinkError("it went away")
        return b""

    rig.tamper = strike
    rig.mail(1, 2)
    await rig.live(HOUR, 'check_interval = "1d"\n')
    lost = rig.gateway.problems()
    assert sorted(rig.levels()) == [1, 2] or (fault == "brown-out" and len(rig.levels()) == 1)
    assert len(rig.levels()) + len(lost) == 2
    assert rig.modem.sessions <= 3
    assert rig.health.status.state == "up"


def test_a_mailbox_that_would_never_be_read_is_refused(gateway):
    with pytest.raises(UserError, match="ring_alerts: is off"):
        gateway.restart(CONFIG + "ring_alerts = false\n")


def test_the_daemon_reads_a_modem_that_comes_and_goes_on_a_real_port(site):
    daemon = site.gateway(CONFIG).start(until="not plugged in")
    for visit in (1, 2):
        options = "--device", "hut", "--interval", 0, "--first", NOW // 1000 + 100 * visit
        done = waystation("simulate", "-c", daemon.config, "modem", *options)
        assert done.returncode == 0, done.stderr
        assert len(daemon.records()) == 3 * visit
    with SerialDevice(site.folder / "modem"):
        assert waystation("simulate", "-c", daemon.config, "modem", *options).returncode != 0
    daemon.stop()
