"""Squared-hinge SVMs over any kernel, by the finite Newton method (Keerthi and DeCoste, 2005).

Each row of a float64 [K, N] tensor is one two-class problem over the same N samples, whose
classes are `signs` of ±1. The unknowns are the coefficients β of w = Σ βᵢxᵢ. With ridge = 1 / 2C,

    primal(β) = ½|w|² + Σ max(0, 1 - sign · score)² / (2 ridge)
    dual(β)   = Σ sign · β - ½|w|² - ½ ridge |β|²,   for β with every sign · β ≥ 0.

The minimum of the primal is the maximum of the dual, so any pair of values brackets it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel
from lqar.classify.preconditioner import Sketch, approximate_inverse, sketch_kernel

_MAX_NEWTON_STEPS = 200
_MAX_CG_ROUNDS = 250
_CG_STEPS_PER_ROUND = 4  # between convergence tests, each of which makes the host wait for a GPU
_FORCING = 0.1  # the share of a Newton step's gain that conjugate gradients may leave untaken
_BISECTIONS = 16


class Point(NamedTuple):
    """Coefficients [K, N], and their scores [K, N]: the kernel times the coefficients."""

    beta: Tensor
    scores: Tensor


def primal_objective(squared_norm: Tensor, scores: Tensor, signs: Tensor, ridge: float) -> Tensor:
    """An upper bound [K, 1] on the minimum, from |w|² [K, 1] and the scores [K, N] of w."""
    slack = (1 - signs * scores).clamp_min_(0)
    return (squared_norm + _dot(slack, slack) / ridge) / 2


def dual_objective(squared_norm: Tensor, beta: Tensor, signs: Tensor, ridge: float) -> Tensor:
    """A lower bound [K, 1] on the minimum, from |w|² [K, 1] and feasible `beta` [K, N] of w."""
    return _dot(signs, beta) - (squared_norm + ridge * _dot(beta, beta)) / 2


def solve(
    kernel: Kernel, signs: Tensor, *, ridge: float, tolerance: float, start: Point | None = None
) -> tuple[Tensor, Tensor]:
    """Descend until each row's relative duality gap is within `tolerance`, or progress ends.

    The kernel only ever multiplies changes to β. So a `start` with accurate scores leads to a
    solution more accurate than the kernel is.

    Returns:
        The solution β [K, N], and a feasible β [K, N] whose dual value bounds its error.
    """
    sketch = sketch_kernel(kernel)
    beta, scores = start or (torch.zeros_like(signs), torch.zeros_like(signs))
    # From afar, a nearly hard margin allows only tiny steps. So the ridge begins as large as the
    # samples' own part of the kernel, and halves at each step until it is the one asked for.
    softest = float(sketch.remainder.mean()) if start is None else ridge

    solution, witness = torch.empty_like(signs), torch.empty_like(signs)
    unsolved = torch.arange(len(signs), device=signs.device)
    target, previous = beta, torch.full_like(signs[:, :1], torch.inf)
    for iteration in range(_MAX_NEWTON_STEPS):
        soft = max(ridge, softest / 2**iteration)
        active = signs * scores < 1
        dual = target * (active & (signs * target > 0))
        dual_scores = scores + kernel.apply(dual - beta)
        upper = primal_objective(_dot(beta, scores), scores, signs, soft)
        solution[unsolved], witness[unsolved] = beta, dual

        if soft == ridge:
            lower = dual_objective(_dot(dual, dual_scores), dual, signs, ridge)
            keep = ((upper - lower > tolerance * lower) & (upper < previous)).nonzero()[:, 0]
            if len(keep) == 0:
                break
            unsolved, signs, active, upper = (t[keep] for t in (unsolved, signs, active, upper))
            beta, scores, dual, dual_scores = (t[keep] for t in (beta, scores, dual, dual_scores))
            previous = upper

        guess = Point(dual, dual_scores)
        target, target_scores = _newton_point(kernel, sketch, signs, active, guess, upper, soft)
        step = _line_search(signs, Point(beta, scores), Point(target, target_scores), soft)
        beta, scores = beta.lerp(target, step), scores.lerp(target_scores, step)
    return solution, witness


def _newton_point(
    kernel: Kernel,
    sketch: Sketch,
    signs: Tensor,
    active: Tensor,
    guess: Point,
    upper: Tensor,
    ridge: float,
) -> Point:
    """Solve (kernel + ridge) β = signs on the `active` samples, by conjugate gradients.

    That is ridge regression: the primal, were the active set never to change. It is solved only
    as well as it takes to get well below the present objective, `upper`. Overwrites `guess`.
    """
    precondition = approximate_inverse(sketch, active, ridge)
    mask = active.to(signs.dtype)
    beta, scores = guess
    residual = mask * (signs - scores - ridge * beta)
    direction, energy = torch.zeros_like(beta), torch.zeros_like(upper)
    for _ in range(_MAX_CG_ROUNDS):
        for _ in range(_CG_STEPS_PER_ROUND):
            descent = precondition(residual)
            previous, energy = energy, _dot(residual, descent)
            direction = descent.addcmul_(_ratio(energy, previous), direction)
            change = kernel.apply(direction)
            response = change.add(direction, alpha=ridge).mul_(mask)
            step = _ratio(energy, _dot(direction, response))
            beta.addcmul_(step, direction)
            scores.addcmul_(step, change)
            residual.addcmul_(step, response, value=-1)
        # The regression's own dual value and duality gap.
        lower = _dot(beta, signs + residual) / 2
        gap = _dot(residual, residual) / (2 * ridge)
        if not ((gap > _FORCING * (upper - lower).abs()) & (step > 0)).any():
            break
    return Point(beta, scores)


def _line_search(signs: Tensor, here: Point, target: Point, ridge: float) -> Tensor:
    """The step [K, 1] with the least primal value, where 0 is `here`, 1 `target` and 2 the most."""
    direction, change = target.beta - here.beta, target.scores - here.scores
    slack, gain = 1 - signs * here.scores, signs * change
    slope, curvature = ridge * _dot(here.beta, change), ridge * _dot(direction, change)
    step, remaining = torch.ones_like(slope), torch.empty_like(slack)
    for i in range(1, _BISECTIONS + 1):
        torch.addcmul(slack, step, gain, value=-1, out=remaining).clamp_min_(0)
        derivative = slope + step * curvature - remaining.mul_(gain).sum(dim=1, keepdim=True)
        step.sub_(derivative.sign(), alpha=0.5**i)
    return step


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=1, keepdim=True)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b, or 0 for a row that has nothing left to solve."""
    return torch.where(b > 0, a / b, 0)
