"""Time the commands and the status page's pages on stores of 5,000,000 records."""

import argparse
import json
import resource
import statistics
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager

from tests.bench import report, stores
from tests.bench.paths import scratch_site
from tests.bench.trial import SCRATCH
from tests.support.broker import free_port
from tests.support.postgres import Cluster
from tests.support.processes import COMMAND
from waystation.cli.common import load_config
from waystation.times import HOUR, format_time, parse_moment

KINDS = ("one", "many", "sqlite", "postgresql")
DEVICE = stores.device_name(1)
_RUNS = 3


def create(kind, site, records, stack):
    """Its daemon, not yet started, and the settings of its store."""
    if kind == "one":
        return site.gateway(site.upstream()), {"devices": 1, "alone": records // 5}
    if kind == "many":
        daemon = site.gateway('[derive]\nrollups = ["1h"]\n' + site.upstream())
        return daemon, {"devices": 1000, "bad_frames": records // 10}
    url = None
    if kind == "postgresql":
        url = stack.enter_context(stack.enter_context(Cluster("max_wal_size=4GB")).database()).url
    return site.receiver(database=url), {"devices": 1000, "alone": records // 5}


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def show(label, action):
    """The medians. The CPU time is that of a command, without any server's."""
    walls, cpus = [], []
    for _ in range(_RUNS):
        began, used = time.monotonic(), children_cpu()
        action()
        walls.append(time.monotonic() - began)
        cpus.append(children_cpu() - used)
    cpu = f"{statistics.median(cpus):7.2f} s CPU" if any(cpus) else ""
    print(f"  {label:48}{statistics.median(walls):7.2f} s{cpu}", flush=True)


def run(daemon, name, *arguments):
    command = [COMMAND, name, "-c", daemon.config, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def time_commands(daemon):
    first = json.loads(run(daemon, "records", "--limit=1"))
    start = parse_moment(first["time"]) + 100 * HOUR
    hour = f"--from={format_time(start)}", f"--until={format_time(start + HOUR)}"
    for label, arguments in {
        "status": ["status"],
        "devices": ["devices"],
        "state": ["state", DEVICE],
        "trace": ["trace", first["key"]],
        "attention": ["attention"],
        "records, the first": ["records", "--limit=1"],
        "records, the first as CSV": ["records", "--limit=1", "--format=csv"],
        "records, an hour's 3,600": ["records", *hour],
        "records, that hour as GeoJSON": ["records", *hour, "--format=geojson"],
    }.items():
        show(label, lambda arguments=arguments: run(daemon, *arguments))


def time_pages(daemon, port):
    key = json.loads(run(daemon, "records", "--limit=1"))["key"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for page in ("", "devices", f"device?name={DEVICE}", f"record?key={key}", "metrics"):
        url = f"http://127.0.0.1:{port}/{page}"
        show(f"/{page.partition('?')[0]}", lambda url=url: opener.open(url, timeout=60).read())


@contextmanager
def running(daemon):
    """With its status page, whose port it gives."""
    port, text = free_port(), daemon.config.read_text()
    daemon.config.write_text(f'{text}\n[web]\nlisten = "127.0.0.1:{port}"\n')
    try:
        daemon.start("serving the status page")
        yield port
    finally:
        daemon.kill()
        daemon.config.write_text(text)


def curate(daemon, count):
    """The first records, which are all of one device."""
    start = parse_moment(json.loads(run(daemon, "records", "--limit=1"))["time"])
    until = f"--until={format_time(start + count * stores.STEP)}"
    done = run(daemon, "curate", f"--device={DEVICE}", until, "--shift=-2h", "--reason=bench", "-y")
    assert json.loads(done)["records"] == count


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.views", description=__doc__)
    parser.add_argument("--only", choices=KINDS, help="measure one store")
    parser.add_argument("--records", type=int, default=5_000_000, metavar="N")
    options = parser.parse_args()
    SCRATCH.mkdir(exist_ok=True)
    for kind in [options.only] if options.only else KINDS:
        with ExitStack() as stack, scratch_site() as site:
            daemon, settings = create(kind, site, options.records, stack)
            print(f"\n{kind}: {options.records:,} records, {settings}", flush=True)
            stores.build(load_config(daemon.config, links=False), options.records, **settings)
            time_commands(daemon)
            if kind != "many":
                print(f"After a curation of {options.records // 5:,}:", flush=True)
                curate(daemon, options.records // 5)
                time_commands(daemon)
            print("With its daemon running:", flush=True)
            with running(daemon) as port:
                time_commands(daemon)
                time_pages(daemon, port)
    print(f"\n{report.hardware(SCRATCH)}")


if __name__ == "__main__":
    main()
