"""A receiver's views for other programs, written once. docs/sql-views.md describes them."""

from typing import Final, NamedTuple

_TIME: Final = "key_time + time_offset"
_SOURCE: Final = (
    "records JOIN devices ON devices.id = records.device JOIN shapes ON shapes.id = shape"
)


class _Dialect(NamedTuple):
    """Expressions, each with a place for its argument."""

    moment: str  # from milliseconds
    indexed_time: str  # likewise, as queries will ask for it
    json: str  # from text
    text: str  # from bytes
    hex: str
    elements: str  # a table `each` of a JSON array's `value` and its `key`, from 0
    members: str  # likewise of an object's, as `member`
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
    members="json_each({}) AS member",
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
    members="jsonb_each(CAST({} AS jsonb)) AS member",
    as_number="""CASE jsonb_typeof(each.value) WHEN 'number' THEN CAST(each.value AS float8)
        WHEN 'boolean' THEN CAST(CAST(each.value AS boolean) AS integer) END""",
    as_text="""CASE WHEN jsonb_typeof(each.value) IN ('string', 'array', 'object')
        THEN each.value #>> '{}' END""",
)


def _common(sql: _Dialect, time: str = _TIME) -> str:
    shape = sql.json.format("shapes.body")
    return f"""records.id AS record,
        uid || '-' || substr('mpselagtir', CAST(records.type AS integer) + 1, 1) || key_time
            || CASE fingerprint WHEN 0 THEN '' ELSE '-' || {sql.hex.format("fingerprint")} END
            AS key,
        devices.name AS device, site, {shape} ->> 'project' AS project,
        {shape} ->> 'entity' AS entity, {sql.moment.format(time)} AS time, {time} AS time_ms"""


def _views(sql: _Dialect) -> str:
    moment, shape = sql.moment.format, sql.json.format("shapes.body")
    values = sql.elements.format(sql.json.format("readings"))
    name = f"{shape} -> 'names' ->> each.key"
    where = "WHERE flags & 31 = 0 AND records.type < 4"
    common = _common(sql)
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
FROM {_SOURCE} {where};

CREATE VIEW record_values AS SELECT {about}, {shape} ->> 'type' AS type,
    {name} AS name, {sql.as_number} AS number, {sql.as_text} AS text
FROM {_SOURCE}, {values} {where};

CREATE VIEW positions AS SELECT {about}, {position} FROM {_SOURCE} {where} AND records.type = 1;

CREATE VIEW deliveries AS SELECT {common}, each.key = 0 AS is_first,
    coalesce(each.value ->> 7, {shape} ->> 'gateway') AS gateway,
    coalesce(each.value ->> 0, {shape} ->> 'path') AS path,
    coalesce(each.value ->> 1, {shape} ->> 'source') AS source,
    {moment(f"key_time + {number(2, 'ingest_offset')}")} AS ingested_at,
    {moment(f"key_time + {number(3)}")} AS path_time, {number(4, "1")} AS count
FROM {_SOURCE}, {deliveries} {where};

CREATE VIEW gateways AS SELECT gateway,
    {moment("heard_ms")} AS heard_at,
    CASE WHEN connected THEN {moment("heard_ms + 2.5 * every + 1000")} END AS live_until,
    {
        moment('''(SELECT max(collected_at) FROM senders JOIN batches ON batches.id = last_batch
        WHERE senders.gateway = known.gateway)''')
    } AS collected_at,
    clock_ms - heard_ms AS clock_ahead_ms, backlog, set_aside, undecodable, disk_free_mb, lost
FROM (SELECT gateway, CAST({contact} ->> 'heard_at' AS bigint) AS heard_ms,
        {contact} -> 'connected' = 'true' AS connected,
        CASE WHEN {pulse("interval")} > 31536000000 THEN 31536000000
            ELSE coalesce({pulse("interval")}, 0) END AS every,
        {pulse("time")} AS clock_ms, {pulse("backlog")} AS backlog,
        coalesce({pulse("set_aside")}, 0) AS set_aside, {pulse("undecodable")} AS undecodable,
        {pulse("disk_free_mb")} AS disk_free_mb, coalesce({pulse("lost")}, 0) AS lost
    FROM (SELECT gateway FROM senders UNION SELECT gateway FROM contacts) AS names
    LEFT JOIN contacts USING (gateway)) AS known;
