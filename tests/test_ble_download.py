"""An OpenCollar's log download without a radio: pieces, dialogue, allow-list and pause."""

import base64
import re
from pathlib import Path

import pytest
from bleak.backends.device import BLEDevice
from hypothesis import given
from hypothesis import strategies as st

from tests.support import collar, vectors
from waystation.clock import ClockSpan, Stamp
from waystation.times import HOUR, MINUTE
from waystation.transports.ble import commands
from waystation.transports.ble.adverts import Advert
from waystation.transports.ble.download import Download, Result
from waystation.transports.ble.pause import Pause
from waystation.transports.ble.radio import Connection
from waystation.transports.ble.reassembly import Reassembler

ROOT = Path(__file__).parents[1]
END = bytes.fromhex("1ff302bb01")
STATUS = b"\x04" + collar.status()
FIXES = [collar.stored(2, collar.full_fix(n, -24.0, 31.5), n) for n in range(10**9, 10**9 + 12)]


def count(records):
    return b"\x0e\x94\x05\x00" + records.to_bytes(4, "little")


def cut(frames, size):
    return [frame[at : at + size] for frame in frames for at in range(0, len(frame), size)]


def feed(download, notifications):
    return [frame for each in notifications for frame in download.feed(each, 0)]


@vectors.needs_vectors
def test_the_public_dialogue():
    steps = vectors.load("opencollar/multipath/deliveries.jsonl")
    steps = [step for step in steps if step["path"] == "ble"]
    download, written, kept = Download("1234", 247, 0), [], []
    for step in steps:
        written += filter(None, [download.take_command()])
        kept += download.feed(bytes.fromhex(step["hex"]), 0)
    assert [each.hex() for each in written] == [steps[0]["request"], "20bb0100", "20b300"]
    assert [each.hex() for each in kept] == [step["hex"] for step in steps[2:5]]
    assert (download.result, download.records) == (Result(), 18)


@vectors.needs_vectors
@pytest.mark.parametrize("size", [20, 21, 39, 40, 61, 62, 100, 182, 244, 247, 249])
@pytest.mark.parametrize("mtu_is_known", [True, False])
def test_a_month_of_log_comes_through_any_mtu(size, mtu_is_known):
    (path,) = (vectors.ROOT / "opencollar/rawlog").glob("raw_logs*")
    frames = [base64.b64decode(line) for line in path.read_text().split()]
    download = Download(None, size if mtu_is_known else 20, 0)
    assert feed(download, cut([*frames, END, count(2162)], size)) == frames
    assert (download.result, download.records) == (Result(), 2162)


records = st.builds(
    lambda port, data: collar.stored(port, collar.message(0xF7, data), 0x1D1D1D1D),
    st.sampled_from([2, 6, 31]),
    st.binary(max_size=50) | st.sampled_from([b"\x1d" * 40, END * 8]),
)
log_frames = st.lists(records, min_size=1, max_size=4).map(lambda some: collar.log_frame(*some))


@given(st.lists(log_frames | st.just(STATUS), max_size=8), st.integers(20, 249))
def test_frames_are_the_same_however_they_are_cut(frames, size):
    pieces = Reassembler(size)
    whole = [frame for piece in cut([*frames, END], size) for frame in pieces.feed(piece)]
    assert whole == [*frames, END]


@given(st.lists(st.binary(max_size=260) | st.sampled_from([END, count(0), b"\x1d"]), max_size=30))
def test_garbage_provokes_no_other_command_and_no_exception(notifications):
    download = Download("0042", 20, 0)
    for notification in notifications:
        if command := download.take_command():
            commands.check(command)
        assert all(0 < len(frame) <= 260 for frame in download.feed(notification, 0))
    download.interrupt("it ended")
    assert download.result is not None


def test_an_interrupted_frame_keeps_its_whole_records():
    frames = [collar.log_frame(*FIXES[:6]), collar.log_frame(*FIXES[6:])]
    download = Download(None, 20, 0)
    kept = feed(download, cut(frames, 20)[:17]) + download.interrupt("the connection ended")
    assert kept == [frames[0], collar.log_frame(*FIXES[6:8])]
    assert download.result == Result("the connection ended after 8 records")


