"""Failures that are expected, and so are reported in a sentence and never as a traceback."""

import os
from collections.abc import Iterator
from typing import Literal, TypeAlias

# Why a link failed, where that can be told.
Cause: TypeAlias = Literal[
    "dns",
    "refused",
    "unreachable",
    "tls",
    "tls_unknown_ca",
    "tls_wrong_name",
    "tls_expired",
    "clock",
    "credentials",
]


class UserError(Exception):
    """Something that the user can mend. The message says what, and how."""


class LinkError(Exception):
    """A port, broker or server failed us. The actor's supervisor tries again."""

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class RefusedError(LinkError):
    """The far side answered and said no, so trying again soon would only cost bytes."""


class BusyError(LinkError):
    """The far side asks us to come back after this many seconds."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The errors inside the groups that nurseries wrap around them."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def describe(error: BaseException) -> str:
    """The root cause of a network or file error, in the system's own words."""
    error = next(leaves(error))
    if error.__cause__ is not None:
        return describe(error.__cause__)
    if type(error).__module__ == "builtins" and (number := getattr(error, "errno", None)):
        return os.strerror(number)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
