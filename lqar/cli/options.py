"""The arguments and options that commands share."""

import tomllib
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
    """Values are TOML, such as 5, 0.1 or true. Anything else is a string."""
    settings = {}
    for override in overrides or ():
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise SettingsError(f"--set takes KEY=VALUE, as in idt.length=5, not '{override}'")
        literal = text.lower() if text.lower() in ("true", "false") else text
        try:
            settings[key] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings
