"""Each upstream: by a test record while the gateway runs, and otherwise by knocking."""

from collections.abc import Callable
from typing import Final, TypeVar, cast

import trio
from msgspec.structs import replace

from waystation import clock, control, proof
from waystation.config.gateway import GatewayConfig
from waystation.doctor.findings import Finding, link_fault
from waystation.doctor.patient import Patient
from waystation.errors import Cause, LinkError, UserError, leaves
from waystation.intake.batches import Tally
from waystation.store.progress import Confirmation
from waystation.supervisor import ActorStatus
from waystation.timekeeping.keeper import Keeper
from waystation.times import MINUTE, SECOND, format_duration
from waystation.transport import Inlet
from waystation.upstreams.gate import ONLY_FOR_EVENTS, USED_UP
from waystation.upstreams.interface import Knocking, Sender

T = TypeVar("T")

_LOOK_EVERY: Final = 0.1
_CLOCK_TOLERANCE: Final = 5 * MINUTE
_CHECK: Final = "upstream"


class Trial:
    """One test record, which goes to every upstream."""

    def __init__(self, patient: Patient, config: GatewayConfig, seconds: float) -> None:
        self._patient, self._config, self._seconds = patient, config, seconds
        self._test = proof.new_test()
        self._is_committed = False
        self._asking = trio.Lock()

    async def check(self, name: str) -> list[Finding]:
        subject, (upstream, _) = f"upstreams.{name}", self._config.upstreams[name]
        actor = self._patient.actor(subject)
        if subject in self._patient.outdated():
            message = "not tried, as the gateway does not run with these settings"
            return [Finding("fail", _CHECK, subject, message, "Run: waystation reload")]
        if not upstream.traits.takes_tests:
            if actor and actor.state in ("down", "crashed"):
                return [link_fault(_CHECK, subject, actor.detail, actor.cause)]
            why = "each message costs money" if upstream.traits.sketches else "it takes no tests"
            message = f"not tried, as {why}" + (f": {actor.detail}" if actor else "")
            fix = "Watch its delivered_at in: waystation status"
            return [Finding("warn", _CHECK, subject, message, fix)]
        if actor is None:
            # One that does not answer may still hold a connection, which ours must not displace.
            held = "the gateway does not answer" if self._patient.pid else "the gateway is stopped"
            return [await self._knock(name, held, may_dial=self._patient.pid is None)]
        return await self._follow(name, subject, actor)

    async def _follow(self, name: str, subject: str, before: ActorStatus) -> list[Finding]:
        await self._commit()
        deadline = trio.current_time() + self._seconds
        while True:
            live = await self._ask(
                lambda client: client.ask(control.AskStatus(), control.LiveStatus)
            )
            if (actor := live.actors.get(subject)) is None or name not in live.progress:
                raise UserError("A reload has taken it away.")
            for answer in live.progress[name].confirmations:
                if answer.test == self._test.payload.decode():
                    return _confirmed(subject, answer)
            if actor.state == "resting":
                has_budget = actor.detail not in (ONLY_FOR_EVENTS, USED_UP)
                return [await self._knock(name, f"it {actor.detail}", may_dial=has_budget)]
            # A link that had broken unnoticed may well work at the next attempt.
            forgiven = before.state == "up" and actor.cause is None
            is_late = trio.current_time() > deadline
            has_failed = actor.restarts > before.restarts + forgiven
            if actor.state in ("down", "crashed") and (is_late or has_failed):
                return [link_fault(_CHECK, subject, actor.detail, actor.cause)]
            if is_late:
                message = f"no answer to the test record in {self._seconds:g} s: {actor.detail}"
                fix = "Check the link and firewalls. If it is merely slow, give a longer --timeout."
                cause: Cause | None = None if actor.state == "up" else "unreachable"
                return [Finding("fail", _CHECK, subject, message.strip(": "), fix, cause)]
            await trio.sleep(_LOOK_EVERY)

    async def _commit(self) -> None:
        async with self._asking:
            if not self._is_committed:
                await self._ask(lambda client: client.ask(control.Import([self._test]), Tally))
                self._is_committed = True

    async def _ask(self, question: Callable[[control.Client], T]) -> T:
        def ask() -> T:
            with control.connect(self._config.store_path) as client:
                if client is None:
                    raise UserError("The gateway has stopped.")
                return question(client)

        return await trio.to_thread.run_sync(ask, abandon_on_cancel=True)

    async def _knock(self, name: str, held: str, *, may_dial: bool) -> Finding:
        config, subject = self._config, f"upstreams.{name}"
        upstream, rules = config.upstreams[name]
        unproven = f"delivery is not proven: {held}"
        fix = "Run doctor again when that has changed."
        if not may_dial or not isinstance(upstream, Knocking):
            return Finding("warn", _CHECK, subject, unproven, fix)
        ours = clock.current.get() or self._patient.clock()
        keeper = Keeper(ours, trio.lowlevel.checkpoint)
        sender = Sender(config.id, config.site, "", name, keeper, cast(Inlet, None))
        try:
            with trio.fail_after(self._seconds):
                await upstream.knock(sender)
        except* (LinkError, trio.TooSlowError) as errors:
            error = next(leaves(errors))
            said = str(error) or f"{upstream.address} does not answer"
            finding = link_fault(_CHECK, subject, said, getattr(error, "cause", "unreachable"))
            is_closed = rules.hours is not None and rules.hours.opens_in(ours.stamp().at)
            if is_closed and finding.cause in ("dns", "unreachable"):  # the modem may be off
                finding = replace(finding, verdict="warn", message=f"outside its windows, {said}")
        else:
            message = f"{upstream.address} lets us connect, but {unproven}"
            finding = Finding("warn", _CHECK, subject, message, fix)
        return finding


def _confirmed(subject: str, answer: Confirmation) -> list[Finding]:
    if answer.refusal is not None:
        return [link_fault(_CHECK, subject, f"the test record is refused: {answer.refusal}", None)]
    message = f"a test record was delivered and confirmed in {answer.after / SECOND:.2f} s"
    findings = [Finding("ok", _CHECK, subject, message, took_ms=answer.after)]
    if abs(lag := answer.clock_lag or 0) > _CLOCK_TOLERANCE:
        amount = format_duration(round(abs(lag) / MINUTE) * MINUTE)
        message = f"our clock is {amount} {'behind' if lag > 0 else 'ahead of'} its own"
        findings.append(link_fault("clock", subject, message, "clock"))
    return findings
