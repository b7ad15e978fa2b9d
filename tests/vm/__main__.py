"""An installer's day, step by step. Each step builds on those before it."""

import json
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import collar
from tests.support.processes import TOKEN, wait_until
from tests.vm.machine import Machine, adapter
from tests.vm.radio import Radio

BUNDLE = Path(__file__).parents[2] / "dist/waystation-bundle"
INSTALL = "sudo sh /media/usb/waystation-bundle/install.sh"
CONFIG = "/etc/waystation/gateway.toml"
ADDRESS, PIN = "D4:E2:33:0A:1B:2C", "4711"
BEGAN = int(time.time()) - 86_400
SETTINGS = f"""
[sources.mast]
type = "serial"
port = "{adapter("mast")}"
device = "weather"
ack = "06"
[devices.weather]
profile = "json"

[sources.radio]
type = "ble"
[devices.collar-7]
profile = "opencollar"
ble_address = "{ADDRESS}"
pin_file = "collar.pin"

[sources.stick]
type = "folder"
path = "/media/usb/logs"
[devices.gauge]
profile = "gauge.js"

[upstreams.hq]
type = "waystation"
url = "ws://127.0.0.1:8750"
token_file = "hq.token"

[alarms.hot]
type = "threshold"
metric = "temperature"
above = 40
[notify.pager]
type = "command"
command = ["./page"]
"""
RECEIVER = '[receiver]\n[gateways.mast]\ntoken_file = "mast.token"\n'
CODEC = "function decodeUplink(input) { return { data: { level: input.bytes[0] } }; }"
PAGE = "#!/bin/sh\ncat > /var/lib/waystation/paged\n"


