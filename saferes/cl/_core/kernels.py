"""Programs and kernels."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from sys import _getframe, getrefcount
from typing import Any, ParamSpec, Self, TypedDict, Unpack

import pyopencl
from pyopencl import _cl

from saferes.cl._core import ledgers
from saferes.cl._core.call_arguments import (
    PLAIN_TYPES,
    CallArguments,
    QueueLike,
    WaitList,
    convert_all,
    is_plain_wait_list,
    record_of,
)
from saferes.cl._core.cpython import UNUSED
from saferes.cl._core.launchers import GeneratedLaunch, decline, launcher_for
from saferes.cl._core.ledgers import count_event
from saferes.cl._core.owned import CHECKED_TYPES, LAUNCH_LOCK, MemoryRecord
from saferes.cl._core.standin import StandIn
from saferes.errors import ReleasedError
from saferes.lifetime.record import dropped
from saferes.lifetime.release import release_dropped
from saferes.lifetime.resource import Resource

P = ParamSpec("P")

_Raw: Any = pyopencl.Kernel
_set_arg = _Raw.set_arg
_enqueue: Any = pyopencl.enqueue_nd_range_kernel
_KERNELS_KEPT = 8  # For each name; more than one is for threads.


class LaunchOptions(TypedDict, total=False):
    global_offset: tuple[int, ...] | None
    g_times_l: bool
    allow_empty_ndrange: bool


_OPTIONS = LaunchOptions.__optional_keys__ | {"wait_for"}


class Kernel(pyopencl.Kernel, metaclass=StandIn):
    # What the arguments are set to, by position. `set_args` keeps the objects; a call only
    # notes their records, so that a kernel pins nothing after it.
    _sr_arguments: Sequence[Any]
    _sr_typed_call: Callable[..., pyopencl.Event] | None
    _sr_shared_by: Callable[[], Program | None] | None
    _sr_count: int  # How many arguments a call takes.
    _sr_launch: GeneratedLaunch

    def __init__(self, program: Any, name: str, /) -> None:
        pyopencl.Kernel.__init__(self, program, name)
        _count_kernel(self)

    def __call__(
        self,
        queue: QueueLike,
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
        *args: Any,
        wait_for: WaitList = None,
        **options: Unpack[LaunchOptions],
    ) -> pyopencl.Event:
        event = None
        if hasattr(queue, "_sr_known_queue") and (wait_for is None or is_plain_wait_list(wait_for)):
            launch = self._sr_launch
            if not options:
                event = launch(self, args, queue, global_size, local_size, wait_for)
            elif _OPTIONS.issuperset(options):
                event = launch(self, args, queue, global_size, local_size, wait_for, **options)
        if event is None:
            given = options if wait_for is None else {**options, "wait_for": wait_for}
            event = _call_afresh(self, args, queue, (global_size, local_size), given)
        count_event(event, _getframe(1))
        return event

    def set_arg(self, arg_index: int, arg: Any) -> None:
        with LAUNCH_LOCK:
            if self._sr_shared_by is None and _are_ready((arg,)):
                _set_one(self, arg_index, arg, arg)
                return
        _stop_sharing(self)
        with CallArguments.for_setting([arg]) as arguments:
            converted = arguments(arg)
            with LAUNCH_LOCK:
                _set_one(self, arg_index, arg, converted)

    def set_args(self, *args: Any) -> None:
        with LAUNCH_LOCK:
            if self._sr_shared_by is None and _are_ready(args):
                _Raw.set_args(self, *args)
                self._sr_arguments = args
                return
        _stop_sharing(self)
        with CallArguments.for_setting(args) as arguments:
            converted = list(map(arguments, args))
            with LAUNCH_LOCK:
                _Raw.set_args(self, *converted)
                self._sr_arguments = args

    def _set_enqueue_and_set_args(self, call: Callable[..., Any], set_args: object) -> None:
        """pyopencl's `set_arg_types` ends here."""
        _stop_sharing(self)
        _Raw._set_enqueue_and_set_args(self, call, set_args)
        # Its parameters are the kernel, the queue, two sizes, the arguments and four options.
        self._sr_typed_call, self._sr_launch, self._sr_count = (
            call,
            decline,
            call.__code__.co_argcount - 8,
        )

    def clone(self) -> Kernel:
        twin = _adopt_kernel(pyopencl.Kernel.clone(self))
        twin._sr_arguments = self._sr_arguments
        return twin

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Kernel:
        return _adopt_kernel(ledgers.from_handle(_Raw.from_int_ptr, int_ptr_value, retain))

    def get_info(self, param_name: Any) -> object:
        info = _Raw.get_info(self, param_name)
        return Program(info._get_prg()) if isinstance(info, pyopencl.Program) else info

    @property
    def program(self) -> Any:  # type: ignore[override]
        return self.get_info(pyopencl.kernel_info.PROGRAM)


