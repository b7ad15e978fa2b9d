import sys
from pathlib import Path

import click

from waystation import control, times
from waystation.cli.common import config_option, json_option, load_gateway
from waystation.cli.output import print_fields, print_json
from waystation.errors import UserError
from waystation.store import opening
from waystation.times import BEFORE_RELEASE, format_time
from waystation.views.records import format_shift
from waystation.writing import open_writer

_LIFETIME = 50 * 365 * times.DAY


@click.command("clock")
@config_option()
@click.option(
    "--set",
    "true_time",
    type=lambda text: times.now() if text == "now" else times.parse_moment(text),
    metavar="TIME",
    help="Vouch that it is this time, or with `now` that the system's clock is right.",
)
@json_option
def clock_command(path: Path, true_time: int | None, as_json: bool) -> None:
    """Show the gateway's time and what vouches for it.

    Vouching repairs what was stamped since the box booted. The system's clock is left alone.

    \b
    Example:
      waystation clock --set 2027-03-01T09:30:00+02:00
    """
    config = load_gateway(path, links=False)
    if true_time is not None:
        if not BEFORE_RELEASE <= true_time < BEFORE_RELEASE + _LIFETIME:
            raise UserError(
                f"It cannot be {format_time(true_time)}. Give the true time with --set."
            )
        if sys.stdin.isatty() and abs(step := true_time - times.now()) > times.DAY:
            question = f"That is {format_shift(step)} from the system's clock. Go on?"
            click.confirm(question, abort=True)
            true_time = times.now() + step
        with open_writer(config) as writer:
            writer.vouch(true_time)
    with control.connect(config.store_path) as client, opening.for_reading(config) as store:
        if client is None:
            stamp = store.clock(config.trust_system).stamp()
        else:
            stamp = client.ask(control.AskStatus(), control.LiveStatus).stamp
    view = {
        "time": format_time(stamp.at),
        "trusted": stamp.span.trusted,
        "vouched_by": stamp.span.voucher,
        "system_time": format_time(stamp.at - stamp.system_error),
    }
    if as_json:
        print_json([view])
    else:
        print_fields(view)
    if true_time is not None and stamp.span.voucher in ("ntp", "system"):
        raise UserError("The system's clock is already trusted, and was kept. Set that instead.")
