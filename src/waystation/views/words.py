"""Phrases that the commands and the page share."""

from typing import Final

FAILURES: Final = {"down": "is down", "crashed": "has crashed"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def failure(actor: str, state: str) -> str:
    kind, _, own = actor.partition(".")
    what = f"{kind.removesuffix('s').capitalize()} {own}" if own else f"The {actor}"
    return f"{what} {FAILURES[state]}"
