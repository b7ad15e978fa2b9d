"""The receiver's read API, over real sockets. Every answer is held against the OpenAPI document."""

import http.client
import json
import random
import re
import shutil
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache
from urllib.parse import quote, urlencode

import jsonschema
import openapi_spec_validator
import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.broker import free_port
from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.processes import TOKEN, wait_until, waystation
from waystation import control, curating
from waystation.config.policies import Assignment
from waystation.config.receiver import token_digest
from waystation.config.table import ConfigError, Table
from waystation.model import INVALID
from waystation.receiver.api import answers, app, connections, service
from waystation.receiver.api.endpoints import document
from waystation.receiver.services import Hub
from waystation.store import feed, queries
from waystation.store.tokens import Grant
from waystation.supervisor import Health
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, EARLIEST, HOUR, LATEST, format_time
from waystation.views.trace import trace

TS = NOW - DAY
EUI = "dev_eui:0011223344556677"


@cache
def validator(path, status):
    """Stricter than the document, so that a field that it lacks is noticed too."""
    spec = json.loads(json.dumps(document()))
    for schema in spec["components"]["schemas"].values():
        schema["additionalProperties"] = False
    schema = {"$ref": "#/components/schemas/Problem"}
    for template, item in spec["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and status != 405:
            schema = item["get"]["responses"][str(status)]["content"]["application/json"]["schema"]
    return jsonschema.Draft202012Validator(spec | schema)


class Client:
    def __init__(self, port, token=TOKEN, tls=None):
        self.port, self.token, self.tls = port, token, tls

    def send(self, target, method="GET"):
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        if self.tls:
            link = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        link.request(method, target, headers=headers)
        return link

    def ask(self, target, method="GET", **query):
        if query := {name.rstrip("_"): v for name, v in query.items() if v is not None}:
            target += "?" + urlencode(query, doseq=True)
        with closing(self.send(target, method)) as link:
            response = link.getresponse()
            body = json.load(response)
        if target != "/openapi.json":
            sample = {**body, "items": body["items"][:20]} if "items" in body else body
            validator(target.partition("?")[0], response.status).validate(sample)
        return response.status, body

    def get(self, target, **query):
        status, body = self.ask(target, **query)
        assert status == 200, body
        return body

    def walk(self, target, cursor=None, **query):
        """All items, and the last cursor."""
        items = []
        while True:
            page = self.get(target, cursor=cursor, **query)
            items, cursor = items + page["items"], page["next"]
            if not page["more"]:
                return items, cursor

    def all(self, target="/v1/records", **query):
        return self.walk(target, **query)[0]


class Served(ExitStack):
    """The API in a thread. The test writes to its store, as another receiver would."""

    def __init__(self, receiver, **keys):
        super().__init__()
        self.receiver, self.port = receiver, free_port()
        api = service.build(Table({"listen": f"127.0.0.1:{self.port}", **keys}))
        health, scope, tokens = Health("api"), trio.CancelScope(), []

        async def serve():
            tokens.append(trio.lowlevel.current_trio_token())
            with scope:
                await api.run(Hub(receiver.config, None, None, None), health)

        thread = threading.Thread(target=trio.run, args=[serve], daemon=True)
        thread.start()
        wait_until(lambda: health.status.state == "up")

        @self.callback
        def stop():
            tokens[0].run_sync_soon(scope.cancel)
            thread.join(30)
            assert scope.cancelled_caught and not thread.is_alive()

    def reader(self, name="maps", role="reader", **limits):
        token = f"{TOKEN}{name}"
        self.receiver.store.save_tokens({token_digest(token.encode()): Grant(role, name, **limits)})
        return Client(self.port, token)


@pytest.fixture
def receiver(tmp_path, database_url):
    with InlineReceiver(tmp_path, url=database_url) as receiver:
        yield receiver


on_one_database = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


@pytest.fixture
def served(receiver, caplog):
    with Served(receiver) as served:
        yield served
    assert not [line for line in caplog.get_records("call") if line.exc_info]


@pytest.fixture
def client(served):
    return served.reader()


def publish(gateway, receiver, numbers, device="probe", **values):
    gateway.take(*[message({"ts": TS + n * 1000, "n": n, **values}, device) for n in numbers])
    gateway.deliver(receiver)


def curate(receiver, shift, at=NOW, device="probe", end=LATEST):
    (device,) = receiver.store.devices.with_name(device)
    curation = Curation(device.id, EARLIEST, end, shift, "drift", "test", at)
    number = curating.carry_out(receiver.store, control.Curate(curation))
    receiver.correct()
    return number


def assign(receiver, project, entity=None, device="probe", start=EARLIEST):
    (device,) = receiver.store.devices.with_name(device)
    with receiver.store.transaction():
        receiver.store.corrections.assign(device.id, [Assignment(project, entity, start, LATEST)])
    receiver.correct()


def numbers(records):
    return [record["values"]["n"] for record in records]


def mirror(changes):
    latest = {record["key"]: record for record in changes}
    return {key: each for key, each in latest.items() if "retracted" not in each["flags"]}


@on_one_database
def test_the_document_is_valid_and_is_all_that_a_stranger_gets(served):
    stranger = Client(served.port, None)
    spec = stranger.get("/openapi.json")
    openapi_spec_validator.validate(spec)
    others = [Client(served.port, "guessed-token"), served.reader("ridge-1", role="gateway")]
    for path in [*spec["paths"], "/", "/v1/records?limit=x"]:
        for each in (stranger, *others):
            assert each.ask(path)[0] == 401


@on_one_database
def test_beyond_loopback_it_needs_tls_or_a_say_so(receiver, certificates):
    with pytest.raises(ConfigError, match="allow_plaintext"):
        service.build(Table({"listen": "0.0.0.0:8751"}))
    with Served(receiver, cert_file=str(certificates / "server.pem")) as served:
        client = served.reader()
        with pytest.raises((OSError, http.client.HTTPException)):
            client.all()
        client.tls = ssl.create_default_context(cafile=certificates / "ca.pem")
        assert client.all() == []


@pytest.mark.parametrize(
    ("database_url", "few_devices"),
    [("sqlite", 0), ("sqlite", 32), ("postgresql", 32)],
    indirect=["database_url"],
)
def test_any_filter_in_any_page_size_gives_what_the_command_lists(
    tmp_path, gateway, receiver, client, monkeypatch, few_devices
):
    monkeypatch.setattr(queries, "ROWS_SEARCHED_AT_ONCE", 9)
    monkeypatch.setattr(feed, "_FEW_DEVICES", few_devices)
    monkeypatch.setattr(app, "SEARCH_TIME", 0 if few_devices else 60)
    chance = random.Random(1)
    with InlineGateway(tmp_path, "", name="far", site="south") as far:
        for each, device in ((gateway, "probe"), (gateway, "tag"), (far, "mast"), (far, "pump")):
            publish(each, receiver, chance.sample(range(20), 12), device)
        publish(far, receiver, range(5), "tag", lat=-23.9, lon=31.5)
    gateway.publish({"ts": 5, "n": 1}, {"ts": "soon", "n": 1}, {"ts": NOW + DAY, "n": 2})
    publish(gateway, receiver, range(20), clash=1)
    publish(gateway, receiver, range(3), clash=2)
    curate(receiver, 7500, end=TS + 9000)
    assign(receiver, 'n"orth%', "rhino-14", start=TS + 12_000)
    assign(receiver, "rhino-14", "Rhino-14", "mast")
    start, end = format_time(TS + 3000), format_time(TS + 15_000)
    filters = {
        "device": (["probe", "t*"], lambda r: r["device"] in ("probe", "tag")),
        "site": ("south", lambda r: r["site"] == "south"),
        "type": ("position", lambda r: r["type"] == "position"),
        "project": ('n"orth%', lambda r: r["project"] == 'n"orth%'),
        "entity": ("rhino-14", lambda r: r["entity"] == "rhino-14"),
        "from": (start, lambda r: (r["time"] or end) >= start),
        "until": (end, lambda r: (r["time"] or end) < end),
    }
    for names in [*([name] for name in filters), [], ["from", "until"], ["device", "site"]]:
        for everything, order in ((False, "oldest"), (True, "newest"), (True, "oldest")):
            listed = [
                r for r in receiver.records(everything) if all(filters[n][1](r) for n in names)
            ]
            query = {name: filters[name][0] for name in names}
            found = client.all(**query, all=everything, order=order, limit=chance.choice([4, 100]))
            assert listed and found == (listed if order == "oldest" else listed[::-1])


@pytest.mark.parametrize(("devices", "index"), [([1], "by_device"), (None, "by_time")])
def test_a_page_is_read_from_an_index_without_sorting(
    gateway, receiver, monkeypatch, devices, index
):
    for device in range(20):
        publish(gateway, receiver, range(50), f"probe-{device}")
    store, plans, all_rows = receiver.store, [], queries.all_rows
    explain = "EXPLAIN" if store.is_shared else "EXPLAIN QUERY PLAN"

    def explained(connection, sql, bindings):
        plans.append(str(all_rows(connection, f"{explain} {sql}", bindings)))
        return []

    store.connection.execute("ANALYZE records")
    feed.begin_snapshot(store)
    monkeypatch.setattr(queries, "all_rows", explained)
    feed.by_time(store, feed.Wanted(devices, ["measurement"], INVALID), (TS, 1), 10, False)
    assert plans and all(index in plan for plan in plans), plans
    assert not re.search("->  Sort|B-TREE", str(plans))


def test_paging_neither_skips_nor_repeats_while_records_arrive(gateway, receiver, client):
    publish(gateway, receiver, range(0, 20, 2))
    first = client.get("/v1/records", limit=5)
    publish(gateway, receiver, range(1, 20, 2))
    assert numbers(first["items"]) == [0, 2, 4, 6, 8]
    assert numbers(client.all(cursor=first["next"], limit=3)) == list(range(9, 20))
    assert client.get("/v1/records", limit=20)["next"] is None


@pytest.mark.parametrize("path", ["/v1/records", "/v1/changes"])
@on_one_database
def test_large_records_make_short_pages(gateway, receiver, client, path):
    publish(gateway, receiver, range(40), text="x" * 60_000)
    page = client.get(path)
    assert len(json.dumps(page)) < answers.PAGE_BYTES + 70_000
    assert numbers(page["items"] + client.all(path, cursor=page["next"])) == list(range(40))


@pytest.mark.parametrize(
    "spelling",
    ["2026-07-01T15:46:42+02:00", "2026-07-01T15:46:42%2B02:00", "2026-07-01%2013:46:42z"],
)
@on_one_database
def test_times_are_taken_as_people_type_them(gateway, receiver, client, spelling):
    publish(gateway, receiver, range(4))
    assert numbers(client.get(f"/v1/records?from={spelling}&until=2026-07-02")["items"]) == [2, 3]


@on_one_database
def test_a_mistake_is_named_with_its_fix(client):
    cursor = client.get("/v1/changes")["next"]
    for target, parameter, fix in [
        ("records?devcie=a", "devcie", "Did you mean device?"),
        ("records?limit=0", "limit", "from 1 to 1000"),
        ("records?limit=1&limit=2", "limit", "Give it once"),
        ("records?type=liveness", "type", "position"),
        ("records?all=yes", "all", "true or false"),
        ("records?site=", "site", "1 to 256"),
        ("records?site=null&from=null", "from", "like 2026-07-01"),
        ("records?from=2026-07-01T06:00", "from", "with a zone"),
        ("records?from=2026-07-01+06:00", "from", "with a zone"),
        ("records?from=2026-07-02&until=2026-07-01", "until", "not after from"),
        ("records/yesterday", "key", "/v1/records"),
        (f"records?cursor={cursor}", "cursor", "another question"),
        (f"changes?cursor={cursor}&type=event", "cursor", "another question"),
        (f"changes?cursor={cursor[:-2]}", "cursor", "damaged"),
        ("changes?wait=61", "wait", "from 0 to 60"),
        ("changes?project=north", "project", "Use one of"),
    ]:
        status, problem = client.ask(f"/v1/{target}")
        assert (status, problem.get("parameter")) == (400, parameter), target
        assert fix in problem["message"]
    assert client.ask("/v1/record")[0] == 404
    assert client.ask("/v1/records", "DELETE")[0] == 405


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["device", "site", "project", "from", "until", "cursor", "limit", "all"]),
    st.text() | st.binary() | st.sampled_from(["\0", "' OR 1=1 --", "%", "?", "[", "1e400"]),
)
def test_any_text_stays_text(gateway, receiver, client, name, text):
    publish(gateway, receiver, [1])
    status, body = client.ask("/v1/records", **{name: text})
    assert status == 400 or body["items"] == [] or name in ("limit", "all") or set(text) == {"*"}
    assert client.ask(f"/v1/devices/x{quote(text, safe='')}/state")[0] == 404


