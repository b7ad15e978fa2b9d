"""A receiver's PostgreSQL database, as its config names it."""

import os
import re
from typing import Final

from waystation import plugins
from waystation.config.network import Endpoint
from waystation.config.table import Table

_EXAMPLE: Final = (
    'Write it like "postgresql://waystation@127.0.0.1/waystation", or name a file: "./received.db".'
)


class Postgres:
    """Shown without its password."""

    def __init__(self, options: dict[str, str]) -> None:
        self.options = options  # libpq's

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Postgres) and self.options == other.options

    def __str__(self) -> str:
        user, host, port, name = map(self.options.get, ("user", "host", "port", "dbname"))
        server = f"{f'{user}@' if user else ''}{host or ''}{f':{port}' if port else ''}"
        return f"postgresql://{server}/{name or ''}"


def is_address(text: str) -> bool:
    """Whether it is meant for a server, however mistyped, and so must not become a file's name."""
    is_path = text.startswith(("/", "./", "../"))
    return "://" in text or (not is_path and re.search("[:=@]|//", text) is not None)


def read_postgres(table: Table, url: str) -> Postgres:
    if not url.startswith(("postgresql://", "postgres://")):
        raise table.fault("database", "is not a PostgreSQL URL", _EXAMPLE)
    try:
        import psycopg
    except ImportError:
        fault = "needs the Python module psycopg, which is not installed"
        raise table.fault("database", fault, plugins.how_to_install("psycopg")) from None
    try:
        options = {k: str(v) for k, v in psycopg.conninfo.conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):  # its words would quote the URL
        raise table.fault("database", "is not a URL that libpq can read", _EXAMPLE) from None
    # A password with a bare / or @ in it is taken for other parts of the URL.
    is_garbled = "@" in options.get("host", "") + options.get("dbname", "")
    if "password" in options or "sslpassword" in options or is_garbled:
        fix = "Take it out, and name a file that holds it in password_file."
        raise table.fault("database", "holds a password", fix)
    if not all(_is_port(port) for port in options.get("port", "").split(",") if port):
        raise table.fault("database", "has a bad port", _EXAMPLE)
    if not _is_local(options):
        mode = options.setdefault("sslmode", "verify-full")
        if not mode.startswith("verify-") and not table.flag("allow_plaintext"):
            fix = "Remove sslmode. On a network that you trust, set allow_plaintext = true."
            raise table.fault("database", "would send records without verified TLS", fix)
    if password := table.secret("password_file"):
        options["password"] = password
    return Postgres(options)


def _is_port(text: str) -> bool:
    return re.fullmatch("[0-9]{1,5}", text) is not None and 0 < int(text) < 2**16


def _is_local(options: dict[str, str]) -> bool:
    def setting(key: str) -> str:
        return options.get(key) or os.environ.get(f"PG{key.upper()}", "")

    if not (hosts := setting("hostaddr") or setting("host")):
        return not setting("service")
    return all(
        host.startswith("/") or Endpoint(host, 0, None).is_loopback for host in hosts.split(",")
    )
