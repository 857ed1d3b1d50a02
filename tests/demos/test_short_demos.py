import json
import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

pytestmark = pytest.mark.slow

DEMOS = Path(__file__).parents[2] / "demos"


def run_demo(name, *arguments):
    result = CliRunner().invoke(runpy.run_path(str(DEMOS / name))["main"], arguments)
    assert result.exit_code == 0, (result.output, result.exception)
    return result.stdout


def test_the_pipeline_ranks_the_planted_faults_first():
    output = run_demo("river_pipeline.py", "--events", "4000")
    planted = json.loads(re.search(r"\[.*\]", output)[0])
    assert sorted(map(int, re.findall(r"event (\d+):", output)[:3])) == planted


def test_the_streams_agree_with_the_batch():
    *rankings, verdict = run_demo("stream_equals_batch.py", "--events", "6000").splitlines()
    assert len(rankings) == 3 and len({line[11:] for line in rankings}) == 1
    assert 0 < int(re.search(r"keeps ([\d,]+) of", verdict)[1].replace(",", "")) < 3000
