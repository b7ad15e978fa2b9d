"""Curation, attribution and state, at the gateway and at the receiver."""

import json
import random
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.inline import NOW, InlineGateway, InlineReceiver, message
from tests.support.processes import wait_until, waystation
from tests.test_redecode import redecode
from waystation import control, curating, times
from waystation.config.policies import Assignment, Policy
from waystation.errors import UserError
from waystation.receiver.loading import assign_all
from waystation.timekeeping import jobs
from waystation.timekeeping.correcting import Curation
from waystation.times import DAY, HOUR, MINUTE, format_time, parse_moment
from waystation.views import devices
from waystation.views.attention import attention

JULY = parse_moment("2026-07-01")
EUI = "dev_eui:0011223344556677"


def assigned(handover, settings=""):
    return f"""[devices.probe]\n{settings}
assignments = [
    {{ project = "n", entity = "rhino-14", from = 2026-06-01, until = {format_time(handover)} }},
    {{ project = "north", entity = "rhino-15", from = {format_time(handover)} }},
]
"""


def curate(holder, start, end, shift, made_at=NOW):
    device = devices.find_device(holder.store, "probe").id
    request = control.Curate(Curation(device, start, end, shift, "why", "", made_at))
    number = curating.carry_out(holder.store, request)
    holder.correct()
    return number


def undo(holder, number):
    curating.carry_out(holder.store, control.Undo(number, NOW))
    holder.correct()


def shown(holder, *names):
    return [tuple(record[name] for name in names) for record in holder.records()]


def state(holder):
    device = devices.find_device(holder.store, "probe")
    return devices.state(holder.config, holder.store, device)


def test_julys_fix_delivered_in_august_belongs_to_julys_animal(gateway, receiver):
    gateway.restart(assigned(parse_moment("2026-08-01")))
    days = (-40, 10, 35)
    gateway.publish(*({"ts": JULY + day * DAY, "a": 1} for day in days), at=JULY + 40 * DAY)
    gateway.deliver(receiver)
    assert shown(receiver, "entity") == [(None,), ("rhino-14",), ("rhino-15",)]

    gateway.restart(assigned(JULY + 5 * DAY))
    gateway.take()
    gateway.correct()
    assert gateway.deliver(receiver) == 1
    assert shown(receiver, "entity", "revision") == [(None, 1), ("rhino-15", 2), ("rhino-15", 1)]


@pytest.mark.parametrize(
    ("assignments", "fault"),
    [
        ('{entity = "a", until = 2026-07-02}, {entity = "b", from = 2026-07-01}', "overlap"),
        ('{entity = "a", from = 2026-07-01T00:00:00}', "with a zone"),
        ('{entity = "a", from = 2026-07-02, until = 2026-07-01}', "not after"),
        ('{entity = "a", form = 2026-07-02}', "Did you mean from?"),
        ("{from = 2026-07-02}", "entity: is missing"),
    ],
)
def test_a_faulty_assignment_is_refused(gateway, assignments, fault):
    with pytest.raises(UserError, match=fault):
        gateway.restart(f"[devices.probe]\nassignments = [{assignments}]")


def test_assigning_a_herd_at_once_takes_few_walks_over_the_store(gateway):
    herd = [f"cow-{number}" for number in range(250)]
    gateway.take(*(message({"ts": NOW, "a": 1}, name) for name in herd))
    gateway.restart("".join(f'[devices.{n}]\nassignments = [{{ entity = "{n}" }}]\n' for n in herd))
    gateway.take()
    assert gateway.store.corrections.remaining() <= 100 * len(herd)
    gateway.correct()
    assert [each["entity"] for each in gateway.records()] == herd


def test_a_curation_carries_validity_attribution_and_state_along_and_can_be_undone(
    gateway, receiver
):
    gateway.restart(assigned(NOW + HOUR))
    gateway.publish({"ts": NOW - HOUR, "a": "old"}, {"ts": NOW + 2 * HOUR, "a": "new"})
    before = shown(gateway, "key", "time", "time_source", "flags", "entity")
    assert state(gateway)["a"]["value"] == "old"
    number = curate(gateway, NOW, NOW + DAY, -2 * HOUR)
    assert gateway.publish({"ts": NOW + 2 * HOUR, "a": "new"}, at=NOW + MINUTE).known == 1
    gateway.deliver(receiver)
    for holder in (gateway, receiver):
        assert shown(holder, "key", "time", "time_source", "flags", "entity") == [
            before[0],
            (before[1][0], format_time(NOW), "curated", [], "rhino-14"),
        ]
        assert state(holder)["a"]["value"] == "new"
    assert redecode(gateway) == (0, 0, 0)
    undo(gateway, number)
    gateway.deliver(receiver)
    assert shown(receiver, "key", "time", "time_source", "flags", "entity") == before


