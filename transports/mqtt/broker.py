"""How to reach a broker, as a config table says it."""

from typing import Final

from msgspec import Struct

from waystation.config import network
from waystation.config.network import Endpoint
from waystation.config.table import Table
from waystation.transport import SourceContext

_PLAIN: Final = {"mqtt": 1883, "tcp": 1883}
_SECURE: Final = {"mqtts": 8883, "ssl": 8883}


class Broker(Struct, frozen=True):
    endpoint: Endpoint
    client_id: str
    protocol: str | None  # "5" or "3.1.1"; unset, it is 5 where the broker knows it
    username: str | None
    password: str | None


def read_endpoint(table: Table) -> Endpoint:
    return network.read_url(table, _PLAIN, _SECURE)


def read_broker(table: Table, context: SourceContext) -> Broker:
    # Not from the store's id, so that a rebuilt store still gets the broker's queue.
    return read_login(table, f"waystation-{context.gateway_id}-{context.name}")


def read_login(table: Table, default_client_id: str) -> Broker:
    broker = Broker(
        read_endpoint(table),
        table.text("client_id") or default_client_id,
        table.choice("protocol", ("5", "3.1.1")),
        table.text("username"),
        table.secret("password_file"),
    )
    if broker.password is None:
        table.flag("allow_plaintext")
    elif broker.username is None:
        raise table.missing("username", '"gateway"')
    else:
        network.refuse_plaintext(table, "url", broker.endpoint, "the password", "Use mqtts://.")
    return broker


def check_filter(table: Table, key: str, topic: str) -> str:
    levels = topic.split("/")
    wild = [level for level in levels if "+" in level or "#" in level]
    if set(wild) - {"+", "#"} or "#" in levels[:-1] or len(topic.encode()) > 1024:
        fix = "+ stands for one whole level, and # for all the last ones."
        raise table.fault(key, f"{topic[:80]!r} is not a topic filter", fix)
    return topic
