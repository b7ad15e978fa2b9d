import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import click
from click.core import ParameterSource

from waystation import control, times
from waystation.cli import options
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import cell, print_json, show_progress
from waystation.cli.screen import live_screen
from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError
from waystation.liveness.monitor import Sighting
from waystation.store import opening
from waystation.times import SECOND, format_duration
from waystation.transport import Glimpse
from waystation.views.devices import present
from waystation.views.records import View
from waystation.watching import stranger
from waystation.watching.pacing import ticks, until_interrupted
from waystation.watching.standing_in import gateway_running
from waystation.watching.survey import MAX_SENDERS, Survey, beating

# In seconds. A simulation is often pasted together with the command that starts the gateway.
_GRACE, _GRACE_IN_A_TRIAL = 2, 10
_UNATTENDED_SPAN = 10 * SECOND
_STANDING_IN = "No gateway was running, so this scan runs it. End the scan before you start one."


@click.command("scan")
@config_option()
@click.option(
    "--for",
    "span",
    callback=options.duration,
    metavar="DURATION",
    help="How long to listen. By default until Ctrl-C, or 10s for JSON.",
)
@click.option(
    "--since",
    default="2h",
    callback=options.duration,
    metavar="DURATION",
    help="How far to look back as well. By default 2h, as many devices seldom speak.",
)
@click.option("--simulate", is_flag=True, help="Play an unknown collar to a source, and show it.")
@click.option("--to", "source", metavar="SOURCE", help="With --simulate, which source.")
@json_option
def scan_command(
    path: Path, span: int | None, since: int, simulate: bool, source: str | None, as_json: bool
) -> None:
    """Show what is in range, and how to name each stranger.

    It reads what the gateway hears, and takes nothing from it. If none is running, it runs the
    gateway for the while.

    \b
    Examples:
      waystation scan
      waystation scan --for 5m --since 0 --json
      waystation scan --simulate
    """
    if source and not simulate:
        raise click.UsageError("--to goes with --simulate.")
    config = load_gateway(path, links=True)
    if not config.sources:
        raise UserError(f"{path} has no source to listen with. Remove the # from one of them.")
    target = stranger.choose_source(config, source) if simulate else None
    is_named = click.get_current_context().get_parameter_source("path") != ParameterSource.DEFAULT
    with opening.for_reading(config) as store:
        began = present(config, store)
    survey = Survey(config, began - since, ("-c", str(path)) if is_named else ())
    scan = _Scan(config, survey, began - since, began)
    with ExitStack() as stack, until_interrupted():
        scan.update()
        heading = ["Listening. Ctrl-C ends it.", ""]
        grace = _GRACE_IN_A_TRIAL if simulate else _GRACE
        if stack.enter_context(gateway_running(config, grace, show_progress)):
            click.echo(_STANDING_IN, err=True)
            heading.insert(1, _STANDING_IN)
        played = stranger.play_stranger(config, target) if target else ()
        awaited = played if span is None else ()
        if span is None and (as_json or awaited):
            span = _UNATTENDED_SPAN
        with live_screen(is_wanted=not as_json) as draw:
            for _ in ticks(None if span is None else span / SECOND):
                scan.update()
                draw([*heading, *scan.lines()])
                if scan.has_just_heard(awaited):
                    break
    if as_json:
        print_json([scan.views])
    for line in scan.troubles if as_json else scan.lines():
        click.echo(line, err=as_json)


class _Scan:
    def __init__(self, config: GatewayConfig, survey: Survey, since: int, began: int) -> None:
        self.views: list[View] = []
        self.troubles: list[str] = []
        self._config, self._survey = config, survey
        self._since, self._began, self._now = since, began, began

    def update(self) -> None:
        self._survey.update()
        self.troubles, sightings = ["No gateway is running."], {}
        with control.connect(self._config.store_path) as client, suppress(UserError):
            if client is not None:
                live = client.ask(control.AskStatus(), control.LiveStatus)
                sightings = client.ask(control.AskLiveness(), dict[str, Sighting])
                glimpses = client.ask(control.AskNearby(), dict[str, list[Glimpse]])
                self._survey.take_glimpses(glimpses, live.stamp)
                self._now = live.stamp.at
                self.troubles = [
                    cell(f"{name} is {each.state}: {each.detail}")
                    for name, each in live.actors.items()
                    if name.startswith("sources.") and each.state in ("down", "crashed")
                ]
        self.views = self._survey.views()
        self.views += beating(sightings, self.views, self._since)
        if self._survey.is_overfull:
            self.troubles.append(f"Only the latest {MAX_SENDERS} senders are shown.")

    def has_just_heard(self, senders: tuple[str, ...]) -> bool:
        return any(
            view["sender"] in senders and times.parse_moment(view["last_heard"]) >= self._began
            for view in self.views
        )

    def lines(self) -> list[str]:
        lines = [line for view in self.views for line in self._block(view)]
        return [*self.troubles, *(lines or ["Nothing has been heard yet."])]

    def _block(self, view: View) -> Iterator[str]:
        age = max(self._now - times.parse_moment(view["last_heard"]), SECOND)
        head = (
            view["device"] or "(unnamed)",
            view["path"],
            view["sender"],
            view["advertised_name"],
        )
        facts = (
            view["rssi"] is not None and f"{view['rssi']} dBm",
            view["snr"] is not None and f"SNR {view['snr']}",
            view["count"] and f"count {view['count']}",
            f"{format_duration(age)} ago",
        )
        sample = view["remark"] or cell(view["sample"])
        if view["guessed_profile"]:
            sample = f"a guess, as {view['guessed_profile']}: {sample}"
        yield cell("  ".join(filter(None, head)))
        yield cell(f"  {', '.join(fact for fact in facts if fact)}")
        room = 2 * shutil.get_terminal_size().columns - 5
        yield cell(f"  {sample[:room]}{'...' * (len(sample) > room)}")
        if view["command"]:
            yield cell(f"  {view['command']}")
        yield ""
