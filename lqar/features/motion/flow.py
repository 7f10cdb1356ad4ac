"""Farnebäck's (2003) optical flow, as Wang et al. (2013) compute it for dense trajectories."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar import ops
from lqar.errors import DataError, SettingsError
from lqar.features.base import Frames, as_frames
from lqar.features.motion.pyramid import FACTOR, Size, level_sizes, resize

WINDOW = ops.gaussian(1.5, 5)
BYTES_PER_PIXEL = 400  # working memory, which sizes batches of frames


def _polynomial_taps() -> tuple[ops.Taps, ops.Taps, ops.Taps]:
    """Filters for the weighted least-squares coefficients of 1, u and u² along one axis.

    The last two sum to zero, so they are restated for the differences between adjacent pixels.
    Flat video then gives exactly zero, and not rounding noise whose sign would decide whether a
    pixel on the edge leaves the frame.
    """
    weights = dict(zip(range(-7, 8), ops.gaussian(1.5, 7), strict=True))
    m2, m4 = (sum(g * u**power for u, g in weights.items()) for power in (2, 4))
    slope = [g * u / m2 for u, g in weights.items()]
    curvature = [g * (u * u - m2) / (m4 - m2 * m2) for u, g in weights.items()]
    first, second = (
        tuple(math.fsum(t[i + 1 :]) for i in range(len(t))) for t in (slope, curvature)
    )
    return tuple(weights.values()), first, second


_POLYNOMIAL = _polynomial_taps()
_POWERS = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))  # of x and y, in `ops.flow_update`'s order


def optical_flow(frames: Frames, *, levels: int = 1) -> Tensor:
    """The flow from each of uint8 `[T, H, W]` to the next: `[T - 1, 2, H, W]` as (dx, dy).

    One level follows about 3 pixels a frame, and each further level √2 times more.
    """
    frames = as_frames(frames)
    if levels < 1:
        raise SettingsError(f"levels must be at least 1, not {levels}")
    sizes = level_sizes(frames.shape[1], frames.shape[2], levels, smallest=8)

    def between(part: Tensor) -> Tensor:
        pyramid = expand(part, sizes)
        return match([level[:-1] for level in pyramid], [level[1:] for level in pyramid])[0]

    return over_pairs(between, frames)


def block_length(frames: Tensor) -> int:
    """How many frames to take through all levels together.

    On a CPU that is several of the cache's batches, so that small levels have enough to work on.
    """
    frame_bytes = BYTES_PER_PIXEL * frames.shape[1] * frames.shape[2]
    return ops.batch_size(frames.device, frame_bytes if frames.is_cuda else frame_bytes // 10)


def over_pairs(function: Callable[[Tensor], Tensor], frames: Tensor) -> Tensor:
    """Apply a function of n + 1 frames, with n results, to a whole clip in bounded memory."""
    if len(frames) < 2 or min(frames.shape[1:]) < 8:
        raise DataError(f"flow needs 2 or more frames of at least 8x8, not {list(frames.shape)}")
    step = block_length(frames)
    return torch.cat([function(frames[t : t + step + 1]) for t in range(0, len(frames) - 1, step)])


def expand(frames: Tensor, sizes: list[Size], earlier: list[Tensor] | None = None) -> list[Tensor]:
    """Fit a quadratic around each pixel of `[N, H, W]`: `[N, 5, h, w]` at each level.

    If `earlier` is given, it is a result whose last frame is the first of these, and is reused.
    """
    known = 0 if earlier is None else 1
    images = frames[known:, None].float()
    pyramid = []
    for level, size in enumerate(sizes):
        sigma = (FACTOR**level - 1) / 2
        taps = ops.gaussian(sigma, max(1, round(5 * sigma) // 2)) if level else (0.25, 0.5, 0.25)
        smooth = resize(ops.separable_filter(images, taps, taps, "mirror"), size)[:, 0]
        result = images.new_empty(len(frames), len(_POWERS), *size)
        if earlier is not None:
            result[0] = earlier[level][-1]
        step = ops.batch_size(frames.device, 100 * size[0] * size[1])
        for source, target in zip(smooth.split(step), result[known:].split(step), strict=True):
            _fit_quadratics(source, target)
        pyramid.append(result)
    return pyramid


def _fit_quadratics(images: Tensor, out: Tensor) -> None:
    """Write the coefficients of `[N, H, W]` to `[N, 5, H, W]`."""
    # The outermost differences are zero, and so are all that a replicated border makes of them.
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    across, down = padded.diff(dim=2), padded.diff(dim=1)
    sources = across[:, :-1], down[:, :, :-1]
    for term, (x, y) in enumerate(_POWERS):
        source = across.diff(dim=1) if x and y else sources[not x]
        out[:, term] = ops.separable_filter(source, _POLYNOMIAL[y], _POLYNOMIAL[x])[:, 1:, 1:]


def match(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    """The median-filtered flow between two results of `expand`: `[N, 2, h, w]` at each level."""
    flows: list[Tensor] = []
    for before, after in zip(reversed(first), reversed(second), strict=True):
        height, width = before.shape[2:]
        guess = [resize(flows[0] * FACTOR, (height, width))] if flows else []
        flow = ops.in_batches(refine, BYTES_PER_PIXEL * height * width, before, after, *guess)
        flows.insert(0, ops.median5(flow))
    return flows


def refine(before: Tensor, after: Tensor, guess: Tensor | None = None) -> Tensor:
    """Two iterations at one level."""
    return ops.flow_update(before, after, ops.flow_update(before, after, guess, WINDOW), WINDOW)
