"""Code histograms as two tensor-core products, with no responses or codes in memory.

The first product filters: grey levels and taps are exact in float16, and their sums in float32.
The second counts: split a code into its high and low bits, and the histogram is the one-hot
matrix of the high part times that of the low part. It takes the same time whether the votes are
spread out or, as on flat video, all fall in one bin.
"""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from lqar_kernels.launch import block, kernel

_TAPS = 32  # to a product
_FILTERS = 16  # the most bits, and the fewest columns that a product takes
_PRODUCT_BITS = 12  # a larger histogram would not fit in registers, and is counted with atomics


@kernel
def _code_histograms(
    frames: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    counts: tl.tensor,
    threshold: tl.tensor,
    clip_stride: tl.tensor,
    frame_stride: tl.tensor,
    row_stride: tl.tensor,
    depth: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    share: tl.tensor,
    bits: tl.constexpr,
    side: tl.constexpr,
    steps: tl.constexpr,
    taps: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program counts `share` of one frame's `pixels` in a `side` by `side` histogram."""
    shares = tl.cdiv(pixels, share)
    frame = (tl.program_id(0) // shares).to(tl.int64)
    frames += frame // depth * clip_stride + frame % depth * frame_stride
    counts += frame // depth << bits
    start = tl.program_id(0) % shares * share
    stop = tl.minimum(start + share, pixels)

    bit, half = tl.arange(0, 16), tl.arange(0, max(side, 16))
    histogram = tl.zeros([max(side, 16), max(side, 16)], tl.float32)
    while start < stop:
        pixel = start + tl.arange(0, lanes)
        safe = tl.minimum(pixel, stop - 1)
        corner = safe // width * row_stride + safe % width
        response = tl.zeros([16, lanes], tl.float32)
        for step in tl.static_range(steps):
            tap = step * taps + tl.arange(0, taps)
            grey = tl.load(frames + (tl.load(offsets + tap)[:, None] + corner[None, :]))
            filters = tl.load(weights + tap[None, :] * 16 + bit[:, None])
            response = tl.dot(filters, grey.to(tl.float16), response)
        is_set = (response > threshold) & (bit[:, None] < bits)
        code = tl.sum(tl.where(is_set, 1 << bit[:, None], 0), 0)
        if side:
            high = half[:, None] == tl.where(pixel < stop, code // side, -1)[None, :]
            low = (code % side)[:, None] == half[None, :]
            histogram = tl.dot(high.to(tl.float16), low.to(tl.float16), histogram)
        else:
            tl.atomic_add(counts + code, 1, pixel < stop, sem="relaxed")
        start += lanes
    if side:
        bins = counts + half[:, None] * side + half[None, :]
        tl.atomic_add(bins, histogram.to(tl.int64), histogram > 0, sem="relaxed")


def code_histograms(frames: Tensor, filters: Tensor, threshold: int) -> Tensor:
    frames = frames if frames.stride(3) == 1 else frames.contiguous()
    bits = len(filters)
    depth, height, width = (frames.shape[i] - filters.shape[i] + 1 for i in (1, 2, 3))
    taps = tuple(filters.flatten().tolist())
    offsets, weights = _tap_table(taps, filters.shape, frames.stride()[1:3], frames.device)
    counts = frames.new_zeros(len(frames), 2**bits, dtype=torch.int64)
    share = 16384  # enough to repay flushing a histogram, and far below float32's 2²⁴
    _code_histograms[(len(frames) * depth * triton.cdiv(height * width, share),)](
        frames,
        offsets,
        weights,
        counts,
        float(threshold),
        *frames.stride()[:3],
        depth,
        height * width,
        width,
        share,
        bits=bits,
        side=max(16, 1 << (bits + 1) // 2) if bits <= _PRODUCT_BITS else 0,
        steps=len(offsets) // _TAPS,
        taps=_TAPS,
        lanes=block(128),
    )
    return counts


@lru_cache(maxsize=64)
def _tap_table(
    taps: tuple[int, ...], shape: torch.Size, strides: tuple[int, ...], device: torch.device
) -> tuple[Tensor, Tensor]:
    """The taps that any filter uses, padded with zeros: offsets `[K]` and weights `[K, 16]`."""
    filters = torch.tensor(taps).view(shape)
    used = filters.any(0)
    offsets = (used.nonzero() * torch.tensor([*strides, 1])).sum(1)
    padding = -len(offsets) % _TAPS
    weights = torch.nn.functional.pad(filters[:, used].T, (0, _FILTERS - shape[0], 0, padding))
    offsets = torch.nn.functional.pad(offsets, (0, padding))
    return offsets.to(device, torch.int32), weights.to(device, torch.float16).contiguous()
