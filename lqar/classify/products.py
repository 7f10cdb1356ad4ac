"""Products with a matrix that is too large to copy."""

import torch
from torch import Tensor

from lqar.ops import batch_size

_MAX_BLOCK_BYTES = 256 << 20  # enough to keep a GPU busy; more would only hold its memory
_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def block_length(device: torch.device, item_bytes: int) -> int:
    """How many rows or columns, of `item_bytes` working memory each, to take at once."""
    return max(1, min(batch_size(device, item_bytes), _MAX_BLOCK_BYTES // max(1, item_bytes)))


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The dot product of each row of `a` [M, D] with each row of `b` [N, D], as [M, N]."""
    packed = b.is_contiguous() or b.T.is_contiguous()  # else oneDNN is a thousand times slower
    if _HAS_ONEDNN and a.is_cpu and a.dtype == torch.float32 and packed and a.numel():
        # `@` goes to MKL, which runs at half of oneDNN's speed on AMD processors. This is the
        # operator that torch.compile emits; the public way in copies both operands.
        return torch.ops.mkldnn._linear_pointwise(a.contiguous(), b, None, "none", [], "")
    return a @ b.T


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
