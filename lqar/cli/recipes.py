"""The command that lists recipes and their settings."""

import json
from typing import Annotated

import typer

import lqar
from lqar.cli.options import Json, Overrides, parse_settings
from lqar.cli.output import report


def recipes(
    recipe: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="Show this one's settings.")
    ] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """List the shipped recipes, or every setting of one."""
    if recipe is None:
        descriptions = {name: found.description for name, found in lqar.shipped_recipes().items()}
        report(descriptions, descriptions.items(), as_json)
        return
    settings = lqar.load_recipe(recipe, parse_settings(overrides)).settings()
    texts = {
        key: "unset" if value is None else json.dumps(value) for key, value in settings.items()
    }
    report(
        settings,
        ((key, text[:70] + "…" * (len(text) > 70)) for key, text in texts.items()),
        as_json,
    )
