from pathlib import Path

import click

from waystation.cli.common import config_option, json_option, load_config
from waystation.cli.output import print_fields, print_json
from waystation.config.gateway import GatewayConfig
from waystation.errors import UserError


@click.command("check")
@config_option()
@json_option
def check_command(path: Path, as_json: bool) -> None:
    """Check a config without starting anything.

    Each fault is printed with its key and its fix, and the exit status is then 1.
    """
    try:
        config = load_config(path, links=True)
    except UserError as error:
        if as_json:
            print_json([{"ok": False, "faults": str(error).split("\n")}])
        raise
    summary: dict[str, object] = {"ok": True, "store": str(config.store_path)}
    if isinstance(config, GatewayConfig):
        summary["gateway"], summary["sources"] = config.id, list(config.sources)
        summary["devices"], summary["upstreams"] = len(config.devices), config.upstream_names
    else:
        summary["listen"], summary["gateways"] = str(config.listen), config.gateway_ids
        summary["store"] = str(config.database or config.store_path)
    if as_json:
        print_json([summary])
    else:
        print_fields({name: value or "none" for name, value in summary.items()})
