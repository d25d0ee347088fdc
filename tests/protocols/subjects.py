"""For each adapter, an upstream that can be asked for each behaviour of the shared suite.

Streams count from 1: `three` and an end, `endless`, `quiet`, `malformed` (two items and a bad
one), `dies` (after two) and `flood` (large items, without pause). Calls are `answer`, `hang` and
`drop`.
"""

import asyncio
import itertools
import json
import math
from contextlib import asynccontextmanager
from functools import partial

import trio
from attrs import evolve, field, frozen

import crank
from crank.protocols.grpc.config import ProtoFiles
from fixtures import graphql, websocket
from fixtures.grpc_operations import EXPORTS_PROTO, Exports
from fixtures.grpc_server import descriptor_set, serve_lab
from fixtures.mcp_http import event, serve_mcp, text
from fixtures.rest import serve_rest
from fixtures.rest_http import HangUp
from fixtures.soap import WSDLS, envelope

PADDING = 16_000


@frozen
class Subject:
    behaviours: dict  # an upstream and a request for each
    arrived: object  # these three are functions that count, on the upstream's side
    still_open: object
    flooded: object = None
    number: object = lambda item: item["n"]
    protocols: list = field(factory=list)


def counting_http(server):
    return {"arrived": lambda: len(server.requests), "still_open": lambda: server.open_connections}


@asynccontextmanager
async def rest(folder):
    async def malformed(exchange):
        async with exchange.stream("text/event-stream") as send:
            await send(b'data: {"n":1}\n\ndata: \xff\n\ndata: {"n":2}\n\n')

    requests = {
        "three": ("/events", {"count": 3}),
        "endless": ("/events", {}),
        "quiet": ("/quiet", {}),
        "malformed": ("/malformed", {}),
        "dies": ("/events", {"drop_after": 2}),
        "flood": ("/events", {"interval": 0, "size": PADDING}),
        "answer": ("/orders/1", {}),
        "hang": ("/slow", {}),
        "drop": ("/hang-up", {}),
        "deferred": ("/exports", {"checks": 1}),
    }
    async with serve_rest() as server:
        server.routes["malformed"] = malformed
        upstream = crank.RestUpstream(url=server.url)
        yield Subject(
            {k: (upstream, crank.RestRequest(path=p, query=q)) for k, (p, q) in requests.items()},
            **counting_http(server),
            flooded=lambda: server.items_sent,
            number=lambda item: item["data"]["n"],
        )


@asynccontextmanager
async def grpc(folder):
    scripts = {
        "three": ("Watch", {"count": 3}),
        "endless": ("Watch", {"count": -1, "pause": 0.01}),
        "quiet": ("Watch", {"hold": True}),
        "malformed": ("Watch", {"count": 3, "malformed": [3]}),
        "dies": ("Watch", {"count": 2, "status": "UNAVAILABLE"}),
        "flood": ("Watch", {"count": -1, "padding": PADDING}),
        "answer": ("Run", {"count": 1}),
        "hang": ("Run", {"hold": True}),
        "drop": ("Run", {"status": "UNAVAILABLE"}),
    }
    (folder / "lab.binpb").write_bytes(descriptor_set())
    with serve_lab() as lab:
        upstream = crank.GrpcUpstream(url=lab.url, descriptor_set=str(folder / "lab.binpb"))
        Exports(lab.server)
        exports = crank.GrpcUpstream(url=lab.url, proto=ProtoFiles(files=[str(EXPORTS_PROTO)]))
        chat = crank.GrpcRequest(method="lab.v1.Lab/Chat", send=[], message={"n": 1})
        yield Subject(
            {
                name: (upstream, crank.GrpcRequest(method=f"lab.v1.Lab/{method}", message=script))
                for name, (method, script) in scripts.items()
            }
            | {"deferred": (exports, crank.GrpcRequest(method="exports.Exports/Export"))}
            | {"echo": (upstream, chat)},
            arrived=lambda: len(lab.calls),
            still_open=lambda: sum(not call.ended.is_set() for call in lab.calls),
            flooded=lambda: sum(call.sent for call in lab.calls),
        )


