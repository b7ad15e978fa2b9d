"""The status page, metrics and health of real daemons, over HTTP."""

import html
import json
import re
import resource
import signal
import ssl
from urllib.parse import urlencode

import pytest
import trio
import trio.testing
from paho.mqtt.publish import single

from tests.support import showcase
from tests.support.inline import InlineGateway, message
from tests.support.processes import TOKEN, source, wait_until
from tests.support.showcase import PASSWORD, Web, samples, serve
from waystation.config.table import ConfigError, Table
from waystation.times import DAY
from waystation.web import access, reading, surveys
from waystation.web.service import build

LOGIN = urlencode({"password": PASSWORD})


def links(page, to):
    return ["/" + html.unescape(each) for each in re.findall(rf'href="\./({to}\?[^"]*)"', page)]


def test_a_gateway_shows_an_outage_and_stays_healthy(site):
    showcase.fill(site.folder)
    web = Web(site)
    upstream = site.upstream() + 'monthly_budget = "20MB"\n'
    gateway = serve(site.gateway(showcase.COLLAR + upstream + web.table))
    wait_until(lambda: "Upstream hq is down" in web.get("/").text)
    overview = web.get("/")
    pending = gateway.status()["upstreams"]["hq"]["pending"]
    assert f"{pending} records waiting" in overview.text and "20.0 MB monthly" in overview.text
    assert "default-src 'none'" in overview.headers["content-security-policy"]
    assert web.get("/health")[:2] == (200, '{"healthy":true}')

    scrape = web.get("/metrics").text
    found = samples(scrape)
    assert found["waystation_records",] == 128
    assert found["waystation_upstream_pending", "hq"] == pending
    assert found["waystation_upstream_budget_bytes", "monthly", "hq"] == 20e6
    assert found["waystation_actor_failing", "upstreams.hq"] == found["waystation_healthy",] == 1
    assert "collar" not in scrape and "-23.9" not in scrape

    assert len(links(web.get("/devices").text, "device")) == 3
    (collar,) = links(web.get("/devices?q=COLL").text, "device")
    page = web.get(collar).text
    for words in ("126 readings", "1 gap", "12 came over 5m late", "126 positions", "rhino-14"):
        assert words in page
    assert "No readings in the time" in web.get(f"{collar}&metric=none&until=2026-01-01").text
    assert "is the device&#39;s own" in web.get(links(page, "record")[0]).text

    for path, status in {
        "/nothing": 404,
        "/device?uid=nobody": 404,
        "/device?name=%00%ff": 200,
        "/record?key=nonsense": 404,
        "/devices?page=99": 200,
        "/devices?page=two": 400,
        f"{collar}&span=ages": 400,
        f"{collar}&until=noon": 400,
        f"{collar}&until=0001-01-01&span=365d": 200,
        f"{collar}&until=9999-12-31&span=365d": 200,
    }.items():
        assert web.get(path).status == status, path
    assert web.get("/", "a=1").status == 405

    # With no password, another name for this machine and a proxy in front are both refused.
    assert web.get("/", host="localhost:9").status == 200
    for headers in ({"host": "site.example"}, {"x_forwarded_for": "192.0.2.7"}):
        assert "password_file" in web.get("/devices", **headers).text
        assert web.get("/metrics", **headers).status == 401

    store = site.folder / "ridge-1-data/waystation.db"
    store.rename(store.with_name("aside"))
    wait_until(lambda: web.get("/health").status != 200)
    ill = web.get("/health", host="site.example")
    assert (ill.status, json.loads(ill.text)["reason"]) == (503, "the store is gone")
    assert "waystation.db" not in ill.text and "waystation.db" in web.get("/health").text
    store.with_name("aside").rename(store)
    gateway.stop()