def test_a_record_comes_with_its_trace_and_a_device_with_its_state(gateway, receiver, client):
    publish(gateway, receiver, [1, 2], "barn/probe é")
    publish(gateway, receiver, [2], "barn/probe é", clash=1)
    publish(gateway, receiver, [2], "barn/probe é", clash=2)
    assert client.all("/v1/devices")[0]["last_time"] == format_time(TS + 2000)
    curate(receiver, HOUR, device="barn/probe é")
    key = gateway.records(invalid_too=False)[-1]["key"]
    assert client.get(f"/v1/records/{key}") == trace(receiver.store, key)
    assert client.get(f"/v1/records/{key}")["conflicts"]
    assert client.ask(f"/v1/records/{key}0")[0] == 404
    (device,) = client.all("/v1/devices")
    assert device["last_time"] == format_time(TS + HOUR + 2000)
    for name in (quote(device["device"], safe=""), device["uid"]):
        field = client.get(f"/v1/devices/{name}/state")["n"]
        assert (field["value"], field["time"]) == (2, device["last_time"])


@pytest.mark.parametrize(
    ("limits", "seen"),
    [
        ({"site": "north"}, {("north", "probe"), ("north", "tag")}),
        ({"site": "north", "devices": ("pr*",)}, {("north", "probe")}),
        ({"devices": ("tag",)}, {("north", "tag")}),
        ({"site": "east"}, set()),
    ],
)
def test_a_readers_limits_hold_on_every_endpoint(tmp_path, gateway, receiver, served, limits, seen):
    with InlineGateway(tmp_path, "", name="far", site="south") as far:
        for each, device in ((gateway, "probe"), (gateway, "tag"), (far, "probe"), (far, "rhino")):
            publish(each, receiver, [1], device)
    limited, free = served.reader("guest", **limits), served.reader()
    for path in ("/v1/records", "/v1/changes", "/v1/devices"):
        assert {(each["site"], each["device"]) for each in limited.all(path, limit=1)} == seen
        assert limited.all(path, site="south") == limited.all(path, device="rhino") == []
    assert [each["gateway"] for each in limited.all("/v1/gateways")] == ["ridge-1"] * bool(seen)
    assert [each["gateway"] for each in free.all("/v1/gateways", limit=1)] == ["far", "ridge-1"]
    for record in free.all():
        key, uid = record["key"], record["key"][:10]
        for path in (f"/v1/records/{key}", f"/v1/devices/{uid}/state"):
            if (record["site"], record["device"]) in seen:
                assert limited.get(path) == free.get(path)
            else:
                assert limited.ask(path) == free.ask(path.replace(uid, "0" * 10))
    assert limited.ask("/v1/devices/probe/state")[0] == (200 if ("north", "probe") in seen else 404)
    assert "Add site" in free.ask("/v1/devices/probe/state")[1]["message"]
    assert free.get("/v1/devices/probe/state", site="south")["n"]["value"] == 1


