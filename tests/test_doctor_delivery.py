"""The test record, and telling an upstream's faults apart."""

import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest
import trio
import trustme

from tests.support.broker import free_port
from tests.support.doctoring import about, doctor, findings
from tests.support.faketime import wrong_clock
from tests.support.forwarding import Rig, Wire
from tests.support.inline import NOW, message
from tests.support.processes import COMMAND, wait_until
from tests.support.targets import KINDS, server_of
from tests.support.targets.web import reply
from waystation import control, proof, times
from waystation.cli.common import load_gateway
from waystation.clock import ClockSpan, Stamp
from waystation.derive.engine import Engine
from waystation.intake.batches import Batch, Tally
from waystation.retention.sweeping import Sweeper
from waystation.store import opening
from waystation.store.outbox import Outbox, stored_tests
from waystation.store.progress import Progress, Spent
from waystation.times import DAY, HOUR

HQ = "upstreams.hq"


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    with ExitStack() as stack:
        folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
        yield {kind: stack.enter_context(server_of(kind)(folders[kind])) for kind in KINDS}


def tables(targets, site, extra="", **options):
    text = ""
    for kind, target in targets.items():
        target.folder, home = site.folder, target.folder
        if kind == "waystation":
            name = "ridge-1" if options.get("authorised", True) else "nobody"
            text += site.upstream(name, f"ws://127.0.0.1:{target.port}", kind) + extra
        else:
            text += target.settings(name=kind, **options) + extra
        target.folder = home
    return text


def test_every_kind_confirms_a_test_record_that_shows_among_no_data(site, targets):
    only_probes = 'devices = ["probe"]\ntypes = ["measurement"]\n'
    settings = '[devices.probe]\n[derive]\nrollups = ["1m"]\n' + tables(targets, site, only_probes)
    gateway = site.gateway(settings).start()
    gateway.wait_for_log("connected to", len(KINDS))
    found = doctor(gateway.config)
    for kind, target in targets.items():
        finding = about(found, "upstream", f"upstreams.{kind}")
        assert (finding.verdict, finding.took_ms is not None) == ("ok", True), finding
        assert target.readings() == []
    assert all(each.verdict != "fail" for each in found)
    assert "will keep trying" not in gateway.log

    name = json.loads(targets["http"].requests[-1].body)["test"]
    assert targets["influxdb"].points("waystation_test")[0][1]["test"] == name
    assert targets["thingsboard"].own_attributes == {"waystation_test": name}
    wait_until(lambda: name in [each.get("test") for each in targets["mqtt"].bodies("/status")])
    assert (targets["thingsboard"].profiles, targets["protect"].failed) == ({}, [])
    received = targets["waystation"]._receiver.status()
    assert (received["records"], received["devices"]) == (0, 0)

    status = gateway.status()
    assert (status["records"], status["devices"], status["undecodable"]) == (0, 1, 0)
    assert {(u["pending"], u["delivered_at"]) for u in status["upstreams"].values()} == {(0, None)}
    assert gateway.records("--all") == gateway.ask("derived", "--kind", "rollup") == []
    assert gateway.ask("export", site.folder)[0]["records"] == 0


@pytest.mark.parametrize("authorised", [True, False])
def test_every_kinds_credentials_are_tried_while_the_gateway_is_stopped(site, targets, authorised):
    found = findings(site.gateway(tables(targets, site, authorised=authorised)).config)
    assert about(found, "daemon").verdict == "fail"
    expected = ("warn", None) if authorised else ("fail", "credentials")
    for kind in KINDS:
        finding = about(found, "upstream", f"upstreams.{kind}")
        assert (finding.verdict, finding.cause) == expected, finding


