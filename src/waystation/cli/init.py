import shlex
import socket
from pathlib import Path
from typing import Any, TextIO

import click

from waystation.cli.common import json_option
from waystation.cli.output import cell, print_json
from waystation.config import templates
from waystation.config.table import suggest
from waystation.errors import UserError
from waystation.installing.layout import CONFIGS, DATA
from waystation.naming.starting import new_token, trial_texts, write_new

_TOKEN_OPTIONS = ("token", "token_file", "allow_plaintext")
_TAKEN_BY = {
    "a gateway": ("site", "data_dir", "source", "upstream", "ca_file", *_TOKEN_OPTIONS),
    "--receiver": ("listen", "database", "cert_file", "key_file", *_TOKEN_OPTIONS),
    "--trial": ("site", "data_dir", "database"),
}
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


@click.command("init")
@click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path, readable=False, dir_okay=False),
    metavar="FILE",
    help="What to write. By default gateway.toml or receiver.toml, here.",
)
@click.option("--id", "gateway_id", help="The gateway's name. By default this machine's.")
@click.option("--trial", is_flag=True, help="A gateway and its receiver, to try on one machine.")
@click.option("--receiver", is_flag=True, help="A receiver, with a token for the gateway --id.")
@click.option("--site", help="Gateways of one site share their devices' names.")
@click.option("--data-dir", metavar="FOLDER", help="Where the gateway keeps its store.")
@click.option(
    "--source",
    multiple=True,
    metavar="TYPE[=WHERE]",
    help=f"Switch on a source, at a URL, address or path: {', '.join(templates.SOURCES)}.",
)
@click.option("--upstream", metavar="URL", help="The receiver to deliver to.")
@click.option("--token-file", type=click.File(encoding="utf-8-sig"), help="Its token; - for stdin.")
@click.option("--token", help="The same, but other users and the shell's history can see it.")
@click.option("--ca-file", type=_FILE, help="The authority behind the receiver's certificate.")
@click.option("--listen", metavar="ADDRESS", help="Where a receiver listens.")
@click.option("--database", help="A receiver's file, or a postgresql:// URL.")
@click.option("--cert-file", type=_FILE, help="A receiver's certificate chain.")
@click.option("--key-file", type=_FILE, help="The key of that certificate.")
@click.option("--allow-plaintext", is_flag=True, help="Do without TLS, as within a VPN.")
@json_option
def init_command(
    path: Path | None,
    gateway_id: str | None,
    trial: bool,
    receiver: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Write a short commented config.

    It never replaces one. A token goes into hq.token beside it, and is made if you give none.

    \b
    Examples:
      waystation init --trial
      waystation init --id ridge-1 --source ble --upstream wss://hq.example:8750 --token-file -
      waystation init --receiver --id ridge-1
    """
    mode = "--trial" if trial else "--receiver" if receiver else "a gateway"
    for key, value in (given | {"receiver": trial and receiver}).items():
        if value and key not in _TAKEN_BY[mode]:
            raise click.UsageError(f"--{key.replace('_', '-')} does not go with {mode}.")
    path = path or Path("receiver.toml" if receiver else "gateway.toml")
    name = socket.gethostname().partition(".")[0] if gateway_id is None else gateway_id
    token = given["token"] or _read_token(given["token_file"])
    needs_token = bool(trial or (gateway_id if receiver else given["upstream"]))
    if not needs_token and (token or given["ca_file"]):
        raise click.UsageError(f"Give {'--id' if receiver else '--upstream'} as well.")

    stores = f"{DATA}/" if path.absolute().parent == CONFIGS else ""
    data_dir = given["data_dir"] or stores.rstrip("/") or "data"
    database = given["database"] or f"{stores}received.db"
    keys = ("ca_file", "cert_file", "key_file", "allow_plaintext")
    security = {key: given[key] for key in keys if given[key]}
    if trial:
        paths = path, path.with_name("receiver.toml")
        if paths[0] == paths[1]:
            raise click.UsageError("With --trial, -c names the gateway's config.")
        configs = dict(
            zip(paths, trial_texts(name, given["site"], data_dir, database), strict=True)
        )
    elif receiver:
        listen = given["listen"] or templates.RECEIVER_LISTEN
        text = templates.receiver_text(
            database, listen=listen, gateway_id=gateway_id, security=security
        )
        configs = {path: text}
    else:
        upstream = {"url": given["upstream"], **security} if given["upstream"] else None
        sources = dict(map(_source, given["source"]))
        text = templates.gateway_text(
            name, data_dir, site=given["site"], sources=sources, upstream=upstream
        )
        configs = {path: text}
    try:
        secret = (token or new_token()) if needs_token else None
        written = write_new(configs, secret, must_be_ours=bool(token))
    except UserError as error:
        raise UserError(f"{error}\nNothing was written.") from None

    steps = _next_steps(path, trial, receiver)
    if as_json:
        print_json([{"written": [*map(str, written)], "next": steps}])
        return
    click.echo(cell(f"Wrote {', '.join(map(str, written))}."))
    if len(written) > len(configs) and not (token or trial):
        other = "gateway" if receiver else "receiver"
        click.echo(cell(f"{written[0]} holds a new token, which the {other} needs too."))
    is_deaf = mode == "a gateway" and not given["source"]
    click.echo("Remove the # from your sources in it. Then:" if is_deaf else "Next:")
    for step in steps:
        click.echo(cell(f"  {step}"))


def _read_token(file: TextIO | None) -> str | None:
    if file is None:
        return None
    try:
        token = click.prompt("Token", hide_input=True) if file.isatty() else file.read(8192)
    except UnicodeError:
        token = ""
    if not token.strip():
        raise UserError("--token-file holds no text. Put the token in it, and nothing else.")
    return str(token).strip()


def _source(text: str) -> tuple[str, dict[str, str]]:
    kind, _, where = text.partition("=")
    if kind not in templates.SOURCES:
        fix = f"{suggest(kind, templates.SOURCES)} For any other, edit the config afterwards."
        raise click.BadParameter(f"init does not know {kind!r}. {fix}", param_hint="--source")
    if kind == "serial" and not where:
        raise click.UsageError("Name the port, as in: --source serial=/dev/ttyUSB0")
    key = next(iter(templates.SOURCES[kind][2]), "adapter")
    return kind, {key: where} if where else {}


def _next_steps(path: Path, trial: bool, receiver: bool) -> list[str]:
    def command(name: str, config: Path, *rest: str) -> str:
        usual = Path("receiver.toml" if name == "receive" else "gateway.toml")
        chosen = () if config == usual else ("-c", str(config))
        return shlex.join(["waystation", name, *chosen, *rest])

    if trial:
        daemons = command("receive", path.with_name("receiver.toml")), command("run", path)
        return [*(f"{each} &" for each in daemons), command("scan", path, "--simulate")]
    if receiver:
        return [command("receive", path)]
    return [command("scan", path), command("run", path)]
