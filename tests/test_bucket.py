"""The token bucket that bounds noise, key searches and overrunning codecs."""

from waystation.transports.bucket import Bucket


def test_it_gives_its_size_at_once_and_then_one_in_each_spacing():
    bucket, now = Bucket(10, 0.1), 12345.678
    assert sum(bucket.spend(now) for _ in range(20)) == 10
    assert bucket.ready_at() == now + 0.1
    assert [bucket.spend(now + 0.15) for _ in range(2)] == [True, False]
    assert sum(bucket.spend(now + 1000) for _ in range(20)) == 10


def test_a_refusal_costs_nothing():
    bucket = Bucket(10, 1)
    assert [bucket.spend(0, tokens) for tokens in (11, 6, 6, 4)] == [False, True, False, True]


def test_debt_is_capped():
    bucket = Bucket(2, 20)
    bucket.charge(100, 1000)
    assert bucket.ready_at(0) == 140


def test_with_no_spacing_it_is_never_empty():
    bucket = Bucket(2, 0)
    assert all(bucket.spend(5) for _ in range(10))