def test_what_holds_it_back_is_named_and_a_long_wait_is_cut_short(site, targets):
    hook, mqtt = server_of("http")(site.folder), targets["mqtt"]
    hour = (datetime.now(UTC).hour + 12) % 24
    settings = (
        hook.settings()
        + hook.settings(name="nightly")
        + f'windows = ["{hour:02}:00-{hour:02}:30"]\n'
        + tables({"mqtt": mqtt}, site, 'standby_for = "hq"\n')
    )
    gateway = site.gateway(settings).start()
    assert about(findings(gateway.config), "upstream", HQ).cause == "refused"
    with hook:
        found = findings(gateway.config)
        assert about(found, "upstream", HQ).verdict == "ok"
        for name, reason in ("nightly", "waits for its next window"), ("mqtt", "stands by for hq"):
            finding = about(found, "upstream", f"upstreams.{name}")
            assert finding.verdict == "warn"
            assert reason in finding.message and "lets us connect" in finding.message

        hook.serve = lambda request: reply(422 if b'"test"' in request.body else 204)
        refused = about(findings(gateway.config), "upstream", HQ)
        assert (refused.verdict, "refused" in refused.message) == ("fail", True)
    assert gateway.ask("set-aside") == []


def test_a_spent_budget_is_not_dipped_into(site):
    with server_of("http")(site.folder) as hook:
        gateway = site.gateway(hook.settings() + 'daily_budget = "20kB"\n')
        with opening.for_writing(load_gateway(gateway.config, links=False)) as store:
            tomorrow = times.now() + DAY  # so that midnight cannot renew it meanwhile
            spent = {"daily": Spent(tomorrow, 20_000, tomorrow)}
            Outbox(store, "hq", False).save(Progress(False, spent=spent), {})
        gateway.start().wait_for_log("has used up its budget")
        finding = about(findings(gateway.config), "upstream", HQ)
        assert (finding.verdict, hook.connections) == ("warn", [])
    assert finding.message == "delivery is not proven: it has used up its budget"


def add_test(gateway, at=NOW):
    stamp = Stamp(at, ClockSpan("boot", 0, "system"))
    return gateway.pipeline.commit([Batch("import", stamp, [proof.new_test()])])[0]


@pytest.mark.parametrize("keeps_pages", [False, True])
async def test_it_overtakes_a_backlog_and_survives_cuts(
    gateway, monkeypatch, autojump_clock, keeps_pages
):
    rig = Rig(gateway, monkeypatch, NOW)
    rig.publish(*({"ts": NOW - DAY + n, "n": n} for n in range(1000)))
    add_test(gateway)
    wire = Wire(500, mirrors=not keeps_pages, keeps_pages=keeps_pages, takes_tests=True)
    wire.cut_every = 7
    async with rig.running(forwarder := rig.forwarder(wire)):
        await trio.sleep(3600)
    kinds = [record.type for _, record in wire.arrived]
    assert kinds[0] == "check" and kinds.count("measurement") >= 1000
    assert len(forwarder.progress.confirmations) == 1
    assert forwarder.progress.through == gateway.store.records.head()


def test_retention_removes_it_though_nobody_took_it(gateway):
    store = gateway.store
    gateway.take(message({"ts": NOW, "n": 1}))
    assert add_test(gateway).new == 1
    sweeper = Sweeper(store, Engine(store, gateway.config.plan), gateway.config.retention, {})
    for hours, left in (0, 1), (2, 0):
        list(sweeper.sweep(Stamp(NOW + hours * HOUR, ClockSpan("boot", 0, "system"))))
        assert len(stored_tests(store, 10)) == left
    assert (len(gateway.records()), store.records.head()) == (1, 2)


@contextmanager
def tls_server(folder, name="127.0.0.1", starts=-1, ends=30):
    """Its certificate is valid between these days from now."""
    authority, now = trustme.CA(), datetime.now(UTC)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    dates = {"not_before": now + timedelta(starts), "not_after": now + timedelta(ends)}
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name, **dates).configure_cert(tls)

    def serve():
        with suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as link:
            link.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"wss://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    ("cause", "certificate"),
    [
        ("tls_unknown_ca", {}),
        ("tls_wrong_name", {"name": "other.invalid"}),
        ("tls_expired", {"starts": -30, "ends": -2}),
        ("clock", {"starts": 20}),
    ],
)
def test_faults_of_a_certificate_are_told_apart(site, cause, certificate):
    with tls_server(site.folder, **certificate) as url:
        authority = "" if cause == "tls_unknown_ca" else 'ca_file = "ca.pem"\n'
        found = findings(site.gateway(site.upstream(url=url) + authority).config)
    assert about(found, "upstream", HQ).cause == cause