def test_a_receiver_shows_its_gateways_and_no_more_to_a_limited_reader(site, database_url):
    showcase.fill(site.folder)
    web = Web(site)
    receiver = serve(site.receiver(web.table, database=database_url))
    gateway = site.gateway(showcase.COLLAR + site.upstream()).start()
    wait_until(lambda: samples(web.get("/metrics").text)["waystation_records",] == 128)
    wait_until(lambda: samples(web.get("/metrics").text)["waystation_gateway_live", "ridge-1"])
    assert "ridge-1" in web.get("/").text and web.get("/health").status == 200
    page = web.get("/device?name=collar-7").text
    for words in ("126 readings", "1 gap", "12 came over 5m late", "126 positions"):
        assert words in page
    assert "What each gateway says" in web.get(links(page, "record")[0]).text
    gateway.stop()

    (site.folder / "reader.token").write_text(TOKEN)
    with receiver.config.open("a") as config:
        config.write('[readers.vet]\ntoken_file = "reader.token"\ndevices = ["weather"]\n')
    receiver.process.send_signal(signal.SIGHUP)
    receiver.wait_for_log("reloaded")
    for path in ("/", "/device?name=collar-7", "/metrics"):
        answer = web.get(path, authorization=f"Bearer {TOKEN}")
        assert answer.status == 403 and "password_file" in answer.text
    receiver.stop()


def test_a_device_that_took_over_a_name_keeps_its_liveness(site, broker):
    eui = "0011223344556677"
    with InlineGateway(site.folder, f'[devices.old]\ndev_eui = "{eui}"\n') as before:
        before.take(message({"level": 1}, f"dev_eui:{eui}"), message({"level": 2}, "pump"))
    (site.folder / "ridge-1").rename(site.folder / "ridge-1-data")
    web, pump = Web(site), f'[devices.pump]\ndev_eui = "{eui}"\nheartbeat = "1h"\n'
    gateway = serve(site.gateway(source("mqtt", broker.url) + pump + web.table))
    gateway.wait_for_log("subscribed")
    single("devices/pump/heartbeat", "{}", 1, hostname="127.0.0.1", port=broker.port)
    wait_until(lambda: "Turned" in web.get("/device?name=pump").text)
    wait_until(lambda: "badge unknown" not in web.get("/device?name=pump").text)


def test_login_over_tls_outlasts_a_restart_and_limits_guesses(site, certificates):
    (site.folder / "scraper.token").write_text(TOKEN)
    settings = f'cert_file = "{certificates}/server.pem"\ntoken_file = "scraper.token"'
    web = Web(site, PASSWORD, settings)
    tls = ssl.create_default_context(cafile=certificates / "ca.pem")
    gateway = serve(site.gateway(web.table))
    bearer = {"authorization": f"Bearer {TOKEN}"}

    def status(path, body=None, **headers):
        return web.get(path, body, tls, **headers).status

    assert [status(path) for path in ("/", "/metrics", "/health")] == [401, 401, 200]
    assert (status("/metrics", **bearer), status("/", **bearer)) == (200, 401)
    assert status("/", LOGIN, sec_fetch_site="cross-site") == 403
    for origin, answer in {"http://box:8780": 303, "http://other": 403, "null": 403}.items():
        assert status("/", LOGIN, host="box:8780", origin=origin) == answer
    assert status("/", LOGIN, origin="http://proxy") == 303
    assert status("/logout", "", origin="http://other", x_forwarded_host="proxy") == 403
    assert status("/", "password=" + "x" * 20_000) == 413
    answer = web.get("/devices?q=a", LOGIN, tls)
    assert (answer.status, answer.headers["location"]) == (303, "./devices?q=a")
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(attributes)
    assert (status("/", cookie=cookie), status("/", cookie=cookie[:-1])) == (200, 401)

    assert [status("/", "password=wrong") for _ in range(6)] == [401] * 5 + [429]
    assert (status("/", LOGIN), status("/", cookie=cookie)) == (429, 200)
    assert [status("/metrics", authorization="Bearer old") for _ in range(6)] == [401] * 5 + [429]
    gateway.stop()
    serve(gateway)
    assert status("/", cookie=cookie) == 200
    (site.folder / "web.password").write_text("another password")
    gateway.ask("reload")
    gateway.wait_for_log("serving the status page", 2)
    assert status("/", cookie=cookie) == 401
    assert PASSWORD not in gateway.whole_log


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"listen": "0.0.0.0:8780"}, "password_file: is missing"),
        ({"listen": "0.0.0.0:8780", "password_file": "long"}, "allow_plaintext = true"),
        ({"password_file": "short"}, "fewer than 8"),
        ({"password_file": "long", "token_file": "long"}, "holds the password"),
    ],
)
def test_an_unsafe_table_is_refused(tmp_path, keys, words):
    (tmp_path / "long").write_text(TOKEN)
    (tmp_path / "short").write_text("1234")
    with pytest.raises(ConfigError, match=words):
        build(Table(keys, "web", tmp_path))


