"""Build the folder, and a zip of it, that installs waystation without a network."""

import argparse
import hashlib
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

PROJECT = Path(__file__).resolve().parents[1]
NEWEST_GLIBC = 36  # Debian 12 has 2.36
README = """\
To install or upgrade Waystation, copy this folder to a USB stick. Then, on the box:

    sudo sh /PATH/TO/waystation-bundle/install.sh

It takes the options of `waystation install`, such as --receiver, -c FILE and --dry-run.
The box needs systemd and one of the Pythons in targets.txt, but no network and no pip.
"""


class Target:
    def __init__(self, python: str, machine: str) -> None:
        self.name = f"{python} {machine}"
        platforms = [f"manylinux_2_{minor}_{machine}" for minor in range(NEWEST_GLIBC, 16, -1)]
        platforms.append(f"manylinux2014_{machine}")
        version = tuple(map(int, python.split(".")))
        abi = "cp" + python.replace(".", "")
        self.tags = {
            *cpython_tags(version, [abi], platforms),
            *compatible_tags(version, abi, platforms),
        }
        self.options = [f"--python-version={python}", *(f"--platform={p}" for p in platforms)]
        self.markers = {
            "python_version": python,
            "python_full_version": f"{python}.0",
            "platform_machine": machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "os_name": "posix",
        }

    def find(self, wheels: Path, need: Requirement) -> Path | None:
        for wheel in sorted(wheels.iterdir()):
            name, version, _, tags = parse_wheel_filename(wheel.name)
            is_wanted = name == canonicalize_name(need.name) and version in need.specifier
            if is_wanted and tags & self.tags:
                return wheel
        return None

    def needs_of(self, wheel: Path, extras: set[str]) -> Iterator[Requirement]:
        with zipfile.ZipFile(wheel) as archive:
            folders = zipfile.Path(archive).iterdir()
            facts = next(each for each in folders if each.name.endswith(".dist-info"))
            needs = list(map(Requirement, PathDistribution(facts).requires or []))
        for need in needs:
            marker, need.marker = need.marker, None
            settings = [self.markers | {"extra": extra} for extra in ("", *extras)]
            if marker is None or any(map(marker.evaluate, settings)):
                yield need

    def fetch(self, wheels: Path) -> None:
        """Level by level, as pip would judge markers by the Python and machine that it runs on."""
        level, seen = {Requirement("waystation"), Requirement("pip")}, set()
        while level := level - seen:
            seen |= level
            if missing := [str(need) for need in level if not self.find(wheels, need)]:
                options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--dest={wheels}"]
                pins = f"--constraint={PROJECT / 'constraints.txt'}"
                run("pip", "download", *options, pins, *self.options, *missing)
            found = [(self.find(wheels, need), need.extras) for need in level]
            level = {need for wheel, extras in found for need in self.needs_of(wheel, extras)}


def run(*command: str) -> None:
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}The bundle was not made: {command[0]} failed.")


def build(folder: Path, targets: list[Target]) -> None:
    wheels = folder / "wheels"
    run("build", f"--outdir={wheels}", str(PROJECT))
    next(wheels.glob("*.tar.gz")).unlink()
    for target in targets:
        print(f"Fetching for Python {target.name}", flush=True)
        target.fetch(wheels)
    shutil.copyfile(PROJECT / "tools/bundle-install.sh", folder / "install.sh")
    (folder / "README.txt").write_text(README)
    (folder / "targets.txt").write_text("".join(f"{target.name}\n" for target in targets))
    sums = [
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(folder)}\n"
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    ]
    (folder / "SHA256SUMS").write_text("".join(sums))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", nargs="+", default=["3.11", "3.12", "3.13", "3.14"])
    parser.add_argument("--machine", nargs="+", default=["x86_64", "aarch64"])
    wanted = parser.parse_args()
    folder = PROJECT / "dist/waystation-bundle"
    folder.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        fresh = Path(scratch, folder.name)
        build(fresh, [Target(*each) for each in product(wanted.python, wanted.machine)])
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)
    archive = Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))
    print(f"Made {folder} and {archive.name} ({archive.stat().st_size / 10**6:.0f} MB)")


if __name__ == "__main__":
    main()
