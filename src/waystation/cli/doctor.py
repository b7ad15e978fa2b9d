import shutil
import textwrap
from collections import Counter
from pathlib import Path
from typing import Final

import click
import trio

from waystation.cli.common import config_option, json_option
from waystation.cli.output import print_json, show_progress
from waystation.doctor.findings import Finding
from waystation.doctor.patient import admit
from waystation.doctor.rounds import Options, examine
from waystation.logs import printable

_MARKS: Final = {"ok": ("ok  ", "green"), "warn": ("WARN", "yellow"), "fail": ("FAIL", "red")}
_INDENT: Final = " " * 5


@click.command("doctor")
@config_option()
@click.option(
    "--timeout",
    type=click.IntRange(1, 600),
    default=round(Options().seconds),
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each upstream.",
)
@click.option("--passive", is_flag=True, help="Send nothing to any broker or upstream.")
@click.option(
    "--remote-brokers",
    is_flag=True,
    help="Measure the queues of brokers on other machines too, with about 1 MB each.",
)
@json_option
def doctor_command(
    path: Path, timeout: int, passive: bool, remote_brokers: bool, as_json: bool
) -> None:
    """Say whether this box can be left alone, and if not, what to do.

    It checks the config, clock, disk, permissions, ports, radios and brokers, and has the running
    gateway deliver a test record to each upstream. That record is kept apart from all data, and
    nothing goes by satellite. The exit status is 0 for go and 1 for no go.

    \b
    Examples:
      sudo waystation doctor
      sudo waystation doctor -c /etc/waystation/receiver.toml
    """
    width = shutil.get_terminal_size().columns

    def report(waiting: list[str]) -> None:
        show_progress(
            printable(f"waiting for {', '.join(waiting)}")[: width - 1] if waiting else ""
        )

    report(["the daemon"])
    findings = trio.run(examine, admit(path), Options(timeout, passive, remote_brokers), report)
    counts = Counter(each.verdict for each in findings)
    if as_json:
        print_json([{"go": not counts["fail"], "findings": findings}])
    else:
        # The worst come last, where a small screen still shows them.
        for finding in sorted(findings, key=lambda each: list(_MARKS).index(each.verdict)):
            _print(finding, width)
        summary = f"{counts['fail']} to mend, {counts['warn']} to look at"
        click.secho(f"\n{'NO GO' if counts['fail'] else 'GO'}: {summary}", bold=True)
    if counts["fail"]:
        raise click.exceptions.Exit(1)


def _print(finding: Finding, width: int) -> None:
    def wrapped(text: str) -> str:
        """Paths and options stay whole, to be copied."""
        room = max(width - len(_INDENT), 20)
        lines = textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)
        return f"\n{_INDENT}".join(lines)

    mark, colour = _MARKS[finding.verdict]
    text = wrapped(f"{finding.subject or finding.check}: {finding.message}")
    click.echo(f"{click.style(mark, fg=colour)} {text}")
    if finding.fix:
        click.echo(_INDENT + wrapped(f"-> {finding.fix}"))
