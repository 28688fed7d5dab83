"""Writing a report whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from outof.errors import OutofError

Target = str | os.PathLike[str]


def check_writable(path: Target) -> None:
    with _draft(path):
        pass


def write_whole(path: Target, text: str) -> Path:
    with _draft(path) as (draft, target):
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    return Path(path).expanduser()


@contextmanager
def _draft(path: Target) -> Iterator[tuple[Path, Path]]:
    """A new file beside the target, which is gone afterwards; and the target, past any link."""
    if not isinstance(path, str | os.PathLike):
        raise OutofError(f'{path!r:.60} is not a file name. Write, for example, report("fit.html").')
    try:
        target = Path(path).expanduser().resolve()
        _check_target(path, target)
        draft = target.with_name(f".outof-{os.urandom(8).hex()}.tmp")
        draft.touch(exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutofError(
            f"The report cannot be written to {path}: {error.strerror}. Choose another place."
        ) from None


def _check_target(path: Target, target: Path) -> None:
    if target.is_dir():
        raise OutofError(
            f"{path} is a folder. Name a file for the report, such as {Path(path) / 'report.html'}."
        )
    if not target.parent.is_dir():
        raise OutofError(f"There is no folder {target.parent} for the report. Create it first.")
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise OutofError(
            f"{path} exists and is not an HTML page, so a report will not replace it. End the name in .html."
        )
    if target.exists() and not os.access(target, os.W_OK):
        raise OutofError(f"{path} is read-only. Choose another name for the report.")
