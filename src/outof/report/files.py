"""Writing a report or a plot whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from outof.errors import OutofError

Target = str | os.PathLike[str]
Kind = Literal["report", "plot"]
_EXAMPLES = {"report": "report.html", "plot": "plot.png"}


def check_writable(path: Target, kind: Kind) -> None:
    with _draft(path, kind):
        pass


def write_whole(path: Target, kind: Kind, content: bytes) -> Path:
    with _draft(path, kind) as (draft, target):
        draft.write_bytes(content)
        if target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)
    return Path(path).expanduser()


def _copy_permissions(old: Path, new: Path) -> None:
    """The group, owner, mode and access lists, as far as this user and the file system allow."""
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(old, new)
        new.touch()  # copystat gave it the old file's date


@contextmanager
def _draft(path: Target, kind: Kind) -> Iterator[tuple[Path, Path]]:
    """A new file beside the target, which is gone afterwards; and the target, past any link."""
    if not isinstance(path, str | os.PathLike):
        raise OutofError(f'{path!r:.60} is not a file name. Write, for example, report("fit.html").')
    try:
        target = Path(path).expanduser().resolve()
        _check_target(path, kind, target)
        draft = target.with_name(f".outof-{os.urandom(8).hex()}.tmp")
        # The old file may be private, so its successor is until it gets the same permissions.
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutofError(
            f"The {kind} cannot be written to {path}: {error.strerror}. Choose another place."
        ) from None


def _check_target(path: Target, kind: Kind, target: Path) -> None:
    if target.is_dir():
        raise OutofError(
            f"{path} is a folder. Name a file for the {kind}, such as {Path(path) / _EXAMPLES[kind]}."
        )
    if not target.parent.is_dir():
        raise OutofError(f"There is no folder {target.parent} for the {kind}. Create it first.")
    if kind == "report" and target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise OutofError(
            f"{path} exists and is not an HTML page, so a report will not replace it. End the name in .html."
        )
    if target.exists() and not os.access(target, os.W_OK):
        raise OutofError(f"{path} is read-only. Choose another name for the {kind}.")
