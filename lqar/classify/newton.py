"""Squared-hinge SVMs over any kernel, by the finite Newton method (Keerthi and DeCoste, 2005).

Each row of a [K, N] tensor is one two-class problem over the same N samples. A solution is the
coefficients β of w = Σ βᵢxᵢ, whose scores are the kernel times β. With ridge = 1 / 2C,

    primal(β) = ½|w|² + Σ max(0, 1 - sign · score)² / (2 ridge)
    dual(β)   = Σ sign · β - ½|w|² - ½ ridge |β|²,   where every sign · β ≥ 0

and no dual value exceeds any primal value.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lqar.classify.kernel import Kernel
from lqar.classify.preconditioner import nystrom_factor, preconditioner

_MAX_NEWTON_STEPS = 200
_MAX_CG_ROUNDS = 100
_CG_STEPS_PER_ROUND = 4  # between convergence tests, each of which makes the host wait for a GPU
_FORCING = 0.1
_BISECTIONS = 16


def primal_objective(norm: Tensor, scores: Tensor, signs: Tensor, ridge: float) -> Tensor:
    """[K, 1], from |w|² [K, 1] and the scores [K, N]."""
    slack = (1 - signs * scores).clamp_min_(0)
    return (norm + dot(slack, slack) / ridge) / 2


def dual_objective(norm: Tensor, dual: Tensor, signs: Tensor, ridge: float) -> Tensor:
    """[K, 1], from |w|² [K, 1] and its feasible coefficients `dual` [K, N]."""
    return dot(signs, dual) - (norm + ridge * dot(dual, dual)) / 2


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot products [K, 1] of matching rows [K, N]."""
    return torch.linalg.vecdot(a, b)[:, None]


def solve(
    kernel: Kernel, signs: Tensor, *, ridge: float, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Minimise the primal for `signs` [K, N] of ±1, to a relative duality gap of `tolerance`."""
    factor = nystrom_factor(kernel)
    solution, witness = torch.zeros_like(signs), torch.zeros_like(signs)
    beta, scores, target = (torch.zeros_like(signs) for _ in range(3))
    unsolved = torch.arange(len(signs), device=signs.device)
    previous = torch.inf
    for _ in range(_MAX_NEWTON_STEPS):
        active = signs * scores < 1
        dual = target * (active & (signs * target > 0))
        dual_scores = kernel.apply(dual)
        upper = primal_objective(dot(beta, scores), scores, signs, ridge)
        lower = dual_objective(dot(dual, dual_scores), dual, signs, ridge)
        solution[unsolved], witness[unsolved] = beta, dual

        keep = ((upper - lower > tolerance * lower) & (upper < previous)).nonzero()[:, 0]
        if len(keep) == 0:
            break
        state = (unsolved, signs, beta, scores, active, dual, dual_scores, upper)
        unsolved, signs, beta, scores, active, dual, dual_scores, upper = (t[keep] for t in state)
        previous = upper

        precondition = preconditioner(kernel, factor, active, ridge)
        target, target_scores = _newton_point(
            kernel, precondition, signs, active, dual, dual_scores, upper, ridge
        )
        step = _line_search(signs, beta, scores, target - beta, target_scores - scores, ridge)
        beta, scores = beta.lerp(target, step), scores.lerp(target_scores, step)
    return solution, witness


def _newton_point(
    kernel: Kernel,
    precondition: Callable[[Tensor], Tensor],
    signs: Tensor,
    active: Tensor,
    beta: Tensor,
    scores: Tensor,
    upper: Tensor,
    ridge: float,
) -> tuple[Tensor, Tensor]:
    tiny = torch.finfo(beta.dtype).tiny
    mask = active.to(beta.dtype)
    residual = mask * (signs - scores - ridge * beta)
    direction, energy = torch.zeros_like(beta), torch.ones_like(upper)
    for _ in range(_MAX_CG_ROUNDS):
        for _ in range(_CG_STEPS_PER_ROUND):
            descent = precondition(residual)
            previous, energy = energy, dot(residual, descent)
            direction = descent.addcmul_(energy / previous.clamp_min(tiny), direction)
            change = kernel.apply(direction)
            curvature = change.add(direction, alpha=ridge).mul_(mask)
            step = energy / dot(direction, curvature).clamp_min(tiny)
            beta.addcmul_(step, direction)
            scores.addcmul_(step, change)
            residual.addcmul_(step, curvature, value=-1)
        lower = dot(beta, signs + residual) / 2
        error = dot(residual, residual) / (2 * ridge)
        if (error <= _FORCING * (upper - lower).abs()).all():
            break
    return beta, scores


def _line_search(
    signs: Tensor, beta: Tensor, scores: Tensor, direction: Tensor, change: Tensor, ridge: float
) -> Tensor:
    slack, gain = 1 - signs * scores, signs * change
    slope, curvature = ridge * dot(direction, scores), ridge * dot(direction, change)
    step = torch.ones_like(slope)
    for i in range(1, _BISECTIONS + 1):
        remaining = slack.addcmul(step, gain, value=-1).clamp_min_(0)
        derivative = slope + step * curvature - dot(remaining, gain)
        step.sub_(derivative.sign(), alpha=0.5**i)
    return step
