import pytest

from fixtures.rest import serve_rest
from tests.administration import administer
from tests.stores import postgres, store_url

__all__ = ["postgres", "store_url"]

MAIN = """\
# The shop's gateway.
version: 1
upstreams:
  shop:
    protocol: rest   # the only one so far
    url: ${env.SHOP_URL}
    auth: {type: bearer, token: literal-token-123}
    headers:
      X-Api-Key: ${env.SHOP_KEY}

operations:
  # Asked for by support.
  get_order:
    description: Fetch one order.  # keep it short
    upstream: shop
    input: {type: object, properties: {id: {type: string}}, required: [id]}
    request: {path: "/orders/${args.id}"}
"""
STREAMS = """\
operations:
  events:
    upstream: shop
    request: {path: /events, query: {count: 30, hold: 1, interval: 0}}
    execution: {mode: session}
  export:
    upstream: shop
    input: {type: object, properties: {checks: {type: integer, default: 0}}}
    request: {method: POST, path: /exports, query: {checks: "${args.checks}"}}
    execution: {mode: async_job, job: {poll_interval: 20ms}}
"""


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "workspace"
    (root / "operations").mkdir(parents=True)
    (root / "crank.yaml").write_text(MAIN)
    (root / "operations" / "streams.yaml").write_text(STREAMS)
    return root


@pytest.fixture
async def shop():
    async with serve_rest() as server:
        yield server


@pytest.fixture
def environ(shop):
    return {"SHOP_URL": shop.url, "SHOP_KEY": "key-from-the-environment"}


@pytest.fixture
async def admin(folder, environ):
    async with administer(folder, environ=environ) as client:
        yield client
