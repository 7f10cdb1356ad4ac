"""Measuring a recipe's accuracy on clips that it was not fitted on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from lqar.data import Source
from lqar.errors import DataError
from lqar.pipeline import train
from lqar.pipeline.progress import track
from lqar.pipeline.protocols import make_folds
from lqar.pipeline.run import Run
from lqar.recipe import Recipe, RecipeSource, load_recipe
from lqar.types import Device, Failure


class Outcome(NamedTuple):
    """What became of one test clip."""

    id: str
    fold: str
    label: str
    predicted: str


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Accuracies run from 0 to 1, over the test clips of all folds together."""

    recipe: Recipe = field(repr=False)
    protocol: str
    outcomes: Sequence[Outcome] = field(repr=False)
    empty: Mapping[str, Sequence[str]] = field(repr=False)
    """For each channel, the ids of the clips that were too short, small or still for it."""
    failures: Sequence[Failure]
    """The clips that could not be read, and were neither trained nor tested on."""

    @property
    def clips(self) -> int:
        """How many clips were tested."""
        return len(self.outcomes)

    @property
    def accuracy(self) -> float:
        return fmean(outcome.label == outcome.predicted for outcome in self.outcomes)

    @property
    def class_accuracy(self) -> dict[str, float]:
        """The share of each class's test clips that were labelled rightly."""
        hits: dict[str, list[bool]] = {}
        for outcome in self.outcomes:
            hits.setdefault(outcome.label, []).append(outcome.label == outcome.predicted)
        return {label: fmean(hits[label]) for label in sorted(hits)}


def evaluate(
    recipe: RecipeSource,
    clips: Source | Iterable[Source],
    *,
    protocol: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
    progress: bool = True,
) -> Evaluation:
    """Fit and test a recipe on each fold. Codebooks and the SVM see only its training clips.

    Args:
        recipe, settings: as for `load_recipe`.
        clips: whatever `load_clips` takes; all need labels.
        protocol: split, folds, leave-one-group-out, group-kfold or stratified. By default it
            follows the clips' `split`, else their `fold`, else their `group`.
    """
    run = Run(load_recipe(recipe, settings), clips, device, progress)
    train.classes_of(run.clips, "the input")
    protocol, folds = make_folds(run.clips, protocol, run.recipe.seed)
    for fold in folds:
        train.classes_of(fold.train, f"the training set for '{fold.name}' under '{protocol}'")

    outcomes: list[Outcome] = []
    with train.spooled(run, run.clips) as extracted:
        tally = run.finish()
        items = {item.clip: item for item in extracted}
        for fold in track(folds, "Training and testing", progress):
            training, test = ([c for c in part if c in items] for part in (fold.train, fold.test))
            if not test:
                continue
            train.classes_of(
                training, f"without unreadable clips, the training set of '{fold.name}'"
            )
            sources = train.codebook_clips(run.recipe, training)
            encoders = train.fit_encoders(run, [items[clip] for clip in sources])
            if not outcomes:
                train.report_shortfalls(
                    run.recipe, encoders, " in the first fold" * (len(folds) > 1)
                )
            vectors = {c: train.encode(run, items[c], encoders) for c in (*training, *test)}
            model = train.fit_classifier(run, encoders, {clip: vectors[clip] for clip in training})
            best = model.scores([vectors[clip] for clip in test], run.device).argmax(1).tolist()
            outcomes += [
                Outcome(clip.id, fold.name, str(clip.label), model.classes[index])
                for clip, index in zip(test, best, strict=True)
            ]
    if not outcomes:
        raise DataError("none of the test clips could be read")
    return Evaluation(run.recipe, protocol, outcomes, tally.empty, tally.failures)
