"""Results whose readings have partly expired."""

import pytest

from tests.support.retaining import START, RetainingGateway
from waystation.times import DAY, HOUR, MINUTE

BRIEF = '[retention]\nraw = "1h"\nfollow_lateness = false\n'


@pytest.fixture
def gateway(tmp_path):
    with RetainingGateway(tmp_path, BRIEF) as gateway:
        yield gateway


def report(gateway, hours, **values):
    """Every ten minutes, and live."""
    for _ in range(hours * 6):
        gateway.hear({"ts": gateway.now, "t": 1, **values})
        gateway.wait(10 * MINUTE)


def rollups(gateway, window):
    return [r.form for r in gateway.results("rollup") if r.form.end - r.start == window]


def test_a_day_takes_live_readings_and_closes_after_its_first_keys_have_gone(gateway):
    gateway.restart(BRIEF + 'keys = "2h"\n[derive]\nrollups = ["1d"]\n')
    report(gateway, 6)
    gateway.wait(DAY)
    assert [(f.metrics["t"][0], f.open) for f in rollups(gateway, DAY)] == [(36, False)]


def test_a_late_reading_does_not_make_an_observed_hour_unobserved(gateway):
    gateway.restart(BRIEF + '[derive]\nrollups = ["1h"]\n')
    report(gateway, 3)
    gateway.wait(DAY)
    gateway.hear({"ts": START + HOUR + 1, "t": 1})
    gateway.wait(0)
    assert [(f.metrics["t"][0], f.observed) for f in rollups(gateway, HOUR)][1] == (7, 1)


def test_a_window_that_is_added_later_is_absent_where_it_would_be_partial(gateway):
    gateway.restart(BRIEF + '[derive]\nrollups = ["1h"]\n')
    gateway.now += 18 * HOUR
    report(gateway, 5)
    gateway.restart(BRIEF + '[derive]\nrollups = ["1h", "1d"]\n')
    report(gateway, 2)
    assert [(f.end - START, f.metrics["t"][0]) for f in rollups(gateway, DAY)] == [(2 * DAY, 6)]


def test_a_changed_track_setting_leaves_one_ongoing_segment(gateway):
    for radius in (50, 60):
        gateway.restart(BRIEF + f"[derive]\ntracks = true\nidle_radius = {radius}\n")
        report(gateway, 3, lat=1.0, lon=1.0)
    first, second = gateway.results("idle")
    assert (first.form.ongoing, second.form.ongoing) == (False, True)
    assert first.form.end <= second.start
