"""The `http` upstream, and the posting link that it shares with `influxdb` and `protect`."""

import base64
import json
import threading
from email.utils import formatdate

import pytest
import trio
from standardwebhooks import Webhook

from tests.support.inline import NOW
from tests.support.processes import wait_until
from tests.support.targets.http import SECRET, Server
from tests.support.targets.web import PROBE, ask, configure, connected, deliver, page, record, reply
from waystation import times
from waystation.clock import Clock, ClockSpan, Stamp
from waystation.config.table import ConfigError
from waystation.errors import BusyError, LinkError, RefusedError
from waystation.model import CONFLICT, RETRACTED
from waystation.upstreams import http, http_client, posting
from waystation.upstreams.interface import Answer
from waystation.views.records import show_record

PORTAL = b"\n<!DOCTYPE html><html><body>Please log in</body></html>"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def upstream(server, more=""):
    return configure(http, server.settings() + more, server.folder)


def numbers(server):
    return sorted(reading.values["n"] for reading in server.readings())


async def until(probe):
    await trio.to_thread.run_sync(wait_until, probe)


@pytest.mark.parametrize("more", ["", "gzip = true", 'format = "msgpack"\ngzip = true'])
async def test_a_batch_keeps_readings_retractions_and_liveness_apart(server, more):
    reading = record(1, {"lat": -23.9871234, "lon": 31.5, "note": 'é"\n', "id": 2**64 - 1})
    retracted, dark = (
        record(2, flags=RETRACTED, revision=2),
        record(3, {"liveness": "dark"}, "liveness"),
    )
    assert await deliver(upstream(server, more), page(reading, retracted, dark)) == Answer()
    assert (server.requests[0].headers["Content-Encoding"] == "gzip") == ("gzip" in more)
    [batch] = server.batches.values()
    assert batch == {
        "gateway": "ridge-1",
        "site": "north",
        "records": [show_record(PROBE, reading)],
        "retractions": [
            {
                "key": f"00000000aa-m{NOW - 2000}",
                "revision": 2,
                "device": "probe",
                "type": "measurement",
                "flags": ["retracted"],
            }
        ],
        "liveness": [
            {
                "key": f"00000000aa-l{NOW - 3000}",
                "revision": 1,
                "device": "probe",
                "time": "2026-07-02T13:46:37.000Z",
                "ingested_at": "2026-07-02T13:46:40.000Z",
                "liveness": "dark",
            }
        ],
        "derived": [],
        "derived_retractions": [],
    }


async def test_a_consumer_follows_revisions_and_retractions(server):
    async with connected(upstream(server)) as link:
        await ask(link, page(record(1), record(2)))
        await ask(
            link, page(record(1, {"n": 7}, revision=2), record(2, flags=CONFLICT, revision=2))
        )
        await ask(link, page(record(2)))
    assert numbers(server) == [7]


