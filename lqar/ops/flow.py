"""One iteration of Farnebäck's (2003) flow, in the form that dense trajectories use."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar.ops.dispatch import Primitive
from lqar.ops.separable import Taps, separable_filter


@Primitive
def flow_update(first: Tensor, second: Tensor, flow: Tensor | None, window: Taps) -> Tensor:
    """Re-estimate the flow between two polynomial expansions.

    Args:
        first, second: `[N, 5, H, W]`, the coefficients of x, y, x², y² and xy at each pixel.
        flow: `[N, 2, H, W]` as (dx, dy), the estimate so far. None stands for zeros.
        window: the taps of the neighbourhood over which each pixel's equations are pooled.

    Returns:
        The new flow, `[N, 2, H, W]`.
    """
    count, _, height, width = first.shape
    grid, edge_weight, inside = _geometry(height, width, first.device)
    if flow is not None:
        target = grid + flow
        second, inside = sample(second, target), _inside(target)

    # Each pixel says A d = r. Where it leaves the frame, only the first frame's terms are known.
    half = edge_weight / 2
    share = inside * half
    a = (first[:, 2:] * (edge_weight - share)).addcmul_(second[:, 2:], share)
    r = first[:, :2].addcmul(second[:, :2], inside, value=-1).mul_(half)  # 0 for equal frames
    axx, ayy, axy, rx, ry = *a.unbind(1), *r.unbind(1)
    axy *= 0.5
    if flow is not None:
        rx.addcmul_(axx, flow[:, 0]).addcmul_(axy, flow[:, 1])
        ry.addcmul_(axy, flow[:, 0]).addcmul_(ayy, flow[:, 1])

    # The normal equations G d = h, with G = A'A and h = A'r, pooled over the window.
    terms = first.new_empty(5, count, height, width)
    torch.mul(axx, axx, out=terms[0]).addcmul_(axy, axy)
    torch.mul(ayy, ayy, out=terms[1]).addcmul_(axy, axy)
    torch.add(axx, ayy, out=terms[2]).mul_(axy)
    torch.mul(axx, rx, out=terms[3]).addcmul_(axy, ry)
    torch.mul(axy, rx, out=terms[4]).addcmul_(ayy, ry)
    gxx, gyy, gxy, hx, hy = separable_filter(terms, window, window)

    result = first.new_empty(count, 2, height, width)
    torch.mul(gyy, hx, out=result[:, 0]).addcmul_(gxy, hy, value=-1)
    torch.mul(gxx, hy, out=result[:, 1]).addcmul_(gxy, hx, value=-1)
    determinant = (gxx * gyy).addcmul_(gxy, gxy, value=-1).add_(1e-3)
    return result.div_(determinant[:, None])


def sample(images: Tensor, points: Tensor) -> Tensor:
    """Read images `[N, C, H, W]` bilinearly at points `[N, 2, h, w]`, given as (x, y) in pixels."""
    if images.is_cpu:
        images.sum()  # one pass in order fills the cache, which scattered reads would do slowly
    unit = torch.empty_like(points)
    for axis, size in enumerate((images.shape[3], images.shape[2])):
        torch.mul(points[:, axis], 2 / max(1, size - 1), out=unit[:, axis])
    grid = unit.sub_(1).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=True)


def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Each pixel's own (x, y): float32 `[1, 2, H, W]`."""
    axes = (torch.arange(size, dtype=torch.float32, device=device) for size in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))[None]


def _inside(points: Tensor) -> Tensor:
    """1 where points `[N, 2, H, W]` lie inside the frame and short of its last row and column."""
    height, width = points.shape[2:]
    x, y = points.split(1, dim=1)
    return torch.minimum(x, y).ge_(0).mul_(x.clone().lt_(width - 1)).mul_(y.clone().lt_(height - 1))


@lru_cache(maxsize=16)
def _geometry(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The pixel grid, weights that distrust the five pixels nearest each edge, and `_inside`."""
    grid = pixel_grid(height, width, device)
    x, y = grid[0]
    gaps = torch.stack((x, y, width - 1 - x, height - 1 - y))
    weights = torch.where(gaps < 2, 0.14, torch.where(gaps < 5, 0.4472, 1.0)).prod(0)
    return grid, weights.float(), _inside(grid)
