"""Awkward arguments, replies and messages, through a whole runtime: never `internal`."""

import json
import shutil
from contextlib import asynccontextmanager

import httpx
import pytest
from hypothesis import strategies as st

import crank
from crank.mcp.stdio import StdioServer
from crank.protocols.common.jsontext import encode
from crank.protocols.mcp.vocabulary import INTERNAL_ERROR
from fixtures.grpc_server import descriptor_set, serve_lab
from fixtures.rest import serve_rest
from fixtures.soap import WSDLS, envelope
from tests.faults.fuzzing import (
    answer_of,
    assert_is_json,
    broken_json,
    damaged,
    fuzz_async,
    mutated,
    mutated_xml,
    texts,
    values,
)
from tests.gateway import LEGACY, MODERN, VERSIONS, RawClient, messages_of, write_workspace
from tests.runtimes import drain, operation, rest_runtime

MAX_BYTES = 2048
_ANY = {"type": "object", "properties": {"x": {}}}
_OUTPUT = {"redact": ["secret"], "max_bytes": MAX_BYTES}
_X = "${args.x}"
_PLACES = {
    "path": {"path": f"/echo/{_X}"},
    "query": {"query": {"a": _X, "b": f"b{_X}"}},
    "deep": {"query": {"a": _X}, "styles": {"a": {"style": "deepObject"}}},
    "header": {"headers": {"X-A": _X}},
    **{
        encoding: {"method": "POST", "encoding": encoding, "body": body}
        for body in ({"a": _X}, _X)
        for encoding in (("text", "binary", "form") if body == _X else ("json", "multipart"))
    },
}


pytestmark = pytest.mark.usefixtures("nothing_crashes")


async def test_any_argument_in_any_place_of_a_request(tmp_path):
    operations = {
        name: {"input": _ANY, "request": {"path": "/ok", **request}, "output": _OUTPUT}
        for name, request in _PLACES.items()
    }
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.answer("ok", body={})
        server.answer("echo", body={})

        async def check(value):
            for name in operations:
                await answer_of(runtime, name, {"x": value})

        await fuzz_async(40, values, check)


async def test_any_reply_in_any_mode(tmp_path):
    summary = {"aggregation": "summary_plus_samples"}
    operations = {
        "unary": operation("/whole", output=_OUTPUT),
        "failing": operation("/failure", output=_OUTPUT),
        "job": operation("/whole", "async_job", output=_OUTPUT),
        "window": operation("/stream", "window", output=_OUTPUT),
        "summary": operation("/stream", "window", streaming=summary, output=_OUTPUT),
        "session": operation("/stream", "session", output=_OUTPUT),
    }
    async with rest_runtime(tmp_path, operations) as (runtime, server):

        async def check(data):
            server.answer("whole", 200, data, {"content-type": "application/json"})
            server.answer("failure", 400, data, {"content-type": "application/json"})
            server.answer("stream", 200, data + b"\n" + data, {"content-type": "application/jsonl"})
            job, session = [await runtime.call(f"{name}_start") for name in ("job", "session")]
            calls = [(name, {}) for name in ("unary", "failing", "window", "summary")]
            calls.append(("job_result", {"job_id": job["job_id"], "wait_ms": 30_000}))
            answers = [await answer_of(runtime, *call) for call in calls]
            items, last = await drain(runtime, "session", session["session_id"])
            assert last["status"] == "stopped"
            assert_is_json(items)
            assert all(len(encode(each)) <= MAX_BYTES for each in answers)
            if "result_id" in answers[0]:
                await answer_of(runtime, "crank_read", {"result_id": answers[0]["result_id"]})

        await fuzz_async(40, broken_json({"a": [1, {"secret": "b"}], "n": "1.5"}), check)


@pytest.mark.parametrize("oddity", ["NaN", "1e999", "9" * 5000, '"\\ud83d"'], ids=range(4))
async def test_an_oddity_in_a_message_does_not_undo_redaction(tmp_path, oddity):
    line = f'{{"Secret": "4111", "odd": {oddity}, "a": {{"secret": 4111}}, "secret": [4111]}}'
    operations = {"watch": operation("/feed", "window", output={"redact": ["secret"]})}
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.answer("feed", 200, line.encode(), {"content-type": "application/jsonl"})
        (item,) = (await runtime.call("watch"))["items"]
    assert "4111" not in str(item)
    assert str(item).count("[redacted]") == 3


async def test_half_a_surrogate_pair_does_not_cost_the_whole_reply(tmp_path):
    async with rest_runtime(tmp_path, {"get": operation("/cut")}) as (runtime, server):
        server.answer("cut", body=["cut \ud83d", "whole 😀", "\\ud83d"])
        assert await runtime.call("get") == {"result": ["cut \ufffd", "whole 😀", "\\ud83d"]}


