"""Seeding points on a grid and following them through a flow field."""

import torch
from torch import Tensor

from lqar.ops.device import batch_size
from lqar.ops.dispatch import Primitive


@Primitive
def track(
    flow: Tensor, candidates: Tensor, occupied: Tensor, step: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Start a track in each candidate cell that holds no live one, and follow it for L steps.

    A path depends only on where it starts, so all possible ones are followed at once. Only the
    choice among them goes frame by frame.

    Args:
        flow: `[N + L - 1, 2, H, W]` as (dx, dy).
        candidates: bool `[N, H // step, W // step]`, the cells worth tracking on each frame.
        occupied: bool `[L, H // step, W // step]`, cells that earlier tracks hold on the first
            L frames.
        step: the cells' side in pixels.

    Returns:
        `points`, float32 `[N, cells, L + 1, 2]` as (x, y): the path from each frame and cell.
        `complete`, bool `[N, cells]`: the paths that were started and stayed inside the frame.
        `occupied` for the call that continues at frame N.
    """
    count, cells, length = len(candidates), candidates[0].numel(), len(occupied)
    batch = batch_size(flow.device, flow[0].nbytes * 4)
    parts = [
        _follow(flow[t : t + batch + length - 1], candidates[t : t + batch], step)
        for t in range(0, count, batch)
    ]
    paths, visits, inside = (torch.cat(tensors) for tensors in zip(*parts, strict=True))

    free = candidates.new_ones(count + length, cells + 1)
    free[:length, :cells] = ~occupied.flatten(1)
    free[:count, :cells] &= candidates.flatten(1)
    for frame in range(count):
        held = visits[frame].where(free[frame, :cells], cells)
        free[frame + 1 : frame + length].scatter_(1, held, False)
    complete = free[:count, :cells] & inside
    return paths.permute(0, 3, 1, 2), complete, ~free[count:, :cells].reshape(occupied.shape)


def _follow(flow: Tensor, candidates: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
    """Follow a path from every cell of every frame.

    Returns its points `[N, L + 1, 2, cells]`; its cell on each of the next frames
    `[N, L - 1, cells]`, with one past the last for none; and whether it lasts, `[N, cells]`.
    """
    count, rows, columns = candidates.shape
    length, cells = len(flow) - count + 1, rows * columns
    height, width = flow.shape[2:]
    cell = torch.arange(cells, device=flow.device)
    paths = flow.new_empty(count, length + 1, 2, cells)
    paths[:, 0] = torch.stack((cell % columns, cell // columns)) * step + step // 2
    for age in range(length):
        moves = read_nearest(flow[age : age + count], *paths[:, age].unbind(1))
        torch.add(paths[:, age], moves, out=paths[:, age + 1])

    # Masks are floats here, because a CPU handles those several times faster than booleans.
    x, y = paths[:, 1:].unbind(2)
    inside = torch.minimum(torch.minimum(x, width - x), torch.minimum(y, height - y)).gt_(0)
    for age in range(1, length):
        inside[:, age] *= inside[:, age - 1]
    column, row = paths[:, 1:-1].floor().div_(step).floor_().unbind(2)
    holds = torch.maximum(column - columns, row - rows).lt_(0).mul_(inside[:, :-1])
    visits = torch.add(column, row, alpha=columns).sub_(cells).mul_(holds).add_(cells).long()
    return paths, visits, inside[:, -1] > 0


def read_nearest(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Read images `[N, C, H, W]` at the pixels nearest to points `[N, M]`: `[N, C, M]`."""
    _, channels, height, width = images.shape
    column, row = x.round().clamp_(0, width - 1).long(), y.round().clamp_(0, height - 1).long()
    index = column.add_(row, alpha=width)
    return images.flatten(2).gather(2, index[:, None].expand(-1, channels, -1))