@asynccontextmanager
async def web_socket(folder):
    requests = {
        "three": {"query": {"count": 3}},
        "endless": {"query": {"interval": 0.01}},
        "quiet": {"path": "/quiet"},
        "malformed": {"query": {"count": 2, "bad": 1}},
        "dies": {"query": {"count": 2, "then": "drop"}},
        "flood": {"query": {"pad": PADDING}},
        "answer": {"path": "/echo", "send": ["hello"]},
        "hang": {"path": "/quiet", "send": ["hello"]},
        "drop": {"path": "/script", "send": [{"script": [{"do": "drop"}]}]},
        "echo": {"path": "/echo", "input": {"type": "object"}, "message": {"n": 1}},
    }
    with websocket.serve() as server:
        upstream = crank.WebSocketUpstream(url=server.url)
        yield Subject(
            {
                name: (upstream, crank.WebSocketRequest(**{"path": "/feed", **request}))
                for name, request in requests.items()
            },
            arrived=lambda: len(server.peers),
            still_open=lambda: server.open_connections,
            flooded=lambda: sum(peer.sent for peer in server.peers),
        )


def calls_over_http(server, upstream_at, request):
    paths = {"answer": "/answer", "hang": "/slow", "drop": "/hang-up"}
    return {name: (upstream_at(url=server.url + path), request) for name, path in paths.items()}


@asynccontextmanager
async def soap(folder):
    reply = envelope("<o:StartExportResponse><o:ticket>1</o:ticket></o:StartExportResponse>")
    async with serve_rest() as server:
        server.answer("answer", 200, reply.encode(), {"content-type": "text/xml"})
        upstream_at = partial(crank.SoapUpstream, wsdl=str(WSDLS / "orders.wsdl"))
        behaviours = calls_over_http(
            server, upstream_at, crank.SoapRequest(operation="StartExport")
        )
        yield Subject(behaviours, **counting_http(server))


@asynccontextmanager
async def graph_ql(folder, transport):
    sent = []

    def results():
        for n in itertools.count(1):
            yield {"data": {"count": n, "padding": "x" * PADDING}}
            sent.append(n)

    async def flood_sse(exchange):
        async with exchange.stream("text/event-stream") as send:
            for result in results():
                await send(f"event: next\ndata: {json.dumps(result)}\n\n".encode())

    async def flood_socket(link):
        await link.send({"type": "connection_ack"})
        while (message := await link.receive())["type"] != "subscribe":
            pass
        for result in results():
            await link.send({"id": message["id"], "type": "next", "payload": result})
            await asyncio.sleep(0)

    def subscription(http_url, sockets, arguments):
        url = sockets.url if transport == "websocket" else http_url
        settings = crank.Subscriptions(transport=transport, url=url)
        request = crank.GraphQLRequest(query=f"subscription {{ count({arguments}) }}")
        return crank.GraphQLUpstream(url=http_url, subscriptions=settings), request

    streams = {
        "three": "to: 3",
        "endless": "interval: 0.01",
        "quiet": 'to: 0, then: "wait"',
        "malformed": "to: 2, bad: 1",
        "dies": 'to: 2, then: "drop"',
    }
    with (
        graphql.serve() as server,
        websocket.serve(flood_socket, subprotocols=["graphql-transport-ws"]) as flooding,
    ):
        async with serve_rest() as http:
            http.routes["flood"] = flood_sse
            http.answer("answer", 200, {"data": {"echo": "hello"}})
            yield Subject(
                {
                    **{k: subscription(server.url, server.sockets, v) for k, v in streams.items()},
                    "flood": subscription(f"{http.url}/flood", flooding, "interval: 0"),
                    **calls_over_http(
                        http, crank.GraphQLUpstream, crank.GraphQLRequest(query="{ echo }")
                    ),
                },
                arrived=lambda: len(server.requests + server.sockets.peers + http.requests),
                still_open=lambda: sum(each.open_connections for each in (server, flooding, http)),
                flooded=lambda: len(sent),
                number=lambda item: item["data"]["count"],
            )


