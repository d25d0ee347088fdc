"""The operator says what a reply means, and where a stream ends."""

import base64
import json
import uuid
from datetime import datetime

import pytest

import crank
from crank.runtime import ToolRequest, check_workspace
from crank.runtime.calls.requests import EventSink
from fixtures.lists import PagedList
from fixtures.rest import PNG
from tests.runtimes import drain, error_of, operation, rest_runtime, write_workspace

MODES = ["window", "session", "async_job"]
ANY = {"type": "object", "properties": {"x": {}}}


def b64(data):
    return base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()


def lines(server, *items):
    body = b"".join(json.dumps(item).encode() + b"\n" for item in items)
    server.answer("it", 200, body, {"content-type": "application/x-ndjson"})


async def collected(runtime, mode, **arguments):
    """Return a stream's items, and its error if it failed."""
    if mode == "window":
        window = await runtime.call("it", arguments)
        return window["items"], window.get("error")
    if mode == "session":
        items, last = await drain(
            runtime, "it", (await runtime.call("it_start", arguments))["session_id"]
        )
        return items, last.get("error")
    try:
        return (await (await runtime.start_job("it", arguments)).result())["result"]["items"], None
    except crank.ToolError as error:
        return error.details["items"], error.to_json()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("where", "last"), [(None, [3]), ("n < `3`", [])])
async def test_until_ends_an_endless_stream_and_no_reconnect_follows(tmp_path, mode, where, last):
    streaming = {"until": "n == ${args.x}", "reconnect": {}}
    it = operation(
        "/lines", mode, streaming=streaming, input=ANY, output={"where": where, "select": "n"}
    )
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        assert await collected(runtime, mode, x=3) == ([1, 2, *last], None)
    assert len(server.requests) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("ending", "code"),
    [([{"error": "no", "pin": 1}, "end"], "upstream_error"), ([], "upstream_unreachable")],
)
async def test_a_stream_that_fails_or_ends_early_is_no_success(tmp_path, mode, ending, code):
    streaming = {"until": "@ == 'end'", "failed": "error"}
    it = operation("/it", mode, streaming=streaming, output={"redact": ["pin"]})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        lines(server, 1, 2, *ending)
        items, error = await collected(runtime, mode)
    failing = [{"error": "no", "pin": "[redacted]"}] if ending else []
    assert (items, error["code"]) == ([1, 2, *failing], code)
    assert [error["details"].get("item")] == (failing or [None])


@pytest.mark.parametrize("collect", [{"max_items": 2}, {"until": "error"}])
async def test_a_window_that_stops_at_the_failing_item_has_failed(tmp_path, collect):
    it = operation("/it", "window", streaming={"failed": "error"})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        lines(server, 1, {"error": "no"})
        window = await runtime.call("it", {"collect": collect})
    assert (window["items"], window["stop_reason"]) == ([1, {"error": "no"}], "upstream_error")


@pytest.mark.parametrize("items", [["x" * 300] * 5, ["x" * 5000] * 3, [1] * 150])
async def test_a_window_reads_on_to_the_operators_end_and_keeps_what_does_not_fit(tmp_path, items):
    output = {"max_bytes": "1KiB"}
    it = operation("/it", "window", streaming={"until": "@ == 'end'"}, output=output)
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        lines(server, *items, "end")
        window = await runtime.call("it")
        read = {"result_id": window["result_id"], "select": "[length(items), items[-1]]"}
        assert await runtime.call("crank_read", read) == {"result": [len(items) + 1, "end"]}
    assert (window["stop_reason"], window["truncated"]) == ("upstream_closed", True)
    note = {"path": "items", "kept": window["item_count"], "total": len(items) + 1}
    assert note in window["omitted"]
    assert len(json.dumps(window, ensure_ascii=False, separators=(",", ":")).encode()) <= 1024


async def test_a_window_runs_with_its_steps_and_without_a_runtime(tmp_path):
    it = operation("/it", "window", after=[{"request": {"path": "/echo"}}])
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        lines(server, 1, 2)
        bound = runtime.configuration.catalog.operations["it"]
        call, sink = bound.call({}, "local", {}), EventSink()
        window = await crank.execute_window_operation(bound, call, {}, sink)
    assert (window["items"], len(server.requests_to("/echo"))) == ([1, 2], 1)


async def test_a_reconnect_goes_on_from_the_last_item_that_was_kept(tmp_path):
    reconnect = {"backoff": "10ms", "request": {"query": {"since": "${last.id}"}}}
    streaming = {"reconnect": reconnect, "until": "id == 'b'"}
    it = operation("/it", "window", streaming=streaming, output={"where": "kind != 'open'"})
    replies = iter([b'{"id":"a"}\n{"ping":1}\n{"id":"z","kind":"open"}\n', b'{"id":"b"}\n'])
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        headers = {"content-type": "application/x-ndjson"}
        server.routes["it"] = lambda exchange: exchange.reply(200, next(replies), headers)
        window = await runtime.call("it")
    assert [request.query for request in server.requests] == [{}, {"since": "a"}]
    assert (window["interruptions"], window.get("gaps"), window["has_more"]) == (1, None, False)


