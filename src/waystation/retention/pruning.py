"""The end of a pass: letting go of what the removed records leave behind."""

from collections.abc import Iterator
from typing import Final

from waystation.store import queries
from waystation.store.gateway import GatewayStore

WORTH_A_SCAN: Final = 1000  # new shapes
_LATEST_PRUNING: Final = "pruned shapes"
_SHAPES_PER_STEP: Final = 200
_PAGES_PER_STEP: Final = 1024
_WORTH_GIVING_BACK: Final = 0.02  # of the file, as new records soon fill less


def prune_shapes(store: GatewayStore, *, is_pressing: bool) -> Iterator[None]:
    """A device's may never repeat. As this reads every record, it waits for them to double."""
    connection, memory = store.connection, store.memory("")
    newest = connection.execute("SELECT max(id) FROM shapes").get or 0
    then, kept, removed_then = memory.get(_LATEST_PRUNING) or (0, 0, 0)
    removed = store.removal.standing().removed
    removed_now = removed.keys + removed.results
    is_due = newest - then >= max(kept, WORTH_A_SCAN) or (is_pressing and kept >= WORTH_A_SCAN)
    if not is_due or removed_now - removed_then < min(WORTH_A_SCAN, kept) or not removed_now:
        return
    used, head = {newest}, store.records.head()  # the newest stays, so that no id is used twice

    def note(table: str, condition: str, *bindings: int) -> None:
        sql = f"SELECT DISTINCT shape FROM {table} WHERE {condition}"
        used.update(shape for (shape,) in queries.all_rows(connection, sql, bindings))

    for after in range(0, head, queries.ROWS_SEARCHED_AT_ONCE):
        for table in ("records", "expired", "last_values"):
            note(table, "id > ? AND id <= ?", after, after + queries.ROWS_SEARCHED_AT_ONCE)
        yield
    after = 0
    sql = f"SELECT id FROM shapes WHERE id > ? AND id < ? ORDER BY id LIMIT {_SHAPES_PER_STEP}"
    while shapes := queries.all_rows(connection, sql, (after, newest)):
        for column in ("id", "changed"):  # records that have come or changed since
            note("records", f"{column} > ?", head)
        head, after = store.records.head(), shapes[-1][0]
        if unused := [each for each in shapes if each[0] not in used]:
            with store.transaction():
                connection.executemany("DELETE FROM shapes WHERE id = ?", unused)
                store.records.shapes.clear_cache()
        yield
    with store.transaction():
        memory.set(_LATEST_PRUNING, (newest, len(used), removed_now))


def give_space_back(store: GatewayStore, *, is_pressing: bool) -> Iterator[None]:
    if store.reserve and store.reserve.is_all_there_is:
        return  # or whoever filled the disk would take it
    used, free = store.removal.bytes_used_and_free()
    if free > (0 if is_pressing else used * _WORTH_GIVING_BACK):
        before = free + 1
        while 0 < free < before:
            store.removal.give_back(_PAGES_PER_STEP)
            before, free = free, store.removal.bytes_used_and_free()[1]
            yield
        store.connection.wal_checkpoint()  # only now does the file shrink
