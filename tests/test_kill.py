"""kill -9, again and again, under load."""

import json
import random
import threading
import time

import pytest

from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until

START = 1_782_972_040_000


def readings(number):
    """One with a time, one with an id, one with neither, and one that is always the same."""
    device = f"devices/probe-{number % 50}/telemetry"
    return [
        (device, json.dumps({"ts": START + number, "values": {"timed": number}})),
        (device, json.dumps({"id": number, "identified": number})),
        (device, json.dumps({"flat": number})),
        ("devices/door/telemetry", '{"same": 0}'),
    ]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_every_accepted_reading_reaches_the_receiver_exactly_once(site, broker, protocol):
    settings = source("mqtt", broker.url, f'protocol = "{protocol}"') + site.upstream()
    receiver, gateway = site.receiver().start(), site.gateway(settings).start("subscribed")
    done, accepted = threading.Event(), []

    def publish():
        while not done.wait(0.04) and len(accepted) < 40_000:
            numbers = range(len(accepted), len(accepted) + 50)
            publish_all(broker.port, [each for number in numbers for each in readings(number)])
            accepted.extend(numbers)

    chance = random.Random(protocol)
    publisher = threading.Thread(target=publish)
    publisher.start()
    try:
        for _ in range(5):
            for victim, ready in ((gateway, "connected to"), (receiver, "connected from")):
                time.sleep(chance.uniform(0.05, 0.4))
                victim.kill()
                victim.start(ready)
    finally:
        done.set()
        publisher.join()

    publish_all(broker.port, [("devices/last/telemetry", '{"last": 0}')])
    wait_until(lambda: gateway.records("--device", "last"))
    gateway.wait_until_delivered()
    found = {"timed": [], "identified": [], "flat": [], "same": [], "last": []}
    for record in receiver.records("--all"):
        ((kind, number),) = record["values"].items()
        found[kind].append(number)
    assert len(accepted) > 1000
    assert len(found["same"]) == len(accepted)
    for kind in ("timed", "identified", "flat"):
        assert sorted(found[kind]) == accepted, kind
