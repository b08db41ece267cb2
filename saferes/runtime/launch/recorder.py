"""Running the function of a graph."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from saferes.backends.protocol import GraphCapture, Watched
from saferes.backends.steps import Replay
from saferes.errors import ArgumentError, UnsupportedError
from saferes.lifetime import sites
from saferes.lifetime.release import release
from saferes.runtime.memory.frames import ArenaRecord
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.recording import OwnCapture, Recording

R = TypeVar("R")


def record_work(
    state: SessionState, recording: Recording, fn: Callable[[], R], captures: bool
) -> tuple[R, Replay | None]:
    """Gives the function's result, and the replay if that was captured."""
    capture = state.backend.capture() if captures else None
    if capture is None:
        return _record_alone(state, recording, fn), None
    return _capture(state, recording, fn, capture)


def _capture(
    state: SessionState,
    recording: Recording,
    fn: Callable[[], R],
    capture: GraphCapture,
) -> tuple[R, Replay]:
    try:
        capture.begin()
        recording.capture, recording.is_captured = OwnCapture(capture), True
        recording.peers.update(dict.fromkeys(capture.peers()))
        return _call(state, recording, fn), capture.finish()
    except BaseException:
        capture.abandon()
        raise
    finally:
        recording.capture = None


def _record_alone(state: SessionState, recording: Recording, fn: Callable[[], R]) -> R:
    recording.lookout = lookout = state.backend.lookout()
    try:
        for watched in _shared(state):
            lookout.watch(watched)
        lookout.begin()
        result = _call(state, recording, fn)
        touched = lookout.finish()
    except BaseException as error:
        lookout.abandon(error)
        raise
    finally:
        recording.lookout = None
    if touched is not None:
        raise UnsupportedError(
            f"another library worked on {touched.description()} while s.graph() recorded, and "
            f"every replay would leave that out. {lookout.advice}"
        )
    return result


def _shared(state: SessionState) -> list[Watched]:
    with state.lock:
        files: dict[Region, tuple[str, ...]] = dict.fromkeys(state.wrapped, ())
        for export in state.exports:
            if export.has_consumer():
                files[export.region] = (*files.get(export.region, ()), sites.locate(export.made)[0])
        return [region.watched(files[region], True) for region in files if region.span_bytes]


def _call(state: SessionState, recording: Recording, fn: Callable[[], R]) -> R:
    thread = threading.get_ident()
    try:
        state.recordings[thread] = recording
        result = fn()
    finally:
        state.recordings.pop(thread, None)
        left_open = _end_frames_of(recording)
    if left_open or hasattr(result, "send"):
        getattr(result, "close", bool)()
        raise ArgumentError(
            "the function of a graph must do its work when called, and end its frames; "
            + ("it left a frame open" if left_open else "this is a coroutine or a generator")
        )
    return result


def _end_frames_of(recording: Recording) -> bool:
    left_open = False
    for needed in list(recording.needs):
        while isinstance(needed, ArenaRecord) and (frame := needed.innermost.get(recording)):
            left_open = True
            release(frame)
    return left_open
