import gzip
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from odavg_stream import batch

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def demos_on_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "demos")


@pytest.fixture
def data():
    return importlib.import_module("experiments.data")


@pytest.fixture
def tables():
    return importlib.import_module("experiments.tables")


def run_paper(*arguments):
    main = runpy.run_path(str(ROOT / "demos" / "paper.py"))["main"]
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def data_directory(tmp_path):
    """Synthetic files in the format of the three public sets."""
    rng = np.random.default_rng(0)
    files = {
        "shuttle_train": ("a1", [1] * 290 + [2, 6] * 5),
        "breast_wisconsin_original": ("id", [2] * 200 + [4] * 100),
        "kddcup99_10pct": ("duration", ["normal.", "smurf."] * 150),
    }
    for name, (first, classes) in files.items():
        rows = [f"{i},{rng.integers(9)},tcp,{rng.random()},{c}" for i, c in enumerate(classes)]
        text = "\n".join([f"{first},a,protocol,b,class", *rows, f"0,?,tcp,1,{classes[0]}"])
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return tmp_path


@pytest.mark.slow
def test_one_command_makes_both_figures_and_every_table_of_the_page(data_directory, tables):
    page, out = data_directory / "paper.md", data_directory / "figures"
    before = (ROOT / "docs" / "paper.md").read_text("utf-8")
    page.write_text(before, "utf-8")
    result = run_paper(
        "--data", data_directory, "--out", out, "--size", 3000, "--runs", 1, "--update", page
    )
    assert result.exit_code == 0, (result.output, result.exception)

    assert len(list(out.iterdir())) == 2
    for path in out.iterdir():
        assert f"images/{path.name}" in before
        with Image.open(path) as image:
            assert len(image.getcolors()) > 10
    after = page.read_text("utf-8")
    for name in tables.TABLES:
        old, new = (re.search(rf"{name} -->\n\n((\|.*\n)+)", text)[1] for text in (before, after))
        assert new != old and new in result.stdout
        assert new.splitlines()[0] == old.splitlines()[0]
        assert new.count("\n") == old.count("\n")
    assert re.sub(r"\|.*\n", "", after) == re.sub(r"\|.*\n", "", before)


@pytest.mark.slow
def test_without_the_public_sets_it_warns_and_runs_the_rest():
    result = run_paper("--size", 2000, "--runs", 1, "--only", "table4", "--only", "table5")
    assert result.exit_code == 0 and "--data" in result.stderr
    assert "| Dataset2 | 1,000 |" in result.stdout and "Table 4" not in result.stdout


def test_missing_data_files_give_a_one_line_error(tmp_path):
    result = run_paper("--data", tmp_path, "--only", "table4")
    assert result.exit_code == 1 and "breast_wisconsin_original.csv.gz" in result.stderr


@pytest.mark.parametrize(("name", "d", "n"), [("dataset1", 2, 100), ("dataset2", 3, 1000)])
def test_the_generators_are_seeded_and_label_what_lies_outside_the_clusters(data, name, d, n):
    generate = getattr(data, f"generate_{name}")
    X, is_outlier = generate(5000)
    assert X.shape == (5000, d) and is_outlier.sum() == n
    assert np.array_equal(X, generate(5000).X) and not np.array_equal(X, generate(5000, 1).X)
    clusters = getattr(data, f"_CLUSTERS_{name[-1]}")
    sigmas = np.min([cluster.compute_distance(X) for cluster in clusters], axis=0)
    assert np.quantile(sigmas[is_outlier], 0.02) > np.quantile(sigmas[~is_outlier], 0.999)


def test_accuracy_is_the_share_of_outliers_in_the_top_n(tables):
    result = batch.lof([0, 1, 2, 3, 4, 50, 200], n_neighbors=2)
    assert tables.compute_accuracy(result, np.array([1, 0, 0, 0, 0, 0, 1], bool)) == 0.5


@pytest.mark.slow
def test_the_documented_accuracy_matches_a_new_run_on_the_public_sets(shared_data, data, tables):
    directory = shared_data / "paper"
    shuttle, breast = data.load_shuttle(directory), data.load_breast(directory)
    assert (shuttle.X.shape, shuttle.is_outlier.sum()) == ((43_500, 9), 54)
    assert (breast.X.shape, breast.is_outlier.sum()) == ((527, 9), 83)
    _, _, *rows = tables.make_table5(tables.ExperimentConfig(2000, 5, directory))
    page = (ROOT / "docs" / "paper.md").read_text("utf-8")
    assert len(rows) == 2 and all(" | ".join(row) in page for row in rows)
