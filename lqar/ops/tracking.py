"""Seeding points on a grid and following them through a flow field."""

import torch
from torch import Tensor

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
    count, rows, columns = candidates.shape
    length, cells = len(occupied), rows * columns
    height, width = flow.shape[2:]
    cell = torch.arange(cells, device=flow.device)
    paths = flow.new_empty(length + 1, 2, count, cells)
    paths[0] = (torch.stack((cell % columns, cell // columns)) * step + step // 2)[:, None]

    # Where each path is on each of its next L - 1 frames. Column `cells` stands for nowhere.
    visits = cell.new_empty(count, length - 1, cells)
    inside = candidates.flatten(1).clone()
    for age in range(length):
        moves = read_nearest(flow[age : age + count], *paths[age])
        x, y = torch.add(paths[age], moves.transpose(0, 1), out=paths[age + 1])
        inside &= (x > 0) & (x < width) & (y > 0) & (y < height)
        if age < length - 1:
            column, row = paths[age + 1].floor().div_(step).floor_()
            holds = inside & (column < columns) & (row < rows)
            visits[:, age] = column.add_(row, alpha=columns).masked_fill_(~holds, cells)

    free = candidates.new_ones(count + length, cells + 1)
    free[:length, :cells] = ~occupied.flatten(1)
    free[:count, :cells] &= candidates.flatten(1)
    for frame in range(count):
        held = visits[frame].where(free[frame, :cells], cells)
        free[frame + 1 : frame + length].scatter_(1, held, False)
    complete = free[:count, :cells] & inside
    return paths.permute(2, 3, 0, 1), complete, ~free[count:, :cells].reshape(occupied.shape)


def read_nearest(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Read images `[N, C, H, W]` at the pixels nearest to points `[N, M]`: `[N, C, M]`."""
    _, channels, height, width = images.shape
    column, row = x.round().clamp_(0, width - 1).long(), y.round().clamp_(0, height - 1).long()
    index = column.add_(row, alpha=width)
    return images.flatten(2).gather(2, index[:, None].expand(-1, channels, -1))
