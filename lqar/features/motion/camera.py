"""Estimating and cancelling camera motion (Wang and Schmid 2013)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar import ops
from lqar.features.base import Frames, as_frames
from lqar.features.motion.corners import corner_scores
from lqar.features.motion.flow import expand, match, optical_flow, over_pairs, refine
from lqar.features.motion.homography import project, ransac_homography

CORNERS = 1000  # at most, a frame
MARGIN = 5  # pixels; the warp does not read this close to the edge
_SMALL_ROWS = 60  # about how many rows long-range matching works on


def camera_motion(frames: Frames, *, seed: int = 0) -> Tensor:
    """The homography of (x, y) from each of uint8 `[T, H, W]` to the next: `[T - 1, 3, 3]`."""

    def between(part: Tensor) -> Tensor:
        return estimate(part, corner_scores(part[:-1]), optical_flow(part), seed)

    return over_pairs(between, as_frames(frames))


def warped_flow(frames: Frames, *, seed: int = 0) -> Tensor:
    """`optical_flow` with the camera's motion cancelled: `[T - 1, 2, H, W]` as (dx, dy)."""

    def between(part: Tensor) -> Tensor:
        sizes = [(part.shape[1], part.shape[2])]
        steady = cancel(part, camera_motion(part, seed=seed))
        return match(expand(part[:-1], sizes), expand(steady, sizes))[0]

    return over_pairs(between, as_frames(frames))


def estimate(frames: Tensor, scores: Tensor, flow: Tensor, seed: int) -> Tensor:
    """The homographies `[N, 3, 3]` between consecutive frames of uint8 `[N + 1, H, W]`.

    Each corner, by the `scores` of a pair's first frame, is matched twice: by `flow`, which is
    precise but short-sighted, and by a long-range search.
    """
    height, width = frames.shape[1:]
    cell = max(3, math.ceil(math.sqrt(height * width / CORNERS)))
    strength, index = F.max_pool2d(scores[:, None], cell, ceil_mode=True, return_indices=True)
    corners = torch.stack((index % width, index // width), dim=-1).flatten(1, 3).float()
    near = ops.read_nearest(flow, corners[..., 0], corners[..., 1]).mT
    source = torch.cat((corners, corners), dim=1)
    target = source + torch.cat((near, _long_range_moves(frames, corners)), dim=1)
    x, y = target.unbind(-1)
    in_view = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    return ransac_homography(source, target, in_view & (strength.flatten(1) > 0).repeat(1, 2), seed)


def cancel(frames: Tensor, homographies: Tensor) -> Tensor:
    """Each pair's second frame as the first one's camera would have seen it: `[N, H, W]`.

    What has left the view is copied from the first frame, and so appears still.
    """
    before, after = frames[:-1], frames[1:]
    count, height, width = before.shape
    grid = ops.pixel_grid(height, width, before.device)
    points = project(homographies[:, None], grid.flatten(2)).view(count, 2, height, width)
    points = points.nan_to_num_(-1.0).clamp_(-1, max(height, width))
    x, y = points.unbind(1)
    seen = (x > MARGIN) & (x < width - 1 - MARGIN) & (y > MARGIN) & (y < height - 1 - MARGIN)
    # Steps of 1/32 pixel keep a still camera's estimate, never quite the identity, from blurring.
    warped = ops.sample(after[:, None].float(), points.mul_(32).round_().div_(32))[:, 0].round_()
    return torch.lerp(before.float(), warped, seen.float())


def _long_range_moves(frames: Tensor, corners: Tensor) -> Tensor:
    """How far corners `[N, M, 2]` move, for motion of up to about a third of the frame.

    Phase correlation finds the whole frame's shift. Flow on small frames, with that shift
    undone, adds each corner's own.
    """
    shrink = max(1, round(min(frames.shape[1:]) / _SMALL_ROWS))
    small = F.avg_pool2d(frames[:, None].float(), shrink)
    height, width = small.shape[2:]
    shift = _phase_correlation(small[:, 0])
    grid = ops.pixel_grid(height, width, frames.device)
    aligned = ops.sample(small[1:], grid + shift[..., None, None])
    flow = refine(*(expand(images[:, 0], [(height, width)])[0] for images in (small[:-1], aligned)))
    x, y = ((corners + 0.5) / shrink - 0.5).unbind(-1)
    return (ops.read_nearest(flow, x, y).mT + shift[:, None]) * shrink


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