def test_guesses_are_limited_for_each_address_and_in_all():
    secret = access.Secret(PASSWORD)
    assert secret.matches("three wo\u0308rds here ", "phone", 0)
    assert not any(secret.matches("no", "one", 0) for _ in range(5))
    assert (secret.wait("one", 0), secret.wait("phone", 0)) == (30, 0)
    assert not secret.matches(PASSWORD, "one", 29) and secret.matches(PASSWORD, "one", 30)
    for address in range(1000):
        secret.matches("no", str(address), 1000)
    assert secret.wait("phone", 1000) == 3


def test_a_session_ends():
    sessions = access.Sessions(PASSWORD, "salt")
    cookie = sessions.begin(5 * DAY)
    assert sessions.is_valid(cookie, 94 * DAY) and not sessions.is_valid(cookie, 95 * DAY)
    assert not sessions.is_valid(f"1{cookie}", 5 * DAY) and not sessions.is_valid("é.é", 0)


def test_health_follows_a_store_that_cannot_be_written(site, broker):
    web = Web(site)
    gateway = serve(site.gateway(source("mqtt", broker.url) + web.table))
    gateway.wait_for_log("subscribed")
    pid, usual = gateway.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, usual[1]))  # which its log stays under
    single("devices/probe/telemetry", '{"level": 1}', 1, hostname="127.0.0.1", port=broker.port)
    wait_until(lambda: web.get("/health").status == 503)
    assert json.loads(web.get("/health").text)["reason"] == "the intake is failing"
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: web.get("/health").status == 200)


async def test_reading_neither_piles_up_nor_takes_more_than_its_share(gateway, monkeypatch):
    reader, go_on = reading.Reader(lambda: gateway.config), trio.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(reading.MAX_WAITING):
            nursery.start_soon(reader.run, lambda *_: trio.from_thread.run(go_on.wait))
        await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(reading.BusyError):
            await reader.run(lambda *_: None)
        go_on.set()
    monkeypatch.setattr(reading, "BURST", 0)
    monkeypatch.setattr(reading, "SHARE", 1e-9)
    spent = reading.Reader(lambda: gateway.config)
    assert await spent.run(lambda _, store: store.id) == gateway.store.id
    with pytest.raises(reading.BusyError):
        await spent.run(lambda *_: None)


def test_only_a_costly_survey_is_reused_and_only_for_a_while(gateway, monkeypatch):
    def count(_, store):
        return store.records.head()

    def after_one_more():
        gateway.publish({"level": 1})
        return taken.take(count, gateway.config, gateway.store)

    taken = surveys.Surveys()
    assert (after_one_more(), after_one_more(), taken.taken_at(count)) == (1, 2, None)
    monkeypatch.setattr(surveys, "COSTLY", -1)
    monkeypatch.setattr(surveys, "KEPT_FOR", 0)
    assert (after_one_more(), after_one_more()) == (3, 4)
    monkeypatch.setattr(surveys, "KEPT_FOR", 10**12)
    assert (after_one_more(), after_one_more()) == (5, 5) and taken.taken_at(count)
