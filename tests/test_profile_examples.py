"""Each profile folder's examples.jsonl, replayed."""

import json
from pathlib import Path

import pytest

from waystation import plugins
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.profile import Frame

PROFILES = Path(__file__).parent.parent / "firmware_profiles"
# By folder. An example's `options` are those of a device's table, and may name a profile file.
NAMES = {point.module.split(".")[2]: name for name, point in plugins.available("profiles").items()}


@pytest.mark.parametrize("folder", sorted(p.parent.name for p in PROFILES.glob("*/profile.py")))
def test_a_profile_decodes_its_example_frames(folder):
    lines = (PROFILES / folder / "examples.jsonl").read_text().splitlines()
    assert lines
    for each in map(json.loads, lines):
        options = Table(each.get("options", {}), "", PROFILES / folder)
        payload = each["text"].encode() if "text" in each else bytes.fromhex(each["hex"])
        frame = Frame(payload, each["path"], each["port"], each.get("received_at", 0))
        decoded = read_profile(options, NAMES.get(folder)).decode(frame)
        assert len(decoded.problems) == each["problems"], each["note"]
        for reading, expected in zip(decoded.readings, each["readings"], strict=True):
            assert (reading.type, reading.time) == (expected["type"], expected["time"])
            assert reading.values.keys() == expected["values"].keys(), each["note"]
            for name, value in expected["values"].items():
                wanted = pytest.approx(value) if isinstance(value, float) else value
                assert reading.values[name] == wanted, (each["note"], name)
