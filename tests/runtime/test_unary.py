"""Unary calls: arguments, retries, limits, redaction, and reading what was cut."""

import logging

import pytest
import trio

from crank.protocols.common.jsontext import encode
from crank.runtime.calls.requests import ToolRequest
from fixtures.waiting import eventually
from tests.runtimes import error_of, operation, rest_runtime

SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "page": {"type": "object", "properties": {"size": {"default": 10}}, "default": {}},
    },
    "required": ["id"],
}
ECHO = {
    "input": SCHEMA,
    "request": {"path": "/echo/${args.id}", "query": {"size": "${args.page.size}"}},
}
QUICK = {"retries": {"backoff": "1ms"}}


async def test_defaults_apply_and_every_call_leaves_a_usage_record(tmp_path):
    async with rest_runtime(tmp_path, {"echo": ECHO}) as (runtime, _):
        payload = await runtime.call("echo", {"id": 10**30}, caller="key:a")
        assert (payload["result"]["path"], payload["result"]["query"]) == (
            f"/echo/{10**30}",
            {"size": "10"},
        )
        (record,) = await runtime.store.usage.recent()
        assert (record.tool, record.mode, record.caller) == ("echo", "unary", "key:a")
        assert (record.bytes, record.outcome) == (len(encode(payload)), "ok")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, '"id" is a required property'),
        ({"id": "x" * 9999}, 'is not of type "integer"'),
        ({"id": 1, "pgae": {}}, "did you mean `page`?"),
        ({"id": 1, "collect": {}}, "no argument `collect`"),
        ({"id": object()}, "not JSON"),
    ],
)
async def test_bad_arguments_name_their_cause_and_send_nothing(tmp_path, arguments, cause):
    async with rest_runtime(tmp_path, {"echo": ECHO}) as (runtime, server):
        error = await error_of(runtime.call("echo", arguments))
        assert (error.code, server.requests) == ("invalid_arguments", [])
        assert cause in error.message
        assert len(error.message) < 400


