"""The `folder` source."""

import errno
import os
import shutil
from contextlib import asynccontextmanager

import pytest
import trio

from tests.support import vectors
from tests.support.inline import COLLAR, InlineGateway
from tests.support.processes import wait_until, waystation
from tests.support.vectors import needs_vectors
from waystation.config.gateway import read_profile
from waystation.config.table import Table
from waystation.store.worker import Worker
from waystation.supervisor import Health
from waystation.transports.logfile import scanning, taking

AT = 1_782_972_000_000
MAST = '[devices.mast]\nprofile = "csv"\n'
RAW_LOG = "raw_logs-all-{}_2026-05-10_143000.txt"


def config(settings="", devices=MAST):
    return (
        f'[sources.stick]\ntype = "folder"\npath = "usb"\nrescan = "100ms"\n{settings}\n{devices}'
    )


def rows(start, stop):
    return "".join(f"{AT + n * 1000},{n}\n" for n in range(start, stop))


def table(count, start=0):
    return "time,n\n" + rows(start, start + count)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)
    return path


async def until(probe):
    with trio.fail_after(60):
        while not probe():
            await trio.sleep(0.01)


class Bench(InlineGateway):
    """The source and the real intake, in this process."""

    def __init__(self, folder, settings="", devices=MAST):
        super().__init__(folder, config(settings, devices))
        self.usb = folder / "usb"
        self.submitted = 0
        self.on_submit = lambda: None
        self.health = Health("stick")

    @asynccontextmanager
    async def running(self):
        intake = self.intake(Worker())
        inlet = intake.inlet("stick")
        submit = inlet.submit

        async def counting(arrivals):
            self.submitted += len(arrivals)
            self.on_submit()
            return await submit(arrivals)

        inlet.submit = counting
        async with trio.open_nursery() as outer:
            outer.start_soon(intake.run, Health("intake"))
            async with trio.open_nursery() as inner:
                inner.start_soon(self.config.sources["stick"].run, inlet, self.health)
                yield
                inner.cancel_scope.cancel()
            await intake.flush()
            outer.cancel_scope.cancel()

    async def says(self, text):
        await until(lambda: text in self.health.status.detail)

    async def has_taken(self, count):
        await until(lambda: self.submitted >= count)

    def numbers(self):
        records = self.records()
        assert all(record["valid"] for record in records)
        return sorted(record["values"]["n"] for record in records)


@needs_vectors
def test_a_stick_mounted_later_is_read_once_and_left_as_it_was(site):
    devices = '[devices.collar]\nprofile = "opencollar"\nble_address = "d4:e2:33:4d:5e:6f"\n' + MAST
    gateway, stick = site.gateway(config(devices=devices)).start(), site.folder / "stick"
    gateway.wait_for_log("which is absent")
    put(stick / "notes.txt", "Whose is this?\n")
    (log,) = (vectors.ROOT / "opencollar/rawlog").glob("raw_logs-*")
    put(stick / log.name, log.read_text() + "\n")
    before = {path.name: (path.stat().st_ctime_ns, path.read_bytes()) for path in stick.iterdir()}
    usb = stick.rename(site.folder / "usb")
    gateway.wait_for_log(f"took {log.name} as collar")
    records = gateway.records("--all")
    assert sum(record["type"] == "position" for record in records) == 659
    assert f"{len(records)} new, 659 known, 0 damaged" in gateway.log and "%" not in gateway.log
    assert "file_uploaded_at" in records[0]["deliveries"][0]
    detail = gateway.status()["actors"]["sources.stick"]["detail"]
    assert "notes.txt belongs to no one device" in detail
    assert before == {p.name: (p.stat().st_ctime_ns, p.read_bytes()) for p in usb.iterdir()}

    gateway.stop()
    shutil.copytree(usb.rename(stick), usb)  # other inodes, as after mounting it again
    put(usb / "z/mast/last.csv", table(1))
    gateway.start().wait_for_log("took z/mast/last.csv")
    assert log.name not in gateway.log
    assert gateway.records("--all", "--device", "collar") == records


