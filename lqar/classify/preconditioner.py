"""A randomised Nyström preconditioner, restricted to active sets.

What clips have in common gives the kernel a few eigenvalues thousands of times the rest, and
what is peculiar to each clip gives it a diagonal. One sketch of both serves every class.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel
from lqar.classify.products import block_length

_RANK = 128


@dataclass(frozen=True)
class Sketch:
    """A kernel as about F Fᵀ + diag(remainder), with `factor` F [N, R] and `remainder` [N]."""

    factor: Tensor
    remainder: Tensor


def sketch_kernel(kernel: Kernel) -> Sketch:
    """Find the leading eigenvectors from two products with a fixed random matrix."""
    n = len(kernel.diagonal)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(min(_RANK, n), n, generator=generator, device="cpu").to(kernel.diagonal)
    basis = torch.linalg.qr(kernel.apply(noise).T).Q
    image = kernel.apply(basis.T)
    values, vectors = torch.linalg.eigh(image @ basis)
    # Eigenvalues this far below the largest are rounding noise, and may be negative.
    factor = image.T @ (vectors * values.clamp_min(1e-7 * values[-1]).rsqrt())
    return Sketch(factor, (kernel.diagonal - factor.square().sum(dim=1)).clamp_min(0))


def approximate_inverse(sketch: Sketch, active: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
    """An operator on rows [K, N]: the inverse of sketch + ridge on each row's `active` samples.

    By the Woodbury identity it takes one [R, R] factorisation a row.
    """
    factor = sketch.factor
    scale = active / (sketch.remainder + ridge)
    identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)

    # Most samples soon become inactive, so only the active ones are gathered.
    count = int(active.sum(dim=1).max())
    chosen = active.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
    rows = block_length(factor.device, factor[:count].nbytes)
    cores = []
    for samples, weights in zip(chosen.split(rows), scale.split(rows), strict=True):
        weighted = factor[samples].mul_(weights.gather(1, samples).sqrt_()[:, :, None])
        cores.append(identity + weighted.mT @ weighted)
    root = torch.linalg.cholesky_ex(torch.cat(cores)).L
    whiten = torch.linalg.solve_triangular(root, identity.expand_as(root), upper=False)

    def apply(residual: Tensor) -> Tensor:
        leading = ((scale * residual) @ factor)[:, None] @ whiten.mT @ whiten
        return torch.addmm(residual, leading[:, 0], factor.T, alpha=-1).mul_(scale)

    return apply