@on_one_database
def test_a_filtered_feed_moves_past_what_it_leaves_out(gateway, receiver, client, monkeypatch):
    monkeypatch.setattr(queries, "ROWS_SEARCHED_AT_ONCE", 10)
    monkeypatch.setattr(app, "SEARCH_TIME", 0)
    publish(gateway, receiver, range(25))
    publish(gateway, receiver, [7], "tag")
    page = client.get("/v1/changes", device="tag")
    assert (page["items"], page["more"]) == ([], True)
    assert numbers(client.all("/v1/changes", device="tag", cursor=page["next"])) == [7]
    from_now = client.get("/v1/changes", start="now")["next"]
    publish(gateway, receiver, [8], "tag")
    assert numbers(client.all("/v1/changes", cursor=from_now, start="now")) == [8]


def test_a_device_that_is_renamed_into_a_feed_is_not_missed(gateway, receiver, served):
    gateway.restart('[devices.spare]\ndev_eui = "0011223344556677"')
    publish(gateway, receiver, [1], EUI)
    collars, free = served.reader("guest", devices=("collar-*",)), served.reader()
    _, cursor = collars.walk("/v1/changes")
    publish(gateway, receiver, [2], "collar-1")
    items, cursor = collars.walk("/v1/changes", cursor)
    assert numbers(items) == [2]
    assert free.all()[0]["device"] == "spare"
    gateway.restart('[devices.collar-2]\ndev_eui = "0011223344556677"')
    publish(gateway, receiver, [3], EUI)
    assert free.all()[0]["device"] == "collar-2"
    assert collars.ask("/v1/changes", cursor=cursor)[0] == 410
    assert numbers(collars.all("/v1/changes")) == [1, 2, 3]


