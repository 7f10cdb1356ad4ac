"""Separable filtering, in one pass for each axis."""

import triton
import triton.language as tl
from torch import Tensor

from lqar_kernels.launch import block, constant, image_block, image_grid, kernel


@triton.jit
def correlate_at(
    centres: tl.tensor,
    position: tl.tensor,
    size: tl.tensor,
    stride: tl.tensor,
    taps: tl.tensor,
    radius: tl.tensor,
    mirror: tl.constexpr,
) -> tl.tensor:
    """The filter's response at pointers `centres`, which lie at `position` along the axis."""
    total = tl.zeros(position.shape, tl.float32)
    period = tl.maximum(2 * size - 2, 1)
    offset = -radius
    while offset <= radius:
        source = position + offset
        if mirror:
            source = size - 1 - tl.abs(tl.abs(source) % period - (size - 1))
        source = tl.minimum(tl.maximum(source, 0), size - 1)
        total += tl.load(taps + radius + offset) * tl.load(centres + (source - position) * stride)
        offset += 1
    return total


@kernel
def _correlate(
    images: tl.tensor,
    result: tl.tensor,
    taps: tl.tensor,
    radius: tl.tensor,
    pixels: tl.tensor,
    size: tl.tensor,
    stride: tl.tensor,
    mirror: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    image, pixel = image_block(pixels, lanes)
    offset = image * pixels + pixel
    total = correlate_at(
        images + offset, pixel // stride % size, size, stride, taps, radius, mirror
    )
    tl.store(result + offset, total)


def separable_filter(
    images: Tensor, down: tuple[float, ...], across: tuple[float, ...], border: str = "replicate"
) -> Tensor:
    return correlate(correlate(images, down, -2, border), across, -1, border)


def correlate(
    images: Tensor, taps: tuple[float, ...], axis: int, border: str = "replicate"
) -> Tensor:
    height, width = images.shape[-2:]
    result = images.new_empty(images.shape)
    lanes = block(1024)
    _correlate[image_grid(images.shape[:-2].numel(), height * width, lanes)](
        images.contiguous(),
        result,
        constant(taps, images.device),
        len(taps) // 2,
        height * width,
        images.shape[axis],
        1 if axis == -1 else width,
        mirror=border == "mirror",
        lanes=lanes,
    )
    return result
