import pytest

from tests.released import contract


@pytest.fixture(autouse=True)
def release(request, tmp_path):
    """The newest release, unless the test names one. The working folder holds a copy of its files."""
    version = getattr(request, "param", "0.2.0")
    contract.copy_data(version, tmp_path)
    return version
