import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from crank.cli.process import YOUNG_OBJECTS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# As in `crank serve`. Walking the collected tests again and again took a sixth of the time.
gc.set_threshold(YOUNG_OBJECTS)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of public API descriptions and MCP schemas, which is not part of the project."""
    if "CRANK_SHARED" not in os.environ:
        pytest.skip("CRANK_SHARED does not name a folder of public test files")
    return Path(os.environ["CRANK_SHARED"])
