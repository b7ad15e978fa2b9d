"""The `[web]` table, which gateway and receiver share."""

from typing import TYPE_CHECKING

from waystation.config.table import Table

if TYPE_CHECKING:
    from waystation.web.service import Web


def read_web(root: Table, links: bool) -> "Web | None":
    """The server is imported only if it is configured."""
    table = root.table("web")
    if not (links and "web" in root):
        return None
    from waystation.web.service import build

    web = build(table)
    table.finish()
    return web
