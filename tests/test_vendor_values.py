"""From a codec's object to a record's values."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waystation.firmware_profiles.vendor_values import to_values


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ({"air": {"t": 1.5, "x": math.nan}, "y": None, "on": False}, {"air_t": 1.5, "on": False}),
        ({"level": {"value": 3.0, "unit": "m", "displayName": "Level"}}, {"level": 3}),
        ({"history": [1, math.inf]}, {"history": [1, None]}),
        ({"a_b": 2, "a": {"b": 1}}, {"a_b": 1, "a_b_": 2}),
        ({"Latitude": "-1.5", "Longitude": 2, "t": 3}, {"lat": -1.5, "lon": 2, "t": 3}),
        ({"gps_1": {"latitude": 1, "longitude": 2, "altitude": 3}}, {"lat": 1, "lon": 2, "alt": 3}),
        ({"latitudeDeg": 0, "longitudeDeg": 0, "battery": 3}, {"battery": 3}),
        (
            {"alt": 5, "gps": {"lat": 1, "lon": 2, "alt": 3}},
            {"lat": 1, "lon": 2, "alt": 3, "other_alt": 5},
        ),
        ({"lat": 91, "lon": 2}, {"invalid_lat": 91, "invalid_lon": 2}),
        ({"latitude": math.nan, "longitude": 2}, {"longitude": 2}),
        ({"fence": {"lat": 1, "lon": 2}}, {"fence_lat": 1, "fence_lon": 2}),
    ],
)
def test_a_codecs_object_becomes_values(data, values):
    assert to_values(data) == values


names = st.sampled_from(["lat", "lon", "latitude", "lng", "gps", "gps_lat", "value", "unit"])
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner),
    max_leaves=8,
)


@given(st.dictionaries(names, anything))
def test_key_order_changes_nothing_and_any_position_is_sound(data):
    values = to_values(data)
    assert values == to_values(dict(reversed(data.items())))
    assert None not in values.values()
    if "lat" in values and "lon" in values:
        assert abs(values["lat"]) <= 90 and abs(values["lon"]) <= 180
