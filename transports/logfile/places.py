"""A frame's place in its file, which identifies it when it has no time of its own."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Final

from waystation import times
from waystation.transport import Arrival

_FOR_EVER: Final = 36_500 * times.DAY


def identify(frames: Iterable[tuple[int, Arrival]]) -> Iterator[tuple[int, Arrival]]:
    """A frame is known by all that precedes it.

    Equal lines thus stay two readings, and importing a file again, even after it has grown,
    repeats neither.
    """
    uploaded_at = times.now()
    so_far = blake2b(digest_size=8)
    for line, arrival in frames:
        so_far.update(arrival.payload + b"\n")
        arrival.message_id, arrival.id_window = so_far.hexdigest(), _FOR_EVER
        arrival.path_time = uploaded_at
        arrival.link = {"line": line}
        yield line, arrival
