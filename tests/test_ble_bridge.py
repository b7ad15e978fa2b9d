"""asyncio jobs under trio."""

import asyncio

import pytest
import trio

from waystation.transports import asyncio_bridge as bridge


async def test_jobs_share_one_loop_and_pass_on_their_errors():
    async def job(divisor):
        return asyncio.get_running_loop(), 1 / divisor

    assert await bridge.run(job, 1) == await bridge.run(job, 1)
    with pytest.raises(ZeroDivisionError):
        await bridge.run(job, 0)


@pytest.mark.parametrize("is_stuck", [False, True])
async def test_a_cancelled_job_may_clean_up_but_not_for_ever(is_stuck):
    steps, ended = [], trio.Event()
    report_end = bridge.on_trio(ended.set)

    async def job(cancel):
        try:
            cancel()
            await asyncio.Event().wait()
        finally:
            try:
                await (asyncio.Event().wait() if is_stuck else asyncio.sleep(0))
                steps.append("cleaned up")
            finally:
                report_end()

    with trio.CancelScope() as scope:
        await bridge.run(job, bridge.on_trio(scope.cancel))
    await ended.wait()
    assert scope.cancelled_caught
    assert steps == ([] if is_stuck else ["cleaned up"])


async def test_a_mailbox_keeps_order_and_counts_what_it_drops(nursery):
    mailbox, taken = bridge.Mailbox(100), []

    async def fill():
        for number in range(20_000):
            mailbox.put(number)
            if number % 150 == 0:
                await asyncio.sleep(0)
        mailbox.close()

    nursery.start_soon(bridge.run, fill)
    while items := await mailbox.take(1000):
        assert len(items) <= 100
        taken += items
    assert taken == sorted(set(taken))
    assert len(taken) + mailbox.take_dropped() == 20_000
    assert mailbox.take_dropped() == 0
