"""Ways to divide labelled clips into training and test sets."""

import logging
import math
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lqar.errors import DataError, SettingsError
from lqar.types import Clip, Span

# Each protocol, and the column that it needs. The first whose column is filled is the default.
PROTOCOLS = {
    "split": "split",
    "folds": "fold",
    "leave-one-group-out": "group",
    "group-kfold": "group",
    "stratified": "label",
}
_FOLDS = 5
_MOST_GROUPS = 25  # with more, the default is 5 folds of whole groups

logger = logging.getLogger("lqar")


class Fold(NamedTuple):
    name: str
    train: list[Clip]
    test: list[Clip]


def make_folds(clips: Sequence[Clip], protocol: str | None, seed: int) -> tuple[str, list[Fold]]:
    """The protocol's name and its folds. No clip is tested twice."""
    protocol = protocol or _default(clips)
    if (column := PROTOCOLS.get(protocol)) is None:
        raise SettingsError(f"unknown protocol '{protocol}': use {', '.join(PROTOCOLS)}")
    if lacking := [clip for clip in clips if getattr(clip, column) is None]:
        raise DataError(
            f"{lacking[0].path}: has no {column}, which the protocol '{protocol}' needs "
            f"({len(lacking)} of {len(clips)} clips have none)"
        )
    keys: list[str] = [getattr(clip, column) for clip in clips]
    if len(set(keys)) < 2:
        raise DataError(
            f"every clip has the {column} '{keys[0]}', so the protocol '{protocol}' cannot "
            "divide them; choose another protocol"
        )
    if protocol in ("group-kfold", "stratified"):
        keys = _deal(clips, grouped=column == "group", seed=seed)
    names = ["test"] if protocol == "split" else sorted(set(keys), key=lambda key: (len(key), key))
    pairs = list(zip(clips, keys, strict=True))
    folds = [
        Fold(name, [c for c, key in pairs if key != name], [c for c, key in pairs if key == name])
        for name in names
    ]
    # Only a file that is listed more than once can be on both sides.
    files = {clip: os.path.realpath(clip.path) for clip in clips}
    uses = Counter(files.values())
    repeated = {clip for clip, file in files.items() if uses[file] > 1}
    for fold in folds if repeated else ():
        check_apart(*([c for c in side if c in repeated] for side in (fold.train, fold.test)))
    shared = {c.group for fold in folds for c in _seen_groups(fold)}
    if shared:
        logger.warning(
            "%d groups, such as '%s', are in both training and test under '%s': "
            "accuracy on new groups may be lower",
            *(len(shared), min(map(str, shared)), protocol),
        )
    return protocol, folds


def check_apart(train: Sequence[Clip], test: Sequence[Clip]) -> None:
    """Refuse a test clip that shares frames with a training clip."""
    sides = [(False, clip) for clip in train] + [(True, clip) for clip in test]
    real = {path: os.path.realpath(path) for path in {clip.path for _, clip in sides}}
    # Going by start, a span need only be compared with the one that reaches furthest so far.
    furthest: dict[tuple[str, bool, str], tuple[float, Clip]] = {}
    for tested, clip in sorted(sides, key=lambda side: (side[1].span or Span()).start):
        span = clip.span or Span()
        for unit in ("seconds", "frames"):
            end, other = furthest.get((real[clip.path], not tested, unit), (0, None))
            if other and (unit != span.unit or span.start < end):
                raise DataError(
                    f"{clip.path}: '{clip.id}' overlaps '{other.id}', and only one is a test clip; "
                    "put them on the same side, or give them separate spans in the same unit"
                )
        key, end = (real[clip.path], tested, span.unit), span.end or math.inf
        if end > furthest.get(key, (0, None))[0]:
            furthest[key] = end, clip


def _default(clips: Sequence[Clip]) -> str:
    protocol = next(
        name for name, column in PROTOCOLS.items() if any(getattr(clip, column) for clip in clips)
    )
    many_groups = len({clip.group for clip in clips}) > _MOST_GROUPS
    return "group-kfold" if protocol == "leave-one-group-out" and many_groups else protocol


def _deal(clips: Sequence[Clip], *, grouped: bool, seed: int) -> list[str]:
    """A fold for each clip, with classes spread evenly, and groups or else files kept whole."""
    from sklearn.model_selection import StratifiedGroupKFold

    labels = [clip.label for clip in clips]
    groups = [str(clip.group if grouped else os.path.realpath(clip.path)) for clip in clips]
    count = min(_FOLDS, len(set(groups)), max(Counter(labels).values()))
    if count < 2:
        raise DataError("there are too few clips to cross-validate: each class needs two videos")
    keys = [""] * len(clips)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes under `count`
        splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        for number, (_, test) in enumerate(splits.split(labels, labels, groups), start=1):
            for index in test:
                keys[index] = str(number)
    return keys


def _seen_groups(fold: Fold) -> list[Clip]:
    """The test clips whose group is also trained on."""
    trained = {clip.group for clip in fold.train} - {None}
    return [clip for clip in fold.test if clip.group in trained]
