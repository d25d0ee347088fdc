"""Damaged replies that steer a call's next request, through a whole runtime: never `internal`."""

import json
from base64 import b64encode
from contextlib import suppress

import pytest
import trio
from hypothesis import strategies as st

import crank
from fixtures.mcp_http import event, serve_mcp, text
from fixtures.rest import serve_rest
from fixtures.rest_http import GONE, serve
from tests.faults.fuzzing import (
    answer_of,
    broken_json,
    damage,
    damaged,
    damaged_text,
    fuzz_async,
    mutated,
)
from tests.faults.soak.brokers import run_brokers
from tests.faults.soak.workspace import ENVIRONMENT
from tests.gateway import write_workspace
from tests.protocols.mcp import rig
from tests.runtimes import operation, rest_runtime
from tests.runtimes import write_workspace as write_rest_workspace

pytestmark = pytest.mark.usefixtures("nothing_crashes")
_JSON = b"application/json"


def replies(status, headers, body):
    """Return a sound HTTP reply, and a strategy for it with a header or its body damaged."""

    def spell(headers, body):
        lines = {"content-type": _JSON, **headers, "content-length": b"%d" % len(body)}
        head = b"".join(b"%b: %b\r\n" % (name.encode(), value) for name, value in lines.items())
        return b"HTTP/1.1 %d A\r\nconnection: close\r\n%b\r\n%b" % (status, head, body)

    is_bytes = isinstance(body, bytes)
    data = body if is_bytes else json.dumps(body).encode()
    heads = (st.fixed_dictionaries({name: damaged(it)}) for name, it in headers.items())
    return spell(headers, data), st.one_of(
        (damaged if is_bytes else broken_json)(body).map(lambda it: spell(headers, it)),
        *(each.map(lambda odd: spell(headers | odd, data)) for each in heads),
    )


def one_damaged(*script):
    """Return a strategy for a list of `replies`, of which one is damaged."""
    sound = [each for each, _ in script]
    return st.one_of(
        broken.map(lambda it, at=at: [*sound[:at], it, *sound[at + 1 :]])
        for at, (_, broken) in enumerate(script)
    )


def play(server, script):
    """Give these replies to the next requests for `/a`, and then 404."""
    left = iter(script)
    server.routes["a"] = lambda it: it.raw(data) if (data := next(left, None)) else it.reply(404)


async def outcome_of(runtime, job):
    """A reply may rightly leave a job waiting, so this does not wait for long."""
    handle = {"job_id": (await runtime.call(f"{job}_start"))["job_id"]}
    await answer_of(runtime, f"{job}_status", handle | {"wait_ms": 100})
    await answer_of(runtime, f"{job}_cancel", handle)
    return await answer_of(runtime, f"{job}_result", handle)


async def test_any_page_link_and_cursor(tmp_path):
    by_cursor = {"items": "rows", "more": "more", "next": {"query": {"b": "${page.at}${last.id}"}}}
    watch = {"items": "rows", "key": "id", "interval": 0}
    few = {"max_items": 3, "window": 0.05, "reconnect": {"attempts": 1, "backoff": 0.001}}
    history = {"feed": {"history": "1h"}}
    operations = {
        name: operation("/a", "window", streaming=few, execution=execution)
        for name, execution in {
            "link": {"pages": {"items": "rows"}},
            "cursor": {"pages": by_cursor},
            "address": {"pages": {"items": "rows", "next": {"path": "${page.at}"}}},
            "watch": {"watch": watch},
        }.items()
    } | {
        "plain": operation("/a"),
        "past": operation("/events?interval=60", "window", execution=history),
    }
    link = {"link": b'</a?b=1,2>; rel="prev next"; t="a;b", <c>; rel=last', "etag": b'W/"a"'}
    first = replies(200, link, {"rows": [{"id": 1}, {"id": "b"}], "more": True, "at": "/a?c"})
    last = replies(200, {}, {"rows": [{"id": 3}, {"id": 4}], "more": False})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        play(server, [first[0], last[0]])
        after = (await runtime.call("link"))["next"]

        async def check(case):
            name, script, cursor, since = case
            play(server, script)
            await answer_of(runtime, name, {})
            answer = await answer_of(runtime, "link", {"collect": {"after": cursor}})
            assert "error" in answer or cursor.strip() in ("", after)
            await answer_of(runtime, "past", {"collect": {"since": since, "window_ms": 0}})

        names = st.sampled_from([*operations][:-1])
        since = damaged_text("2020-01-02T03:04:05.6+01:00") | damaged_text("1.5h")
        cases = st.tuples(names, one_damaged(first, last), damaged_text(after), since)
        await fuzz_async(25, cases, check)