@asynccontextmanager
async def mcp(folder):
    counts, waiting, reads = {}, [], trio.open_memory_channel(math.inf)

    async def listen(exchange, message):
        """Tell of an update whenever the last one has been read."""
        [uri] = message["params"]["notifications"]["resourceSubscriptions"]
        meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": message["id"]}}
        agreed = {"method": "notifications/subscriptions/acknowledged"}
        updated = {"method": "notifications/resources/updated", "params": {"uri": uri, **meta}}
        counts[uri] = 0
        async with exchange.stream("text/event-stream") as send:
            await send(event(agreed | {"params": message["params"] | meta}))
            for _ in range({"three": 3, "malformed": 3, "dies": 2, "quiet": 0}.get(uri, 10**9)):
                await send(event(updated))
                await reads[1].receive()
            await _end({"quiet": "hang"}.get(uri))
            if uri != "dies":
                await send(event({"id": message["id"], "result": {}}))

    async def read(exchange, message):
        uri = message["params"]["uri"]
        counts[uri] = n = counts[uri] + 1
        reads[0].send_nowait(None)
        item = {"n": n, "padding": "x" * PADDING * (uri == "flood")}
        return {} if (uri, n) == ("malformed", 3) else {"contents": [{"text": json.dumps(item)}]}

    async def call(exchange, message):
        if (name := message["params"]["name"]) == "drop":
            raise HangUp
        waiting.append(name)
        try:
            await _end(name)
        finally:
            waiting.remove(name)
        return {"resultType": "task", "taskId": "1"} if name == "deferred" else text("hello")

    async with serve_mcp(is_modern=True) as server:
        server.methods |= {
            "subscriptions/listen": listen,
            "resources/read": read,
            "tools/call": call,
            "tasks/get": {"status": "completed", "result": text({"rows": [1, 2, 3]})},
        }
        upstream = crank.McpUpstream(url=f"{server.url}/mcp")
        streams = ("three", "endless", "quiet", "malformed", "dies", "flood")
        tools = ("answer", "hang", "drop", "deferred")
        yield Subject(
            {name: (upstream, crank.McpRequest(resource=name)) for name in streams}
            | {name: (upstream, crank.McpRequest(tool=name)) for name in tools},
            arrived=lambda: len(
                server.received("tools/call") + server.received("subscriptions/listen")
            ),
            still_open=lambda: len(waiting) + server.open_streams,
            flooded=lambda: counts.get("flood"),
            number=lambda item: item["data"]["n"],
        )


@asynccontextmanager
async def functions(folder):
    begun, ended, sent = [], [], []

    async def stream(count=None, pause=0, pad=0, then=None):
        begun.append(True)
        try:
            for n in itertools.islice(itertools.count(1), count):
                sent.append(n)
                yield {"n": n, "padding": "x" * pad}
                await trio.sleep(pause)
            if then == "garble":
                yield object()
            else:
                await _end(then)
        finally:
            ended.append(True)

    async def call(then):
        begun.append(True)
        try:
            await _end(then)
            return "hello"
        finally:
            ended.append(True)

    bare = {"count": None, "pause": 0, "pad": 0, "then": None}
    made = {
        "three": partial(stream, **bare | {"count": 3}),
        "endless": partial(stream, **bare | {"pause": 0.01}),
        "quiet": partial(stream, **bare | {"count": 0, "then": "hang"}),
        "malformed": partial(stream, **bare | {"count": 2, "then": "garble"}),
        "dies": partial(stream, **bare | {"count": 2, "then": "drop"}),
        "flood": partial(stream, **bare | {"pad": PADDING}),
        **{name: partial(call, then=name) for name in ("answer", "hang", "drop")},
    }
    yield Subject(
        {name: (crank.Upstream(protocol=name), {}) for name in made},
        arrived=lambda: len(begun),
        still_open=lambda: len(begun) - len(ended),
        flooded=lambda: len(sent),
        protocols=[crank.protocol_from(name, each) for name, each in made.items()],
    )


async def _end(how):
    if how == "hang":
        await trio.sleep_forever()
    if how == "drop":
        raise crank.UpstreamUnreachable("It broke off.")


def redirected(upstream, port):
    """The same upstream at another port of loopback."""
    url = f"{upstream.url.partition(':')[0]}://127.0.0.1:{port}"
    if isinstance(upstream, crank.GraphQLUpstream):
        upstream = evolve(upstream, subscriptions=evolve(upstream.subscriptions, url=None))
    return evolve(upstream, url=url)
