import pytest
from click.testing import CliRunner

from odavg_stream.cli import main
from odavg_stream.cli.source_plans import create_plans
from odavg_stream.server.config import Redactor, load_config

FILE = '[[source]]\nname = "app"\ntype = "file"\npath = "app.jsonl"\n'
PROMETHEUS = '[[source]]\nname = "p"\ntype = "prometheus"\nurl = "http://127.0.0.1:1"\n'


def check_config(directory, text, *arguments):
    (path := directory / "odavg.toml").write_text(text)
    environment = {"SECRET": "hunter2-secret", "ODAVG_TOKEN": None, "ODAVG_NOTIFY": None}
    return CliRunner(env=environment).invoke(main, ["serve", f"--config={path}", *arguments])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "add a [[source]] table"),
        ("state = ", "Invalid value"),
        ("prot = 1\n" + FILE, "prot: unknown key; did you mean port?"),
        ('retention = "soon"\n' + FILE, "retention = 'soon': retention must be a duration"),
        ('external_url = "example.com"\n' + FILE, "such as https://"),
        ('notify = ["${ABSENT}"]\n' + FILE, "notify refers to ${ABSENT}: set that"),
        ('host = "0.0.0.0"\n' + FILE, "needs a token"),
        (FILE.replace("file", "kafka"), "type = 'kafka': it should be 'file', 'prometheus' or"),
        (FILE.replace('"app"', '"../app"'), "name = '../app': use up to 64 letters"),
        (FILE.replace('path = "app.jsonl"', ""), "source app: path is missing"),
        (FILE + FILE, "name = 'app' is used twice"),
        (FILE + "kye = 1", "source app: kye: unknown key; did you mean key?"),
        (FILE + "open_after = 'x'", "source app: open_after = 'x': 'x' is not a valid integer"),
        (FILE + "open_after = [1, 2]", "open_after = [1, 2]: write one value"),
        (FILE + "strict = 'no'", "strict = 'no': write true or false"),
        (FILE + "silence = 'soon'", "silence must be a duration such as 90s"),
        (FILE + "n_bins = 0", "n_bins"),
        (PROMETHEUS, "query is missing"),
        (PROMETHEUS + "query = 'up'\nstep = 'x'", "step must be a duration"),
        (FILE + "open_after = '${SECRET}'", "open_after = '${SECRET}'"),
        (FILE + "notify = 'hunter2-secret'", "source app"),
        ("tokn = 'hunter2-secret'\n" + FILE, "did you mean token?"),
    ],
)
def test_an_error_names_the_key_the_value_and_the_fix(tmp_path, text, message):
    result = check_config(tmp_path, text, "--check")
    assert result.exit_code == 1 and message in result.output
    assert "hunter2" not in result.output


def test_check_creates_nothing(tmp_path):
    result = check_config(tmp_path, FILE + PROMETHEUS + "query = {up = 'up'}", "--check")
    assert result.exit_code == 0 and "valid, with 2 sources" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["odavg.toml"]


def test_keys_are_the_options_of_the_command(tmp_path):
    options = "key = ['host']\nheader = false\nn_bins = 9\nmax_value = {'a,b' = 95, c = 1}"
    (path := tmp_path / "odavg.toml").write_text(FILE + options)
    (plan,) = create_plans(load_config(path, Redactor()), tmp_path)
    job = plan.job
    assert (job.path, job.read.key, job.read.header) == (
        str(tmp_path / "app.jsonl"),
        ("host",),
        False,
    )
    assert (job.model, job.monitor) == ({"n_bins": 9}, {"max_value": {"a,b": 95, "c": 1}})
