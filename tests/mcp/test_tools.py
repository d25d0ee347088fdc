"""Tool lists and results, in every revision."""

import json

import jsonschema_rs
import pytest

from tests.gateway import (
    LEGACY,
    MODERN,
    PREFIX,
    VERSIONS,
    RawClient,
    connect,
    http_client,
    messages_of,
    payload_of,
    write_workspace,
)
from tests.mcp.sample import bounded

NOTIFICATIONS = {
    "notifications/progress": "ProgressNotification",
    "notifications/message": "LoggingMessageNotification",
    "notifications/tools/list_changed": "ToolListChangedNotification",
    "notifications/subscriptions/acknowledged": "SubscriptionsAcknowledgedNotification",
}


class Specification:
    """Validates messages against one revision's published schema."""

    def __init__(self, shared, version):
        self._schema = json.loads((shared / "mcp-schema" / f"{version}.json").read_text())
        self._key = "$defs" if "$defs" in self._schema else "definitions"
        self._validators = {}
        self.seen = set()

    def check(self, name, value):
        if name not in self._validators:
            schema = {**self._schema, "$ref": f"#/{self._key}/{name}"}
            self._validators[name] = jsonschema_rs.validator_for(schema)
        self._validators[name].validate(value)
        self.seen.add(name)

    def check_notification(self, message):
        self.check("JSONRPCMessage", message)
        self.check(NOTIFICATIONS[message["method"]], message)

    def check_response(self, response, result_type):
        *notifications, answer = messages_of(response)
        for notification in notifications:
            self.check_notification(notification)
        self.check("JSONRPCMessage", answer)
        if result_type is None:
            return answer["error"]
        self.check(result_type, answer["result"])
        return answer["result"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_messages_fit_the_revisions_schema(shared, gateway, folder, workspace, version):
    spec = Specification(shared, version)
    async with http_client() as http:
        client = RawClient(http, gateway.mcp_url, version)

        async def send(message, result_type):
            return spec.check_response(await client.post(message), result_type)

        if version == MODERN:
            await send(client.message("server/discover"), "DiscoverResult")
        else:
            spec.check_response(await client.initialize(), "InitializeResult")
            await send(client.message("ping"), "EmptyResult")
            await send(client.message("logging/setLevel", {"level": "debug"}), "EmptyResult")
        await send(client.message("tools/list"), "ListToolsResult")
        for tool in ("greet", "image", "audio", "document", "broken", "watch", "feed_start"):
            await send(client.tool_call(tool), "CallToolResult")
        meta = {"progressToken": 1, f"{PREFIX}logLevel": "debug"}
        await send(client.tool_call("export", {"checks": 4}, meta), "CallToolResult")
        await send(client.tool_call("missing"), None)
        await send(client.message("prompts/list"), None)
        if version == LEGACY:
            created = await send(client.tool_call("export", task={}), "CreateTaskResult")
            task = {"taskId": created["task"]["taskId"]}
            await send(client.message("tasks/result", task), "CallToolResult")
            await send(client.message("tasks/get", task), "GetTaskResult")
            request = client.tool_call("export", {"seconds": 60}, task={})
            task = {"taskId": (await send(request, "CreateTaskResult"))["task"]["taskId"]}
            await send(client.message("tasks/cancel", task), "CancelTaskResult")

        wanted = {"notifications": {"toolsListChanged": True}}
        listen = client.message("subscriptions/listen", wanted) if version == MODERN else None
        async with client.stream(listen) as events:
            if listen:
                spec.check_notification(await events.next())
            del workspace["operations"]["image"]
            write_workspace(folder, workspace)
            await gateway.runtime.reload()
            spec.check_notification(await events.next())
    assert {"ProgressNotification", "LoggingMessageNotification"} <= spec.seen


async def test_listings_hold_only_what_each_revision_has(gateway):
    listed = {}
    for version in VERSIONS:
        async with connect(gateway.mcp_url, version) as client:
            tools = (await client.ask("tools/list"))["result"]["tools"]
            listed[version] = {tool["name"]: tool for tool in tools}
    march, june, november, modern = (listed[version] for version in VERSIONS)
    assert list(modern.values()) == gateway.runtime.tools()
    assert march["greet"]["annotations"]["title"] == june["greet"]["title"] == "Greet"
    assert not {"title", "outputSchema"} & march["greet"].keys()
    assert november["rebuild"]["execution"] == {"taskSupport": "required"}
    assert "execution" not in june["rebuild"] | modern["rebuild"] | november["greet"]
    assert november["anything"]["inputSchema"]["properties"]["name"] == {}
    assert modern["anything"]["inputSchema"]["properties"]["name"] is True


@bounded({"page_tools": 4}, {"page_bytes": 1})
async def test_a_big_list_comes_in_pages(gateway, modern):
    pages = [(await modern.ask("tools/list"))["result"]]
    while "nextCursor" in pages[-1]:
        pages.append(
            (await modern.ask("tools/list", {"cursor": pages[-1]["nextCursor"]}))["result"]
        )
    assert len(pages) > 2
    assert [tool for page in pages for tool in page["tools"]] == gateway.runtime.tools()
    assert {page["cacheScope"] for page in pages} == {"private"}


@bounded(page_tools=4)
async def test_a_cursor_does_not_outlive_its_list(gateway, modern, folder, workspace):
    cursor = (await modern.ask("tools/list"))["result"]["nextCursor"]
    del workspace["operations"]["image"]
    write_workspace(folder, workspace)
    await gateway.runtime.reload()
    assert "List again" in (await modern.ask("tools/list", {"cursor": cursor}))["error"]["message"]


async def test_a_toolset_serves_only_its_tools(gateway):
    async with connect(f"{gateway.mcp_url}/polite") as client:
        names = [tool["name"] for tool in (await client.ask("tools/list"))["result"]["tools"]]
        assert [name for name in names if not name.startswith("crank_")] == ["greet"]
        assert (await client.ask("tools/call", {"name": "image"}))["error"]["code"] == -32602
        client.url = f"{gateway.mcp_url}/rude"
        response = await client.post(client.message("tools/list"))
    assert response.status_code == 404
    assert "no toolset 'rude'" in response.json()["error"]["message"]


async def test_the_text_is_the_payload_as_compact_json(modern):
    result = (await modern.post(modern.tool_call("greet", {"name": "Zoë"}))).json()["result"]
    assert result["structuredContent"] == {"result": "Hello, Zoë!"}
    assert result["content"] == [{"type": "text", "text": '{"result":"Hello, Zoë!"}'}]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_tools_error_is_a_result_without_structure(gateway, version):
    async with connect(gateway.mcp_url, version) as client:
        for tool, arguments, code in [
            ("broken", {}, "upstream_error"),
            ("greet", {"name": 7}, "invalid_arguments"),
        ]:
            result = (await client.post(client.tool_call(tool, arguments))).json()["result"]
            assert result["isError"] is True
            assert "structuredContent" not in result
            assert payload_of(result)["error"]["code"] == code


async def test_a_fault_of_the_gateway_is_logged_and_not_shown(gateway, modern, monkeypatch, caplog):
    async def crash(*_):
        raise RuntimeError("private detail")

    with monkeypatch.context() as patch:
        patch.setattr(type(gateway.runtime), "run", crash)
        error = (await modern.ask("tools/call", {"name": "greet"}))["error"]
    assert error["code"] == -32603
    assert "private detail" not in error["message"]
    assert "private detail" in caplog.text
    assert await modern.call("greet") == {"result": "Hello, world!"}


@bounded(in_flight=1)
async def test_requests_in_flight_are_bounded(modern):
    async with modern.stream(modern.message("subscriptions/listen")) as events:
        await events.next()
        error = (await modern.ask("tools/list"))["error"]
    assert error["data"]["error"]["code"] == "overloaded"


async def test_crank_call_does_not_get_past_a_required_task(gateway):
    call = {"name": "crank_call", "arguments": {"name": "rebuild", "arguments": {"checks": 1}}}
    async with connect(f"{gateway.mcp_url}/searched") as modern:
        assert (await modern.ask("tools/call", call))["error"]["code"] == -32021
    async with connect(f"{gateway.mcp_url}/searched", LEGACY) as legacy:
        assert (await legacy.ask("tools/call", call))["error"]["code"] == -32601
        task = (await legacy.ask("tools/call", {**call, "task": {}}))["result"]["task"]
        assert not (await legacy.ask("tasks/result", {"taskId": task["taskId"]}))["result"].get(
            "isError"
        )
