"""A progress bar on stderr."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

Advance = Callable[[int], None]  # takes the number done so far


def open_bar(stack: ExitStack, title: str, total: int) -> Advance | None:
    """Drawn until the stack closes. None where stderr is neither a terminal nor a notebook."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=sys.stderr)
    if not (console.is_terminal or console.is_jupyter):
        return None
    bar = stack.enter_context(Progress(console=console, transient=True, redirect_stdout=False))
    task = bar.add_task(title, total=total)
    return lambda done: bar.update(task, completed=done)
