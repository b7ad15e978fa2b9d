"""One field's description, read from bytes and written back."""

import struct
import tomllib
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waystation.config.table import ConfigError, Table
from waystation.firmware_profiles.binary_fields import TYPES, read_field


def field(keys, **defaults):
    table = Table(tomllib.loads(f"f = {{ {keys} }}")["f"], "f")
    made = read_field(table, **defaults)
    table.finish()
    return made


BOTH_WAYS = [
    ('type = "float32"', "42f6e979", 123.456),
    ('type = "float32", order = "CDAB"', "e97942f6", 123.456),
    ('type = "float32", order = "BADC"', "f64279e9", 123.456),
    ('type = "float32", order = "DCBA"', "79e9f642", 123.456),
    ('type = "float32", scale = 0.1', "43590000", 21.7),
    ('type = "float32"', "4ed48bc2", 1782964480.0),
    ('type = "float16"', "3555", 0.3333),
    ('type = "float64", order = "little"', struct.pack("<d", -0.1).hex(), -0.1),
    ('type = "uint64", order = "CDAB"', "0708050603040102", 0x0102030405060708),
    ('type = "uint16", order = "CDAB"', "0102", 0x0102),
    ('type = "uint16", order = "BADC"', "0201", 0x0102),
    ('type = "uint8", order = "CDAB"', "07", 7),
    ('type = "int24", order = "little"', "feffff", -2),
    ('type = "int16", scale = 0.1', "00d9", 21.7),
    ('type = "uint8", scale = 0.01, offset = 2', "a1", 3.61),
    ('type = "uint16", scale = 10, offset = 50000', "0003", 50030),
    ('type = "uint16", scale = 175, divisor = 65535, offset = -45, decimals = 2', "6666", 25.0),
    ('type = "uint16", bits = [4, 11]', "0ab0", 0xAB),
    ('type = "int8", bits = [7, 4]', "e0", -2),
    ('type = "int16", bit = 15', "8000", True),
    ('type = "int8", names = { 1 = "open", 0xff = "jammed" }', "ff", "jammed"),
    ('type = "uint8", names = { 1 = "open" }', "09", "9"),
    ('type = "text", length = 6', "6d6173740000", "mast"),
    ('type = "text", length = 4, order = "BADC"', "616d7473", "mast"),
    ('type = "hex", length = 3', "00a1ff", "00a1ff"),
]


@pytest.mark.parametrize(("keys", "sent", "value"), BOTH_WAYS)
def test_a_value_is_read_and_written(keys, sent, value):
    frame = b"\xee" + bytes.fromhex(sent) + b"\xee"
    assert repr(field(keys).read(frame, 1)) == repr(value)
    written = bytearray(b"\xee" + bytes(len(frame) - 2) + b"\xee")
    field(keys).write(written, 1, value)
    assert written == frame


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ('type = "int16", scale = 0.01, invalid = 0x7FFF', "7fff"),
        ('type = "int16", invalid = [1, 0x8000]', "8000"),
        ('type = "int16", invalid = -32768, order = "little"', "0080"),
        ('type = "uint8", bits = [0, 3], invalid = 15', "2f"),
        ('type = "float32", invalid = -9999', "c61c3c00"),
        ('type = "float32", invalid = [-999.9]', struct.pack(">f", -999.9).hex()),
        ('type = "float32"', "7fc00000"),
        ('type = "float64", scale = 1000', "7fefffffffffffff"),
        ('type = "text", length = 2', "ffff"),
    ],
)
def test_what_stands_for_no_value_is_none(keys, sent):
    assert field(keys).read(bytes.fromhex(sent), 0) is None


def test_a_default_order_turns_numbers_but_not_text():
    assert field("", order="little", default_type="uint16").read(b"\1\0", 0) == 1
    assert field('type = "text", length = 2', order="little").read(b"ok", 0) == "ok"


def test_short_data_is_never_read_as_zeros():
    with pytest.raises(ValueError, match="too few"):
        field('type = "uint32"').read(b"\1\2\3\4", 1)


def test_writing_keeps_other_bits_and_stops_at_the_limit():
    data = bytearray(b"\x81")
    field('type = "uint8", bits = [2, 4]').write(data, 0, 1000)
    assert data == b"\x9d"


@given(st.integers(-(2**31), 2**31 - 1), st.sampled_from(["0.1", "0.0625", "1e-7", "-0.002"]))
def test_scaling_gives_the_decimal_that_a_person_would(raw, scale):
    value = field(f'type = "int32", scale = {scale}, offset = -273.15').read(
        struct.pack(">i", raw), 0
    )
    assert Decimal(repr(value)) == raw * Decimal(scale) - Decimal("273.15")


@given(st.sampled_from(TYPES), st.sampled_from(["big", "little"]), st.integers(0, 2**40))
def test_a_sample_reads_back(kind, order, seed):
    more = "length = 4" if kind in ("text", "hex") else "scale = 0.5, invalid = 0"
    each = field(f'type = "{kind}", order = "{order}", {more}')
    data = bytearray(each.size)
    each.write(data, 0, each.sample(seed))
    assert each.read(bytes(data), 0) == pytest.approx(each.sample(seed), abs=0.01)


@pytest.mark.parametrize(
    ("keys", "key", "fix"),
    [
        ("", "type", "Add it"),
        ('type = "unit16"', "type", "Did you mean uint16?"),
        ('type = "uint24", order = "CDAB"', "order", '"little"'),
        ('type = "uint8", scale = 0', "scale", "scale = 10"),
        ('type = "uint8", bits = [4, 8]', "bits", "to 7"),
        ('type = "uint8", bits = [1, 2], bit = 1', "bits", "Keep one"),
        ('type = "uint8", invalid = 256', "invalid", "0 to 255"),
        ('type = "int16", invalid = 327.67', "invalid", "0x7FFF"),
        ('type = "float16", invalid = 1e30', "invalid", "before scaling"),
        ('type = "uint8", names = { open = 1 }', "names.open", '0 = "closed"'),
        ('type = "uint8", scale = 2, names = { 1 = "a" }', "names", "Remove scale"),
        ('type = "text"', "length", "Add it"),
        ('type = "float32", bits = [0, 1]', "bits", "Use one of"),
    ],
)
def test_a_fault_names_the_key_and_the_fix(keys, key, fix):
    with pytest.raises(ConfigError) as caught:
        field(keys)
    assert str(caught.value).startswith(f"f.{key}: ")
    assert fix in str(caught.value)


def test_a_value_too_large_for_any_float_is_written_as_infinity():
    data = bytearray(8)
    field('type = "float64", scale = 1e-30').write(data, 0, -1e300)
    assert data == struct.pack(">d", float("-inf"))
