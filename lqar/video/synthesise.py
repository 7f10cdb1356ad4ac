"""Clips of a jointed figure that acts in front of a textured background, for demos and tests."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lqar.errors import SettingsError
from lqar.video.figure import ACTIONS, Skeleton, act

_WAVELENGTHS = (3.5, 96.0)  # pixels; the shortest is still well sampled, so a shift is exact
_BACKGROUND_WAVES = 192


@dataclass(frozen=True, eq=False)
class Rendered:
    """A synthetic clip and where its figure is."""

    frames: Tensor
    """uint8 `[T, H, W]`."""
    mask: Tensor
    """bool `[T, H, W]`: the pixels that are at least half figure."""


def render_action(
    action: str,
    *,
    frames: int = 32,
    height: int = 60,
    width: int = 80,
    seed: int = 0,
    pan: tuple[float, float] = (0.0, 0.0),
    noise: float = 2.0,
) -> Rendered:
    """Render one of `ACTIONS` on the CPU.

    `seed` picks the background and the figure's size, shade, place, direction, tempo and phase,
    whatever the action. The whole scene moves by `pan`, (dx, dy) pixels a frame, from where it
    is in frame 0. `noise` is the sensor's standard deviation, in grey levels.
    """
    if action not in ACTIONS:
        raise SettingsError(f"unknown action '{action}': choose from {', '.join(ACTIONS)}")
    if min(frames, height, width) < 1:
        raise SettingsError(f"cannot render {frames} frames of {width}x{height}")
    random = torch.Generator().manual_seed(seed)

    def uniform(low: float, high: float) -> float:
        return low + (high - low) * torch.rand((), generator=random).item()

    # The scene is a function of continuous coordinates, so a pan only changes where it is sampled.
    time = torch.arange(frames, dtype=torch.float64)
    xs = torch.arange(width) - pan[0] * time[:, None]
    ys = torch.arange(height) - pan[1] * time[:, None]
    grey = uniform(110, 145)
    image = grey + uniform(16, 24) * _texture(xs, ys, random)

    size = uniform(0.62, 0.78) * min(height, width)
    facing = math.copysign(1, uniform(-1, 1))
    shade = grey + math.copysign(uniform(65, 85), uniform(-1, 1))
    centre, ground = uniform(0.4, 0.6) * width, height / 2 + uniform(0.48, 0.58) * size
    beats = uniform(0.85, 1.15) * (time - time.mean())
    skeleton = act(action, beats, phase=uniform(0, math.tau), room=0.4 * width / size)
    forward, up = (facing * (xs - centre)).float(), (ground - ys).float()
    cover = _paint(image, skeleton, forward, up, size, shade)

    image += noise * torch.randn(image.shape, generator=random)
    return Rendered(image.round_().clamp_(0, 255).to(torch.uint8), cover >= 0.5)


def _texture(xs: Tensor, ys: Tensor, random: torch.Generator) -> Tensor:
    """Unit-variance noise `[T, H, W]` at columns `xs` `[T, W]` and rows `ys` `[T, H]`.

    It is a sum of plane waves, so it never repeats. Like a photograph, it has equal power in
    every octave.
    """
    shortest, longest = _WAVELENGTHS
    octave, turn, phase = torch.rand(3, _BACKGROUND_WAVES, generator=random, dtype=torch.float64)
    frequency = math.tau / (shortest * (longest / shortest) ** octave)
    across = xs[..., None] * frequency * torch.cos(math.tau * turn) + math.tau * phase
    down = ys[..., None] * frequency * torch.sin(math.tau * turn)
    # cos(a + b) = cos a cos b - sin a sin b makes the sum over waves a matrix product.
    across, down = (across % math.tau).float(), (down % math.tau).float()
    waves = down.cos() @ across.cos().mT - down.sin() @ across.sin().mT
    return waves * math.sqrt(2 / _BACKGROUND_WAVES)


def _paint(
    image: Tensor, skeleton: Skeleton, forward: Tensor, up: Tensor, size: float, shade: float
) -> Tensor:
    """Paint each bone as a capsule over `image` `[T, H, W]`, and return the figure's coverage.

    `forward` `[T, W]` and `up` `[T, H]` place the pixels in the figure's axes.
    """
    cover = torch.zeros_like(image)
    for index, bone in enumerate(skeleton):
        x = forward[:, None, :] - size * bone.start[:, 0, None, None]
        y = up[:, :, None] - size * bone.start[:, 1, None, None]
        dx, dy = bone.direction[:, 0, None, None], bone.direction[:, 1, None, None]
        along, across = x * dx + y * dy, x * dy - y * dx
        distance = torch.hypot(along - along.clamp(0, size * bone.length), across)
        alpha = (size * bone.radius + 0.5 - distance).clamp_(0, 1)
        # The cloth is fixed to the bone, so that points on a limb can be tracked.
        cloth = torch.sin(1.1 * along + 2 * index) * torch.cos(0.9 * across + index)
        image.lerp_(shade + 24 * cloth, alpha)
        torch.maximum(cover, alpha, out=cover)
    return cover
