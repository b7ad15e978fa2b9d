"""Real data that goes nowhere, which a test record cannot show."""

import shlex
from collections.abc import Iterator
from typing import Final

from waystation.config.gateway import GatewayConfig
from waystation.doctor.findings import Finding, Verdict
from waystation.doctor.patient import Patient
from waystation.store import opening, problems
from waystation.store.outbox import Outbox, saved_progress

_SENDERS_SHOWN: Final = 10


def check_refusals(patient: Patient) -> Iterator[Finding]:
    if not isinstance(config := patient.config, GatewayConfig):
        return
    with opening.for_reading(config) as store:
        for name in config.upstream_names:
            live = patient.live and patient.live.progress.get(name)
            progress = live or saved_progress(store, name)
            outbox = Outbox(store, name, progress.mirrors)
            if first := next(outbox.set_aside(), None):
                has_taken = progress.delivered_at is not None
                amount = "some records" if has_taken else "every record"
                message = (
                    f"it has refused {amount} ({outbox.count_set_aside():,}): {first[1].reason}"
                )
                fix = f"Mend that, and run: waystation retry {shlex.quote(name)}"
                verdict: Verdict = "warn" if has_taken else "fail"
                yield Finding(verdict, "refusals", f"upstreams.{name}", message, fix)


def check_frames(patient: Patient) -> Iterator[Finding]:
    if not isinstance(config := patient.config, GatewayConfig):
        return
    with opening.for_reading(config) as store:
        found = sorted(problems.by_device(store), key=lambda each: -each.total)
    for device, count, problem in found[:_SENDERS_SHOWN]:
        subject = f"devices.{device.name}" if device else ""
        message = f"{count:,} of its frames could not be used. The latest: {problem}"
        fix = "If that is not noise, mend its profile, and run: waystation redecode"
        yield Finding("warn", "frames", subject, message, fix)
