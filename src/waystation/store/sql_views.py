"""A receiver's views for other programs, written once. docs/sql-views.md describes them."""

from typing import Final, NamedTuple

_TIME: Final = "key_time + time_offset"


class _Dialect(NamedTuple):
    """Expressions, each with a place for its argument."""

    moment: str  # from milliseconds
    indexed_time: str  # likewise, as queries will ask for it
    json: str  # from text
    text: str  # from bytes
    hex: str
    elements: str  # a table `each` of a JSON array's `value` and its `key`, from 0
    # Of `each.value`, if it is of that kind.
    as_number: str
    as_text: str


_SQLITE: Final = _Dialect(
    moment="strftime('%Y-%m-%dT%H:%M:%fZ', ({}) / 1000.0, 'unixepoch')",
    indexed_time="{}",
    json="{}",
    text="CAST({} AS TEXT)",
    hex="printf('%x', {})",
    elements="json_each({}) AS each",
    as_number="""CASE WHEN each.type IN ('integer', 'real', 'true', 'false')
        THEN CAST(each.value AS REAL) END""",
    as_text="CASE WHEN each.type IN ('text', 'array', 'object') THEN each.value END",
)
_MOMENT: Final = "to_timestamp(CAST({} AS float8) / 1000)"
_POSTGRES: Final = _Dialect(
    moment=_MOMENT,
    indexed_time=_MOMENT,
    # One NUL would fail a whole query. The first replacement spares an escaped backslash.
    json=r"CAST(replace(replace({}, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd') AS jsonb)",
    text="convert_from({}, 'UTF8')",
    hex="to_hex({})",
    elements="""LATERAL (SELECT value, CAST(place AS integer) - 1 AS key
        FROM jsonb_array_elements({}) WITH ORDINALITY AS element (value, place)) AS each""",
    as_number="""CASE jsonb_typeof(each.value) WHEN 'number' THEN CAST(each.value AS float8)
        WHEN 'boolean' THEN CAST(CAST(each.value AS boolean) AS integer) END""",
    as_text="""CASE WHEN jsonb_typeof(each.value) IN ('string', 'array', 'object')
        THEN each.value #>> '{}' END""",
)


def _views(sql: _Dialect) -> str:
    moment, shape = sql.moment.format, sql.json.format("shapes.body")
    values = sql.elements.format(sql.json.format("readings"))
    name = f"{shape} -> 'names' ->> each.key"
    source = "records JOIN devices ON devices.id = records.device JOIN shapes ON shapes.id = shape"
    where = "WHERE flags & 31 = 0 AND records.type < 4"
    common = f"""records.id AS record,
        uid || '-' || substr('mpse', CAST(records.type AS integer) + 1, 1) || key_time
            || CASE fingerprint WHEN 0 THEN '' ELSE '-' || {sql.hex.format("fingerprint")} END
            AS key,
        devices.name AS device, site, {shape} ->> 'project' AS project,
        {shape} ->> 'entity' AS entity, {moment(_TIME)} AS time, {_TIME} AS time_ms"""
    about = f"""{common}, {moment("key_time + ingest_offset")} AS ingested_at,
        {shape} ->> 'time_source' AS time_source"""
    position = ", ".join(
        f"(SELECT {sql.as_number} FROM {values} WHERE {name} = '{each}') AS {each}"
        for each in ("lat", "lon", "alt", "accuracy", "speed", "course")
    )
    # A record with one plain delivery lists none, and its row and shape say everything.
    listed = sql.json.format(sql.text.format("detail"))
    deliveries = sql.elements.format(f"coalesce(nullif({listed} -> 0, '[]'), '[[]]')")
    contact = sql.json.format("body")

    def number(place: int, otherwise: str = "NULL") -> str:
        return f"coalesce(CAST(each.value ->> {place} AS bigint), {otherwise})"

    def receipt(pick: str, column: str, batch: str) -> str:
        return moment(f"""(SELECT {pick}({column}) FROM claims JOIN batches ON batches.id = {batch}
            WHERE claims.record = records.id)""")

    def pulse(key: str) -> str:
        return f"CAST({contact} -> 'pulse' ->> '{key}' AS bigint)"

    return f"""
CREATE INDEX records_by_device ON records (device, ({sql.indexed_time.format(_TIME)}))
WHERE flags & 31 = 0 AND type < 4;

CREATE VIEW valid_records AS SELECT {about}, {shape} ->> 'type' AS type, revision,
    {receipt("min", "collected_at", "first_batch")} AS collected_at,
    {receipt("max", "loaded_at", "last_batch")} AS loaded_at
FROM {source} {where};

CREATE VIEW record_values AS SELECT {about}, {shape} ->> 'type' AS type,
    {name} AS name, {sql.as_number} AS number, {sql.as_text} AS text
FROM {source}, {values} {where};

CREATE VIEW positions AS SELECT {about}, {position} FROM {source} {where} AND records.type = 1;

CREATE VIEW deliveries AS SELECT {common}, each.key = 0 AS is_first,
    coalesce(each.value ->> 7, {shape} ->> 'gateway') AS gateway,
    coalesce(each.value ->> 0, {shape} ->> 'path') AS path,
    coalesce(each.value ->> 1, {shape} ->> 'source') AS source,
    {moment(f"key_time + {number(2, 'ingest_offset')}")} AS ingested_at,
    {moment(f"key_time + {number(3)}")} AS path_time, {number(4, "1")} AS count
FROM {source}, {deliveries} {where};

CREATE VIEW gateways AS SELECT gateway,
    {moment("heard_ms")} AS heard_at,
    CASE WHEN connected THEN {moment("heard_ms + 2.5 * every + 1000")} END AS live_until,
    {
        moment('''(SELECT max(collected_at) FROM senders JOIN batches ON batches.id = last_batch
        WHERE senders.gateway = known.gateway)''')
    } AS collected_at,
    clock_ms - heard_ms AS clock_ahead_ms, backlog, set_aside, undecodable, disk_free_mb
FROM (SELECT gateway, CAST({contact} ->> 'heard_at' AS bigint) AS heard_ms,
        {contact} -> 'connected' = 'true' AS connected,
        CASE WHEN {pulse("interval")} > 31536000000 THEN 31536000000
            ELSE coalesce({pulse("interval")}, 0) END AS every,
        {pulse("time")} AS clock_ms, {pulse("backlog")} AS backlog,
        coalesce({pulse("set_aside")}, 0) AS set_aside, {pulse("undecodable")} AS undecodable,
        {pulse("disk_free_mb")} AS disk_free_mb
    FROM (SELECT gateway FROM senders UNION SELECT gateway FROM contacts) AS names
    LEFT JOIN contacts USING (gateway)) AS known;
"""


SQLITE_1: Final = _views(_SQLITE)
POSTGRES_1: Final = _views(_POSTGRES)