def test_a_cursor_stays_good_through_every_kind_of_change(gateway, receiver, client):
    chance, cursors, changes, made = random.Random(2), [None], [], []
    publish(gateway, receiver, [0])
    for step in range(40):
        match chance.randrange(6):
            case 0:
                made.append(curate(receiver, 1000, NOW + step))
            case 1 if made:
                undo = control.Undo(made.pop(chance.randrange(len(made))), NOW - step)
                curating.carry_out(receiver.store, undo)
                receiver.correct()
            case 2:
                assign(receiver, f"project-{step}")
            case _:
                publish(gateway, receiver, chance.sample(range(9), 2), **{f"v{step % 5}": step % 2})
        page = client.get("/v1/changes", cursor=cursors[-1], limit=3)
        cursors, changes = [*cursors, page["next"]], changes + page["items"]
    changes += client.all("/v1/changes", cursor=cursors[-1])
    assert mirror(changes) == mirror(receiver.records())
    assert {client.ask("/v1/changes", cursor=each, limit=1)[0] for each in cursors} == {200}


LOST_AND_REFILLED = {
    "nothing yet": (lambda g, r: publish(g, r, range(5, 10)), lambda g, r: None),
    "more records": (
        lambda g, r: publish(g, r, range(5, 10)),
        lambda g, r: publish(g, r, range(10, 30)),
    ),
    "another curation": (lambda _, r: curate(r, HOUR), lambda _, r: curate(r, -HOUR, NOW + 1)),
    "another assignment": (lambda _, r: assign(r, "a"), lambda _, r: assign(r, "b")),
    "records, then changes": (
        lambda _, r: assign(r, "a"),
        lambda g, r: (publish(g, r, range(5, 10)), assign(r, "a")),
    ),
}


