"""A slice of `make simulate`, and evidence that it can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.soak.gauges import Sample, growth
from tests.simulation.world import simulate
from waystation.intake.actor import Submission
from waystation.intake.batches import Tally
from waystation.intake.inlet import SourceInlet
from waystation.store import database
from waystation.upstreams.forwarder import Forwarder

CUTS = 12


def runs(tmp_path, seeds):
    for seed in seeds:
        (folder := tmp_path / str(seed)).mkdir()
        yield simulate(folder, seed, CUTS)


def test_all_that_is_acknowledged_arrives_once_whatever_goes_wrong(tmp_path):
    outcomes = [*runs(tmp_path, range(6))]
    assert [each.faults for each in outcomes] == [[]] * 6
    counts = sum((each.counts for each in outcomes), Counter())
    assert counts["gateway_power_cuts"] >= 6 * CUTS and counts["acknowledged"] > 1000
    assert all(counts[each] for each in ("receiver_power_cuts", "resent", "migration", "expired"))


def test_a_seed_replays_exactly_in_another_process(tmp_path):
    (outcome,) = runs(tmp_path, [1])
    command = [sys.executable, "-m", "tests.simulation", "--seed=1", "--runs=1", f"--cuts={CUTS}"]
    root, told = Path(__file__).parents[1], os.environ | {"PYTHONHASHSEED": "1"}
    replay = subprocess.run(
        command, cwd=root, env=told, capture_output=True, text=True, timeout=120
    )
    assert f"seed 1 ({outcome.fingerprint[:12]})" in replay.stdout, replay.stderr


def commits_are_not_synced(patch):
    patch.setattr(database, "_WRITER", database._WRITER.replace("FULL", "NORMAL"))


def the_broker_is_acknowledged_early(patch):
    async def submit(self, arrivals, hurry=False, really=SourceInlet.submit):
        receipt = await really(self, arrivals, hurry=hurry)
        if self._source == "sensors":
            receipt = Submission(receipt.batch, hurry)
            receipt.settle(Tally())
        return receipt

    patch.setattr(SourceInlet, "submit", submit)


def progress_moves_before_the_answer(patch):
    async def send(self, link, parcel, promised, really=Forwarder._send):
        await really(self, link, parcel, promised)
        self.account.advance(self.account.progress.covering(parcel.covers))

    patch.setattr(Forwarder, "_send", send)


@pytest.mark.parametrize(
    "mutate",
    [commits_are_not_synced, the_broker_is_acknowledged_early, progress_moves_before_the_answer],
)
def test_it_catches_a_gateway_that_breaks_its_promise(tmp_path, monkeypatch, mutate):
    mutate(monkeypatch)
    faults = (fault for each in runs(tmp_path, range(20)) for fault in each.faults)
    assert any(" lost, such as " in fault and not fault.startswith("radio") for fault in faults)


def test_the_soak_tells_a_slow_leak_from_a_warm_up():
    warming = [Sample(min(50 + second / 10, 70), 30, 5, 2, 3) for second in range(1800)]
    leaking = [each._replace(descriptors=30 + n // 200) for n, each in enumerate(warming)]
    assert growth(warming) == []
    assert growth(leaking) == ["descriptors grew from 33 to 38"]
