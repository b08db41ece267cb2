"""Programs and kernels."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from sys import _getframe, getrefcount
from typing import Any, ParamSpec, Self

import pyopencl

from saferes.cl._core import books
from saferes.cl._core.books import count_event
from saferes.cl._core.launchers import BY_VALUE, Launcher, decline, launcher_for
from saferes.cl._core.loan import (
    Loan,
    Queue,
    is_plain_wait_list,
    lend_all,
    record_of,
)
from saferes.cl._core.owned import LAUNCH_LOCK, MemoryRecord
from saferes.cl._core.queues import CommandQueue
from saferes.cl._core.standin import StandIn
from saferes.errors import ReleasedError
from saferes.lifetime.release import release_dropped
from saferes.lifetime.resource import Resource

P = ParamSpec("P")

_Raw: Any = pyopencl.Kernel
_set_arg = _Raw.set_arg
_enqueue: Any = pyopencl.enqueue_nd_range_kernel
_KERNELS_KEPT = 8  # For each name; more than one is for threads.


class Kernel(pyopencl.Kernel, metaclass=StandIn):
    # What the arguments are set to, by position. `set_args` keeps the objects; a call only
    # notes their records, so that a kernel pins nothing after it.
    _arguments: Sequence[object] = ()
    _typed_call: Callable[..., pyopencl.Event] | None = None
    _shared_by: Callable[[], Program | None] | None = None
    _count: int  # How many arguments a call takes.
    _launch: Launcher

    def __init__(self, program: Any, name: str, /) -> None:
        pyopencl.Kernel.__init__(self, program, name)
        _count_kernel(self)

    def __call__(  # type: ignore[override]
        self,
        queue: Queue,
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
        *args: Any,
        wait_for: Any = None,
        **options: Any,
    ) -> pyopencl.Event:
        event = None
        if (
            not options
            and (type(queue) is CommandQueue or "_lane" in getattr(queue, "__dict__", ()))
            and (wait_for is None or is_plain_wait_list(wait_for))
        ):
            launch = self._launch
            event = launch(self, queue, global_size, local_size, args, wait_for)
            if event is None and len(args) == self._count:
                launch = self._launch = launcher_for(args, self._typed_call is not None)
                event = launch(self, queue, global_size, local_size, args, wait_for)
        if event is None:
            if wait_for is not None:
                options["wait_for"] = wait_for
            event = self._call_with_loan(queue, (global_size, local_size), args, options)
        count_event(event, _getframe(1))
        return event

    def _call_with_loan(
        self, queue: Queue, sizes: tuple[Any, Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> pyopencl.Event:
        with Loan(queue) as loan:
            lent = list(map(loan, args))
            options = lend_all(loan, options)
            with LAUNCH_LOCK:
                self._arguments = list(map(_note, args))
                call = self._typed_call or _Raw.__call__
                event: pyopencl.Event = call(self, loan.queue, *sizes, *lent, **options)
        return event

    def set_arg(self, arg_index: int, arg: Any) -> None:
        self._stop_sharing()
        with Loan.for_setting([arg]) as loan:
            lent = loan(arg)
            with LAUNCH_LOCK:
                _set_arg(self, arg_index, lent)
                arguments = list(self._arguments)
                arguments += [None] * (arg_index + 1 - len(arguments))
                arguments[arg_index] = _keep(arg)
                self._arguments = arguments

    def set_args(self, *args: Any) -> None:
        self._stop_sharing()
        with Loan.for_setting(args) as loan:
            lent = list(map(loan, args))
            with LAUNCH_LOCK:
                _Raw.set_args(self, *lent)
                self._arguments = list(map(_keep, args))

    def _set_enqueue_and_set_args(self, call: Callable[..., Any], set_args: object) -> None:
        """pyopencl's `set_arg_types` ends here."""
        self._stop_sharing()
        _Raw._set_enqueue_and_set_args(self, call, set_args)
        # Its parameters are the kernel, the queue, two sizes, the arguments and four options.
        self._typed_call, self._launch, self._count = call, decline, call.__code__.co_argcount - 8

    def _stop_sharing(self) -> None:
        """A kernel with settings of its own must not be handed out again by its program."""
        if self._shared_by is not None:
            program, self._shared_by = self._shared_by(), None
            self.__dict__["_token"].record.cached = books.called_by_cache()
            if program is not None:
                with LAUNCH_LOCK:
                    for kernels in program._kernels.values():
                        kernels[:] = [kernel for kernel in kernels if kernel is not self]

    def clone(self) -> Kernel:
        twin = _adopt_kernel(pyopencl.Kernel.clone(self))
        twin._arguments = self._arguments
        return twin

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Kernel:
        return _adopt_kernel(pyopencl.Kernel.from_int_ptr(int_ptr_value, retain))

    def get_info(self, param_name: Any) -> object:
        info = _Raw.get_info(self, param_name)
        return Program(info._get_prg()) if isinstance(info, pyopencl.Program) else info

    @property
    def program(self) -> Any:  # type: ignore[override]
        return self.get_info(pyopencl.kernel_info.PROGRAM)