@pytest.mark.parametrize(("lost", "refill"), LOST_AND_REFILLED.values(), ids=LOST_AND_REFILLED)
def test_a_restored_store_tells_a_later_cursor_to_start_over(tmp_path, gateway, lost, refill):
    with InlineReceiver(tmp_path / "live") as receiver, Served(receiver) as served:
        publish(gateway, receiver, range(5))
        seen, early = served.reader().walk("/v1/changes")
        shutil.copytree(tmp_path / "live", tmp_path / "backup")
        lost(gateway, receiver)
        _, late = served.reader().walk("/v1/changes", early)
    with InlineReceiver(tmp_path / "backup") as receiver, Served(receiver) as served:
        refill(gateway, receiver)
        status, problem = served.reader().ask("/v1/changes", cursor=late)
        assert (status, problem["error"]) == (410, "start_over")
        seen += served.reader().all("/v1/changes", cursor=early)
        assert mirror(seen) == mirror(receiver.records())


def test_postgresql_can_be_restored_under_a_running_api(tmp_path, gateway, postgres):
    with InlineReceiver(tmp_path, url=postgres.url) as receiver, Served(receiver) as served:
        client = served.reader()
        publish(gateway, receiver, range(5))
        early, dump = client.walk("/v1/changes")[1], postgres.dump()
        publish(gateway, receiver, range(5, 10))
        late = client.walk("/v1/changes", early)[1]
        postgres.empty()
        assert {client.ask("/v1/changes", cursor=late)[0] for _ in range(6)} == {503}
        postgres.restore(dump)
        with InlineReceiver(tmp_path, url=postgres.url) as restored:
            publish(gateway, restored, range(10, 20))
        assert client.ask("/v1/changes", cursor=late)[0] == 410
        assert numbers(client.all("/v1/changes", cursor=early)) == list(range(5, 20))


