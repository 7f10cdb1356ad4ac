"""Progress bars, on standard error."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

T = TypeVar("T")

console = Console(stderr=True)


def track(items: Sequence[T], description: str, enabled: bool) -> Iterator[T]:
    """Yield the items under a bar, if that is `enabled` and someone is there to see it."""
    if not (enabled and (console.is_terminal or console.is_jupyter)):
        yield from items
        return
    columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, description=description)