class Day:
    def __init__(self, box):
        self.box = box
        self.radio = Radio(ADDRESS, PIN)
        self.acknowledged = 0

    def the_bundle_installs_from_a_stick_without_pip(self):
        box = self.box
        assert box.attempt("python3 -m ensurepip --version")[0]
        self._mount()
        assert {"action": "start", "what": "waystation.service"} in self._changes(INSTALL)
        assert self._ask("status")["running"]
        first = self._show("MainPID")
        assert self._changes(INSTALL) == []
        assert self._show("MainPID") == first
        print(box.run("systemd-analyze security waystation.service | tail -n 1"))

    def the_sandbox_allows_reading_the_clocks_state(self):
        assert not self._ask("clock")["trusted"]
        self.box.run(f"python3 -c '{_SYNCHRONISE}'")
        wait_until(lambda: self._ask("clock")["vouched_by"] == "ntp", 300)

    def a_receiver_installs_with_its_secret_as_a_credential(self):
        box = self.box
        box.write("/root/receiver.toml", RECEIVER)
        box.write("/root/mast.token", TOKEN)
        box.run("sudo waystation install -c /root/receiver.toml --credential mast.token")
        assert box.attempt("sudo -u waystation cat /etc/waystation/mast.token")[0]
        box.run("systemctl reload waystation-receiver")
        self._wait_for_log("reloaded", "waystation-receiver")

    def a_reload_applies_a_config_and_refuses_a_bad_one(self):
        box, first = self.box, self._show("MainPID")
        files = {"hq.token": TOKEN, "collar.pin": PIN, "gauge.js": CODEC, "page": PAGE}
        for name, text in files.items():
            box.write(f"/etc/waystation/{name}", text)
        box.write(CONFIG, SETTINGS + "oops = 1\n", ">>")
        box.run("chmod +x /etc/waystation/page")
        assert box.attempt("systemctl reload waystation")[0]
        self._wait_for_log("oops")
        box.run(f"sed -i /oops/d {CONFIG}; systemctl reload waystation")
        assert "sources.mast" in self._ask("status")["actors"]
        assert self._show("MainPID") == first

    def it_reads_a_port_that_is_plugged_in_later_and_hidden_from_modemmanager(self):
        self.line = self.box.connect("mast")
        for port, is_ignored in (("mast", True), ("modem", False)):
            facts = self.box.run(f"udevadm settle; udevadm info {self.box.plug_in(port)}")
            assert ("ID_MM_PORT_IGNORE=1" in facts) == is_ignored, facts
        self._wait_until_up("sources.mast")
        self._send_readings(20)
        self._insist_on_every_reading()

    def the_sandbox_allows_a_codec_a_stick_and_a_notify_command(self):
        wait_until(lambda: self._records("gauge"), 300)
        assert self._records("gauge")[0]["values"] == {"level": 42}
        self.line.sendall(b'{"temperature": 45}\n')
        assert self.line.recv(1) == b"\x06"
        self.box.wait_until("grep hot /var/lib/waystation/paged")

    def it_downloads_a_collars_log_through_bluez(self):
        times = range(BEGAN, BEGAN + 500 * 60, 60)
        fixes = [collar.stored(13, collar.short_fix(at, -23.9, 31.5), at) for at in times]
        self.radio.collar.log = fixes
        self._attach_radio()
        self._wait_for_log("downloaded its log of 500 records")
        wait_until(self.radio.collar.synced.is_set)  # it has been hung up on
        records = self._records("collar-7")
        assert len({each["time"] for each in records}) == len(records) == 500
        assert {each["deliveries"][0]["path"] for each in records} == {"ble"}

    def the_doctor_says_go(self):
        for options in ("", "-c /etc/waystation/receiver.toml"):
            assert self._ask(f"doctor --timeout 120 {options}")["go"]

    def the_watchdog_restarts_it_when_frozen(self):
        assert self._show("NRestarts") == "0"
        self.box.run(f"kill -STOP {self._show('MainPID')}")
        self._wait_for_log("Watchdog timeout")
        wait_until(lambda: self._show("NRestarts") + self._show("SubState") == "1running", 300)
        self._wait_until_up("sources.mast")
        self._send_readings(20)
        self._insist_on_every_reading()

    def it_comes_back_whole_after_a_hard_reset(self):
        self.radio.unplug()  # or it would talk to the machine as that boots
        before = self.acknowledged
        sender = threading.Thread(target=self._send_until_unanswered)
        sender.start()
        wait_until(lambda: self.acknowledged > before + 50, 300)
        self.box.reset()
        sender.join()
        self._wait_until_up("sources.mast")
        stored = self._numbers()
        assert stored[: self.acknowledged] == list(range(self.acknowledged)), stored
        self._send_readings(20)  # beginning with the one that had no answer
        self._insist_on_every_reading()
        assert len(self._records("collar-7")) == 500
        assert "ID_MM_PORT_IGNORE=1" in self.box.run(f"udevadm info {adapter('mast')}")
        self._attach_radio()
        self._wait_until_up("sources.radio")
        print(f"{self.acknowledged} readings acknowledged, and each stored and delivered once")

    def commands_run_with_sudo_do_not_lock_the_service_out(self):
        box = self.box
        box.write("/root/old.jsonl", json.dumps({"ts": BEGAN * 1000, "values": {"rain": 1}}))
        for number, state in enumerate(("start", "stop")):
            box.run(f"systemctl {state} waystation waystation-receiver")
            for command in (
                "status",
                f"devices add rain-{number} --profile json --wait 0s",
                f"import /root/old.jsonl --device rain-{number}",
                "reload",
                "records",
                f"backup /root/backup-{number}.db",
                "status -c /etc/waystation/receiver.toml",
                "token list -c /etc/waystation/receiver.toml",
            ):
                box.run(f"umask 077; sudo waystation {command}")
                assert box.run("find /var/lib/waystation ! -user waystation") == "", command
                box.run(f"sudo -u waystation test -r {CONFIG}")
        box.run("systemctl start waystation waystation-receiver")
        assert len(self._records("rain-0") + self._records("rain-1")) == 2

    def a_newer_bundle_upgrades_both_services(self):
        self._mount()
        before = self.box.run("ls /opt/waystation")
        self.box.run(
            "cp -r /media/usb/waystation-bundle /root/newer; cd /root/newer; echo >> README.txt"
        )
        status, _, errors = self.box.attempt("sh /root/newer/install.sh")
        assert status and "damaged" in errors
        self.box.run("cd /root/newer; sha256sum *.txt *.sh wheels/* > SHA256SUMS; sh install.sh")
        [after] = self.box.run("ls /opt/waystation").split()
        assert after != before
        for unit in ("waystation", "waystation-receiver"):
            assert after in self.box.run(f"cat /proc/{self._show('MainPID', unit)}/cmdline")

    def uninstalling_keeps_the_data_for_a_copy_in_a_private_home(self):
        box = self.box
        box.run("sudo waystation uninstall --receiver; sudo waystation uninstall")
        assert box.run("find /etc/systemd /etc/udev /usr/local -name '*waystation*'") == ""
        assert self._show("ActiveState") == "inactive"
        box.run(
            "mkdir -m 700 /home/pi; old=$(echo /opt/waystation/*); mv $old /home/pi/venv\n"
            'sed -i "s|$old|/home/pi/venv|" /home/pi/venv/bin/waystation\n'
            "/home/pi/venv/bin/waystation install"
        )
        assert self._numbers() == list(range(self.acknowledged))
        self._wait_until_up("sources.mast")

    def _mount(self):
        self.box.wait_until("mkdir -p /media/usb && mount -o ro /dev/sda1 /media/usb")

    def _attach_radio(self):
        self.radio.plug_in(str(self.box.scratch / "radio"))
        self.box.run("systemd-run --unit radio btattach --bredr /dev/hvc0 --protocol h4")

    def _send_readings(self, count):
        for _ in range(count):
            number = self.acknowledged
            reading = {"ts": (BEGAN + number) * 1000, "values": {"number": number}}
            self.line.sendall(json.dumps(reading).encode() + b"\n")
            assert self.line.recv(1) == b"\x06"
            self.acknowledged += 1

    def _send_until_unanswered(self):
        self.line.settimeout(10)
        with suppress(TimeoutError):
            self._send_readings(100_000)
        self.line.settimeout(120)

    def _insist_on_every_reading(self):
        assert self._numbers() == list(range(self.acknowledged))
        wait_until(lambda: not self._ask("status")["upstreams"]["hq"]["pending"], 300)
        assert self._numbers("-c /etc/waystation/receiver.toml") == list(range(self.acknowledged))

    def _numbers(self, options=""):
        values = [each["values"] for each in self._records("weather", options)]
        return sorted(each["number"] for each in values if "number" in each)

    def _records(self, device, options=""):
        lines = self.box.run(f"sudo waystation records --all --device {device} {options}")
        return [json.loads(line) for line in lines.splitlines()]

    def _ask(self, command):
        return json.loads(self.box.run(f"sudo waystation {command}"))

    def _changes(self, command):
        return json.loads(self.box.run(command))["changes"]

    def _show(self, fact, unit="waystation"):
        return self.box.run(f"systemctl show --value --property {fact} {unit}")

    def _wait_until_up(self, actor):
        def is_up():
            return self._ask("status").get("actors", {}).get(actor, {}).get("state") == "up"

        wait_until(is_up, 300)

    def _wait_for_log(self, text, unit="waystation"):
        self.box.wait_until(f"journalctl --boot --unit {unit} | grep -F '{text}'")


