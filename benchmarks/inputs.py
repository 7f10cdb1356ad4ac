"""The clips and histograms that are timed."""

from pathlib import Path

import torch
from torch import Tensor

from lqar.video import render_action, write_video

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
REAL = (
    "kth/walking/person15_walking_d1_uncomp.avi",
    "kth/handwaving/person07_handwaving_d1_uncomp.avi",
    "samples/RATRACE_wave_f_nm_np1_fr_goo_37.avi",
    "samples/v_ApplyEyeMakeup_g01_c01.avi",
    "samples/v_SoccerJuggling_g23_c01.avi",
)


def videos(scratch: Path) -> list[Path]:
    """Real 160x120 and 320x240 clips if they are beside the checkout, or else rendered ones."""
    if all((SHARED / name).is_file() for name in REAL):
        return [SHARED / name for name in REAL]
    paths = [scratch / f"rendered{height}.mp4" for height in (120, 240)]
    for path, height in zip(paths, (120, 240), strict=True):
        write_video(
            path, render_action("wave", frames=100, height=height, width=height * 4 // 3).frames
        )
    return paths


def histograms(clips: int, classes: int, shrink: int = 1) -> tuple[Tensor, Tensor]:
    """Vectors like idt+bsif's, `[clips, 20288 / shrink]`, and labels. The classes overlap."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator)

    labels = torch.arange(clips) % classes
    factors = (
        (0.7 * normal(classes, 40)[labels] + normal(clips, 40)) / torch.arange(1, 41).sqrt() / 2
    )
    channels = []
    for size, spread, total in [(4000, 1.0, 1000)] * 2 + [(4096, 0.3, 1_000_000)] * 3:
        bins, votes = size // shrink, total / shrink
        logits = normal(bins) + spread * (factors @ normal(40, bins) + 0.3 * normal(clips, bins))
        counts = torch.poisson(
            logits.softmax(1) * votes * (0.7 * normal(clips, 1)).exp(), generator
        )
        channels.append(counts / counts.sum(1, keepdim=True).clamp(min=1))
    return torch.cat(channels, 1), labels
