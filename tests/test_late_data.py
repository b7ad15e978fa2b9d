"""A conclusion is reopened all the way from a broker to a receiver."""

import json

import pytest

from tests.support.mqtt_wire import publish_all
from tests.support.processes import source, wait_until
from waystation import times
from waystation.times import DAY, HOUR, MINUTE

DERIVE = '[derive]\nrollups = ["1h"]\ntracks = true\n'


@pytest.mark.parametrize("at_receiver", [DERIVE, ""], ids=["its own", "the gateway's"])
def test_buffered_movement_turns_an_idle_day_into_a_trip(site, broker, at_receiver):
    def publish(minutes, north=lambda _: 0):
        fixes = ({"ts": nine + n * MINUTE, "lat": -24 + north(n), "lon": 31.5} for n in minutes)
        publish_all(broker.port, [("devices/collar/telemetry", json.dumps(each)) for each in fixes])

    def segments(daemon):
        found = [
            each for kind in ("idle", "trip") for each in daemon.ask("derived", "--kind", kind)
        ]
        minutes = [(times.parse_moment(each["start"]) - nine) // MINUTE for each in found]
        return sorted(
            zip(
                minutes,
                [each["kind"] for each in found],
                [each["duration_s"] / 60 for each in found],
                strict=True,
            )
        )

    nine = times.now() // DAY * DAY - DAY + 9 * HOUR
    receiver = site.receiver(at_receiver).start()
    gateway = site.gateway(DERIVE + source("mqtt", broker.url) + site.upstream()).start(
        "subscribed"
    )
    publish([*range(0, 61, 10), *range(300, 361, 10)])
    wait_until(lambda: segments(receiver) == [(0, "idle", 360)])
    (idle,) = gateway.ask("derived", "--kind", "idle")
    assert (idle["observed_s"], idle["inferred_s"]) == (2 * 3600, 4 * 3600)

    publish(range(70, 300, 10), lambda n: max(30 - abs(n - 150), 0) / 1000)
    expected = [(0, "idle", 120), (120, "trip", 60), (180, "idle", 180)]
    wait_until(lambda: segments(receiver) == expected)
    assert segments(gateway) == expected
    assert gateway.ask("derived", "--kind", "idle")[0]["revision"] > idle["revision"]
    assert receiver.ask("derived", "--kind", "trip")[0]["distance_m"] == pytest.approx(6672, abs=20)
    wait_until(lambda: receiver.ask("derived", "--kind", "gap") == [])
