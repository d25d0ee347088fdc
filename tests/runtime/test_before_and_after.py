"""Calls before and after an operation's own."""

from base64 import b64encode
from functools import partial

import pytest
import trio
from sqlalchemy import update

import crank
from crank.bounds import Bounds
from crank.protocols.common.jsontext import encode
from crank.runtime import ToolRequest
from crank.store import schema
from fixtures.rest import PNG, serve_rest
from tests.gateway import CRANK, GatewayProcess
from tests.runtimes import drain, error_of, operation, rest_runtime, write_workspace
from tests.stores import postgres, store_url

__all__ = ["postgres", "store_url"]

OPEN = {"as": "it", "request": {"method": "POST", "path": "/open"}}
CLOSE = {"request": {"method": "DELETE", "path": "/close/${steps.it.id}"}}


def stepped(mode="unary", path="/echo/${steps.it.id}", before=(OPEN,), execution=None, **settings):
    execution = {"mode": mode, **(execution or {})}
    operation = {"before": [*before], "request": {"path": path}, "after": [CLOSE]}
    return {"it": operation | {"execution": execution, **settings}}


def prepare(server, **reply):
    server.answer("open", 200, {"id": "k1", "other": "unused-value"} | reply)
    server.answer("close", 204)


def paths(server):
    return [request.path for request in server.requests]


async def closed(server):
    await server.until(lambda: server.requests_to("/close/k1"))


async def test_steps_surround_a_call_and_their_replies_are_not_shown(tmp_path):
    operations = stepped(output={"select": "method"})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        prepare(server)
        assert await runtime.call("it") == {"result": "GET"}
        assert paths(server) == ["/open", "/echo/k1", "/close/k1"]
        assert runtime.tools()[0]["annotations"] == {"readOnlyHint": False}
        assert await runtime.store.step_runs.due(runtime.now()) == []


@pytest.mark.parametrize(
    "ending", ["error", "timeout", "abandoned", "stop", "cancel", "expiry", "end"]
)
async def test_after_is_made_once_however_the_work_ends(tmp_path, ending):
    operations = {
        "error": stepped(path="/status/400"),
        "timeout": stepped("async_job", "/slow", execution={"timeout": "500ms"}),
        "abandoned": stepped(path="/slow"),
        "stop": stepped("session", "/quiet"),
        "cancel": stepped("async_job", "/quiet"),
        "expiry": stepped("session", "/quiet", execution={"streaming": {"idle_timeout": "500ms"}}),
        "end": stepped("window", "/lines?count=1"),
    }[ending]
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        prepare(server)
        async with trio.open_nursery() as nursery:
            if ending == "abandoned":
                nursery.start_soon(runtime.call, "it")
                await server.until(lambda: server.requests_to("/slow"))
                nursery.cancel_scope.cancel()
        if ending == "error":
            await error_of(runtime.call("it"))
        elif ending == "end":
            await runtime.call("it")
        elif ending != "abandoned":
            handle = {k: v for k, v in (await runtime.call("it_start")).items() if "_id" in k}
            if ending in ("stop", "cancel"):
                await server.until(lambda: server.open_streams)
                await runtime.call(f"it_{ending}", handle)
        await closed(server)
    assert paths(server).count("/close/k1") == 1


async def test_a_step_that_is_on_its_way_when_the_caller_leaves_is_still_undone(tmp_path):
    left = trio.Event()

    async def slowly(exchange):
        await left.wait()
        await exchange.json({"id": "k1"})

    async with rest_runtime(tmp_path, stepped()) as (runtime, server):
        prepare(server)
        server.routes["open"] = slowly
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runtime.call, "it")
            await server.until(lambda: server.requests)
            nursery.cancel_scope.cancel()
        left.set()
        await closed(server)
    assert paths(server) == ["/open", "/close/k1"]


async def test_a_failed_step_names_itself_and_nothing_depends_on_it(tmp_path):
    async with rest_runtime(tmp_path, stepped(output={"redact": ["pin"]})) as (runtime, server):
        server.answer("open", 403, {"pin": "1234"})
        error = await error_of(runtime.call("it"))
    assert error.message.startswith("The step `it` failed: The upstream answered 403")
    assert error.details == {"status": 403, "body": {"pin": "[redacted]"}, "step": "it"}
    assert paths(server) == ["/open"]


async def test_a_failure_after_the_work_is_reported_and_tried_again(tmp_path):
    async with serve_rest() as server:
        write_workspace(tmp_path, server.url, stepped(), {"retries": {"attempts": 0}})
        async with crank.open_runtime(tmp_path, "memory", bounds=Bounds(after_pause=0)) as runtime:
            prepare(server)
            server.answer("close", 503)
            [error] = (await runtime.call("it"))["after_errors"]
            server.answer("close", 204)
            await server.until(lambda: len(server.requests_to("/close/k1")) >= 2)
    assert error["message"].startswith("The step `after[0]` failed")


