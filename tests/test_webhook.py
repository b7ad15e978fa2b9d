"""The web hook listener over real sockets, with an inlet whose commits the test holds back."""

import base64
import http.client
import logging
import select
import ssl
from contextlib import asynccontextmanager
from http import HTTPStatus

import pytest
import trio
import trio.testing

from tests.support.broker import free_port
from tests.support.processes import TOKEN
from waystation.config.table import ConfigError, Table
from waystation.errors import LinkError
from waystation.supervisor import Health
from waystation.transport import Arrival
from waystation.transports import webhook, webhook_client
from waystation.transports.webhook import MAX_BODY, Post, RefusalError, read_webhook


class Served:
    def __init__(self, folder, token, settings):
        self.port = free_port()
        if token:
            (folder / "token").write_text(token)
            settings["token_file"] = "token"
        table = Table({"listen": f"127.0.0.1:{self.port}", **settings}, "hook", folder)
        self.hook = read_webhook(table, self.interpret, 1)
        self.health = Health("hook")
        self.posts, self.submitted = [], []
        self.disk = trio.Event()
        self.disk.set()

    def interpret(self, post):
        if post.body == b"refuse":
            raise RefusalError(HTTPStatus.FORBIDDEN, "it asked for it")
        self.posts.append(post)
        return [Arrival("satellite", None, post.body)]

    async def submit(self, arrivals, *, hurry):
        self.submitted += [arrival.payload for arrival in arrivals]
        return self

    async def committed(self):
        await self.disk.wait()

    async def send(self, data, source=None):
        stream = await trio.open_tcp_stream("127.0.0.1", self.port, local_address=source)
        await stream.send_all(data)
        return stream

    async def statuses(self, data, source=None):
        stream = await self.send(data, source)
        await stream.send_eof()
        return await statuses_from(stream)


async def statuses_from(stream):
    async with stream:
        answers = b"".join([data async for data in stream])
    return [int(line[9:12]) for line in answers.split(b"\n") if line.startswith(b"HTTP/1.1 ")]


async def until(probe):
    while not probe():
        await trio.sleep(0.005)


