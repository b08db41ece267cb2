"""What a finding says holds the memory."""

import functools
import gc
import re
import sys
import textwrap
import types
import weakref

import pytest

from saferes import gpu
from saferes.leaks.holders import custody
from saferes.leaks.observers.pytorch import PyTorchObserver
from tests.leaks.things import Thing

# Each calls `make()` nine times, and keeps the results.
HOLDERS = {
    "kept = nine()": "job.kept[…]   (a list of 9)",
    "config = {'gpu': dict(enumerate(nine()))}": "job.config['gpu'][…]   (a dict of 9)",
    "rows = [{'n': 1, 'loss': x} for x in nine()]": "job.rows[…]['loss']   (a list of 9)",
    "pairs = {(1, x) for x in nine()}": "job.pairs[…][1]   (a set of 9)",
    "class Registry: seen = nine()": "job.Registry.seen[…]   (a list of 9)",
    "class A: pass\na = A(); a.b = A(); a.b.results = nine()": "job.a.b.results[…]   (a list of 9)",
    "class A: __slots__ = ['s']\na = A(); a.s = nine()": "job.a.s[…]   (a list of 9)",
    "def f(seen=nine()): pass": "job.f.__defaults__[0][…]   (a list of 9)",
    "def outer(x): return lambda: x\nhooks = list(map(outer, nine()))": (
        "job.hooks[…] → <lambda>(): x   (a list of 9)"
    ),
    "import functools\nplan = functools.cache(lambda n: make())\nfor n in range(9): plan(n)": (
        "job.plan[…]   (a functools cache of 9)"
    ),
    "import functools\nplan = functools.lru_cache(50)(lambda n: make())\n"
    "for n in range(9): plan(n)": "job.plan[…]   (a functools cache of 9, at most 50)",
    "import functools\ncalls = [functools.partial(print, x) for x in nine()]": (
        "job.calls[…].args[0]   (a list of 9)"
    ),
    "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor(1) as pool:\n"
    " futures = [pool.submit(make) for _ in range(9)]": "job.futures[…]._result   (a list of 9)",
    """
errors = []
def handle():
    frame = make()
    raise KeyError
for _ in range(9):
    try: handle()
    except KeyError as error: errors.append(error)
""": "job.errors[…].__traceback__ → handle(): frame   (a list of 9)",
    "def g(seen):\n yield\nstream = g(nine())": "job.stream → g(): seen[…]   (a list of 9)",
    "import numpy\nfields = numpy.empty(9, object); fields[:] = nine()": "job.fields[…]",
    """
class State:
    def __init__(self, before): self.data, self.before = make(), before
state = None
for _ in range(9): state = State(state)
""": "job.state.before.before….data",
    "import gc; gc.disable()\ncycle = nine(); cycle.append(cycle); del cycle": (
        "only a garbage cycle   (break the cycle, or call gc.collect())"
    ),
}


@pytest.fixture
def job(root, monkeypatch, tmp_path):
    """Runs source in a module of the user's, and gives the holder of what it made."""
    module = types.ModuleType("job")
    module.__file__ = str(tmp_path / "job.py")
    monkeypatch.setitem(sys.modules, "job", module)
    make = functools.partial(Thing, root)

    def run(source):
        vars(module).update(make=make, nine=lambda: [make() for _ in range(9)])
        exec(compile(textwrap.dedent(source), module.__file__, "exec"), vars(module))
        (found,) = custody.explain([root._record.members()])
        return f"{found.held_by.path}   ({found.held_by.detail})".removesuffix("   ()")

    yield run
    gc.enable()
    vars(module).get("stop", int)()


@pytest.mark.parametrize(("source", "holder"), HOLDERS.items(), ids=HOLDERS.values())
def test_the_path(job, source, holder):
    assert job(source) == holder


def test_a_live_thread(job):
    holder = job("""
        import threading
        ready, done = threading.Event(), threading.Event()
        def serve():
            answers = nine()
            ready.set(), done.wait()
        thread = threading.Thread(target=serve, name="server")
        thread.start(), ready.wait()
        def stop(): done.set(), thread.join()
    """)
    assert holder == "answers[…]   (a list of 9, local to serve() in the thread server)"


