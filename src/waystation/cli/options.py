"""Options that take a duration or a moment."""

import click

from waystation import times


def duration(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else 0 if text == "0" else times.parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}; write it like 30s or 5m") from None


def moment(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else times.parse_moment(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
