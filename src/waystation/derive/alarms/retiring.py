"""No rule watches a device that is retired."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from waystation.config.policies import Policy
from waystation.derive.alarms import Alarms
from waystation.identity import Selection
from waystation.model import Device, digest


class _InService(Selection):
    def __init__(self, chosen: Selection | None, policy: Callable[[Device], Policy]) -> None:
        super().__init__(chosen.patterns if chosen else ["*"])
        self._policy = policy

    def __contains__(self, device: Device) -> bool:
        return self._policy(device).retired is None and super().__contains__(device)


def spare_retired(
    alarms: Alarms, policies: Mapping[Any, Policy], policy: Callable[[Device], Policy]
) -> None:
    """The new signature has their open alarms withdrawn."""
    if retired := sorted(str(key) for key, each in policies.items() if each.retired is not None):
        alarms.signature = digest(alarms.signature, retired)
        for rule in alarms.rules:
            rule.terms = replace(rule.terms, devices=_InService(rule.terms.devices, policy))
