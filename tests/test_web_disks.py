"""A full disk, a salvage and losses, in `status`, `attention`, the page and the metrics."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.disks import fill, small_disk
from tests.support.inline import NOW, InlineGateway, InlineReceiver
from tests.support.showcase import samples
from waystation.errors import UserError
from waystation.salvage import rescuing
from waystation.salvage.opening import opened
from waystation.store import database, losses
from waystation.store.receiver import Contact
from waystation.store.space import Pressure, Reserve, measure
from waystation.store.tokens import Grant
from waystation.times import DAY, now
from waystation.upstreams.interface import Pulse
from waystation.views.attention import attention
from waystation.views.devices import present
from waystation.views.glance import Glance
from waystation.views.trace import trace
from waystation.web import health, metrics, pages
from waystation.web.asking import Question
from waystation.web.standing import standing
from waystation.web.surveys import Surveys


def page(daemon, path="/", **query):
    asked = Question(query, daemon.config, daemon.store, {}, Surveys(), NOW)
    return pages.draw(path, asked, has_login=False)


def scraped(daemon):
    return samples(metrics.scrape(daemon.config, daemon.store, {}, Surveys()).decode())


def told(daemon, *kinds):
    """What `attention` says of these, once `status` and the page are found to say the same."""
    config, store = daemon.config, daemon.store
    glance = Glance(config, standing(config, store), present(config, store))
    faults = [line.text for line in next(iter(glance.sections().values()))]
    items = [each for each in attention(config, store) if each["kind"] in kinds]
    texts = [each["detail"].removesuffix(" Run there:") for each in items]
    assert all(text in faults and text in page(daemon) for text in texts)
    return " ".join(texts)


def hear(receiver, **facts):
    pulse = Pulse(NOW, "ntp", 0, None, 0, 0, interval=DAY, **facts)
    with receiver.store.transaction():
        receiver.store.save_contacts({"ridge-1": Contact(pulse, now(), connected=True)})
        receiver.store.sender("ridge-1", "store")


def test_a_gateway_that_holds_senders_back_is_ill_with_megabytes_still_free(tmp_path):
    with small_disk(tmp_path / "ridge-1", 16) as disk, InlineGateway(tmp_path, "") as gateway:
        assert not health.faults_in(gateway.config, gateway.store)
        while measure(gateway.store.connection).pressure < Pressure.FULL:
            gateway.publish({"n": gateway.store.records.head(), "pad": "x" * 50_000})
        assert shutil.disk_usage(disk).free > 2 * 10**6
        assert list(health.faults_in(gateway.config, gateway.store)) == ["the disk is full"]
        assert "held back" in told(gateway, "disk_full") and not told(gateway, "short_of_space")
        found = scraped(gateway)
        assert (found["waystation_healthy",], found["waystation_disk_full",]) == (0, 1)


def test_a_gateway_that_lives_on_its_reserve_needs_attention(tmp_path):
    with small_disk(tmp_path / "ridge-1", 16) as disk, InlineGateway(tmp_path, "") as gateway:
        gateway.store.reserve = Reserve(gateway.store.connection, gateway)
        gateway.publish({"n": 1})
        assert not told(gateway, "disk_full", "short_of_space")
        fill(disk)
        assert "short of space" in told(gateway, "short_of_space")
        assert scraped(gateway)["waystation_healthy",] == 1


def test_a_receiver_tells_of_its_own_full_disk(tmp_path):
    with small_disk(tmp_path / "hq", 4) as disk, InlineReceiver(disk) as receiver:
        assert not told(receiver, "disk_full")
        fill(disk)
        assert "gateways must keep" in told(receiver, "disk_full")
        assert scraped(receiver)["waystation_healthy",] == 0


def test_a_salvage_shows_on_every_page_and_claims_nothing_until_it_ends(gateway, monkeypatch):
    monkeypatch.setattr(rescuing, "_PAGES_PER_STEP", 1)
    gateway.publish(*({"ts": NOW - n, "n": n} for n in range(100)))
    oldest = gateway.records()[-1]["key"]
    gateway.close()
    with database.locked(path := gateway.config.store_path), opened(path, "it was damaged"):
        pass
    gateway.restart()
    said, found = told(gateway, "salvaging", "lost"), scraped(gateway)
    assert "being salvaged" in said and "rebuilt once." in said
    assert "being salvaged" in page(gateway, "/device", name="probe")
    assert [found[f"waystation_{n}",] for n in ("healthy", "salvaging", "rebuilds_total")] == [
        1
    ] * 3

    with pytest.raises(UserError, match="may yet come back"):
        trace(gateway.store, oldest)

    for _ in rescuing.rescue(gateway.store):
        pass
    with losses.counting(gateway.store, now()) as lost:
        lost.damaged, lost.frames = 2, 1
    assert re.search("lost 2 records.*lost 1 frame\\.$", told(gateway, "salvaging", "lost"))
    assert "salvaged" not in page(gateway, "/devices") + page(gateway)
    assert scraped(gateway)["waystation_lost_readings",] == 3


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"disk_full": True}, "has a full disk."),
        ({"lost": 1, "lost_at": NOW - DAY}, "has lost 1 reading."),
        ({"rebuilds": 1, "lost_at": NOW}, "has rebuilt its store."),
        ({"lost": 1, "lost_at": NOW - 31 * DAY}, ""),
        ({"lost_at": NOW}, ""),  # only another upstream has lost anything
    ],
)
def test_a_receiver_passes_on_what_a_gateway_says_by_that_ones_clock(receiver, facts, words):
    hear(receiver, **facts)
    assert told(receiver, "disk_full", "lost") == (words and f"Gateway ridge-1 {words}")
    found = scraped(receiver)
    assert found["waystation_healthy",] == 1
    assert found["waystation_gateway_disk_full", "ridge-1"] == facts.get("disk_full", 0)


def test_the_docs_list_exactly_the_metrics_that_there_are():
    tables = (each for name, each in vars(metrics).items() if re.fullmatch("_[A-Z]+", name))
    text = (Path(__file__).parents[1] / "docs/status-page.md").read_text()
    rows = text.partition("| Metric |")[2].partition("\n\n")[0].splitlines()[2:]
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert listed == {name for table in tables for name, _ in table.values()}


def test_the_page_keeps_a_meters_last_digits_and_hides_binary_noise(gateway):
    gateway.publish({"ts": NOW, "meter": 12345678901.25, "level": 0.1 + 0.2})
    shown = page(gateway, "/device", name="probe")
    assert "<b>12345678901.25</b>" in shown and "<b>0.3</b>" in shown


def test_a_gateway_that_was_never_heard_needs_attention(receiver):
    receiver.config.grants["gateway", "ridge-9"] = Grant("gateway", "ridge-9")
    assert "Gateway ridge-9 was never heard" in page(receiver)
