"""What a gateway costs its card in a day, and what a crowd of BLE strangers costs its memory.

The real daemon and bleak hear a simulated bluetoothd on a private bus. Writes are the kernel's
count for the daemon over a short run, scaled to a day.
"""

import os
import random
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.bench import BenchError
from tests.bench.process import Process
from tests.bench.trial import SCRATCH
from tests.support import probing
from tests.support.air import BTHOME, Air, bthome, run
from tests.support.bus import private_bus
from tests.support.processes import COMMAND, Site
from waystation.transports.ble.fake_bluez import Peripheral

SECONDS = 120  # two rounds of the default heartbeat and change_interval
SENSORS = 20
IDLE_BUDGET = 20  # MB a day
CHATTY_BUDGET = 500
STRANGERS = 100_000
GROWTH_BUDGET = 5  # MiB, after the first fifth of them


def address(number):
    return (0xC000_0000_0000 + number).to_bytes(6).hex(":").upper()


@contextmanager
def gateway_on_air(*, is_stalled=False):
    """A stalled upstream accepts connections and never answers."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH)))
        site, bus = stack.enter_context(Site(folder)), stack.enter_context(private_bus(folder))
        if is_stalled:
            stack.enter_context(socket.create_server(("127.0.0.1", site.port)))
        else:
            site.receiver().start()
        air = Air(bus)
        air.start()
        stack.callback(air.stop)
        devices = [f'[devices.tag-{n}]\nble_address = "{address(n)}"\n' for n in range(SENSORS)]
        gateway = site.gateway(
            '[sources.radio]\ntype = "ble"\n' + "".join(devices) + site.upstream()
        )
        environment = os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": bus}
        process = Process([COMMAND, "run", "-c", gateway.config], folder / "gateway", environment)
        stack.callback(process.kill)
        air.wait_for_scan()
        yield gateway, process, air
        process.stop(signal.SIGTERM)


def megabytes_a_day(process, each_second):
    before, began = process.bytes_written(), time.monotonic()
    for second in range(SECONDS):
        each_second(second)
        time.sleep(max(began + second + 1 - time.monotonic(), 0))
    return (process.bytes_written() - before) / (time.monotonic() - began) * 86_400 / 1e6


def wear():
    with gateway_on_air() as (gateway, process, air):
        time.sleep(10)  # for the writes of its start
        if not process.bytes_written():
            raise BenchError(f"the kernel counts no writes to {SCRATCH}, so it is no disk")
        yield "Idle, MB a day", megabytes_a_day(process, lambda _: None), IDLE_BUDGET
        tags, chance = [Peripheral(address(n), None) for n in range(SENSORS)], random.Random(1)

        def chatter(second):
            # They join one by one, as sensors that are out of step share no commits.
            for tag in tags[: second // 3 + 1] if is_warming_up else tags:
                air.advertise(tag, {BTHOME: bthome(temperature=chance.randrange(3000))})

        is_warming_up = True
        megabytes_a_day(process, chatter)  # which spends their allowance for a burst
        is_warming_up, before = False, probing.count(gateway)
        chatty = megabytes_a_day(process, chatter)
        if probing.count(gateway) - before < SENSORS:
            raise BenchError("the sensors were not heard")
        yield f"{SENSORS} BLE sensors that change every second, MB a day", chatty, CHATTY_BUDGET


def crowd():
    async def pass_by(bluez, numbers):
        for number in numbers:
            stranger = Peripheral(address(2**32 + number), None)
            await bluez.advertise(stranger, {BTHOME: bthome(temperature=number % 3000)})
        await bluez.flush()
        for number in numbers:  # as bluetoothd does after 30 s
            path = f"{bluez.adapter_path}/dev_{address(2**32 + number).replace(':', '_')}"
            bluez._remove(path)
            del bluez._peripherals[path]
        await bluez.flush()

    with gateway_on_air(is_stalled=True) as (gateway, process, air):
        sizes = []
        for start in range(0, STRANGERS, 100):
            run(pass_by, air.bluez, range(start, start + 100))
            sizes.append(process.rss_mib())
        air.advertise(Peripheral(address(0), None), {BTHOME: bthome(temperature=1)})
        process.wait_until(lambda: probing.count_of(gateway, "tag-0"), "hear its own sensor")
        growth = max(sizes) - sizes[len(sizes) // 5]
        yield (
            f"Growth under {STRANGERS:,} strangers, from {sizes[0]:.0f} MiB",
            growth,
            GROWTH_BUDGET,
        )


def main():
    parts, missed = {"wear": wear, "crowd": crowd}, 0
    for name in sys.argv[1:] or parts:
        for title, figure, budget in parts[name]():
            print(f"{title}: {figure:.1f} (budget {budget})", flush=True)
            missed += figure > budget
    sys.exit("A budget is missed." if missed else 0)


if __name__ == "__main__":
    main()
