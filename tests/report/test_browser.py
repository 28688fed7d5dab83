"""Reports in a real browser."""

import os

import pytest
from browser import CHROMIUM, browser

pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def tab():
    with browser() as tab:
        tab.send("Page.setBypassCSP", enabled=True)  # the page must be safe without its policy too
        yield tab


def test_a_request_would_be_seen(tab, tmp_path):
    (page := tmp_path / "page.html").write_text('<img src="other.png">')
    assert tab.open(page, 800) == [page.as_uri(), (tmp_path / "other.png").as_uri()]


@pytest.mark.parametrize("kind", ["fit", "ranking", "posterior", "abundance"])
def test_a_report_stands_alone_and_keeps_text_as_text(tab, results, kind, tmp_path):
    page = results[kind].report(tmp_path / "report.html")
    for width in (1280, 360):
        assert [url for url in tab.open(page, width) if not url.startswith("data:")] == [page.as_uri()]
        headings = tab.evaluate(
            "[...document.querySelectorAll('section > h2')].map(heading => heading.innerText)"
        )
        assert headings == ["Finding", "Tables", "Plots", "Checks", "Methods", "Reproduce"]
        assert "<script>" in tab.evaluate("document.querySelector('#tables').innerText")
        assert tab.evaluate("document.querySelectorAll('script, [onerror]').length") == 0
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 3
        assert min(widths) > 200
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
