"""Fit the scoring model to simulated streams, and write its parameter file."""

import json
import logging
from pathlib import Path

import click

from odavg_stream.scoring.model import PARAMETER_PATH
from odavg_stream.training.fit import fit_model


@click.command(help=__doc__)
@click.option("--series", default=9000, help="Streams of one feature.", show_default=True)
@click.option("--hosts", default=1500, help="Streams of several features.", show_default=True)
@click.option("--output", type=Path, default=PARAMETER_PATH, help="By default, the package's.")
def main(series: int, hosts: int, output: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    terms = fit_model(series, hosts)
    lines = [f"{json.dumps(name)}: {json.dumps(terms[name])}" for name in sorted(terms)]
    output.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
