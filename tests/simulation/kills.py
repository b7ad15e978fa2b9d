"""kill -9, again and again, under load: `python -m tests.simulation.kills`."""

import argparse
import random
import sys
import tempfile
import threading
import time

from tests.simulation.ledger import Ledger, as_message, four_kinds, readings_of
from tests.support.broker import Mosquitto
from tests.support.mqtt_wire import publish_all
from tests.support.processes import Site, source, wait_until

START = 1_782_972_040_000
_MOST_READINGS = 1_000_000


def publish(broker, readings):
    publish_all(broker.port, [as_message(*each) for each in readings])
    for entry, _ in readings:
        entry.acknowledged += 1


def kill_under_load(site, broker, kills, receiver_every, protocol="5", seed=0, pause=0.04):
    """Returns the ledger and its faults. 200 readings are published after each `pause`."""
    settings = source("mqtt", broker.url, f'protocol = "{protocol}"') + site.upstream()
    receiver, gateway = site.receiver().start(), site.gateway(settings).start("subscribed")
    ledger, done, chance = Ledger(), threading.Event(), random.Random(f"{seed} {protocol}")

    def keep_publishing():
        for first in range(0, _MOST_READINGS // 4, 50):
            if done.wait(pause):
                return
            fours = [four_kinds(ledger, n, START + n) for n in range(first, first + 50)]
            publish(broker, [each for four in fours for each in four])

    publisher = threading.Thread(target=keep_publishing)
    publisher.start()
    try:
        for count in range(1, kills + 1):
            victims = [(gateway, "connected to")]
            victims += [(receiver, "connected from")] * (count % receiver_every == 0)
            for victim, ready in victims:
                time.sleep(chance.uniform(0.05, 0.4))
                victim.kill()
                victim.start(ready)
    finally:
        done.set()
        publisher.join()

    publish(broker, [(ledger.note("last", {"last": 0}), {"last": 0})])
    wait_until(lambda: gateway.records("--device", "last"))
    gateway.wait_until_delivered()
    faults = ledger.faults(readings_of(receiver.records("--all")))
    if gateway.status()["losses"]["rebuilds"]:
        faults.append("a kill was taken for damage")
    return ledger, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="of the gateway")
    parser.add_argument("--receiver-every", type=int, default=5, help="kills of the gateway")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Site(folder) as site, Mosquitto(folder) as broker:
        ledger, faults = kill_under_load(
            site, broker, asked.kills, asked.receiver_every, seed=asked.seed, pause=0.1
        )
    print(
        f"{asked.kills} kills of the gateway, {asked.kills // asked.receiver_every} of the "
        f"receiver, {ledger.acknowledged:,} readings acknowledged"
    )
    print("\n".join(faults) or "Each is at the receiver once.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