def test_a_variable_that_a_closure_shares(root):
    shared = [Thing(root), Thing(root)]
    (found,) = custody.search([(lambda: [thing._record for thing in shared])()])
    assert (found.held_by.path, found.function.co_name) == (
        "shared[…]",
        "test_a_variable_that_a_closure_shares",
    )


def test_native_code(job):
    source = """
        import ctypes
        for thing in nine():
            thing._record.self_releasing = True
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
        del thing
    """
    assert job(source) == "native code   (no Python object leads to it)"


def test_none_of_the_programs_code_runs(job):
    holder = job("""
        calls = []
        def spy(name): return lambda *_: calls.append(name) or 1 / 0
        NAMES = "repr str eq len iter getitem bool getattr getattribute dir".split()
        SPIES = {f"__{name}__": spy(name) for name in NAMES} | {"__hash__": spy("hash")}
        SPIES |= {name: property(spy(name)) for name in ("__class__", "maxlen", "maxsize")}
        Meta = type("Meta", (type,), SPIES | {"__instancecheck__": spy("isinstance")})
        import collections
        Box = Meta("Box", (), SPIES | {"items": property(spy("items"))})
        Shelf, Line = Meta("Shelf", (dict,), SPIES), Meta("Line", (collections.deque,), SPIES)
        Key = Meta("Key", (), SPIES | {"__hash__": lambda _: 1})
        box = Box()
        box.shelf = Shelf({Key(): Line(nine())})
        def stop(): assert not calls; globals().clear()
    """)
    assert holder == "job.box.shelf[…][…]   (a Line of 9)"


def test_the_search_ends_on_time(job, root):
    kept = [Thing(root)]
    (found,) = custody.search([[kept[0]._record]], seconds=0)
    assert (found.held_by, found.is_unsure) == (None, True)


def test_the_search_keeps_nothing_alive(root):
    gc.disable()
    try:
        things, bystander = [Thing(root)], Thing(root)
        references = [weakref.ref(things[0]), weakref.ref(bystander)]
        assert custody.search([[things[0]._record]])[0].held_by.path == "things[…]"
        del things, bystander
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_handle_that_the_program_has_lost(root):
    with pytest.raises(gpu.LeakError, match="held by  nothing in Python"), gpu.no_leaks():
        root.adopt(1, id, kind="decoder")


AUTOGRAD = {
    "total = 0\nfor _ in range(9): total = total + (w * seen(torch.ones(4))).sum()": (
        r"total\.grad_fn   \(an autograd graph\)"
    ),
    "losses = [(w * seen(torch.ones(4))).sum() for _ in range(9)]": (
        r"losses\[…\]\.grad_fn   \(a list of 9\)"
    ),
    "rows = [seen(torch.ones(4, 4))[0].detach() for _ in range(9)]": r"rows\[…\]   \(a list of 9\)",
    """
class Keep(torch.autograd.Function):
    forward = staticmethod(lambda ctx, w, x: ctx.save_for_backward(x) or w * x)
with torch.autograd.graph.saved_tensors_hooks(lambda x: [x], lambda _: 1 / 0):
    outputs = [Keep.apply(w, seen(torch.ones(4))) for _ in range(9)]
""": r"outputs\[…\]\.grad_fn   \(a list of 9\)",
    "w.sum().backward(); seen(w.grad)": r"w\.grad",
    "p = torch.nn.Parameter(w); p.sum().backward(); seen(p.requires_grad_(False).grad)": r"p\.grad",
}


@pytest.mark.parametrize(("source", "holder"), AUTOGRAD.items(), ids=range(len(AUTOGRAD)))
def test_tensors_and_their_graphs(job, monkeypatch, source, holder):
    """On the processor. test_libraries.py has the same with the CUDA allocator's own records."""
    import torch

    observer = PyTorchObserver()
    observer._torch = torch
    monkeypatch.setattr("saferes.leaks.observing._installed", [observer])

    def seen(tensor):
        thing = sys.modules["job"].make()
        observer.records[tensor.data_ptr()] = thing._record
        thing._record.watch = None  # The record stays, and only the tensor leads to it.
        return tensor

    vars(sys.modules["job"]).update(torch=torch, seen=seen, w=torch.ones(4, requires_grad=True))
    assert re.fullmatch(rf"job\.{holder}", job(source))