def test_the_signature_is_that_of_the_standards_example():
    key = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    signed = http.sign([key], "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


async def test_either_secret_verifies_while_they_are_rotated(server):
    settings, newer = server.settings(), "whsec_" + base64.b64encode(bytes(32)).decode().rstrip("=")
    (server.folder / "hq.secret").write_text(f"{newer} {SECRET}")
    await deliver(configure(http, settings, server.folder), page(record(1)))
    [request] = server.requests
    for secret in (newer + "=", SECRET):
        assert Webhook(secret).verify(request.body, dict(request.headers))["gateway"] == "ridge-1"


async def test_a_signature_is_dated_by_our_clock_and_a_wrong_one_sets_nothing_aside(server):
    class Behind(Clock):
        def stamp(self):
            return Stamp(NOW - times.DAY, ClockSpan("boot", 0, None))

    with pytest.raises(RefusedError, match="even to an empty batch"):
        await deliver(upstream(server), page(record(1), record(2)), Behind(trust_system=False))
    assert server.requests[0].headers["webhook-timestamp"] == str((NOW - times.DAY) // 1000)


async def test_a_secret_that_changes_under_an_open_link_sets_nothing_aside(server):
    with pytest.raises(RefusedError, match="even to an empty batch"):
        async with connected(upstream(server)) as link:
            await ask(link, page(record(1)))
            server.script += [reply(400)] * 2
            await ask(link, page(record(2)))


async def test_the_idempotency_key_follows_the_content_alone(server):
    async def key_of(*records, more="", replay=0):
        await deliver(upstream(server, more), page(*records, replay=replay))
        headers = server.requests[-1].headers
        assert headers["webhook-id"] == headers["Idempotency-Key"]
        return headers["webhook-id"]

    first = await key_of(record(1), record(2))
    assert await key_of(record(2), record(1), more="gzip = true") == first
    others = [
        await key_of(record(1)),
        await key_of(record(1), record(2, revision=2)),
        await key_of(record(1), record(2), replay=1),
    ]
    assert len({first, *others}) == 4


async def test_a_rejection_does_not_quote_the_server(server):
    answer = await deliver(upstream(server), page(record(1), record(2, server.poison)))
    assert answer == Answer(rejection="HTTP 422: the server does not accept it")


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        *[(reply(status), RefusedError) for status in (401, 403, 404, 405, 407, 410, 415)],
        *[(reply(status, location="/hooks/field"), RefusedError) for status in (302, 308)],
        (reply(200, PORTAL, content_type="text/html; charset=utf-8"), RefusedError),
        (reply(200, PORTAL), RefusedError),
        *[(reply(status), LinkError) for status in (408, 409, 429, 500, 502, 503, 511)],
        *[(reply(status, retry_after=7), BusyError) for status in (413, 429, 503)],
        (b"", LinkError),
        (b"SSH-2.0-OpenSSH\r\n\r\n", LinkError),
        (b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 9\r\n\r\ncut", LinkError),
        (b"HTTP/1.1 102 Processing\r\n\r\n" * 5000, LinkError),
        (reply(200, padding="x" * 100_000), LinkError),
    ],
    ids=lambda value: repr(value[:14]) if isinstance(value, bytes) else value.__name__,
)
async def test_a_failure_that_is_not_the_records_fault_rejects_none(server, response, kind):
    server.script += [response] * 2
    with pytest.raises(LinkError) as failure:
        await deliver(upstream(server), page(record(1)))
    assert type(failure.value) is kind
    assert "hooks" not in str(failure.value)
    assert not server.readings()


@pytest.mark.parametrize(
    "response",
    [
        reply(200, b"ok", content_type="text/html"),
        reply(201, b"<ok/>", content_type="application/xml"),
        reply(200, b"x" * 5_000_000),
        b"HTTP/1.1 100 Continue\r\n\r\n" + reply(202),
        b"HTTP/1.0 200 OK\r\nconnection: close\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        reply(200) + reply(200),
    ],
    ids=["plain", "xml", "long", "continue", "closing", "chunked", "twice"],
)
async def test_every_form_of_success_counts_once(server, response):
    server.script.append(response)
    async with connected(upstream(server)) as link:
        assert await ask(link, page(record(1))) == Answer()
        assert (await ask(link, page(record(2, server.poison)))).rejection


@pytest.mark.parametrize(
    ("headers", "voucher", "seconds"),
    [
        ({"retry-after": "120"}, None, 120),
        ({"retry-after": formatdate(1090, usegmt=True), "date": formatdate(1000)}, "ntp", 90),
        ({"retry-after": formatdate(NOW / 1000 + 30, usegmt=True)}, "ntp", 30),
        ({"retry-after": formatdate(NOW / 1000 + 30, usegmt=True)}, None, 0),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, "ntp", 0),
        *[({"retry-after": text}, "ntp", 0) for text in ("", "-5", "²", "1 Jan 99999999999 0:0")],
    ],
)
def test_retry_after_never_rests_on_a_clock_in_doubt(headers, voucher, seconds):
    now = Stamp(NOW, ClockSpan("boot", 0, voucher))
    assert posting.retry_after(http_client.Response(429, headers, b""), now) == seconds


async def test_a_proxys_size_limit_is_heard_in_mid_request_and_shrinks_pages(server):
    server.max_body = 10_000
    large = page(*[record(n, {"n": n, "text": "x" * 50_000}) for n in range(200)])
    async with connected(upstream(server)) as link:
        assert await ask(link, large) == Answer(rejection="HTTP 413: too large")
        assert link.max_records == 100
        assert await ask(link, page(record(1))) == Answer()
        assert link.max_records > 100


async def test_a_second_connection_opens_only_for_a_second_page_and_answers_keep_order(server):
    overtaken = threading.Event()

    def slowly(request):
        overtaken.wait(60)
        return reply(413)

    async with connected(upstream(server)) as link:
        for number in (1, 2):
            await ask(link, page(record(number)))
        assert len(server.connections) == 1
        server.script.append(slowly)
        await link.send(page(record(3)))
        await until(lambda: not server.script)
        await link.send(page(record(4)))
        await until(lambda: 4 in numbers(server))
        overtaken.set()
        assert [(await link.answer()).rejection for _ in "34"] == ["HTTP 413: too large", None]
        for number in (5, 6):
            await link.send(page(record(number)))
        assert [await link.answer() for _ in "56"] == [Answer()] * 2
    assert len(server.connections) == 2


