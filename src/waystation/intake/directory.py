"""Which device a sender is, and which profile reads its bytes."""

from shlex import quote
from typing import Final

import msgspec
from msgspec import Struct

from waystation import identity, proof, values
from waystation.config.gateway import HEARTBEAT_SOURCE, IMPORT_SOURCE, GatewayConfig
from waystation.intake.vocabulary import Vocabulary
from waystation.liveness.changes import LivenessProfile
from waystation.model import Device, Path
from waystation.profile import Profile
from waystation.store.events import Origin
from waystation.store.gateway import GatewayStore
from waystation.transport import DeviceInfo

MAX_DEVICES: Final = 200_000
# Past that, for each source, so that one which is flooded with names shuts out no other's devices.
MAX_FURTHER_DEVICES: Final = 10_000
MAX_UNADOPTED: Final = 100_000  # senders of a source by which frames are filed, to be named later
_MAX_CACHED: Final = 16_384


class Known(Struct, gc=False):
    origin: int
    device: int = 0
    profile: Profile | None = None
    problem: str | None = None  # why there is no profile
    has_own_profile: bool = False
    is_configured: bool = False
    vocabulary: Vocabulary | None = None


class Directory:
    """Used within transactions, and thrown away when one fails."""

    def __init__(self, store: GatewayStore, config: GatewayConfig) -> None:
        self._store = store
        self._config = config
        self._cache: dict[tuple[str, Path, str | None], Known] = {}
        self._configured: dict[str, tuple[Device, DeviceInfo]] = {}
        self._vocabulary = Vocabulary(store)
        self._register_configured()

    def is_configured(self, sender: str | None) -> bool:
        return sender in self._configured

    def look_up(self, source: str, path: Path, sender: str | None) -> Known:
        known = self._cache.get((source, path, sender))
        if known is None:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            if sender is not None and not values.is_name(sender.partition(":")[2]):
                sender = None
            known, origin = Known(0, vocabulary=self._vocabulary), Origin(source, path, sender)
            self._identify(known, source, sender)
            if sender and not (known.device or known.profile or self._may_remember(origin)):
                origin = Origin(source, path, None)
                known.problem = f"{sender} is not adopted, as this source has too many senders"
            known.origin = self._store.events.origins.id_of(origin)
            self._cache[source, path, sender] = known
        return known

    def _may_remember(self, origin: Origin) -> bool:
        body = msgspec.json.encode(origin).decode()
        is_known = self._store.events.origins.where("body = ?", body) is not None
        return is_known or self._take_one("unadopted senders", origin.source, MAX_UNADOPTED)

    def _take_one(self, ration: str, source: str, limit: int) -> bool:
        memory = self._store.memory(ration)
        if (taken := memory.get(source) or 0) >= limit:
            return False
        memory.set(source, taken + 1)
        return True

    def _identify(self, known: Known, source: str, sender: str | None) -> None:
        if sender is None:
            known.problem = f"its sender is not 1 to {values.MAX_NAME_LENGTH} printable characters"
            return
        if (source, sender) == (IMPORT_SOURCE, proof.SENDER):
            known.profile = proof.ProofProfile()
            return
        default_profile = self._config.default_profiles.get(source)
        if sender in self._configured:
            device, settings = self._configured[sender]
            known.device, known.profile = device.id, settings.profile or default_profile
            known.has_own_profile, known.is_configured = settings.profile is not None, True
            fix = f"set profile in [devices.{device.name}]"
        elif adopted := self._store.devices.find([sender]) or self._adopt(source, sender):
            known.device, known.profile = adopted.id, default_profile
            kind, _, name = sender.partition(":")
            option = kind.replace("_", "-") if kind in identity.HARDWARE else "topic-id"
            fix = f"run: waystation devices add NAME --profile PROFILE --{option} {quote(name)}"
        else:
            fix = "this source may adopt no more devices, so name it in the config"
        if source == HEARTBEAT_SOURCE:
            known.profile = LivenessProfile()
        if known.profile is None:
            known.problem = f"this device has no profile: {fix}"

    def _adopt(self, source: str, sender: str) -> Device | None:
        is_crowded = self._store.devices.count() >= MAX_DEVICES
        if is_crowded and not self._take_one("further devices", source, MAX_FURTHER_DEVICES):
            return None
        kind, _, name = sender.partition(":")
        device = self._create(name, (sender,) if kind in identity.HARDWARE else ())
        self._store.devices.bind(device, [sender])
        return device

    def _create(self, name: str, hardware: tuple[str, ...]) -> Device:
        uid = identity.default_uid(self._config.site, name, hardware)
        return self._store.devices.create(uid, name, hardware)

    def _candidate(self, settings: DeviceInfo, rank: int) -> Device | None:
        """Hardware outranks a name, which can be passed on, unless it was merely adopted."""
        hardware = settings.hardware.values()
        device = self._store.devices.find(
            (hardware, settings.names, hardware, settings.places)[rank]
        )
        return device if device and (rank > 0 or identity.is_named(device)) else None

    def _adopted(self, settings: DeviceInfo, taken: set[int]) -> set[Device]:
        """The senders with a history of their own that this device turns out to be."""
        find = self._store.devices.find
        by_hardware = filter(None, (find([each]) for each in settings.hardware.values()))
        by_name = filter(None, (find([each]) for each in settings.names))
        found = [each for each in by_hardware if not identity.is_named(each)]
        found += [each for each in by_name if not each.hardware]
        return {each for each in found if each.id not in taken}

    def _register_configured(self) -> None:
        """Tie each configured device to its history, the surest ties first."""
        devices, configured = self._store.devices, self._config.devices
        found: dict[str, Device] = {}
        taken: set[int] = set()
        for rank in range(4):
            for name, settings in configured.items():
                device = None if name in found else self._candidate(settings, rank)
                if device and device.id not in taken:
                    found[name] = device
                    taken.add(device.id)
        for name, settings in configured.items():
            hardware = tuple(settings.hardware.values())
            device = found.get(name) or self._create(name, hardware)
            senders = settings.senders
            for other in self._adopted(settings, taken | {device.id}):
                self._store.corrections.merge(other.id, device.id)
            self._store.corrections.assign(device.id, settings.policy.assignments)
            devices.unbind(device, {identity.named(device.name), *device.hardware} - {*senders})
            devices.bind(device, (*senders, *settings.places))
            devices.describe(device, name, hardware)
            self._configured |= dict.fromkeys(senders, (devices.get(device.id), settings))
