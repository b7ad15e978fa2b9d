"""The `[web]` table, and the actor that serves it. Until someone connects, it is only a socket."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NoReturn

import trio
from msgspec import Struct

from waystation import listening
from waystation.config import network
from waystation.config.table import Table
from waystation.supervisor import Health, Roster

if TYPE_CHECKING:
    from waystation.views.devices import Config

DEFAULT_PORT: Final = 8780
MIN_PASSWORD_LENGTH: Final = 8


class Web(Struct):
    listen: network.Endpoint
    password: str | None
    token: str | None  # a scraper's

    @property
    def url(self) -> str:
        return f"{'https' if self.listen.tls else 'http'}://{self.listen}/"

    async def run(self, config: "Callable[[], Config]", roster: Roster, health: Health) -> NoReturn:
        handler: listening.Handler | None = None
        loading = trio.Lock()

        def load() -> listening.Handler:
            from waystation.receiver.api.connections import Connections
            from waystation.web.app import App

            return Connections(App(self, config, roster)).handle

        async def handle(stream: trio.abc.Stream, peer: str) -> None:
            nonlocal handler
            async with loading:
                handler = handler or await trio.to_thread.run_sync(load, abandon_on_cancel=True)
            await handler(stream, peer)

        listeners = await listening.bind(self.listen)
        health.up(f"serving the status page at {self.url}")
        await listening.serve(listeners, self.listen.tls, handle)


def build(table: Table) -> Web:
    listen, password = network.read_listen(table, DEFAULT_PORT), table.secret("password_file")
    if password is None and not listen.is_loopback:
        raise table.missing("password_file", '"web.password", as it listens beyond loopback')
    if password is not None and len(password) < MIN_PASSWORD_LENGTH:
        fault = f"the password has fewer than {MIN_PASSWORD_LENGTH} characters"
        raise table.fault("password_file", fault, "A few words are easy to type on a phone.")
    token = network.read_token(table) if table.text("token_file") else None
    if token is not None and token == password:
        raise table.fault("token_file", "holds the password", "Give the scraper its own token.")
    fix = "Set cert_file and key_file, or listen on 127.0.0.1 behind a TLS proxy."
    network.refuse_plaintext(table, "listen", listen, "the password and positions", fix)
    return Web(listen, password, token)