# What an NTP client does: ADJ_MAXERROR, with an error of a millisecond.
_SYNCHRONISE = (
    "import ctypes; assert ctypes.CDLL(None).adjtimex((ctypes.c_long * 64)(4, 0, 0, 1000)) >= 0"
)


def fill(stick):
    shutil.copytree(BUNDLE, stick / BUNDLE.name)
    (stick / "logs/gauge").mkdir(parents=True)
    (stick / "logs/gauge/day.log").write_text("2a2a2a2a\n")


def main(suite):
    steps = [name for name in vars(Day) if not name.startswith("_")]
    with TemporaryDirectory() as scratch:
        fill(stick := Path(scratch, "stick"))
        with Machine(suite, Path(scratch), stick) as box:
            day = Day(box)
            for step in steps:
                began = time.monotonic()
                try:
                    getattr(day, step)()
                except AssertionError:
                    print(box.run("journalctl --boot --lines 60 | grep -v -e sudo -e pam_"))
                    raise
                print(f"ok {time.monotonic() - began:4.0f} s  {step.replace('_', ' ')}", flush=True)
            assert "Traceback" not in box.run("journalctl --unit 'waystation*'")
    print(f"All {len(steps)} steps passed on Debian {suite}.")


if __name__ == "__main__":
    main(sys.argv[1])
