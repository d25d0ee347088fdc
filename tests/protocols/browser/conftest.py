import pytest

from fixtures.browser_chromium import PROGRAM, run_chromium
from fixtures.browser_pages import serve_sites


@pytest.fixture(scope="session")
def program():
    if PROGRAM is None:
        pytest.skip("neither Chromium nor Chrome is installed")
    return PROGRAM


@pytest.fixture(scope="session")
def chromium(program):
    """The DevTools URL of a browser that the tests share."""
    with run_chromium() as url:
        yield url


@pytest.fixture
async def sites():
    async with serve_sites() as both:
        yield both