def test_a_curation_covers_late_records_but_not_those_of_a_clock_that_was_mended(gateway):
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1})
    curate(gateway, NOW, NOW + DAY, -2 * HOUR)
    gateway.publish({"ts": NOW + HOUR, "a": 2}, {"ts": NOW + 5 * HOUR, "a": 3}, at=NOW + 5 * HOUR)
    assert [(parse_moment(t) - NOW) // HOUR for (t,) in shown(gateway, "time")] == [-1, 0, 5]


def test_curations_add_up_and_mend_a_clock_that_was_never_set(gateway):
    gateway.publish({"ts": 5000, "a": 1})
    first = curate(gateway, 0, DAY, JULY)
    curate(gateway, JULY, JULY + DAY, HOUR)
    assert shown(gateway, "time", "valid") == [(format_time(JULY + HOUR + 5000), True)]
    undo(gateway, first)
    assert shown(gateway, "time", "flags") == [(format_time(5000), ["bad_ts"])]


def test_the_receivers_own_corrections_win_and_survive_new_claims(gateway, receiver):
    gateway.restart(assigned(NOW + DAY))
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1})
    gateway.deliver(receiver)
    number = curate(receiver, NOW, NOW + DAY, -2 * HOUR)
    receiver.config.policies[None, "probe"] = Policy([Assignment("south", "lion-2", 0, 2 * NOW)])
    assign_all(receiver.store, receiver.config)
    receiver.correct()
    curate(gateway, NOW, NOW + DAY, -3 * HOUR, made_at=NOW + 1)
    gateway.publish({"ts": NOW + 2 * HOUR, "b": 2})
    gateway.deliver(receiver)
    assert shown(receiver, "time", "entity", "values") == [
        (format_time(NOW), "lion-2", {"a": 1, "b": 2})
    ]

    receiver.config.policies.clear()
    assign_all(receiver.store, receiver.config)
    undo(receiver, number)
    assert shown(receiver, "time", "entity") == [(format_time(NOW - HOUR), "rhino-14")]


def test_a_long_correction_resumes_after_a_crash_with_intake_between_its_steps(
    gateway, monkeypatch
):
    monkeypatch.setattr(jobs, "RECORDS_PER_STEP", 7)
    gateway.publish(*({"ts": NOW - DAY + n, "n": n} for n in range(50)))
    device = devices.find_device(gateway.store, "probe").id
    curating.carry_out(
        gateway.store, control.Curate(Curation(device, 0, NOW, HOUR, "why", "", NOW))
    )
    steps = 0
    while jobs.take_step(gateway.store, gateway.config.time_rules):
        gateway.restart()
        gateway.publish({"ts": NOW - DAY + 50 + steps, "n": 50 + steps})
        steps += 1
    assert steps == 8
    assert shown(gateway, "time") == [(format_time(NOW - DAY + HOUR + n),) for n in range(58)]


def test_binding_an_adopted_sender_brings_its_history_along(gateway, receiver):
    gateway.restart("[devices.probe]")
    gateway.publish({"ts": JULY, "a": 1})
    gateway.take(*(message({"ts": JULY + n, "a": 1, "b": 2}, EUI) for n in range(2)))
    gateway.deliver(receiver)
    gateway.restart(assigned(NOW, 'dev_eui = "0011223344556677"'))
    gateway.take()
    gateway.correct()
    gateway.deliver(receiver)
    for holder in (gateway, receiver):
        assert (
            shown(holder, "device", "entity", "values")
            == [("probe", "rhino-14", {"a": 1, "b": 2})] * 2
        )
        assert [each["device"] for each in devices.list_devices(holder.config, holder.store)] == [
            "probe"
        ]


