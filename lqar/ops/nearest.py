"""Nearest words of a codebook."""

import torch
from torch import Tensor

from lqar.ops.device import batch_size, full_precision


@full_precision()
def nearest_words(rows: Tensor, words: Tensor) -> Tensor:
    """For each of rows `[N, D]`, the index of the nearest of words `[K, D]`: int64 `[N]`."""
    half_norms = words.square().sum(1) / 2
    blocks = rows.split(batch_size(rows.device, 16 * len(words)))
    return torch.cat([torch.addmm(half_norms, b, words.T, alpha=-1).min(1).indices for b in blocks])
