"""Every Python block of the manual runs, and every link in it leads somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import outof

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_option():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")))
    named = {name: getattr(outof, name) for name in outof.__all__}
    members = [
        (name, member)
        for owner in (outof.Fit, outof.Means, outof.Posterior)
        for name, member in inspect.getmembers(owner)
        if not (name.startswith("_") or inspect.ismethod(member) or name == "reported")
    ]
    wanted = set()
    for name, member in (*named.items(), *members):
        parameters = inspect.signature(member).parameters.values() if inspect.isfunction(member) else ()
        wanted |= {name, *(own.name for own in parameters if own.kind != own.VAR_KEYWORD)}
    assert wanted - words == {"self"}