def _count_kernel(kernel: Kernel) -> None:
    kernel._sr_count, kernel._sr_launch, kernel._sr_arguments = kernel.num_args, decline, ()
    kernel._sr_typed_call = kernel._sr_shared_by = None
    record = ledgers.CountedRecord("kernel")
    record.cached = ledgers.called_by_cache()
    ledgers.count(kernel, record, kernel.int_ptr)


def _adopt_kernel(made: Any) -> Kernel:
    made.__class__ = Kernel
    _count_kernel(made)
    kernel: Kernel = made
    return kernel


def _stop_sharing(kernel: Kernel) -> None:
    """A kernel with settings of its own must not be handed out again by its program."""
    with LAUNCH_LOCK:
        shared_by, kernel._sr_shared_by = kernel._sr_shared_by, None
        if shared_by is not None:
            kernel.__dict__["_sr_sentinel"].record.cached = ledgers.called_by_cache()
            if (program := shared_by()) is not None:
                for kernels in program._sr_kernels.values():
                    kernels[:] = [other for other in kernels if other is not kernel]


def _are_ready(arguments: Sequence[Any]) -> bool:
    """Whether pyopencl may use them as they are, for as long as the caller holds the lock."""
    for value in arguments:
        if type(value) in CHECKED_TYPES:
            if value._record.ended is not None:
                return False
        elif type(value) not in PLAIN_TYPES and (
            not isinstance(value, MemoryRecord) or value.ended is not None
        ):
            return False
    return True


def _set_one(kernel: Kernel, index: int, value: object, converted: object) -> None:
    _set_arg(kernel, index, converted)
    arguments = list(kernel._sr_arguments)
    if index >= len(arguments):
        arguments += [None] * (index + 1 - len(arguments))
    arguments[index] = value
    kernel._sr_arguments = arguments


def _would_spoil(arguments: Sequence[Any], queue: Any) -> bool:
    """On NVIDIA, an argument that was once shared virtual memory can never again be a buffer."""
    has_svm = any(isinstance(value, pyopencl.SVMPointer) for value in arguments)
    return has_svm and "NVIDIA" in queue.device.vendor


def _call_afresh(
    kernel: Kernel, args: tuple[Any, ...], queue: QueueLike, sizes: Any, options: Mapping[str, Any]
) -> pyopencl.Event:
    """Any call that the kernel's launcher did not take."""
    with CallArguments(queue) as arguments:
        converted, converted_options = tuple(map(arguments, args)), convert_all(arguments, options)
        if kernel._sr_shared_by is not None and _would_spoil(converted, arguments.queue):
            _stop_sharing(kernel)
        with LAUNCH_LOCK:
            event = None
            if len(args) == kernel._sr_count and _OPTIONS.issuperset(options):
                launch = kernel._sr_launch = launcher_for(
                    converted, kernel._sr_typed_call is not None
                )
                event = launch(kernel, converted, arguments.queue, *sizes, **converted_options)
            kernel._sr_arguments = list(map(_note, args))
            if event is None:
                call = kernel._sr_typed_call or _Raw.__call__
                event = call(kernel, arguments.queue, *sizes, *converted, **converted_options)
    return event


def _note(value: object) -> object:
    value = getattr(value, "base_data", value)
    return weakref.ref(value) if isinstance(value, Resource) else record_of(value)


