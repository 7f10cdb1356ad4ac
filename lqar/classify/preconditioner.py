"""An approximate inverse of the kernel on each class's active set."""

from collections.abc import Callable

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel
from lqar.classify.products import block_length

_RANK = 64


def nystrom_factor(kernel: Kernel) -> Tensor:
    """F [R, N] such that FᵀF holds the kernel's largest eigenvalues, by a randomised sketch."""
    n = len(kernel.diagonal)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(min(_RANK, n), n, generator=generator).to(kernel.diagonal)
    basis = torch.linalg.qr(kernel.apply(noise).T).Q.T
    sketch = kernel.apply(basis)
    values, vectors = torch.linalg.eigh(sketch @ basis.T)
    # Eigenvalues this far below the largest are rounding noise, and may be negative.
    values = values.clamp_min(1e-7 * values[-1])
    return (vectors * values.rsqrt()).T @ sketch


def preconditioner(
    kernel: Kernel, factor: Tensor, active: Tensor, ridge: float
) -> Callable[[Tensor], Tensor]:
    """Multiplication of rows [K, N] by about the inverse of kernel + ridge on `active` [K, N].

    The kernel is taken as FᵀF plus a diagonal, which the Woodbury identity inverts through one
    [R, R] matrix a class.
    """
    remainder = (kernel.diagonal - factor.square().sum(dim=0)).clamp_min(0)
    scale = active / (remainder + ridge)
    blocks = scale.split(block_length(factor.device, factor.nbytes))
    core = torch.cat([(block[:, None] * factor) @ factor.T for block in blocks])
    core.diagonal(dim1=1, dim2=2).add_(1)
    inverse = torch.linalg.inv_ex(core).inverse

    def apply(rows: Tensor) -> Tensor:
        low_rank = (inverse @ ((scale * rows) @ factor.T)[:, :, None])[:, :, 0]
        return torch.addmm(rows, low_rank, factor, alpha=-1).mul_(scale)

    return apply
