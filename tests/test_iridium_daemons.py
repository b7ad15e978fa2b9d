"""Real daemons, with a simulated modem on a pty and each provider between them."""

import json
import random

import pytest
import trio

from tests.support.broker import free_port
from tests.support.inline import NOW
from tests.support.modems import PluggedModem
from tests.support.processes import TOKEN, wait_until
from tests.test_upstream_iridium import KEY, MAILBOX, UPSTREAM
from waystation import times
from waystation.config.files import ConfigFile
from waystation.config.receiver import load
from waystation.transport import DeviceInfo
from waystation.transports.satellite import simulators
from waystation.transports.satellite.message import Message

IMEI = "300000000000009"


@pytest.mark.parametrize("provider", ["directip", "rock7", "cloudloop"])
def test_positions_arrive_by_satellite_alone_and_are_completed_over_ip(site, provider):
    (site.folder / "sky.key").write_text(KEY)
    (site.folder / "ridge-1.token").write_text(f"{TOKEN}ridge-1")
    settings = f"""
        [sources.sky]
        type = "{provider}"
        listen = "127.0.0.1:{free_port()}"
        key_files = {{ ridge-1 = "sky.key" }}
        [gateways.ridge-1]
        token_file = "ridge-1.token"
        imei = "{IMEI}"
        site = "north"
    """
    receiver = site.receiver(settings, gateways=()).start(until="sources.sky: listening")
    source = load(ConfigFile(receiver.config), links=True).services["sources.sky"].source
    device = DeviceInfo("", None, {"imei": f"imei:{IMEI}"}, (), None, None)
    iridium = getattr(simulators, provider)(source, device)

    def deliver(payload):
        trio.run(iridium.deliver, [Message(IMEI, payload, times.now(), 1)] * 2)

    def gateway_with(url, budget):
        standby = f'standby_for = "hq"\nafter = "1s"\nmax_messages_per_day = {budget}\n'
        shared = MAILBOX if provider == "rock7" else ""
        devices = '[devices.collar-7]\nprofile = "json"\n'
        return site.gateway(devices + site.upstream(url=url) + UPSTREAM + standby + shared)

    def load_fixes(first, count):
        log, rng = site.folder / f"fixes-{first}.jsonl", random.Random(first)
        fixes = [
            {"ts": NOW - n * 600_001, "lat": -24 + rng.random(), "lon": 31 + rng.random(), "alt": n}
            for n in range(first, first + count)
        ]
        log.write_text("\n".join(map(json.dumps, fixes)))
        gateway.ask("import", log, "--device", "collar-7", "--json")

    nowhere = f"ws://127.0.0.1:{free_port()}"
    with PluggedModem(site.folder / "modem", deliver) as plugged:
        gateway = gateway_with(nowhere, budget=1)
        load_fixes(0, 100)
        gateway.start()
        wait_until(lambda: gateway.status()["upstreams"]["sky"]["pending"] < 100)
        sketched = receiver.records("--all")
        assert len(sketched) >= 20 and len(plugged.sent[0]) <= 340
        assert sketched[-1]["time"] == times.format_time(NOW)
        assert {each["deliveries"][0]["path"] for each in sketched} == {"satellite"}

        if provider == "directip":
            gateway.kill()
            gateway.start(until="connected to the modem")
            assert gateway.status()["upstreams"]["sky"]["pending"] > 0
        gateway.stop()
        gateway = gateway_with(None, budget=1).start()
        wait_until(lambda: receiver.status()["records"] == 100)
        assert plugged.modem.sessions == 1

    ours, theirs = gateway.records("--all"), receiver.records("--all")
    for name in ("key", "device", "time", "ingested_at", "values", "flags"):
        assert [each[name] for each in theirs] == [each[name] for each in ours]
    assert {each["key"] for each in sketched} <= {each["key"] for each in theirs}
