"""Estimating and cancelling camera motion (Wang and Schmid 2013)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar import ops
from lqar.features.base import Frames, as_frames
from lqar.features.motion.corners import corner_scores
from lqar.features.motion.flow import BYTES_PER_PIXEL, WINDOW, expand, match, optical_flow
from lqar.features.motion.homography import project, ransac_homography

CORNERS = 1000  # at most, a frame
MARGIN = 5  # pixels; the warp does not read this close to the edge
_SMALL_ROWS = 60  # about how many rows long-range matching works on


def camera_motion(frames: Frames, *, seed: int = 0) -> Tensor:
    """The homography of (x, y) from each of uint8 `[T, H, W]` to the next: `[T - 1, 3, 3]`."""
    frames = as_frames(frames)
    step = max(4, ops.batch_size(frames.device, BYTES_PER_PIXEL * frames[0].numel()))
    result = frames.new_empty(len(frames) - 1, 3, 3, dtype=torch.float32)
    for start in range(0, len(result), step):
        part = frames[start : start + step + 1]
        scores, flow = corner_scores(part[:-1]), optical_flow(part)
        result[start : start + step] = estimate(part[:-1], part[1:], scores, flow, seed)
    return result


def warped_flow(frames: Frames, *, seed: int = 0) -> Tensor:
    """`optical_flow` with the camera's motion cancelled: `[T - 1, 2, H, W]` as (dx, dy)."""
    frames = as_frames(frames)
    sizes = [(frames.shape[1], frames.shape[2])]
    homographies = camera_motion(frames, seed=seed)
    step = ops.batch_size(frames.device, BYTES_PER_PIXEL * frames[0].numel())
    result = homographies.new_empty(len(homographies), 2, *sizes[0])
    for start in range(0, len(result), step):
        before, after = frames[:-1][start : start + step], frames[1:][start : start + step]
        steady = cancel(before, after, homographies[start : start + step])
        result[start : start + step] = match(expand(before, sizes), expand(steady, sizes))[0]
    return result


def estimate(before: Tensor, after: Tensor, scores: Tensor, flow: Tensor, seed: int) -> Tensor:
    """Homographies `[N, 3, 3]` from frames `before` to frames `after`, both uint8 `[N, H, W]`.

    Each corner of `before`, by its `scores`, is matched twice: by `flow`, which is precise but
    short-sighted, and by a long-range search.
    """
    height, width = before.shape[1:]
    cell = max(3, math.ceil(math.sqrt(height * width / CORNERS)))
    strength, index = F.max_pool2d(scores[:, None], cell, ceil_mode=True, return_indices=True)
    corners = torch.stack((index % width, index // width), dim=-1).flatten(1, 3).float()
    near = ops.read_nearest(flow, corners[..., 0], corners[..., 1]).mT
    source = torch.cat((corners, corners), dim=1)
    target = source + torch.cat((near, _long_range_moves(before, after, corners)), dim=1)
    x, y = target.unbind(-1)
    in_view = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    return ransac_homography(source, target, in_view & (strength.flatten(1) > 0).repeat(1, 2), seed)


def cancel(before: Tensor, after: Tensor, homographies: Tensor) -> Tensor:
    """Frames `after` as the camera of `before` would have seen them, in whole grey levels.

    What has left the view is copied from `before`, and so appears still.
    """
    count, height, width = before.shape
    grid = ops.pixel_grid(height, width, before.device)
    points = project(homographies[:, None], grid.flatten(2)).view(count, 2, height, width)
    points = points.nan_to_num_(-1.0).clamp_(-1, max(height, width))
    x, y = points.unbind(1)
    seen = (x > MARGIN) & (x < width - 1 - MARGIN) & (y > MARGIN) & (y < height - 1 - MARGIN)
    # Steps of 1/32 pixel keep a still camera's estimate, never quite the identity, from blurring.
    warped = ops.sample(after[:, None].float(), points.mul_(32).round_().div_(32))[:, 0].round_()
    return torch.lerp(before.float(), warped, seen.float())


def _long_range_moves(before: Tensor, after: Tensor, corners: Tensor) -> Tensor:
    """How far corners `[N, M, 2]` move, for motion of up to about a third of the frame.

    Phase correlation finds the whole frame's shift. Flow on small frames, with that shift
    undone, adds each corner's own.
    """
    count = len(before)
    shrink = max(1, round(min(before.shape[1:]) / _SMALL_ROWS))
    first, second = (F.avg_pool2d(frames[:, None].float(), shrink) for frames in (before, after))
    height, width = first.shape[2:]
    shift = _phase_correlation(first[:, 0], second[:, 0])
    aligned = ops.sample(
        second, ops.pixel_grid(height, width, before.device) + shift[..., None, None]
    )
    [both] = expand(torch.cat((first, aligned))[:, 0], [(height, width)])
    flow = None
    for _ in range(2):
        flow = ops.flow_update(both[:count], both[count:], flow, WINDOW)
    assert flow is not None
    x, y = ((corners + 0.5) / shrink - 0.5).unbind(-1)
    return (ops.read_nearest(flow, x, y).mT + shift[:, None]) * shrink


def _phase_correlation(first: Tensor, second: Tensor) -> Tensor:
    """The whole-pixel shift from each of `first` to each of `second`: `[N, 2]` as (dx, dy)."""
    height, width = first.shape[1:]
    rows, columns = (torch.hann_window(n, False, device=first.device) for n in (height, width))
    both = torch.stack((first, second))
    spectra = torch.fft.rfft2((both - both.mean((2, 3), keepdim=True)) * rows[:, None] * columns)
    cross = spectra[1] * spectra[0].conj()
    # Half whitening: full whitening would favour noise and a codec's motionless block grid.
    peak = torch.fft.irfft2(cross / (cross.abs().sqrt() + 1e-6), s=(height, width))
    index = peak.flatten(1).argmax(1)
    dx = (index % width + width // 2) % width - width // 2
    dy = (index // width + height // 2) % height - height // 2
    return torch.stack((dx, dy), dim=1).float()
