"""Ways in which gateways fail in the field, where no test of one part covers them."""

import json
import subprocess
from contextlib import ExitStack

from tests.support import probing
from tests.support.inline import NOW
from tests.support.mqtt_wire import publish_all
from tests.support.processes import COMMAND, source, wait_until
from waystation.store.database import WAL_SIZE


def readings(numbers, padding):
    bodies = (json.dumps({"ts": NOW + n, "n": n, "pad": "x" * padding}) for n in numbers)
    return [("devices/probe/telemetry", body) for body in bodies]


def test_the_size_cap_costs_nothing_undelivered_and_we_drain_unaided(site, broker):
    settings = source("mqtt", broker.url) + '[retention]\nmax_size = "10MB"\n' + site.upstream()
    gateway = site.gateway(settings).start("subscribed")
    publish_all(broker.port, readings(range(2000), 4000))
    wait_until(lambda: probing.count(gateway) == 2000)
    wait_until(lambda: gateway.status()["retention"]["short_of_space"])
    assert probing.count(gateway) == 2000

    receiver = site.receiver().start()
    wait_until(lambda: probing.count(receiver) == 2000)
    assert [each["values"]["n"] for each in probing.records(receiver)] == list(range(2000))
    wait_until(lambda: probing.count(gateway) < 2000)
    wait_until(lambda: not gateway.status()["retention"]["short_of_space"])
    assert gateway.status()["lost"] == 0


def test_long_exports_and_status_calls_leave_intake_wal_and_log_bounded(site, broker):
    gateway = site.gateway(source("mqtt", broker.url)).start("subscribed")
    publish_all(broker.port, readings(range(3000), 100))
    wait_until(lambda: probing.count(gateway) == 3000)
    wal, sizes = site.folder / "ridge-1-data/waystation.db-wal", []
    with ExitStack() as stack:
        exports = []
        for form in ("jsonl", "csv"):
            command = [COMMAND, "records", "-c", gateway.config, "--format", form]
            exports.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            assert exports[-1].stdout.readline()  # and it stalls on its full pipe
        for start in range(3000, 6000, 1000):
            bad = [("devices/babbler/telemetry", b"?")] * 200
            publish_all(broker.port, bad + readings(range(start, start + 1000), 4000))
            assert gateway.status()["running"]
            wait_until(lambda start=start: probing.count(gateway) == start + 1000)
            sizes.append(wal.stat().st_size)
        assert [each.poll() for each in exports] == [None, None]
        assert min(len(each.stdout.readlines()) for each in exports) >= 2999
    assert min(sizes[1:]) <= 2 * WAL_SIZE  # of 24 MB that went through it
    assert 0 < gateway.log.count("kept a bad frame") <= 90
    assert probing.count(gateway, "remarks") == 600
