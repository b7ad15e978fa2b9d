"""Where an installed service keeps its things."""

from pathlib import Path
from typing import Final

from msgspec import Struct

USER: Final = "waystation"
CONFIGS: Final = Path("/etc/waystation")
DATA: Final = Path("/var/lib/waystation")
COMMAND: Final = Path("/usr/local/bin/waystation")
RULES: Final = Path("/etc/udev/rules.d/99-waystation.rules")
SHIPPED: Final = Path(__file__).parents[1] / "systemd"
# Only a file that holds this is ever replaced or removed.
MARK: Final = "# Written by `waystation install`, which replaces it."

HOMES: Final = (Path("/home"), Path("/root"), Path("/run/user"))
TEMPORARY: Final = (Path("/tmp"), Path("/var/tmp"))


class Role(Struct, frozen=True):
    name: str
    unit: str
    option: str

    @property
    def config(self) -> Path:
        return CONFIGS / f"{self.name}.toml"

    @property
    def unit_file(self) -> Path:
        return Path("/etc/systemd/system", self.unit)

    @property
    def drop_ins(self) -> Path:
        return self.unit_file.with_name(f"{self.unit}.d")

    @property
    def other(self) -> "Role":
        return RECEIVER if self == GATEWAY else GATEWAY

    def command(self, verb: str) -> str:
        return f"sudo waystation {verb}{self.option}"


GATEWAY: Final = Role("gateway", "waystation.service", "")
RECEIVER: Final = Role("receiver", "waystation-receiver.service", " --receiver")


def lies_in(path: Path, folders: tuple[Path, ...]) -> bool:
    return any(map(path.resolve().is_relative_to, folders))


def is_hidden(path: Path) -> bool:
    """From the service, by its sandbox."""
    return lies_in(path, HOMES + TEMPORARY)
