"""The first files of a gateway, a receiver, or both for a trial."""

import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Final

from waystation.config import templates
from waystation.errors import UserError, describe
from waystation.naming import files

_LOOPBACK: Final = "127.0.0.1"


def new_token() -> str:
    return secrets.token_hex(32)


def write_new(configs: Mapping[Path, str], token: str | None, *, must_be_ours: bool) -> list[Path]:
    """All or none, into one folder. A token file that is there is kept. Returns what is new."""
    first = next(iter(configs))
    token_path, written = first.with_name(templates.TOKEN_FILE), []
    try:
        first.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fix = "Choose another with -c FILE, or use sudo."
        raise UserError(
            f"Cannot make the folder {first.parent}: {describe(error)}. {fix}"
        ) from None
    with files.exclusive(first), ExitStack() as undo:
        for path in configs:
            if os.path.lexists(path):
                fix = "Edit it, or name another with -c FILE."
                raise UserError(f"{path} exists, and init never replaces a config. {fix}")
        if token is not None and not os.path.lexists(token_path):
            files.write_secret(token_path, token)
            undo.callback(token_path.unlink)
            written.append(token_path)
        elif token is not None and must_be_ours and not _holds(token_path, token):
            raise UserError(f"{token_path} holds another token. Remove it, or give no token.")
        for path, text in configs.items():
            files.write_config(path, text)
            undo.callback(path.unlink)
            written.append(path)
        undo.pop_all()
    return written


def trial_texts(gateway_id: str, site: str | None, data_dir: str, database: str) -> tuple[str, str]:
    """A gateway's and its receiver's, on ports that nothing else on this machine has."""
    wishes = None, None, templates.GATEWAY_WEB, templates.RECEIVER_WEB
    with ExitStack() as held:
        uplink, hook, gateway_web, receiver_web = (_free_address(held, each) for each in wishes)
    gateway = templates.gateway_text(
        gateway_id,
        data_dir,
        site=site,
        sources={"chirpstack": {"url": None, "listen": hook}},
        upstream={"url": f"ws://{uplink}"},
        web=gateway_web,
        trust_clock=True,
    )
    return gateway, templates.receiver_text(
        database, listen=uplink, gateway_id=gateway_id, web=receiver_web
    )


def _free_address(held: ExitStack, wish: str | None) -> str:
    probe = held.enter_context(socket.socket())
    try:
        probe.bind((_LOOPBACK, int(wish.rpartition(":")[2]) if wish else 0))
    except OSError:
        probe.bind((_LOOPBACK, 0))
    return f"{_LOOPBACK}:{probe.getsockname()[1]}"


def _holds(path: Path, token: str) -> bool:
    try:
        return path.read_text("utf-8-sig").strip() == token
    except (OSError, UnicodeError):
        return False
