"""Arguments that are images, samplers, textures and surfaces."""

from __future__ import annotations

from typing import Any

from saferes.backends.images import Sampler
from saferes.errors import ArgumentError
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.resources.base import record_of, require_in
from saferes.runtime.resources.image import ONLY_WHOLE, Image, cannot_blend, is_whole, pixel_of

OBJECTS = (
    "a cudaTextureObject_t takes image.texture(sampler), and a cudaSurfaceObject_t takes "
    "image.surface()"
)


class ImageArgument(Argument):
    axes: int  # 0 if that is unknown.
    writes: bool

    def bind(self, value: Any, call: KernelCall) -> None:
        if not isinstance(value, Image):
            raise Misfit("it takes an image; make one with s.image(), which copy_from() can fill")
        region = record_of(value)
        require_in(region, self.state)
        if not is_whole(region):
            raise Misfit(ONLY_WHOLE)
        axes = len(region.image.shape)
        if self.axes and axes != self.axes:
            hint = ". If its last axis is the channels, make it with channels="
            raise Misfit(
                f"it takes a {self.axes}D image, and that is for an image{axes}d_t"
                + (hint if axes == self.axes + 1 and value.channels == 1 else "")
            )
        call.use(region, self.writes)
        call.launch.set_bytes(self.index, _word(region.memory.as_argument()))


class SamplerArgument(Argument):
    def bind(self, value: Any, call: KernelCall) -> None:
        if not isinstance(value, Sampler):
            raise Misfit("it takes gpu.sampler()")
        data = self._answers.get(value)
        if data is None:
            state = self.state
            state.refuse_reentry()
            with state.lock:
                state.require_open()
                data = self._remember(value, _word(state.backend.sampler(value)))
        call.launch.set_bytes(self.index, data)


def _word(handle: int) -> bytes:
    return handle.to_bytes(8, "little")


def use_object(argument: Argument, value: Any, call: KernelCall) -> Any:
    """The handle of a texture or a surface."""
    region, writes = record_of(value._image), value._sampler is None
    require_in(region, argument.state)
    handle = "CUsurfObject" if writes else "CUtexObject"
    if handle not in argument._answers:
        try:
            argument.rules.require_handle(handle)
        except Misfit:
            raise Misfit(OBJECTS) from None
        argument._remember(handle, True)
    call.use(region, writes)
    return value._handle


def require_defined(kernel: str, arguments: list[Argument], values: tuple[Any, ...]) -> None:
    """Refuses what OpenCL leaves undefined, although each argument fits its parameter."""
    read: list[Any] = []
    written: list[Any] = []
    samplers = []
    for index, argument in enumerate(arguments):
        if type(argument) is ImageArgument:
            (written if argument.writes else read).append(record_of(values[index]))
        elif type(argument) is SamplerArgument:
            samplers.append(values[index].filter)
    for image in read:
        for other in written:
            if other.memory is image.memory:
                raise ArgumentError(
                    f"kernel {kernel!r} would read {image.describe()} through a __read_only "
                    "parameter while it writes it through another; pass image.copy() to the first"
                )
    # Which sampler reads which image is not known, so only what can have no right use is refused.
    if read and "linear" in samplers:
        can_blend = [pixel_of(image).can_blend for image in read]
        if not any(can_blend):
            raise ArgumentError(f"kernel {kernel!r}: {cannot_blend(read[0])}")
