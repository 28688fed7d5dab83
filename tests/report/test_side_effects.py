"""A plot or a report changes nothing but its own file."""

import os
import stat
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import pytest

from outof.report.files import write_whole
from outof.report.plots.figures import as_svg, canvas

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def test_threads_leave_the_settings_and_draw_the_same_picture():
    def draw(_):
        with canvas() as (figure, ax):
            ax.plot([0, 1], [1, 2])
        return as_svg(figure)

    alone = draw(0)
    before = dict(mpl.rcParams.copy()), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(draw, range(8))) == {alone}
    assert (dict(mpl.rcParams.copy()), warnings.filters) == before


def test_a_setting_that_the_user_changes_meanwhile_stays_and_a_failure_leaves_none_of_ours():
    with mpl.rc_context({"legend.frameon": True}):
        with pytest.raises(ZeroDivisionError), canvas():
            mpl.rcParams["lines.linewidth"] = 7
            raise ZeroDivisionError
        assert (mpl.rcParams["lines.linewidth"], mpl.rcParams["legend.frameon"]) == (7, True)


def test_a_plot_needs_no_folder_for_matplotlib_and_chooses_no_backend(tmp_path):
    (tmp_path / "home").touch()  # a file in a folder's place stops root too
    places = dict.fromkeys(("HOME", "MPLCONFIGDIR", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    script = """
import sys, matplotlib
from outof.report.plots.figures import as_svg, canvas
with canvas() as (figure, ax):
    ax.set_title("A title")
assert b"A title" in as_svg(figure) and figure._repr_png_()
assert matplotlib.get_backend(auto_select=False) is None and "matplotlib.pyplot" not in sys.modules
"""
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | places
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_a_replaced_file_keeps_its_permissions_and_gets_a_new_date(tmp_path, mode):
    (page := tmp_path / "a.html").write_text("old")
    page.chmod(mode)
    os.utime(page, (0, 0))
    (link := tmp_path / "link.html").symlink_to(page)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: write_whole(path, "report", b"new"), [page, link] * 4))
    assert (page.read_text(), stat.S_IMODE(page.stat().st_mode)) == ("new", mode)
    assert page.stat().st_mtime > 0
    assert link.is_symlink()
    assert set(tmp_path.iterdir()) == {page, link}


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    (picture := tmp_path / "a.png").touch()
    os.chown(picture, 1234, 5678)
    status = write_whole(picture, "plot", b"new").stat()
    assert (status.st_uid, status.st_gid) == (1234, 5678)


@posix
def test_a_new_file_has_the_permissions_of_any_other(tmp_path):
    (other := tmp_path / "other").touch()
    assert write_whole(tmp_path / "a.png", "plot", b"new").stat().st_mode == other.stat().st_mode
