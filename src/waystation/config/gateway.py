"""A gateway's config."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from msgspec import Struct, field

from waystation import identity, plugins
from waystation.config.files import ConfigFile, read_name
from waystation.config.table import Table
from waystation.profile import Profile
from waystation.times import DAY, HOUR, MINUTE
from waystation.transport import Source, SourceContext

if TYPE_CHECKING:
    from waystation.upstreams.interface import Upstream

IMPORT_SOURCE: Final = "import"


class ClockConfig(Struct):
    trust_system: bool = False
    future_tolerance: int = HOUR
    oldest_accepted: int | None = None


class DeviceConfig(Struct):
    profile: Profile | None
    hardware: tuple[str, ...]
    names: tuple[str, ...]  # as senders: its name, and what its MQTT topics call it
    digest: int  # of its table


class GatewayConfig(Struct):
    id: str
    site: str
    data_dir: Path
    clock: ClockConfig = field(default_factory=ClockConfig)
    devices: dict[str, DeviceConfig] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    default_profiles: dict[str, Profile] = field(default_factory=dict)  # by source
    upstream_names: list[str] = field(default_factory=list)
    upstreams: "dict[str, Upstream]" = field(default_factory=dict)

    @property
    def store_path(self) -> Path:
        return self.data_dir / "waystation.db"

    def settings_digest(self, device: str) -> int:
        return self.devices[device].digest if device in self.devices else 0


def load(file: ConfigFile, *, links: bool) -> GatewayConfig:
    """Without `links`, sources and upstreams are left unread, and with them all secrets."""
    config = GatewayConfig("", "", Path())
    with file.section():
        _read_gateway(file.root.table("gateway"), config)
    with file.section():
        config.clock = _read_clock(file.root.table("clock"))

    owners: dict[str, str] = {}
    profiles: dict[str, Profile | None] = {}
    for name, table in file.tables("devices"):
        profiles[name] = None  # so that a fault here is not reported again by its source
        with file.section(table):
            config.devices[name] = _read_device(name, table, owners)
            profiles[name] = config.devices[name].profile
    config.default_profiles[IMPORT_SOURCE] = plugins.load("profiles", "json")(Table({}))

    for name, table in file.tables("sources"):
        if links:
            with file.section(table):
                _read_source(table, SourceContext(config.id, name, profiles), config)
    for name, table in file.tables("upstreams"):
        config.upstream_names.append(name)
        if links:
            with file.section(table):
                config.upstreams[name] = _builder("upstreams", table)(table)
    with file.section():
        file.root.finish()
    file.raise_faults()
    return config


def _read_gateway(table: Table, config: GatewayConfig) -> None:
    gateway_id = read_name(table, "id")
    if gateway_id is None:
        raise table.missing("id", '"ridge-1", under the heading [gateway]')
    config.id, config.site = gateway_id, read_name(table, "site") or gateway_id
    config.data_dir = table.path("data_dir") or table.folder / "data"
    table.finish()


def _read_clock(table: Table) -> ClockConfig:
    clock = ClockConfig(
        table.choice("trust", ("auto", "system")) == "system",
        table.duration("future_tolerance", MINUTE, DAY) or HOUR,
        table.duration("oldest_accepted"),
    )
    table.finish()
    return clock


def _read_device(name: str, table: Table, owners: dict[str, str]) -> DeviceConfig:
    """`owners` has the device of each sender so far, as two must never share one."""
    senders = {"topic_id": identity.named(read_name(table, "topic_id") or name)}
    for kind, (_, example) in identity.HARDWARE.items():
        if text := table.text(kind):
            hardware = identity.hardware_id(kind, text)
            if hardware is None:
                raise table.fault(kind, f"{text!r} is malformed", f'Write it like "{example}".')
            senders[kind] = hardware
    for key, sender in (*senders.items(), ("topic_id", identity.named(name))):
        if owners.setdefault(sender, name) != name:
            fault = f"{sender} is also claimed by devices.{owners[sender]}"
            raise table.fault(key, fault, "Keep it for one device only.")
    names = tuple(dict.fromkeys((identity.named(name), senders.pop("topic_id"))))
    # With no profile and no options for one, it is left to the source.
    profile = _read_profile(table, "json" if table.unread() else None)
    return DeviceConfig(profile, tuple(senders.values()), names, table.digest())


def _read_source(table: Table, context: SourceContext, config: GatewayConfig) -> None:
    if context.name == IMPORT_SOURCE:
        raise table.fault("type", "this source's name is the import command's", "Rename it.")
    source = config.sources[context.name] = _builder("sources", table)(table, context)
    if profile := _read_profile(table, source.default_profile):
        config.default_profiles[context.name] = profile


def _read_profile(table: Table, default: str | None) -> Profile | None:
    name = table.choice("profile", plugins.available("profiles")) or default
    return None if name is None else plugins.load("profiles", name)(table)


def _builder(kind: plugins.Kind, table: Table) -> Any:
    known = plugins.available(kind)
    name = table.choice("type", known)
    if name is None:
        raise table.missing("type", " or ".join(f'"{name}"' for name in sorted(known)))
    return plugins.load(kind, name)
