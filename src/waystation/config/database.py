"""A receiver's PostgreSQL database, as its config names it."""

import os
from typing import Final

from waystation import plugins
from waystation.config.network import Endpoint
from waystation.config.table import Table

_EXAMPLE: Final = 'Write it like "postgresql://waystation@127.0.0.1/waystation", or name a file.'


class Postgres:
    """Shown without its password."""

    def __init__(self, options: dict[str, str]) -> None:
        self.options = options  # libpq's

    def __str__(self) -> str:
        user, host, port, name = map(self.options.get, ("user", "host", "port", "dbname"))
        server = f"{f'{user}@' if user else ''}{host or ''}{f':{port}' if port else ''}"
        return f"postgresql://{server}/{name or ''}"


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
    if not all(port.isdigit() for port in options.get("port", "").split(",") if port):
        raise table.fault("database", "has a bad port", _EXAMPLE)
    if not _is_local(options):
        mode = options.setdefault("sslmode", "verify-full")
        if not mode.startswith("verify-") and not table.flag("allow_plaintext"):
            fix = "Remove sslmode. On a network that you trust, set allow_plaintext = true."
            raise table.fault("database", "would send records without verified TLS", fix)
    if password := table.secret("password_file"):
        options["password"] = password
    return Postgres(options)


def _is_local(options: dict[str, str]) -> bool:
    def setting(key: str) -> str:
        return options.get(key) or os.environ.get(f"PG{key.upper()}", "")

    if not (hosts := setting("hostaddr") or setting("host")):
        return not setting("service")
    return all(
        host.startswith("/") or Endpoint(host, 0, None).is_loopback for host in hosts.split(",")
    )
