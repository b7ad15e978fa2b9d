"""The `rock7` source: the web hook of RockBLOCK modems."""

from typing import Final

from waystation.config.table import Table
from waystation.transport import Arrival, SourceContext
from waystation.transports.satellite.posts import arrival_from, fields_of, read_flat
from waystation.transports.webhook import Post, Webhook, read_webhook

DEFAULT_PORT: Final = 10801


def interpret(post: Post) -> list[Arrival]:
    return [arrival_from(post.body, lambda: read_flat(fields_of(post.body)))]


def build(table: Table, context: SourceContext) -> Webhook:
    if table.text("public_key_file") is None:
        return read_webhook(table, interpret, DEFAULT_PORT)
    from waystation.transports.satellite import signatures  # its libraries are large

    return read_webhook(table, signatures.read_verifier(table), DEFAULT_PORT, signed=True)
