"""Ctrl-C ends a wait at once, and a wait holds no lock."""

import _thread
import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saferes import gpu
from tests.witness import watch
from tests.witness.uses import BUMP, DATA, check

LARGE = 12 << 20  # Elements: more than a staged upload keeps in flight, so that it must wait.


@contextlib.contextmanager
def ctrl_c_soon(wakes=True):
    """The block must end with the interrupt, within 0.2 s of it.

    A signal that comes between two sleeps, or to another thread, `wakes` nobody.
    """
    sent = []

    def press():
        sent.append(time.monotonic())
        if not wakes:
            _thread.interrupt_main()
        elif os.name == "nt":  # There `kill` ends the process, and Ctrl-C comes on another thread.
            signal.raise_signal(signal.SIGINT)
        else:
            os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, press)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            try:
                yield
            finally:
                ended = time.monotonic()
                timer.join()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 <= ended - sent[0] < 0.2


def queue_without_end(s, x):
    while True:
        x.fill(7)


def read_pinned(s, x):
    host = s.pinned(len(x), np.int32)
    x.download(host, wait=False)
    return host.array


def read_timer(s, x):
    with s.timer() as timer:
        pass
    return timer.seconds


WAITS = {
    "synchronize": lambda s, x: s.synchronize(),
    "stream": lambda s, x: s.default_stream.synchronize(),
    "event": lambda s, x: s.event().wait(),
    "small download": lambda s, x: x[:64].download(),
    "large download": lambda s, x: x.download(),
    "large upload": lambda s, x: x.upload(np.full(LARGE, 7, np.int32)),
    "pinned": read_pinned,
    "timer": read_timer,
    "adopted object": lambda s, x: s.adopt(0, id, kind="foreign").release(),
    "bound on queued work": lambda s, x: queue_without_end(s, x[:64]),
}


@pytest.mark.parametrize("wakes", [True, False])
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(s, stall, wait, wakes):
    x = s.full(LARGE, 7, np.int32)
    x.upload(x.download())  # Staging memory is made now, since making it may wait for the device.
    s.pinned(LARGE, np.int32).release()
    with stall(s.default_stream), ctrl_c_soon(wakes):
        WAITS[wait](s, x)
    assert (x.download() == 7).all()


def test_ctrl_c_ends_the_wait_of_a_closing_session_and_the_next_release_resumes(device, stall):
    with watch(device) as seen:
        session = gpu.session(device)
        x = session.upload(DATA)
        with stall(session.default_stream):
            x.fill(1)
            with ctrl_c_soon():
                session.release()
            assert x.released and seen.live_bytes >= DATA.nbytes
        session.release()
    seen.assert_clean()


def test_other_threads_work_during_a_wait(s, stall):
    bump, x, slow = s.kernel(BUMP), s.upload(DATA), s.stream()
    bump(x, 1, threads=len(x))
    check(x, DATA + 1)
    with ThreadPoolExecutor(1) as thread, stall(slow):
        waiting = thread.submit(slow.synchronize)
        time.sleep(0.05)
        bump(x, 1, threads=len(x))
        check(x, DATA + 2)
        assert not waiting.done()
    waiting.result()
