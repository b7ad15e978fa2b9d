"""The copy of waystation that is running now, which the service is to run too."""

import hashlib
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Final

from msgspec import Struct

from waystation.errors import UserError
from waystation.installing.box import Box
from waystation.installing.layout import COMMAND, HOMES, MARK, SHIPPED, TEMPORARY, lies_in

_FLEETING: Final = (*TEMPORARY, Path("/media"), Path("/run"))
_ELSEWHERE: Final = (
    "Install it in /opt, with `sudo python3 -m venv /opt/waystation/venv` and that one's pip, "
    "or from the offline bundle."
)


class Program(Struct):
    script: Path
    folders: list[Path]  # all that it needs
    stamp: str  # changes with each upgrade

    @classmethod
    def running(cls) -> "Program":
        package = distribution("waystation")
        # An editable install has its code, and what that links to, outside the environment.
        code = (SHIPPED.parents[1], SHIPPED.resolve().parent)
        places = {Path(each).resolve() for each in (sys.prefix, sys.base_prefix, *code)}
        folders = sorted(each for each in places if places.isdisjoint(each.parents))
        digest = hashlib.sha256((package.read_text("RECORD") or "").encode()).hexdigest()
        return cls(Path(sys.argv[0]).resolve(), folders, f"{package.version} {digest[:12]}")

    @property
    def in_homes(self) -> list[Path]:
        return [each for each in self.folders if lies_in(each, HOMES)]

    def check(self, box: Box) -> None:
        """That the service can run it, now and after a reboot."""
        if self.script.name != COMMAND.name:
            raise UserError("Run the `waystation` command for this, not `python -m waystation`.")
        for folder in self.folders if box.is_live else ():
            if lies_in(folder, _FLEETING):
                raise UserError(f"This waystation is in {folder}, which may not last. {_ELSEWHERE}")
        for file in (self.script, Path(__file__).resolve(), Path(sys.executable).resolve()):
            # The service is shown these folders without the private home around them.
            start = next(filter(file.is_relative_to, self.in_homes), Path("/"))
            if box.is_live and not box.service_can_read(file, start):
                fix = "Open it and its folders to all users, with `chmod -R a+rX`."
                raise UserError(f"The service's user could not read {file}. {fix}")
        if self._is_off_path(box) and box.at(COMMAND).exists() and not box.is_ours(COMMAND):
            fix = f"Run `sudo {COMMAND} install` to use that one, or else remove it."
            raise UserError(f"{COMMAND} is another copy of waystation. {fix}")

    def put_on_path(self, box: Box) -> None:
        if self._is_off_path(box):
            text = f'#!/bin/sh\n{MARK}\nexec {shlex.quote(str(self.script))} "$@"\n'
            box.write(COMMAND, text.encode(), 0o755)

    def _is_off_path(self, box: Box) -> bool:
        return box.at(COMMAND).resolve() != self.script
