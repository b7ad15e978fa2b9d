"""Records a second into each database, from few large senders and from a thousand small ones."""

import argparse
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import trio

from tests.bench import BenchError
from tests.bench.process import Process
from tests.support.fleet import SimulatedGateway, allow_many_connections, reading
from tests.support.postgres import Cluster
from tests.support.processes import COMMAND, Site

# Gateways, records in a batch, devices at each, and whether records have near twins.
LOADS = {
    "large": (4, 2000, 50, False),
    "small": (1000, 10, 2, False),
    "twins": (4, 2000, 50, True),
}
COLUMNS = "{:11} {:>9} {:6} {:>9} {:>12} {:>12} {:>9} {:>10} {:>8}"


def make_fleet(load, records):
    count, size, devices, has_twins = LOADS[load]
    fleet = []
    for n in range(count):
        each = [
            reading(n * devices + k % devices, k // devices, has_twins)
            for k in range(max(records // count, size))
        ]
        pages = [each[start : start + size] for start in range(0, len(each), size)]
        fleet.append(SimulatedGateway(f"g{n}", pages))
        fleet[-1].encode_ahead()
    return fleet


def server_cpu_seconds(cluster):
    """Of the server's processes that are running, which include the receivers' sessions."""
    if cluster is None:
        return 0
    pid = cluster.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(int(Path(f"/proc/{n}/schedstat").read_text().split()[0]) for n in children) / 1e9


async def deliver(fleet, ports, measure):
    """What `measure` gives once all are connected, and once all is acknowledged."""
    go = trio.Event()

    async def run(gateway, port, task_status):
        async with gateway.connect(port) as socket:
            after = await gateway.greet(socket)
            task_status.started()
            await go.wait()
            await gateway.send_all(socket, after)

    async with trio.open_nursery() as nursery:
        for n, gateway in enumerate(fleet):
            await nursery.start(run, gateway, ports[n % len(ports)])
        before = measure()
        go.set()
    return [after - earlier for earlier, after in zip(before, measure(), strict=True)]


def trial(fleet, cluster, receivers):
    with ExitStack() as stack:
        site = stack.enter_context(Site(stack.enter_context(tempfile.TemporaryDirectory())))
        url = cluster and stack.enter_context(cluster.database()).url
        names = [gateway.name for gateway in fleet]
        daemons = [site.receiver("", names, url, f"r{n}") for n in range(receivers)]
        running = []
        for daemon in daemons:
            command = [COMMAND, "receive", "-c", daemon.config]
            running.append(process := Process(command, daemon.config.with_suffix(".log")))
            stack.callback(process.kill)
            process.wait_until(lambda p=process: "listening" in p.output(), "listen")

        def measure():
            ours = sum(process.cpu_seconds() for process in running)
            return time.monotonic(), ours, server_cpu_seconds(cluster)

        for gateway in fleet:
            gateway.acknowledged = 0
        seconds, ours, theirs = trio.run(deliver, fleet, [d.port for d in daemons], measure)
        status, sent = daemons[0].status(), sum(len(p) for each in fleet for p in each.pages)
        if status["records"] != sent:
            raise BenchError(f"{sent} records were sent, and {status['records']} are stored")
        memory = max(process.peak_rss_mib() for process in running)
        for process in running:
            process.stop(signal.SIGTERM)
    micros = (f"{1e6 * cpu / sent:.1f}" for cpu in (ours, theirs))
    per_core = f"{sent / (ours + theirs):,.0f}"
    return (
        f"{sent / seconds:,.0f}",
        *micros,
        per_core,
        f"{memory:.0f}",
        status["store_bytes"] // sent,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=200_000, help="in each trial")
    parser.add_argument("--load", choices=LOADS, action="append", help="by default, each")
    arguments = parser.parse_args()
    allow_many_connections()
    heads = "records/s", "receiver µs", "database µs", "per CPU s", "peak MiB", "B/record"
    print(COLUMNS.format("database", "receivers", "load", *heads))
    with Cluster() as cluster:
        for load in arguments.load or LOADS:
            fleet = make_fleet(load, arguments.records)
            for server, receivers in ((None, 1), (cluster, 1), (cluster, 2)):
                name = "PostgreSQL" if server else "SQLite"
                figures = trial(fleet, server, receivers)
                print(COLUMNS.format(name, receivers, load, *figures), flush=True)


if __name__ == "__main__":
    main()
