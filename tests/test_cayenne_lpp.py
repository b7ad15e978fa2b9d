import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import vectors
from tests.support.sensor_frames import GRAVITY, profile, values_of
from waystation import values
from waystation.firmware_profiles.cayenne_lpp.profile import MAX_BYTES
from waystation.profile import Frame

LPP = profile("cayenne-lpp")
TO_COMMON_UNIT = {113: GRAVITY, 115: 100}
FIELDS = {
    "036700ff": {"temperature_3": 25.5},
    "0567ff9c": {"temperature_5": -10.0},
    "036851": {"humidity_3": 40.5},
    "007327bf": {"pressure_0": 101750},
    "ff860064ff9c0000": {
        "angular_speed_x_255": 1,
        "angular_speed_y_255": -1,
        "angular_speed_z_255": 0,
    },
}


def uplink(payload):
    return LPP.decode(Frame(bytes.fromhex(payload), "lorawan", 1))


@vectors.needs_vectors
def test_the_public_vectors():
    cases = vectors.load("lorawan/cayenne-lpp.json")
    assert cases
    for case in cases:
        decoded = uplink(case["payload"])
        assert len(decoded.problems) == ("error" in case), case["name"]
        measured, positions = [], []
        for field in case.get("expect", []):
            channel, kind, value = field["channel"], field["type"], field["value"]
            if kind == 136:
                names = ("lat", "lon", "alt", "channel")
                positions.append(dict(zip(names, [*value, channel], strict=True)))
                continue
            for part in value if isinstance(value, list) else [value]:
                unit = TO_COMMON_UNIT.get(kind)
                measured.append((channel, pytest.approx(part * unit, abs=5.1e-4) if unit else part))
        assert [r.values for r in decoded.readings if r.type == "position"] == positions
        found = [
            (next(int(word) for word in name.split("_") if word.isdigit()), value)
            for reading in decoded.readings
            if reading.type == "measurement"
            for name, value in reading.values.items()
        ]
        assert found == measured, case["name"]


@given(st.lists(st.sampled_from(list(FIELDS)), min_size=1, unique=True), st.data())
def test_names_depend_neither_on_the_other_fields_nor_on_a_cut(fields, data):
    def merged(fields):
        return {name: value for field in fields for name, value in FIELDS[field].items()}

    whole = uplink("".join(fields))
    assert (values_of(whole), whole.problems) == ([merged(fields)], [])
    lost = data.draw(st.integers(1, len(fields[-1]) // 2 - 1))
    cut = uplink("".join(fields)[: -2 * lost])
    assert values_of(cut) == ([merged(fields[:-1])] if fields[:-1] else [])
    assert cut.problems == ["the last value is cut short"]


def test_the_longest_frame_fits_in_a_record():
    (found,) = values_of(uplink("0187010203" * (MAX_BYTES // 5)))
    assert len(found) == MAX_BYTES // 5 * 3
    assert values.fits(found)
