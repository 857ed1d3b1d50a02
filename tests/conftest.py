from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """Run a failed integration test once more, since other processes make its timing vary."""
    for item in items:
        if item.get_closest_marker("integration"):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.fixture(scope="session")
def shared_data():
    """The directory of external data, which is not part of the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the external data directory ../shared/data is absent")
    return directory
