"""The supervisor and the intake, in the test's own event loop."""

import itertools
import logging

import pytest
import trio

from tests.support.forwarding import InlineWorker
from tests.support.inline import message
from waystation.errors import LinkError, RefusedError
from waystation.supervisor import Health, supervise


async def delays_between_attempts(error, seconds, worked=False):
    attempts = []

    async def actor(health):
        attempts.append(trio.current_time())
        health.up("connected")
        if worked:
            health.worked()
        raise error

    with trio.move_on_after(seconds):
        await supervise(actor, Health("actor"), longest_delay=8)
    return [later - earlier for earlier, later in itertools.pairwise(attempts)]


@pytest.mark.parametrize(
    ("error", "longest"), [(LinkError("no"), 8), (RefusedError("no"), 120), (KeyError(), 60)]
)
async def test_an_actor_that_only_connects_is_retried_ever_more_slowly(
    autojump_clock, error, longest
):
    delays = await delays_between_attempts(error, 1000)
    assert len(delays) > 10
    for number, delay in enumerate(delays):
        assert 0.749 <= delay / min(0.5 * 2**number, longest) <= 1.001


async def test_real_work_resets_the_back_off(autojump_clock):
    assert max(await delays_between_attempts(LinkError("no"), 20, worked=True)) <= 0.501


async def test_an_outage_costs_one_log_line_and_only_a_crash_has_a_traceback(
    autojump_clock, caplog
):
    async def fail(error, health):
        async with trio.open_nursery():
            raise error

    with caplog.at_level(logging.INFO), trio.move_on_after(3600):
        async with trio.open_nursery() as nursery:
            for error in (LinkError("unplugged"), KeyError("bug")):
                actor = lambda health, error=error: fail(error, health)  # noqa: E731
                nursery.start_soon(supervise, actor, Health(type(error).__name__), 4)
    lines = sorted((line.getMessage()[:9], bool(line.exc_info)) for line in caplog.records)
    assert lines == [("KeyError:", True), ("LinkError", False)]


@pytest.fixture
async def intake(gateway, nursery):
    intake = gateway.intake(InlineWorker())
    nursery.start_soon(intake.run, Health("intake"))
    return intake


async def test_steady_traffic_shares_commits_and_an_idle_intake_makes_none(
    autojump_clock, gateway, intake
):
    for number in range(1000):
        receipt = await intake.inlet("sensors").submit([message({"n": number})])
        await trio.sleep(0.01)
    await receipt.committed()
    await trio.sleep(3600)
    assert len(gateway.values()) == 1000
    assert 35 <= intake._worker.jobs <= 43


async def test_a_lone_or_hurried_arrival_does_not_wait(autojump_clock, intake):
    for hurry in (False, True, True):
        await (await intake.inlet("sensors").submit([message({"a": 1})], hurry=hurry)).committed()
    assert trio.current_time() == 0


async def test_a_stalled_store_holds_sources_back(autojump_clock, gateway):
    intake, submitted = gateway.intake(InlineWorker()), 0
    with trio.move_on_after(60):
        while submitted < 1000:
            await intake.inlet("sensors").submit([message({"a": 1})])
            submitted += 1
    assert submitted == 8
