"""Growth below the ledger."""

import functools
import itertools
import mmap
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.cuda import usage
from tests.leaks.things import Thing
from tests.support.devices import checked
from tests.support.trees import replace_tree

MIB = 1 << 20


def warnings_from(step, rounds=600, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for index in gpu.watch(range(rounds), **options):
            step(index)
    return [str(warning.message) for warning in caught]


def resident(nbytes):
    """Fresh pages. The heap could hand back some that earlier tests left resident."""
    pages = mmap.mmap(-1, nbytes)
    pages.write(bytes(nbytes))
    return pages


class Card:
    """A device whose memory the test moves."""

    ours = others = 0
    nvml_lists_us = True


@pytest.fixture
def card(root, monkeypatch):
    card = Card()
    replace_tree(root, free_device_bytes=lambda: ("card", 2**40 - card.ours - card.others))
    monkeypatch.setattr(usage, "own_bytes", lambda: card.ours if card.nvml_lists_us else None)
    return card


def test_host_memory_that_grows_warns_once_with_the_rate():
    kept = []
    (message,) = warnings_from(lambda _: kept.append(resident(64 << 10)), 1200)
    assert message.startswith("this process's host memory grows by 64.")
    assert "KiB per round" in message
    assert "outside saferes" in message


def test_host_memory_that_fills_or_comes_and_goes_stays_quiet():
    cache, batch = [], []

    def step(index):
        if index < 200:
            cache.append(resident(128 << 10))
        if index % 100 == 0:
            batch.clear()
        batch.append(resident(128 << 10))

    assert warnings_from(step, 1500) == []


def test_our_device_memory_warns_whatever_others_do(card):
    chance = random.Random(0)

    def step(index):
        card.ours, card.others = index * MIB, chance.randrange(2**36)

    (message,) = warnings_from(step)
    assert message.startswith("this process's device memory grows by 1.0 MiB per round")
    assert "Another process" not in message


def test_memory_that_starts_to_grow_after_a_flat_stretch_warns(card):
    (message,) = warnings_from(lambda i: setattr(card, "ours", max(0, i - 300) * MIB), 1500)
    assert message.startswith("this process's device memory grows by")


def test_nvml_is_not_asked_while_the_free_memory_stands_still(card, monkeypatch):
    asked = []
    monkeypatch.setattr(usage, "own_bytes", lambda: asked.append(card.ours))
    warnings_from(lambda index: setattr(card, "ours", MIB * (index > 700)), 1000)
    assert asked == [MIB]


def test_loading_nvml_does_not_hide_a_leak_on_the_host(card, monkeypatch):
    kept, nvml = [], functools.cache(lambda: resident(32 * MIB))
    monkeypatch.setattr(usage, "own_bytes", lambda: nvml() and card.ours)

    def step(index):
        card.others = MIB * (index > 13)
        kept.append(resident(MIB))

    (message,) = warnings_from(step, 60)
    assert message.startswith("this process's host memory grows by 1.0 MiB")


def test_another_processs_growth_stays_quiet(card):
    assert warnings_from(lambda index: setattr(card, "others", index * MIB)) == []


def test_without_nvml_the_warning_admits_that_it_may_be_another_process(card):
    card.nvml_lists_us = False
    (message,) = warnings_from(lambda index: setattr(card, "others", index * MIB))
    assert message.startswith("the memory in use on card grows by 1.0 MiB per round")
    assert "Another process" in message


@pytest.mark.parametrize("seed", range(5))
def test_without_nvml_a_busy_neighbour_stays_quiet(card, seed):
    card.nvml_lists_us, chance = False, random.Random(seed)
    assert warnings_from(lambda _: setattr(card, "others", chance.randrange(2**36)), 50_000) == []


@pytest.mark.parametrize("spare", range(3), ids=["pending", "cached", "exported"])
def test_memory_that_saferes_holds_spare_is_not_outside(root, card, spare):
    holder = Thing(root, kind="")
    holder._record.spare_bytes = lambda: tuple(card.ours * (i == spare) for i in range(3))
    assert warnings_from(lambda index: setattr(card, "ours", index * MIB)) == []


@pytest.mark.parametrize("nbytes", [0, MIB])
def test_a_leak_that_the_ledger_names_is_not_also_blamed_on_the_driver(root, card, nbytes):
    def step(index):
        card.ours = index * MIB
        root.adopt(index, id, kind="decoder", nbytes=nbytes)

    (message,) = warnings_from(step, on_leak="warn")
    assert "Grew: 486 decoders" in message


def test_a_device_that_has_failed_does_not_stop_the_loop(root):
    def fail():
        raise gpu.DeviceError("illegal address")

    replace_tree(root, free_device_bytes=fail)
    holder = Thing(root, kind="")
    holder._record.spare_bytes = fail
    assert warnings_from(lambda _: None) == []


def test_asking_for_device_memory_does_not_load_the_driver(folder):
    program = """
        from saferes.backends.cuda import usage
        print(usage.free_bytes(), usage.own_bytes(), "libcuda" in open("/proc/self/maps").read())
    """
    assert folder.python(folder.write("ask.py", program)).stdout == "None None False\n"


def test_raw_cuda_allocations_warn_with_their_rate(cuda_s):
    from cuda.bindings import driver

    blocks = []
    with cuda_s.activate():
        try:
            found = warnings_from(lambda _: blocks.append(checked(driver.cuMemAlloc(4 * MIB))), 100)
        finally:
            for block in blocks:
                checked(driver.cuMemFree(block))
        assert usage.free_bytes()[1] == pytest.approx(checked(driver.cuMemGetInfo())[0], rel=0.1)
    assert any(
        "host" not in message and "grows by 4.0 MiB per round" in message for message in found
    )


def test_buffers_that_come_and_go_on_cuda_stay_quiet(cuda_s):
    sizes = itertools.cycle([1, 64, 3, 200])
    assert warnings_from(lambda _: cuda_s.zeros(next(sizes) * MIB, np.uint8)) == []


_NEIGHBOUR = """
import sys
from cuda.bindings import runtime
for _ in sys.stdin:
    print(int(runtime.cudaMalloc(4 << 20)[0]), flush=True)
"""


def test_a_real_neighbour_is_never_blamed_on_this_process(cuda_s):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR], **pipes) as neighbour:

        def step(_):
            print(file=neighbour.stdin, flush=True)
            assert neighbour.stdout.readline() == "0\n"

        found = warnings_from(step, 100)
    if usage.own_bytes() is None:
        assert ["Another process" in message for message in found] == [True]
    else:
        assert found == []
