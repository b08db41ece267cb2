"""Arguments that are images, samplers, textures and surfaces."""

from __future__ import annotations

from typing import Any

from saferes.backends.images import Sampler
from saferes.errors import ArgumentError
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.resources.base import record_of, require_in
from saferes.runtime.resources.image import (
    DEFAULT_SAMPLER,
    ONLY_WHOLE,
    Image,
    ImageObject,
    as_floats,
    cannot_blend,
    is_whole,
    pixel_of,
)

OBJECTS = (
    "a cudaTextureObject_t takes image.texture(sampler), and a cudaSurfaceObject_t takes "
    "image.surface()"
)


class ImageArgument(Argument):
    axes: int  # 0 if that is unknown.
    writes: bool
    takes_floats: bool | None
    _last_format: object  # That of the last image that fitted.

    def bind(self, value: Any, call: KernelCall) -> None:
        if type(value) is ImageObject:  # One that `spread_objects` found no use for.
            raise Misfit(
                "it is written, so it takes the image or image.surface()"
                if self.writes
                else "it is only read, so it takes the image or image.texture(). A texture can "
                "have a sampler only if that fills the next parameter, a sampler_t"
            )
        if not isinstance(value, Image):
            raise Misfit("it takes an image; make one with s.image(), which copy_from() can fill")
        region = record_of(value)
        require_in(region, self.state)
        if region.image is not self._last_format or region.whole is not None:
            self._require_fit(region)
            self._last_format = region.image
        call.use(region, self.writes)
        call.launch.set_bytes(self.index, _word(region.memory.as_argument()))

    def _require_fit(self, region: Any) -> None:
        if not is_whole(region):
            raise Misfit(ONLY_WHOLE)
        pixel, shape = region.image
        if self.axes and len(shape) != self.axes:
            advice = "add an axis of one, as in array[None]"
            if len(shape) > self.axes:
                has_channels = region.image.may_end_in_channels
                advice = "give channels= for the last" if has_channels else "take one away"
            raise Misfit(
                f"it takes a {self.axes}D image, and that one has {len(shape)} axes of pixels; "
                f"{advice} when you make it"
            )
        if self.takes_floats and not pixel.can_blend:
            raise Misfit(f"the kernel takes its pixels as floats; {as_floats(region)}")
        if self.takes_floats is False and pixel.can_blend:
            raise Misfit(
                "the kernel takes its pixels as integers; make the image of integers, without "
                "normalized=True"
            )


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


def spread_objects(arguments: list[Argument], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """What textures and surfaces stand for in OpenCL C, so that one call suits both backends."""
    spread: list[Any] = []
    for value, following in zip(values, (*values[1:], None), strict=False):
        here: Any = arguments[len(spread) : len(spread) + 2]
        if type(value) is not ImageObject or not here or type(here[0]) is not ImageArgument:
            spread.append(value)
        elif here[0].writes:
            spread.append(value._image if value._sampler is None else value)
        elif (
            value._sampler and type(here[-1]) is SamplerArgument and type(following) is not Sampler
        ):
            spread += [value._image, value._sampler]
        else:
            spread.append(value._image if value._sampler == DEFAULT_SAMPLER else value)
    return tuple(spread)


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
                    "parameter while it writes it through another; pass image.copy() to the first, "
                    "or use one __read_write parameter"
                )
    # Which sampler reads which image is not known, so only what can have no right use is refused.
    if read and "linear" in samplers:
        can_blend = [pixel_of(image).can_blend for image in read]
        if not any(can_blend):
            raise ArgumentError(f"kernel {kernel!r}: {cannot_blend(read[0])}")