async def test_a_server_that_refuses_us_costs_one_page(server):
    server.script.append(reply(401))
    with pytest.raises(RefusedError):
        async with connected(upstream(server)) as link, trio.open_nursery() as nursery:
            await link.send(page(record(1)))
            nursery.start_soon(link.send, page(record(2)))
            await link.answer()
    assert len(server.connections) == len(server.requests) == 1


async def test_a_closed_connection_is_no_failure(server):
    async with connected(upstream(server)) as link:
        await ask(link, page(record(1)))
        server.hang_up()
        await ask(link, page(record(2)))
        server.script.append(b"")  # just as the request comes
        await ask(link, page(record(3)))
    assert numbers(server) == [1, 2, 3]


async def test_a_long_idle_connection_is_given_up(server, monkeypatch):
    monkeypatch.setattr(http_client, "IDLE_TIMEOUT", 0.01)
    async with connected(upstream(server)) as link:
        await until(lambda: server.connections and server.connections[0].fileno() == -1)
        assert await ask(link, page(record(1))) == Answer()


async def test_connecting_really_dials(tmp_path):
    with pytest.raises(LinkError, match="cannot connect"):
        async with connected(upstream(Server(tmp_path))):
            pass


async def test_tls_takes_a_private_authority_and_a_client_certificate(tmp_path, certificates):
    authority = f'ca_file = "{certificates}/ca.pem"\n'
    identity = f'cert_file = "{certificates}/client.pem"\n'
    with Server(tmp_path, certificates=certificates) as server:
        with pytest.raises(RefusedError, match="ca_file"):
            await deliver(upstream(server, identity), page(record(1)))
        with pytest.raises(LinkError):
            await deliver(upstream(server, authority), page(record(1)))
        async with connected(upstream(server, authority + identity)) as link:
            for number in (2, 3):
                await ask(link, page(record(number)))
        assert numbers(server) == [2, 3]


async def test_only_a_url_is_needed_and_its_path_stays_a_path(server):
    settings = f"[upstreams.hq]\nurl = {json.dumps(server.url(None) + '/a%20b/<c>' + chr(1))}"
    server.script.append(reply(200))
    await deliver(configure(http, settings, server.folder), page(record(1)))
    [request] = server.requests
    assert request.target == "/a%20b/%3Cc%3E%01"
    assert not {"Authorization", "webhook-signature"} & set(request.headers)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ('url = "http://example.org/hook"', "url: would expose"),
        ('url = "https://example.org"\nformat = "xml"', "format: 'xml' is not known"),
        ('url = "https://example.org"\nsigning_secret_file = "short"', "24 to 64 bytes"),
        ('url = "https://example.org"\nsigning_secret_file = "words"', "24 to 64 bytes"),
    ],
)
def test_a_config_fault_names_its_key(tmp_path, settings, fault):
    (tmp_path / "short").write_text("whsec_c2hvcnQ=")
    (tmp_path / "words").write_text("a-pass-phrase-that-is-long-enough-but-no-kéy")
    with pytest.raises(ConfigError, match=fault):
        configure(http, f"[upstreams.hq]\n{settings}", tmp_path)


def test_a_daemon_repeats_a_key_after_a_crash_and_retracts_what_stops_being_valid(site, server):
    log = site.folder / "log.jsonl"
    log.write_text("".join(json.dumps({"ts": NOW + n, "n": n}) + "\n" for n in range(3)))
    gateway = site.gateway("[devices.probe]\n" + server.settings())
    gateway.ask("import", log, "--device", "probe")
    server.script.append(reply(503, retry_after=3600))
    gateway.start("asks us to wait").kill()
    gateway.start().wait_until_delivered()
    refused, *accepted = (request.headers["Idempotency-Key"] for request in server.requests)
    assert refused in accepted and numbers(server) == [0, 1, 2]

    curation = ["--device", "probe", "--shift", "+30000d", "--reason", "a slip", "--yes"]
    gateway.ask("curate", "--from", "2026-07-01", "--until", "2026-07-03", *curation)
    wait_until(lambda: not server.readings())
    gateway.ask("curate", "--undo", 1, "--yes")
    wait_until(lambda: numbers(server) == [0, 1, 2])
