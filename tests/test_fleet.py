"""Real receivers that share a real PostgreSQL."""

import json
import resource
import signal
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, contextmanager

import psycopg
import pytest
import trio
from trio_websocket import ConnectionClosed

from tests.support.fleet import PULSE, START, SimulatedGateway, allow_many_connections, reading
from tests.support.inline import InlineReceiver
from tests.support.processes import TOKEN, wait_until
from waystation import control, curating
from waystation.config.receiver import token_digest
from waystation.store.tokens import Grant
from waystation.timekeeping.correcting import Curation
from waystation.wire.batches import BatchEncoder

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'ExclusiveLock'"


def start_two(site, postgres, gateways, **options):
    return [site.receiver("", gateways, postgres.url, name).start(**options) for name in "ab"]


@contextmanager
def lock_held(postgres):
    with psycopg.connect(postgres.url) as link:
        link.execute("LOCK TABLE waystation.store IN EXCLUSIVE MODE")
        yield


async def until(probe):
    with trio.fail_after(90):
        while not probe():
            await trio.sleep(0.01)


def feed(gateway, numbers):
    log = gateway.config.with_suffix(".jsonl")
    log.write_text("".join(json.dumps({"ts": START + n, "n": n}) + "\n" for n in numbers))
    gateway.ask("import", log, "--device", "probe")


def numbers_in(postgres):
    sql = "SELECT number FROM waystation.record_values WHERE name = 'n' ORDER BY time"
    return [number for (number,) in postgres.sql(sql)]


async def test_a_collar_heard_by_two_gateways_at_two_receivers_at_once_is_one_record(
    site, postgres
):
    pages = [[reading(7, n, has_twin=n % 2)] for n in range(30)]
    pair = [SimulatedGateway(name, pages) for name in ("east", "west")]
    receivers = start_two(site, postgres, ["east", "west"])
    async with (
        pair[0].connect(receivers[0].port) as east,
        pair[1].connect(receivers[1].port) as west,
        trio.open_nursery() as nursery,
    ):
        places = await pair[0].greet(east), await pair[1].greet(west)
        with lock_held(postgres):
            for gateway, socket, place in zip(pair, (east, west), places, strict=True):
                nursery.start_soon(gateway.send_all, socket, place)
            await until(lambda: postgres.sql(WAITING) == [(2,)])
    found = [
        (record["values"]["n"], sorted(each["gateway"] for each in record["deliveries"]))
        for record in receivers[0].records("--all")
    ]
    assert found == [(n, ["east", "west"]) for n in range(30)]


async def test_a_thousand_gateways_lose_and_double_nothing_when_a_receiver_is_killed(
    site, postgres
):
    allow_many_connections()
    count, pages = 1000, 6
    # Each hears a device of its own, and its neighbour's.
    fleet = [
        SimulatedGateway(
            f"g{n}", [[reading(n, k), reading((n + 1) % count, k)] for k in range(pages)]
        )
        for n in range(count)
    ]
    few_files = 256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    doomed, survivor = start_two(
        site,
        postgres,
        [gateway.name for gateway in fleet],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, few_files),
    )
    with trio.fail_after(240):
        async with trio.open_nursery() as nursery:
            for n, gateway in enumerate(fleet):
                nursery.start_soon(gateway.deliver, [doomed.port, survivor.port][:: n % 2 * 2 - 1])
            await until(lambda: sum(gateway.acknowledged for gateway in fleet[1::2]) > count)
            doomed.process.send_signal(signal.SIGKILL)

    assert any(gateway.connections > 1 for gateway in fleet)
    assert not any(gateway.was_refilled for gateway in fleet)  # all acknowledged was on disk
    stored = Counter(
        (
            r["device"],
            r["values"]["n"],
            *sorted((d["gateway"], d["count"]) for d in r["deliveries"]),
        )
        for r in survivor.records("--all")
    )
    assert stored == Counter(
        (f"tag-{n}", k, *sorted([(f"g{n}", 1), (f"g{(n - 1) % count}", 1)]))
        for n in range(count)
        for k in range(pages)
    )


