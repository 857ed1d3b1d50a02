import numpy as np
import pytest

from odavg_stream import checks, extras


def test_numpy_scalars_are_converted_to_builtins():
    assert repr(checks.validate_integer("a", np.int8(3))) == "3"
    assert (
        repr((checks.validate_fraction("b", 1), checks.validate_positive("c", np.half(2))))
        == "(1.0, 2.0)"
    )


@pytest.mark.parametrize(
    "check", [checks.validate_integer, checks.validate_fraction, checks.validate_positive]
)
@pytest.mark.parametrize("value", [True, "1", None, -1, np.nan, np.inf])
def test_an_error_names_the_parameter(check, value):
    with pytest.raises(ValueError, match=r"^rate must be"):
        check("rate", value)


def test_a_missing_dependency_names_its_extra():
    assert extras.import_extra("numpy", "report") is np
    with pytest.raises(ImportError, match=r"odavg-stream\[report\]"):
        extras.import_extra("odavg_absent_module", "report")
