import pytest

from tests.store.samples import opened
from tests.stores import postgres, store_url

__all__ = ["postgres", "store_url"]


@pytest.fixture
async def store(store_url):
    async with opened(store_url) as store:
        yield store
