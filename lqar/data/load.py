"""From what a user names as input to a list of clips."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lqar.data.folder import read_folder
from lqar.data.kth import read_kth
from lqar.data.manifest import read_manifest
from lqar.data.names import check_spellings
from lqar.errors import DataError
from lqar.types import Clip

Source = str | os.PathLike[str] | Clip

_DATA_SETS = {"kth": read_kth}
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


def load_clips(source: Source | Iterable[Source]) -> list[Clip]:
    """The clips of one source or several, in order, with absolute paths and unique ids.

    A source is a video, a folder whose subfolders are the labels, a CSV manifest, a data set
    such as `kth:FOLDER`, or a `Clip`. Raises `DataError` for one that cannot be listed.
    """
    clips: list[Clip] = []
    roots: list[Path] = []
    for item in [source] if isinstance(source, str | os.PathLike | Clip) else source:
        try:
            root, found = _read(item)
        except OSError as error:
            raise DataError(f"{error.filename}: cannot be read: {error.strerror}") from error
        clips += found
        roots += [root] * len(found)
    check_spellings("label", ((clip.label, str(clip.path)) for clip in clips))
    ids = _unique_ids([clip.id for clip in clips], roots)
    return [replace(clip, id=name) for clip, name in zip(clips, ids, strict=True)]


def _read(source: Source) -> tuple[Path, list[Clip]]:
    """The folder that a source's ids start from, and its clips."""
    if isinstance(source, Clip):
        path = Path(source.path).absolute()
        return path.parent, [replace(source, path=path)]
    text = os.fspath(source)
    if not text:
        raise DataError("the name of an input is empty")
    path = _absolute(text)
    if path.is_dir():
        return path, read_folder(path)
    if path.exists():
        if path.suffix.lower() in _MANIFEST_SUFFIXES:
            return path.parent, read_manifest(path)
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            raise DataError(f"{text}: is a workbook; save the sheet as CSV UTF-8")
        return path.parent, [Clip(path.name, path)]

    # One letter before a colon is a Windows drive.
    if not (named := re.fullmatch(r"(\w{2,}):(.*)", text)):
        raise DataError(f"{text}: no such file or folder")
    if (read := _DATA_SETS.get(named[1].lower())) is None:
        known = ", ".join(f"{name}:FOLDER" for name in _DATA_SETS)
        raise DataError(f"{text}: no such local file, and '{named[1]}' is not a data set ({known})")
    folder = _absolute(named[2])
    if not folder.is_dir():
        raise DataError(f"{text}: no such folder")
    return folder, read(folder)


def _absolute(text: str) -> Path:
    # A shell does not expand the ~ in `kth:~/data`.
    return Path.home() / text[2:] if text.startswith("~/") else Path(text).absolute()


def _unique_ids(ids: list[str], roots: list[Path]) -> list[str]:
    """Tell equal ids apart by the folders that they come from, or failing that by a number."""
    sharing = defaultdict(list)
    for name, root in zip(ids, roots, strict=True):
        sharing[name].append(root)
    common = {name: os.path.commonpath(found) for name, found in sharing.items() if len(found) > 1}

    unique, taken = [], {name for name in ids if name not in common}
    for name, root in zip(ids, roots, strict=True):
        if name in common:
            stem = name = "/".join([*root.relative_to(common[name]).parts, name])
            number = 1
            while name in taken:
                number += 1
                name = f"{stem}#{number}"
            taken.add(name)
        unique.append(name)
    return unique
