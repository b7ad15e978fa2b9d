"""A slice of `make kills`."""

import pytest

from tests.simulation.kills import kill_under_load


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_every_accepted_reading_reaches_the_receiver_exactly_once(site, broker, protocol):
    ledger, faults = kill_under_load(site, broker, kills=5, receiver_every=1, protocol=protocol)
    assert ledger.acknowledged > 4000
    assert faults == []
