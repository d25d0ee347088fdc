from urllib.parse import urlsplit

import pytest
from attrs import evolve

from crank.protocols.common.errors import UpstreamError, UpstreamMalformed
from crank.protocols.common.upstream import OAuth2Auth
from crank.protocols.graphql import PROTOCOL
from crank.protocols.graphql.config import GraphQLRequest, GraphQLUpstream, Subscriptions
from fixtures import graphql, websocket
from fixtures.rest_proxy import serve_proxy
from fixtures.waiting import eventually
from tests.adapters import open_adapter


@pytest.fixture
def server():
    with graphql.serve() as running:
        yield running


@pytest.fixture(params=["websocket", "sse"])
def upstream(request, server):
    url = server.sockets.url if request.param == "websocket" else f"{server.url}/stream"
    return GraphQLUpstream(
        url=server.url, subscriptions=Subscriptions(transport=request.param, url=url)
    )


def counted(*numbers):
    return [{"data": {"count": n}} for n in numbers]


async def follow(upstream, selection, limit=None):
    """Return the items, the count of malformed ones, and the error that ended them."""
    items, malformed = [], 0
    async with open_adapter(PROTOCOL, upstream) as (adapter, call):
        request = GraphQLRequest(query=f"subscription {{ {selection} }}")
        try:
            async with adapter.stream(call(request)) as stream:
                while len(items) != limit and (batch := await stream.receive()):
                    items = (items + batch.items)[:limit]
                    malformed += batch.malformed
        except UpstreamError as error:
            return items, malformed, error
    return items, malformed, None


async def test_an_oversized_event_is_counted(upstream):
    small = evolve(upstream, max_message_bytes=100)
    assert await follow(small, f"{'a' * 100}: count(to: 2)") == ([], 2, None)


async def test_a_partial_event_has_its_errors(upstream):
    [item], _, error = await follow(upstream, "product { name broken }", limit=1)
    assert item["data"] == {"product": {"name": "Kettle", "broken": None}}
    assert (len(item["errors"]), error) == (1, None)


async def test_a_refused_subscription_is_an_error(upstream):
    items, _, error = await follow(upstream, "nothing")
    assert items == []
    assert "nothing" in error.details["errors"][0]["message"]


@pytest.mark.parametrize(
    ("ending", "code"), [("error", "upstream_error"), ("drop", "upstream_unreachable")]
)
async def test_events_before_a_failure_are_kept(upstream, ending, code):
    items, _, error = await follow(upstream, f'count(to: 2, then: "{ending}")')
    assert (items, error.code) == (counted(1, 2), code)


async def test_a_401_gets_one_fresh_token_which_queries_share(upstream, server):
    server.accepted_token = "token-2"
    auth = OAuth2Auth(token_url=f"{server.url}/token", client_id="crank", client_secret="sesame")
    async with open_adapter(PROTOCOL, evolve(upstream, auth=auth)) as (adapter, call):
        subscription = call(GraphQLRequest(query="subscription { count(to: 1) }"))
        async with adapter.stream(subscription) as stream:
            assert (await stream.receive()).items == counted(1)
        query = call(GraphQLRequest(query="{ product(id: 1) { id } }"))
        await adapter.call(query)
        assert server.tokens_issued == 2
        server.accepted_token = "token-3"
        assert (await adapter.call(query)).value == {"data": {"product": {"id": "1"}}}
        server.accepted_token = "never"
        with pytest.raises(UpstreamError, match="401"):
            async with adapter.stream(subscription):
                pass
    assert server.tokens_issued == 4


def over_websocket(server, **settings):
    subscriptions = Subscriptions(url=server.sockets.url, **settings)
    return GraphQLUpstream(url=server.url, subscriptions=subscriptions)


async def test_the_websocket_protocol_is_followed(server):
    upstream = over_websocket(server, connection_params={"token": "fine"})
    assert await follow(upstream, "count(interval: 0.01)", limit=2) == (counted(1, 2), 0, None)
    await eventually(lambda: not server.open_connections)
    frames = server.sockets.peers[0].frames
    assert frames[0] == {"type": "connection_init", "payload": {"token": "fine"}}
    assert sorted(frame["type"] for frame in frames[1:-1]) == ["pong", "subscribe"]
    assert frames[-1] == {"id": "1", "type": "complete"}


async def test_refused_connection_parameters_give_the_close_code(server):
    _, _, error = await follow(
        over_websocket(server, connection_params={"token": "refused"}), "count"
    )
    assert (error.details["close_code"], error.retryable) == (4403, False)


async def test_a_server_without_the_subprotocol_is_named():
    with websocket.serve() as plain:
        _, _, error = await follow(GraphQLUpstream(url=plain.url.replace("ws", "http")), "count")
    assert isinstance(error, UpstreamMalformed)
    assert "graphql-transport-ws" in error.message


async def test_a_websocket_goes_through_the_upstreams_proxy(server):
    async with serve_proxy(urlsplit(server.sockets.url).port) as proxy:
        subscriptions = Subscriptions(url=server.sockets.url)
        upstream = GraphQLUpstream(url=server.url, proxy=proxy.url, subscriptions=subscriptions)
        assert await follow(upstream, "count(to: 2)") == (counted(1, 2), 0, None)
    assert [each.method for each in proxy.requests] == ["CONNECT"]