_RESULT = replies(200, {}, {"a": 1})
_CONVENTIONS = {
    "http": [
        replies(202, {"location": b"/a/1"}, {}),
        replies(202, {"retry-after": b"0", "x-progress": b"50%"}, {"state": "Queued"}),
        replies(303, {"location": b"/a/2"}, b""),
        _RESULT,
    ],
    "azure": [
        replies(201, {"operation-location": b"/a/1"}, {"properties": {"provisioningState": "A"}}),
        replies(200, {}, {"status": "Running", "percentComplete": 1.5, "error": None}),
        replies(200, {}, {"status": "Succeeded", "resourceLocation": "/a/2"}),
        _RESULT,
    ],
    "ogc": [
        replies(
            201, {"location": b"/a/1"}, {"jobID": "1", "type": "process", "status": "accepted"}
        ),
        replies(200, {}, {"status": "successful", "links": [{"rel": "results", "href": "/a/2"}]}),
        _RESULT,
    ],
    "google": [
        replies(200, {}, {"name": "a/operations/1", "metadata": {"progress": 1}}),
        replies(200, {}, {"name": "a/operations/1", "done": True, "response": {"a": 1}}),
    ],
    "declared": [
        replies(200, {}, {"id": 1}),
        replies(200, {}, {"state": "ready", "part": 1, "url": "/a/2"}),
        _RESULT,
    ],
}


@pytest.mark.parametrize("convention", _CONVENTIONS)
async def test_any_status_of_a_job(tmp_path, convention):
    declared = {
        "status": {"path": "/a/${reply.id}"},
        "done": "state == 'ready'",
        "progress": "part",
        "result": {"path": "${status.url}"},
    }
    job = {"poll_interval": 0.01} | (declared if convention == "declared" else {})
    operations = {"work": operation("/a", "async_job", method="POST", execution={"job": job})}
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        play(server, [sound for sound, _ in _CONVENTIONS[convention]])
        handle = {"job_id": (await runtime.call("work_start"))["job_id"], "wait_ms": 30_000}
        assert await runtime.call("work_result", handle) == {"result": {"a": 1}}

        async def check(script):
            play(server, script)
            await outcome_of(runtime, "work")

        await fuzz_async(6, one_damaged(*_CONVENTIONS[convention]), check)


_LAYERED = b"a=%22secret%22%3A1&amp;b=\\u0073ecret: c\n<secret>d</secret> " + b64encode(b"secret=e")
_PARTS = (
    b"--b\r\nContent-Type: text/csv; charset=latin1\r\nContent-Transfer-Encoding: base64\r\n"
    b"Content-Disposition: attachment; filename*=utf-8''%C3%A9\r\n\r\nYSxiCjEsMg==\r\n"
    b"--b\r\nContent-Type: application/json\r\n\r\n{}\r\n--b--"
)
_ENCODED = [
    (b"text/plain; charset=shift_jis", "あ,secret\n1,2".encode("shift_jis")),
    (b"text/plain; charset=utf-7", b"+AGE-+2D3eAA-"),
    (b"application/json; charset=utf-16", '{"a": "😀", "b": "YQ=="}'.encode("utf-16")),
    (b"application/jsonl; charset=utf-32", '"é"\n2\n'.encode("utf-32")),
    (b"application/xml", b'<?xml version="1.0" encoding="euc-kr"?><a secret="b"/>'),
    (b"text/html", b'<meta charset="koi8-r">\xc1' + _LAYERED),
    (b"application/octet-stream", _LAYERED),
    (b"application/json", b'{"b": "data:image/png;base64,iVBORw0KGgo="}'),
    (b'multipart/mixed; boundary="b"', _PARTS),
]


