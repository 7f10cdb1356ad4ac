"""Dot products between two sets of rows, and the nearest words that they give."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lqar.ops.device import full_precision, in_batches

_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_GROUP = 64


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The dot product of each row of `a` [M, D] with each row of `b` [N, D], as [M, N]."""
    packed = b.is_contiguous() or b.T.is_contiguous()  # else oneDNN is a thousand times slower
    if _HAS_ONEDNN and a.is_cpu and a.dtype == torch.float32 and packed and a.numel():
        # `@` goes to MKL, which runs at half of oneDNN's speed on AMD processors. This is the
        # operator that torch.compile emits; the public way in copies both operands.
        return torch.ops.mkldnn._linear_pointwise(a.contiguous(), b, None, "none", [], "")
    return a @ b.T


@full_precision()
def nearest_words(rows: Tensor, words: Tensor) -> Tensor:
    """For each of rows `[N, D]`, the index of the nearest of words `[K, D]`: int64 `[N]`."""
    # The nearest word has the largest r·w - |w|²/2. The words that fill the last group never do.
    spare = -len(words) % _GROUP
    offsets = F.pad(words.square().sum(1) / -2, (0, spare), value=torch.finfo(words.dtype).min)
    table = torch.cat((F.pad(words, (0, 0, 0, spare)), offsets[:, None]), dim=1)

    def nearest(block: Tensor) -> Tensor:
        # `amax` is many times faster than `argmax`, so it first finds the best group.
        scores = inner(F.pad(block, (0, 1), value=1), table).unflatten(1, (-1, _GROUP))
        group = scores.amax(2).argmax(1)
        return group * _GROUP + scores[torch.arange(len(block), device=block.device), group].argmax(
            1
        )

    return in_batches(nearest, 8 * len(table), rows)
