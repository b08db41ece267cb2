"""The record of compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from saferes.backends.protocol import Module
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.native.lock import Lock
from saferes.runtime.memory.region import Globals
from saferes.runtime.memory.state import SessionState

R = TypeVar("R")


class CodeRecord(Record):
    module: Module | None = None

    def __init__(self, state: SessionState) -> None:
        self.state = state
        self.globals = Globals()
        self.globals.set_up(state, "", state.elements.bytes, (0,))
        self._compiling = Lock() if state.backend.compiles_unlocked else state.lock

    def build(self, make: Callable[[], Module], owner: Record, name: str | None) -> None:
        def compile_attached() -> None:
            attach(self, owner, name)
            self.module = self.globals.module = make()

        try:
            self.with_compiler(compile_attached)
        except BaseException as error:
            abandon(self, error)
            raise

    def with_compiler(self, action: Callable[[], R]) -> R:
        """An owner that ends in another thread waits for `action`, and one in this, for its end."""
        compiles, key = self.state.compiles, object()
        self.state.refuse_reentry()
        try:
            compiles[key] = self._compiling
            self._compiling.enter()
            try:
                return action()
            finally:
                self._compiling.leave()
        finally:
            compiles.pop(key, None)

    def settle(self) -> None:
        with self._compiling:
            pass

    def dispose(self) -> None:
        with self.state.lock:
            self.module = None
            self.globals.let_go()
