import pytest

from fixtures.issuer import serve_issuer
from tests.guarded import guarded
from tests.stores import postgres, store_url

__all__ = ["postgres", "store_url"]


@pytest.fixture
async def gateway(tmp_path):
    async with guarded(tmp_path) as gateway:
        yield gateway


@pytest.fixture
async def issuer():
    async with serve_issuer() as issuer:
        yield issuer
