"""A receiver's config."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from waystation import identity
from waystation.config import network
from waystation.config.database import Postgres, is_address, read_postgres
from waystation.config.files import ConfigFile, read_name
from waystation.config.network import Endpoint
from waystation.config.policies import (
    Policy,
    TimeRules,
    read_policy,
    read_selection,
    read_time_rules,
)
from waystation.config.table import Table
from waystation.config.web import read_web
from waystation.derive.plan import DERIVE_TABLES, Plan, read_plan
from waystation.model import Device
from waystation.receiver.services import Service
from waystation.store.tokens import Grant

if TYPE_CHECKING:
    from waystation.web.service import Web

DEFAULT_PORT: Final = 8750
# No control socket can lie beside this, so commands write to PostgreSQL themselves.
NO_FILE: Final = Path(os.devnull, "postgresql")


class ReceiverConfig(Struct):
    path: Path
    store_path: Path
    listen: Endpoint = Endpoint("127.0.0.1", DEFAULT_PORT, None)
    grants: dict[tuple[str, str], Grant] = field(default_factory=dict)  # by role and name
    tokens: dict[str, Grant] = field(default_factory=dict)  # by digest
    unread_tokens: dict[tuple[str, str], Table] = field(default_factory=dict)  # by role and name
    gateways_by_imei: dict[str, str] = field(default_factory=dict)  # as a sender: "imei:..."
    services: dict[str, Service] = field(default_factory=dict)
    time_rules: TimeRules = field(default_factory=TimeRules)
    policies: dict[tuple[str | None, str], Policy] = field(default_factory=dict)  # by site and name
    plan: Plan = field(default_factory=Plan)
    database: Postgres | None = None  # in place of `store_path`
    web: "Web | None" = None
    signatures: dict[str, object] = field(default_factory=dict)  # as in a gateway's

    @property
    def gateway_ids(self) -> list[str]:
        return [name for role, name in self.grants if role == "gateway"]

    def read_token(self, role: str, name: str) -> None:
        """Add the one in its `token_file` to `tokens`, if it has one that is still unread."""
        if (table := self.unread_tokens.get((role, name))) is None:
            return
        grant = replace(self.grants[role, name], from_config=True)
        owner = self.tokens.setdefault(token_digest(network.read_token(table).encode()), grant)
        if owner != grant:
            fault = f"holds the same token as that of {owner.role}s.{owner.name}"
            raise table.fault("token_file", fault, "Give each its own.")
        del self.unread_tokens[role, name]

    def policy(self, device: Device) -> Policy:
        policies = self.policies
        return policies.get((device.site, device.name)) or policies.get(
            (None, device.name), Policy()
        )

    def stale_after(self, device: Device) -> dict[str, int]:
        return self.policy(device).stale_after


def load(file: ConfigFile, *, links: bool) -> ReceiverConfig:
    """Without `links` the listeners and tokens are left unread."""
    config = ReceiverConfig(file.path.absolute(), Path())
    with file.section():
        table = file.root.table("receiver")
        _read_database(table, config)
        if links:
            config.listen = network.read_listen(table, DEFAULT_PORT)
            fix = "Set cert_file and key_file, or listen on 127.0.0.1 behind a TLS proxy."
            network.refuse_plaintext(table, "listen", config.listen, "tokens and records", fix)
            table.finish()
    for role in ("gateway", "reader"):
        for name, table in file.tables(f"{role}s"):
            with file.section(table):
                _read_grant(table, role, name, config)
                if links:
                    config.read_token(role, name)
    with file.section():
        _read_services(file, config, links)
    with file.section():
        clock = file.root.table("clock")
        config.time_rules = read_time_rules(clock)
        clock.finish()
    for name, table in file.tables("devices"):
        with file.section(table):
            site, name = read_name(table, "site"), read_name(table, "name") or name
            config.policies[site, name] = read_policy(table)
    config.plan = read_plan(file, config.policies, config.policy, links)
    with file.section():
        file.root.finish()
    file.raise_faults()
    if links:
        sign = file.root.signature_of
        config.signatures |= {
            "listener": sign("receiver"),
            "gateways": sign("gateways", "readers", "devices", "clock"),
            "derive": sign("devices", *DERIVE_TABLES),
        }
    return config


def token_digest(token: bytes) -> str:
    """Looking one up takes no longer for a nearly right token than for a wrong one."""
    return hashlib.sha256(token).hexdigest()


def _read_grant(
    table: Table, role: Literal["gateway", "reader"], name: str, config: ReceiverConfig
) -> None:
    selection = read_selection(table)
    grant = Grant(role, name, read_name(table, "site"), selection.patterns if selection else None)
    config.grants[role, name] = grant
    if role == "gateway" and (text := table.text("imei")):
        imei = identity.hardware_id("imei", text)
        if imei is None or config.gateways_by_imei.setdefault(imei, name) != name:
            raise table.fault("imei", "is not 15 digits, or is another gateway's", "Correct it.")
    # A table that says something else may be for a token that `waystation token` has made.
    has_other_use = grant.site or grant.devices or "imei" in table
    if table.text("token_file") or not has_other_use:
        config.unread_tokens[role, name] = table


def _read_services(file: ConfigFile, config: ReceiverConfig, links: bool) -> None:
    """Each is imported only if it is configured."""
    api, taken = file.root.table("api"), {"receiver": config.listen}
    if links and "api" in file.root:
        from waystation.receiver.api import service

        with file.section(api):
            config.services["api"] = service.build(api)
            _take_port(api, "api", network.read_address(api, service.DEFAULT_PORT), taken)
            config.signatures["api"] = api.signature()
    if web := read_web(file.root, links):
        _take_port(file.root.table("web"), "web", web.listen, taken)
        config.web, config.signatures["web"] = web, file.root.signature_of("web")
    for name, table in file.tables("sources"):
        if links:
            from waystation.receiver import satellite

            with file.section(table):
                downlink = config.services[f"sources.{name}"] = satellite.build(table, name, config)
                _take_port(table, f"sources.{name}", downlink.listen, taken)
                config.signatures[f"sources.{name}"] = table.signature(), config.gateways_by_imei


def _take_port(table: Table, name: str, listen: Endpoint, taken: dict[str, Endpoint]) -> None:
    for owner, other in taken.items():
        hosts = {each.host.replace("localhost", "127.0.0.1") for each in (listen, other)}
        is_one_family = len({":" in host for host in hosts}) == 1
        overlaps = len(hosts) == 1 or (is_one_family and hosts & {"0.0.0.0", "::"})
        if listen.port == other.port and overlaps:
            fault = f"port {listen.port} is also that of {owner}.listen"
            raise table.fault("listen", fault, "Give each its own.")
    taken[name] = listen


def _read_database(table: Table, config: ReceiverConfig) -> None:
    if is_address(text := table.text("database") or ""):
        config.store_path, config.database = NO_FILE, read_postgres(table, text.strip())
    else:
        config.store_path = table.path("database") or table.folder / "received.db"
