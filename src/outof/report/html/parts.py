"""Pieces that every report has."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from outof.errors import OutofError
from outof.report.html.pages import Caution, Code, Content, Picture


def picture(draw: Callable[[], Any], caption: str) -> Content:
    """A plot that these data do not allow gives its reason, and the report goes on."""
    try:
        return Picture.of(draw(), caption)
    except OutofError as error:
        return f"Not drawn: “{caption.partition('. ')[0].rstrip('.')}”. {error}"


def in_python(source: str, names: str = "data as the table") -> list[Content]:
    return [f"In Python, with {names}:", Code(f"import outof\n\n{source}")]


def cautions(flags: Mapping[str, str]) -> list[Content]:
    return [Caution(f"{flag.replace('_', ' ').capitalize()}: {sentence}") for flag, sentence in flags.items()]


def without_flags(blocks: Iterable[Content], flags: Mapping[str, str]) -> list[Content]:
    """A summary's blocks, less the flags that the report's finding already gives."""
    return [block for block in blocks if not (isinstance(block, str) and block.partition(":")[0] in flags)]
