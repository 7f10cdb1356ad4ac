"""Separable filtering of float32 images `[..., H, W]`."""

import math
from functools import lru_cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar.ops.dispatch import Primitive

Taps = tuple[float, ...]
Border = Literal["replicate", "mirror"]

_LANES = 16  # floats in the widest SIMD register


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

    Beyond the edge, `replicate` reads aa|abc. `mirror` reads cb|abc, and needs an axis longer than
    the filter's radius.
    """
    height, width = images.shape[-2:]
    radius = len(taps) // 2
    margins = (radius, radius, 0, 0) if axis == -1 else (0, 0, radius, radius)
    stack = images.reshape(-1, height, width)
    if border == "mirror":
        stack, margins = F.pad(stack, margins, mode="reflect"), (0, 0, 0, 0)

    # A convolution is quick only across many channels, so adjacent pixels stand in for them.
    if axis == -2:
        columns = F.pad(stack, margins, mode="replicate")[:, :, None].permute(0, 3, 1, 2)
        weights = _column_weights(taps, width, images.device)
        return F.conv2d(columns, weights, groups=width).permute(0, 2, 3, 1).reshape(images.shape)
    spare = -(width + 2 * radius) % _LANES
    padded = F.pad(stack, (margins[0], margins[1] + spare, 0, 0), mode="replicate")
    weights = _row_weights(taps, images.device)
    reach = weights.shape[3] - 1
    runs = F.conv2d(padded.view(1, 1, -1, _LANES).permute(0, 3, 1, 2), weights, padding=(0, reach))
    return runs[0, :, 0, reach:].T.reshape(*images.shape[:-1], -1)[..., :width]


@lru_cache(maxsize=256)
def _column_weights(taps: Taps, width: int, device: torch.device) -> Tensor:
    """The same taps for each of `width` columns: `[width, 1, taps, 1]`."""
    return torch.tensor(taps, dtype=torch.float32, device=device)[:, None].repeat(width, 1, 1, 1)


@lru_cache(maxsize=256)
def _row_weights(taps: Taps, device: torch.device) -> Tensor:
    """The banded matrix from the next few runs of pixels to one: `[lanes, lanes, 1, runs]`."""
    runs = math.ceil((_LANES - 1 + len(taps)) / _LANES)
    band = torch.zeros(_LANES, runs * _LANES, dtype=torch.float32)
    for lane in range(_LANES):
        band[lane, lane : lane + len(taps)] = torch.tensor(taps)
    return band.view(_LANES, 1, runs, _LANES).permute(0, 3, 1, 2).to(device)
