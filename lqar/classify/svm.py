"""One-against-rest linear SVMs, all trained at once."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel, gram_kernel, implicit_kernel
from lqar.classify.newton import dot, dual_objective, primal_objective, solve
from lqar.classify.products import combine_rows, project_rows
from lqar.errors import DataError, SettingsError
from lqar.ops import full_precision

_MAX_GRAM_ROWS = 16_384  # a matrix of 1 GiB

logger = logging.getLogger("lqar")


@dataclass(frozen=True)
class LinearSVM:
    """One hyperplane for each of K classes: float32 `weights` [K, D] and `bias` [K]."""

    weights: Tensor
    bias: Tensor

    @full_precision()
    def scores(self, x: Tensor) -> Tensor:
        """The scores [N, K] of rows `x` [N, D]. A row's class is that of its highest score."""
        if x.shape[1:] != self.weights.shape[1:]:
            raise DataError(
                f"the SVM scores rows [N, {self.weights.shape[1]}], not shape {list(x.shape)}"
            )
        return (project_rows(self.weights, x).T + self.bias).contiguous()


@torch.no_grad()
@full_precision()
def fit_linear_svm(
    x: Tensor, labels: Tensor, *, c: float = 10.0, tolerance: float = 1e-4
) -> LinearSVM:
    """Minimise ½|w|² + ½b² + c Σ max(0, 1 - y (w·x + b))² for each class against the rest.

    Args:
        x: float32 [N, D], which is never copied or changed.
        labels: int64 [N], from 0 to K - 1. At least two classes must occur.
        c: the weight of the loss.
        tolerance: the share by which any class's objective may exceed its minimum. A duality
            gap proves that it does not; failing that, a warning is logged.

    Returns:
        K hyperplanes on the device of `x`, also when K is 2.
    """
    _check(x, labels, c, tolerance)
    classes = torch.arange(int(labels.max()) + 1, device=x.device)
    signs = 2 * (labels.to(x.device) == classes[:, None]).double() - 1
    ridge = 1 / (2 * c)
    for kernel, dtype in _kernels(x):
        beta, dual = solve(kernel, signs, ridge=ridge, tolerance=tolerance / 2)
        svm = LinearSVM(combine_rows(beta.to(dtype), x).float(), beta.sum(dim=1).float())
        weights = torch.cat([svm.weights, svm.bias[:, None]], dim=1).double()
        other = torch.cat([combine_rows(dual.to(dtype), x), dual.sum(dim=1, keepdim=True)], dim=1)
        upper = primal_objective(dot(weights, weights), svm.scores(x).T.double(), signs, ridge)
        lower = dual_objective(dot(other, other), dual, signs, ridge)
        gap = float(((upper - lower) / lower.clamp_min(0)).max())
        if gap <= tolerance:
            return svm
    logger.warning("the SVM stopped at a relative duality gap of %.2g, above %.2g", gap, tolerance)
    return svm


def _kernels(x: Tensor) -> Iterator[tuple[Kernel, torch.dtype]]:
    few_rows = len(x) <= min(x.shape[1], _MAX_GRAM_ROWS)
    yield gram_kernel(x) if few_rows else implicit_kernel(x), torch.float32
    yield implicit_kernel(x, dtype=torch.float64), torch.float64


def _check(x: Tensor, labels: Tensor, c: float, tolerance: float) -> None:
    for name, value in (("c", c), ("tolerance", tolerance)):
        if not 0 < value < math.inf:
            raise SettingsError(f"the SVM's {name} must be positive and finite, not {value}")
    if x.ndim != 2 or x.shape[1] == 0 or x.dtype != torch.float32:
        raise DataError(f"the SVM takes float32 rows [N, D], not {x.dtype} {list(x.shape)}")
    if labels.shape != x.shape[:1] or labels.dtype != torch.int64:
        raise DataError(
            f"the SVM takes int64 labels [{len(x)}], not {labels.dtype} {list(labels.shape)}"
        )
    if len(classes := labels.unique()) < 2:
        raise DataError(f"the SVM needs at least two classes, but the labels hold {len(classes)}")
    if classes[0] < 0:
        raise DataError(f"the SVM's labels must not be negative, but one is {int(classes[0])}")
    if not x.amin().isfinite() & x.amax().isfinite():
        raise DataError("the SVM's rows hold NaN or infinite values")