async def test_any_encoding_of_a_reply(tmp_path):
    operations = {"get": operation("/a", output={"redact": ["secret"], "blocks": ["b"]})}
    async with rest_runtime(tmp_path, operations) as (runtime, server):

        async def check(reply):
            play(server, [reply])
            await answer_of(runtime, "get", {})

        broken = (replies(200, {"content-type": kind}, body)[1] for kind, body in _ENCODED)
        await fuzz_async(80, st.one_of(*broken), check)


_CHALLENGE = b'Basic a, Digest realm="a,b", nonce="c", qop="auth,auth-int", algorithm=MD5-sess'
_TOKEN = {"access_token": "abcdefg", "token_type": "Bearer", "expires_in": 1, "scope": "a"}
_SIGN_INS = {
    "digest": (
        {"username": "a", "password": "b"},
        replies(401, {"www-authenticate": _CHALLENGE + b", stale=true, opaque=d"}, b""),
    ),
    "oauth2": (
        {"token_url": "${env.URL}/a", "client_id": "a", "client_secret": "b"},
        replies(200, {}, _TOKEN),
    ),
    "login": (
        {"request": {"path": "/a"}, "token": "access_token", "cookies": True},
        replies(200, {"set-cookie": b'id="abcdefg"; Path=/; Max-Age=1'}, _TOKEN),
    ),
}


@pytest.mark.parametrize("kind", _SIGN_INS)
async def test_any_challenge_or_token(tmp_path, kind):
    settings, (sound, broken) = _SIGN_INS[kind]
    async with serve_rest() as server:
        upstream = {"auth": {"type": kind, **settings}}
        write_rest_workspace(tmp_path, server.url, {"get": operation("/a")}, upstream)

        async def answer_after(reply):  # in a new runtime, which has no credential to reuse
            play(server, [reply, _RESULT[0]])
            async with crank.open_runtime(tmp_path, "memory", environ={"URL": server.url}) as it:
                return await answer_of(it, "get", {})

        assert await answer_after(sound) == {"result": {"a": 1}}
        await fuzz_async(4, broken, answer_after)


_BLOCKS = [
    {"type": "text", "text": "[1.10]"},
    {"type": "image", "data": "YQ==", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "a:b", "text": "c"}},
    {"type": "resource", "resource": {"uri": "a:b", "blob": "YQ=="}},
    {"type": "resource_link", "uri": "a:b", "name": "c"},
]
_TASK = {"resultType": "task", "taskId": "a", "status": "working", "pollIntervalMs": 1}
_MCP_MESSAGES = st.one_of(
    broken_json({"jsonrpc": "2.0", **each})
    for each in (
        {"id": "ID", "result": {"content": _BLOCKS, "structuredContent": {}, "isError": False}},
        {
            "id": "ID",
            "result": {
                "resultType": "input_required",
                "inputRequests": {"a": {"method": "roots/list"}},
            },
        },
        {"id": "ID", "result": _TASK | {"status": "completed", "result": text(1)}},
        {"id": "ID", "error": {"code": -32021, "data": {"requiredCapabilities": {"roots": {}}}}},
        {"method": "notifications/progress", "params": {"progressToken": "ID", "progress": 1}},
        {"id": 1, "method": "elicitation/create", "params": {"message": "a"}},
    )
)


@pytest.mark.parametrize("is_modern", [False, True])
async def test_any_reply_of_an_mcp_server(tmp_path, is_modern):
    extensions = {"io.modelcontextprotocol/tasks": {}}
    async with (
        serve_mcp(is_modern=is_modern, extensions=extensions) as server,
        rig.running(tmp_path, {"url": f"{server.url}/mcp"}) as runtime,
    ):

        async def check(case):
            data, is_event, chance = case

            async def reply(exchange, message):
                body, kind = data.replace(b'"ID"', b"%d" % message["id"]), "application/json"
                if is_event:
                    kind = "text/event-stream"
                    body = damage(b"id: 1\nretry: 1\n: a", chance) + b"\ndata: %b\n\n" % body
                    body += event({"id": message["id"], "result": text(1)})
                await exchange.reply(200, body, {"content-type": kind})

            server.methods["tools/call"] = server.methods["tasks/get"] = reply
            await outcome_of(runtime, "work")

        assert await runtime.call("do") == {"result": "hello"}
        cases = st.tuples(_MCP_MESSAGES, st.booleans(), st.randoms(use_true_random=True))
        await fuzz_async(20, cases, check)