async def test_any_value_of_cranks_own_arguments(tmp_path):
    operations = {
        "big": operation("/rows", output=_OUTPUT),
        "window": operation("/stream", "window"),
        "session": operation("/stream", "session"),
        "job": operation("/rows", "async_job"),
    }
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.answer("rows", body=list(range(2000)))
        server.answer("stream", 200, b"1\n2\n", {"content-type": "application/jsonl"})
        session, job, cut = [
            await runtime.call(name) for name in ("session_start", "job_start", "big")
        ]
        await runtime.call("job_result", {"job_id": job["job_id"], "wait_ms": 30_000})
        collect = {"where": "@", "select": "@", "until": "a"}
        sound = {
            "window": {"collect": collect | {"window_ms": 100, "max_items": 1}},
            "session_poll": {
                "session_id": session["session_id"],
                "cursor": 0,
                "wait_ms": 0,
                "max_items": 1,
            },
            "job_start": {"idempotency_key": "a"},
            "job_result": {"job_id": job["job_id"], "wait_ms": 0},
            "crank_read": {"result_id": cut["result_id"], "select": "@", "offset": 1},
        }
        calls = st.one_of(*(st.tuples(st.just(name), mutated(sound[name])) for name in sound))

        async def check(call):
            await answer_of(runtime, *call)

        await fuzz_async(150, calls, check)


async def test_any_grpc_message(tmp_path):
    sound = {
        "displayName": "a",
        "small": 1,
        "big": "2",
        "ratio": 0.5,
        "blob": "YQ==",
        "tags": ["a"],
        "ticks": {"1": {"n": 1}},
        "at": "2020-01-01T00:00:00Z",
        "took": "1s",
        "mask": "a",
        "data": {"a": [1]},
        "wrapped": 1,
        "colour": "RED",
        "children": [{"email": "a"}],
        "extra": {"@type": "type.googleapis.com/lab.v1.Target", "name": "a"},
    }
    (tmp_path / "lab.binpb").write_bytes(descriptor_set())
    echo = {"upstream": "lab", "request": {"method": "lab.v1.Lab/Echo"}}
    unchecked = echo | {"input": {"type": "object", "additionalProperties": True}}
    with serve_lab() as lab:
        upstreams = {"lab": {"protocol": "grpc", "url": lab.url, "descriptor_set": "lab.binpb"}}
        operations = {"echo": echo, "unchecked": unchecked}
        write_workspace(tmp_path, {"upstreams": upstreams, "operations": operations})
        async with crank.open_runtime(tmp_path, "memory") as runtime:

            async def check(arguments):
                return [await answer_of(runtime, name, arguments) for name in operations][-1]

            assert "result" in await check(sound)
            await fuzz_async(80, mutated(sound), check)


@asynccontextmanager
async def soap_runtime(folder):
    shutil.copytree(WSDLS, folder, dirs_exist_ok=True)
    async with serve_rest() as server:
        upstreams = {
            name: {"protocol": "soap", "wsdl": f"{name}.wsdl", "url": f"{server.url}/soap"}
            for name in ("orders", "legacy")
        }
        operations = {
            name: {"upstream": upstream, "request": request}
            for name, (upstream, request, _, _) in _SOAP.items()
        }
        write_workspace(folder, {"upstreams": upstreams, "operations": operations})
        async with crank.open_runtime(folder, "memory") as runtime:
            yield runtime, server


_SAMPLE = {
    "text": "a",
    "count": -7,
    "huge": 10**30,
    "flag": False,
    "ratio": 0.25,
    "exact": "1.10",
    "day": "2026-02-28",
    "blob": "AAEC",
    "kind": "{urn:a}b",
    "numbers": [1, 2],
    "payment": {"_type": "Card", "amount": {"currency": "EUR", "value": "2"}, "last4": 42},
    "pairs": {"items": [{"key": "a"}, {"key": "b", "value": 2}]},
    "loose": {"@id": "7", "#text": "hi", "row": ["a", "b"]},
}
_ECHOED = """<o:EchoResponse><t:count>1</t:count><t:ratio>0.5</t:ratio><t:kind>t:a</t:kind>
    <t:numbers>1 2</t:numbers><t:payment xsi:type="t:Card"><t:amount currency="EUR">2</t:amount>
    </t:payment><t:tree xsi:nil="false"><t:branch/></t:tree><t:loose a="b">c</t:loose>
    </o:EchoResponse>"""
