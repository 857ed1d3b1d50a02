"""Repeat the paper's experiments: figures 1 and 2, and tables 2 to 5 as Markdown.

docs/paper.md shows the results, and says which choices are ours. The figures need the extra
`report`.
"""

import re
from pathlib import Path

import click
import numpy as np
from experiments.data import SIZE
from experiments.tables import METHODS, TABLES, ExperimentConfig, Rows, run_method

PARTS = ["figures", *TABLES]


def format_markdown(rows: Rows) -> str:
    """Return a table whose first row is its header, or nothing if that is the only one."""
    header, *body = rows
    lines = [header, ["---"] * len(header), *body] if body else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def replace_table(page: Path, name: str, table: str) -> None:
    """Replace the table below the comment `<!-- name -->` with `table`."""
    marker = f"<!-- {name} -->\n\n"
    old = re.escape(marker) + r"(\|.*\n)*"
    text, count = re.subn(old, lambda _: marker + table, page.read_text("utf-8"))
    if not count:
        raise click.ClickException(f"{page} has no line {marker.strip()}")
    page.write_text(text, "utf-8")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of the three public sets, which are otherwise left out.",
)
@click.option(
    "--out", type=click.Path(path_type=Path), default="build/paper", help="The figures' directory."
)
@click.option("--size", type=click.IntRange(2000), default=SIZE, help="Rows of a generated set.")
@click.option("--runs", type=click.IntRange(1), default=5, help="Runs behind each mean.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Make only this part.")
@click.option(
    "--update",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also replace the tables in this page.",
)
def main(
    data: Path | None, out: Path, size: int, runs: int, only: tuple[str, ...], update: Path | None
) -> None:
    if data is None:
        if update:
            raise click.UsageError("--update needs --data, or the page would lose those sets")
        click.echo("Without --data, Breast, Shuttle and KDD are left out.", err=True)
    elif (data / "paper").is_dir():
        data /= "paper"
    config = ExperimentConfig(size, runs, data)
    # Compiling, or loading, the kernels for few and for many features is not timed.
    for width in (2, 40):
        for method in METHODS:
            run_method(method, np.random.default_rng(0).normal(size=(2000, width)), 10)
    try:
        for name in only or PARTS:
            if name == "figures":
                from experiments.figures import draw_figures

                out.mkdir(parents=True, exist_ok=True)
                for n, path in enumerate(draw_figures(config, out), 1):
                    click.echo(f"Figure {n}: {path}\n")
            elif table := format_markdown(TABLES[name](config)):
                click.echo(f"{TABLES[name].__doc__}\n\n{table}")
                if update:
                    replace_table(update, name, table)
    except OSError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
