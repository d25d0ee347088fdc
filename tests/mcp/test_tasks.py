"""Jobs as MCP tasks, in both designs."""

import pytest
import trio

from tests.gateway import LEGACY, PATIENCE, PREFIX, connect, messages_of, payload_of


@pytest.fixture
async def tasker(gateway):
    async with connect(gateway.mcp_url, tasks=True) as client:
        yield client


async def start(client, arguments, tool="export", **more):
    return messages_of(await client.post(client.tool_call(tool, arguments, **more)))[-1]


async def settled(client, task_id):
    with trio.fail_after(PATIENCE):
        while True:
            task = (await client.ask("tasks/get", {"taskId": task_id}))["result"]
            if task["status"] != "working":
                return task
            await trio.sleep(0.01)


async def test_a_legacy_task_gives_its_result_apart_from_its_status(legacy):
    task = (await start(legacy, {"checks": 3}, task={}))["result"]["task"]
    assert task["status"] == "working"
    assert task["ttl"] >= 24 * 3600 * 1000
    address = {"taskId": task["taskId"]}
    result = (await legacy.ask("tasks/result", address))["result"]
    assert result["structuredContent"]["result"]["state"] == "done"
    assert result["_meta"] == {f"{PREFIX}related-task": address}
    assert (await legacy.ask("tasks/get", address))["result"]["status"] == "completed"
    assert (await legacy.ask("tasks/cancel", address))["error"]["code"] == -32602


async def test_a_legacy_task_fails_when_its_tool_does(legacy):
    task = (await start(legacy, {"ending": "failed"}, task={}))["result"]["task"]
    assert (await settled(legacy, task["taskId"]))["status"] == "failed"
    result = (await legacy.ask("tasks/result", {"taskId": task["taskId"]}))["result"]
    assert result["isError"] is True


async def test_a_legacy_task_is_cancelled_only_by_tasks_cancel(legacy):
    started = await start(legacy, {"seconds": 60}, task={})
    address = {"taskId": started["result"]["task"]["taskId"]}
    await legacy.notify("notifications/cancelled", {"requestId": started["id"]})
    assert (await legacy.ask("tasks/cancel", address))["result"]["status"] == "cancelled"
    result = (await legacy.ask("tasks/result", address))["result"]
    assert payload_of(result)["error"]["code"] == "job_cancelled"


async def test_a_legacy_call_must_match_its_tools_support(legacy):
    assert (await start(legacy, {}, "rebuild"))["error"]["code"] == -32601
    assert (await start(legacy, {}, "greet", task={}))["error"]["code"] == -32601
    assert "structuredContent" in (await start(legacy, {}))["result"]
    refused = (await start(legacy, {"seconds": "long"}, task={}))["error"]
    assert (refused["code"], refused["data"]["error"]["code"]) == (-32602, "invalid_arguments")


async def test_anonymous_callers_cannot_list_tasks(gateway):
    async with connect(gateway.mcp_url, LEGACY) as client:
        capabilities = (await client.initialize()).json()["result"]["capabilities"]
        assert "list" not in capabilities["tasks"]
        assert (await client.ask("tasks/list"))["error"]["code"] == -32601


async def test_revisions_without_tasks_get_a_blocking_call(gateway):
    async with connect(gateway.mcp_url, "2025-06-18") as client:
        answer = await start(client, {"checks": 2}, "rebuild", task={})
        assert payload_of(answer["result"])["result"]["state"] == "done"
        assert (await client.ask("tasks/get", {"taskId": "a"}))["error"]["code"] == -32601


async def test_a_modern_task_holds_its_result_once_complete(tasker):
    created = (await start(tasker, {"checks": 3}))["result"]
    assert (created["resultType"], created["status"]) == ("task", "working")
    task = await settled(tasker, created["taskId"])
    assert (task["resultType"], task["status"]) == ("complete", "completed")
    assert task["result"]["structuredContent"]["result"]["state"] == "done"
    for method in ("tasks/update", "tasks/cancel"):
        answer = await tasker.ask(method, {"taskId": task["taskId"], "inputResponses": {}})
        assert answer["result"]["resultType"] == "complete"


async def test_a_modern_task_fails_only_when_the_tool_gave_no_answer(tasker):
    refused, lost = [
        await settled(tasker, (await start(tasker, {"ending": ending}, tool))["result"]["taskId"])
        for tool, ending in [("export", "failed"), ("located", "lost")]
    ]
    assert (refused["status"], refused["result"]["isError"]) == ("completed", True)
    assert (lost["status"], lost["error"]["code"]) == ("failed", -32603)
    assert "result" not in lost


async def test_a_modern_task_is_the_same_job_as_the_plain_tools_see(tasker):
    task_id = (await start(tasker, {"seconds": 60}))["result"]["taskId"]
    await tasker.ask("tasks/cancel", {"taskId": task_id})
    assert (await settled(tasker, task_id))["status"] == "cancelled"
    assert (await tasker.call("export_status", {"job_id": task_id}))["status"] == "cancelled"


async def test_a_modern_client_without_the_extension_blocks_or_is_refused(modern):
    assert (await start(modern, {}, task={}))["result"]["resultType"] == "complete"
    error = (await start(modern, {}, "rebuild"))["error"]
    assert error["code"] == -32021
    assert error["data"] == {"requiredCapabilities": {"extensions": {f"{PREFIX}tasks": {}}}}


async def test_bad_arguments_start_no_modern_task(tasker):
    result = (await start(tasker, {"seconds": "long"}))["result"]
    assert (result["resultType"], result["isError"]) == ("complete", True)


async def test_a_task_is_unknown_outside_its_toolset(gateway, tasker, legacy):
    task_id = (await start(tasker, {}))["result"]["taskId"]
    async with connect(f"{gateway.mcp_url}/polite", tasks=True) as outsider:
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert (await outsider.ask(method, {"taskId": task_id}))["error"]["code"] == -32602
    for method in ("tasks/get", "tasks/result", "tasks/cancel"):
        assert (await legacy.ask(method, {"taskId": "unknown"}))["error"]["code"] == -32602
