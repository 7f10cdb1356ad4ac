"""One-against-rest linear SVMs, all trained at once."""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel, gram_kernel, implicit_kernel
from lqar.classify.newton import Point, dual_objective, primal_objective, solve
from lqar.classify.products import combine_rows, project_rows
from lqar.errors import DataError, SettingsError
from lqar.ops import full_precision

_MAX_GRAM_ROWS = 16_384  # a matrix of 1 GiB
_COLUMNS = 4096  # of the weights at once, so that their running sums stay in the cache

logger = logging.getLogger("lqar")


@dataclass(frozen=True)
class LinearSVM:
    """One hyperplane for each of K classes: float32 `weights` [K, D] and `bias` [K]."""

    weights: Tensor
    bias: Tensor

    @torch.no_grad()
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
    few_rows = len(x) <= min(x.shape[1], _MAX_GRAM_ROWS)
    fast = gram_kernel(x) if few_rows else implicit_kernel(x)

    def attempt(kernel: Kernel, start: Point | None = None) -> tuple[LinearSVM, Point, float]:
        # Half of the tolerance is left for the kernel's rounding, which the solver cannot see.
        beta, dual = solve(kernel, signs, ridge=ridge, tolerance=tolerance / 2, start=start)
        return _certify(x, signs, beta, dual, ridge)

    svm, point, gap = attempt(fast)
    if not gap <= tolerance:  # rounding matters, as with a large c and classes that overlap
        svm, point, gap = attempt(fast, point)
    if not gap <= tolerance:  # float32 is not enough, as with values far above a histogram's
        svm, point, gap = attempt(implicit_kernel(x, dtype=torch.float64))
    if not gap <= tolerance:
        logger.warning(
            "the SVM did not converge: its relative duality gap is %.2g, above the tolerance of "
            "%.2g. Normalise the rows, lower c or raise the tolerance",
            gap,
            tolerance,
        )
    return svm


def _certify(
    x: Tensor, signs: Tensor, beta: Tensor, dual: Tensor, ridge: float
) -> tuple[LinearSVM, Point, float]:
    """The SVM of `beta`, its true scores, and its worst relative gap: all from `x` itself."""
    both = torch.cat([beta, dual])
    # In float64, since large coefficients of opposite signs cancel.
    weights = torch.cat([combine_rows(both, part) for part in x.split(_COLUMNS, dim=1)], dim=1)
    bias = both.sum(dim=1)
    svm = LinearSVM(weights[: len(beta)].float(), bias[: len(beta)].float())
    scores = svm.scores(x).T.contiguous().double()
    norm, dual_norm = (weights.square_().sum(dim=1) + bias.square())[:, None].chunk(2)
    upper = primal_objective(norm, scores, signs, ridge)
    lower = dual_objective(dual_norm, dual, signs, ridge).clamp_min(0)
    return svm, Point(beta, scores), float(((upper - lower) / lower).max())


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
    if not torch.linalg.vector_norm(x, dim=1).square().isfinite().all():
        raise DataError("the SVM's rows hold values that are NaN, infinite or too large to square")