async def test_a_schema_may_allow_other_arguments_or_declare_them_in_parts(tmp_path):
    request = {"method": "POST", "path": "/echo", "body": "${args}"}
    parts = {"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"properties": {"a": {}}}}}
    operations = {
        "free": {"input": {"additionalProperties": True}, "request": request},
        "parts": {"input": parts, "request": request},
    }
    async with rest_runtime(tmp_path, operations) as (runtime, _):
        for tool in operations:
            assert (await runtime.call(tool, {"a": 1}))["result"]["body"] == '{"a":1}'
        assert (await error_of(runtime.call("parts", {"b": 1}))).code == "invalid_arguments"


async def test_only_idempotent_calls_are_retried_and_only_so_often(tmp_path):
    operations = {
        "get": operation("/flaky/a?failures=2"),
        "hopeless": operation("/flaky/b?failures=9"),
        "post": operation("/flaky/c", method="POST"),
        "said_so": operation("/flaky/d", method="POST", idempotent=True),
        "much_later": operation("/status/429?retry_after=20"),
    }
    async with rest_runtime(tmp_path, operations, upstream=QUICK) as (runtime, server):
        assert await runtime.call("get") == {"result": {"attempt": 3}}
        assert (await error_of(runtime.call("hopeless"))).details["body"] == {"attempt": 3}
        assert (await error_of(runtime.call("post"))).details["body"] == {"attempt": 1}
        assert await runtime.call("said_so") == {"result": {"attempt": 2}}
        assert (await error_of(runtime.call("much_later"))).details["retry_after_ms"] == 20_000
        assert len(server.requests_to("/status/429")) == 1


@pytest.mark.parametrize(
    ("path", "code", "advice"),
    [
        ("/slow", "upstream_timeout", "async_job"),
        ("/drip", "upstream_timeout", "timeout"),
        ("/events", "upstream_timeout", "window"),
        ("/lying/json", "upstream_malformed", "JSON"),
        ("/hang-up", "upstream_unreachable", ""),
    ],
)
async def test_a_bad_upstream_gets_a_clear_error_and_the_next_call_works(
    tmp_path, path, code, advice
):
    timeout = "500ms" if code == "upstream_timeout" else "30s"
    operations = {
        "bad": operation(path, execution={"timeout": timeout}),
        "good": operation("/orders/1"),
    }
    async with rest_runtime(tmp_path, operations, upstream=QUICK) as (runtime, _):
        error = await error_of(runtime.call("bad"))
        assert (error.code, advice in error.message) == (code, True)
        assert (await runtime.call("good"))["result"]["id"] == "1"


async def test_a_call_that_never_gets_a_turn_is_overloaded_and_not_sent(tmp_path):
    operations = {
        "hog": operation("/slow"),
        "next": operation("/echo", execution={"timeout": "50ms"}),
    }
    async with (
        rest_runtime(tmp_path, operations, upstream={"max_concurrency": 1}) as (runtime, server),
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(runtime.call, "hog")
        await eventually(lambda: server.requests)
        assert (await error_of(runtime.call("next"))).code == "overloaded"
        assert len(server.requests) == 1
        nursery.cancel_scope.cancel()


async def test_credentials_and_redacted_values_reach_no_payload_log_or_store(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "crank")
    hidden = {"redact": ["card_number"], "max_bytes": 1024}
    upstream = {
        "auth": {"type": "bearer", "token": "${env.T}"},
        "forward_headers": ["X-User-Token"],
    }
    operations = {
        "echo": operation("/echo?pad=" + "x" * 2000, output=hidden),
        "refused": operation("/status/400", output=hidden),
        "job": operation(
            "/orders/1", "async_job", output=hidden, execution={"job": {"task": "optional"}}
        ),
    }
    headers = {
        "x-user-token": "Bearer users-own",
        "authorization": "Bearer callers-key",
        "x-other": "1",
    }
    secrets = (b"gateways-own", b"users-own", b"callers-key", b"4111111111111111")
    async with rest_runtime(
        tmp_path, operations, upstream=upstream, environ={"T": "gateways-own"}, store=None
    ) as (runtime, server):
        cut = (await runtime.run(ToolRequest("echo", headers=headers))).payload
        shown = [
            await runtime.call("crank_read", {"result_id": cut["result_id"], "select": "headers"}),
            (await error_of(runtime.call("refused"))).to_json(),
            (await runtime.run(ToolRequest("job", headers=headers))).payload,
        ]
        sent = server.requests[0].headers
        assert (sent["authorization"], sent["x-user-token"]) == (
            "Bearer gateways-own",
            "Bearer users-own",
        )
        assert "x-other" not in sent
        assert shown[0]["result"]["authorization"] == "Bearer [redacted]"
        stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store.db*"))
    everything = encode([cut, shown, caplog.text]) + stored
    assert b"xxxx" in stored
    assert [secret for secret in secrets if secret in everything] == []


async def test_what_is_cut_can_all_be_read_by_its_caller(tmp_path):
    async with rest_runtime(
        tmp_path, {"big": operation("/big?count=700", output={"max_bytes": "4KiB"})}
    ) as (runtime, _):
        page = await runtime.call("big")
        rows, handle = page["result"], {"result_id": page["result_id"]}
        assert page["omitted"] == [{"path": "@", "kept": len(rows), "total": 700}]
        page = {"next_offset": len(rows)}
        while "next_offset" in page:
            page = await runtime.call("crank_read", {**handle, "offset": page["next_offset"]})
            assert len(encode(page)) <= 4096
            rows += page["result"]
        assert [row["n"] for row in rows] == list(range(700))
        text = await runtime.call("crank_read", {**handle, "select": "[0].text", "offset": 47})
        assert text == {"result": "xxx"}
        assert (
            await error_of(runtime.call("crank_read", {**handle, "offset": 701}))
        ).code == "invalid_arguments"
        assert (
            await error_of(runtime.call("crank_read", handle, caller="key:b"))
        ).code == "result_not_found"
        costly = {**handle, "select": "|".join(["[@,@]"] * 40)}
        assert (await error_of(runtime.call("crank_read", costly))).code == "invalid_arguments"


async def test_a_cut_result_expires(tmp_path):
    async with rest_runtime(
        tmp_path, {"big": operation("/big", execution={"retention": "1ms"})}
    ) as (runtime, _):
        handle = {"result_id": (await runtime.call("big"))["result_id"]}
        await trio.sleep(0.002)
        assert (await error_of(runtime.call("crank_read", handle))).code == "result_not_found"


async def test_an_empty_reply_keeps_the_address_of_what_it_made(tmp_path):
    async with rest_runtime(tmp_path, {"make": operation("/made")}) as (runtime, server):
        server.routes["made"] = lambda exchange: exchange.reply(202, b"", {"location": "/jobs/1"})
        assert await runtime.call("make") == {"result": {"location": "/jobs/1"}}


async def test_a_binary_reply_is_media_beside_a_small_payload(tmp_path):
    async with rest_runtime(tmp_path, {"image": operation("/image")}) as (runtime, _):
        outcome = await runtime.run(ToolRequest("image"))
        (media,) = outcome.media
        assert outcome.payload == {
            "result": {"content_type": "image/png", "bytes": len(media.data)}
        }
