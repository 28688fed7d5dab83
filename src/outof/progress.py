"""Progress on stderr."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

Advance = Callable[[int], None]  # takes the number done so far

_QUIET_SECONDS = 2.0  # a shorter wait needs no report
_SECONDS_BETWEEN_LINES = 10.0  # keeps a log short


@contextmanager
def progress_of(title: str, total: int | None, shown: bool, unit: str = "outcomes") -> Iterator[Advance]:
    """Reports how many units are done, once the wait is long: by a bar, or by lines in a log."""
    due, bar, out_of = math.inf, None, f" of {total:,}" if total else ""

    def advance(done: int) -> None:
        nonlocal due, bar
        if done and due == math.inf:  # the first batch may have had to compile
            due = time.monotonic() + _QUIET_SECONDS
        if bar is None and shown and time.monotonic() > due and done != total:
            bar = open_bar(stack, title, total)
            if bar is None:
                print(f"{title}: {done:,}{out_of} {unit}", file=sys.stderr, flush=True)
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
        if bar is not None:
            bar(done)

    with ExitStack() as stack:
        yield advance


def open_bar(stack: ExitStack, title: str, total: int | None) -> Advance | None:
    """Drawn until the stack closes. None where stderr is neither a terminal nor a notebook."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=sys.stderr)
    if not (console.is_terminal or console.is_jupyter):
        return None
    bar = stack.enter_context(Progress(console=console, transient=True, redirect_stdout=False))
    task = bar.add_task(title, total=total)
    return lambda done: bar.update(task, completed=done)
