"""The shipped unit, and drop-ins for what differs from one box to the next."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

from waystation.errors import UserError
from waystation.installing.box import Box
from waystation.installing.layout import CONFIGS, DATA, GATEWAY, MARK, RULES, SHIPPED, Role
from waystation.installing.program import Program

_PATHS: Final = "10-paths.conf"
_CREDENTIAL: Final = "10-credential-"


def check(box: Box, role: Role) -> None:
    for path in (role.unit_file, RULES) if role == GATEWAY else (role.unit_file,):
        if box.at(path).exists() and not box.is_ours(path):
            fix = f"Remove it. Settings of your own can go in `systemctl edit {role.unit}`."
            raise UserError(f"{path} was not written by this command. {fix}")


def write(box: Box, role: Role, paths: str, secrets: Collection[str]) -> None:
    unit = (SHIPPED / role.unit).read_text()
    _write(box, role.unit_file, unit)
    _write(box, role.drop_ins / _PATHS, paths)
    for name in secrets:
        _write(box, role.drop_ins / f"{_CREDENTIAL}{name}.conf", _credential_text(name, unit))
    if role == GATEWAY:
        _write(box, RULES, (SHIPPED / RULES.name).read_text())


def remove(box: Box, role: Role) -> None:
    for file in sorted(box.at(role.drop_ins).glob("*.conf")):
        box.remove(role.drop_ins / file.name)
    if not box.dry_run:
        with suppress(OSError):  # the operator's own are kept
            box.at(role.drop_ins).rmdir()
    box.remove(role.unit_file)
    if role == GATEWAY:
        box.remove(RULES)


def credentials(box: Box, role: Role) -> set[str]:
    files = box.at(role.drop_ins).glob(f"{_CREDENTIAL}*.conf")
    return {file.stem.removeprefix(_CREDENTIAL) for file in files}


def runs(box: Box, role: Role, program: Program) -> bool:
    file = box.at(role.drop_ins / _PATHS)
    return file.exists() and _heading(program) in file.read_text()


def _write(box: Box, path: Path, text: str) -> None:
    box.write(path, f"{MARK}\n{text}".encode())


def _credential_text(name: str, unit: str) -> str:
    lines = [
        "[Service]",
        f"LoadCredential={name}:{CONFIGS / name}",
        "# A stand-in, or a missing file would stop the service even once it is of no use.",
        f"SetCredential={name}:\\n",
        "# As root, since systemd 252 shows credentials to the main process alone.",
        "ExecReload=",
        *(f"ExecReload=+{each}" for each in re.findall("^ExecReload=(.*)", unit, re.MULTILINE)),
    ]
    return "\n".join(lines) + "\n"


def _heading(program: Program) -> str:
    return f"# For waystation {program.stamp} at {_quoted([program.script])}"


def paths_text(program: Program, folders: Iterable[Path]) -> str:
    written = sorted({each for each in folders if not each.is_relative_to(DATA)})
    lines = [_heading(program)]
    if needed := [*written, *program.in_homes]:
        lines += ["[Unit]", f"RequiresMountsFor={_quoted(needed)}", "[Service]"]
    if written:
        # With -, as a folder within another is made only when it is first used.
        lines.append(f"ReadWritePaths={_quoted(written, '-')}")
    if program.in_homes:
        lines += ["ProtectHome=tmpfs", f"BindReadOnlyPaths={_quoted(program.in_homes)}"]
    return "\n".join(lines) + "\n"


def _quoted(paths: Iterable[Path], prefix: str = "") -> str:
    texts = [str(path).replace("%", "%%") for path in paths]
    for text in texts:
        if not text.isprintable() or {*text} & {*'"\\:'}:
            fix = "Use a path without quotes, colons, backslashes or control characters."
            raise UserError(f"A unit cannot name {text!r}. {fix}")
    return " ".join(f'"{prefix}{text}"' for text in texts)
