"""Figure 1, the two grids, and figure 2, what each leaves for LOF."""

import math
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from experiments.tables import METHODS, MIN_POINTS, ExperimentConfig, run_method

_COLOURS = 64  # enough for these pictures, at a third of the bytes
BLUE, GREY, RED = "#2f6db5", "#66727f", "#c9302c"
_STYLE = {
    "font.size": 9,
    "text.color": "#1f2933",
    "axes.edgecolor": "#d5dbe1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}


def draw_figures(config: ExperimentConfig, directory: Path) -> list[Path]:
    """Write both figures into `directory`, and return their paths."""
    paths = [directory / "paper-grids.png", directory / "paper-kept.png"]
    panels = [
        (name, method, X, is_outlier, run_method(method, X, MIN_POINTS[name]))
        for name, (X, is_outlier) in config.generate_datasets().items()
        for method in METHODS[:2]
    ]
    for path, pruned in zip(paths, (False, True), strict=True):
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure((9.0, 8.6), layout="constrained")
            for n, (name, method, X, is_outlier, result) in enumerate(panels, 1):
                axes = figure.add_subplot(2, 2, n, projection="3d" if X.shape[1] == 3 else None)
                is_visible = result.kept if pruned else np.ones(len(X), bool)
                marker_style = {"marker": "o", "linestyle": "", "markeredgewidth": 0}
                inliers, outliers = X[is_visible & ~is_outlier], X[is_visible & is_outlier]
                axes.plot(*inliers.T, **marker_style, color=BLUE, ms=1.5, label="cluster point")
                size = 3.5 if X.shape[1] == 2 else 2
                axes.plot(*outliers.T, **marker_style, color=RED, ms=size, label="true outlier")
                _draw_grid(axes, result.edges)
                sides = [len(edges) - 1 for edges in result.edges]
                cells = f"{' x '.join(map(str, sides))} = {math.prod(sides):,} cells"
                kept = f"keeps {result.n_kept:,} of {len(X):,} rows"
                axes.set_title(f"{name}, {method}: {kept if pruned else cells}", fontsize=11)
            figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
            _save_figure(figure, path)
    return paths


def _draw_grid(axes: Axes, edges: list[np.ndarray]) -> None:
    """Draw the edges: across the plane in 2-D, and on the three far walls in 3-D."""
    axes.set(**{f"{axis}lim": side[[0, -1]] for axis, side in zip("xyz", edges, strict=False)})
    if len(edges) == 2:
        axes.vlines(edges[0], *edges[1][[0, -1]], GREY, linewidth=0.6, zorder=3, clip_on=False)
        axes.hlines(edges[1], *edges[0][[0, -1]], GREY, linewidth=0.6, zorder=3, clip_on=False)
        return
    axes.grid(False)
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.set_pane_color("none")
    far_walls = [edges[0][0], edges[1][-1], edges[2][0]]
    for cut in range(3):
        for along in {0, 1, 2} - {cut}:
            for edge in edges[cut]:
                line = np.array([far_walls, far_walls])
                line[:, cut], line[:, along] = edge, edges[along][[0, -1]]
                axes.plot(*line.T, color=GREY, linewidth=0.5, zorder=0)


def _save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=100)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(_COLOURS, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)