"""


def _result_views(sql: _Dialect) -> str:
    """They choose between our results and the gateways' as views/derived.py does."""
    moment, shape = sql.moment.format, sql.json.format("shapes.body")
    values = sql.elements.format(sql.json.format("readings"))

    def field(name: str, kind: str = sql.as_number) -> str:
        return f"(SELECT {kind} FROM {values} WHERE {shape} -> 'names' ->> each.key = '{name}')"

    def seconds(name: str) -> str:
        return f"{field(name)} / 1000"

    def readings_in(row: str) -> str:
        return f"""(SELECT sum(CAST(member.value ->> 0 AS bigint))
            FROM {sql.members.format(f"{row}.metrics")})"""

    def statistic(place: int) -> str:
        return f"CAST(member.value ->> {place} AS float8)"

    def any_other(condition: str) -> str:
        return f"""EXISTS (SELECT 1 FROM all_results AS other
            WHERE other.device_id = this.device_id AND {condition})"""

    ours = "other.gateway IS NULL AND other.type > 4 AND other.type < 9"
    is_rival = (
        "other.type = this.type AND other.time_ms = this.time_ms AND other.end_ms = this.end_ms"
    )
    comes_first = "coalesce(other.gateway, '') < coalesce(this.gateway, '')"
    counts_more = f"""{is_rival} AND other.record != this.record
    AND ({readings_in("other")} > {readings_in("this")}
    OR {readings_in("other")} = {readings_in("this")} AND {comes_first})"""
    is_same_alarm = f"""{ours} AND other.type = 5 AND other.rule = this.rule
        AND other.time_ms <= coalesce(this.end_ms, other.time_ms)
        AND this.time_ms <= coalesce(other.end_ms, this.time_ms)"""
    shared = f"""record, this.key, device, site, project, entity, time, time_ms,
        {moment("end_ms")} AS end_time, gateway, revision, computed_at"""
    arrival = """(SELECT min(collected_at) FROM claims JOIN batches ON batches.id = first_batch
        WHERE claims.record = records.id)"""
    return f"""
CREATE VIEW all_results AS SELECT {_common(sql, "key_time")}, records.device AS device_id,
    records.type AS type, {shape} ->> 'type' AS kind, {shape} ->> 'gateway' AS gateway, revision,
    {moment("key_time + ingest_offset")} AS computed_at, CAST({field("end")} AS bigint) AS end_ms,
    {field("metrics", sql.as_text)} AS metrics, {field("observed")} AS observed,
    {field("open")} = 1 AS is_open, {field("ongoing")} = 1 AS is_ongoing,
    {field("explanation", sql.as_text)} AS explanation, {seconds("inferred")} AS inferred_s,
    {field("distance")} AS distance_m, {field("inferred_distance")} AS inferred_m,
    {field("lat")} AS start_lat, {field("lon")} AS start_lon,
    {field("end_lat")} AS end_lat, {field("end_lon")} AS end_lon,
    {field("rule", sql.as_text)} AS rule, {field("value")} AS value,
    {field("backfill")} = 1 AS was_backfill,
    {field("announced_at")} + {field("ttl")} AS news_until, {arrival} AS arrived_ms
FROM {_SOURCE} WHERE flags & 31 = 0;

CREATE VIEW rollups AS SELECT {shared}, is_open AS ongoing,
    CASE end_ms - time_ms WHEN 60000 THEN '1m' WHEN 3600000 THEN '1h' WHEN 86400000 THEN '1d' END
        AS period,
    observed, member.key AS metric, CAST(member.value ->> 0 AS bigint) AS count,
    {statistic(1)} AS min, {statistic(2)} AS max, {statistic(3)} / {statistic(0)} AS mean,
    {statistic(4)} AS last
FROM all_results AS this, {sql.members.format("metrics")}
WHERE this.type = 9 AND NOT {any_other(counts_more)};

CREATE VIEW derived AS SELECT {shared}, kind, coalesce(is_ongoing, end_ms IS NULL) AS ongoing,
    CAST(end_ms - time_ms AS float8) / 1000 AS duration_s, explanation, inferred_s, distance_m,
    inferred_m, start_lat, start_lon, end_lat, end_lon, rule, value,
    was_backfill OR CASE WHEN type = 5
        THEN coalesce(arrived_ms > news_until AND end_ms <= arrived_ms, false) END AS backfill
FROM all_results AS this WHERE type > 4 AND type < 9 AND CASE
    WHEN gateway IS NULL THEN true
    WHEN type = 5 THEN NOT {any_other(is_same_alarm)}
    WHEN {any_other(f"{is_rival} AND {comes_first}")} THEN false
    WHEN type = 6 THEN NOT (EXISTS (SELECT 1 FROM lanes WHERE lane = 1 AND signature != 0)
        AND (EXISTS (SELECT 1 FROM records WHERE records.device = this.device_id
            AND flags & 31 = 0 AND records.type < 4 AND records.type + 0 < 3)
        OR {any_other(f"{ours} AND other.type = 6")}))
    ELSE NOT {any_other(f"{ours} AND other.type > 6")} END;
"""


SQLITE_1: Final = _views(_SQLITE) + _result_views(_SQLITE)
POSTGRES_1: Final = _views(_POSTGRES) + _result_views(_POSTGRES)
