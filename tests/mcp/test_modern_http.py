"""2026-07-28 over HTTP."""

import gc
from base64 import b64encode

import pytest
import trio

from fixtures.waiting import eventually
from tests.gateway import (
    LEGACY,
    MODERN,
    PREFIX,
    connect,
    envelope,
    messages_of,
    payload_of,
    write_workspace,
)


def outcome(response):
    return response.status_code, response.json().get("error", {}).get("code")


async def test_discover_names_versions_and_a_toolsets_instructions(gateway, modern):
    result = (await modern.ask("server/discover"))["result"]
    assert result["supportedVersions"][:2] == [MODERN, LEGACY]
    assert result["_meta"][f"{PREFIX}serverInfo"]["name"] == "crank"
    assert "instructions" not in result
    async with connect(f"{gateway.mcp_url}/polite/") as polite:
        assert (await polite.ask("server/discover"))["result"]["instructions"] == "Be polite."


async def test_a_plain_call_is_plain_json_with_no_session(modern):
    response = await modern.post(modern.tool_call("greet"), {"mcp-session-id": "ignored"})
    assert response.headers["content-type"] == "application/json"
    assert response.headers["mcp-protocol-version"] == MODERN
    assert "mcp-session-id" not in response.headers
    assert response.json()["result"]["resultType"] == "complete"


async def test_a_client_that_accepts_only_events_gets_them(modern):
    for tool in ("greet", "watch"):
        response = await modern.post(modern.tool_call(tool), {"accept": "text/event-stream"})
        assert response.headers["content-type"] == "text/event-stream"
        assert "structuredContent" in messages_of(response)[0]["result"]


async def test_headers_must_repeat_the_body(modern):
    for headers in [
        {"mcp-protocol-version": None},
        {"mcp-protocol-version": LEGACY},
        {"mcp-method": None},
        {"mcp-method": "TOOLS/CALL"},
        {"mcp-name": None},
        {"mcp-name": "image"},
        {"mcp-name": "=?base64?Z3JlZXQ?="},
    ]:
        assert outcome(await modern.post(modern.tool_call("greet"), headers)) == (400, -32020)
    encoded = {"mcp-name": "=?base64?Z3JlZXQ=?="}
    assert outcome(await modern.post(modern.tool_call("greet"), encoded)) == (200, None)


async def test_a_marked_argument_must_be_repeated_in_its_header(modern):
    wrapped = f"=?base64?{b64encode('Zoë'.encode()).decode()}?="
    for name, header, expected in [
        ("Ada", "Ada", (200, None)),
        ("Zoë", wrapped, (200, None)),
        (None, None, (200, None)),
        ("Ada", None, (400, -32020)),
        ("Ada", "ada", (400, -32020)),
        (None, "Ada", (400, -32020)),
    ]:
        request = modern.tool_call("routed", {"name": name} if name else {})
        assert outcome(await modern.post(request, {"mcp-param-name": header})) == expected


async def test_each_fault_has_its_code_and_status(modern):
    bare = {"jsonrpc": "2.0", "id": "a", "method": "tools/list"}
    no_capabilities = {**bare, "params": {"_meta": {f"{PREFIX}protocolVersion": MODERN}}}
    for message, expected in [
        (bare, (400, -32602)),
        (no_capabilities, (400, -32602)),
        (modern.message("initialize"), (404, -32601)),
        (modern.message("ping"), (404, -32601)),
        (modern.message("tasks/get", {"taskId": "a"}), (400, -32021)),
        (modern.message("tools/call"), (200, -32602)),
        (modern.tool_call("missing"), (200, -32602)),
        (modern.tool_call("greet", ["Ada"]), (200, -32602)),
        (modern.tool_call("greet", meta={"progressToken": 1.5}), (200, -32602)),
        (modern.tool_call("greet", meta={f"{PREFIX}logLevel": "loud"}), (200, -32602)),
        (modern.message("tools/list", {"cursor": "stale"}), (200, -32602)),
    ]:
        response = await modern.post(message)
        assert outcome(response) == expected, message
        assert response.json()["id"] == message["id"]
    assert outcome(await modern.post([modern.message("tools/list")])) == (400, -32600)


async def test_an_unsupported_version_lists_the_supported_ones(modern):
    request = modern.message("tools/list", meta=envelope(version="2099-01-01"))
    response = await modern.post(request, {"mcp-protocol-version": "2099-01-01"})
    assert outcome(response) == (400, -32022)
    data = response.json()["error"]["data"]
    assert (data["requested"], data["supported"][0]) == ("2099-01-01", MODERN)


async def test_only_post_is_served(modern):
    for method in ("GET", "DELETE", "PUT"):
        response = await modern.http.request(method, modern.url, headers=modern.headers())
        assert response.status_code == 405
        assert "POST" in response.headers["allow"]
    assert (await modern.notify("notifications/cancelled", {"requestId": 1})).status_code == 202