@functools.wraps(pyopencl.enqueue_nd_range_kernel)
def enqueue_nd_range_kernel(
    queue: QueueLike,
    kernel: pyopencl.Kernel,
    global_work_size: tuple[int, ...],
    local_work_size: tuple[int, ...] | None,
    global_work_offset: tuple[int, ...] | None = None,
    wait_for: WaitList = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> pyopencl.Event:
    if dropped:
        release_dropped()
    event: pyopencl.Event | None = None
    if hasattr(queue, "_sr_known_queue") and (wait_for is None or is_plain_wait_list(wait_for)):
        with LAUNCH_LOCK:
            if _are_ready(getattr(kernel, "_sr_arguments", ())):
                event = _enqueue(
                    queue, kernel, global_work_size, local_work_size, global_work_offset,
                    wait_for, g_times_l, allow_empty_ndrange,
                )  # fmt: skip
    if event is None:
        sizes = global_work_size, local_work_size, global_work_offset
        event = _enqueue_converted(queue, kernel, *sizes, wait_for, g_times_l, allow_empty_ndrange)
    count_event(event, _getframe(1))
    return event


def _enqueue_converted(queue: QueueLike, kernel: pyopencl.Kernel, *rest: Any) -> pyopencl.Event:
    with CallArguments(queue) as arguments:
        borrowed = {}
        for index, value in enumerate(getattr(kernel, "_sr_arguments", ())):
            if isinstance(value, weakref.ref) and (value := value()) is None:
                raise ReleasedError(
                    f"argument {index + 1} of kernel {kernel.function_name!r} is a buffer that "
                    "nothing refers to any more; use set_args(), which keeps its buffers"
                )
            if isinstance(value, MemoryRecord):
                arguments.pin(value)
            elif (converted := arguments(value)) is not value and isinstance(value, Resource):
                borrowed[index] = converted
        rest = tuple(map(arguments, rest))
        with LAUNCH_LOCK:
            for index, converted in borrowed.items():
                _set_arg(kernel, index, converted)
            event: pyopencl.Event = _enqueue(arguments.queue, kernel, *rest)
    return event


class Program(pyopencl.Program, metaclass=StandIn):
    """As pyopencl's, but `program.name` reuses a kernel that nobody else refers to."""

    _sr_kernels: dict[str, list[Kernel]]

    def __init__(self, arg1: Any, arg2: Any = None, arg3: Any = None) -> None:
        self._sr_kernels = {}
        self._build_duration_info = None
        pyopencl.Program.__init__(self, arg1, arg2, arg3)
        record = ledgers.CountedRecord("program")
        record.cached = ledgers.called_by_cache()
        ledgers.count(self, record)
        self._sr_note_handle()

    def _sr_note_handle(self) -> None:
        """A program from source has no handle until it is built."""
        if self._prg is not None:
            ledgers.handles[self.__dict__["_sr_sentinel"].record] = self._prg.int_ptr

    def __getattr__(self, attr: str) -> Kernel:
        if attr == "_sr_kernels":
            raise AttributeError(attr)
        with LAUNCH_LOCK:
            kernels = self._sr_kernels.get(attr, ())
            for index in range(len(kernels)):
                if getrefcount(kernels[index]) == UNUSED:
                    return kernels[index]
        try:
            kernel = Kernel(self, attr)
        except pyopencl.LogicError as error:
            raise AttributeError(
                f"{attr!r} was not found as a program info attribute or as a kernel name"
            ) from error
        with LAUNCH_LOCK:
            kept = self._sr_kernels.setdefault(attr, [])
            if len(kept) < _KERNELS_KEPT:
                kernel._sr_shared_by = weakref.ref(self)
                kernel.__dict__["_sr_sentinel"].record.cached = True
                kept.append(kernel)
        return kernel

    def build(self, options: Any = None, devices: Any = None, cache_dir: str | None = None) -> Self:
        self._sr_kernels.clear()  # A program that has kernels cannot be built again.
        pyopencl.Program.build(self, options, devices, cache_dir)
        self._sr_note_handle()
        return self

    def compile(self, options: Any = None, devices: Any = None, headers: Any = None) -> Self:
        self._sr_kernels.clear()
        pyopencl.Program.compile(self, options, devices, headers)
        self._sr_note_handle()
        return self

    def all_kernels(self) -> list[Kernel]:
        return list(map(_adopt_kernel, self._get_prg().all_kernels()))

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Program:
        return Program(ledgers.from_handle(_cl._Program.from_int_ptr, int_ptr_value, retain))


def program_maker(make: Callable[P, Any]) -> Callable[P, Program]:
    @functools.wraps(make)
    def make_program(*args: P.args, **kwargs: P.kwargs) -> Program:
        return Program(make(*args, **kwargs)._get_prg())

    return make_program
