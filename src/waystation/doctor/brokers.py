"""How many messages a broker keeps for a client that is away, found out by being one."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Final

import trio
from msgspec.structs import replace

from waystation import dialling
from waystation.doctor.findings import Finding, link_fault
from waystation.errors import Cause, LinkError, RefusedError, leaves
from waystation.transports.mqtt import packets
from waystation.transports.mqtt.broker import Broker
from waystation.transports.mqtt.link import BrokerLink, with_best_version
from waystation.upstreams import publishing
from waystation.upstreams.publishing.client import Message

ENOUGH: Final = 5000  # messages: more than any broker's default
_QUIET: Final = 0.1
_TIDYING_TIMEOUT: Final = 5.0
_ENLARGE: Final = (
    "In mosquitto.conf set max_queued_messages 1000000 and persistence true, and restart it."
)


class _NotAllowedError(Exception):
    pass


async def check_queue(subject: str, broker: Broker, *, may_spend: bool) -> list[Finding]:
    where = f"the broker at {broker.endpoint}"
    if not (may_spend or broker.endpoint.is_loopback):
        message = f"the queue of {where} was not measured, as the link may be metered"
        fix = "To measure it with about 1 MB, run: waystation doctor --remote-brokers"
        return [Finding("warn", "queue", subject, message, fix)]
    probe = _Probe(broker)
    try:
        await with_best_version(broker, probe.run)
    except* LinkError as errors:
        error = next(leaves(errors))
        login: Cause | None = "credentials" if isinstance(error, RefusedError) else None
        finding = link_fault("queue", subject, str(error), getattr(error, "cause", None) or login)
    except* _NotAllowedError:
        message = f"{where} does not let us measure its queue"
        finding = Finding("warn", "queue", subject, message, f"Make sure by hand. {_ENLARGE}")
    else:
        if probe.kept >= ENOUGH:
            message = f"{where} keeps at least {ENOUGH:,} messages while the gateway is down"
            return [Finding("ok", "queue", subject, message)]
        message = f"{where} keeps only {probe.kept:,} messages while the gateway is down"
        finding = Finding("fail", "queue", subject, f"{message}, and drops the rest", _ENLARGE)
    return [finding]


class _Probe:
    def __init__(self, broker: Broker) -> None:
        self.kept = 0
        # Always the same, so that a run clears up after one that was killed.
        self._absentee = replace(broker, client_id=f"{broker.client_id}-doctor")
        # No wildcard matches a leading $, so no subscriber or bridge gets these messages.
        self._topic = f"$waystation/{secrets.token_hex(4)}"

    async def run(self, version_5: bool) -> None:
        session = partial(self._session, version_5)
        async with session(persistent=False):
            pass
        sender = replace(self._absentee, protocol="5" if version_5 else "3.1.1")
        try:
            async with publishing.connect(publishing.as_visitor(sender), None, 60) as publisher:
                async with session(persistent=True) as link:
                    await self._subscribe(link, publisher)
                messages = [Message(self._topic, b"") for _ in range(ENOUGH)]
                await publisher.publish(messages)
                await publisher.answered(messages)
                async with session(persistent=True) as link:
                    await link.subscribe(self._topic)  # a broker that keeps nothing has forgotten
                    self.kept = await self._drain(link, publisher)
        except* LinkError:
            raise _NotAllowedError from None  # it has let us in, so the fault is not the login's
        finally:
            with trio.move_on_after(_TIDYING_TIMEOUT, shield=True), suppress(LinkError):
                async with session(persistent=False):
                    pass

    async def _subscribe(self, link: BrokerLink, publisher: publishing.Publisher) -> None:
        await link.subscribe(self._topic)
        while link.granted_qos is None:
            await link.receive()
        with trio.move_on_after(_TIDYING_TIMEOUT):
            await self._drain(link, publisher)
            return
        raise RefusedError("an access list drops our messages")

    async def _drain(self, link: BrokerLink, publisher: publishing.Publisher) -> int:
        """Count up to a marker, which is sent again and again as a full queue drops it."""
        count, marker = 0, secrets.token_bytes(4)
        while True:
            with trio.move_on_after(_QUIET) as quiet:
                messages, _ = await link.receive()
            if quiet.cancelled_caught:
                if not await publisher.probe(Message(self._topic, marker)):
                    raise RefusedError("an access list refuses our messages")
                continue
            count += sum(not each.payload for each in messages)
            await link.send(packets.acknowledgements(messages))
            if any(each.payload == marker for each in messages):
                return count

    @asynccontextmanager
    async def _session(self, version_5: bool, *, persistent: bool) -> AsyncIterator[BrokerLink]:
        """One that is not persistent has the broker forget us."""
        async with dialling.connect(self._absentee.endpoint) as stream:
            link = BrokerLink(self._absentee, stream, version_5, persistent=persistent)
            await link.open()
            yield link
            await link.close()
            # Once it has hung up, it has acted on all that we sent.
            with trio.move_on_after(1), suppress(trio.BrokenResourceError):
                while await stream.receive_some():
                    pass