@pytest.mark.parametrize(
    ("path", "value", "outcome"),
    [
        ("/echo/${steps.it.to}", "@127.0.0.1:1/?a#b", "/echo/%40127.0.0.1%3A1%2F%3Fa%23b"),
        ("/echo/${steps.it.to}", "..", "upstream_malformed"),
        ("${steps.it.to}", "/echo/there", "/echo/there"),
        ("${steps.it.to}", "http://127.0.0.1:1/", "policy_denied"),
        ("/echo/${steps.it.absent}", "", "upstream_malformed"),
    ],
)
async def test_what_a_step_returns_is_data(tmp_path, path, value, outcome):
    async with rest_runtime(tmp_path, stepped(path=path)) as (runtime, server):
        prepare(server, to=value)
        try:
            got = (await runtime.call("it"))["result"]["path"]
        except crank.ToolError as error:
            got = error.code
    assert got == outcome


async def test_a_token_from_a_step_is_neither_echoed_nor_stored(tmp_path):
    operations = stepped()
    operations["it"]["request"]["headers"] = {"Authorization": "Bearer ${steps.it.grant}"}
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        prepare(server, grant="s3cret-grant")
        result = (await runtime.call("it"))["result"]
        stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store*"))
    assert server.requests[1].headers["authorization"] == "Bearer s3cret-grant"
    assert result["headers"]["authorization"] == "Bearer [redacted]"
    assert b"s3cret" not in stored
    assert b"unused-value" not in stored


async def test_a_step_on_another_upstream_has_that_upstreams_credential_and_headers(tmp_path):
    async with serve_rest() as server, serve_rest() as other:
        auth = {"type": "bearer", "token": "others-token"}
        upstreams = {
            "api": {"protocol": "rest", "url": server.url},
            "other": {
                "protocol": "rest",
                "url": other.url,
                "auth": auth,
                "forward_headers": ["X-T"],
            },
        }
        operations = stepped(before=[OPEN | {"upstream": "other"}])
        write_workspace(tmp_path, "", operations, upstreams=upstreams)
        async with crank.open_runtime(tmp_path, "memory") as runtime:
            prepare(server)
            other.answer("open", 400, {"echo": "others-token"})
            error = await error_of(runtime.call("it"))
            prepare(other)
            await runtime.run(ToolRequest("it", headers={"x-t": "acme"}))
    assert error.details["body"] == {"echo": "[redacted]"}
    assert other.requests[1].headers["x-t"] == "acme"
    assert not {"x-t", "authorization"} & server.requests[0].headers.keys()


@pytest.mark.parametrize(("again", "opened"), [(False, 1), (True, 3)])
async def test_a_step_is_repeated_for_a_reconnect_or_a_restart_only_with_again(
    tmp_path, again, opened
):
    execution = {"streaming": {"reconnect": {"backoff": "10ms"}}}
    path = "/quiet/${steps.it.id}?call=${call.id}"
    operations = stepped("session", path, [OPEN | {"again": again}], execution)
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        prepare(server)
        session = {"session_id": (await runtime.call("it_start"))["session_id"]}
        server.drop_connections()
        await server.until(lambda: len(server.requests_to("/quiet/k1")) == 2)
        await runtime.drain()
        async with crank.open_runtime(tmp_path) as later:
            await server.until(lambda: len(server.requests_to("/quiet/k1")) == 3)
            assert "/close/k1" not in paths(server)
            await later.call("it_stop", session)
    assert (paths(server).count("/open"), paths(server).count("/close/k1")) == (opened, 1)
    assert len({request.query["call"] for request in server.requests_to("/quiet/k1")}) == 1


async def test_a_step_whose_reply_could_not_be_stored_is_not_repeated_unasked(tmp_path):
    execution = {"streaming": {"reconnect": {}}}
    operations = stepped("session", "/quiet", execution=execution, output={"redact": ["id"]})
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        prepare(server)
        session = (await runtime.call("it_start"))["session_id"]
        await runtime.drain()
        async with crank.open_runtime(tmp_path) as later:
            _, last = await drain(later, "it", session)
    assert (last["error"]["code"], paths(server).count("/open")) == ("interrupted", 1)


