"""Opening a store for a command that lists what is in it."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from waystation.store import opening
from waystation.store.base import Store
from waystation.views.devices import Config


@contextmanager
def reading(config: Config) -> Iterator[Store]:
    with opening.for_reading(config) as store:
        if store.missing_through:
            click.echo("The store is being salvaged, so older records may be missing.", err=True)
        yield store
