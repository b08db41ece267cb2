"""The one path of a launch: sizes, stream, arguments, and then the queue."""

from __future__ import annotations

from typing import Any

from saferes.backends.foreign import ForeignArray
from saferes.backends.protocol import Function, Module
from saferes.errors import ArgumentError
from saferes.lifetime.record import Record
from saferes.native.zeroed import Zeroed
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.choice import argument_for
from saferes.runtime.launch.fits import ParameterRules, declaration
from saferes.runtime.launch.images import require_defined, spread_objects
from saferes.runtime.launch.sizes import SizeRules
from saferes.runtime.launch.staging import stage
from saferes.runtime.memory import guards
from saferes.runtime.memory.region import Globals, Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import require_in
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.param import Param
from saferes.runtime.resources.stream import AnyStream, progress_of


class Launcher(Zeroed):
    """A kernel's driver object and checks. Its program keeps it between `Kernel` handles."""

    _spare: KernelCall | None  # Whoever launches takes it, so no two calls share one.

    def __init__(
        self, state: SessionState, module: Module, name: str, function: Function, globals_: Globals
    ) -> None:
        signature = function.signature
        self.function = function
        self.name = name
        self._state = state
        self._code = globals_
        self._globals = globals_ if module.has_globals else None
        self._writes_globals = module.writes_globals
        self._sizes = SizeRules(function)
        self._arguments = [
            argument_for(
                state,
                ParameterRules(module.build, name, index, parameter),
                self._sizes,
                signature.exact_threads,
            )
            for index, parameter in enumerate(signature.parameters)
        ]
        self._has_images = "image" in [parameter.kind for parameter in signature.parameters]

    def launch(
        self,
        kernel: Record,
        values: tuple[Any, ...],
        threads: Any,
        grid: Any,
        block: Any,
        shared: Any,
        stream: AnyStream,
        after: After,
        cooperative: bool,
        cluster: Any,
        offset: Any,
    ) -> None:
        state = self._state
        kernel.require_live()
        call, self._spare = self._spare, None
        if call is None:
            call = self._new_call()
        launch = call.launch
        if not call.has_sizes(threads, grid, block, shared):
            self._sizes.apply(launch, threads, grid, block, shared)
            call.keep_sizes(threads, grid, block, shared)
        if offset is not None or launch.offset.axes:
            self._sizes.apply_offset(launch, offset)
        call.stream, points = progress_of(state, stream, None), points_of(state, after)
        call.is_placed = stream is not None
        call.begin(kernel)
        self._bind_all(values, call)
        if self._globals is not None:
            call.use(self._globals, self._writes_globals)
            if self._globals.reach and state.recording() is None:  # A graph asks at each replay.
                call.reach(self._globals.reach)
        _keepers = None if call.lent is None else stage(state, call, call.lent)
        call.end()
        if state.debug:
            roots = dict.fromkeys([use.root() for use in call.reads + call.writes])
            call.guarded = [
                root.guarded for root in roots if isinstance(root, Region) and root.guarded
            ]
        is_empty = not (launch.threads.x and launch.threads.y and launch.threads.z)
        if is_empty:
            call.steps, call.variables = [], None
        else:
            launch.shape_grid(
                cooperative, None if cluster is None else self._sizes.cluster(cluster)
            )
        if state.run(call.stream, call, points):
            return
        if state.debug:
            guards.check(state, call.stream, self.name, call.guarded or ())
        if state.held.count:
            state.bound_held_arrays()
        if not is_empty and call.lent is None:
            call.variables = call.peers = call.arrays = None
            self._spare = call

    def max_active_blocks(self, block: Any, shared: Any) -> int:
        threads, nbytes = self._sizes.block_threads(block), self._sizes.shared_bytes(shared)
        return self.function.max_active_blocks(threads, nbytes)

    def _new_call(self) -> KernelCall:
        function = self.function
        launch = function.new_launch()
        call = KernelCall([*function.before, launch, *function.after], [], [])
        call.launch, call.array, call.code = launch, ForeignArray(), self._code
        return call

    def _bind_all(self, values: tuple[Any, ...], call: KernelCall) -> None:
        given = len(values)
        if self._has_images:
            values = spread_objects(self._arguments, values)
        if len(values) != len(self._arguments):
            listed = ", ".join(map(declaration, self.function.signature.parameters))
            raise ArgumentError(
                f"kernel {self.name!r} takes {len(self._arguments)} arguments ({listed}), "
                f"and was given {given}"
                + (", where a texture counts for its sampler too" if given < len(values) else "")
            )
        try:
            for index in range(len(values)):
                argument, value = self._arguments[index], values[index]
                if type(value) is Param:
                    value = self._take_param(value, argument, call)
                argument.bind(value, call)
            if call.postponed is not None:
                postponed, call.postponed, call.is_placed = call.postponed, None, True
                for argument, value in postponed:
                    argument.bind(value, call)
        except Misfit as misfit:
            raise argument.rules.refusal(value, misfit) from None
        if self._has_images:
            require_defined(self.name, self._arguments, values)

    def _take_param(self, param: Param[Any], argument: Argument, call: KernelCall) -> Any:
        require_in(param._record, self._state)
        assert call.needs is not None
        call.needs.append(param._record)
        call.variables = [*(call.variables or ()), (param, argument)]
        return param._value
