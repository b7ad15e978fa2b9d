"""A receiver's satellite sources, which take what gateways' `iridium` upstreams send."""

import logging
from typing import TYPE_CHECKING, Final, cast

from msgspec import Struct
from msgspec.structs import replace

from waystation import identity, plugins, times
from waystation.config.network import Endpoint
from waystation.config.receiver import ReceiverConfig
from waystation.config.table import Table, suggest
from waystation.model import Device
from waystation.receiver import access
from waystation.receiver.claimants import is_placeholder, placeholder
from waystation.receiver.loading import Loader
from waystation.receiver.services import Hub
from waystation.receiver.unused import Unused, UnusedFolder, read_unused
from waystation.store.receiver import ReceiverStore
from waystation.store.tokens import Grant
from waystation.supervisor import Health
from waystation.transport import Arrival, Consulted, Inlet, Source, SourceContext
from waystation.wire import sketches
from waystation.wire.batches import Received
from waystation.wire.sealing import Seal, read_secret
from waystation.wire.sketches import UnusableError

if TYPE_CHECKING:
    from waystation.transports.satellite.directip import DirectIp
    from waystation.transports.webhook import Webhook

log = logging.getLogger(__name__)

PROVIDERS: Final = ("directip", "rock7", "cloudloop")


class _RevokedError(UnusableError):
    pass


class Downlink(Struct):
    name: str
    source: Source
    seals: dict[str, Seal]  # by gateway
    unused: UnusedFolder

    @property
    def listen(self) -> Endpoint:
        return cast("DirectIp | Webhook", self.source).listen

    async def run(self, hub: Hub, health: Health) -> None:
        await hub.worker.run(self.try_unused, hub.store, hub.config)
        hub.after_load()
        # These sources only ever submit.
        await self.source.run(cast(Inlet, _Inlet(self, hub)), health)

    def take(self, store: ReceiverStore, config: ReceiverConfig, arrival: Arrival) -> None:
        """Its records are on disk when this returns, or else the message is."""
        if not arrival.payload:
            return  # a mailbox check, or a session that failed
        message = Unused(arrival.sender, arrival.path_time or times.now(), arrival.payload)
        try:
            self._load(store, config, message)
        except UnusableError as error:
            message.reason = arrival.problem or str(error)
            message.is_final = isinstance(error, _RevokedError)
            sender, file = message.sender or "an unknown sender", self.unused.keep(message)
            text = "sources.%s: kept a message from %s as %s: %s"
            log.warning(text, self.name, sender, file, message.reason)

    def try_unused(self, store: ReceiverStore, config: ReceiverConfig) -> None:
        """The config may have gained the key or the IMEI that they lacked."""
        for file in self.unused.files():
            if (message := read_unused(file)) and not message.is_final:
                try:
                    self._load(store, config, message)
                except UnusableError:
                    continue
                file.unlink()
        if count := len(self.unused.files()):
            log.warning("sources.%s: %d unused messages in %s", self.name, count, self.unused.path)

    def _load(self, store: ReceiverStore, config: ReceiverConfig, message: Unused) -> None:
        gateway = config.gateways_by_imei.get(message.sender or "")
        if gateway is None:
            raise UnusableError("no gateway has this imei")
        grant = access.admit_gateway(store, config, gateway)
        if grant is None:
            raise _RevokedError(f"gateway {gateway} is revoked")
        body = self.seals[gateway].open(message.payload)
        found, site = sketches.decode(body, self.name, message.delivered_at), grant.site or gateway
        with store.transaction():
            sender = store.sender(gateway, None)
            devices = [_as_last_described(store, sender, uid) for uid in found.uids]
            if grant.devices is not None:
                own = [each.name for each in devices if _is_own_unnamed(store, grant, site, each)]
                grant = replace(grant, devices=(*grant.devices, *own))
        batch = Received(0, message.delivered_at, found.records, dict(enumerate(devices)))
        if refused := Loader(store, config, grant, site, None).load(batch, times.now()):
            raise UnusableError(
                f"gateway {gateway} may not speak for {len(refused)} of its devices"
            )


class _Inlet(Struct):
    """Its own receipt too, as what it takes is on disk by then."""

    downlink: Downlink
    hub: Hub

    async def submit(self, arrivals: list[Arrival], *, hurry: bool = False) -> "_Inlet":
        hub = self.hub
        for arrival in arrivals:
            await hub.worker.run(self.downlink.take, hub.store, hub.config, arrival)
        hub.after_load()
        return self

    async def committed(self) -> None:
        pass


def _as_last_described(store: ReceiverStore, sender: int, uid: str) -> Device:
    known = store.claimant(sender, uid)
    return placeholder(uid) if known is None else Device(0, uid, known.name, known.hardware)


def _is_own_unnamed(store: ReceiverStore, grant: Grant, site: str, theirs: Device) -> bool:
    """Whether a uid is known to be, or is derived from, a device that a limited gateway has."""
    if not is_placeholder(theirs):
        return False
    own, ours = identity.Selection(grant.devices or ()), store.devices.with_uid(theirs.uid)
    if ours is not None and not is_placeholder(ours):
        return ours in own
    return any(theirs.uid == _uid_of(site, pattern) for pattern in own.patterns)


def _uid_of(site: str, pattern: str) -> str:
    kind, _, digits = pattern.partition(":")
    hardware = kind in identity.HARDWARE and identity.hardware_id(kind, digits)
    return identity.default_uid(site, pattern, [hardware] if hardware else [])


def build(table: Table, name: str, config: ReceiverConfig) -> Downlink:
    provider = table.choice("type", PROVIDERS)
    if provider is None:
        raise table.missing("type", " or ".join(f'"{each}"' for each in PROVIDERS))
    source = plugins.load("sources", provider)(table, SourceContext("", name, Consulted({})))
    gateways, keys = list(config.gateways_by_imei.values()), table.table("key_files")
    if not gateways:
        fix = 'Give a gateway its modem\'s number, under [gateways.ID]: imei = "300000000000009"'
        raise table.fault("type", "takes gateways' messages, but no gateway has an imei", fix)
    for unknown in set(keys.unread()) - set(gateways):
        raise keys.fault(unknown, "is no gateway with an imei", suggest(unknown, gateways))
    for gateway in gateways:
        if config.grants["gateway", gateway].site is None:
            fault = f"gateways.{gateway} has no site, and a satellite message has no room for one"
            raise table.fault("type", fault, "Add the gateway's own `site` there, or else its id.")
    seals = {gateway: Seal(gateway, read_secret(keys, gateway)) for gateway in gateways}
    beside = config.store_path if config.database is None else config.path
    folder = table.path("unused_dir") or beside.parent / f"unused-{name}"
    return Downlink(name, source, seals, UnusedFolder(folder))
