"""The 5x5 median, as a network of minima and maxima that neighbouring pixels share."""

from collections.abc import Iterable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, maximum, minimum

from lqar.ops.device import batch_size
from lqar.ops.dispatch import Primitive


@Primitive
def median5(images: Tensor) -> Tensor:
    """The median of each 5x5 window of `[..., H, W]`, with the edge replicated.

    Once a window's columns and then its rows are sorted, its median is the median of three
    values: the largest on the diagonal before the anti-diagonal, the median on the anti-diagonal,
    and the smallest on the diagonal after it.
    """
    height, width = images.shape[-2:]
    stack = images.reshape(-1, height, width)
    result = stack.new_empty(stack.shape)
    step = batch_size(images.device, 160 * height * width)
    for source, target in zip(stack.split(step), result.split(step), strict=True):
        # In a flat buffer every shift is contiguous. Windows that straddle a row are never read.
        padded = F.pad(source, (2, 2, 2, 2), mode="replicate")
        rows = _sliding_ranks(padded.flatten(), width + 4, range(5))
        ranks = [_sliding_ranks(rows[i], 1, range(max(0, 3 - i), min(5, 6 - i))) for i in range(5)]
        before = reduce(maximum, (ranks[i][3 - i] for i in range(4)))
        after = reduce(minimum, (ranks[i][5 - i] for i in range(1, 5)))
        a, b, c, d, e = (ranks[i][4 - i] for i in range(5))
        low, high = maximum(minimum(a, b), minimum(c, d)), minimum(maximum(a, b), maximum(c, d))
        median = _median3(before, _median3(low, high, e), after)
        target.copy_(median.as_strided(target.shape, padded.stride()))
    return result.view(images.shape)


def _median3(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.clamp(c, minimum(a, b), maximum(a, b))


def _sliding_ranks(values: Tensor, stride: int, wanted: Iterable[int]) -> dict[int, Tensor]:
    """The wanted ranks, 0 to 4, among each five values that lie `stride` apart."""
    low, high = (pick(values[:-stride], values[stride:]) for pick in (minimum, maximum))
    near, far, fifth = slice(-3 * stride), slice(2 * stride, -stride), values[4 * stride :]
    inner = maximum(low[near], low[far]), minimum(high[near], high[far])
    four = (
        None,
        minimum(low[near], low[far]),
        minimum(*inner),
        maximum(*inner),
        maximum(high[near], high[far]),
        None,
    )
    return {rank: torch.clamp(fifth, four[rank], four[rank + 1]) for rank in wanted}