def test_a_cursor_of_another_store_is_refused_though_the_records_are_alike(tmp_path, gateway):
    cursor = None
    for folder, status in (("one", 200), ("two", 410)):
        with InlineReceiver(tmp_path / folder) as receiver, Served(receiver) as served:
            publish(gateway, receiver, range(5))
            assert served.reader().ask("/v1/changes", cursor=cursor)[0] == status
            cursor = served.reader().walk("/v1/changes")[1]


@pytest.fixture
def one_at_a_time(monkeypatch):
    """A client's refusal then shows that its other request is under way."""
    monkeypatch.setattr(app, "MAX_REQUESTS_PER_READER", 1)


def occupy(client, target):
    """A connection whose request is under way."""
    while True:
        link = client.send(target)
        for _ in range(20):
            if client.ask("/v1/gateways")[0] == 429:
                return link
        link.close()  # the probe came first


def test_a_waiting_reader_hears_of_a_change_and_of_its_revocation(
    gateway, receiver, served, client, one_at_a_time
):
    assert client.get("/v1/changes", wait=1)["items"] == []
    with closing(occupy(client, "/v1/changes?wait=60&device=tag")) as link:
        assert served.reader("other").all() == []
        publish(gateway, receiver, [1])
        publish(gateway, receiver, [2], "tag")
        assert numbers(json.load(link.getresponse())["items"]) == [2]
    occupy(client, "/v1/changes?wait=60&start=now").close()
    wait_until(lambda: client.ask("/v1/gateways")[0] == 200, 30)
    with closing(occupy(client, "/v1/changes?wait=60&start=now")) as link:
        served.reader(revoked_at=NOW)
        publish(gateway, receiver, [3])
        assert link.getresponse().status == 401


