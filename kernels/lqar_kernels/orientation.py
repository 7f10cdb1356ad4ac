"""Orientation histograms, summed straight from the field with no integral images."""

import triton
import triton.language as tl
from torch import Tensor

from lqar_kernels.launch import block, kernel


@triton.jit
def _eighths(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """atan2(y, x) in eighths of a turn, from 0 to 8, to float32 accuracy."""
    small, large = tl.minimum(tl.abs(x), tl.abs(y)), tl.maximum(tl.abs(x), tl.abs(y))
    # Measured from the nearer of 0° and 45°, the tangent is small enough for a short series.
    upper = small > 0.41421356 * large
    t = tl.where(upper, small - large, small) / tl.maximum(
        tl.where(upper, small + large, large), 1e-30
    )
    s = t * t  # below, 1/15 stands for 1/13 and all the terms after it
    series = 1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9 - s * (1 / 11 - s / 15)))))
    angle = t * series * 1.27323954 + tl.where(upper, 1.0, 0.0)
    angle = tl.where(tl.abs(y) > tl.abs(x), 2 - angle, angle)
    angle = tl.where(x < 0, 4 - angle, angle)
    return tl.where(y < 0, 8 - angle, angle)


@kernel
def _orientation_histograms(
    field: tl.tensor,
    corners: tl.tensor,
    result: tl.tensor,
    total: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    cell: tl.tensor,
    cells: tl.tensor,
    still: tl.tensor,
    bins: tl.constexpr,
    group: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program sums `group` cells, `lanes` pixels of each at a time."""
    index = tl.minimum(tl.program_id(0).to(tl.int64) * group + tl.arange(0, group), total - 1)
    patch, within = corners + index // (cells * cells) * 3, (index % (cells * cells)).to(tl.int32)
    top = tl.load(patch + 1) + within % cells * cell
    left = tl.load(patch + 2) + within // cells * cell
    origin = field + (tl.load(patch) * 2 * height + top) * width + left

    direction = tl.arange(0, 8)[None, :, None].to(tl.float32)
    votes = tl.zeros([group, 8, lanes], tl.float32)
    resting = tl.zeros([group, 1, lanes], tl.float32)
    start = 0
    while start < cell * cell:
        pixel = start + tl.arange(0, lanes)[None, None, :]
        source = origin[:, None, None] + (pixel // cell * width + pixel % cell)
        x = tl.load(source, pixel < cell * cell, 0.0)
        y = tl.load(source + height * width, pixel < cell * cell, 0.0)
        length = tl.sqrt_rn(x * x + y * y)
        if bins == 9:
            resting += tl.where((length <= still) & (pixel < cell * cell), 1.0, 0.0)
            length = tl.where(length <= still, 0.0, length)
        # Around the circle, the distance to a direction is 4 - |4 - |difference||.
        votes += length * tl.maximum(tl.abs(4 - tl.abs(_eighths(x, y) - direction)) - 3, 0.0)
        start += lanes
    out = result + index[:, None] * bins
    tl.store(out + tl.arange(0, 8)[None, :], tl.sum(votes, 2))
    if bins == 9:
        tl.store(out + 8, tl.sum(resting, 2))


def orientation_histograms(
    field: Tensor, corners: Tensor, cell: int, cells: int, still: float | None = None
) -> Tensor:
    bins = 8 if still is None else 9
    result = field.new_empty(len(corners), cells, cells, bins)
    total, group = len(corners) * cells * cells, block(8)
    if total:
        _orientation_histograms[(triton.cdiv(total, group),)](
            field.contiguous(),
            corners.contiguous(),
            result,
            total,
            *field.shape[2:],
            cell,
            cells,
            float(still or 0),
            bins=bins,
            group=group,
            lanes=block(16),
        )
    return result
