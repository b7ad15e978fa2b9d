"""The running daemon and real bleak, against a simulated bluetoothd on a private bus."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import collar
from tests.support.air import BTHOME, Air, bthome, run
from tests.support.bus import private_bus
from tests.support.inline import InlineGateway
from tests.support.processes import wait_until, waystation
from waystation.config.files import ConfigFile
from waystation.config.gateway import load
from waystation.errors import UserError
from waystation.transports.ble import fake_bluez, uuids
from waystation.transports.ble.fake_bluez import FakeBluez, Peripheral
from waystation.transports.ble.fake_collar import FakeCollar

SOURCE = '[sources.radio]\ntype = "ble"\n'
SHED_ADDRESS = "C0:00:00:00:01:01"
SHED = f'[devices.shed]\nble_address = "{SHED_ADDRESS}"\n'
COLLAR_ADDRESS = "D4:E2:33:0A:1B:2C"
COLLAR = f'[devices.collar-7]\nprofile = "opencollar"\nble_address = "{COLLAR_ADDRESS}"\n'
NO_PAUSE = 'download_interval = "0s"\n'
DOWNLOADED = "downloaded its log"


@pytest.fixture
def air(tmp_path, monkeypatch):
    with private_bus(tmp_path) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        air = Air(address)
        yield air
        air.stop()


def start(site, air, settings):
    air.start()
    gateway = site.gateway(SOURCE + settings).start()
    air.wait_for_scan()
    return gateway


def restart(gateway, air):
    gateway.stop()
    scans = air.bluez.scans
    gateway.start()
    air.wait_for_scan(after=scans)


def temperatures(gateway, count):
    return [record["values"].get("temperature") for record in gateway.wait_for_records(count)]


def collar_with(fixes, kind=FakeCollar, pin=None):
    device = kind(COLLAR_ADDRESS, "SP0a1b2c", pin)
    times = range(1_780_000_000, 1_780_000_000 + 600 * fixes, 600)
    device.log = [collar.stored(2, collar.full_fix(time, -24.0, 31.5), time) for time in times]
    return device


def test_advertisements_are_collapsed_and_strangers_kept_apart(site, air):
    gateway = start(site, air, SHED + '[devices.gate]\nble_name = "Gate"\n')
    shed = Peripheral(SHED_ADDRESS, None)
    air.advertise(shed, *[{BTHOME: bthome(temperature=2000), 0x1234: b"junk"}] * 50, {})
    air.advertise(shed, {BTHOME: b""}, {BTHOME: b"\xff" * 200})
    air.advertise(Peripheral("C0:00:00:00:02:01", "Phone"), {0x004C: b"\x10\x05"})
    for number in range(300):
        stranger = Peripheral(f"C1:00:00:00:{number >> 8:02X}:{number & 255:02X}", None)
        run(air.bluez.advertise, stranger, {BTHOME: bthome(temperature=1)})
    air.advertise(Peripheral("C0:00:00:00:02:02", "Gate"), {BTHOME: bthome(temperature=5)})

    records = {record["device"]: record for record in gateway.wait_for_records(2)}
    assert {name: each["values"] for name, each in records.items()} == {
        "shed": {"temperature": 20.0},
        "gate": {"temperature": 0.05},
    }
    status = gateway.status()
    assert (status["records"], status["inbox"], status["undecodable"]) == (2, 50, 0)
    assert '"rssi": -60' in json.dumps(gateway.trace(records["shed"]["key"]))


def test_the_last_change_of_a_chatty_tag_arrives_and_status_shows_the_rate(site, air):
    gateway = start(site, air, SHED + 'change_interval = "1s"\n')
    air.advertise(Peripheral(SHED_ADDRESS, None), *({BTHOME: bthome(None, n)} for n in range(201)))
    wait_until(lambda: 2.0 in temperatures(gateway, 11))
    status = gateway.status()
    assert status["records"] < 100
    assert "one change in 1 s of shed" in status["actors"]["sources.radio"]["detail"]


def test_a_restart_repeats_neither_cached_data_nor_an_event(site, air):
    gateway = start(site, air, SHED + '[devices.gate]\nble_name = "Gate"\n')
    shed, gate = Peripheral(SHED_ADDRESS, None), Peripheral("C0:00:00:00:02:02", "Gate")
    air.advertise(shed, {BTHOME: bthome(9, button=1)})
    air.advertise(gate, {BTHOME: bthome(button=1)})
    gateway.wait_for_records(2)
    restart(gateway, air)
    air.advertise(gate, {}, {})
    air.advertise(shed, *[{BTHOME: bthome(9, button=1)}] * 3, {BTHOME: bthome(10, 100)})
    wait_until(lambda: 1.0 in temperatures(gateway, 3))
    assert [[d["count"] for d in each["deliveries"]] for each in gateway.records()] == [[1]] * 3


def test_collection_outlasts_bluetoothd_and_the_adapter(site, air):
    adapter = f'adapter = "{fake_bluez.ADAPTER_ADDRESS}"\n'
    gateway = site.gateway(SOURCE + adapter + SHED).start()
    shed, heard = Peripheral(SHED_ADDRESS, None), []

    def is_heard_again():
        heard.append(float(len(heard)))
        air.wait_for_scan()
        air.advertise(shed, {BTHOME: bthome(temperature=100 * int(heard[-1]))})
        return temperatures(gateway, len(heard)) == heard

    gateway.wait_for_log("bluetoothd is not running")
    air.start(None)
    gateway.wait_for_log("there is no Bluetooth adapter")
    run(air.bluez.plug_in, "hci0")
    assert is_heard_again()

    air.stop()
    gateway.wait_for_log("bluetoothd is not running", times=2)
    air.start()
    assert is_heard_again()

    run(air.bluez.unplug)
    gateway.wait_for_log("the adapter hci0 has gone")
    run(air.bluez.plug_in, "hci1")
    assert is_heard_again()
    gateway.wait_for_log("scanning on hci1")


def test_a_missing_bus_costs_one_line(site, monkeypatch):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={site.folder}/absent")
    gateway = site.gateway(SOURCE).start()
    wait_until(lambda: gateway.status()["actors"]["sources.radio"]["restarts"] > 1)
    gateway.stop()
    assert gateway.log.count("cannot reach the system's D-Bus") == 1


class StuckBluez(FakeBluez):
    """Its scans hear nothing until the adapter has been switched off."""

    is_stuck = True

    def _serve_adapter(self, request):
        self.is_stuck &= request.member != "Set"
        super()._serve_adapter(request)
        self.scanner = None if self.is_stuck else self.scanner


def test_a_mute_scanner_is_restarted_and_then_its_adapter(site, air):
    bluez = air.start(kind=StuckBluez)
    gateway = site.gateway(SOURCE + 'mute_after = "1s"\n' + SHED).start()
    gateway.wait_for_log("nothing is heard")
    air.wait_for_scan()
    assert bluez.scans >= 3
    shed = Peripheral(SHED_ADDRESS, None)
    air.advertise_until(shed, gateway.records, {BTHOME: bthome(temperature=100)})
    assert temperatures(gateway, 1) == [1.0]
    assert "will keep trying" not in gateway.log


def test_a_collar_is_downloaded_through_a_small_mtu_and_then_spared(site, air):
    (site.folder / "collar.pin").write_text("7391\n")
    gateway = start(site, air, COLLAR + 'pin_file = "collar.pin"\n' + SHED)
    device = collar_with(100, pin="7391")
    device.mtu = 23
    device.log.append(collar.stored(3, collar.message(0x2A, bytes([7, 3, 9, 1])), 1_780_000_000))
    air.serve(device)
    air.advertise_until(device, device.synced.is_set)
    records = gateway.records()
    assert [each["values"]["lat"] for each in records] == [-24.0] * 100
    assert all(each["deliveries"][0]["ble_synced_at"] for each in records)

    device.synced.clear()
    restart(gateway, air)
    air.advertise(device, {0x0A61: collar.status()[2:]})
    assert gateway.wait_for_records(101)[-1]["type"] == "state"
    gateway.stop()
    assert not device.synced.is_set() and DOWNLOADED not in gateway.log
    stored = b"".join(file.read_bytes() for file in site.folder.glob("*-data/waystation.db*"))
    assert bytes([7, 3, 9, 1]) not in stored and b"7391" not in stored
    assert "7391" not in gateway.whole_log.replace(str(site.folder), "")


class WanderingCollar(FakeCollar):
    """It walks off in its first download, and drops a frame from its second."""

    downloads = 0

    async def send_log(self, bluez):
        self.downloads += 1
        frames = self.log_frames()
        if self.downloads == 1:
            await self.say(bluez, frames[0])
            await self.say(bluez, frames[1][:100])
            await bluez.hang_up(self)
        elif self.downloads == 2:
            for frame in [*frames[:-1], bytes.fromhex("1ff302bb01")]:
                await self.say(bluez, frame)
        else:
            await super().send_log(bluez)


def test_an_incomplete_download_is_kept_and_tried_again(site, air):
    gateway = start(site, air, COLLAR + NO_PAUSE)
    device = collar_with(30, WanderingCollar)
    device.mtu = 23
    air.serve(device)
    air.advertise_until(device, lambda: DOWNLOADED in gateway.log)
    assert "the connection ended after 8 records" in gateway.log
    assert "24 records came, but the collar counts 30" in gateway.log
    records = gateway.records()
    first_downloads = [each["deliveries"][0]["ble_synced_at"] for each in records]
    assert [first_downloads.count(at) for at in sorted(set(first_downloads))] == [8, 16, 6]


def test_a_wrong_pin_is_explained(site, air):
    (site.folder / "collar.pin").write_text("1111")
    gateway = start(site, air, COLLAR + 'pin_file = "collar.pin"\n')
    air.serve(device := collar_with(3, pin="2222"))
    air.advertise_until(device, lambda: "check pin_file" in gateway.log)
    assert gateway.records() == []


def test_fifty_downloads_at_most_double_the_store(site, air):
    gateway = start(site, air, COLLAR + NO_PAUSE)
    air.serve(device := collar_with(600))
    downloads = []
    send_log = device.send_log
    device.send_log = lambda bluez: downloads.append(1) or send_log(bluez)
    sizes = []
    for wanted in (1, 50):
        air.advertise_until(device, lambda n=wanted: len(downloads) >= n)
        wait_until(lambda: not air.bluez.is_connected(device))
        restart(gateway, air)  # which empties the write-ahead log
        sizes.append((site.folder / "ridge-1-data/waystation.db").stat().st_size)
    assert gateway.status()["records"] == 600
    assert 600 * 39 < sizes[0] <= sizes[1] <= 2 * sizes[0]


def test_characteristics_are_read_at_an_interval_with_no_connection_between(site, air):
    gateway = start(site, air, SHED + 'ble_read = "2a6e"\nble_read_interval = "1s"\n')
    shed = Peripheral(
        SHED_ADDRESS, None, {uuids.full(0x2A6E): (-150).to_bytes(2, "little", signed=True)}
    )
    air.advertise_until(shed, lambda: shed.written.qsize() >= 2)
    assert temperatures(gateway, 2)[:2] == [-1.5, -1.5]
    assert shed.written.get_nowait() is None  # a disconnection, and no write


def test_notifications_and_a_uart_stream_resume_after_a_cut(site, air):
    gauge = '[devices.gauge]\nprofile = "json"\nble_name = "G"\nble_uart = true\nframing = "line"\n'
    gateway = start(site, air, SHED + 'ble_notify = ["2a19"]\nble_read = ["2a6f"]\n' + gauge)
    battery = uuids.full(0x2A19)
    shed = Peripheral(SHED_ADDRESS, None, {battery: b"", uuids.full(0x2A6F): b"\x88\x13"})
    air.advertise_until(shed, lambda: shed.subscribed)
    gateway.wait_for_records(1)
    run(air.bluez.notify, shed, battery, b"\x5a")

    device = Peripheral("C0:00:00:00:02:02", "G", {uuids.UART_NOTIFY: b""})
    device.mtu = 23
    for text in (b'{"a_long_name_for_rain": 1}\n{"rain": ', b'{"rain": 3}\n'):
        air.advertise_until(device, lambda: device.subscribed)
        run(air.bluez.notify, device, uuids.UART_NOTIFY, text)
        run(air.bluez.hang_up, device)
    values = [record["values"] for record in gateway.wait_for_records(4)]
    expected = [{"humidity": 50.0}, {"battery_level": 90}, {"a_long_name_for_rain": 1}, {"rain": 3}]
    assert sorted(values, key=str) == sorted(expected, key=str)
    (problem,) = gateway.status()["recent_problems"]
    assert "ended in the middle" in problem["problem"]
    gateway.stop()
    assert not air.bluez.is_connected(shed)


@pytest.mark.parametrize(
    ("device", "interval"),
    [
        ('profile = "opencollar"', "10ms"),
        ('profile = "opencollar"\ndownload_interval = "0s"', "10ms"),
        ('profile = "ruuvi"', "0"),
        ('profile = "json"\nble_uart = true\nframing = "slip"', "0"),
    ],
)
def test_simulate(site, air, device, interval):
    gateway = site.gateway(f'{SOURCE}[devices.bench]\nble_name = "Bench"\n{device}').start()
    options = ["--device", "bench", "--count", 4, "--interval", interval]
    done = waystation("simulate", "-c", gateway.config, "radio", *options)
    assert (done.returncode, done.stderr) == (0, "")
    assert [each["device"] for each in gateway.wait_for_records(4)] == ["bench"] * 4


def test_the_simulator_refuses_a_bus_that_is_not_its_own(site, air, monkeypatch):
    air.start()
    command = ["simulate", "-c", site.gateway(SOURCE + SHED).config, "radio", "--device", "shed"]
    assert "org.bluez is taken" in waystation(*command).stderr

    ours = site.folder / "stands-for-the-system-socket"
    (site.folder / "link").symlink_to(ours)
    monkeypatch.setattr(fake_bluez, "SYSTEM_SOCKETS", [ours])
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={site.folder}/link,guid=00")
    with pytest.raises(UserError, match="the system's bus"):
        fake_bluez.private_address()
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS")
    with pytest.raises(UserError, match="is not set"):
        fake_bluez.private_address()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ('adapter = "usb"', "sources.radio.adapter"),
        (SHED + 'ble_read = ["temperature"]', "not a UUID"),
        (SHED + 'ble_read = ["2a6e"]\nble_notify = ["0x2A6E"]', "twice"),
        ("[devices.shed]\nble_uart = true", "Add ble_address or ble_name"),
        (COLLAR + 'pin_file = "long.pin"', "four digits"),
        (COLLAR + "ble_uart = true", "download_log = false"),
    ],
)
def test_config_faults_say_what_to_do(tmp_path, settings, fault):
    (tmp_path / "long.pin").write_text("987654")
    with pytest.raises(UserError, match=fault) as error:
        InlineGateway(tmp_path, SOURCE + settings)
    assert "987654" not in str(error.value)


def test_scan_follows_a_strangers_beacon_live_and_stores_it_once(site, air):
    gateway = start(site, air, "")
    shed, meter = Peripheral(SHED_ADDRESS, None), Peripheral("C0:00:00:00:02:01", "Meter")

    def scanned(temperature):
        with ThreadPoolExecutor() as pool:
            scan = pool.submit(gateway.ask, "scan", "--for", "1s")
            while not scan.done():
                air.advertise(shed, {BTHOME: bthome(temperature=temperature)})
                air.advertise(meter, {0x1234: b"junk"})
                air.advertise(Peripheral("C0:00:00:00:02:02", None), {0x004C: b"\x10\x05"})
                time.sleep(0.05)
        return scan.result()[0]

    scanned(2000)
    beacon, named = wait_until(lambda: (rows := scanned(2100))[0]["count"] > 1 and rows)
    assert beacon["sample"] == {"temperature": 21.0} and "--ble-address" in beacon["command"]
    assert (named["advertised_name"], named["sample"]) == ("Meter", None)
    assert gateway.status()["inbox"] == 1


def test_a_retired_collar_is_not_visited(tmp_path):
    path = tmp_path / "gateway.toml"
    for line, is_visited in ("", True), ("retired = 2026-01-01", False):
        path.write_text(f'[gateway]\nid = "a"\n{SOURCE}{COLLAR}{line}')
        peer = load(ConfigFile(path), links=True).sources["radio"].peers["collar-7"]
        assert bool(peer.visit) == is_visited
