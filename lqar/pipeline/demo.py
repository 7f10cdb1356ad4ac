"""A small, low-quality data set that is rendered on the spot."""

from itertools import product
from pathlib import Path

from lqar.pipeline.progress import track
from lqar.types import Clip
from lqar.video import ACTIONS, render_action, write_video

TRAIN, TEST = 12, 6  # clips of each action
CRF = 30


def render_demo(folder: Path, *, progress: bool = True) -> list[Clip]:
    """Write noisy, compressed 80x60 clips of each action. No two share a scene or a figure."""
    clips = []
    takes = list(enumerate(product(ACTIONS, range(TRAIN + TEST))))
    for seed, (action, take) in track(takes, "Rendering", progress):
        path = folder / f"{action}{take:02d}.mp4"
        write_video(path, render_action(action, seed=seed).frames, crf=CRF)
        clips.append(Clip(path.name, path, label=action, split="train" if take < TRAIN else "test"))
    return clips