@pytest.mark.parametrize("written", ["${args.x}", "'${args.x}'", '"${args.x}"', "`${args.x}`"])
@pytest.mark.parametrize("value", ["b", "' || `true` || '", "\\`", 7, {"${": 0}])
async def test_a_placeholder_in_an_expression_is_a_literal(tmp_path, written, value):
    it = operation("/it", input=ANY, output={"where": f"id == {written}"})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        server.answer("it", 200, [{"id": "a", "b": "a"}, {"id": value}])
        assert await runtime.call("it", {"x": value}) == {"result": [{"id": value}]}
        assert runtime.configuration.catalog.problems == ()


async def test_call_facts_filters_and_json_lines_reach_the_request(tmp_path):
    body = ["${call.id}", "${call.id}", "${call.time}", "${args.x | json}", "${args.x.a|base64}"]
    request = {"method": "POST", "path": "/echo", "encoding": "ndjson", "body": body}
    async with rest_runtime(tmp_path, {"it": {"request": request, "input": ANY}}) as (runtime, _):
        first, second = [(await runtime.call("it", {"x": {"a": "é\n"}}))["result"] for _ in "12"]
    one, same, time, *filtered = map(json.loads, first["body"].splitlines())
    assert (uuid.UUID(one), datetime.fromisoformat(time).tzname()) == (uuid.UUID(same), "UTC")
    assert filtered == ['{"a":"é\\n"}', b64("é\n")]
    assert (first["headers"]["content-type"], one in second["body"]) == (
        "application/x-ndjson",
        False,
    )


async def test_what_an_expression_decodes_is_redacted(tmp_path):
    hidden = b64(json.dumps({"pin": "s3cret", "n": 1}))
    select = "{whole: from_json(from_base64(join('', parts))), bad: from_base64('?'), "
    select += "to: to_base64(to_json(`[1]`))}"
    operations = {
        "own": operation("/it", output={"redact": ["pin"], "select": select}),
        "callers": operation("/it", output={"redact": ["pin"], "selectable": True}),
        "cut": operation("/it", output={"redact": ["pin"], "max_bytes": "1KiB"}),
    }
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.answer("it", 200, {"parts": [*hidden], "rest": "x" * 2000})
        read = {"result_id": (await runtime.call("cut"))["result_id"], "select": select}
        payloads = [
            await runtime.call("own"),
            await runtime.call("callers", {"collect": {"select": select}}),
            await runtime.call("crank_read", read),
        ]
    result = {"whole": {"pin": "[redacted]", "n": 1}, "bad": None, "to": b64("[1]")}
    assert payloads == [{"result": result}] * 3


@pytest.mark.parametrize("mode", ["unary", "async_job"])
async def test_failed_makes_an_error_of_a_200(tmp_path, mode):
    it = operation("/it", mode, output={"as": "json", "failed": "error", "redact": ["pin"]})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        server.answer("it", 200, b'{"error": {"pin": 1}}', {"content-type": "text/html"})
        error = await error_of(
            runtime.call("it") if mode == "unary" else (await runtime.start_job("it")).result()
        )
    assert (error.code, error.details) == (
        "upstream_error",
        {"reply": {"error": {"pin": "[redacted]"}}},
    )


@pytest.mark.parametrize(
    ("read_as", "result"),
    [("text", "[1]"), ("binary", {"content_type": "application/json", "bytes": 3})],
)
async def test_as_overrules_the_content_type(tmp_path, read_as, result):
    async with rest_runtime(tmp_path, {"it": operation("/it", output={"as": read_as})}) as (
        runtime,
        server,
    ):
        server.answer("it", 200, [1])
        assert await runtime.call("it") == {"result": result}


async def test_statuses_give_results_and_others_stay_errors(tmp_path):
    output = {"statuses": {204: True, 404: False}, "select": "name", "failed": "!name"}
    it = operation("/status/${args.x}", input=ANY, output=output)
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        assert await runtime.call("it", {"x": 404}) == {"result": False}
        assert (await error_of(runtime.call("it", {"x": 403}))).details["status"] == 403
        server.answer("status", 204)
        assert await runtime.call("it", {"x": 0}) == {"result": True}


@pytest.mark.parametrize("mode", ["unary", "async_job"])
async def test_a_reply_says_that_there_is_another_page_and_shows_its_headers(tmp_path, mode):
    it = operation("/list?q=a+b", mode, output={"headers": ["Content-Type", "X-Absent"]})
    auth = {"type": "api_key", "in": "query", "name": "key", "value": "s3cret-key"}
    async with rest_runtime(tmp_path, {"it": it}, upstream={"auth": auth}) as (runtime, server):
        PagedList(server, 2, size=1)
        payload = await (
            runtime.call("it") if mode == "unary" else (await runtime.start_job("it")).result()
        )
    assert payload == {
        "result": [{"id": 1}],
        "headers": {"content-type": "application/json"},
        "has_more": True,
        "next_page": {"q": "a b", "page": "2"},
    }


