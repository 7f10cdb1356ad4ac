"""RANSAC homographies for many frame pairs at once, with fixed shapes and no branching."""

import torch
from torch import Tensor

from lqar import ops

HYPOTHESES = 128
JUDGES = 256  # evenly spaced matches, on which hypotheses are compared
REFITS = 2
MIN_MATCHES, MIN_INLIERS = 51, 26


@ops.full_precision()
def ransac_homography(
    source: Tensor, target: Tensor, valid: Tensor, *, tolerance: float = 1.0, seed: int = 0
) -> Tensor:
    """The homography that most of each pair's matches agree on: `[N, 3, 3]`.

    Every pair uses the same seeded draws, so its result does not depend on its batch. A pair
    with too few matches or inliers gets the identity.

    Args:
        source, target: `[N, M, 2]` as (x, y).
        valid: bool `[N, M]`, the matches to use.
        tolerance: how far, in pixels, an inlier may miss.
    """
    from kornia.geometry import find_homography_dlt, get_perspective_transform

    count, ranks = len(source), valid.cumsum(1)

    def pick(fractions: Tensor) -> tuple[Tensor, Tensor]:
        """The matches that lie these fractions of the way through each pair's valid ones."""
        wanted = (fractions.to(source.device) * ranks[:, -1:]).long()
        index = torch.searchsorted(ranks, wanted, right=True).clamp_(max=valid.shape[1] - 1)
        return source.take_along_dim(index[..., None], 1), target.take_along_dim(
            index[..., None], 1
        )

    drawn = pick(torch.rand(4 * HYPOTHESES, generator=torch.Generator().manual_seed(seed)))
    models = get_perspective_transform(*(points.view(-1, 4, 2) for points in drawn))
    models = models.view(count, HYPOTHESES, 3, 3)
    errors = _squared_errors(models, *pick((torch.arange(JUDGES) + 0.5) / JUDGES))
    cost = errors.nan_to_num_(tolerance**2).clamp_(max=tolerance**2).sum(-1)
    best = models[torch.arange(count, device=source.device), cost.argmin(1)]

    usable = ranks[:, -1] >= MIN_MATCHES
    for _ in range(REFITS):
        inliers = valid & (_squared_errors(best[:, None], source, target)[:, 0] <= tolerance**2)
        usable &= inliers.sum(1) >= MIN_INLIERS
        # In float32 the fit's rounding depends on the batch, and the warp would amplify it.
        best = find_homography_dlt(source.double(), target.double(), inliers.double()).float()
    usable &= best.isfinite().all(dim=(1, 2))
    return best.where(usable[:, None, None], torch.eye(3, device=source.device))


def _squared_errors(models: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """How far each of models `[N, K, 3, 3]` sends each match from its target: `[N, K, M]`."""
    gap = _project(models, source.mT).sub_(target.mT[:, None]).square_()
    return gap[:, :, 0] + gap[:, :, 1]


@ops.full_precision()
def project(homographies: Tensor, points: Tensor) -> Tensor:
    """Send points `[N or 1, M, 2]` through homographies `[N, 3, 3]`: `[N, M, 2]`, all finite."""
    return _project(homographies[:, None], points.mT)[:, 0].nan_to_num_(-1.0, -1.0, -1.0).mT


def _project(models: Tensor, points: Tensor) -> Tensor:
    """Send points `[N or 1, 2, M]` through homographies `[N, K, 3, 3]`: `[N, K, 2, M]`."""
    lifted = torch.cat((points, torch.ones_like(points[:, :1])), dim=1)
    moved = (models.flatten(1, 2) @ lifted).unflatten(1, models.shape[1:3])
    return moved[:, :, :2] / moved[:, :, 2:]
