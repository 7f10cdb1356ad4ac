"""Recipes: which extractors, channels and classifier make up a method."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from lqar.encode import BagOfWords, Encoder, Histogram
from lqar.errors import SettingsError, check_ranges
from lqar.features import BSIF, LBP, LPQ, Trajectories

# A wheel holds the recipes inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.with_name("configs")

Table = dict[str, Any]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ChannelGroup(_Section, frozen=True):
    """Outputs of one extractor that are encoded alike, each as a channel of its own."""

    extractor: str
    outputs: tuple[str, ...]
    encoder: Histogram | BagOfWords
    map: Literal["chi2", "linear"] = "chi2"


class Channel(NamedTuple):
    """One output of one extractor, and how it reaches the classifier."""

    extractor: str
    output: str
    encoder: Encoder
    map: str


class Classifier(_Section, frozen=True):
    """A linear SVM on the mapped channels, one class against the rest."""

    c: float = 10.0
    tolerance: float = 1e-4
    chi2_order: int = 1

    def __post_init__(self) -> None:
        check_ranges(self, c=(1e-6, 1e6), tolerance=(1e-8, 0.1), chi2_order=(0, 2))


class Recipe(_Section, frozen=True):
    """A whole method. It holds no path and no device."""

    extractors: dict[str, LBP | LPQ | BSIF | Trajectories]
    groups: tuple[ChannelGroup, ...] = msgspec.field(name="channels")
    classifier: Classifier = Classifier()
    name: str = ""
    description: str = ""
    seed: int = 0
    codebook_clips: int = 1000
    """Encoders sample their rows from at most this many training clips, drawn at random."""

    def __post_init__(self) -> None:
        check_ranges(self, seed=(0, 2**31 - 1), codebook_clips=(1, 10**9))
        for group in self.groups:
            if group.extractor not in self.extractors:
                raise SettingsError(f"a channel names '{group.extractor}', which is no extractor")
            offered = self.extractors[group.extractor].outputs
            if not group.outputs or not set(group.outputs) <= set(offered):
                raise SettingsError(
                    f"the outputs of {group.extractor} must be among {', '.join(offered)}, "
                    f"not {list(group.outputs)}"
                )
            if isinstance(group.encoder, Histogram) and isinstance(
                self.extractors[group.extractor], Trajectories
            ):
                raise SettingsError(
                    f"{group.extractor} gives descriptors, not counts: its encoder must be words"
                )
        if not 0 < len(self.channels) == sum(len(group.outputs) for group in self.groups):
            raise SettingsError("a recipe needs one or more channels, and each only once")

    @property
    def channels(self) -> dict[str, Channel]:
        """Each channel by its name, such as `idt.mbhx`, in the order of a clip's vector."""
        return {
            f"{group.extractor}.{output}": Channel(
                group.extractor, output, group.encoder, group.map
            )
            for group in self.groups
            for output in group.outputs
        }

    @property
    def learnt_channels(self) -> list[str]:
        """The channels whose encoders must be fitted before they give a vector."""
        return [name for name, channel in self.channels.items() if channel.encoder.sample_size()]

    def settings(self) -> dict[str, Any]:
        """Every key that `load_recipe` can override, with its present value."""
        return {key: table[field] for key, table, field in _places(msgspec.to_builtins(self))}


RecipeSource = str | os.PathLike[str] | Recipe


def shipped_recipes() -> dict[str, Recipe]:
    """The recipes that come with lqar, by name."""
    return {name: _read(path) for name, path in _shipped_files().items()}


def load_recipe(source: RecipeSource, settings: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a TOML file, or several joined by `+`, with `settings` overridden.

    Joined recipes pool their channels; the rest comes from the first. Keys of `settings` look
    like `idt.length`, `idt.words`, `classifier.c` and `seed`.
    """
    recipe = source if isinstance(source, Recipe) else _join(os.fspath(source))
    table = msgspec.to_builtins(recipe)
    for key, value in (settings or {}).items():
        places = [(owner, field) for name, owner, field in _places(table) if name == key]
        if not places:
            raise SettingsError(_unknown_setting(recipe, key))
        for owner, field in places:
            owner[field] = _plain(field, value)
    changes = ", ".join(f"{key}={value}" for key, value in (settings or {}).items())
    return _validate(table, f"{recipe.name} with {changes}", Path())


def _plain(field: str, value: Any) -> Any:
    """A setting's value as TOML would hold it."""
    if field == "outputs" and isinstance(value, str):
        return re.findall(r"\w+", value)
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _join(text: str) -> Recipe:
    names = [text] if Path(text).is_file() else [name.strip() for name in text.split("+")]
    first, *others = (_read(_find(name)) for name in names)
    for other in others:
        if shared := first.extractors.keys() & other.extractors.keys():
            raise SettingsError(f"{text}: two recipes have an extractor named {min(shared)}")
        first = msgspec.structs.replace(
            first,
            name=f"{first.name}+{other.name}",
            description=f"{first.description}. {other.description}",
            extractors=first.extractors | other.extractors,
            groups=first.groups + other.groups,
        )
    return first


def _shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIGS.glob("*.toml"))}


def _find(name: str) -> Path:
    shipped = _shipped_files()
    if not (path := shipped.get(name.lower(), Path(name))).is_file():
        raise SettingsError(f"'{name}' is neither a TOML file nor one of {', '.join(shipped)}")
    return path


def _read(path: Path) -> Recipe:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: cannot be read as a TOML recipe: {error}") from error
    return _validate({"name": path.stem} | table, str(path), path.parent)


def _validate(table: Table, origin: str, folder: Path) -> Recipe:
    """Check a recipe's table. Filter files, which are relative to `folder`, are read into it."""
    extractors = table.get("extractors")
    for extractor in extractors.values() if isinstance(extractors, dict) else ():
        if isinstance(extractor, dict) and isinstance(extractor.get("filters"), str):
            extractor["filters"] = BSIF.read_filters(folder / extractor["filters"])
    try:
        return msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        raise SettingsError(
            f"{origin}: {str(error).replace('[...]', '').replace('$.', '')}"
        ) from None


def _places(table: Table) -> Iterator[tuple[str, Table, str]]:
    """Each setting's key, with the table and the field that hold its value."""
    owners = list(table["extractors"].items())
    for group in table["channels"]:
        owners += [(group["extractor"], group), (group["extractor"], group["encoder"])]
    for prefix, owner in [*owners, ("classifier", table["classifier"])]:
        fields = (field for field in owner if field not in ("kind", "extractor", "encoder"))
        yield from ((f"{prefix}.{field}", owner, field) for field in fields)
    yield from ((field, table, field) for field in ("seed", "codebook_clips"))


def _unknown_setting(recipe: Recipe, key: str) -> str:
    keys = list(recipe.settings())
    near = [k for k in keys if k.endswith(f".{key}")] or difflib.get_close_matches(
        key, keys, 1, 0.8
    )
    hint = f"did you mean {near[0]}?" if near else f"its settings are {', '.join(keys)}"
    return f"{recipe.name} has no setting '{key}': {hint}"
