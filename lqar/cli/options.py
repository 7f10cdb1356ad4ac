"""The arguments and options that commands share."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from lqar.errors import SettingsError

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A name or a TOML file; join several with +.")
]
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="A video, a folder whose subfolders are the labels, a CSV manifest, or kth:FOLDER.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in idt.length=5."),
]
DeviceName = Annotated[
    str | None,
    typer.Option("--device", metavar="NAME", help="cpu, cuda or cuda:N. Default: CUDA if present."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_settings(overrides: list[str] | None) -> dict[str, Any]:
    settings = {}
    for override in overrides or ():
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise SettingsError(f"--set takes KEY=VALUE, as in idt.length=5, not '{override}'")
        settings[key] = _value(text)
    return settings


def _value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "unset": None}.get(text.lower(), text)