def test_late_invalid_equal_time_and_far_off_records_never_displace_state(gateway):
    gateway.restart('[devices.probe]\nstale_after = { a = "3650d", default = "1s" }')
    gateway.publish({"ts": NOW - HOUR, "a": "newest"}, {"door": "open"}, {"door": "shut"})
    gateway.publish(
        {"ts": NOW - DAY, "a": "late"},
        {"ts": NOW + DAY, "a": "invalid"},
        {"ts": NOW - HOUR, "a": "conflict"},
        {"ts": NOW - HOUR, "a": "equal time", "lat": 1, "lon": 1},
        at=NOW + MINUTE,
    )
    gateway.publish({"ts": times.now() + 3650 * DAY, "a": "far ahead"}, trusted=False, boot="other")
    found = state(gateway)
    times_ = {"time": format_time(NOW - HOUR), "ingested_at": format_time(NOW)}
    assert found["a"] == {"value": "newest", "stale": False} | times_
    assert (found["door"]["value"], found["door"]["stale"]) == ("shut", True)


arrivals = st.lists(
    st.tuples(st.integers(-6, 3), st.sets(st.sampled_from("abc"), min_size=1)),
    min_size=1,
    max_size=12,
)


@given(arrivals, st.integers(0, 1000))
def test_state_and_attribution_do_not_depend_on_arrival_order(tmp_path_factory, readings, seed):
    """Nor on whether the assignment and the curation came before the readings or after."""
    steps = [
        {"ts": NOW + h * HOUR} | {n: f"{n}{h}" for n in sorted(names)} for h, names in readings
    ]
    steps += ["assign", "curate", "deliver", "deliver"]
    outcomes = []
    for order in (steps, random.Random(seed).sample(steps, len(steps))):
        folder = tmp_path_factory.mktemp("order")
        with (
            InlineGateway(folder, "[devices.probe]") as gateway,
            InlineReceiver(folder) as receiver,
        ):
            for step in [{"ts": NOW - DAY, "first": 1}, *order, "deliver"]:
                if step == "assign":
                    gateway.restart(assigned(NOW - 2 * HOUR))
                    gateway.take()
                    gateway.correct()
                elif step == "curate":
                    curate(gateway, NOW + HOUR, NOW + 3 * HOUR, -330 * MINUTE)
                elif step == "deliver":
                    gateway.deliver(receiver)
                else:
                    gateway.publish(step)
            for holder in (gateway, receiver):
                outcomes.append((state(holder), shown(holder, "key", "time", "entity", "flags")))
    assert all(outcome == outcomes[0] for outcome in outcomes)


@pytest.mark.parametrize("where", ["gateway", "receiver"])
@pytest.mark.parametrize("running", [True, False])
def test_the_commands(site, where, running):
    receiver = site.receiver().start()
    gateway = site.gateway(site.upstream() + "[devices.probe]\n").start()
    now = times.now()
    lines = "\n".join(json.dumps({"ts": now + 2 * HOUR - n * 1000, "n": n}) for n in range(3))
    gateway.ask("import", "-", "--device", "probe", input=lines)
    gateway.wait_until_delivered()
    daemon = {"gateway": gateway, "receiver": receiver}[where]
    if not running:
        daemon.stop()
    assert [item["kind"] for item in daemon.ask("attention")[0] if item["device"]] == [
        "clock_ahead"
    ]

    arguments = ("--device", "probe", "--shift", "-2h", "--reason", "set to local time")
    (preview,) = daemon.ask("curate", *arguments)
    assert (preview["records"], preview["become_valid"], preview["applied"]) == (3, 3, False)
    assert daemon.ask("state", "probe") == [{}]
    assert daemon.ask("curate", *arguments, "--yes") == [preview | {"curation": 1, "applied": True}]
    assert "is in force" in waystation("curate", "-c", daemon.config, *arguments, "-y").stderr
    assert daemon.ask("state", "probe")[0]["n"]["time"] == format_time(now)
    assert "set to local time" in " ".join(daemon.trace(daemon.records()[0]["key"])["decisions"])

    table = "" if where == "gateway" else "[devices.probe]\n"
    assignment = f'assignments = [{{ entity = "rhino-14", from = {format_time(now)} }}]\n'
    daemon.config.write_text(daemon.config.read_text() + table + assignment)
    assert waystation("reload", "-c", daemon.config).returncode == 0
    wait_until(lambda: daemon.devices()["probe"]["entity"] == "rhino-14")
    assert [(i["kind"], i["count"]) for i in daemon.ask("attention")[0] if i["device"]] == [
        ("unattributed", 2)
    ]

    daemon.ask("curate", "--undo", 1)
    assert daemon.records() == [] and daemon.ask("curate", "--history")[0][0]["undone_at"]
    for mistake, fault in [
        (("--undo", 1), "No curation 1"),
        (("--device", "probe", "--shift", "2h", "--reason", "x"), "a sign"),
        (("--device", "prob", "--shift", "+2h", "--reason", "x"), "Did you mean probe?"),
        ((*arguments, "--from", "2026-07-01T06:00"), "with a zone"),
        (("--device", "probe", "--shift", "+2h"), "--reason"),
    ]:
        done = waystation("curate", "-c", daemon.config, *mistake)
        assert done.returncode != 0 and fault in done.stderr


