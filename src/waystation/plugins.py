"""Transports, profiles and upstreams are found by name, and imported only when configured."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeAlias

from waystation.errors import UserError

Kind: TypeAlias = Literal[
    "sources", "importers", "profiles", "profile_files", "upstreams", "simulators"
]

_EXTRAS = {"quickjs": "javascript", "psycopg": "postgresql"}


@cache
def available(kind: Kind) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"waystation.{kind}")}


def load(kind: Kind, name: str) -> Any:
    try:
        return available(kind)[name].load()
    except ModuleNotFoundError as error:
        message = f"{name!r} needs the Python module {error.name}, which is not installed."
        if error.name in _EXTRAS:
            message += f" {how_to_install(error.name)}"
        raise UserError(message) from None


def how_to_install(module: str) -> str:
    return f"Install waystation with its extra: [{_EXTRAS[module]}]"
