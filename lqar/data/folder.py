"""A folder of videos, with a subfolder for each label."""

import re
from collections.abc import Iterator
from pathlib import Path

from lqar.data.names import tidy
from lqar.errors import DataError
from lqar.types import Clip

_VIDEO_SUFFIXES = re.compile(
    r"\.(3g[2p]|asf|avi|dav|divx|dv|flv|gif|h?26[45]|hevc|m2ts|m[24]v|mjpe?g|mkv|mov|mp4|mpe?g"
    r"|mts|mxf|ogv|ts|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def read_folder(folder: Path) -> list[Clip]:
    """A clip for each video, labelled with the first-level subfolder that holds it, if any."""
    clips = []
    for path in find_videos(folder):
        parts = path.relative_to(folder).parts
        clips.append(Clip("/".join(parts), path, label=tidy(parts[0]) if parts[1:] else None))
    if not clips:
        raise DataError(f"{folder}: the folder holds no videos (.mp4, .avi, .mkv, .mov and so on)")
    return clips


def find_videos(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The videos at any depth, sorted by name. Links are followed, but not in a circle."""
    real = folder.resolve()
    if real in _above:
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from find_videos(path, _above | {real})
        elif _VIDEO_SUFFIXES.fullmatch(path.suffix):
            yield path