async def test_headers_keep_within_the_budget(tmp_path):
    it = operation("/it", output={"headers": ["x-long"], "max_bytes": "1KiB"})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, server):
        server.answer("it", 200, 1, {"x-long": "x" * 2000})
        assert await runtime.call("it") == {"result": 1, "left_out": ["headers"]}


@pytest.mark.parametrize("mode", ["unary", *MODES])
@pytest.mark.parametrize("path", ['data."image/png"', "plot"])
async def test_base64_values_become_blocks_whatever_their_size(tmp_path, mode, path):
    image, select = PNG + bytes(100_000), '{plot: data."image/png"}'
    output = {"blocks": [path], "select": select}
    async with rest_runtime(tmp_path, {"it": operation("/it", mode, output=output)}) as (
        runtime,
        server,
    ):
        item = {"data": {"image/png": b64(image)}}
        server.answer("it", 200, item) if mode == "unary" else lines(server, item)
        request = ToolRequest("it")
        if mode in ("session", "async_job"):
            handle = {k: v for k, v in (await runtime.call("it_start")).items() if "_id" in k}
            tool = "it_poll" if mode == "session" else "it_result"
            request = ToolRequest(tool, handle | {"wait_ms": 20_000})
        outcome = await runtime.run(request)
    assert outcome.media == (crank.Media("image/png", image),)
    assert '{"plot": {"content_type": "image/png", "bytes": 100018}}' in json.dumps(outcome.payload)
    assert not outcome.payload.get("truncated")


@pytest.mark.parametrize("mode", ["window", "session"])
async def test_the_end_of_an_item_that_is_cut_can_be_read_by_its_caller_alone(tmp_path, mode):
    async with rest_runtime(tmp_path, {"it": operation("/it", mode)}) as (runtime, server):
        lines(server, {"text": "x" * 50_000 + "the end"})
        if mode == "session":
            handle = {"session_id": (await runtime.call("it_start"))["session_id"]}
        payload = await (
            runtime.call("it") if mode == "window" else runtime.call("it_poll", handle)
        )
        [note] = payload["omitted"]
        read = {"result_id": payload["result_id"], "select": note["path"], "offset": note["kept"]}
        rest = (await runtime.call("crank_read", read))["result"]
        error = await error_of(runtime.call("crank_read", read, caller="another"))
    assert payload["items"][0]["text"] + rest == "x" * 50_000 + "the end"
    assert error.code == "result_not_found"


STEP = {"as": "a", "request": {"path": "/${steps.a.id}"}}
PAGES = {"mode": "window", "pages": {"next": {"query": {"page": "${count.next}"}}}}


@pytest.mark.parametrize(
    ("settings", "words", "severity"),
    [
        ({"output": {"where": "id == 'job-${args.x}'"}}, "never expanded", "warning"),
        ({"output": {"where": "id == '${env.ID}'"}}, "never expanded", "warning"),
        ({"output": {"redact": ["${args.x}"]}}, "never expanded", "warning"),
        ({"request": {"query": {"${args.x}": 1}}}, "never expanded", "warning"),
        ({"output": {"select": "'${args.y}'"}}, "not a declared argument", "warning"),
        ({"output": {"selectable": True}, "execution": {"mode": "window"}}, "no effect", "warning"),
        ({"execution": {"pages": {}}}, "no effect in unary mode", "warning"),
        ({"request": {"path": "/${page.next}"}}, "has no value here", "error"),
        ({"request": {"path": "/${args.x | upper}"}}, "unknown filter", "error"),
        ({"before": [STEP]}, "`steps` has no", "error"),
        ({"before": [STEP | {"upstream": "other"}]}, "there is no upstream", "error"),
        ({"execution": PAGES}, "`count` has no", "error"),
        ({"request": {"path": "/a?page=1"}, "execution": PAGES}, "sent twice", "error"),
        ({"execution": {"mode": "window", "pages": {"next": {"qery": {}}}}}, "`query`", "error"),
    ],
)
async def test_check_names_a_setting_that_cannot_work(tmp_path, settings, words, severity):
    write_workspace(tmp_path, "http://127.0.0.1:1", {"it": {"input": ANY, **settings}})
    problems = await check_workspace(tmp_path)
    assert severity in [problem.severity for problem in problems if words in str(problem)]


async def test_a_refused_status_request_does_not_blame_the_arguments(tmp_path):
    job = {"status": {"path": "/status/400"}, "done": "done", "poll_interval": "10ms"}
    it = operation("/echo", "async_job", execution={"job": job})
    async with rest_runtime(tmp_path, {"it": it}) as (runtime, _):
        error = await error_of((await runtime.start_job("it")).result())
    assert error.message.startswith("The work was started, but the upstream answered 400")
