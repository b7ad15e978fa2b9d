"""What fuzzing has found, and that its targets still run. `make fuzz` does the search itself."""

import json
import os
import sys
import tomllib

import pytest

from tests.fuzz.table import TARGETS
from tests.support.inline import NOW, InlineGateway
from waystation import plugins, times, values
from waystation.config import gateway
from waystation.config.files import ConfigFile, parse_toml
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.derive.alarms.fences import Fence
from waystation.errors import UserError
from waystation.firmware_profiles.vendor_values import to_values
from waystation.naming.device_list import read_list
from waystation.profile import Frame
from waystation.salvage import opening
from waystation.transports.heartbeat.formats import read_any
from waystation.transports.satellite import cloudloop, rock7
from waystation.transports.webhook import Post

IMEI = "300000000000001"


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_runs_on_its_seeds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    target = TARGETS[name].build(tmp_path)
    assert 0 < max(map(len, target.seeds)) <= TARGETS[name].max_length
    results = [target.run(seed) for seed in target.seeds]
    if target.keep:
        assert any(results)
        target.keep(tmp_path, [*filter(None, results)])
    target.close()


def test_every_profile_has_a_target():
    assert plugins.available("profiles").keys() <= TARGETS.keys()


@pytest.mark.parametrize("stated", ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"])
def test_an_offset_cannot_move_a_time_out_of_the_calendar(stated):
    frames = {"json": json.dumps({"ts": stated, "a": 1}), "csv": f"time,a\n{stated},1"}
    for name, text in frames.items():
        (reading,) = read_profile(Table({}), name).decode(Frame(text.encode(), "file")).readings
        assert (reading.time, reading.values) == (None, {"a": 1})
        assert "outside the years 1 to 9999" in reading.bad_time
    beat = json.dumps({"ts": stated}).encode()
    assert read_any(beat, read_profile(Table({}), "json")).time is None
    with pytest.raises(UserError, match=r"Line 2 .* outside the years 1 to 9999"):
        read_list(f"name,animal,from\na,b,{stated}", None, None)


@pytest.mark.parametrize(
    ("read", "fields"),
    [
        (rock7.interpret, {"imei": IMEI, "data": "01", "momsn": "DEEP"}),
        (rock7.interpret, {"imei": "DEEP"}),
        (cloudloop.interpret, {"sbd": {"imei": IMEI, "momsn": "DEEP"}, "message": "AQ=="}),
        (cloudloop.interpret, {"sbd": {"imei": "DEEP"}}),
    ],
)
def test_a_post_is_kept_however_deep_one_of_its_values_is(read, fields):
    for depth in range(1, sys.getrecursionlimit()):
        body = json.dumps(fields).replace('"DEEP"', "[" * depth + "1" + "]" * depth).encode()
        (arrival,) = read(Post(body, "application/json", {}))
        assert arrival.payload == (body if arrival.problem else b"\1")


def test_a_codecs_long_name_is_not_copied_for_each_value_under_it():
    found = to_values({"x" * 10_000: dict.fromkeys(map(str, range(1000)), 1), "a": {"b": 1}})
    assert sum(map(len, found)) < 11_000
    assert values.sift(found, problems := []) == {"a_b": 1} and problems


def test_a_codecs_names_that_collide_do_not_grow_without_end():
    def spellings(length, depth):
        if depth == 0:
            return {"_" * length: 1}
        return {"_" * n: spellings(length - n - 1, depth - 1) for n in range(length)}

    assert max(map(len, to_values(spellings(12, 3)))) == values.MAX_NAME_LENGTH + 1


def test_a_duration_is_read_in_one_pass_over_its_spaces():
    """At this size, going back over them would take hours."""
    spaces = " " * 2**21
    assert times.parse_duration(f"{spaces}1{spaces}h{spaces}30m{spaces}") == 90 * times.MINUTE
    with pytest.raises(ValueError, match="is not a duration"):
        times.parse_duration(spaces)


@pytest.mark.parametrize(
    ("setting", "fault"),
    [
        ("heartbeat_port = 0x" + "f" * 5000, "'heartbeat_port' does not fit in 64 bits"),
        ("a." * 5000 + "a = 1", "nested more than 64 deep"),
        ("a = " + ("{" + "a." * 30 + "a = ") * 50 + "1" + "}" * 50, "nested more than 64 deep"),
        ('ts_zone = "' + "a/" * 400 + 'a"', "is not a known time zone"),
    ],
    ids=["number", "key", "tables", "zone"],
)
def test_an_extreme_setting_is_refused_in_a_sentence(tmp_path, setting, fault):
    (config := tmp_path / "a.toml").write_text(f'[gateway]\nid = "a"\n[devices.a]\n{setting}')
    with pytest.raises(UserError, match=fault):
        gateway.load(ConfigFile(config), links=True)


def test_the_bounds_on_a_config_leave_room_for_real_ones():
    text = f"# {'.' * 200}\na = [{'1.5, ' * 200}]\nb = [0xFFFFFFFFFFFFFFFF, {-(2**63)}]"
    assert parse_toml(text) == tomllib.loads(text)


def test_a_fence_of_next_to_no_height_can_be_asked_about_any_place():
    fence = Fence([[[[-1, 1e-305], [0, 0], [180, 0]]]])
    assert fence.is_near(0, 1, 10) and not fence.is_near(90, 0, 1000) and not fence.contains(90, 0)


@pytest.mark.parametrize(
    "damage", ["device = 0", "key_time = -key_time * 99", "flags = -128", "fingerprint = -1"]
)
def test_a_salvaged_row_with_a_wrong_number_holds_up_no_other(tmp_path, receiver, damage):
    with InlineGateway(tmp_path, "") as gateway:
        gateway.publish(*({"ts": NOW - n, "n": n} for n in range(3)))
        gateway.store.connection.execute(f"UPDATE records SET {damage} WHERE readings = '[1]'")
    with opening.for_command(gateway.config.store_path, "it was damaged") as store:
        assert (store.salvaging.report.saved, store.salvaging.report.lost) == (2, 1)
    with InlineGateway(tmp_path, "") as gateway:
        gateway.deliver(receiver)
    assert sorted(each["n"] for each in receiver.values()) == [0, 2]
