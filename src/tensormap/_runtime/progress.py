"""The progress bar of `wait(progress=True)`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(count_unfinished: Callable[[], int]) -> Iterator[Callable[[], None] | None]:
    """Yield the function that brings the bar up to date, or None if stderr is no terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    total = count_unfinished()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False) as display:
        bar = display.add_task("tasks", total=total)

        def update() -> None:
            display.update(bar, completed=total - count_unfinished(), refresh=True)

        yield update
        update()
