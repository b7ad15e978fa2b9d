"""The `[api]` table of a receiver's config, and the actor that serves it."""

from contextlib import closing
from typing import Final

from waystation import listening
from waystation.config import network
from waystation.config.table import Table
from waystation.receiver.api.app import App
from waystation.receiver.api.connections import Connections
from waystation.receiver.api.reading import Readers
from waystation.receiver.services import Hub, Service
from waystation.supervisor import Health

DEFAULT_PORT: Final = 8751


class _Api:
    def __init__(self, listen: network.Endpoint) -> None:
        self._listen = listen

    async def run(self, hub: Hub, health: Health) -> None:
        with closing(Readers(hub.config)) as readers:
            connections = Connections(App(readers))
            listeners = await listening.bind(self._listen)
            health.up(f"serving readers on {self._listen}")
            await listening.serve(listeners, self._listen.tls, connections.handle)


def build(table: Table) -> Service:
    listen = network.read_listen(table, DEFAULT_PORT)
    fix = "Set cert_file and key_file, or listen on 127.0.0.1 behind a TLS proxy."
    network.refuse_plaintext(table, "listen", listen, "tokens and records", fix)
    return _Api(listen)
