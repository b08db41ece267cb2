"""Whether a device can have an image, and what it offers instead."""

from __future__ import annotations

from collections.abc import Collection

from saferes.backends.images import ImageFormat, Pixel
from saferes.errors import ArgumentError, UnsupportedError
from saferes.runtime.memory.state import SessionState

_PADDING = "np.pad(rgb, [(0, 0)] * (rgb.ndim - 1) + [(0, 1)])"


def checked_format(state: SessionState, shape: tuple[int, ...], pixel: Pixel) -> ImageFormat:
    """`shape` has the channels last, if there are several."""
    device, channels = state.backend.device, pixel.channels
    if not device.has_images:
        raise UnsupportedError(
            f"{device} has no images; use a buffer, or one of gpu.devices() with has_images"
        )
    if channels not in (1, 2, 4):
        advice = f"; add a fourth with {_PADDING}" if channels == 3 else ""
        raise ArgumentError(f"an image has 1, 2 or 4 channels, not {channels}{advice}")
    if channels > 1 and shape[-1:] != (channels,):
        advice = f"add a fourth with {_PADDING}" if (*shape[-1:], channels) == (3, 4) else ""
        raise ArgumentError(
            f"with channels={channels} the last axis holds the channels, and the shape {shape} "
            f"does not end in {channels}; {advice or f'give one like {(*shape, channels)}'}"
        )
    pixels = shape[:-1] if channels > 1 else shape
    wanted = ImageFormat(pixel, pixels)
    hint = ". If the last axis is the channels, give channels=" * wanted.may_end_in_channels
    if not 1 <= len(pixels) <= 3 or 0 in pixels:
        raise ArgumentError(
            f"an image has 1 to 3 axes of pixels, each at least 1 long, not {pixels}{hint}"
        )
    state.refuse_reentry()
    with state.lock:
        state.require_open()
        limits = state.backend.image_limits(len(pixels))
    if pixel not in limits.pixels:
        raise UnsupportedError(
            f"{device} has no {len(pixels)}D images of {_show(pixel)}. Convert the data with "
            f"astype(), or change the channels. It has:\n{_list(limits.pixels)}"
        )
    if any(length > most for length, most in zip(pixels, limits.shape, strict=True)):
        raise UnsupportedError(
            f"a {len(pixels)}D image on {device} can have the shape {limits.shape} at most, not "
            f"{pixels}; split it into tiles, or use a buffer{hint}"
        )
    return wanted


def _show(pixel: Pixel) -> str:
    return f"{pixel.dtype} with channels={pixel.channels}" + ", normalized=True" * pixel.normalized


def _list(pixels: Collection[Pixel]) -> str:
    groups: dict[tuple[int, bool], list[str]] = {}
    for pixel in pixels:
        groups.setdefault((pixel.channels, pixel.normalized), []).append(pixel.dtype.name)
    return "\n".join(
        f"  channels={channels}{', normalized=True' * normalized}: {', '.join(names)}"
        for (channels, normalized), names in sorted(groups.items())
    )
