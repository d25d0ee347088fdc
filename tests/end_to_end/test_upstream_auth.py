"""OAuth2 and forwarded headers, from the official client to each protocol's server."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from fixtures import websocket
from fixtures.grpc_server import descriptor_set, serve_lab
from fixtures.soap import WSDLS, envelope
from tests.gateway import http_client, payload_of, serve, write_workspace

REVOKED, FRESH = "Bearer granted-1", "Bearer granted-2"
CALLERS_OWN = {"X-Tenant": "acme", "X-Other": "private", "Authorization": "Bearer callers-own"}
JSON, EVENTS = "application/json", "text/event-stream"
EXPORT = envelope("<o:StartExportResponse><o:ticket>1</o:ticket></o:StartExportResponse>")
REPLIES = {
    "/json": (JSON, '{"data": {"n": 1}}'),
    "/events": (EVENTS, 'event: next\ndata: {"data": {"n": 1}}\n\nevent: complete\ndata:\n\n'),
    "/soap": ("text/xml", EXPORT),
}
SUBSCRIPTION = {"query": "subscription { n }"}
# The upstream, the mode and the request.
CASES = {
    "rest": ("rest", "unary", {"path": "/json"}),
    "sse": ("rest", "window", {"path": "/events"}),
    "rest_job": ("rest", "async_job", {"method": "POST", "path": "/accepted"}),
    "grpc": ("grpc", "unary", {"method": "lab.v1.Lab/Run"}),
    "grpc_stream": ("grpc", "window", {"method": "lab.v1.Lab/Watch", "message": {"count": 1}}),
    "websocket": ("websocket", "unary", {"path": "/echo", "send": ["hello"]}),
    "websocket_feed": ("websocket", "window", {"path": "/feed?count=1"}),
    "websocket_session": ("websocket", "session", {"path": "/feed?count=1"}),
    "soap": ("soap", "unary", {"operation": "StartExport"}),
    "graphql": ("graphql", "unary", {"query": "{ n }"}),
    "graphql_websocket": ("graphql", "window", SUBSCRIPTION),
    "graphql_sse": ("graphql_sse", "window", SUBSCRIPTION),
}


@contextmanager
def serve_http(seen, grants):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, status, media_type=JSON, body="{}"):
            self.send_response(status)
            self.send_header("content-type", media_type)
            self.send_header("content-length", len(body.encode()))
            if status == 202:
                self.send_header("location", "/json")
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            headers = {name.lower(): value for name, value in self.headers.items()}
            if self.path == "/token":
                grants.append((headers, parse_qs(body)))
                return self.reply(200, body=json.dumps({"access_token": f"granted-{len(grants)}"}))
            seen.append(headers)
            if headers.get("authorization") != FRESH:
                return self.reply(401)
            if self.path == "/accepted":
                return self.reply(202)
            return self.reply(200, *REPLIES[self.path])

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def feed_or_subscription(link):
    if link.peer.path != "/graphql":
        return await websocket.by_path(link)
    await link.receive()
    await link.send({"type": "connection_ack"})
    key = (await link.receive())["id"]
    await link.send({"id": key, "type": "next", "payload": {"data": {"n": 1}}})
    return await link.send({"id": key, "type": "complete"})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    seen, grants = [], []
    descriptors = tmp_path_factory.mktemp("descriptors") / "lab.binpb"
    descriptors.write_bytes(descriptor_set())

    def admit(socket, request):
        seen.append({name.lower(): value for name, value in request.headers.raw_items()})
        return None if seen[-1].get("authorization") == FRESH else socket.respond(401, "")

    def choose(_, offered):
        return next(iter(offered), None)

    with (
        serve_http(seen, grants) as http,
        serve_lab() as lab,
        websocket.serve(
            feed_or_subscription, process_request=admit, select_subprotocol=choose
        ) as sockets,
    ):
        lab.token = FRESH.removeprefix("Bearer ")
        graphql = {"protocol": "graphql", "url": f"{http}/json"}
        upstreams = {
            "rest": {"protocol": "rest", "url": http},
            "grpc": {"protocol": "grpc", "url": lab.url, "descriptor_set": str(descriptors)},
            "websocket": {"protocol": "websocket", "url": sockets.url},
            "soap": {"protocol": "soap", "url": f"{http}/soap", "wsdl": str(WSDLS / "orders.wsdl")},
            "graphql": graphql | {"subscriptions": {"url": f"{sockets.url}/graphql"}},
            "graphql_sse": graphql
            | {"subscriptions": {"transport": "sse", "url": f"{http}/events"}},
        }
        yield SimpleNamespace(upstreams=upstreams, http=http, lab=lab, seen=seen, grants=grants)


async def use(client, mode):
    """Run the operation to its answer."""

    async def call(name, **arguments):
        result = await client.call_tool(name, arguments)
        payload = payload_of(result.model_dump())
        assert "error" not in payload, payload
        return payload

    if mode == "async_job":
        job = (await call("op_start"))["job_id"]
        return (await call("op_result", job_id=job, wait_ms=30_000))["result"]
    if mode == "session":
        session = (await call("op_start"))["session_id"]
        return (await call("op_poll", session_id=session, wait_ms=30_000))["items"]
    return (await call("op"))["items" if mode == "window" else "result"]


@pytest.mark.parametrize("case", CASES)
async def test_a_refused_token_is_renewed_once_and_only_listed_headers_pass(world, tmp_path, case):
    for record in (world.seen, world.grants, world.lab.calls):
        record.clear()
    upstream, mode, request = CASES[case]
    auth = {
        "type": "oauth2",
        "token_url": f"{world.http}/token",
        "client_id": "crank",
        "client_secret": "the-secret",
        "scopes": ["read", "write"],
    }
    settings = world.upstreams[upstream] | {"auth": auth, "forward_headers": ["x-TENANT"]}
    operation = {"upstream": "api", "request": request, "execution": {"mode": mode}}
    write_workspace(tmp_path, {"upstreams": {"api": settings}, "operations": {"op": operation}})
    async with serve(tmp_path) as gateway:
        for tenant in ("acme", "globex"):
            async with (
                http_client(headers=CALLERS_OWN | {"X-Tenant": tenant}) as http,
                mcp.Client(streamable_http_client(gateway.mcp_url, http_client=http)) as client,
            ):
                assert await use(client, mode)

    seen = world.seen + [call.metadata for call in world.lab.calls]
    requests = 2 if mode == "async_job" else 1
    assert [(each["authorization"], each["x-tenant"]) for each in seen] == [
        (REVOKED, "acme"),
        *[(FRESH, "acme")] * requests,
        *[(FRESH, "globex")] * requests,
    ]
    assert not any("x-other" in each for each in seen)
    form = {"grant_type": ["client_credentials"], "scope": ["read write"]}
    assert [(headers.get("x-tenant"), sent) for headers, sent in world.grants] == [(None, form)] * 2
