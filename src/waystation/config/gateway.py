"""A gateway's config."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final

from msgspec import Struct, field

from waystation import identity, plugins
from waystation.config.files import ConfigFile, read_name
from waystation.config.policies import (
    Policy,
    TimeRules,
    read_policy,
    read_time_rules,
)
from waystation.config.table import ConfigError, Table, digest
from waystation.config.web import read_web
from waystation.derive.plan import DERIVE_TABLES, Plan, read_plan
from waystation.model import Device
from waystation.profile import Profile
from waystation.retention.rules import RetentionRules, read_retention
from waystation.times import DAY
from waystation.transport import Consulted, DeviceInfo, Following, Source, SourceContext
from waystation.upstreams.interface import Traits, Upstream, UpstreamContext
from waystation.upstreams.rules import Rules, read_rules

if TYPE_CHECKING:
    from waystation.web.service import Web

STORE_NAME: Final = "waystation.db"
IMPORT_SOURCE: Final = "import"
HEARTBEAT_SOURCE: Final = "liveness"
DEFAULT_HEARTBEAT_PORT: Final = 222
# A device's keys for which no source is restarted.
_NOT_FOR_SOURCES: Final = (
    "assignments",
    "stale_after",
    "report_interval",
    "fix_interval",
    "heartbeat",
    "heartbeat_port",
)


class GatewayConfig(Struct):
    path: Path
    json_profile: Profile
    id: str = ""
    site: str = ""
    data_dir: Path = Path()
    trust_system: bool = False
    time_rules: TimeRules = field(default_factory=TimeRules)
    devices: dict[str, DeviceInfo] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    source_types: dict[str, str] = field(default_factory=dict)
    default_profiles: dict[str, Profile] = field(default_factory=dict)  # by source
    default_heartbeats: dict[str, int] = field(default_factory=dict)
    plan: Plan = field(default_factory=Plan)
    retention: RetentionRules = field(default_factory=RetentionRules)
    upstream_tables: dict[str, Table] = field(default_factory=dict)
    upstreams: dict[str, tuple[Upstream, Rules]] = field(default_factory=dict)
    web: "Web | None" = None
    # By part, such as "sources.mast". A reload leaves a part alone while this stays the same.
    signatures: dict[str, bytes] = field(default_factory=dict)
    # The sources that were built anew, where `sources` has one that is running.
    understudies: dict[str, Source] = field(default_factory=dict)

    @property
    def store_path(self) -> Path:
        return self.data_dir / STORE_NAME

    @property
    def upstream_names(self) -> list[str]:
        return list(self.upstream_tables)

    @property
    def upstream_rules(self) -> dict[str, Rules]:
        return {name: rules for name, (_, rules) in self.upstreams.items()}

    @property
    def radios(self) -> set[str]:
        return {name for name, each in self.sources.items() if getattr(each, "cannot_wait", False)}

    def rules_of(self, upstream: str, traits: Traits) -> Rules:
        policies = [device.policy for device in self.devices.values()]
        projects = {each.project for one in policies for each in one.assignments if each.project}
        others = {name: each for name, each in self.upstream_tables.items() if name != upstream}
        return read_rules(self.upstream_tables[upstream], traits, others, projects)

    def stale_after(self, device: Device) -> dict[str, int]:
        """The config's budgets, and the profile's where the config has none that applies."""
        info = self.devices.get(device.name)
        if info is None:
            return {}
        own = info.policy.stale_after
        return own if "default" in own or not info.profile else {**info.profile.stale_after, **own}


def load(
    file: ConfigFile, *, links: bool, profiles: bool = True, running: GatewayConfig | None = None
) -> GatewayConfig:
    """Without `links`, sources and upstreams are left unread, and with them their secrets.

    Commands that only read the store do without `profiles` too. The sources of a `running` config
    are carried over, where they have not changed.
    """
    config = GatewayConfig(file.path.absolute(), plugins.load("profiles", "json")(Table({})))
    config.default_profiles[IMPORT_SOURCE] = config.json_profile
    with file.section():
        _read_gateway(file.root.table("gateway"), config)
    with file.section():
        _read_clock(file.root.table("clock"), config)
    with file.section():
        config.retention = read_retention(file.root.table("retention"))

    owners: dict[str, str] = {}
    sound_tables = []
    for name, table in file.tables("devices"):
        # There even if faulty, so that its source does not report it missing.
        device = config.devices[name] = DeviceInfo(name, None, {}, (), None, table)
        with file.section():
            _read_identities(device, owners)
            device.policy, device.heartbeat = read_policy(table), read_heartbeat(table)
            device.heartbeat_port = (
                table.integer("heartbeat_port", 1, 255) or DEFAULT_HEARTBEAT_PORT
            )
            device.profile = _read_own_profile(table) if profiles else None
            sound_tables.append(table)

    built: dict[str, tuple[Table, Consulted]] = {}
    for name, table in file.tables("sources"):
        with suppress(ConfigError):  # the source reports it
            if "port" in table and (owner := config.devices.get(table.text("device") or "")):
                owner.places += (f"port:{table.text('port')}",)
        if links:
            with file.section(table):
                context = SourceContext(config.id, name, Consulted(config.devices))
                _read_source(table, context, config)
                built[name] = table, context.devices
    for name, (table, consulted) in built.items():
        _sign_source(name, table, consulted, config, running)
    # Sources read keys from the devices' tables too, so only they can tell which are unknown.
    if links and len(config.sources) == len(config.source_types):
        for table in sound_tables:
            with file.section():
                table.finish(" It may need a profile or a source that is not set.")
    policies = {name: device.policy for name, device in config.devices.items()}
    config.plan = read_plan(file, policies, lambda d: policies.get(d.name) or Policy(), links)
    config.upstream_tables = dict(file.tables("upstreams"))
    for name, table in config.upstream_tables.items() if links else ():
        with file.section(table):
            _read_upstream(table, name, config)
    with file.section():
        config.web = read_web(file.root, links)
    with file.section():
        file.root.finish()
    file.raise_faults()
    if links:
        sign = file.root.signature_of
        config.signatures |= {
            "gateway": digest(config.id, config.site),
            "intake": sign("devices", "sources", "clock"),
            "derive": sign("devices", *DERIVE_TABLES),
            "retention": sign("retention"),
        } | ({"web": sign("web")} if config.web else {})
    return config


def _read_gateway(table: Table, config: GatewayConfig) -> None:
    gateway_id = read_name(table, "id")
    if gateway_id is None:
        raise table.missing("id", '"ridge-1", under the heading [gateway]')
    config.id, config.site = gateway_id, read_name(table, "site") or gateway_id
    config.data_dir = table.path("data_dir") or table.folder / "data"
    if os.path.isfile(config.data_dir):  # noqa: PTH113, as Path.is_file can raise
        raise table.fault("data_dir", "is a file", "Name a folder.")
    table.finish()


def _read_clock(table: Table, config: GatewayConfig) -> None:
    config.trust_system = table.choice("trust", ("auto", "system")) == "system"
    config.time_rules = read_time_rules(table)
    table.finish()


def read_heartbeat(table: Table) -> int | None:
    return table.duration("heartbeat", 100, 7 * DAY)


def _read_identities(device: DeviceInfo, owners: dict[str, str]) -> None:
    """`owners` has the device of each sender so far, as two must never share one."""
    table, name = device.table, device.name
    for kind, (_, example) in identity.HARDWARE.items():
        if text := table.text(kind):
            hardware = identity.hardware_id(kind, text)
            if hardware is None:
                raise table.fault(kind, f"{text!r} is malformed", f'Write it like "{example}".')
            device.hardware[kind] = hardware
    aliases = (name, read_name(table, "topic_id") or name)
    device.names = tuple(dict.fromkeys(map(identity.named, aliases)))
    device.ble_name = read_name(table, "ble_name")
    claims = [*device.hardware.items(), *(("topic_id", sender) for sender in device.names)]
    if device.ble_name:
        device.places = (f"ble_name:{device.ble_name}",)
        claims.append(("ble_name", device.places[0]))
    for key, sender in claims:
        if owners.setdefault(sender, name) != name:
            fault = f"{sender} is also claimed by devices.{owners[sender]}"
            raise table.fault(key, fault, "Keep it for one device only.")


def _read_source(table: Table, context: SourceContext, config: GatewayConfig) -> None:
    name = context.name
    config.source_types[name] = ""
    if name in (IMPORT_SOURCE, HEARTBEAT_SOURCE) or name.endswith(".heartbeats"):
        raise table.fault("type", "this source's name is one that waystation uses", "Rename it.")
    config.source_types[name] = _type("sources", table)
    config.sources[name] = plugins.load("sources", config.source_types[name])(table, context)
    if profile := read_profile(table, config.sources[name].default_profile):
        config.default_profiles[name] = profile
    if getattr(config.sources[name], "heartbeats", None) and (interval := read_heartbeat(table)):
        config.default_heartbeats[name] = interval


def _sign_source(
    name: str,
    table: Table,
    consulted: Consulted,
    config: GatewayConfig,
    running: GatewayConfig | None,
) -> None:
    """Once all sources are read, as each may name files in a device's table."""
    source, part = config.sources[name], f"sources.{name}"
    names = () if isinstance(source, Following) else consulted.names
    devices = {each: config.devices[each].table.signature(_NOT_FOR_SOURCES) for each in names}
    config.signatures[part] = digest(table.signature(), sorted(devices.items()))
    if running and running.signatures.get(part) == config.signatures[part]:
        config.sources[name], config.understudies[name] = running.sources[name], source


