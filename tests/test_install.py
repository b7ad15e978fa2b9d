"""`install` and `uninstall` on a scratch root, and the shipped units. tests/vm runs them."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.processes import COMMAND, TOKEN, waystation
from waystation.cli import main
from waystation.errors import UserError
from waystation.installing import units
from waystation.installing.box import Box
from waystation.installing.layout import GATEWAY, RECEIVER, RULES, SHIPPED
from waystation.installing.program import Program

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")

HEAD = '[gateway]\nid = "ridge-1"\n'
UPSTREAM = '[upstreams.hq]\ntype = "waystation"\nurl = "ws://127.0.0.1"\ntoken_file = "hq.token"\n'
CONFIG = "etc/waystation/gateway.toml"
DROP_INS = "etc/systemd/system/waystation.service.d"


class Scratch:
    """A root to install in, and the folder that the user is in."""

    def __init__(self, folder):
        self.root, self.here = folder / "root", folder / "here"
        self.root.mkdir()
        self.here.mkdir()

    def attempt(self, *arguments):
        arguments = [*arguments, "--root", str(self.root)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def run(self, *arguments):
        done = self.attempt(*arguments)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments):
        before = self.contents()
        done = self.attempt("install", *arguments)
        assert done.exit_code == 1
        assert self.contents() == before
        return done.stderr

    def put(self, folder, files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())

    def access(self, name):
        found = (self.root / name).stat()
        return (
            self._name("passwd", found.st_uid),
            self._name("group", found.st_gid),
            oct(stat.S_IMODE(found.st_mode)),
        )

    def contents(self):
        return {
            str(path.relative_to(self.root)): (
                path.lstat().st_mode,
                path.lstat().st_uid,
                path.is_file() and path.read_bytes(),
            )
            for path in self.root.rglob("*")
        }

    def _name(self, database, number):
        rows = [line.split(":") for line in (self.root / "etc" / database).read_text().splitlines()]
        return {0: "root", **{int(row[2]): row[0] for row in rows}}[number]


@pytest.fixture
def box(tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("only root can give files away")
    scratch = Scratch(tmp_path)
    monkeypatch.chdir(scratch.here)
    monkeypatch.setattr("sys.argv", [str(COMMAND)])
    return scratch


def analyse(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def exposure(unit):
    report = analyse("security", "--offline=true", unit).stdout
    return float(re.search(r"Overall exposure level for \S+ ([0-9.]+)", report)[1])


@pytest.mark.parametrize("role", [GATEWAY, RECEIVER], ids=lambda role: role.name)
def test_a_unit_is_valid_and_confined_with_and_without_drop_ins(role, tmp_path):
    program = Program(COMMAND, [Path("/home/pi/100% venv")], "1")
    box = Box(tmp_path, dry_run=False)
    unit = box.at(role.unit_file)
    box.at(role.drop_ins).mkdir(parents=True)
    # `verify` insists that the program exists.
    unit.write_text(
        (SHIPPED / role.unit).read_text().replace("/usr/local/bin", str(COMMAND.parent))
    )
    assert exposure(unit) <= 2.5
    paths = units.paths_text(program, [Path("/mnt/big disk")])
    (box.at(role.drop_ins) / "paths.conf").write_text(paths)
    assert exposure(unit) <= 2.5
    verdict = analyse("verify", "--recursive-errors=no", unit)
    assert (verdict.returncode, verdict.stderr) == (0, "")


@pytest.mark.parametrize(
    ("node", "links", "is_ours"),
    [
        ("/dev/ttyUSB7", "/dev/serial/by-path/x /dev/serial/by-id/usb-FTDI_1-if00", True),
        ("/dev/ttyACM1", "", True),
        ("/dev/ttyACM10", "", False),
        ("/dev/ttyACM", "", False),
        ("/dev/ttyUSB0", "", False),
        ("/dev/ttyUSB2", "/dev/serial/by-id/usb-Quectel-if02", False),
        ("", "/dev/serial/by-id/*", False),
    ],
)
def test_modemmanager_is_kept_off_the_configs_ports_alone(node, links, is_ours, tmp_path):
    config = tmp_path / "gateway.toml"
    config.write_text(
        'port = "/dev/serial/by-id/usb-FTDI_1-if00"  # was /dev/ttyUSB0\n'
        "x = { port='/dev/ttyACM1' }\r\n"
        '#port = "/dev/ttyUSB0"\ncommand = ["sms", "/dev/ttyUSB2"]\n'
    )
    program = re.search('PROGRAM=="(.*?)"', (SHIPPED / RULES.name).read_text())[1]
    program = program.replace("$env{.WAYSTATION_NODE}", node).replace("$$", "$")
    command = shlex.split(program.replace(str(GATEWAY.config), str(config)))
    assert (subprocess.run(command, env={"DEVLINKS": links}).returncode == 0) == is_ours


def test_a_blank_box_gets_a_service_that_can_read_its_config_and_write_its_data(box):
    plan = box.run("install", "--dry-run")
    assert box.contents() == {}
    done = waystation("install", "--root", box.root, umask=0o077)
    assert json.loads(done.stdout)["changes"] == plan["changes"]

    assert re.search("^dialout:.*:waystation$", (box.root / "etc/group").read_text(), re.M)
    assert box.access("etc/waystation") == ("root", "waystation", "0o2750")
    assert box.access(CONFIG) == ("root", "waystation", "0o640")
    assert box.access("var/lib/waystation") == ("waystation", "waystation", "0o700")
    assert box.access("usr/local") == box.access("usr/local/bin/waystation")
    assert (box.root / "etc/systemd/system/multi-user.target.wants/waystation.service").is_symlink()
    command = [box.root / "usr/local/bin/waystation", "check", "-c", box.root / CONFIG]
    assert json.loads(subprocess.check_output(command))["store"].startswith("/var/lib/waystation/")

    before = box.contents()
    assert box.run("install")["changes"] == []
    assert box.contents() == before


def test_uninstalling_keeps_data_config_and_the_other_service(box):
    box.run("install")
    box.run("install", "--receiver")
    box.put(box.root, {"var/lib/waystation/waystation.db": "x", f"{DROP_INS}/mine.conf": "x"})
    before = box.contents()
    plan = box.run("uninstall", "--dry-run")
    assert box.contents() == before
    assert box.run("uninstall")["changes"] == plan["changes"]
    assert (box.root / "usr/local/bin/waystation").exists()
    box.run("uninstall", "--receiver")

    after = box.contents()
    kept = {name for name, (mode, *_) in after.items() if not stat.S_ISDIR(mode)}
    assert {name for name in kept if "waystation" in name} == {
        CONFIG,
        "etc/waystation/receiver.toml",
        "var/lib/waystation/waystation.db",
        f"{DROP_INS}/mine.conf",
    }
    assert all(after[name] == before[name] for name in kept)
    assert box.run("uninstall")["changes"] == []


def test_a_config_at_hand_is_copied_with_its_comments_and_files(box):
    notify = '[notify.sms]\ntype = "command"\ncommand = ["./bin/send"]\n'
    text = f"\ufeff# On the ridge\n{HEAD}{UPSTREAM}{notify}".replace("\n", "\r\n")
    files = {"hq.token": TOKEN, "bin/send": "#!/bin/sh\n", "ridge-1": "", "data/waystation.db": ""}
    box.put(box.here, {"gateway.toml": text, **files})
    (box.here / "bin/send").chmod(0o700)
    notes = box.run("install")["notes"]

    installed = (box.root / CONFIG).read_text()
    assert installed.startswith("# On the ridge")
    assert tomllib.loads(installed)["gateway"]["data_dir"] == "/var/lib/waystation"
    assert any("data/waystation.db stay" in note for note in notes)
    assert box.access("etc/waystation/hq.token") == ("root", "waystation", "0o640")
    assert box.access("etc/waystation/bin/send") == ("root", "waystation", "0o750")
    assert not (box.root / "etc/waystation/ridge-1").exists()
    assert box.run("install", "-c", "gateway.toml")["changes"] == []

    box.put(box.here, {"hq.token": TOKEN[::-1]})
    assert "hq.token differs" in box.refusal("-c", "gateway.toml")
    box.put(box.here, {"gateway.toml": HEAD})
    assert "never overwritten" in box.refusal("-c", "gateway.toml")
    assert box.run("install")["changes"] == []


def test_a_receivers_config_is_recognised(box):
    box.put(box.here, {"hq.toml": '[gateways.a]\ntoken_file = "hq.token"\n', "hq.token": TOKEN})
    assert box.run("install", "-c", "hq.toml")["unit"] == RECEIVER.unit
    settings = tomllib.loads((box.root / "etc/waystation/receiver.toml").read_text())
    assert settings["receiver"]["database"] == "/var/lib/waystation/received.db"
    assert not (box.root / "etc/udev").exists()


def test_running_it_again_mends_owners_and_follows_no_link(box):
    box.put(box.root, {CONFIG: f'{HEAD}data_dir = "/mnt/ssd/store"\n{UPSTREAM}'})
    box.put(box.root, {"etc/waystation/hq.token": TOKEN, "mnt/ssd/store/waystation.db-wal": ""})
    (box.root / "etc/waystation/hq.token").chmod(0o600)
    box.run("install")
    (box.root / "mnt/ssd/store/trap").symlink_to(box.root / "etc/passwd")
    box.run("install")
    assert box.access("etc/waystation/hq.token") == ("root", "waystation", "0o640")
    assert box.access("mnt/ssd/store/waystation.db-wal")[0] == "waystation"
    assert box.access("etc/passwd")[0] == box.access("mnt/ssd")[0] == "root"
    assert 'ReadWritePaths="-/mnt/ssd/store"' in (box.root / DROP_INS / "10-paths.conf").read_text()


def test_a_credential_stays_roots_alone(box):
    box.put(box.here, {"gateway.toml": HEAD + UPSTREAM, "hq.token": TOKEN})
    assert "Did you mean hq.token?" in box.refusal("--credential", "hq.tokn")
    box.run("install", "--credential", "hq.token")
    assert box.run("install")["changes"] == []
    assert box.access("etc/waystation/hq.token") == ("root", "root", "0o600")
    drop_in = (box.root / DROP_INS / "10-credential-hq.token.conf").read_text()
    assert "LoadCredential=hq.token:/etc/waystation/hq.token\n" in drop_in
    box.put(box.here, {"receiver.toml": '[gateways.a]\ntoken_file = "hq.token"\n'})
    assert "both name hq.token" in box.refusal("--receiver")


def test_a_linked_secret_is_left_alone_and_can_be_a_credential(box):
    box.put(box.root, {CONFIG: HEAD + UPSTREAM, "etc/vault/key": TOKEN})
    (box.root / "etc/vault/key").chmod(0o400)
    (box.root / "etc/waystation/hq.token").symlink_to("../vault/key")
    assert "could not read" in box.refusal()
    box.run("install", "--credential", "hq.token")
    assert box.access("etc/vault/key") == ("root", "root", "0o400")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({CONFIG: HEAD + "data_dri = 1"}, "Did you mean data_dir?"),
        ({CONFIG: HEAD + 'data_dir = "/home/pi/data"'}, "the service cannot see"),
        ({CONFIG: HEAD + '[sources.a]\ntype = "folder"\npath = "/tmp/a"'}, "sources.a.path"),
        ({CONFIG: HEAD + 'data_dir = "/srv"', "srv/www/index.html": ""}, "a folder of its own"),
        ({CONFIG: HEAD + 'data_dir = "."'}, "a folder of its own"),
        ({CONFIG: HEAD + 'data_dir = "/srv/a\\nUser=root"'}, "A unit cannot name"),
        ({CONFIG: HEAD + UPSTREAM.replace("hq.token", "../t"), "etc/t": TOKEN}, "lies outside"),
        ({CONFIG: "[receiver]"}, "needs a gateway's"),
        ({"etc/systemd/system/waystation.service": "[Service]"}, "not written by this command"),
        ({"usr/local/bin/waystation": "#!/usr/bin/python3"}, "another copy of waystation"),
    ],
)
def test_what_could_not_work_is_refused_before_any_change(box, files, words):
    box.put(box.root, files)
    assert words in box.refusal()


def test_a_program_that_a_reboot_would_remove_is_refused():
    program = Program(Path("/tmp/venv/bin/waystation"), [Path("/tmp/venv")], "1")
    with pytest.raises(UserError, match="may not last"):
        program.check(Box(Path("/"), dry_run=True))


def test_a_file_name_is_shown_as_text(box):
    name = "\x1b[2Jkey"
    text = HEAD + UPSTREAM.replace("hq.token", "\\u001b[2Jkey")
    box.put(box.here, {"gateway.toml": text, name: TOKEN})
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as reader, os.fdopen(terminal, "wb") as writer:
        subprocess.run([COMMAND, "install", "--root", box.root], stdout=writer, check=True)
        shown = b""
        while b"enable" not in shown:
            shown += reader.read(4096)
    assert b"[2Jkey" in shown and b"\x1b" not in shown