@pytest.mark.parametrize("meta", [None, {"progressToken": "t"}], ids=["json", "stream"])
@pytest.mark.parametrize("tool", ["hold", "watch"])
async def test_a_closed_connection_cancels_the_request(modern, upstream, key, tool, meta):
    arguments = {"key": key} if tool == "hold" else {"key": key, "after_release": True}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(modern.post, modern.tool_call(tool, arguments, meta))
        await eventually(lambda: upstream.open[key])
        nursery.cancel_scope.cancel()
    with trio.fail_after(20):  # sooner than the call's own timeout
        await eventually(lambda: upstream.left[key])


@pytest.mark.parametrize("toolset", ["", "searched"], ids=["directly", "through crank_call"])
async def test_an_abandoned_poll_consumes_nothing(gateway, upstream, key, toolset):
    async with connect(f"{gateway.mcp_url}/{toolset}") as client:

        def call(name, **arguments):
            if toolset:
                return client.call("crank_call", {"name": name, "arguments": arguments})
            return client.call(name, arguments)

        session = (await call("feed_start", key=key, after_release=True))["session_id"]
        with trio.move_on_after(0.05):
            await call("feed_poll", session_id=session, wait_ms=30_000)
        await client.ask("tools/list")  # by now the gateway has seen the connection close
        upstream.released.add(key)
        await trio.sleep(0.1)
        polled = await call("feed_poll", session_id=session, wait_ms=30_000)
    assert polled["items"][0]["data"] == {"n": 1}


async def test_progress_rises_and_logs_need_a_level(modern):
    async def notifications(meta):
        response = await modern.post(modern.tool_call("export", {"checks": 5}, meta))
        *events, answer = messages_of(response)
        assert payload_of(answer["result"])["result"]["state"] == "done"
        return events

    progress = [event["params"] for event in await notifications({"progressToken": "t"})]
    assert {step["progressToken"] for step in progress} == {"t"}
    values = [step["progress"] for step in progress]
    assert values == sorted(set(values))
    logs = await notifications({f"{PREFIX}logLevel": "debug"})
    assert {event["method"] for event in logs} == {"notifications/message"}


async def test_a_listener_hears_of_changes_to_the_list(gateway, modern, folder, workspace):
    request = modern.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    tag = {f"{PREFIX}subscriptionId": request["id"]}
    assert (await modern.post(request, {"accept": "application/json"})).status_code == 406
    async with modern.stream(request) as events:
        assert (await events.next())["params"] == {
            "notifications": {"toolsListChanged": True},
            "_meta": tag,
        }
        workspace["operations"]["greet"]["description"] = "Say hello."
        write_workspace(folder, workspace)
        await gateway.runtime.reload()
        assert await events.next() == {
            "jsonrpc": "2.0",
            "method": "notifications/tools/list_changed",
            "params": {"_meta": tag},
        }
    tools = (await modern.ask("tools/list"))["result"]["tools"]
    assert tools[0]["description"].startswith("Say hello.")


async def test_requests_dropped_at_any_moment_leave_nothing_behind(modern, upstream, key):
    async def drop(delay, meta):
        async with connect(modern.url) as client:
            with trio.move_on_after(delay):
                await client.post(client.tool_call("hold", {"key": key}, meta))

    def serving_tasks():
        nurseries = trio.lowlevel.current_root_task().child_nurseries
        names = []
        while nurseries:
            tasks = nurseries.pop().child_tasks
            names += [task.name for task in tasks]
            nurseries += [nursery for task in tasks for nursery in task.child_nurseries]
        return [name for name in names if name.startswith(("crank.mcp", "crank.server"))]

    before = sorted(serving_tasks())
    assert before
    async with trio.open_nursery() as nursery:
        for step in range(40):
            nursery.start_soon(drop, step * 0.005, {"progressToken": 1} if step % 2 else None)
    await eventually(lambda: sorted(serving_tasks()) == before and not upstream.open[key])


async def test_a_session_outlives_the_removal_of_its_operation(
    gateway, modern, folder, workspace, key
):
    async def call(name, arguments):
        return await modern.ask("tools/call", {"name": name, "arguments": arguments})

    started = await call("feed_start", {"key": key})
    handle = {"session_id": started["result"]["structuredContent"]["session_id"]}
    del workspace["operations"]["feed"]
    workspace.pop("toolsets", None)
    write_workspace(folder, workspace)
    await gateway.runtime.reload()
    assert (await call("feed_start", {"key": key}))["error"]["code"] == -32602
    assert (await call("feed_poll", handle))["result"]["structuredContent"]["item_count"]
    assert (await call("feed_stop", handle))["result"]["structuredContent"]["status"] == "stopped"


async def test_a_session_does_not_keep_the_request_that_started_it(modern, key):
    def kept():
        gc.collect()
        # The collector does not track a dictionary of strings, so it is found by what holds it.
        held = gc.get_referents(*gc.get_objects())
        return any(type(it) is dict and it.get("x-mark") == key for it in held)

    response = await modern.post(modern.tool_call("feed_start", {"key": key}), {"x-mark": key})
    assert "session_id" in payload_of(response.json()["result"])
    await eventually(lambda: not kept())