def test_a_curation_at_the_receiver_adds_to_one_that_it_could_already_see(gateway, receiver):
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1})
    curate(gateway, 0, 2 * NOW, -2 * HOUR)
    gateway.deliver(receiver)
    curate(receiver, 0, 2 * NOW, MINUTE, made_at=NOW + 1)
    assert shown(receiver, "time") == [(format_time(NOW + MINUTE),)]


def test_a_better_copy_of_a_curated_record_is_not_lost(gateway):
    gateway.publish({"ts": NOW + 2 * HOUR, "a": 1})
    number = curate(gateway, NOW + HOUR, NOW + DAY, -2 * HOUR)
    gateway.publish({"ts": NOW + 2 * HOUR, "true_ts": NOW - 5000, "a": 1})
    undo(gateway, number)
    assert shown(gateway, "time", "time_source") == [(format_time(NOW - 5000), "true")]


def test_a_curation_spares_a_later_boot_and_later_measured_times(gateway):
    gateway.publish({"ts": 5000, "a": 1})
    curate(gateway, 0, 2 * NOW, DAY * 20_000)
    gateway.publish({"ts": 9000, "a": 2}, {"ts": NOW, "sent_ts": NOW + DAY, "a": 3}, at=NOW + DAY)
    assert [source for (source,) in shown(gateway, "time_source")] == [
        "device",
        "curated",
        "device",
    ]


@pytest.mark.parametrize("where", [0, 1])
def test_binding_keeps_curations_and_drops_conflicts_that_are_none(gateway, receiver, where):
    gateway.restart("[devices.probe]")
    gateway.publish({"ts": NOW, "a": 6})
    bodies = {"ts": NOW, "a": 5}, {"ts": NOW, "a": 6}, {"ts": NOW + 2 * HOUR, "a": 7}
    gateway.take(*(message(body, EUI) for body in bodies))
    gateway.deliver(receiver)
    holder = (gateway, receiver)[where]
    adopted = devices.find_device(holder.store, "0011223344556677").id
    curation = Curation(adopted, NOW + HOUR, NOW + DAY, -3 * HOUR, "why", "", NOW)
    curating.carry_out(holder.store, control.Curate(curation))
    gateway.restart('[devices.probe]\ndev_eui = "0011223344556677"')
    gateway.take()
    gateway.correct()
    gateway.deliver(receiver)
    receiver.correct()
    for each in (holder, receiver):
        found = [(values["a"], flags) for values, flags in shown(each, "values", "flags")]
        assert found == [(7, []), (6, []), (5, ["conflict"])]


def test_the_commands_that_attention_suggests_move_only_what_is_wrong(gateway):
    def live(device, minutes, error, **more):
        at = NOW + minutes * MINUTE
        body = {"ts": at + error, "arrived": at} | dict.fromkeys(more, at + error)
        gateway.take(message(body, device), at=at)

    for minutes in range(0, 240, 30):
        live("slow", minutes, 0)
        live(
            "fast", minutes, 2 * HOUR + 1000 if minutes < 100 else 0 if minutes < 200 else 400 * DAY
        )
    live("slow", 245, -3 * HOUR)
    live("slow", 250, -3 * HOUR, sent_ts=True)
    items = [item for item in attention(gateway.config, gateway.store) if item["device"]]
    gateway.close()
    for item in items:
        assert waystation(*shlex.split(item["command"])[1:], "--yes").returncode == 0
    gateway.restart()
    times_ = [
        (parse_moment(time), values["arrived"]) for time, values in shown(gateway, "time", "values")
    ]
    assert len(items) == 3 and all(time == arrived for time, arrived in times_)
