"""From an address to its page."""

from collections.abc import Callable
from typing import Final

from starlette.exceptions import HTTPException

from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.identity import parse_key
from waystation.views.records import View
from waystation.views.trace import trace
from waystation.web import devices, rendering
from waystation.web.asking import Question
from waystation.web.overview import overview


def _record(asked: Question) -> tuple[str, View]:
    try:
        view = trace(asked.store, asked.query.get("key", ""))
    except UserError as error:
        raise HTTPException(404, str(error)) from None
    key = parse_key(view["key"])
    return "record", {"record": view, "uid": key and key[1]}


# Each gives a template's name and what it shows.
_PAGES: Final[dict[str, Callable[[Question], tuple[str, View]]]] = {
    "/": overview,
    "/devices": devices.listing,
    "/device": devices.detail,
    "/record": _record,
}


def draw(path: str, asked: Question, *, has_login: bool) -> str:
    if path not in _PAGES:
        raise HTTPException(404, "There is no such page.")
    template, shown = _PAGES[path](asked)
    daemon = f"Gateway {asked.config.id}" if isinstance(asked.config, GatewayConfig) else "Receiver"
    shown |= {"has_login": has_login, "is_salvaging": bool(asked.store.missing_through)}
    return rendering.render(template, path=path, daemon=daemon, now=asked.now, **shown)
