"""The receiver's format in PostgreSQL: SQLite's tables, and what sharing them needs."""

import logging
import re
from typing import Any, Final

import psycopg

from waystation.config.database import Postgres
from waystation.errors import UserError
from waystation.store import block_schema, schema, sql_views
from waystation.store.queries import StoreLostError

log = logging.getLogger(__name__)

NAME: Final = "waystation"

_SPELLINGS: Final = {
    r"\bINTEGER\b": "bigint",
    r"\bBLOB\b": "bytea",
    r"TEXT NOT NULL UNIQUE": "text NOT NULL",  # a B-tree takes no long values
    r"\bTEXT\b": 'text COLLATE "C"',
    r" STRICT(, WITHOUT ROWID)?": "",
    r"lower\(hex\(randomblob\(8\)\)\)": "left(md5(gen_random_uuid()::text), 16)",
}
# Writers keep rows of these in memory, and drop them when the edition changes.
_CACHED: Final = {
    "devices": "UPDATE",
    "claimants": "UPDATE",
    **dict.fromkeys(("curations", "assignments", "roster", "tokens"), "INSERT OR UPDATE"),
}
_SHARING_1: Final = """
CREATE INDEX shapes_by_body ON shapes USING hash (body);
ALTER TABLE store ADD PRIMARY KEY (id), ADD format bigint, ADD parts text[], ADD edition text;
CREATE FUNCTION new_edition() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE this text := txid_current() || '@' || extract(epoch FROM now());
BEGIN
    UPDATE waystation.store SET edition = this WHERE edition IS DISTINCT FROM this;
    RETURN NULL;
END $$;
""" + "".join(
    f"""CREATE TRIGGER {table}_edited AFTER {events} OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION new_edition();"""
    for table, events in _CACHED.items()
)
# What a restore makes last, each once its table's rows are in.
_PARTS: Final = f"""ARRAY(
    SELECT relname::text FROM pg_class WHERE relnamespace = '{NAME}'::regnamespace AND relkind = 'i'
    UNION SELECT tgname::text FROM pg_trigger
    WHERE tgfoid IN (to_regproc('new_edition'), to_regproc('spoil_blocks')))"""


def _respelt(sql: str) -> str:
    for theirs, ours in _SPELLINGS.items():
        sql = re.sub(theirs, ours, sql)
    return sql


MIGRATIONS: Final = (
    _respelt(schema.RECEIVER_TABLES_1)
    + _SHARING_1
    + block_schema.POSTGRES_1
    + sql_views.POSTGRES_1,
)


class EmptyError(StoreLostError):
    pass


def prepare(link: psycopg.Connection[Any], database: Postgres, *, creates: bool) -> None:
    """Returns once the database holds a whole store of our format."""
    version = _version(link, database)
    if version == 0 and not creates:
        raise EmptyError("it is empty. Restore it, or restart a receiver to begin a new store")
    if version < len(MIGRATIONS):
        with link.transaction():
            link.execute("SELECT pg_advisory_xact_lock(%s)", [schema.RECEIVER.application_id])
            _migrate(link, database, _version(link, database))
    if creates and _value(link, "SHOW fsync") == "off":
        log.warning("%s runs with fsync off, so a power cut can destroy it", database)


def _migrate(link: psycopg.Connection[Any], database: Postgres, version: int) -> None:
    if _value(link, "SHOW server_encoding") != "UTF8":
        fix = "Make one with: createdb --encoding UTF8 --template template0"
        raise UserError(f"{database} is not encoded in UTF-8. {fix}")
    if version:
        link.execute("LOCK TABLE store IN EXCLUSIVE MODE")
    elif not _value(link, f"SELECT count(*) FROM pg_namespace WHERE nspname = '{NAME}'"):
        link.execute(f"CREATE SCHEMA {NAME}")
    for reached, migration in enumerate(MIGRATIONS[version:], version + 1):
        link.execute(migration)
        link.execute(f"UPDATE store SET format = {reached}, parts = {_PARTS}")


def _version(link: psycopg.Connection[Any], database: Postgres) -> int:
    if not _value(link, f"SELECT count(*) FROM pg_tables WHERE schemaname = '{NAME}'"):
        return 0
    sql = f"SELECT max(format) FROM {NAME}.store WHERE parts <@ {_PARTS}"
    if (version := _value(link, sql)) is None:
        raise StoreLostError("it lacks some of its rows or indexes, as during a restore")
    if version > len(MIGRATIONS):
        raise UserError(
            f"{database} has store format {version}, which is newer than this waystation knows "
            f"({len(MIGRATIONS)}). It was left untouched. Upgrade waystation to open it."
        )
    return int(version)


def _value(link: psycopg.Connection[Any], sql: str) -> Any:
    return link.execute(sql).fetchall()[0][0]
