"""Farnebäck's (2003) optical flow, as Wang et al. (2013) compute it for dense trajectories."""

import torch
from torch import Tensor

from lqar import ops
from lqar.errors import SettingsError
from lqar.features.base import Frames, as_frames
from lqar.features.motion.pyramid import FACTOR, Size, level_sizes, resize

ITERATIONS = 2
WINDOW = ops.gaussian(1.5, 5)
BYTES_PER_PIXEL = 200  # working memory, which sizes batches of frames


def _polynomial_taps() -> tuple[ops.Taps, ops.Taps, ops.Taps]:
    """Filters for the weighted least-squares coefficients of 1, u and u² along one axis."""
    weights = dict(zip(range(-7, 8), ops.gaussian(1.5, 7), strict=True))
    m2, m4 = (sum(g * u**power for u, g in weights.items()) for power in (2, 4))
    return (
        tuple(weights.values()),
        tuple(g * u / m2 for u, g in weights.items()),
        tuple(g * (u * u - m2) / (m4 - m2 * m2) for u, g in weights.items()),
    )


_POLYNOMIAL = _polynomial_taps()
_POWERS = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))  # of x and y, in `ops.flow_update`'s order


def optical_flow(frames: Frames, *, levels: int = 1) -> Tensor:
    """The flow from each of uint8 `[T, H, W]` to the next: `[T - 1, 2, H, W]` as (dx, dy).

    One level follows about 3 pixels a frame, and each further level √2 times more.
    """
    frames = as_frames(frames)
    if levels < 1:
        raise SettingsError(f"levels must be at least 1, not {levels}")
    height, width = frames.shape[1:]
    sizes = level_sizes(height, width, levels)
    result = frames.new_empty(len(frames) - 1, 2, height, width, dtype=torch.float32)
    step = max(4, ops.batch_size(frames.device, BYTES_PER_PIXEL * height * width))
    for start in range(0, len(result), step):
        pyramid = expand(frames[start : start + step + 1], sizes)
        result[start : start + step] = match([p[:-1] for p in pyramid], [p[1:] for p in pyramid])[0]
    return result


def expand(frames: Tensor, sizes: list[Size]) -> list[Tensor]:
    """Fit a quadratic around each pixel of `[N, H, W]`: `[N, 5, h, w]` at each level."""
    images = frames[:, None].float()
    pyramid = []
    for level, size in enumerate(sizes):
        sigma = (FACTOR**level - 1) / 2
        taps = ops.gaussian(sigma, max(1, round(5 * sigma) // 2)) if level else (0.25, 0.5, 0.25)
        image = resize(ops.blur(images, taps, "mirror"), size)
        columns = [ops.correlate(image, taps, -2) for taps in _POLYNOMIAL]
        terms = [ops.correlate(columns[y], _POLYNOMIAL[x], -1) for x, y in _POWERS]
        pyramid.append(torch.cat(terms, dim=1))
    return pyramid


def match(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    """The median-filtered flow between two results of `expand`: `[N, 2, h, w]` at each level."""
    flows: list[Tensor] = []
    for before, after in zip(reversed(first), reversed(second), strict=True):
        size = before.shape[2], before.shape[3]
        flow = resize(flows[0], size).mul(FACTOR) if flows else None
        for _ in range(ITERATIONS - 1):
            flow = ops.flow_update(before, after, flow, WINDOW)
        flows.insert(0, ops.median5(ops.flow_update(before, after, flow, WINDOW)))
    return flows
