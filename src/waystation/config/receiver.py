"""A receiver's config."""

from pathlib import Path
from typing import Final

from msgspec import Struct, field

from waystation.config import network
from waystation.config.files import ConfigFile, read_name
from waystation.config.network import Endpoint
from waystation.config.policies import Policy, TimeRules, read_policy, read_time_rules
from waystation.config.table import Table
from waystation.model import Device

DEFAULT_PORT: Final = 8750


class ReceiverConfig(Struct):
    path: Path
    store_path: Path
    listen: Endpoint = Endpoint("127.0.0.1", DEFAULT_PORT, None)
    gateway_ids: list[str] = field(default_factory=list)
    gateways_by_token: dict[str, str] = field(default_factory=dict)
    time_rules: TimeRules = field(default_factory=TimeRules)
    policies: dict[tuple[str | None, str], Policy] = field(default_factory=dict)  # by site and name

    def policy(self, device: Device) -> Policy:
        policies = self.policies
        return policies.get((device.site, device.name)) or policies.get(
            (None, device.name), Policy()
        )

    def stale_after(self, device: Device) -> dict[str, int]:
        return self.policy(device).stale_after


def load(file: ConfigFile, *, links: bool) -> ReceiverConfig:
    """Without `links`, the listener and the tokens are left unread."""
    config = ReceiverConfig(file.path.absolute(), Path())
    with file.section():
        table = file.root.table("receiver")
        config.store_path = _read_database(table)
        if links:
            config.listen = network.read_listen(table, DEFAULT_PORT)
            fix = "Set cert_file and key_file, or listen on 127.0.0.1 behind a TLS proxy."
            network.refuse_plaintext(table, "listen", config.listen, "tokens and records", fix)
            table.finish()
    for gateway, table in file.tables("gateways"):
        config.gateway_ids.append(gateway)
        if links:
            with file.section(table):
                owner = config.gateways_by_token.setdefault(network.read_token(table), gateway)
                if owner != gateway:
                    fault = f"holds the same token as that of gateways.{owner}"
                    raise table.fault("token_file", fault, "Give each gateway its own.")
    with file.section():
        clock = file.root.table("clock")
        config.time_rules = read_time_rules(clock)
        clock.finish()
    for name, table in file.tables("devices"):
        with file.section(table):
            site, name = read_name(table, "site"), read_name(table, "name") or name
            config.policies[site, name] = read_policy(table)
    with file.section():
        file.root.finish()
    file.raise_faults()
    return config


def _read_database(table: Table) -> Path:
    if "://" in (table.text("database") or ""):
        raise table.fault("database", "is a URL", 'Name a SQLite file, such as "received.db".')
    return table.path("database") or table.folder / "received.db"
