import pytest

from tests.imports import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