@pytest.fixture
def serving(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    @asynccontextmanager
    async def serving(token=None, **settings):
        served = Served(tmp_path, token, settings)
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(served.hook.run, served, served.health)
                await until(lambda: served.health.status.state == "up")
                yield served
                nursery.cancel_scope.cancel()
        assert "crashed" not in caplog.text
        assert TOKEN not in caplog.text

    return serving


def request(body=b"hello", target="/", *headers, method="POST"):
    lines = [f"{method} {target} HTTP/1.1", "Host: here", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


CHUNKED = b"POST / HTTP/1.1\r\nHost: here\r\nTransfer-Encoding: chunked\r\n\r\n"


async def test_200_comes_only_after_the_commit(serving):
    async with serving() as served:
        served.disk = trio.Event()
        stream = await served.send(request(b"one", "/", "Connection: close"))
        await until(lambda: served.submitted)
        await trio.testing.wait_all_tasks_blocked()
        assert select.select([stream.socket], [], [], 0)[0] == []
        served.disk.set()
        assert await statuses_from(stream) == [200]
        assert served.health.has_worked


async def test_the_token_is_taken_from_a_header_the_query_or_the_path(serving):
    token = f"a+b/{TOKEN}=="
    basic = base64.b64encode(f"anyone:{token}".encode()).decode()
    async with serving(token) as served:
        for target, header, status in [
            (f"/?event=up&token={token}", "X: y", 200),
            (f"/?event=up&token=a%2Bb%2F{TOKEN}%3D%3D", "X: y", 200),
            (f"/hook/{token}?event=up", "X: y", 200),
            ("/?event=up", f"Authorization: Bearer {token}", 200),
            ("/?event=up", f"Authorization: Basic {basic}", 200),
            ("/?event=up", f"Authorization: {token}", 200),
            ("/", "X: y", 401),
            ("/?token=", "Authorization: Bearer", 401),
            (f"/?token={token[:-1]}", "X: y", 401),
            (f"/x{token}", "X: y", 401),
            ("/%ff?token=%ff%00", "Authorization: Basic \xe9=", 401),
        ]:
            assert await served.statuses(request(b"x", target, header)) == [status], target
        assert served.posts == [Post(b"x", "", {"event": "up"})] * 6


async def test_one_connection_carries_many_posts_even_byte_by_byte(serving):
    typed = request(b"one", "/", "Content-Type: Application/JSON; charset=utf-8")
    upgrading = request(b"four", "/", "Connection: Upgrade", "Upgrade: h2c")
    data = typed + CHUNKED + b"1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n" + upgrading + request(b"")
    async with serving() as served:
        assert await served.statuses(data) == [200] * 4
        stream = await served.send(b"")
        for byte in data:
            await stream.send_all(bytes([byte]))
        await stream.send_eof()
        assert await statuses_from(stream) == [200] * 4
        assert served.submitted == [b"one", b"two", b"four", b""] * 2
        assert served.posts[0].content_type == "application/json"


async def test_old_and_cautious_clients_are_served(serving):
    async with serving() as served:
        old = await served.send(b"POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi")
        assert await statuses_from(old) == [200]
        cautious = await served.send(request(b"body", "/", "Expect: 100-continue")[:-4])
        assert (await cautious.receive_some()).startswith(b"HTTP/1.1 100")
        await cautious.send_all(b"body")
        await cautious.send_eof()
        assert await statuses_from(cautious) == [200]


REFUSED = {
    "garbage": (bytes(range(256)) * 4 + b"\r\n\r\n", 400),
    "a broken line with a token": (f"POST /{TOKEN} oops HTTP/1.1\r\n\r\n".encode(), 400),
    "a cut head": (request()[:20], 400),
    "a cut body": (request()[:-1], 400),
    "a cut chunk": (CHUNKED + b"5\r\nhe", 400),
    "an endless head": (b"POST / HTTP/1.1\r\nX: " + b"y" * 200_000, 400),
    "an endless length": (request(b"").replace(b": 0", b": " + b"9" * 5000), 400),
    "two lengths": (request(b"x", "/", "Content-Length: 2"), 400),
    "a large body": (request(b"x" * 8 * MAX_BODY), 413),
    "large chunks": (CHUNKED + (b"10000\r\n" + b"x" * 0x10000 + b"\r\n") * 5, 413),
    "GET": (request(b"", method="GET"), 405),
    "HEAD": (request(b"", method="HEAD"), 405),
    "CONNECT": (request(b"", "here:1", method="CONNECT"), 405),
    "refused by the source": (request(b"refuse") + request(), 403),
}


@pytest.mark.parametrize("name", REFUSED)
async def test_a_bad_request_is_refused_and_the_next_is_served(serving, caplog, name):
    data, status = REFUSED[name]
    async with serving() as served:
        assert await served.statuses(data) == [status]
        await until(lambda: f"answered {status}" in caplog.text)
        assert await served.statuses(request(b"x" * MAX_BODY)) == [200]
        assert served.submitted == [b"x" * MAX_BODY]


async def test_a_dripping_client_is_dropped(serving, monkeypatch):
    monkeypatch.setattr(webhook, "REQUEST_TIMEOUT", 0.2)
    async with serving() as served:
        async with await served.send(request(b"x" * MAX_BODY)[:100]) as stream:
            with pytest.raises(trio.BrokenResourceError):
                while True:
                    await stream.send_all(b"x")
                    await trio.sleep(0.02)
        assert served.submitted == []


async def test_a_kept_connection_outlasts_the_time_for_a_request(serving, mock_clock):
    mock_clock.rate = 1
    async with serving() as served:
        stream = await served.send(request(b"one"))
        await stream.receive_some()
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(webhook.REQUEST_TIMEOUT + 1)
        await trio.testing.wait_all_tasks_blocked()
        await stream.send_all(request(b"two", "/", "Connection: close"))
        assert await statuses_from(stream) == [200]


async def test_idlers_displace_each_other_and_not_a_post_that_awaits_its_commit(
    serving, monkeypatch
):
    monkeypatch.setattr(webhook, "MAX_CONNECTIONS", 4)
    async with serving() as served:
        served.disk = trio.Event()
        patient = await served.send(request(b"one", "/", "Connection: close"))
        await until(lambda: served.submitted)
        idlers = [await served.send(b"") for _ in range(8)]
        assert [await statuses_from(idler) for idler in idlers[:4]] == [[]] * 4
        served.disk.set()
        assert await statuses_from(patient) == [200]
        assert await served.statuses(request()) == [200]
        for idler in idlers:
            await idler.aclose()


async def test_allow_from_shuts_out_other_addresses(serving):
    async with serving(allow_from=["127.0.0.2"]) as served:
        assert await statuses_from(await served.send(b"", "127.0.0.3")) == []
        assert await served.statuses(request(), "127.0.0.2") == [200]


async def test_tls_serves_a_verifying_client_and_survives_a_plain_one(serving, certificates):
    def post(port, body, authority="ca.pem"):
        tls = ssl.create_default_context(cafile=certificates / authority)
        client = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
        try:
            client.request("POST", f"/{TOKEN}", body)
            return client.getresponse().status
        finally:
            client.close()

    async with serving(TOKEN, cert_file=str(certificates / "server.pem")) as served:
        assert await served.statuses(request(b"plain", f"/{TOKEN}")) == []
        with pytest.raises(ssl.SSLCertVerificationError):
            await trio.to_thread.run_sync(post, served.port, b"x", "stranger.pem")
        assert await trio.to_thread.run_sync(post, served.port, b"x" * 4 * MAX_BODY) == 413
        assert await trio.to_thread.run_sync(post, served.port, b"sealed") == 200
        await webhook_client.post_all(served.hook, [Post(b"ours", "text/plain", {})])
        assert served.submitted == [b"sealed", b"ours"]


async def test_the_client_delivers_every_post_or_says_why_not(serving, monkeypatch):
    def fails(text):
        return pytest.RaisesGroup(pytest.RaisesExc(LinkError, match=text), flatten_subgroups=True)

    posts = [Post(b"%03d" % number, "text/plain", {"event": "up"}) for number in range(300)]
    async with serving(TOKEN) as served:
        await webhook_client.post_all(served.hook, posts)
        assert sorted(served.posts, key=lambda post: post.body) == posts
        with fails("HTTP 403"):
            await webhook_client.post_all(served.hook, [Post(b"refuse", "text/plain", {})])
        served.disk = trio.Event()
        monkeypatch.setattr(webhook_client, "ANSWER_TIMEOUT", 0.1)
        with fails("does not answer"):
            await webhook_client.post_all(served.hook, posts[:1])
    with fails("cannot connect"):
        await webhook_client.post_all(served.hook, posts[:1])


async def test_a_port_in_use_is_a_link_error(serving):
    async with serving() as served:
        with pytest.raises(LinkError, match="cannot listen"):
            await served.hook.run(served, Health("second"))


@pytest.mark.parametrize(
    ("settings", "signed", "fault"),
    [
        ({}, False, "token_file: is missing"),
        ({"token_file": "token"}, False, "allow_plaintext"),
        ({}, True, "allow_plaintext"),
    ],
)
def test_beyond_loopback_it_needs_a_token_and_tls(tmp_path, settings, signed, fault):
    (tmp_path / "token").write_text(TOKEN)
    table = Table({"listen": "0.0.0.0:8080", **settings}, "hook", tmp_path)
    with pytest.raises(ConfigError, match=fault):
        read_webhook(table, list, 1, signed=signed)