def test_the_end_marker_is_not_believed_without_the_count():
    download = Download(None, 247, 0)
    feed(download, [collar.log_frame(*FIXES[:6]), END])
    assert download.result is None
    feed(download, [count(12)])
    assert download.result == Result("6 records came, but the collar counts 12", is_short=True)


def test_a_collar_that_never_ends_is_left():
    download = Download(None, 247, 0)
    assert download.feed(collar.log_frame(FIXES[0]), 5 * 3600) == [collar.log_frame(FIXES[0])]
    assert download.result == Result("time ran out after 1 records")


def test_settings_are_counted_but_not_kept():
    setting = collar.message(0x2A, bytes([1, 2, 3, 4]))
    log = collar.log_frame(FIXES[0], collar.stored(3, setting, 10**9), FIXES[1])
    download = Download(None, 247, 0)
    kept = feed(download, [b"\x03" + setting, commands.unlock("1234"), log, END, count(3)])
    assert kept == [collar.log_frame(*FIXES[:2])]
    assert download.result == Result()


def test_the_allow_list_holds_three_commands():
    allowed = set()
    for port in (3, 32):
        for command in range(256):
            for arguments in (b"", b"\0", b"\1", bytes(12), bytes(16), b"\xff" * 16):
                data = bytes([port, command, len(arguments)]) + arguments
                try:
                    commands.check(data)
                except commands.ForbiddenWriteError:
                    continue
                allowed.add(data.hex())
    assert allowed == {"20b300", "20bb0100", "20c210" + "00" * 16}


@pytest.mark.parametrize("data", ["20ba00", "20cd00", "20b30020ba00", "20c210" + "00" * 16 + "0a"])
async def test_a_connection_refuses_any_other_write(data):
    device = BLEDevice("C0:00:00:00:01:01", None, {"path": "/never/connected"})
    with pytest.raises(commands.ForbiddenWriteError):
        await Connection(Advert(device.address, None, None, {}, device)).write(bytes.fromhex(data))


def test_nothing_else_in_the_project_can_write_to_a_device():
    files = [*ROOT.glob("transports/**/*.py"), *ROOT.glob("firmware_profiles/**/*.py")]
    writes = re.compile(r"write_gatt_\w+|WriteValue|AcquireWrite")
    found = [(file.name, hit) for file in files for hit in writes.findall(file.read_text())]
    assert sorted(found) == [("fake_bluez.py", "WriteValue"), ("radio.py", "write_gatt_char")]


INTERVAL = 12 * HOUR
WALL = 1_783_000_000_000


def stamp(uptime, wall=WALL, boot="first", trusted=False):
    return Stamp(wall, ClockSpan(boot, wall - uptime, "ntp" if trusted else None))


@pytest.mark.parametrize(
    ("now", "hours_left"),
    [
        (stamp(3 * HOUR, WALL + 999 * HOUR, trusted=True), 10),
        (stamp(3 * HOUR, 0), 10),
        (stamp(HOUR, WALL + 999 * HOUR, "second"), 11),
        (stamp(HOUR, WALL + 5 * HOUR, "second", trusted=True), 7),
        (stamp(12 * HOUR, WALL - 999 * HOUR, "second", trusted=True), 0),
    ],
)
def test_a_wrong_clock_neither_ends_nor_stretches_the_pause(now, hours_left):
    pause = Pause().after(Result(), stamp(HOUR, trusted=True), INTERVAL)
    assert pause.left(now, INTERVAL) == hours_left * HOUR


def test_short_boots_add_up_to_a_pause():
    pause = Pause().after(Result(), stamp(0), INTERVAL)
    for boot in ("first", "second", "third"):
        pause = pause.carried_to(stamp(3 * HOUR, 0, boot))
    assert pause.left(stamp(HOUR, 0, "fourth"), INTERVAL) == 2 * HOUR
    assert pause.left(stamp(HOUR, 0, "fourth"), interval=HOUR) == 0


def test_failures_are_retried_ever_more_slowly_and_a_short_count_once():
    failed, short = Result("cut"), Result("short", is_short=True)
    pause, minutes = Pause(), []
    for result in (failed, None, failed, Result(), short, short, *[failed] * 10):
        pause = pause.after(result, stamp(0), INTERVAL)
        minutes.append(pause.length // MINUTE)
    assert minutes[:7] == [5, 10, 20, 720, 5, 720, 5]
    assert minutes[-1] == 720
