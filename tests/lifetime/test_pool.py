import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from saferes.errors import ArgumentError, ReleasedError


@pytest.fixture
def make_pool(root, freed):
    """Its objects are (serial number, *key)."""
    serial = itertools.count()
    return lambda **limits: root.pool(
        lambda *key: (next(serial), *key), freed.append, kind="decoder", **limits
    )


def lease_once(pool, *key):
    with pool.lease(*key) as value:
        return value


def test_objects_are_reused_by_key(make_pool, freed):
    with make_pool() as pool:
        assert [lease_once(pool, key) for key in "aba"] == [(0, "a"), (1, "b"), (0, "a")]
        with pool.lease("a"):
            assert lease_once(pool, "a") == (2, "a")
        assert freed == []
    assert sorted(freed) == [(0, "a"), (1, "b"), (2, "a")]


def test_the_least_recently_used_goes_beyond_max_idle(make_pool, freed):
    pool = make_pool(max_idle=2)
    for key in "abac":
        lease_once(pool, key)
    assert freed == [(1, "b")]


def test_max_idle_zero_keeps_nothing(make_pool, freed):
    assert [lease_once(make_pool(max_idle=0))] == freed


def test_a_block_that_raises_discards_its_object(make_pool, freed):
    pool = make_pool()
    with pytest.raises(KeyError), pool.lease():
        raise KeyError
    assert (freed, lease_once(pool)) == ([(0,)], (1,))


def test_a_failed_create_leaves_nothing(root, freed):
    pool = root.pool(lambda n: 1 / n, freed.append, kind="decoder", max_live=1)
    with pytest.raises(ZeroDivisionError):
        lease_once(pool, 0)
    assert root.stats().created == root.stats().live == {"pool": 1}
    assert (lease_once(pool, 2), freed) == (0.5, [])


def test_max_live_evicts_an_idle_object_of_another_key(make_pool, freed):
    pool = make_pool(max_live=1)
    lease_once(pool, "a")
    with pool.lease("b"):
        assert freed == [(0, "a")]


def test_a_lease_that_would_wait_for_ever_raises(make_pool):
    pool = make_pool(max_live=1)
    with pool.lease(), pytest.raises(ArgumentError, match="max_live"):
        lease_once(pool)


def test_threads_never_share_an_object_or_exceed_max_live(root):
    live = {}

    def create(key):
        holders = []
        live[id(holders)] = holders
        assert len(live) <= 3
        return holders

    def work(me):
        for turn in range(50):
            with pool.lease(turn % 2) as holders:
                holders.append(me)
                time.sleep(0)
                assert holders == [me]
                holders.clear()

    pool = root.pool(create, lambda holders: live.pop(id(holders)), kind="list", max_live=3)
    with pool, ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert live == {}


def test_the_end_of_a_pool_releases_a_leased_object_once(make_pool, freed):
    pool = make_pool()
    with pool.lease() as value:
        pool.release()
    assert freed == [value]
    with pytest.raises(ReleasedError, match=r"pool \(of decoder\)"):
        lease_once(pool)


def test_a_create_that_ends_the_pool_loses_nothing(root, freed):
    pool = root.pool(lambda: pool.release() or "made", freed.append, kind="decoder")
    with pytest.raises(ReleasedError):
        lease_once(pool)
    assert freed == ["made"]


def test_a_failed_eviction_is_raised_and_the_pool_goes_on(root):
    pool = root.pool(int, lambda n: 1 / n, kind="decoder", max_idle=1)
    lease_once(pool, 0)
    with pytest.raises(ZeroDivisionError):
        lease_once(pool, 1)
    assert (lease_once(pool, 1), root.stats().created["decoder"]) == (1, 2)


@pytest.mark.parametrize("bad", [{"max_idle": -1}, {"max_idle": True}, {"max_live": 0}])
def test_bad_limits_are_refused(make_pool, bad):
    with pytest.raises(ArgumentError, match=next(iter(bad))):
        make_pool(**bad)


def test_an_unhashable_key_is_refused(make_pool):
    with pytest.raises(ArgumentError, match="hashable"):
        lease_once(make_pool(), [1])