def test_an_import_goes_on_after_a_kill(site):
    put(site.folder / "usb/mast/big.csv", table(20_000))
    gateway = site.gateway(config()).start()
    wait_until(lambda: gateway.status()["records"])
    gateway.kill()
    gateway.start()
    wait_until(lambda: gateway.status()["records"] >= 20_000)
    status = gateway.status()
    assert (status["records"], status["undecodable"], status["conflicts"]) == (20_000, 0, 0)


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        ("", 'profile = "opencollar"'),
        ('device = "bench"\nfiles = "*.raw"', ""),
        ("", 'profile = "csv"\nencoding = "utf-16"\ncolumns = { Wind = "wind_speed" }'),
    ],
)
def test_the_simulator_leaves_a_log_that_is_taken(site, settings, device):
    gateway = site.gateway(config(f'settle = "1s"\n{settings}', f"[devices.bench]\n{device}"))
    gateway.start()
    play = ("simulate", "-c", gateway.config, "stick", "--device", "bench", "--interval", "10ms")
    assert waystation(*play).returncode == 0
    records = gateway.wait_for_records(3)
    assert [(record["device"], record["valid"]) for record in records] == [("bench", True)] * 3
    assert gateway.status()["undecodable"] == 0


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("mast/a.csv", "mast"),
        ("STICK/MAST/2026/a.csv", "mast"),
        ("mast/collar-7/a.csv", None),
        ("mast.csv", None),
        (RAW_LOG.format("SP0a1b2c"), "collar-7"),
        ("x/" + RAW_LOG.format("SP0A1B2C").replace(".txt", " (1).txt"), "collar-7"),
        ("mast/" + RAW_LOG.format("SP0a1b2c"), "mast"),
        (RAW_LOG.format("Rhino-14"), "rhino"),
        (RAW_LOG.format("old-Rhino-14"), None),
        (RAW_LOG.format("SP111111"), None),
        (RAW_LOG.format("device"), None),
    ],
)
def test_a_files_device_is_never_guessed(tmp_path, path, owner):
    others = (
        '[devices.rhino]\nble_name = "Rhino-14"\n[devices.unnamed]\nble_name = "device"\n'
        '[devices.a]\nble_address = "000000111111"\n[devices.b]\nble_address = "ffffff111111"\n'
    )
    with Bench(tmp_path, devices=MAST + COLLAR + others) as bench:
        device = bench.config.sources["stick"].owners.of(tuple(path.split("/")))
    assert (device and device.name) == owner


async def test_a_stalled_copy_gives_no_cut_row_and_a_grown_file_only_its_new_rows(tmp_path):
    text = table(125)
    with Bench(tmp_path, 'settle = "1h"') as bench:
        async with bench.running():
            put(bench.usb / "mast/a.csv", text[:-2])  # ends in 12, of 124
            await bench.has_taken(124)
            put(bench.usb / "mast/a.csv", text[-2:] + rows(125, 130))
            await bench.has_taken(130)
        assert (bench.numbers(), bench.submitted) == (list(range(130)), 130)


async def test_a_last_line_with_no_end_is_taken_once_the_file_is_at_rest(tmp_path):
    with Bench(tmp_path, 'settle = "1s"') as bench:
        put(bench.usb / "mast/a.csv", table(3).rstrip())
        async with bench.running():
            await bench.has_taken(3)
        assert (bench.numbers(), bench.submitted) == ([0, 1, 2], 3)


