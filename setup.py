"""Refuse to build half a package from a checkout that has lost its symbolic links."""

from pathlib import Path

from setuptools import setup

for folder in ("transports", "firmware_profiles", "systemd"):
    if not (Path(__file__).parent / "src/waystation" / folder).is_dir():
        raise SystemExit(
            f"src/waystation/{folder} must be a symbolic link to ../../{folder}. "
            "Clone again with: git clone -c core.symlinks=true"
        )

setup()
