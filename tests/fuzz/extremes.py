"""Extreme values and sizes, which flipping bytes would seldom come to."""

import math
import re
from datetime import UTC, datetime

import msgspec

from waystation.times import EARLIEST, LATEST

_INTEGERS = [0, -1, 2, 255, 2**16, 2**31, 2**32, 2**53, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]
_INTEGERS += [EARLIEST, LATEST, LATEST + 1, LATEST - EARLIEST, EARLIEST - LATEST]
_VALUES = [
    *_INTEGERS,
    *(math.nan, math.inf, 1.7e308, -1.7e308, 5e-324, -0.0, 0.5, None, True),
    *("", "\0", "\n", "x" * 129, "lat", "\U0010ffff", b"\xff", datetime(2026, 7, 1, tzinfo=UTC)),
    *([], [[]], [None], [0, 1], {}, {"": 1}, {1: 1}, {"a": {"b": []}}),
    msgspec.msgpack.Ext(1, b"x"),
]
_WORDS = [str(each).encode() for each in (*_INTEGERS, 2**64, 10**30, 10**400)] + [
    *b"NaN nan inf -Infinity 1e999 1.7e308 -1.7e308 5e-324 1e-300 -0.0 0.5 null true 9999".split(),
    *rb'"" " " [] {} [[]] [{}] {"a":1} {a=1} "\u0000" "\ud800" "\n" "nan" "1e999" "[" "%"'.split(),
    *(b'"%s"' % each for each in (b"x" * 129, b"\xff", b"0s", b"999999999w", b"http://[")),
    *(each.encode() for each in ("\u00b2", "\u0663", "\u0130", "\u017f", "\u2028", "\0")),
    *(
        quote + moment + quote
        for moment in (b"0001-01-01T00:00:00+23:59", b"9999-12-31T23:59:59-23:59", b"0001-01-01")
        for quote in (b"", b'"')
    ),
]
# Whatever stands before : or = in quotes is a key, and is mostly left alone.
_TOKEN = re.compile(rb'"[^"\n]*"[:=]|("[^"\n]*"|[-+]?\d[\w.]*|true|false|null)')


def _in_text(data, chance, words=_WORDS):
    spans = [match.span() for match in _TOKEN.finditer(data) if match.lastindex]
    if not spans:
        return None
    start, end = chance.choice(spans)
    word = chance.choice(words)
    if data[start] == ord('"') and chance.random() < 0.3:  # within the quotes
        start = end = chance.randrange(start + 1, end)
        word = word.strip(b'"')
    return data[:start] + word + data[end:]


def _in_msgpack(data, chance, values=_VALUES):
    try:
        holder = [msgspec.msgpack.decode(data)]
    except (msgspec.DecodeError, ValueError, OverflowError):
        return None
    places = [(holder, 0)]
    for parent, key in places:
        if isinstance(node := parent[key], list | dict):
            places += [(node, k) for k in (node if isinstance(node, dict) else range(len(node)))]
    parent, key = chance.choice(places)
    parent[key] = chance.choice(values)
    return msgspec.msgpack.encode(holder[0])


SWAPS = {"text": _in_text, "msgpack": _in_msgpack}


def stretch(data, syntax, size, chance):
    """With a few of its bytes repeated up to this size, or with one value very deep or long."""
    # Just under Python's limit, a value can be parsed and yet be too deep to print.
    depth = chance.choice([chance.randrange(8, 1000), chance.randrange(980, 1000), size // 8])
    if syntax == "text" and chance.random() < 0.4:
        nests = [(b"[", b"]"), (b'{"a":', b"}"), (b"{a=", b"}")]
        words = [start * depth + b"1" + end * depth for start, end in nests]
        words += [b"9" * 4300, b"9" * 5000, b"0x" + b"f" * 5000, b"0." + b"1" * 5000]
        return (_in_text(data, chance, words) or data)[:size]
    if syntax == "msgpack" and chance.random() < 0.4:
        values = [msgspec.Raw(start * depth + b"\1") for start in (b"\x91", b"\x81\xa1a")]
        return (_in_msgpack(data, chance, [*values, "x" * (size // 2), [1] * depth]) or data)[:size]
    start = chance.randrange(len(data) + 1)
    part = data[start : start + chance.choice([1, 1, 2, chance.randrange(1, 80)])] or b" "
    return data[:start] + part * ((size - len(data)) // len(part)) + data[start:]
