import pytest

from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime.current import current_account
from saferes.lifetime.owner import owner


def test_a_move_out_outlives_the_scope_and_takes_its_bytes(root, adopt, freed):
    with root.scope() as outer:
        with outer.scope() as inner:
            handle = adopt(inner, "moved", nbytes=100)
            assert handle.move_to(outer) is handle
            assert (inner.stats().bytes, outer.stats().bytes) == (0, 100)
        assert handle.value == "moved"
    assert freed == ["moved"]
    assert root.stats().peak_bytes == 100


def test_a_move_in_ends_with_the_inner_scope(root, adopt, freed):
    handle = adopt(root, "moved")
    with root.scope() as inner:
        handle.move_to(inner).move_to(inner)
    assert freed == ["moved"]


def test_a_scope_moves_with_all_it_owns(root, adopt, freed):
    target = root.scope()
    with root.scope() as source:
        moved = source.scope()
        adopt(moved, "inside", nbytes=7)
        moved.move_to(target)
    assert (freed, target.stats().bytes) == ([], 7)
    target.release()
    assert (freed, root.stats().bytes) == (["inside"], 0)


def test_a_moved_pool_releases_in_its_new_scope(root):
    target, seen = root.scope(), []
    with root.scope() as source:
        pool = source.pool(list, lambda _: seen.append(current_account()), kind="thing")
        with pool.lease():
            pool.move_to(target)
    assert seen == []
    pool.release()
    assert seen == [target._record]


def test_impossible_moves_change_nothing(root, adopt):
    outer = root.scope()
    inner, ended = outer.scope(), root.scope()
    handle, gone = adopt(outer, 1), adopt(outer, 2)
    ended.release()
    gone.release()
    before = outer.stats()
    with owner() as stranger:
        for resource, target, error, message in [
            (handle, stranger, ArgumentError, "another session or owner"),
            (handle, "root", ArgumentError, "needs a scope, not str"),
            (handle, handle, ArgumentError, "needs a scope, not Handle"),
            (outer, inner, ArgumentError, "into itself"),
            (outer, outer, ArgumentError, "into itself"),
            (stranger, root, ArgumentError, "is a root"),
            (handle, ended, ReleasedError, "scope was already released"),
            (gone, root, ReleasedError, "thing was already released"),
        ]:
            with pytest.raises(error, match=message):
                resource.move_to(target)
    assert outer.stats() == before
