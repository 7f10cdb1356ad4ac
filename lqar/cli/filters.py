"""The command that learns BSIF filters."""

from pathlib import Path
from typing import Annotated

import typer

import lqar
from lqar.cli.options import Json
from lqar.cli.output import report
from lqar.errors import SettingsError, StoreError


def learn_filters(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="A new .safetensors file.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT...]",
            help="Videos, folders or manifests, for a bank on each plane; or pictures, for one "
            "bank. Default: the photographs that the shipped filters come from.",
        ),
    ] = None,
    size: Annotated[int, typer.Option(help="The filters' side; odd.")] = 9,
    bits: Annotated[int, typer.Option(help="The number of filters.")] = 12,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    as_json: Json = False,
) -> None:
    """Learn BSIF filters by ICA. Use them with --set bsif.filters=FILE."""
    if output.suffix.lower() == ".mat":
        raise SettingsError(f"{output}: filters are written as safetensors, not as a .mat file")
    if output.exists() or not output.absolute().parent.is_dir():
        raise StoreError(f"{output}: must be a new file in a folder that exists")
    bank = lqar.learn_filters(inputs or None, size=size, bits=bits, seed=seed)
    lqar.features.save_bank(bank, output)
    result = {"filters": str(output), "size": size, "bits": bits}
    report(result, result.items(), as_json)