async def test_any_opening_of_an_mcp_server(tmp_path):
    schema = {"properties": {"a": {"type": "string", "x-mcp-header": "A"}}}
    tool = {"name": "do", "inputSchema": schema, "execution": {"taskSupport": "optional"}}
    sound = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tasks": {}}},
        "tools/list": {"tools": [tool], "nextCursor": None},
    }
    async with serve_mcp(is_modern=True) as server:

        async def check(results):
            for method in sound:
                server.methods[method] = it if isinstance(it := results.get(method), dict) else {}
            async with rig.running(tmp_path, {"url": f"{server.url}/mcp"}) as runtime:
                await answer_of(runtime, "do", {"a": "b"})

        await fuzz_async(5, mutated(sound), check)


async def test_any_line_of_an_mcp_program(tmp_path):
    async with rig.running(tmp_path, {"command": rig.PROGRAM}) as runtime:

        async def check(data):
            line = data.replace(b'"ID"', b"ID").decode(errors="replace")
            await answer_of(runtime, "do", {"print": line})
            assert await runtime.call("do", {"result": text(1)}) == {"result": 1}

        await fuzz_async(20, _MCP_MESSAGES, check)


class Vandal:
    """A proxy that damages one of a server's writes, and hangs up soon after."""

    def __init__(self, target_port):
        self.writes_before, self.chance = -1, None
        self._target_port = target_port

    async def handle(self, client):
        async def copy(source, sink):
            with suppress(*GONE):
                async for data in source:
                    self.writes_before -= source is server
                    if source is server and self.writes_before == -1:
                        data = damage(bytes(data), self.chance)
                        nursery.cancel_scope.relative_deadline = 0.02
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        server = await trio.open_tcp_stream("127.0.0.1", self._target_port)
        async with server, trio.open_nursery() as nursery:
            nursery.start_soon(copy, client, server)
            nursery.start_soon(copy, server, client)


@pytest.fixture(scope="module")
def broker_ports(tmp_path_factory):
    with run_brokers(tmp_path_factory.mktemp("brokers")) as ports:
        yield ports


@pytest.mark.parametrize(
    ("protocol", "place"),
    [
        ("mqtt", {"topic": "a"}),
        ("nats", {"topic": "a"}),
        ("nats", {"topic": "soak.a", "stream": "SOAK"}),
        ("redis", {"topic": "a"}),
        ("redis", {"stream": "a"}),
    ],
    ids=["mqtt", "nats", "jetstream", "channel", "stream"],
)
async def test_any_bytes_from_a_broker(tmp_path, broker_ports, protocol, place):
    auth = {"type": "basic", "username": "soak", "password": ENVIRONMENT["BROKER_PASSWORD"]}
    operations = {
        "send": {"upstream": "up", "request": place | {"message": {"a": 1}}},
        "read": {"upstream": "up", "request": place, "execution": {"mode": "session"}},
    }
    async with serve(Vandal(broker_ports[protocol])) as vandal:
        url = f"{protocol}://127.0.0.1:{vandal.port}"
        upstreams = {"up": {"protocol": protocol, "url": url, "auth": auth}}
        write_workspace(tmp_path, {"upstreams": upstreams, "operations": operations})
        async with crank.open_runtime(tmp_path, "memory") as runtime:

            async def converse(wait_ms):
                if "error" in (started := await answer_of(runtime, "read_start", {})):
                    return None
                handle = {"session_id": started["session_id"]}
                await answer_of(runtime, "send", {})
                page = await answer_of(runtime, "read_poll", handle | {"wait_ms": wait_ms})
                await runtime.call("read_stop", handle)
                return [item["data"] for item in page["items"]]

            async def check(case):
                vandal.writes_before, vandal.chance = case
                await converse(50)

            assert await converse(30_000) == [{"a": 1}]
            writes = st.integers(0, -vandal.writes_before - 2)
            await fuzz_async(6, st.tuples(writes, st.randoms(use_true_random=True)), check)
