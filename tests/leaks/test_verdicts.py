"""What `saferes run` calls a leak."""

import pytest

from tests.leaks.reports import marked, opencl

HELPERS = """
import collections, functools, gc, queue as queues, random, time
kept, chance = [], random.Random(0)
def large(): return cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 32 << 20)
def work(times):
    for _ in range(times): make()
"""
LEAKS = {
    "a few large": "for _ in range(5):\n work(50)\n kept.append(large())  # leaks",
    "a few large and nothing else": "for _ in range(12): kept.append(large())  # leaks",
    "an early phase": "for _ in range(300): kept.append(make())  # leaks\nwork(150)",
    "an early phase of work": (
        "for _ in range(100):\n work(5)\n kept.append(make())  # leaks\nwork(2000)"
    ),
    "a late phase": "for i in range(3000):\n x = make()  # leaks\n if i > 2700: kept.append(x)",
    "by epochs": "for _ in range(4):\n kept += [make() for _ in range(20)]  # leaks\n work(300)",
    "one small in each epoch": "for _ in range(12):\n work(300)\n kept.append(make())  # leaks",
    "at random": (
        "for _ in range(2000):\n x = make()  # leaks\n if chance.random() < .03: kept.append(x)"
    ),
    "after a warm-up on its line": (
        "for i in range(3000):\n x = make()  # leaks\n if i < 200 or i % 10 == 0: kept.append(x)"
    ),
    "beside a queue on its line": """
recent = collections.deque(maxlen=50)
for i in range(2000):
    recent.append(make())  # leaks
    if i % 5 == 0: kept.append(recent[-1])
""",
    "beside others of its line that stayed for long": """
passing = []
for i in range(120):
    (passing if i < 24 else kept).append(make())  # leaks
    if i == 60: passing.clear()
    work(5)
""",
    "also in a bounded queue": """
recent = collections.deque(maxlen=999)
def main(own):
    for _ in range(200):
        recent.append(make())  # leaks
        own.append([[recent[-1]]])
main(kept)
""",
    "inside a cached object": """
service = functools.lru_cache(1)(list)
for _ in range(200): service().append(make())  # leaks
""",
    "ever larger": """
def main():
    for i in range(1, 200): log = cl.Buffer(ctx, 1, 1000 * i)  # leaks
main()
""",
    "in a function, beside something that stays": """
def main():
    own = []
    for i in range(200): (own if i else kept).append(make())  # leaks
main()
""",
    "a few huge": "for _ in range(6): kept.append(large())  # leaks",
    "a short early phase": "for _ in range(90): kept.append(make())  # leaks\nwork(300)",
    "through map": "list(map(lambda _: kept.append(make()), range(100)))  # leaks",
    "around a burst of other work": """
for i in range(2000):
    work(20_000 if i == 1000 else 1)
    if i % 20 == 0: kept.append(make())  # leaks
""",
    "beside an attribute called maxsize": """
class Service:
    def __init__(self): self.request_maxsize, self.responses = 1 << 20, []
service = Service()
for _ in range(200): service.responses.append(make())  # leaks
""",
    "beside a maxsize in a class with a library's base": """
import threading
class Service(threading.Thread):
    def __init__(self, maxsize): self.maxsize, self.responses = maxsize, []
service = Service(1 << 20)
for _ in range(200): service.responses.append(make())  # leaks
""",
    "in a function, and in a bounded queue too": """
recent = collections.deque(maxlen=999)
def main():
    own = []
    for _ in range(200):
        own.append(make())  # leaks
        recent.append(own[-1])
main()
""",
    "in a function that calls locals": """
def main():
    own, config = [], locals()
    for _ in range(200): own.append(make())  # leaks
    assert list(config) == ["own"]
main()
""",
    "a little for each of many callers": "\n".join(
        ["def remember(): kept.append(make())  # leaks", "for _ in range(5):"]
        + [" remember()"] * 20
    ),
    "a little for each of two callers": """
def remember(): kept.append(make())  # leaks
for _ in range(15):
    remember()
    remember()
""",
    "until an exit handler clears it": """
import atexit; atexit.register(kept.clear)
for _ in range(200): kept.append(make())  # leaks
""",
    "in cycles that nothing collects": """
gc.disable()
for _ in range(200):
    cycle = [make()]  # leaks
    cycle.append(cycle)
""",
}
CLEAN = {
    "set-up": "weights = [large() for _ in range(24)]\nwork(100)",
    "two short lists": "inputs = [make() for _ in range(10)]\nout = [make() for _ in range(10)]",
    "a data set": "batches = [make() for _ in range(500)]\nwork(5000)",
    "set-up, then work that makes nothing": """
began = time.monotonic()
weights = [make() for _ in range(24)]
until = time.process_time() + 1.5 + 25 * (time.monotonic() - began)  # A busy machine slows set-up.
while time.process_time() < until: pass
""",
    "a warm-up": "for i in range(1000):\n x = make()\n if i < 400: kept.append(x)",
    "a cache of cyclic keys": """
cache = {}
for i in range(700):
    work(1)
    if i % 200 not in cache: cache[i % 200] = make()
""",
    "a cache of random keys": """
cache = {}
for _ in range(1000):
    work(2)
    if (key := chance.randrange(300)) not in cache: cache[key] = make()
""",
    "a cache that evicts at random": (
        "cache = {}\nfor _ in range(1500): cache[chance.randrange(200)] = make()"
    ),
    "a full cache that seldom replaces an entry": """
for i in range(300):
    work(1)
    if i < 100: kept.append(make())
    elif chance.random() < .05: kept[chance.randrange(100)] = make()
""",
    "an lru_cache that has just filled": (
        "get = functools.lru_cache(128)(lambda _: make())\nfor i in range(140): get(i)"
    ),
    "a queue that is filling": "line = queues.Queue(999)\nfor _ in range(300): line.put(make())",
    "a subclass of a queue": """
line = type("Frames", (queues.Queue,), {})(999)
for _ in range(300): line.put(make())
""",
    "a deque of a function": """
def main():
    recent = collections.deque(maxlen=999)
    for _ in range(300): recent.append(make())
main()
""",
    "a cache that just evicts": "for _ in range(260):\n kept.append(make())\n del kept[:-200]",
    "recent results": "for _ in range(700):\n kept.append(make())\n del kept[:-200]",
    "batches": "for i in range(499):\n if i % 100 == 0: kept.clear()\n kept.append(make())",
    "a pool": """
import pyopencl.tools as tools
pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
for i in range(1, 500): pool(chance.randrange(1, 1 << 16))
""",
    "cleared": "frames = [make() for _ in range(100)]\nframes.clear()",
    "cleared by its function": """
def main():
    frames = []
    for _ in range(100): frames.append(make())
    frames.clear()
main()
""",
    "freed by a return, before other work": """
def load():
    frames = []
    for _ in range(300): frames.append(make())
load()
work(100)
""",
    "cycles that the collector will find": """
gc.set_threshold(10**9)
for _ in range(200):
    cycle = [make()]
    cycle.append(cycle)
""",
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak(folder, name):
    report = folder.report(opencl(HELPERS + LEAKS[name]), "--fail-on-leak", status=1)
    assert marked(report)
    assert "Note:" not in report["stderr"]


@pytest.mark.parametrize("name", CLEAN)
def test_no_leak(folder, name):
    report = folder.report(opencl(HELPERS + CLEAN[name]), "--fail-on-leak")
    assert "No leak found in what was watched" in report["stderr"]


def test_what_passes_for_set_up_is_still_shown_with_its_holder(folder):
    report = folder.report(opencl(HELPERS + CLEAN["set-up"]))
    assert "Kept, and not counted as a leak: 24 buffers, 768.0 MiB" in report["stderr"]
    assert "held by  weights[…]   (a list of 24)" in report["stderr"]
    assert "; 768.0 MiB is kept." in report["stderr"]


@pytest.mark.parametrize(("rounds", "is_leak"), [(1, False), (5, True)])
def test_one_call_of_a_library_builds_something_and_many_leak(folder, rounds, is_leak):
    library = "def load(make): return [make(64 + n % 7) for n in range(100)]"
    folder.write("site-packages/models.py", library)
    call = "kept = [kept, models.load(functools.partial(cl.Buffer, ctx, 1))]"
    loop = call if rounds == 1 else f"for _ in range({rounds}): {call}"
    source = f"import sys; sys.path.append('site-packages'); import models\n{loop}"
    assert folder.report(opencl(HELPERS + source))["leaked"] == is_leak


def test_one_call_may_build_something_by_many_routes(folder):
    layer = "".join(f"\n        kept.append(make(64 + {n}))" for n in range(12))
    library = f"def load(make):\n    kept = []\n    for _ in range(24):{layer}\n    return kept"
    folder.write("site-packages/models.py", library)
    source = """
import sys; sys.path.append("site-packages"); import models
model = models.load(functools.partial(cl.Buffer, ctx, 1))
"""
    folder.report(opencl(HELPERS + source), "--fail-on-leak")


def test_a_librarys_cache_that_is_a_dataclass_is_bounded(folder):
    library = """
        import dataclasses
        @dataclasses.dataclass
        class Cache:
            maxsize: int
            entries: list
    """
    folder.write("site-packages/caches.py", library)
    source = """
import sys; sys.path.append("site-packages"); import caches
cache = caches.Cache(999, [])
for _ in range(200): cache.entries.append(make())
"""
    assert "at most 999" in folder.report(opencl(source), "--fail-on-leak")["stderr"]


def test_a_librarys_own_loop_may_leak_by_several_routes(folder):
    step = "\n        kept.append(make())" * 4
    library = f"def fit(make):\n    kept = []\n    for _ in range(250):{step}\n    return kept"
    folder.write("site-packages/models.py", library)
    source = """
import sys; sys.path.append("site-packages"); import models
history = models.fit(functools.partial(cl.Buffer, ctx, 1, 64))  # leaks
"""
    (line,) = marked(folder.report(opencl(HELPERS + source)))
    assert line["objects"] == 1000


def test_one_kept_output_among_a_librarys_temporaries(folder):
    library = """
        def forward(make):
            activations = [make() for _ in range(300)]
            return make()
    """
    folder.write("site-packages/models.py", library)
    source = """
import sys; sys.path.append("site-packages"); import models
allocate = functools.partial(cl.Buffer, ctx, 1, 64)
for _ in range(20): kept.append(models.forward(allocate))  # leaks
"""
    (line,) = marked(folder.report(opencl(HELPERS + source)))
    assert (line["objects"], line["made_in"][1]) == (20, 3)


def test_memory_taken_at_the_start_is_no_note_beside_a_leak(folder):
    source = """
        import time
        modules, kept = [], []
        for _ in range(170):
            modules.append(np.ones(1 << 19, "u1")); time.sleep(0.02)
        for _ in range(100): kept.append(make())
    """
    report = folder.report(opencl(source))
    assert (report["leaked"], report["outside"]) == (True, [])


def test_the_watchers_own_memory_is_flat(folder):
    source = """
        import sys
        for rounds in (20_000, 200_000):
            for index in range(rounds):
                exec(compile("make()", f"<generated {index}>", "exec")) if index % 4 else make()
            print(sys.getallocatedblocks())
    """
    short, long = map(int, folder.report(opencl(source))["stdout"].split())
    assert long - short < 100_000  # Its tables fill and are emptied. Keeping all takes 1,500,000.
