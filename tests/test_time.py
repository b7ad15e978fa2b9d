"""Where a record's time comes from, and when it is not believed."""

from datetime import UTC, datetime

import pytest

from tests.support.inline import NOW, message
from waystation import times
from waystation.times import DAY, HOUR, MINUTE, format_time


def only(gateway):
    (record,) = gateway.records()
    return record


@pytest.mark.parametrize(
    "ts",
    [
        1782972040123,
        1782972040123.0,
        "1782972040123",
        "2026-07-02T06:00:40.123Z",
        "2026-07-02t06:00:40.123456789z",
        "2026-07-02 08:00:40.123+02:00",
    ],
)
def test_a_stated_time_is_kept_exactly_beside_the_ingestion_time(gateway, ts):
    gateway.publish({"ts": ts, "a": 1})
    record = only(gateway)
    assert record["time"] == record["device_time"] == "2026-07-02T06:00:40.123Z"
    assert (record["time_source"], record["ingested_at"]) == ("device", format_time(NOW))


@pytest.mark.parametrize(
    ("path", "path_time", "expected", "source"),
    [
        ("mqtt", None, NOW, "gateway"),
        ("file", NOW - HOUR, NOW, "gateway"),
        ("lorawan", NOW - DAY, NOW - DAY, "network"),
        ("lorawan", NOW + 30 * MINUTE, NOW, "gateway"),
        ("lorawan", 0, NOW, "gateway"),
    ],
)
def test_a_clockless_reading_takes_the_networks_time_or_ours(
    gateway, path, path_time, expected, source
):
    gateway.take(message({"a": 1}, path=path, path_time=path_time))
    record = only(gateway)
    assert (record["time"], record["time_source"]) == (format_time(expected), source)
    assert (record["device_time"], record["valid"]) == (None, True)


@pytest.mark.parametrize(
    ("settings", "lead", "flags"),
    [
        ("", HOUR, []),
        ("", HOUR + 1, ["clock_ahead"]),
        ('future_tolerance = "1m"', 2 * MINUTE, ["clock_ahead"]),
        ("", -3650 * DAY, []),
        ('oldest_accepted = "30d"', -30 * DAY, []),
        ('oldest_accepted = "30d"', -31 * DAY, ["too_old"]),
    ],
)
def test_a_time_out_of_bounds_is_flagged_and_never_moved(gateway, settings, lead, flags):
    gateway.restart(f"[clock]\n{settings}")
    gateway.publish({"ts": NOW + lead, "a": 1})
    record = only(gateway)
    assert (record["flags"], record["valid"]) == (flags, not flags)
    assert record["time"] == format_time(NOW + lead)
    assert len(gateway.records(invalid_too=False)) == (not flags)


def test_a_later_copy_does_not_excuse_a_clock_that_was_ahead(gateway):
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1})
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1}, at=NOW + DAY)
    assert only(gateway)["flags"] == ["clock_ahead"]


@pytest.mark.parametrize(
    ("ts", "cause", "setting"),
    [
        (1782972040, 'ts_unit = "s"', 'ts_unit = "s"'),
        (1782972040_000_000, 'ts_unit = "us"', 'ts_unit = "us"'),
        (1782972040_000_000_000, 'ts_unit = "ns"', 'ts_unit = "ns"'),
        ("2026-07-02T09:00:40", "ts_zone", 'ts_zone = "Africa/Nairobi"'),
    ],
)
def test_a_unit_or_zone_is_never_guessed_but_can_be_configured(gateway, ts, cause, setting):
    gateway.publish({"ts": ts, "a": 1})
    record = only(gateway)
    assert (record["flags"], record["valid"]) == (["bad_ts"], False)
    assert cause in record["reason"]
    assert record["time"] is None or record["time"] < "2000"
    gateway.restart(f"[devices.probe]\n{setting}")
    gateway.publish({"ts": ts, "a": 1})
    assert [r["time"] for r in gateway.records(invalid_too=False)] == ["2026-07-02T06:00:40.000Z"]


@pytest.mark.parametrize(
    "ts",
    [
        0,
        -1,
        10**40,
        -(10**40),
        1e300,
        float("nan"),
        True,
        [1],
        {},
        "",
        "02/07/2026",
        "\ud800",
        "0001-01-01T00:00:00+23:00",
        "9999-12-31T23:59:59-23:00",
        "1999-12-31T23:59:59Z",
    ],
)
def test_any_unusable_time_is_kept_as_bad_ts_and_reaches_the_receiver(gateway, receiver, ts):
    gateway.publish({"ts": ts, "a": 1})
    gateway.deliver(receiver)
    for record in (only(gateway), only(receiver)):
        assert (record["flags"], record["values"]) == (["bad_ts"], {"a": 1})
        assert record["reason"]


def test_a_local_time_that_daylight_saving_repeats_is_not_guessed(gateway):
    gateway.restart('[devices.probe]\nts_zone = "Europe/Amsterdam"')
    gateway.publish({"ts": "2025-10-26T02:30:00", "a": 1})
    assert "daylight saving" in only(gateway)["reason"]


@pytest.mark.parametrize("ts", [5000, NOW - DAY, NOW + DAY])
def test_an_exact_time_overrules_the_device_clock(gateway, ts):
    gateway.publish(*[{"ts": ts, "true_ts": NOW - HOUR, "sent_ts": ts, "a": 1}] * 2)
    record = only(gateway)
    assert (record["time"], record["time_source"]) == (format_time(NOW - HOUR), "true")
    assert (record["device_time"], record["values"]) == (format_time(ts), {"a": 1})
    assert record["valid"]


def test_a_gateway_that_boots_in_1970_says_so_and_condemns_nothing(gateway, receiver):
    gateway.publish({"ts": NOW, "a": 1}, {"b": 2}, at=60_000, trusted=False)
    gateway.deliver(receiver)
    assert [(r["valid"], r["flags"]) for r in receiver.records()] == [
        (True, ["unsynced_clock"])
    ] * 2


def test_a_naive_datetime_raises():
    with pytest.raises(ValueError, match="zone"):
        times.from_datetime(datetime.now(UTC).replace(tzinfo=None))


def test_a_true_ts_of_zero_means_that_there_is_none(gateway):
    gateway.publish({"true_ts": 0, "a": 1})
    assert (only(gateway)["time_source"], only(gateway)["valid"]) == ("gateway", True)