def _read_upstream(table: Table, name: str, config: GatewayConfig) -> None:
    build = plugins.load("upstreams", _type("upstreams", table))
    context = UpstreamContext(config.id, name, config.sources)
    upstream: Upstream = build(table, context)
    config.upstreams[name] = upstream, config.rules_of(name, upstream.traits)
    leant_on = {each: config.signatures.get(f"sources.{each}") for each in context.leans_on}
    config.signatures[f"upstreams.{name}"] = digest(table.signature(), sorted(leant_on.items()))


def _read_own_profile(table: Table) -> Profile | None:
    """None leaves it to the source. An option of the json profile implies that profile."""
    named, unread = "profile" in table, table.unread()
    profile = read_profile(table, "json")
    return profile if named or table.unread() != unread else None


def read_profile(table: Table, default: str | None) -> Profile | None:
    """By its name, or from the file that `profile` names."""
    suffix = Path(table.text("profile") or "").suffix.lower().removeprefix(".")
    if suffix in plugins.available("profile_files"):
        profile: Profile = plugins.load("profile_files", suffix)(table.file("profile"), table)
        return profile
    name = table.choice("profile", plugins.available("profiles")) or default
    return None if name is None else plugins.load("profiles", name)(table)


def _type(kind: plugins.Kind, table: Table) -> str:
    known = plugins.available(kind)
    name = table.choice("type", known)
    if name is None:
        raise table.missing("type", " or ".join(f'"{name}"' for name in sorted(known)))
    return name
