"""All that is known before any check runs: the config, as far as it is sound, and the daemon."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from msgspec import Struct, field

from waystation import control
from waystation.clock import Clock
from waystation.config import gateway, receiver
from waystation.config.files import ConfigFile
from waystation.config.gateway import GatewayConfig
from waystation.config.receiver import ReceiverConfig
from waystation.crew import compare
from waystation.errors import UserError
from waystation.store import opening
from waystation.supervisor import ActorStatus

_ANSWER_TIMEOUT: Final = 10.0


class _LenientFile(ConfigFile):
    """Yields the sound parts of a faulty config, so that those can still be checked."""

    faults: tuple[str, ...] = ()

    def raise_faults(self) -> None:
        try:
            super().raise_faults()
        except UserError as error:
            self.faults = tuple(str(error).split("\n"))


class Patient(Struct):
    path: Path
    faults: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # the config as it is written
    config: GatewayConfig | ReceiverConfig | None = (
        None  # unless it does not say where its store is
    )
    pid: int | None = None  # of the daemon
    live: control.LiveStatus | None = None  # a gateway's
    silence: str | None = None  # why a daemon that runs tells us nothing

    def actor(self, name: str) -> ActorStatus | None:
        return self.live.actors.get(name) if self.live else None

    def outdated(self) -> list[str]:
        """The parts in which the running gateway differs from the config."""
        if not (self.live and self.config):
            return []
        changes = compare(self.live.signatures, self.config.signatures)
        return [*changes.started, *changes.changed, *changes.stopped]

    def parts(self) -> Iterator[tuple[str, Any]]:
        """Each source, upstream and service, by its name in the config."""
        config = self.config
        if isinstance(config, GatewayConfig):
            yield from ((f"sources.{name}", each) for name, each in config.sources.items())
            yield from ((f"upstreams.{name}", each[0]) for name, each in config.upstreams.items())
        elif config is not None:
            yield from {"receiver": config, **config.services}.items()
        if config is not None and config.web is not None:
            yield "web", config.web

    def clock(self) -> Clock:
        """As the gateway's store knows it."""
        if not isinstance(self.config, GatewayConfig):
            return Clock(trust_system=False)
        try:
            with opening.for_reading(self.config) as store:
                return store.clock(self.config.trust_system)
        except UserError:  # the check of the store reports it
            return Clock(self.config.trust_system)


def admit(path: Path) -> Patient:
    try:
        file = _LenientFile(path)
    except UserError as error:
        return Patient(path, (str(error),))
    config = (receiver if file.is_receiver else gateway).load(file, links=True)
    patient = Patient(path, file.faults, tomllib.loads(path.read_text("utf-8-sig")))
    if config.id if isinstance(config, GatewayConfig) else config.store_path != Path():
        patient.config = config
        ask_daemon(patient, config)
    return patient


def ask_daemon(patient: Patient, config: GatewayConfig | ReceiverConfig) -> None:
    with control.connect(config.store_path, _ANSWER_TIMEOUT) as client:
        if client is None:
            return
        patient.pid = client.pid
        try:
            if isinstance(config, GatewayConfig):
                patient.live = client.ask(control.AskStatus(), control.LiveStatus)
        except UserError as error:
            patient.silence = str(error)