SEARCHER = """
import queue, sys, threading, time, torch
from saferes import gpu
from saferes.leaks import observing
from saferes.leaks.holders import custody
from saferes.lifetime.record import Record
gpu.observe()
(observer,) = [each for each in observing._installed if each.title == "PyTorch"]
weights = [torch.ones(64, requires_grad=True) for _ in range(30)]
w = weights[0]
"""
GRAPH_CHANGES = {
    "backward": "y = w\nfor _ in range(300): y = (y * 2).sin()\ny.sum().backward()",
    "zero_grad": "for p in weights: p.grad = torch.ones(64)\nfor p in weights: p.grad = None",
    "in place": "y = w * 2\nfor _ in range(20): y.mul_(2); v = y[:9]; y.add_(1); v.sin()",
}


@pytest.mark.parametrize("threads", ["train, search", "search, train"])
@pytest.mark.parametrize("change", GRAPH_CHANGES)
def test_a_search_does_not_read_a_graph_that_another_thread_is_changing(folder, change, threads):
    """Reading it would crash the process."""
    source = f"""
        sys.setswitchinterval(1e-5)
        done, searches = False, 0
        step = compile({GRAPH_CHANGES[change]!r}, __file__, "exec")
        def train():
            while not done: exec(step, globals())
        def search():
            global done, searches
            until = time.monotonic() + 4
            while time.monotonic() < until:  # Each looks at everything, as nothing holds this.
                searches += not custody.search([[Record()]], into_libraries=False)[0].held_by
            done = True
        main, other = {threads}
        thread = threading.Thread(target=other)
        thread.start(), main(), thread.join()
        print(searches > 3)
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert (result.returncode, result.stdout) == (0, "True\n")


@pytest.mark.parametrize(
    ("other_thread", "expected"),
    [
        ("queue.Queue().get()", "total.grad_fn False"),
        ("time.sleep(999)", "total.grad_fn False"),
        ("(w * 2).sum().backward()", "total.grad_fn False"),
        ("time.sleep(0.03); time.sleep(0.04)", "total.grad_fn False"),
        ("large.mul_(1)", "None True"),
    ],
)
def test_graphs_are_read_beside_a_busy_main_thread_unless_another_works(
    folder, other_thread, expected
):
    source = f"""
        x, large = torch.ones(64), torch.ones(1 << 20)
        observer.records[x.data_ptr()] = Record()
        total = (w * x).sum()
        del x
        def other():
            while True: {other_thread}
        def search():
            (found,) = custody.search([[*observer.records.values()]], into_libraries=False)
            print(found.held_by and found.held_by.path, found.is_unsure, flush=True)
        threading.Thread(target=other, daemon=True).start()
        thread = threading.Thread(target=search)
        thread.start()
        while thread.is_alive(): (w * 2).sin()
        __import__("os")._exit(0)  # PyTorch aborts if Python ends under a thread that uses it.
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout == expected + "\n"


def test_a_thread_that_waits_for_a_processor_is_not_asleep(folder):
    source = """
        import os
        large, core = torch.ones(1 << 24), {min(os.sched_getaffinity(0))}
        def starved():
            os.sched_setaffinity(0, core), os.nice(19), torch.set_num_threads(1)
            while True: large.sin_()
        if not (rival := os.fork()):
            os.sched_setaffinity(0, core)
            until = time.monotonic() + 60
            while time.monotonic() < until: pass
            os._exit(0)
        threading.Thread(target=starved, daemon=True).start()
        time.sleep(2)
        for _ in range(4):
            with observer.holding_still(): print(observer._graphs_are_still(), flush=True)
        os.kill(rival, 9), os._exit(0)
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout.split() == ["False"] * 4


@pytest.mark.parametrize(
    "change", ["large.sin_()", "large *= 1", "large[:] = ones", "(large\\n  .add_(\\n  1))"]
)
def test_a_thread_that_waits_for_its_workers_in_an_in_place_call_is_not_asleep(folder, change):
    source = f"""
        import os
        large, ones = torch.ones(1 << 26), torch.ones(1 << 26)
        step = compile("{change}", __file__, "exec")
        def other():
            torch.set_num_threads(256)
            while True: exec(step, globals())
        threading.Thread(target=other, daemon=True).start()
        time.sleep(1)
        for _ in range(6):
            with observer.holding_still(): print(observer._graphs_are_still(), flush=True)
        os._exit(0)
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout.split() == ["False"] * 6


