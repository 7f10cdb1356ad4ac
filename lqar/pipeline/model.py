"""A fitted recipe: predicting with it, saving it and loading it."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from lqar import store
from lqar.classify import LinearSVM, chi2_map
from lqar.data import Source
from lqar.encode import State
from lqar.errors import SettingsError, StoreError
from lqar.pipeline.run import Run
from lqar.recipe import Recipe
from lqar.types import Clip, Device, Failure, layout

Vectors = Mapping[str, Tensor]
"""One clip's vector for each channel."""

_BLOCK = 256  # clips that are mapped at once


@dataclass(frozen=True, eq=False)
class Predictions:
    """A label for each clip that could be read."""

    clips: Sequence[Clip]
    classes: Sequence[str]
    scores: Tensor
    """float32 `[N, classes]` on the CPU: SVM margins, not probabilities."""
    empty: Mapping[str, Sequence[str]]
    """For each channel, the ids of the clips that were too short, small or still for it."""
    failures: Sequence[Failure]

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def ids(self) -> list[str]:
        return [clip.id for clip in self.clips]

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.scores.argmax(1).tolist()]


@dataclass(frozen=True, eq=False)
class Model:
    """A recipe with its fitted encoders and, unless it was fitted without labels, its SVM."""

    recipe: Recipe
    encoders: Mapping[str, State] = field(repr=False)
    classes: Sequence[str] = ()
    svm: LinearSVM | None = field(default=None, repr=False)
    failures: Sequence[Failure] = ()
    """The training clips that could not be read. They are not saved with the model."""

    def predict(
        self, clips: Source | Iterable[Source], *, device: Device = None, progress: bool = True
    ) -> Predictions:
        """Label whatever `load_clips` takes."""
        self._classifier()
        run = Run(self.recipe, clips, device, progress)
        read, waiting, scores = [], [], []
        for item in run.extract(run.clips, self.encoders):
            read.append(item.clip)
            waiting.append(item.vectors)
            if len(waiting) == _BLOCK:
                scores.append(self.scores(waiting, run.device))
                waiting = []
        tally = run.finish()
        scores.append(self.scores(waiting, run.device))
        return Predictions(read, self.classes, torch.cat(scores), tally.empty, tally.failures)

    def scores(self, vectors: Sequence[Vectors], device: torch.device) -> Tensor:
        """Each clip's margin for each class: `[N, classes]` on the CPU."""
        svm = self._classifier()
        if not vectors:
            return torch.zeros(0, len(self.classes))
        on_device = LinearSVM(svm.weights.to(device), svm.bias.to(device))
        return on_device.scores(design_matrix(self.recipe, vectors, device)).cpu()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a new or empty folder, or with `overwrite` over another model."""
        tensors = self._encoder_tensors()
        if self.svm:
            tensors |= {"svm/weights": self.svm.weights, "svm/bias": self.svm.bias}
        store.write_model(Path(folder), self.recipe, self.classes, tensors, overwrite=overwrite)

    def encoders_sha256(self) -> str:
        """A hash of what the encoders have learnt, which stored features must agree with."""
        digest = hashlib.sha256()
        for name, value in sorted(self._encoder_tensors().items()):
            digest.update(name.encode() + value.numpy(force=True).tobytes())
        return digest.hexdigest()

    def _encoder_tensors(self) -> dict[str, Tensor]:
        return {
            f"{channel}/{key}": value
            for channel, state in self.encoders.items()
            for key, value in state.items()
        }

    def _classifier(self) -> LinearSVM:
        if self.svm is None:
            raise SettingsError("this model has encoders only: it can extract, but not predict")
        return self.svm


def load_model(folder: str | os.PathLike[str]) -> Model:
    """Read what `Model.save` wrote. No code in the folder is run."""
    recipe, classes, tensors = store.read_model(Path(folder))
    states: dict[str, State] = {}
    for name, value in tensors.items():
        owner, _, key = name.rpartition("/")
        states.setdefault(owner, {})[key] = value
    svm = LinearSVM(**states.pop("svm")) if "svm" in states else None
    if states.keys() != set(recipe.learnt_channels) or len(classes) != (
        len(svm.bias) if svm else 0
    ):
        raise StoreError(f"{folder}: is damaged: its recipe and classes do not match its tensors")
    return Model(recipe, states, classes, svm)


def design_matrix(recipe: Recipe, vectors: Sequence[Vectors], device: torch.device) -> Tensor:
    """What the classifier sees of one or more clips: their channels, mapped and side by side."""
    order = recipe.classifier.chi2_order
    mapped = {name: channel.map == "chi2" for name, channel in recipe.channels.items()}
    widths = {name: len(vectors[0][name]) * (2 * order * chi2 + 1) for name, chi2 in mapped.items()}
    matrix = torch.empty(len(vectors), sum(widths.values()), dtype=torch.float32, device=device)
    for name, columns in layout(widths).items():
        for start in range(0, len(vectors), _BLOCK):
            block = torch.stack([clip[name] for clip in vectors[start : start + _BLOCK]]).to(device)
            target = matrix[start : start + _BLOCK, columns]
            if mapped[name]:
                chi2_map(block, order=order, out=target)
            else:
                target.copy_(block)
    return matrix
