"""The base of the classes that check an argument, and write it into a launch.

This runs outside the lock, on a call that nothing else can reach, so the user's `__index__` may do
as it likes. What is remembered depends on types alone: a repeated call is judged as the first was.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.native.zeroed import Zeroed
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.fits import ParameterRules
from saferes.runtime.launch.sizes import SizeRules
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import require_in
from saferes.runtime.resources.device_struct import DeviceStruct

_MAX_REMEMBERED = 64


class Argument(Zeroed):
    _last_dtype: object
    _last_axis: int

    def __init__(self, state: SessionState, rules: ParameterRules, sizes: SizeRules) -> None:
        self.state = state
        self.rules = rules
        self.sizes = sizes
        self.index = rules.index
        self.size = rules.parameter.type.size
        self._answers: dict[object, Any] = {}

    def bind(self, value: Any, call: KernelCall) -> None:
        """Raises `Misfit`."""
        raise NotImplementedError

    def _remember(self, question: object, answer: Any) -> Any:
        if len(self._answers) >= _MAX_REMEMBERED:
            self._answers.clear()
        self._answers[question] = answer
        return answer

    def _require_dtype(self, dtype: np.dtype[Any]) -> int:
        """Gives what the last axis must be, or 0, or `ONE_RECORD`."""
        last, axis = self._last_dtype, self._last_axis
        if dtype is not last:
            answer = self._answers.get(dtype)
            axis = self._remember(dtype, self.rules.last_axis(dtype)) if answer is None else answer
            self._last_dtype, self._last_axis = dtype, axis
        return axis

    def _use_struct(self, struct: DeviceStruct[Any], call: KernelCall) -> Region:
        region, layout = struct._record, struct._image.struct
        require_in(region, self.state)
        only_one = self._answers.get(layout)
        if only_one is None:
            only_one = self._remember(layout, self.rules.require_struct(layout))
        if only_one and (count := struct._image.count or 1) > 1:
            raise self.rules.several_records(count)
        call.reach(struct._reach)
        return region
