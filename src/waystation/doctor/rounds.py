"""Running all checks side by side, each under a time-out."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Final, TypeAlias

import trio
from msgspec import Struct

from waystation import clock
from waystation.config.gateway import GatewayConfig
from waystation.doctor import basics, disk, leftovers, permissions, ports, sources
from waystation.doctor.delivery import Trial
from waystation.doctor.findings import Finding
from waystation.doctor.patient import Patient, ask_daemon
from waystation.errors import UserError, describe

Check: TypeAlias = Callable[[], Awaitable[list[Finding]]]

_GRACE: Final = 5.0  # so that a check's own time-out, which can say more, comes first
_LOOKS: Final = (
    ("config", basics.check_config),
    ("daemon", basics.check_daemon),
    ("store", disk.check_disk),
    ("permissions", permissions.check_permissions),
    ("port", ports.check_serial_ports),
    ("port", ports.check_listeners),
    ("source", sources.check_sources),
    ("frames", leftovers.check_frames),
    ("refusals", leftovers.check_refusals),
)


class Options(Struct, frozen=True):
    seconds: float = 15.0
    is_passive: bool = False  # it sends nothing to any broker or upstream
    remote_brokers: bool = False


async def examine(
    patient: Patient, options: Options, report: Callable[[list[str]], None] = lambda _: None
) -> list[Finding]:
    """`report` hears which checks are still under way."""
    clock.current.set(patient.clock())  # by which certificates are judged
    checks, limit = list(_checks(patient, options)), options.seconds + _GRACE
    results: dict[int, list[Finding]] = {}

    async def run(number: int, name: str, subject: str, check: Check) -> None:
        results[number] = await _guarded(name, subject, check, limit)
        report([each[1] or each[0] for n, each in enumerate(checks) if n not in results])

    async with trio.open_nursery() as nursery:
        for number, each in enumerate(checks):
            nursery.start_soon(run, number, *each)
    # Last, as a receiver that the test record has reached may only now have vouched for it.
    of_clock = await _guarded("clock", "", partial(_in_thread, _check_clock_anew, patient), limit)
    return [finding for number in sorted(results) for finding in results[number]] + of_clock


def _check_clock_anew(patient: Patient) -> Iterable[Finding]:
    if patient.config and patient.live and not patient.live.stamp.span.trusted:
        ask_daemon(patient, patient.config)
    return basics.check_clock(patient)


async def _guarded(name: str, subject: str, check: Check, seconds: float) -> list[Finding]:
    try:
        with trio.move_on_after(seconds):
            return await check()
    except (UserError, OSError) as error:
        is_denied = isinstance(error, PermissionError)
        fix = "Run doctor with sudo." if is_denied else "Mend that, and run doctor again."
        return [Finding("fail", name, subject, f"cannot be checked: {describe(error)}", fix)]
    fix = "Check the link and the disk. If they are merely slow, give a longer --timeout."
    return [Finding("fail", name, subject, f"no result in {seconds:g} s", fix)]


def _checks(patient: Patient, options: Options) -> Iterator[tuple[str, str, Check]]:
    yield from ((name, "", partial(_in_thread, look, patient)) for name, look in _LOOKS)
    if not isinstance(config := patient.config, GatewayConfig):
        return
    brokers = set()
    for name, source in config.sources.items():
        subject = f"sources.{name}"
        if config.source_types[name] == "ble":
            from waystation.doctor.bluetooth import check_adapter

            yield (
                "radio",
                subject,
                partial(check_adapter, subject, getattr(source, "adapter", None)),
            )
        broker = getattr(source, "broker", None)
        if (
            broker
            and not options.is_passive
            and (str(broker.endpoint), broker.username) not in brokers
        ):
            from waystation.doctor.brokers import check_queue

            brokers.add((str(broker.endpoint), broker.username))
            yield (
                "queue",
                subject,
                partial(check_queue, subject, broker, may_spend=options.remote_brokers),
            )
    trial = Trial(patient, config, options.seconds)
    for name in () if options.is_passive else config.upstreams:
        yield "upstream", f"upstreams.{name}", partial(trial.check, name)


async def _in_thread(
    look: Callable[[Patient], Iterable[Finding]], patient: Patient
) -> list[Finding]:
    return await trio.to_thread.run_sync(lambda: list(look(patient)), abandon_on_cancel=True)
