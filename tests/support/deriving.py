"""Checking that derived results depend on the final data alone."""

import random
from contextlib import suppress

from msgspec.structs import replace

from tests.support.inline import NOW, message
from waystation import control, curating
from waystation.clock import ClockSpan, Stamp
from waystation.config.gateway import HEARTBEAT_SOURCE
from waystation.derive import engine, refolding
from waystation.derive.engine import Engine
from waystation.derive.forms import Alarm
from waystation.derive.plan import Plan
from waystation.intake.batches import Batch
from waystation.store import dirty, queries
from waystation.store.results import Results
from waystation.timekeeping.correcting import Curation
from waystation.timekeeping.jobs import take_step
from waystation.times import EARLIEST, HOUR, LATEST, MINUTE
from waystation.transport import Arrival


def shrink_steps(monkeypatch):
    """So that a few hundred records cross every boundary."""
    monkeypatch.setattr(refolding, "CHECKPOINT_EVERY", 5)
    monkeypatch.setattr(refolding, "CHECKPOINTS_PER_STEP", 3)
    monkeypatch.setattr(engine, "STEP_SECONDS", 0)
    monkeypatch.setattr(dirty, "_RUN_RECORDS", 20)
    monkeypatch.setattr(queries, "ROWS_SEARCHED_AT_ONCE", 40)


def note_liveness(gateway, at, state, device="probe"):
    change = Arrival("mqtt", f"name:{device}", state.encode())
    stamp = Stamp(at, ClockSpan("boot", 0, "system"))
    gateway.pipeline.commit([Batch(HEARTBEAT_SOURCE, stamp, [change])])


def curate(holder, shift, start=EARLIEST, end=LATEST, device="probe"):
    """Returns the curation's number. The records follow at `correct` or `derive`."""
    (found,) = holder.store.devices.with_name(device)
    curation = Curation(found.id, start, end, shift, "a test", "a tester", NOW)
    return curating.carry_out(holder.store, control.Curate(curation))


def essence(holder):
    """Its results without what depends on how the data came."""

    def timeless(form):
        return replace(form, backfill=True, announced_at=None) if isinstance(form, Alarm) else form

    return [each._replace(revision=0, form=timeless(each.form)) for each in holder.results()]


def afresh(holder, now=NOW):
    """What the same records give with no result, checkpoint or mark left over. It spoils them."""
    with holder.store.transaction():
        for table in ("lanes", "dirty", "checkpoints", "records WHERE type > 4"):
            holder.store.connection.execute(f"DELETE FROM {table}")
    holder.derive(now)
    return essence(holder)


class _CrashError(Exception):
    pass


def deliver_unruly(gateway, readings, seed, monkeypatch, liveness=()):
    """In any order, twice, late, with curations and crashes.

    Each of `readings` is a device and a body, and of `liveness` a device and a time and a state.
    """
    chance, plan = random.Random(seed), gateway.config.plan
    waiting = [*readings, *chance.sample(readings, len(readings) // 5), *liveness]
    reach = chance.choice([3, 40, len(waiting)])
    order = sorted(range(len(waiting)), key=lambda n: n + chance.random() * reach)
    waiting, steps, curations = [waiting[n] for n in order], None, []
    while waiting:
        for _ in range(min(chance.choice([1, 1, 4, 30]), len(waiting))):
            device, body = waiting.pop(0)
            if isinstance(body, dict):
                gateway.take(message(body, device))
            else:
                note_liveness(gateway, *body, device)
        if steps is None or chance.random() < 0.1:
            gateway.restart()
            steps = Engine(gateway.store, Plan())
            steps.adopt(plan, NOW)
        name, body = chance.choice(readings)
        if chance.random() < 0.1 and gateway.store.devices.with_name(name):
            shift, length = (
                chance.choice([-HOUR, 7 * MINUTE, 999 * HOUR]),
                chance.choice([MINUTE, HOUR]),
            )
            curations.append(curate(gateway, shift, body["ts"], body["ts"] + length, name))
        if curations and chance.random() < 0.05:
            curating.carry_out(gateway.store, control.Undo(curations.pop(0), NOW))
        for _ in range(chance.choice([0, 1, 3, 20])):
            take_step(gateway.store, gateway.config.time_rules)
            step = chance.choice([steps.collect, steps.work, steps.work])
            with monkeypatch.context() as patch, suppress(_CrashError):
                if chance.random() < 0.1:
                    patch.setattr(Results, "flush", _crash)
                    patch.setattr(dirty.DirtyWindows, "wake", _crash)
                step(chance.choice(plan.lanes), NOW)
    gateway.derive()


def _crash(*_):
    raise _CrashError