_FOUND = """<l:findResponse><people enc:arrayType="l:Person[1]" enc:offset="[0]"><i href="#a"/>
    </people></l:findResponse><m id="a" xsi:type="l:Person"><name xsi:nil="true"/>
    <age xsi:type="xs:int">3</age><friends href="#b"/></m><m id="b" xsi:type="enc:Array"/>"""
# By tool: its upstream, its request, sound arguments, and the body of a sound reply.
_SOAP = {
    "echo": ("orders", {"operation": "Echo"}, _SAMPLE, _ECHOED),
    "find": ("legacy", {"operation": "find"}, {"names": ["a"], "limit": 1}, _FOUND),
}


async def test_any_soap_message_and_reply(tmp_path):
    fault = "<s:Fault><faultcode>s:Client.A</faultcode><detail><a b='c'>d</a></detail></s:Fault>"
    async with soap_runtime(tmp_path) as (runtime, server):
        for name, (_, _, arguments, body) in _SOAP.items():
            replies = [envelope(each).encode() for each in (body, body, fault)]

            async def check(case, name=name, arguments=arguments):
                server.answer("soap", 200, case[1], {"content-type": "text/xml"})
                await answer_of(runtime, name, case[0])
                return await answer_of(runtime, name, arguments)

            assert "result" in await check((arguments, replies[0]))
            broken = st.one_of(*map(mutated_xml, replies), damaged(replies[0]))
            cases = st.tuples(mutated(arguments), broken)
            await fuzz_async(50, cases, check)


def _requests(version):
    client, task = RawClient(None, None, version, tasks=True), {"taskId": "job_0"}
    meta = {"progressToken": 1, "traceparent": "a", "io.modelcontextprotocol/logLevel": "info"}
    return [
        client.message("initialize", {"protocolVersion": version, "capabilities": {}}),
        client.tool_call("get", {"x": 1}, meta),
        client.tool_call("job", task={"ttl": 1000}),
        client.message("tools/list", {"cursor": "a"}),
        client.message("logging/setLevel", {"level": "info"}),
        client.message("tasks/list", {"cursor": "a"}),
        *(client.message(f"tasks/{verb}", task) for verb in ("get", "cancel", "result", "update")),
        [client.tool_call("get"), client.message("ping")],
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
    ]


_MESSAGES = st.sampled_from(
    [(version, each) for version in (VERSIONS[0], LEGACY, MODERN) for each in _requests(version)]
).flatmap(lambda pair: st.tuples(*map(st.just, pair), broken_json(pair[1])))
_TOOLS = {
    "get": operation("/echo", input=_ANY),
    "job": operation("/echo", "async_job", execution={"job": {"task": "optional"}}),
}


def assert_sound(messages):
    for each in messages:
        if isinstance(each, list):
            assert_sound(each)
            continue
        assert each["jsonrpc"] == "2.0"
        assert each.get("error", {}).get("code") != INTERNAL_ERROR
        assert '"code":"internal"' not in str(each)


async def test_any_json_rpc_over_stdio(tmp_path):
    async with rest_runtime(tmp_path, _TOOLS) as (runtime, _):

        async def check(case):
            version, _, data = case
            ping = {"jsonrpc": "2.0", "id": "last", "method": "ping"}
            lines = iter([encode(_requests(version)[0]) + b"\n", data + b"\n", encode(ping)])
            written = []

            async def read():
                return next(lines, b"")

            async def write(text):
                written.extend(map(json.loads, text.splitlines()))

            await StdioServer(runtime, None, read, write).run()
            assert_sound(written)
            assert {"jsonrpc": "2.0", "id": "last", "result": {}} in written

        await fuzz_async(150, _MESSAGES, check)


async def test_any_json_rpc_over_http(tmp_path):
    names = ["accept", "content-type", "mcp-name", "mcp-session-id", "origin", "traceparent"]
    odd_headers = st.just({}) | st.dictionaries(
        st.sampled_from(names), texts.map(str.encode), max_size=1
    )
    async with (
        rest_runtime(tmp_path, _TOOLS) as (runtime, _),
        runtime.mcp_app() as app,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False) as http,
    ):
        clients = {version: RawClient(http, "http://127.0.0.1/", version) for version in VERSIONS}
        for version in VERSIONS[:-1]:
            await clients[version].initialize()

        async def check(case):
            (version, sound, data), odd = case
            headers = clients[version].headers(sound, {"content-type": "application/json"} | odd)
            response = await http.post("http://127.0.0.1/", content=data, headers=headers)
            assert response.status_code < 500
            assert_sound(messages_of(response) if response.content else [])

        await fuzz_async(150, st.tuples(_MESSAGES, odd_headers), check)
