"""Products with a matrix that is too large to copy."""

import torch
from torch import Tensor

from lqar.ops import batch_size, inner

_MAX_BLOCK_BYTES = 256 << 20  # enough to keep a GPU busy; more would only hold its memory


def block_length(device: torch.device, item_bytes: int) -> int:
    """How many rows or columns, of `item_bytes` working memory each, to take at once."""
    return max(1, min(batch_size(device, item_bytes), _MAX_BLOCK_BYTES // max(1, item_bytes)))


def combine_rows(coefficients: Tensor, x: Tensor) -> Tensor:
    """`coefficients` [K, N] times `x` [N, D], as [K, D] in the precision of `coefficients`."""
    rows = _rows(x, coefficients.dtype)
    total = coefficients.new_zeros(len(coefficients), x.shape[1])
    for part, block in zip(coefficients.split(rows, dim=1), x.split(rows), strict=True):
        total += inner(part, block.to(total.dtype).T)
    return total


def project_rows(weights: Tensor, x: Tensor) -> Tensor:
    """`weights` [K, D] times the transpose of `x` [N, D], as [K, N] in the weights' precision."""
    blocks = x.split(_rows(x, weights.dtype))
    return torch.cat([inner(block.to(weights.dtype), weights).T for block in blocks], dim=1)


def _rows(x: Tensor, dtype: torch.dtype) -> int:
    return block_length(x.device, x.shape[1] * dtype.itemsize)
