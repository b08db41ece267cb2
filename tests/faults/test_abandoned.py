"""Blocks that never reach their end: cancelled tasks and abandoned generators."""

import asyncio
import gc

import pytest

from tests.witness.uses import BUMP, DATA, check


def test_cancelled_tasks_release_their_own_and_no_more(s, stall):
    bump, arena = s.kernel(BUMP), s.arena()

    async def job(me):
        with s.scope() as scope, arena.frame() as frame:
            x = frame.upload(DATA)
            bump(x, me, threads=len(x))
            await scope.event()
            check(x, DATA + me)
            return me

    async def uncancelled():
        await asyncio.gather(*map(job, range(6)))

    async def main():
        with stall(s.default_stream):
            tasks = [asyncio.create_task(job(me)) for me in range(6)]
            await asyncio.sleep(0.01)
            assert s.stats().live["frame"] == 6
            for task in tasks[::2]:
                task.cancel()
            await asyncio.wait(tasks[::2])
            assert s.stats().live["frame"] == 3
        return await asyncio.gather(*tasks[1::2])

    asyncio.run(uncancelled())
    assert asyncio.run(main()) == [1, 3, 5]
    assert s.stats().live == {"program": 1, "kernel": 1, "arena": 1}


def batches(make_scope):
    with make_scope() as scope:
        while True:
            yield scope.upload(DATA)


@pytest.mark.parametrize("in_a_cycle", [False, True])
@pytest.mark.parametrize("in_a_frame", [False, True])
def test_an_abandoned_generator_ends_its_block(s, in_a_frame, in_a_cycle):
    holder = [batches(s.arena().frame if in_a_frame else s.scope)]
    x = next(holder[0])
    if in_a_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    assert x.released
    assert s.stats().bytes == 0


def test_a_generator_may_outlive_its_owner(s):
    with s.scope() as scope:
        source = batches(scope.arena().frame)
        x = next(source)
    assert x.released
    source.close()
    assert not s.stats().live


def test_an_abandoned_async_generator_ends_its_block(s):
    async def produce():
        with s.scope() as scope:
            while True:
                await scope.event()
                yield scope.upload(DATA)

    async def take_one():
        async for x in produce():
            check(x, DATA)
            return x

    assert asyncio.run(take_one()).released
    assert not s.stats().live
