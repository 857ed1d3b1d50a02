"""No error or warning prints a secret argument. No command here opens a connection."""

import pytest

from tests.cli.running import odavg

FIRST = "json://me:first-s3cret@127.0.0.1:1/a"
PROMETHEUS = ["prometheus", "--url", "http://127.0.0.1:1", "--query", "up"]
URLS = [
    "json://me:s3cret@127.0.0.1:1/a",
    "json://127.0.0.1:1/s3cret?token=s3cret&b=s3cret",
    "json://me:a s3cret's \\ s3cret@127.0.0.1:1//s3cret/",
    "json://me:s3cret@127.0.0.1:1/a,json://me:s3cret@127.0.0.1:2/b",
]
COMMANDS = [
    "watch in.csv --notify FIRST URL",
    "score in.csv --notify FIRST URL URL",
    "watch --notify FIRST URL",
    "watch --notify=FIRST URL",
    "prometheus --url http://127.0.0.1:1 --query up --notify FIRST URL",
    "watch in.csv --notifyURL",
    "watch in.csv --notfy=URL",
    "watch in.csv --follow=URL",
    "watch in.csv --n-bins URL",
    "watch in.csv --direction URL",
    "watch in.csv --min-change URL",
    "watch in.csv --silence URL",
    "watch in.csv --key URL",
    "watch in.csv --history URL",
    "watch in.csv --report URL",
    "detect in.csv URL",
    "backup URL copy.db",
    "--notifyURL watch in.csv",
    "URL",
]


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("a\n1.5\n")


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("command", COMMANDS)
def test_an_error_has_no_secret(command, url):
    arguments = [word.replace("URL", url).replace("FIRST", FIRST) for word in command.split()]
    result = odavg(*arguments, code=None)
    assert result.exit_code in (1, 2) and "Error: " in result.stderr
    assert "s3cret" not in result.output


@pytest.mark.slow
@pytest.mark.parametrize("password", ["s3cret", "a s3cret's \\ s3cret", "s3cret " * 30])
@pytest.mark.parametrize("option", ["--min-change", "--ignore"])
def test_a_warning_has_no_secret(option, password):
    url = f"json://me:{password}@127.0.0.1:1"
    result = odavg("watch", "-", option, url, input='{"a": 1.5}\n')
    assert f"{option} names " in result.stderr and "s3cret" not in result.output


@pytest.mark.parametrize(
    "header",
    [
        "--header X-Key: s3cret",
        "--header=X-Key: s3cret",
        "--header Authorization:Bearer s3cret",
        "--header X-Key: --s3cret",
        "--header X-Org:1 --header Authorization: Bearer s3cret --follow",
    ],
)
def test_an_unquoted_header_is_not_printed(header):
    result = odavg(*PROMETHEUS, *header.split(), code=2)
    assert "quote the header" in result.stderr and "s3cret" not in result.output


def test_a_quoted_header_hides_no_other_usage_error():
    result = odavg(*PROMETHEUS, "--header", "X-Key: s3cret", "--n-bins", "many", code=2)
    assert "--n-bins" in result.stderr and "s3cret" not in result.output


@pytest.mark.parametrize("urls", [f"{FIRST} me:s3cret@127.0.0.1/a", "json://me:a s3cret@127.0.0.1"])
def test_a_url_without_its_scheme_or_quotes_is_not_printed(urls):
    result = odavg("watch", "in.csv", "--notify", *urls.split(), code=2)
    assert result.stderr == "Error: Got unexpected extra argument (***)\n"


def test_the_error_still_names_the_cause():
    result = odavg("watch", "in.csv", "--notify", FIRST, URLS[0], code=2)
    assert result.stderr == "Error: Got unexpected extra argument (json://***)\n"


def test_no_arguments_show_the_help():
    assert "Commands:\n" in odavg(code=2).stderr