def test_a_clock_that_is_years_ahead_is_not_taken_for_an_expired_certificate(site):
    with tls_server(site.folder) as url:
        config = site.gateway(site.upstream(url=url) + 'ca_file = "ca.pem"\n').config
        found = doctor(config, env=wrong_clock(site.folder, 5 * 365 * 86400))
    assert about(found, "upstream", HQ).cause == "clock"


def test_a_servers_own_time_shows_that_our_clock_is_wrong(site):
    date = formatdate(times.now() / 1000 + 3 * 3600, usegmt=True)
    with server_of("http")(site.folder) as hook:
        gateway = site.gateway(hook.settings())
        hook.script.append(reply(400, date=date))
        assert about(findings(gateway.config), "upstream", HQ).cause == "clock"
        hook.script.append(reply(204, date=date))
        found = findings(gateway.start().config)
    assert about(found, "clock", HQ).message == "our clock is 3h behind its own"


def test_a_closed_port_and_a_silent_server(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"ws://127.0.0.1:{silent.getsockname()[1]}"
        config = site.gateway(site.upstream(url=url)).config
        assert about(findings(config, seconds=0.3), "upstream", HQ).cause == "unreachable"
    config = site.gateway(site.upstream(url=f"ws://127.0.0.1:{free_port()}")).config
    assert about(findings(config), "upstream", HQ).cause == "refused"


def test_with_no_network_a_name_fails_by_dns_and_an_address_as_unreachable(site):
    alone = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    by_address = site.upstream(url="wss://192.0.2.1", name="far")
    config = site.gateway(site.upstream(url="wss://hq.invalid") + by_address).config
    quick = os.environ | {"RES_OPTIONS": "timeout:1 attempts:1"}
    done = subprocess.run([*alone, COMMAND, "doctor", "-c", config], capture_output=True, env=quick)
    causes = {each["subject"]: each["cause"] for each in json.loads(done.stdout)["findings"]}
    assert (causes[HQ], causes["upstreams.far"]) == ("dns", "unreachable")


def test_real_data_that_goes_nowhere_is_named_though_the_test_record_arrives(site):
    with server_of("http")(site.folder) as hook:
        hook.serve = lambda request: reply(422 if b"unwanted" in request.body else 204)
        gateway = site.gateway(hook.settings()).start()

        def take(*payloads):
            with control.connect(site.folder / "ridge-1-data/waystation.db") as client:
                client.ask(control.Import([*map(message, payloads)]), Tally)
            gateway.wait_until_delivered()
            return findings(gateway.config)

        found = take({"ts": NOW, "unwanted": 1}, b"{broken")
        assert about(found, "upstream", HQ).verdict == "ok"
        assert about(found, "refusals", HQ).verdict == "fail"
        assert "1 of its frames" in about(found, "frames", "devices.probe").message
        assert about(take({"ts": NOW + 1, "a": 1}), "refusals", HQ).verdict == "warn"


def test_an_edit_that_is_not_in_force_is_not_proven_by_the_old_settings(site):
    with server_of("http")(site.folder) as hook:
        gateway = site.gateway(hook.settings()).start()
        sound = gateway.config.read_text()
        gateway.config.write_text(sound.replace(str(hook.port), str(free_port())))
        assert about(findings(gateway.config), "upstream", HQ).verdict == "fail"
        gateway.config.write_text(sound.replace('"north"', '"south"'))
        assert about(findings(gateway.config), "config").verdict == "fail"
        gateway.config.write_text(f"# Only a comment\n{sound}")
        assert all(each.verdict != "fail" for each in findings(gateway.config))
