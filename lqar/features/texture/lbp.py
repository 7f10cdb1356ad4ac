"""Local binary patterns on three planes (Zhao and Pietikäinen 2007) as a filter bank."""

import math
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from lqar.errors import SettingsError
from lqar.features.texture.bank import MAX_BITS, MAX_SIZE, FilterBank, quantise

Sampling = Literal["bilinear", "nearest"]


@cache
def lbp_bank(
    *,
    radius: int = 2,
    radius_t: int | None = None,
    neighbours: int = 8,
    sampling: Sampling = "bilinear",
) -> FilterBank:
    """Filters that subtract a voxel from each of its neighbours on an ellipse.

    Args:
        radius: in pixels.
        radius_t: in frames. None means the same as `radius`.
        neighbours: the number of bits.
        sampling: how a neighbour that falls between voxels is read.
    """
    radius_t = radius if radius_t is None else radius_t
    if not all(1 <= r <= MAX_SIZE // 2 for r in (radius, radius_t)):
        raise SettingsError(f"LBP radii must be from 1 to {MAX_SIZE // 2}")
    if not 1 <= neighbours <= MAX_BITS:
        raise SettingsError(f"LBP takes 1 to {MAX_BITS} neighbours, not {neighbours}")
    if sampling not in ("bilinear", "nearest"):
        raise SettingsError(f"unknown LBP sampling '{sampling}': use bilinear or nearest")
    angles = torch.arange(neighbours, dtype=torch.float64) * math.tau / neighbours
    cos, sin = angles.cos(), angles.sin()

    def weights(direction: Tensor, reach: int) -> Tensor:
        """How each neighbour reads one axis: `[neighbours, 2 * reach + 1]`."""
        offsets = (direction * reach).round(decimals=9)  # so that halves are exactly halves
        if sampling == "nearest":
            offsets = (offsets + 0.5).floor()
        return (1 - (torch.arange(-reach, reach + 1) - offsets[:, None]).abs()).clamp(min=0)

    def plane(rows: Tensor, columns: Tensor) -> Tensor:
        filters = rows[:, :, None] * columns[:, None, :]
        filters[:, rows.shape[1] // 2, columns.shape[1] // 2] -= 1
        return quantise(filters)

    return FilterBank(
        xy=plane(weights(-sin, radius), weights(cos, radius)),
        xt=plane(weights(cos, radius), weights(sin, radius_t)),
        yt=plane(weights(-sin, radius), weights(cos, radius_t)),
        inclusive=True,
        same_voxels=True,
    )
