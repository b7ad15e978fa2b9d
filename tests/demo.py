"""`make demo`: a real gateway and receiver, with simulated devices on their real protocols."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack

from tests.support import rigs
from tests.support.bus import private_bus
from tests.support.processes import COMMAND, Site, serial_source, wait_until


def tell(text):
    print(f"\n== {text}", flush=True)
    time.sleep(1)


def show(daemon, command, *arguments):
    words = [command, "-c", daemon.config.name, *arguments]
    print(f"\n$ waystation {' '.join(words)}", flush=True)
    subprocess.run([COMMAND, *words], cwd=daemon.config.parent, check=True)


def one_reading_by_every_path(gateway, receiver, sources):
    fix = ("--device", "collar-7", "--count", "1", "--first", str(int(time.time()) - 3600))
    tell("A collar's fix from an hour ago comes by satellite.")
    show(gateway, "simulate", "directip", *fix)
    receiver.wait_for_records(1)
    show(receiver, "records")

    others = [name for name in sources if name != "directip"]
    tell(f"The same fix comes again by {', '.join(others)}.")
    rigs.simulate(gateway, others, *fix[1:])
    wait_until(lambda: len(receiver.records()[0]["deliveries"]) == len(sources))

    tell("The receiver still has one record, and knows every way by which it came.")
    (record,) = receiver.records()
    show(receiver, "trace", record["key"])


def outage_and_catch_up(gateway, receiver):
    tell("The receiver is killed. A weather station goes on reporting.")
    receiver.kill()
    show(gateway, "simulate", "mast", "--device", "weather", "--count", "5", "--interval", "0")
    wait_until(lambda: gateway.status()["upstreams"]["hq"]["pending"] == 5)
    show(gateway, "status")

    tell("The receiver is back, and the gateway catches up.")
    receiver.start()
    gateway.wait_until_delivered()
    assert len(receiver.records("--device", "weather")) == 5
    show(receiver, "records")


def main():
    with ExitStack() as stack:
        site = stack.enter_context(Site(stack.enter_context(tempfile.TemporaryDirectory())))
        sources = [name for name in rigs.PATHS if name not in rigs.NEED_A_BROKER]
        if shutil.which("dbus-daemon"):
            os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = stack.enter_context(private_bus(site.folder))
        else:
            sources.remove("ble")
        weather = serial_source("mast.tty", "weather") + "[devices.weather]\n"
        receiver = site.receiver().start()
        gateway = site.gateway(site.upstream() + weather + rigs.rig(site, sources, "collar-7"))
        rigs.wait_until_ready(gateway.start(), sources)
        one_reading_by_every_path(gateway, receiver, sources)
        outage_and_catch_up(gateway, receiver)
        gateway.stop()
        receiver.stop()
    print("\n== Six readings, six records, each with the time it was read and the time it came in.")


if __name__ == "__main__":
    main()
