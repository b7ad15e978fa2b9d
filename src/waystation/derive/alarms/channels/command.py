"""Notices as runs of a local program. No shell is involved, so names stay text."""

import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL
from typing import Final

import trio

from waystation.config.table import Table
from waystation.derive.alarms.channels import Channel, Letter, Refusal, Send
from waystation.errors import LinkError, describe

_EXAMPLE: Final = '["./send-sms", "+15550100"]'
_FACTS: Final = (
    *("state", "alarm_id", "rule", "rule_type", "device", "site", "project", "entity"),
    *("start", "raised_at", "end", "value"),
)
# The rest of our environment may hold or point to secrets.
_INHERITED: Final = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR")


class Command(Channel):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        argv = table.array("command", str, _EXAMPLE)
        if not argv:
            raise table.missing("command", _EXAMPLE)
        if any("\0" in each for each in argv):
            raise table.fault("command", "holds a NUL", "Remove it.")
        program = shutil.which(table.folder / argv[0] if "/" in argv[0] else argv[0])
        if program is None:
            fix = f"Make it executable, and list each argument apart: command = {_EXAMPLE}"
            raise table.fault("command", "does not begin with a program that can be run", fix)
        self._argv, self._folder = [str(program), *argv[1:]], table.folder

    @asynccontextmanager
    async def connect(self, now: Callable[[], int]) -> AsyncIterator[Send]:
        yield self._run

    async def _run(self, letter: Letter) -> Refusal | None:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        for name in _FACTS:
            fact = letter.facts.get(name)
            environment[f"WAYSTATION_{name.upper()}"] = "" if fact is None else str(fact)
        try:
            done = await trio.run_process(
                self._argv,
                stdin=letter.body + b"\n",
                stdout=DEVNULL,  # what it prints could quote values, and so stays out of our log
                stderr=DEVNULL,
                check=False,
                deliver_cancel=_kill_with_children,
                env=environment,
                cwd=self._folder,
                start_new_session=True,
            )
        except OSError as error:
            return Refusal(LinkError(f"cannot run {self._argv[0]}: {describe(error)}"))
        if done.returncode == 0:
            return None
        failure = LinkError(f"{self._argv[0]} ended with status {done.returncode}")
        return Refusal(failure, is_of_content=done.returncode == os.EX_DATAERR)


async def _kill_with_children(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


build = Command
