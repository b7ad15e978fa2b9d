import secrets
from pathlib import Path
from typing import Final, Literal

import click
from msgspec.structs import replace

from waystation import control, times, values
from waystation.cli.common import config_option, json_option, load_receiver
from waystation.cli.output import cell, print_json, print_table
from waystation.config.receiver import ReceiverConfig, token_digest
from waystation.config.table import ConfigError, suggest
from waystation.errors import UserError
from waystation.receiver import access
from waystation.store import opening
from waystation.store.tokens import Grant

_ID_LENGTH: Final = 8
_NO_TOKEN: Final = "no-token"  # begins what stands for the digest of a gateway that has none

_config_option = config_option("receiver.toml")
_role_option = click.option(
    "--reader",
    "role",
    is_flag=True,
    callback=lambda _, __, is_reader: "reader" if is_reader else "gateway",
    help="For the read API, and not for a gateway.",
)


@click.group("token")
def token_command() -> None:
    """Make, list and revoke a receiver's tokens. No restart is needed."""


@token_command.command("new")
@_config_option
@click.argument("name")
@_role_option
@click.option("--site", help="The only site that it may speak for or read.")
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="PATTERN",
    help="Limit it to these names or hardware ids, in which * is any text. May be repeated.",
)
def new_command(
    path: Path,
    name: str,
    role: Literal["gateway", "reader"],
    site: str | None,
    devices: tuple[str, ...],
) -> None:
    """Print a new token for the gateway with this id. Only its digest is kept.

    Earlier tokens stay good until they are revoked, and pass their limits on to this one.

    \b
    Example:
      waystation token new ridge-1 --site north --device 'collar-*' > hq.token
    """
    for text in (name, *devices, *([] if site is None else [site])):
        if not values.is_name(text):
            raise UserError(f"{text!r} is not 1 to {values.MAX_NAME_LENGTH} printable characters.")
    config = load_receiver(path, links=False)
    with opening.for_reading(config) as store:
        earlier = [each for each in store.tokens.named(role, name).values() if not each.from_config]
    latest = max(earlier, key=lambda each: each.made_at or 0, default=Grant(role, name))
    grant = Grant(role, name, site or latest.site, devices or latest.devices, times.now())
    token = secrets.token_hex(32)
    _save(config, {token_digest(token.encode()): grant})
    click.echo(token)


@token_command.command("list")
@_config_option
@json_option
def list_command(path: Path, as_json: bool) -> None:
    """List all tokens, without their secrets."""
    config = load_receiver(path, links=False)
    for role, name in list(config.unread_tokens):
        _try_to_read(config, role, name)
    with opening.for_reading(config) as store:
        grants = config.tokens | store.tokens.all()
    views = [
        {
            "id": digest[:_ID_LENGTH],
            "role": grant.role,
            "name": grant.name,
            "origin": _origin(config, digest, grant),
            "made_at": times.format_time(grant.made_at),
            "revoked_at": times.format_time(grant.revoked_at),
            "site": (limited := _limited(config, grant)).site,
            "devices": limited.devices and list(limited.devices),
        }
        for digest, grant in sorted(grants.items(), key=lambda each: (each[1].role, each[1].name))
    ]
    if as_json:
        print_json(views)
    elif not print_table(list(views[0]) if views else None, (list(v.values()) for v in views)):
        click.echo("There are no tokens. Make one with: waystation token new NAME")


@token_command.command("revoke")
@_config_option
@click.argument("name")
@_role_option
@click.option("--id", "only", metavar="ID", help="Only this one, as `token list` shows it.")
def revoke_command(path: Path, name: str, role: str, only: str | None) -> None:
    """Revoke all tokens of a gateway, also one from the config, on every receiver at once.

    That is what its token_file holds now, and all that a receiver has ever loaded from it. A
    gateway without a token is refused in bundles and by satellite. What it has delivered stays.
    It keeps what it cannot deliver until it has a new token.
    """
    config = load_receiver(path, links=False)
    is_read = _try_to_read(config, role, name)
    with opening.for_reading(config) as store:
        grants = config.tokens | store.tokens.all()
    tokens = {d: grant for d, grant in grants.items() if (grant.role, grant.name) == (role, name)}
    if not tokens and is_read and role == "gateway" and name in config.gateway_ids:
        tokens = {f"{_NO_TOKEN} {name}": Grant("gateway", name, from_config=True)}
    if not tokens:
        known = {g.name for g in (*grants.values(), *config.grants.values()) if g.role == role}
        fix = suggest(name, known - {name}) if is_read else "Let this user read its token_file."
        raise UserError(f"No {role} {name!r} has a token that is known here. {fix}")
    chosen = {d: grant for d, grant in tokens.items() if only in (None, d[:_ID_LENGTH])}
    if not chosen:
        raise UserError(f"{name} has no token {only!r}. See: waystation token list")
    now = times.now()
    _save(config, {d: replace(g, revoked_at=g.revoked_at or now) for d, g in chosen.items()})
    if all(digest.startswith(_NO_TOKEN) for digest in tokens):
        click.echo(cell(f"Revoked {name}, which has no token. A new token lets it in again."))
    else:
        click.echo(cell(f"Revoked {len(chosen)} of the {len(tokens)} tokens of {name}."))


def _try_to_read(config: ReceiverConfig, role: str, name: str) -> bool:
    try:
        config.read_token(role, name)
    except ConfigError as fault:
        click.echo(cell(f"{fault} Its token is left out, unless a receiver loaded it."), err=True)
        return False
    return True


def _origin(config: ReceiverConfig, digest: str, grant: Grant) -> str:
    if not grant.from_config:
        return "command"
    if digest.startswith(_NO_TOKEN):
        return "table"
    return "file" if digest in config.tokens else "earlier file"


def _limited(config: ReceiverConfig, grant: Grant) -> Grant:
    """What is stored of a config's token may have limits that the config has since lifted."""
    if grant.from_config:
        return config.grants.get((grant.role, grant.name), grant)
    return access.with_limits(config, grant)


def _save(config: ReceiverConfig, tokens: dict[str, Grant]) -> None:
    with control.connect(config.store_path) as client:
        if client is not None:
            client.ask(control.SaveTokens(tokens), type(None))
            return
    with opening.for_writing(config) as store:
        store.save_tokens(tokens)