@on_one_database
def test_many_requests_leave_nothing_behind(client):
    """Whatever piled up on a connection to the store would overflow the stack at its closing."""
    for _ in range(sys.getrecursionlimit() // 2):
        assert client.all("/v1/changes") == []


def is_closed(link):
    link.settimeout(20)
    with suppress(ConnectionResetError):
        while link.recv(65536):
            pass
    return True


@on_one_database
def test_idlers_and_long_heads_are_dropped_and_readers_are_not(
    gateway, receiver, monkeypatch, one_at_a_time
):
    monkeypatch.setattr(connections, "MAX_IDLE", 3)
    with Served(receiver) as served, ExitStack() as stack:
        waiting = stack.enter_context(closing(occupy(served.reader(), "/v1/changes?wait=60")))
        address = "127.0.0.1", served.port
        idlers = [stack.enter_context(socket.create_connection(address)) for _ in range(20)]
        assert is_closed(idlers[0]) and is_closed(idlers[1])
        publish(gateway, receiver, [1])
        assert numbers(json.load(waiting.getresponse())["items"]) == [1]
        with socket.create_connection(address) as link:
            link.sendall(b"GET /" + b"x" * connections.MAX_HEAD_BYTES)
            assert link.recv(100).startswith(b"HTTP/1.1 431")


@on_one_database
def test_a_client_that_stops_reading_holds_no_snapshot_and_no_shutdown(
    gateway, receiver, one_at_a_time
):
    publish(gateway, receiver, range(20), text="x" * 60_000)
    with socket.socket() as link, Served(receiver) as served:
        client = served.reader()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", served.port))
        head = (
            f"GET /v1/records HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.token}\r\n\r\n"
        )
        link.sendall(head.encode() * 200)
        wait_until(lambda: all(client.ask("/v1/gateways")[0] == 429 for _ in range(30)))
        publish(gateway, receiver, [99])
        assert receiver.store.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").get == (0, 0, 0)


def test_a_follower_of_concurrent_gateways_ends_with_exactly_the_stores_records(site, database_url):
    names, port = ["ridge-1", "ridge-2", "ridge-3"], free_port()
    (site.folder / "maps.token").write_text(TOKEN)
    api = f'[api]\nlisten = "127.0.0.1:{port}"\n[readers.maps]\ntoken_file = "maps.token"\n'
    receiver, client = site.receiver(api, names, database_url), Client(port)
    receiver.start("serving readers")
    urls = [receiver.url] * 3
    if database_url:
        urls[1] = site.receiver("", names, database_url, "second").start().url
    tag = '[devices.tag]\ndev_eui = "0011223344556677"\n'
    gateways = [
        site.gateway("[devices.probe]\n" + own + site.upstream(name, url), name)
        for name, url, own in zip(names, urls, [tag, tag, "[devices.spare]\n"], strict=True)
    ]

    def work(number, gateway):
        log = gateway.config.with_suffix(".jsonl")
        gateway.start()
        for device in ("probe", "spare" if number == 2 else "tag"):
            lines = [
                {"ts": TS + n * 1000, f"v{number}": n, "n": n + (n % 50 == number)}
                for n in range(number * 200, number * 200 + 600)
            ]
            log.write_text("\n".join(map(json.dumps, lines)))
            gateway.ask("import", log, "--device", device)
        gateway.wait_until_delivered()
        if number == 0:
            which = ["--device", "probe", "--from", "2026-07-01"]
            receiver.ask("curate", *which, "--shift=-1h", "--reason", "drift", "--yes")
        if number == 2:  # its spare turns out to be the others' tag
            wait_until(lambda: client.all("/v1/devices", device="tag"))
            gateway.stop()
            known = tag.replace("tag", "spare")
            gateway.config.write_text(
                gateway.config.read_text().replace("[devices.spare]\n", known)
            )
            log.write_text(json.dumps({"ts": NOW, "n": 0}))
            gateway.start().ask("import", log, "--device", "spare")
            gateway.wait_until_delivered()

    changes, cursor = [], None
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(work, *each) for each in enumerate(gateways)]
        while not all(job.done() for job in jobs):
            page = client.get("/v1/changes", cursor=cursor, limit=150, wait=1)
            changes, cursor = changes + page["items"], page["next"]
        for job in jobs:
            job.result()
    wait_until(lambda: not receiver.status()["to_correct"])
    changes += client.all("/v1/changes", cursor=cursor, limit=1000)
    assert mirror(changes) == {each["key"]: each for each in receiver.records("--all")}
    assert {"retracted", "conflict"} <= {flag for each in changes for flag in each["flags"]}
    assert len(changes) > len({each["key"] for each in changes})

    wait_until(lambda: [g["liveness"] for g in client.all("/v1/gateways")] == ["live"] * 3)
    listed = receiver.devices()
    for device in client.all("/v1/devices"):
        theirs = listed.pop(device["device"])
        assert all(device[name] == theirs[name] for name in device.keys() - {"uid", "as_of"})
    assert not listed
    made = waystation("token", "new", "-c", receiver.config, "guest", "--reader", "--device", "tag")
    guest = Client(port, made.stdout.strip())
    assert {each["device"] for each in guest.all(limit=1000)} == {"tag"}
    waystation("token", "revoke", "-c", receiver.config, "guest", "--reader")
    assert guest.ask("/v1/records")[0] == 401
    with closing(client.send("/v1/changes?start=now&wait=60")):
        receiver.stop()
    assert TOKEN not in receiver.whole_log