@pytest.mark.parametrize(("mode", "tool"), [("unary", "it"), ("async_job", "it_start")])
async def test_after_is_made_by_the_next_process_after_a_kill(tmp_path, mode, tool):
    async with serve_rest() as server, trio.open_nursery() as nursery:
        prepare(server)
        write_workspace(tmp_path, server.url, stepped(mode, "/slow"))
        gateway = GatewayProcess(tmp_path)
        try:
            await trio.to_thread.run_sync(gateway.start)
            command = [*CRANK, "call", tool, "--url", gateway.mcp_url]
            nursery.start_soon(partial(trio.run_process, command, check=False, capture_stderr=True))
            await server.until(lambda: server.requests_to("/slow"))
        finally:
            gateway.__exit__()
        async with crank.open_runtime(tmp_path):
            await closed(server)
    assert paths(server) == ["/open", "/slow", "/close/k1"]


async def test_a_dry_run_shows_every_step_and_sends_nothing(tmp_path):
    async with rest_runtime(tmp_path, stepped()) as (runtime, server):
        shown = await runtime.preview(ToolRequest("it"))
    urls = [each["url"] for each in (*shown["before"], shown, *shown["after"])]
    assert urls == [
        server.url + it for it in ("/open", "/echo/${steps.it.id}", "/close/${steps.it.id}")
    ]
    assert (shown["before"][0]["step"], server.requests) == ("it", [])


async def test_a_dry_run_shows_an_address_from_a_step_as_its_placeholder(tmp_path):
    async with rest_runtime(tmp_path, stepped(path="${steps.it.url}")) as (runtime, _):
        assert (await runtime.preview(ToolRequest("it")))["url"] == "${steps.it.url}"


async def test_no_request_goes_without_the_value_that_a_step_should_have_given(tmp_path):
    operations, query = stepped(), {"id": "${steps.it.absent}"}
    operations["it"]["request"]["query"] = query
    operations["it"]["after"] = [{"request": {"path": "/all", "query": query}}, CLOSE]
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        prepare(server)
        error = await error_of(runtime.call("it"))
    assert (error.details, paths(server)) == ({"step": "it"}, ["/open", "/close/k1"])


async def test_after_is_not_made_without_a_secret_that_a_restart_lost(tmp_path, caplog):
    operations = stepped("session", "/quiet", execution={"streaming": {"reconnect": {}}})
    operations["it"]["after"] = [{"request": {"path": "/all", "query": {"t": "${steps.it.token}"}}}]
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        prepare(server, token="s3cret-token")
        session = (await runtime.call("it_start"))["session_id"]
        await runtime.drain()
        async with crank.open_runtime(tmp_path) as later:
            await drain(later, "it", session)
    assert "/all" not in paths(server)
    assert "was not stored" in caplog.text


async def test_steps_are_stored_and_made_by_the_next_owner_on_either_database(tmp_path, store_url):
    operations = stepped(
        "session", "/quiet/${steps.it.id}", execution={"streaming": {"reconnect": {}}}
    )
    async with rest_runtime(tmp_path, operations, store=store_url) as (runtime, server):
        prepare(server)
        session = {"session_id": (await runtime.call("it_start"))["session_id"]}
        await runtime.drain()
        async with crank.open_runtime(tmp_path, store_url) as later:
            await server.until(lambda: len(server.requests_to("/quiet/k1")) == 2)
            await later.call("it_stop", session)
            await closed(server)
    assert paths(server) == ["/open", "/quiet/k1", "/quiet/k1", "/close/k1"]


async def test_blocks_and_cut_items_come_through_another_node(tmp_path, store_url):
    output = {"blocks": ["png"], "max_bytes": "1KiB"}
    operations = {"it": operation("/it", "session", execution={"watch": {}}, output=output)}
    async with rest_runtime(tmp_path, operations, store=store_url) as (runtime, server):
        server.answer("it", 200, {"png": b64encode(PNG).decode(), "text": "x" * 5000})
        session = {"session_id": (await runtime.call("it_start"))["session_id"]}
        async with crank.open_runtime(tmp_path, store_url) as other:
            poll = await other.run(ToolRequest("it_poll", session))
            read = {"result_id": poll.payload["result_id"], "select": "length(items[0].text)"}
            assert await other.call("crank_read", read) == {"result": 5000}
    assert [each.data for each in poll.media] == [PNG]
    assert len(encode(poll.payload)) <= 1024


async def test_after_is_left_to_the_process_that_took_the_work_over(tmp_path):
    async with rest_runtime(tmp_path, stepped("session", "/quiet")) as (runtime, server):
        prepare(server)
        await runtime.call("it_start")
        taken = update(schema.stream_sessions).values(owner="another")
        await runtime.store.database.write(lambda it: it.execute(taken))
        server.drop_connections()
        await runtime.runner.steps.wait_for_all()
        assert "/close/k1" not in paths(server)
