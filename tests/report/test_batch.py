import numpy as np
import pytest

from odavg_stream import batch
from odavg_stream.batch.result import find_highest
from odavg_stream.report import BatchReport
from odavg_stream.report.grid_data import GridPlotData
from odavg_stream.stream.results import GridView
from tests.report.pages import ParsedReport

pytestmark = pytest.mark.filterwarnings("error")


def render_report(X, result, n=5, **options):
    rows = np.flatnonzero(result.kept)
    names, scores = [f"<i>${j}$" for j in range(X.shape[1])], result.scores[rows]
    top = find_highest(scores, n)
    return BatchReport("table").render(
        names, rows, X[rows], scores, result.grid, len(X), top, **options
    )


@pytest.mark.parametrize("method", [batch.odavg, batch.lof])
@pytest.mark.slow
def test_the_page_lists_the_top_rows_in_their_own_units(method):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[1234] = 9, -9
    result = method(X)
    page = ParsedReport(render_report(X, result, scale=[100, 1], facts=[("k", 20)]))
    rows = page.get_rows("outliers")
    assert [row["Row"] for row in rows] == [f"{row:,}" for row in result.top(5)]
    assert (rows[0]["<i>$0$"], rows[0]["<i>$1$"]) == ("900", "-9")
    assert f"{result.n_kept:,} rows scored" in page.text and "k20" in page.text
    assert "<i>$0$" in page.images[1]
    assert ("dense cell" in page.marks) == (method is batch.odavg)


def test_a_table_with_no_survivors_says_so():
    X = np.ones((500, 2))
    page = ParsedReport(render_report(X, batch.odavg(X)))
    assert "every row lies in a dense cell" in page.text and len(page.images) == 1


@pytest.mark.parametrize("method", [batch.odavg, batch.lof])
def test_one_row_gets_a_page(method):
    X = np.array([[3.0]])
    assert ParsedReport(render_report(X, method(X))).get_rows("outliers")[0]["Row"] == "0"


@pytest.mark.slow
def test_a_fine_grid_and_a_long_list_keep_the_page_small():
    X = np.random.default_rng(0).random((200_000, 3))
    result = batch.odavg(X, n_bins=60, similarity=1, min_points=1)
    data = render_report(X, result, n=50_000)
    assert result.grid.dense.sum() > 40_000 and len(data) < 5_000_000
    assert "the first 200 of 50,000" in ParsedReport(data).text


def test_the_panels_show_the_features_in_which_the_outliers_stand_out():
    points = np.random.default_rng(0).normal(size=(200, 30)) * np.logspace(6, -6, 30)
    outliers = points[:2].copy()
    outliers[0, 25] *= 1e3
    outliers[1, 11] *= 1e3
    plot_data = GridPlotData(range(30), [], np.empty((0, 30)), points, outliers)
    assert plot_data.select_panels()[0] == (25, 11)


def test_a_centroid_marks_the_cell_that_it_lies_in():
    edges = [np.array([0.0, 1, 5]), np.array([0.0, 2, 3, 4])]
    points = np.array([[1.0, 9], [-3, 2.5], [4, 0]])
    view = GridView(["a", "b"], edges, points, np.ones(3), np.array([True, True, False]))
    plot_data = GridPlotData.from_model(view, [])
    assert plot_data.dense.tolist() == [[1, 2], [0, 1]] and plot_data.points.tolist() == [[4, 0]]
