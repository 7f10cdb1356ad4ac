"""Rough matches over long distances, where Wang and Schmid (2013) use SURF."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar import ops
from lqar.features.motion.flow import expand, refine

_ROWS = 60  # about the short side of the small frames


def coarse_matches(frames: Tensor, points: Tensor) -> tuple[Tensor, int]:
    """Where points `[N, M, 2]` go between consecutive frames of uint8 `[N + 1, H, W]`.

    Phase correlation finds the whole frame's shift, up to about a quarter of its size. Flow on
    small frames, with that shift undone, adds each point's own.

    Returns:
        The points' new (x, y), and the size of a small frame's pixel, which is their precision.
    """
    shrink = max(1, round(min(frames.shape[1:]) / _ROWS))
    small = F.avg_pool2d(frames[:, None].float(), shrink)
    height, width = small.shape[2:]
    shift = _phase_correlation(small[:, 0])
    grid = ops.pixel_grid(height, width, frames.device)
    aligned = ops.sample(small[1:], grid + shift[..., None, None])
    flow = refine(*(expand(images[:, 0], [(height, width)])[0] for images in (small[:-1], aligned)))
    x, y = ((points + 0.5) / shrink - 0.5).unbind(-1)
    return points + (ops.read_nearest(flow, x, y).mT + shift[:, None]) * shrink, shrink


def _phase_correlation(images: Tensor) -> Tensor:
    """The whole-pixel shift from each of `[N + 1, H, W]` to the next: `[N, 2]` as (dx, dy)."""
    height, width = images.shape[1:]
    rows, columns = (torch.hann_window(n, False, device=images.device) for n in (height, width))
    spectra = torch.fft.rfft2(
        (images - images.mean((1, 2), keepdim=True)) * rows[:, None] * columns
    )
    cross = spectra[1:] * spectra[:-1].conj()
    # Half whitening: full whitening would favour noise and a codec's motionless block grid.
    peak = torch.fft.irfft2(cross / (cross.abs().sqrt() + 1e-6), s=(height, width))
    index = peak.flatten(1).argmax(1)
    dx = (index % width + width // 2) % width - width // 2
    dy = (index // width + height // 2) % height - height // 2
    return torch.stack((dx, dy), dim=1).float()