async def test_another_file_with_the_same_name_size_and_date_is_read(tmp_path):
    with Bench(tmp_path) as bench:
        for start in (10, 20):
            path = put(bench.usb / "mast/DATA.CSV", table(5, start))
            os.utime(path, (0, 0))
            async with bench.running():
                await bench.has_taken(start // 2)
            path.unlink()
        assert bench.numbers() == [*range(10, 15), *range(20, 25)]


async def test_a_stick_pulled_in_mid_file_is_reported_and_read_on(tmp_path, monkeypatch):
    def read_until_pulled(*arguments):
        for line, arrival in read_log(*arguments):
            if line > 2500:
                raise OSError(errno.EIO, "")
            yield line, arrival

    read_log, shown = taking.read_log, []
    with Bench(tmp_path, 'settle = "1s"') as bench:
        put(bench.usb / "mast/a.csv", table(4000))
        bench.on_submit = lambda: shown.append(bench.health.status.detail)
        async with bench.running():
            with monkeypatch.context() as patch:
                patch.setattr(taking, "read_log", read_until_pulled)
                await bench.says("mast/a.csv cannot be read: Input/output error")
            await bench.has_taken(4000)
            await until(lambda: "a.csv" not in bench.health.status.detail)
        assert (bench.numbers(), bench.submitted) == (list(range(4000)), 4000)
    assert shown[1].startswith("reading mast/a.csv: ") and "%, 20 found" in shown[1]


async def test_only_plain_log_files_inside_the_folder_are_read(tmp_path):
    outside = put(tmp_path / "outside/secret.csv", table(1, 99))
    with Bench(tmp_path, 'device = "mast"') as bench:
        for name in ("._a.csv", ".Trashes/a.csv", "System Volume Information/a.dat", "a.csv.part"):
            put(bench.usb / name, table(1, 98))
        (bench.usb / "link.csv").symlink_to(outside)
        (bench.usb / "linked").symlink_to(outside.parent)
        os.mkfifo(bench.usb / "pipe.csv")
        put(bench.usb / "1/2/3/4/5/6/7/deep.csv", table(1, 97))
        put(bench.usb / os.fsdecode(b"z\xff.csv"), table(1))
        async with bench.running():
            await bench.has_taken(1)
            await bench.says("6/7 is over 6 folders deep")
            await bench.says("not matching files: 4")
        assert bench.numbers() == [0]


async def test_files_that_cannot_be_taken_are_reported_and_block_no_other(tmp_path):
    with Bench(tmp_path, "max_megabytes = 1", MAST + COLLAR) as bench:
        put(bench.usb / "collar-7/novel.txt", "".join(f"Line {n}!\n" for n in range(5000)))
        put(bench.usb / "mast/huge.csv", table(60_000))
        put(bench.usb / "mast/odd.csv", "when,n\n1,2\n")
        put(bench.usb / "mast/sound.csv", table(1))
        async with bench.running():
            await bench.says("novel.txt is refused: no line is a reading of collar-7; line 1")
            await bench.says("huge.csv is larger than max_megabytes")
            await bench.says("set ts_column")
        assert (bench.numbers(), len(bench.problems())) == ([0], 1020)


async def test_bookmarks_are_bounded_and_the_oldest_go_first(tmp_path, monkeypatch):
    monkeypatch.setattr(taking, "_PAGES", 1)
    monkeypatch.setattr(taking, "_BOOKMARKS_PER_PAGE", 2)
    with Bench(tmp_path) as bench:
        for count in (1, 2, 3, 4):
            put(bench.usb / f"mast/{count}.csv", table(count))
        async with bench.running():
            await bench.has_taken(10)
        assert [each[0] for each in bench.pipeline.recall("stick", "files-0").values()] == [3, 4]


def test_a_crowded_folder_is_listed_only_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_ENTRIES", 5)
    for number in range(9):
        put(tmp_path / f"{number}.csv", "")
    listing = scanning.scan(tmp_path, bool)
    assert len(listing.files) == 5 and "over 5 entries" in listing.troubles[()]


def test_a_growing_nmea_log_is_not_taken_again_from_its_start(site):
    gateway = site.gateway(config(devices='[devices.gps]\nprofile = "nmea"')).start()
    nmea = read_profile(Table({"profile": "nmea"}), None)
    for part in range(2):
        fixes = (nmea.sample("file", AT + 1000 * (20 * part + n)).payload for n in range(20))
        text = "".join(f"{fix.decode()}\r\n$GPGSV,1,1,00*79\r\n" for fix in fixes)
        put(site.folder / "usb/gps/track.nmea", text)
        gateway.wait_for_log("took gps/track.nmea", times=part + 1)
    counts = [record["deliveries"][0]["count"] for record in gateway.wait_for_records(40)]
    assert len(counts) == 40 and sum(counts) <= 44
