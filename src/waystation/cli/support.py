import zipfile
from pathlib import Path

import click

from waystation import durable
from waystation.cli.common import config_option, json_option
from waystation.cli.output import print_fields, print_json, show_progress
from waystation.cli.targets import hand_to_invoker, new_target
from waystation.doctor.patient import admit
from waystation.support.contents import gather


@click.command("support-bundle")
@config_option()
@click.argument("target", type=click.Path(path_type=Path), default=".")
@json_option
def support_bundle_command(path: Path, target: Path, as_json: bool) -> None:
    """Write a small archive to send to whoever helps you.

    It has versions, the config's shape, status, doctor's passive findings, recent log lines and
    the store's statistics. It has no secrets, positions, readings or frames. TARGET is a folder, by
    default this one, or the name of a new file.

    \b
    Example:
      sudo waystation support-bundle /media/stick
    """
    with new_target(target, "waystation-support", ".zip") as name, durable.new_file(name) as file:
        show_progress("gathering")
        contents = gather(admit(path))
        show_progress("")
        with zipfile.ZipFile(file, "w") as archive:
            for member, data in contents.items():
                # Undated, as a zip cannot hold the 1970 of a clock that was never set.
                archive.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED)
        hand_to_invoker(file.fileno())
    summary = {"file": str(name), "bytes": name.stat().st_size, "contents": list(contents)}
    if as_json:
        print_json([summary])
    else:
        print_fields(summary)