def _count_kernel(kernel: Kernel) -> None:
    kernel._count, kernel._launch = kernel.num_args, decline
    record = books.Counted("kernel")
    record.cached = books.called_by_cache()
    books.count(kernel, record)


def _adopt_kernel(made: Any) -> Kernel:
    made.__class__ = Kernel
    _count_kernel(made)
    kernel: Kernel = made
    return kernel


def _keep(value: object) -> object:
    return None if type(value) in BY_VALUE else value


def _note(value: object) -> object:
    value = getattr(value, "base_data", value)
    return weakref.ref(value) if isinstance(value, Resource) else record_of(value)


@functools.wraps(pyopencl.enqueue_nd_range_kernel)
def enqueue_nd_range_kernel(
    queue: Queue, kernel: pyopencl.Kernel, *args: Any, **kwargs: Any
) -> pyopencl.Event:
    release_dropped()
    with Loan(queue) as loan:
        borrowed = {}
        for index, value in enumerate(getattr(kernel, "_arguments", ())):
            if isinstance(value, weakref.ref) and (value := value()) is None:
                raise ReleasedError(
                    f"argument {index + 1} of kernel {kernel.function_name!r} is a buffer that "
                    "nothing refers to any more; use set_args(), which keeps its buffers"
                )
            if isinstance(value, MemoryRecord):
                loan.pin(value)
            elif (lent := loan(value)) is not value and isinstance(value, Resource):
                borrowed[index] = lent
        args, kwargs = tuple(map(loan, args)), lend_all(loan, kwargs)
        with LAUNCH_LOCK:
            for index, lent in borrowed.items():
                _set_arg(kernel, index, lent)
            event: pyopencl.Event = _enqueue(loan.queue, kernel, *args, **kwargs)
    count_event(event, _getframe(1))
    return event


class Program(pyopencl.Program, metaclass=StandIn):
    """As pyopencl's, but `program.name` reuses a kernel that nobody else refers to."""

    _kernels: dict[str, list[Kernel]]

    def __init__(self, arg1: Any, arg2: Any = None, arg3: Any = None) -> None:
        self._kernels = {}
        self._build_duration_info = None
        pyopencl.Program.__init__(self, arg1, arg2, arg3)
        record = books.Counted("program")
        record.cached = books.called_by_cache()
        books.count(self, record)

    def __getattr__(self, attr: str) -> Kernel:
        if attr == "_kernels":
            raise AttributeError(attr)
        with LAUNCH_LOCK:
            kernels = self._kernels.get(attr, ())
            for index in range(len(kernels)):
                if getrefcount(kernels[index]) == 2:  # The list's, and this argument.
                    return kernels[index]
        try:
            kernel = Kernel(self, attr)
        except pyopencl.LogicError as error:
            raise AttributeError(
                f"{attr!r} was not found as a program info attribute or as a kernel name"
            ) from error
        with LAUNCH_LOCK:
            kept = self._kernels.setdefault(attr, [])
            if len(kept) < _KERNELS_KEPT:
                kernel._shared_by = weakref.ref(self)
                kernel.__dict__["_token"].record.cached = True
                kept.append(kernel)
        return kernel

    def build(self, options: Any = None, devices: Any = None, cache_dir: str | None = None) -> Self:
        self._kernels.clear()  # A program that has kernels cannot be built again.
        pyopencl.Program.build(self, options, devices, cache_dir)
        return self

    def compile(self, options: Any = None, devices: Any = None, headers: Any = None) -> Self:
        self._kernels.clear()
        pyopencl.Program.compile(self, options, devices, headers)
        return self

    def all_kernels(self) -> list[Kernel]:
        return list(map(_adopt_kernel, self._get_prg().all_kernels()))

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Program:
        return Program(pyopencl.Program.from_int_ptr(int_ptr_value, retain)._get_prg())


def program_maker(make: Callable[P, Any]) -> Callable[P, Program]:
    @functools.wraps(make)
    def make_program(*args: P.args, **kwargs: P.kwargs) -> Program:
        return Program(make(*args, **kwargs)._get_prg())

    return make_program