async def test_a_batch_that_cannot_be_stored_fails_alone(site, postgres):
    fleet = [SimulatedGateway(f"g{n}", [[reading(n, n)]]) for n in range(9)]
    receiver = site.receiver("", [gateway.name for gateway in fleet], postgres.url).start()
    postgres.sql(f"ALTER TABLE waystation.records ADD CHECK (key_time != {START + 4000})")
    reasons = {}

    async def send(gateway, socket):
        try:
            await gateway.send_all(socket, 0)
        except ConnectionClosed as closed:
            reasons[gateway.name] = closed.reason.reason

    async with AsyncExitStack() as stack:
        sockets = [await stack.enter_async_context(each.connect(receiver.port)) for each in fleet]
        for gateway, socket in zip(fleet, sockets, strict=True):
            await gateway.greet(socket)
        async with trio.open_nursery() as nursery:
            with lock_held(postgres):
                for gateway, socket in zip(fleet, sockets, strict=True):
                    nursery.start_soon(send, gateway, socket)
                await until(lambda: postgres.sql(WAITING) == [(1,)])
    assert reasons == {"g4": "its store failed"}
    assert numbers_in(postgres) == [0, 1, 2, 3, 5, 6, 7, 8]
    assert "temperature" not in receiver.log and "3.6" not in receiver.log


async def test_a_gateway_that_has_moved_stays_live_until_it_is_revoked(site, postgres):
    old, new = start_two(site, postgres, ["g"])
    gateway = SimulatedGateway("g", [])

    encoders = defaultdict(lambda: BatchEncoder("north"))

    async def beat(socket):
        await socket.send_message(encoders[socket].encode_pulse(PULSE))
        await socket.get_message()

    def is_live():
        return postgres.sql("SELECT live_until > now() FROM waystation.gateways") == [(True,)]

    async with gateway.connect(old.port) as left, gateway.connect(new.port) as current:
        await gateway.greet(left)
        await gateway.greet(current)
        await beat(current)
        await beat(left)  # one that was held up
        old.stop()
        assert is_live()
        old.start()
        assert is_live()

        with InlineReceiver(site.folder, url=postgres.url) as command:
            revoked = Grant("gateway", "g", revoked_at=START)
            command.store.save_tokens({token_digest(f"{TOKEN}g".encode()): revoked})
        with pytest.raises(ConnectionClosed, match="revoked"):
            await beat(current)
    await until(lambda: not is_live())


async def test_a_correction_that_its_command_left_is_finished(site, postgres):
    receiver = site.receiver("", ["g"], postgres.url).start()
    await SimulatedGateway("g", [[reading(1, 0)]]).deliver([receiver.port])
    with InlineReceiver(site.folder, url=postgres.url) as command:
        curation = Curation(1, 0, 2 * START, -1000, "why", "who", 2 * START)
        curating.carry_out(command.store, control.Curate(curation))
        await until(lambda: command.records()[0]["time_source"] == "curated")


def test_an_idle_gateway_refills_a_database_that_is_restored_under_its_receiver(site, postgres):
    receiver = site.receiver(database=postgres.url).start()
    gateway = site.gateway("[devices.probe]\n" + site.upstream()).start()
    feed(gateway, range(10))
    gateway.wait_until_delivered()
    dump = postgres.dump()
    feed(gateway, range(10, 30))
    gateway.wait_until_delivered()

    postgres.empty()
    receiver.wait_for_log("it is empty")
    postgres.restore(dump, "--section=pre-data", "--section=data")
    receiver.wait_for_log("as during a restore")
    postgres.restore(dump, "--section=post-data")
    wait_until(lambda: numbers_in(postgres) == list(range(30)))

    postgres.restore(dump, "--clean", "--single-transaction")  # which breaks no connection
    wait_until(lambda: numbers_in(postgres) == list(range(30)))
    assert gateway.log.count("is refilled") == 2


async def test_a_database_that_is_down_at_the_start_or_crashes_is_waited_for(site, postgres):
    cluster, gateway = postgres.cluster, SimulatedGateway("g", [])
    cluster.stop()
    receiver = site.receiver("", ["g"], postgres.url).start("will keep trying")
    for n in range(2):
        cluster.stop()
        gateway.pages.append([reading(1, n)])
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(gateway.deliver, [receiver.port])
                await until(lambda n=n: not n or "turned 127.0.0.1 away" in receiver.log)
                cluster.start()
    assert numbers_in(postgres) == [0, 1] and not gateway.was_refilled


async def test_a_receiver_stops_promptly_while_the_database_does_not_answer(site, postgres):
    receiver, gateway = site.receiver("", ["g"], postgres.url).start(), SimulatedGateway("g", [])
    with lock_held(postgres):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(gateway.deliver, [receiver.port])
            await until(lambda: postgres.sql(WAITING) == [(1,)])
            receiver.stop()
            nursery.cancel_scope.cancel()
