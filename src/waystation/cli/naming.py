"""The commands under `devices`, which edit the config."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import click

from waystation import identity, times
from waystation.cli import options
from waystation.cli.common import config_option, json_option, site_option
from waystation.cli.naming_report import report, wait_option
from waystation.config.files import parse_toml
from waystation.config.gateway import GatewayConfig
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.naming import changes
from waystation.naming.applying import Draft, change_devices
from waystation.naming.changes import Posting
from waystation.naming.editing import Settings
from waystation.store import opening

_IDS: Final = (*identity.HARDWARE, "topic_id", "ble_name")


def _posting_options(default: str) -> Callable[[Any], Any]:
    declared = (
        click.option("--project", help="The project that its readings belong to."),
        click.option("--entity", help="What it is on, such as an animal."),
        click.option(
            "--from",
            "start",
            callback=options.moment,
            metavar="WHEN",
            help=f"A date, or a time with its zone. {default}",
        ),
        click.option(
            "--until", "end", callback=options.moment, metavar="WHEN", help="When it ends."
        ),
    )

    def decorate(command: Any) -> Any:
        for option in reversed(declared):
            command = option(command)
        return command

    return decorate


def _settings(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> Settings:
    settings = {}
    for pair in pairs:
        key, _equals, text = (part.strip() for part in pair.partition("="))
        if not (key and text):
            raise click.BadParameter("write it like pin_file=collar-7.pin")
        settings[key] = text
        if not (key in _IDS and text.isalnum()):  # an id is text, though it be all digits
            with suppress(ValueError):
                settings[key] = parse_toml(f"value = {text}")["value"]
    return settings


@click.command("add")
@config_option()
@click.argument("name")
@click.option("--profile", help="What its bytes mean: opencollar, json and so on, or a file.")
@click.option("--dev-eui", metavar="HEX", help="Its LoRaWAN DevEUI.")
@click.option("--dev-addr", metavar="HEX", help="Its LoRaWAN DevAddr, for a semtech-udp source.")
@click.option("--imei", metavar="DIGITS", help="That of its Iridium modem.")
@click.option("--ble-address", metavar="HEX", help="Its Bluetooth address.")
@click.option("--ble-name", help="The name that it advertises.")
@click.option("--topic-id", help="What MQTT topics call it, if not NAME.")
@click.option("--heartbeat", metavar="DURATION", help="How often it shows that it is there.")
@click.option(
    "--set", "more", multiple=True, callback=_settings, metavar="KEY=VALUE", help="Any other key."
)
@_posting_options("By default, all its readings.")
@wait_option
@json_option
def add_command(
    path: Path, name: str, more: Settings, wait: int, as_json: bool, **given: Any
) -> None:
    """Name a device, and decode what it has sent so far.

    `waystation scan` prints this command for each stranger. For a name that is in the config, it
    adds ids and keys, and replaces none.

    \b
    Examples:
      waystation devices add collar-7 --profile opencollar --dev-eui 0011223344556677
      waystation devices add collar-7 --ble-address d4:e2:33:0a:1b:2c --set pin_file=7.pin
    """
    posting = Posting(*(given.pop(key) for key in Posting.__struct_fields__))
    settings = {key: value for key, value in given.items() if value is not None} | more
    if "profile" in settings:
        settings = {"profile": settings["profile"]} | settings

    def add(draft: Draft) -> None:
        insist_on_gateway(draft)
        before = draft.devices.get(name, {})
        table = changes.describe(before, settings)
        if clashes := [key for key in before if table[key] != before[key]]:
            fix = f"Choose another name, or change it in {path} and run: waystation reload"
            raise UserError(f"{name!r} is already a device, with another {clashes[0]}. {fix}")
        if posting != Posting(None, None):
            table = draft.post(name, table, _with_subject(posting), is_listed=True)
        draft.devices[name] = table

    report(change_devices(path, add), wait, as_json)


@click.command("assign")
@config_option()
@click.argument("name")
@_posting_options("By default, now.")
@site_option
@json_option
def assign_command(path: Path, name: str, site: str | None, as_json: bool, **given: Any) -> None:
    """Say whose readings a device's are, from a time on.

    The assignment before it ends there, and hands on its project unless you give one. Stored
    records follow. A retired device returns to service. It works on a receiver's config too.

    \b
    Examples:
      waystation devices assign collar-7 --project north --entity rhino-14
      waystation devices assign collar-7 --entity rhino-15 --from 2026-08-01T06:30+02:00
    """
    posting = _with_subject(Posting(**given))

    def assign(draft: Draft) -> None:
        key, table = _find(draft, name, site)
        if posting.start is None:
            _sure_time(draft, "--from")
        draft.devices[key] = draft.post(name, table, posting, is_listed=False)

    report(change_devices(path, assign), 0, as_json)


@click.command("retire")
@config_option()
@click.argument("name")
@click.option("--at", callback=options.moment, metavar="WHEN", help="If not now, when it came off.")
@site_option
@json_option
def retire_command(path: Path, name: str, at: int | None, site: str | None, as_json: bool) -> None:
    """Take a device out of service.

    Its assignments end, and so do heartbeat watching, alarms and BLE visits. Its history stays,
    and anything that it still sends is kept. `devices assign` brings it back.

    \b
    Example:
      waystation devices retire collar-7 --at 2026-09-01
    """

    def retire(draft: Draft) -> None:
        key, table = _find(draft, name, site)
        if at is not None and times.BEFORE_RELEASE < draft.now < at - times.MINUTE:
            fix = "To end an assignment later, use: waystation devices assign --until"
            raise UserError(f"--at is in the future, and retiring takes effect at once. {fix}")
        if at is not None or "retired" not in table:
            moment = _sure_time(draft, "--at") if at is None else at
            draft.devices[key] = changes.retire(table, moment)

    report(change_devices(path, retire), 0, as_json)


def insist_on_gateway(draft: Draft) -> None:
    if not isinstance(draft.config, GatewayConfig):
        raise UserError("Devices are named at a gateway. A receiver takes assign and retire.")


def _with_subject(posting: Posting) -> Posting:
    if not (posting.project or posting.entity):
        raise click.UsageError("An assignment needs --entity, --project or both.")
    return posting


def _sure_time(draft: Draft, option: str) -> int:
    if draft.now < times.BEFORE_RELEASE:
        raise UserError(f"The clock is wrong. Give {option}, or set it with: waystation clock")
    return draft.now


def _find(draft: Draft, name: str, site: str | None) -> tuple[str, Settings]:
    """The key of the device's table, and the table, which at a receiver may be new."""
    if isinstance(draft.config, GatewayConfig):
        if name not in draft.devices:
            fix = f"{suggest(name, draft.devices)} To name one, use: waystation devices add"
            raise UserError(f"There is no device {name!r} in the config. {fix}")
        return name, draft.devices[name]
    tables = {(t.get("site"), t.get("name", key)): key for key, t in draft.devices.items()}
    with opening.for_reading(draft.config) as store:
        heard = store.devices.with_name(name) if name.isprintable() else []
        names = store.devices.names(limit=1000)
    sites = {each.site for each in heard} | {own for own, each in tables if each == name and own}
    if site is None and len(sites) > 1:
        choices = ", ".join(sorted(map(str, sites)))
        raise UserError(f"Several sites have a {name!r}. Give --site: {choices}.")
    if key := tables.get((site or next(iter(sites), None), name)):
        return key, draft.devices[key]
    general = tables.get((None, name))
    if site is None and general:
        return general, draft.devices[general]
    if site is None and not heard:
        fix = f"{suggest(name, names)} For one that is still to come, give --site."
        raise UserError(f"No device {name!r} has been heard. {fix}")
    if site is None:
        return name, {}
    # A site's own table replaces the general one, so it starts as a copy.
    return f"{site}/{name}", draft.devices.get(general or "", {}) | {"site": site, "name": name}
