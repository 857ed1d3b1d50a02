import pytest

from odavg_stream.columns.names import is_code


@pytest.mark.parametrize(
    "name", ["status", "Status Code", "http_code", "res.statusCode", "exitcode", "src_port", "ZIP"]
)
def test_names_of_codes(name):
    assert is_code(name)


@pytest.mark.parametrize(
    "name", ["latency", "status_count", "support", "bytes_per_port", "lines_of_code", "", 3]
)
def test_names_of_amounts(name):
    assert not is_code(name)
