"""The tables of what is known about blocks of rows, and the triggers that keep it true.

store/blocks.py explains them.
"""

from typing import Final

BLOCK: Final = 2**14
_SIZES: Final = ", ".join(f"({BLOCK * 4**level})" for level in range(7))

TABLES_1: Final = f"""
CREATE TABLE block_sizes (size INTEGER PRIMARY KEY) STRICT;
INSERT INTO block_sizes VALUES {_SIZES};
CREATE TABLE blocks (               -- those whose rows in a table of summaries are true
    summaries TEXT NOT NULL,
    size INTEGER NOT NULL,
    number INTEGER NOT NULL,        -- its first id, divided by its size
    PRIMARY KEY (summaries, size, number)
) STRICT, WITHOUT ROWID;
CREATE TABLE reading_summaries (
    size INTEGER NOT NULL,
    number INTEGER NOT NULL,
    device INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    flags INTEGER NOT NULL,
    magnitude INTEGER NOT NULL,
    is_moved INTEGER NOT NULL,
    count INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    shortest_lead INTEGER,
    longest_lead INTEGER,
    last_ingested_at INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    newest_first INTEGER NOT NULL,
    newest_last INTEGER NOT NULL,
    PRIMARY KEY (size, number, device, shape, flags, magnitude, is_moved)
) STRICT, WITHOUT ROWID;
CREATE TABLE liveness_summaries (
    size INTEGER NOT NULL,
    number INTEGER NOT NULL,
    device INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    last_id INTEGER NOT NULL,
    newest TEXT NOT NULL,
    PRIMARY KEY (size, number, device, shape)
) STRICT, WITHOUT ROWID;
"""

_SMALLEST: Final = "(SELECT min(size) FROM block_sizes)"
_OF_RECORDS: Final = "CASE WHEN OLD.type = 4 THEN 'liveness_summaries' ELSE 'reading_summaries' END"
# A further delivery of a record changes none of these.
_IS_RESTATED: Final = """(OLD.flags, OLD.time_offset, OLD.ingest_offset, OLD.shape)
    IS DISTINCT FROM (NEW.flags, NEW.time_offset, NEW.ingest_offset, NEW.shape)"""


def _is_filled(summaries: str, row: str) -> str:
    """No larger block is, unless the smallest is."""
    return f"""EXISTS (SELECT 1 FROM blocks WHERE summaries = {summaries}
        AND size = {_SMALLEST} AND number = {row} / {_SMALLEST})"""


def _spoil(summaries: str, row: str) -> str:
    return f"""DELETE FROM blocks WHERE (summaries, size, number)
        IN (SELECT {summaries}, size, {row} / size FROM block_sizes);"""


def _spoiler(name: str, event: str, condition: str, summaries: str, row: str) -> str:
    return f"""CREATE TRIGGER {name} AFTER {event}
        WHEN {condition} AND {_is_filled(summaries, row)} BEGIN {_spoil(summaries, row)} END;"""


def _vacate(moved: str) -> str:
    """The lanes are those of store/outbox.py, which counts no test record."""
    return f"""UPDATE places SET count = count - 1
        WHERE number = coalesce(OLD.{moved}, OLD.id) / {_SMALLEST} AND OLD.type < 10
        AND mirrors = {int(moved == "changed")} AND lane = (OLD.type NOT BETWEEN 3 AND 5);"""


SQLITE_1: Final = _spoiler(
    "record_restated",
    "UPDATE ON records",
    f"OLD.type <= 4 AND {_IS_RESTATED}",
    _OF_RECORDS,
    "OLD.id",
) + _spoiler("record_removed", "DELETE ON records", "OLD.type <= 4", _OF_RECORDS, "OLD.id")

GATEWAY_1: Final = (
    f"""
CREATE TABLE problem_summaries (
    size INTEGER NOT NULL,
    number INTEGER NOT NULL,
    origin INTEGER NOT NULL,
    count INTEGER NOT NULL,
    last_event INTEGER NOT NULL,
    PRIMARY KEY (size, number, origin)
) STRICT, WITHOUT ROWID;
CREATE TABLE places (               -- how many records stand in each block of the change sequence
    number INTEGER NOT NULL,
    mirrors INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (number, mirrors, lane)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER places_vacated AFTER DELETE ON records
BEGIN {_vacate("changed")} {_vacate("revised")} END;
"""
    + "".join(
        f"""CREATE TRIGGER place_{moved} AFTER UPDATE ON records
        WHEN NEW.{moved} IS NOT OLD.{moved} BEGIN {_vacate(moved)} END;"""
        for moved in ("changed", "revised")
    )
    + "".join(
        _spoiler(
            f"problem_{name}",
            f"{event} ON remarks",
            f"{row}.problem IS NOT NULL",
            "'problem_summaries'",
            f"{row}.event",
        )
        for name, event, row in (("added", "INSERT", "NEW"), ("removed", "DELETE", "OLD"))
    )
)

POSTGRES_1: Final = f"""
CREATE INDEX reading_summaries_by_device ON reading_summaries (device, size);
CREATE FUNCTION spoil_blocks() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF {_is_filled(_OF_RECORDS, "OLD.id")} THEN {_spoil(_OF_RECORDS, "OLD.id")} END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER record_restated AFTER UPDATE ON records FOR EACH ROW
WHEN (OLD.type <= 4 AND {_IS_RESTATED}) EXECUTE FUNCTION spoil_blocks();
CREATE TRIGGER record_removed AFTER DELETE ON records FOR EACH ROW
WHEN (OLD.type <= 4) EXECUTE FUNCTION spoil_blocks();
"""