def test_idle_threads_are_asleep_beside_a_busy_thread_of_a_c_library(folder):
    source = """
        import _thread, concurrent.futures, ctypes, os
        _thread.start_new_thread(lambda: time.sleep(999), ())  # Unknown to `threading`.
        pool = concurrent.futures.ThreadPoolExecutor(4)
        list(pool.map(time.sleep, [0.05] * 4))
        libc, never_free = ctypes.CDLL(None), ctypes.c_int()
        libc.pthread_spin_init(lock := ctypes.byref(never_free), 0), libc.pthread_spin_lock(lock)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pthread_spin_lock, lock)
        with observer.holding_still(): print(observer._graphs_are_still(), flush=True)
        os._exit(0)
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout == "True\n"


def test_a_search_at_the_start_of_backward_does_not_wait_for_it(folder):
    source = """
        from saferes.lifetime import sites
        sites.callers = lambda: print(observer._backward_is_running()) or ()
        w.sum().backward()
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout == "False\n"


def test_listing_the_threads_starts_no_collection(folder):
    """Freeing a `threading.local` in there deadlocks Python 3.11."""
    source = """
        import gc, threading
        from saferes.leaks.holders.threads import top_frames
        def litter():
            cycle = [threading.local()]
            cycle.append(cycle)
        def deeper(): return top_frames()
        for threshold in range(1, 30):
            gc.collect(0), gc.set_threshold(threshold)
            litter(), deeper()
        print(gc.isenabled(), gc.disable(), len(top_frames()), gc.isenabled())
    """
    assert folder.python(folder.write("p.py", source)).stdout == "True None 1 False\n"


def test_listing_the_threads_keeps_another_threads_change_to_the_collector(folder):
    """The tracer stands for a thread that turns it on at one of the lines."""
    source = """
        import gc, itertools, sys
        from saferes.leaks.holders.threads import top_frames
        def trace(frame, event, _):
            if next(events) == moment: gc.enable()
            return trace
        for moment in itertools.count():
            events = itertools.count()
            gc.disable(), sys.settrace(trace), top_frames(), sys.settrace(None)
            if next(events) <= moment: break
            print(gc.isenabled())
    """
    assert set(folder.python(folder.write("p.py", source)).stdout.split()) == {"True"}


def test_an_interrupt_reaches_a_main_thread_that_a_search_has_paused(folder):
    source = """
        import signal
        started = False
        def search():
            while not started: time.sleep(0.001)
            with observer.holding_still():
                main = threading.main_thread().ident
                while sys._current_frames()[main].f_code.co_name == "<module>": time.sleep(0.001)
                signal.raise_signal(signal.SIGINT)
        try:
            threading.Thread(target=search).start()
            started, until = True, time.monotonic() + 20
            while time.monotonic() < until: pass
        except KeyboardInterrupt:
            print("interrupted")
    """
    result = folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source)))
    assert result.stdout == "interrupted\n"


def test_graphs_are_read_after_a_backward_that_failed_in_another_thread(folder):
    source = """
        import contextlib
        def fail():
            with contextlib.suppress(RuntimeError): torch.ones(1).backward()
        thread = threading.Thread(target=fail)
        thread.start(), thread.join()
        with observer.holding_still(): print(observer._graphs_are_still())
    """
    assert (
        folder.python(folder.write("p.py", SEARCHER + textwrap.dedent(source))).stdout == "True\n"
    )
