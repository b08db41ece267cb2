"""Regions with a block of their own, and the scopes that make them."""

from __future__ import annotations

from saferes.lifetime.record import Account, Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime.memory import guards
from saferes.runtime.memory.allocator import Allocator
from saferes.runtime.memory.region import Region, take_block
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.progress import Progress


class Allocation(Region):
    allocator: Allocator

    def allocate(
        self, allocator: Allocator, owner: Record, name: str | None, stream: Progress | None
    ) -> None:
        state = self.state
        state.tidy()
        owner.require_live()
        self.nbytes, self.allocator = self.span_bytes, allocator
        margin = 0 if allocator.on_host else guards.margin(self)
        if self.nbytes:
            self.block = block = take_block(
                state, allocator, self.nbytes + 2 * margin, False, stream, self.image
            )
            self.usage = block.usage
            self.place(block.memory, block.memory.address + margin)
        try:
            attach(self, owner, name)
            if margin:
                guards.surround(self, False)
        except BaseException as error:
            abandon(self, error)
            self.dispose()
            raise

    def dispose(self) -> None:
        lock = self.state.lock
        lock.enter()
        try:
            block = self.block
            if block is not None:
                try:
                    if self.guarded is not None:
                        guards.poison_freed(self)
                finally:
                    self.block = None
                    self.allocator.give_back(block)
        finally:
            lock.leave()


class ScopeRecord(Account):
    """The record of a scope on a device."""

    state: SessionState
    home: Progress | None  # The stream that its uploads and fills default to.
    keeps_dropped: bool  # Whether its buffers stay when nothing refers to them.

    def new_region(self) -> Region:
        return Allocation.__new__(Allocation)

    def provide(
        self, region: Region, name: str | None, stream: Progress | None, is_named: bool
    ) -> None:
        """Give memory and an owner to what `new_region` made. Waits, if that may make room.

        `stream` is the one that will use it first, if that is known. It `is_named` if the user
        gave it.
        """
        assert isinstance(region, Allocation)
        allocation = region
        allocation.allocate(self.state.device_memory, self, name, stream)


def scope_of(region: Region) -> ScopeRecord:
    """The innermost scope on its device that owns it."""
    account = region.account
    while not isinstance(account, ScopeRecord):
        if account is None:
            raise region.released_error()
        account = account.account
    return account


def new_scope(owner: ScopeRecord, name: str | None) -> ScopeRecord:
    scope = ScopeRecord.__new__(ScopeRecord)
    scope.set_up("scope")
    scope.state = owner.state
    attach(scope, owner, name)
    return scope
