"""The KTH actions data set (Schüldt, Laptev and Caputo, ICPR 2004)."""

import logging
import re
from pathlib import Path
from typing import Literal

from lqar.data.folder import find_videos
from lqar.data.table import read_text
from lqar.errors import DataError
from lqar.types import Clip, Span

log = logging.getLogger("lqar")

_INDEX = "00sequences.txt"
_VIDEO_LINE = re.compile(r"^((person\d+)_([a-z]+)_(d\d))[ \t]+frames(.*)", re.MULTILINE)
_SPLIT_LINE = re.compile(r"^(Training|Validation|Test):(.*)", re.MULTILINE)


def read_kth(folder: Path) -> list[Clip]:
    """A clip for each sequence in the data set's index whose video is somewhere in `folder`."""
    index = folder / _INDEX
    if not index.is_file():
        raise DataError(f"{folder}: has no {_INDEX}; it comes with KTH, and belongs in this folder")
    text = read_text(index)
    splits: dict[str, Literal["train", "test"]] = {
        f"person{number}": "test" if part == "Test" else "train"
        for part, people in _SPLIT_LINE.findall(text)
        for number in re.findall(r"\d+", people)
    }
    listed = _VIDEO_LINE.findall(text)
    paths = _find(folder, {name for name, *_ in listed})
    if not paths:
        raise DataError(f"{folder}: holds none of the {len(listed)} videos that {_INDEX} lists")

    clips = [
        Clip(
            f"{name}_{number}",
            paths[name],
            Span(int(first) - 1, int(last), "frames"),  # the index counts from 1, ends included
            label=action,
            group=person,
            split=splits.get(person),
            tags={"scenario": scenario},
        )
        for name, person, action, scenario, ranges in listed
        if name in paths
        for number, (first, last) in enumerate(re.findall(r"(\d+)-(\d+)", ranges), 1)
    ]
    if missing := len(listed) - len(paths):
        message = "%s: %d of KTH's %d videos are missing; the rest hold %d sequences"
        log.info(message, folder, missing, len(listed), len(clips))
    return clips


def _find(folder: Path, names: set[str]) -> dict[str, Path]:
    """The file of each of `names` that has one."""
    paths: dict[str, Path] = {}
    for path in find_videos(folder):
        name = path.stem.lower().removesuffix("_uncomp")
        if name in names and paths.setdefault(name, path) != path:
            raise DataError(f"{path}: is the same KTH video as {paths[name]}; keep one of them")
    return paths
