"""Separable filtering of float32 images `[..., H, W]`."""

import math
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from lqar.ops.dispatch import Primitive

Taps = tuple[float, ...]
Border = Literal["replicate", "mirror"]

_BAND = 16  # outputs to a product: wide enough for SIMD, narrow enough to skip most zeros


def gaussian(sigma: float, radius: int) -> Taps:
    """A Gaussian of `2 * radius + 1` taps that sum to 1."""
    bell = [math.exp(-0.5 * (u / sigma) ** 2) for u in range(-radius, radius + 1)]
    return tuple(value / sum(bell) for value in bell)


def blur(images: Tensor, taps: Taps, border: Border = "replicate") -> Tensor:
    """Apply the same taps along both axes."""
    return correlate(correlate(images, taps, -2, border), taps, -1, border)


@Primitive
def correlate(images: Tensor, taps: Taps, axis: int, border: Border = "replicate") -> Tensor:
    """Correlate along `axis` (-2 for y, -1 for x) with an odd number of taps, keeping the shape.

    Beyond the edge, `replicate` reads aa|abc and `mirror` reads cb|abc. The filter is applied as a
    banded matrix with the border folded in, which is quicker than padding and convolving.
    """
    stack = images.reshape(-1, *images.shape[-2:])
    result = stack.new_empty(stack.shape)
    rows, result_rows = stack.flatten(0, 1), result.flatten(0, 1)
    for outputs, inputs, band in _bands(taps, images.shape[axis], border, images.device):
        if axis == -1:
            torch.mm(rows[:, inputs], band.T, out=result_rows[:, outputs])
        else:
            torch.bmm(band.expand(len(stack), -1, -1), stack[:, inputs], out=result[:, outputs])
    return result.view(images.shape)


@lru_cache(maxsize=256)
def _bands(
    taps: Taps, size: int, border: Border, device: torch.device
) -> list[tuple[slice, slice, Tensor]]:
    """The non-zero blocks of the filter's `[size, size]` matrix, with their rows and columns."""
    radius = len(taps) // 2
    sources = torch.arange(size)[:, None] + torch.arange(-radius, radius + 1)
    if border == "mirror":
        sources = size - 1 - (sources % max(1, 2 * size - 2) - (size - 1)).abs()
    bands = []
    for index, block in enumerate(sources.clamp(0, size - 1).split(_BAND)):
        low, high = int(block.min()), int(block.max()) + 1
        weights = torch.tensor(taps, dtype=torch.float64).expand_as(block)
        band = weights.new_zeros(len(block), high - low).scatter_add_(1, block - low, weights)
        outputs = slice(index * _BAND, (index + 1) * _BAND)
        bands.append((outputs, slice(low, high), band.to(device, torch.float32)))
    return bands
