"""Binary codes from integer filters, in exact arithmetic.

`frames` is uint8 `[B, T, H, W]`. `filters` is int16 `[bits, t, h, w]`, flat along one of t, h and
w. Taps are at most ±2047 and 255 times the sum of the positive, or the negative, ones is under
2²⁴, so every partial sum is an integer that float32 holds. Only voxels where the filter fits have
a result.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar.ops.device import batch_size, full_precision
from lqar.ops.dispatch import Primitive


@full_precision()
def filter_responses(frames: Tensor, filters: Tensor) -> Tensor:
    """Correlate frames with each filter: float32 `[B, T-t+1, H-h+1, W-w+1, bits]`."""
    across = _flat_axis(filters)
    slices = frames.movedim(across, 1).to(torch.float32, memory_format=torch.contiguous_format)
    images = slices.flatten(0, 1).unsqueeze(-1).movedim(-1, 1)  # channels last: bits are adjacent
    responses = F.conv2d(images, filters.movedim(across, 1).to(images))
    return responses.movedim(1, -1).unflatten(0, slices.shape[:2]).movedim(1, across)


@full_precision()
def binary_codes(frames: Tensor, filters: Tensor, threshold: int) -> Tensor:
    """Set bit k where filter k's response exceeds `threshold`: int32 `[B, T-t+1, H-h+1, W-w+1]`."""
    across = _flat_axis(filters)
    bits = filter_responses(frames, filters).movedim(across, 1).gt_(threshold)  # in memory order
    place_values = (1 << torch.arange(len(filters), device=frames.device)).float()
    return (bits @ place_values).int().movedim(1, across)


def _flat_axis(filters: Tensor) -> int:
    return filters.shape.index(1, 1)


@Primitive
def code_histograms(frames: Tensor, filters: Tensor, threshold: int) -> Tensor:
    """Count each clip's `binary_codes`: int64 `[B, 2**bits]`."""
    bits, depth = filters.shape[:2]
    counts = frames.new_zeros(len(frames), 2**bits, dtype=torch.int64)
    # CUDA's own convolution unfolds its input, which takes a float for each tap of each voxel.
    floats = 2 * bits + (filters[0].numel() if frames.is_cuda else 0)
    step = batch_size(frames.device, 4 * floats * frames.shape[2] * frames.shape[3])
    for clip, total in zip(frames, counts, strict=True):
        for start in range(0, len(clip) - depth + 1, step):
            codes = binary_codes(clip[None, start : start + step + depth - 1], filters, threshold)
            total += codes.movedim(_flat_axis(filters), 1).flatten().bincount(minlength=2**bits)
    return counts
