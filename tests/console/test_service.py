"""The service at `/ws`, through a real gateway."""

import itertools
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected
from wsproto import ConnectionType, WSConnection, events

from crank.access import tokens
from crank.access.keys import Keys
from crank.actors.supervisor import Supervisor
from crank.bounds import Bounds
from crank.console import outbox, service
from crank.console.events import SubmitTaskRequest, TaskCompletion
from crank.protocols.common.concurrency import open_background
from crank.server.gateway import open_gateway
from fixtures.chat import calls, hangs, says
from fixtures.issuer import serve_issuer
from fixtures.waiting import eventually
from tests.console.support import connect, open_scene
from tests.gateway import PATIENCE

KEYS = {"mode": "keys"}
ORDER_7 = {"tool": "get_order", "arguments": {"id": "7"}}


@asynccontextmanager
async def serving(folder, *script, **settings):
    async with open_scene(folder, *script, **settings) as scene, open_gateway(scene.runtime) as url:
        yield scene, url


async def close_code(client):
    with pytest.raises(ConnectionClosed) as closed:
        await client.receive()
    return closed.value.reason.code


async def refusal(url, query="", **headers):
    with pytest.raises(ConnectionRejected) as rejected:
        async with connect(url, query, **headers):
            pass
    return rejected.value


async def seat_is_free(url, **headers):
    async with connect(url, **headers) as client:
        return client.greeting["type"] == "attached"


@asynccontextmanager
async def bare_client(url):
    """Attach, and yield a function that sends text. Nothing is read after that."""
    protocol = WSConnection(ConnectionType.CLIENT)
    async with await trio.open_tcp_stream("127.0.0.1", int(url.rpartition(":")[2])) as stream:
        await stream.send_all(protocol.send(events.Request("127.0.0.1", "/ws")))
        while not any(isinstance(event, events.Message) for event in protocol.events()):
            protocol.receive_data(await stream.receive_some())
        yield lambda *texts: stream.send_all(
            b"".join(protocol.send(events.TextMessage(text)) for text in texts)
        )


async def test_the_actor_passes_through_each_state_and_ignores_strangers(tmp_path):
    async with open_scene(tmp_path) as scene, open_background() as nursery:
        actor = service.ConsoleService(scene.runtime)
        Supervisor(nursery).start(actor)
        seated, stranger = outbox.Outbox(), outbox.Outbox()
        slow = SubmitTaskRequest(tool="slow")
        for question, state in [
            (service.Submit(seated, slow), "Idle"),
            (service.Attach(seated), "ClientAttached"),
            (service.Attach(stranger), "ClientAttached"),
            (service.Submit(stranger, slow), "ClientAttached"),
            (service.Submit(seated, slow), "TaskRunning"),
            (service.Detach(stranger), "TaskRunning"),
            (service.Detach(seated), "Idle"),
        ]:
            await actor.mailbox.ask(question)
            assert actor.state == state


async def test_logs_come_in_order_then_one_completion_and_a_clean_close(tmp_path, caplog):
    async with serving(tmp_path, calls(("watch", {})), says("Three.")) as (_, url):
        async with connect(url) as client:
            assert client.greeting["type"] == "attached"
            assert client.greeting["tools"][0]["name"] == "get_order"
            assert "Fetch one order." in client.greeting["tools"][0]["description"]
            await client.send("submit_task", instruction="Count.")
            *logs, completion = await client.until("task_complete")
            await client.send("cancel_task")
            assert (await client.receive())["code"] == "no_task"  # so nothing came in between
        assert client.socket.closed.code == 1000
        assert await seat_is_free(url)
    starts = ["Starting", "Step", "Calling", "Connected;", "watch", "Step"]
    assert [each["message"].split()[0] for each in logs] == starts
    assert all(each.keys() == {"type", "level", "message"} for each in logs)
    assert completion == {"type": "task_complete", "success": True, "summary": "Three."}
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []


async def test_direct_calls_follow_each_other_at_once_and_need_no_model(tmp_path):
    async with serving(tmp_path, llm=None) as (_, url), connect(url) as client:
        for _ in range(5):
            assert (await client.complete(**ORDER_7))["payload"]["result"]["total"] == 42
        for task in [
            {"tool": "get_order"},
            {"tool": ""},
            {"instruction": ""},
            {"instruction": "x"},
        ]:
            completion = await client.complete(**task)
            assert completion["success"] is False
            assert completion["error"]["code"] == "invalid_arguments"


async def test_a_second_client_and_a_second_task_get_busy(tmp_path):
    async with serving(tmp_path) as (scene, url), connect(url) as first:
        async with connect(url) as second:
            assert second.greeting["type"] == "busy"
            assert await close_code(second) == 1013
        await first.send("submit_task", tool="slow")
        await first.until("log_entry")
        assert not await seat_is_free(url)
        await first.send("submit_task", **ORDER_7)
        assert (await first.receive())["type"] == "busy"
        await first.send("cancel_task")
        assert (await first.receive())["error"]["code"] == "interrupted"
        assert scene.rest.requests_to("/orders/7") == []  # it was not queued
        assert (await first.complete(**ORDER_7))["success"]


async def test_a_bad_frame_gets_an_error_and_the_connection_lives(tmp_path):
    frames = [
        b"{}",
        b"",
        "",
        "not JSON",
        "[]",
        "[" * 10_000,
        '{"type": ["submit_task"]}',
        '{"type": "attached"}',
        '{"type": "submit_task"}',
        '{"type": "submit_task", "instruction": 7}',
        '{"type": "submit_task", "instruction": "\\ud800"}',
        '{"type": "submit_task", "instruction": "x", "tool": "watch"}',
        '{"type": "submit_task", "tool": "watch", "arguments": []}',
        '{"type": "submit_task", "tool": "watch", "args": {}}',
        '{"type": "submit_task", "tool": "watch", "caller": "key:other"}',
    ]
    async with serving(tmp_path) as (scene, url), connect(url) as client:
        for frame in frames:
            await client.socket.send_message(frame)
            answer = await client.receive()
            assert (answer["type"], answer["code"]) == ("error", "bad_frame"), frame
        assert scene.rest.requests == []
        assert (await client.complete(**ORDER_7))["success"]


async def test_an_oversized_frame_closes_the_connection_and_frees_the_seat(tmp_path):
    async with serving(tmp_path) as (_, url):
        async with connect(url) as client:
            await client.socket.send_message("x" * (4 * 2**20 + 1))
            assert await close_code(client) == 1009
        await eventually(lambda: seat_is_free(url))


async def test_a_disconnect_ends_the_loop_and_its_sessions_but_not_its_jobs(tmp_path):
    script = calls(("feed_start", {}), ("endless_start", {})), hangs
    async with serving(tmp_path, *script) as (scene, url):
        async with bare_client(url) as send:
            await send('{"type": "submit_task", "instruction": "Go."}')
            await eventually(lambda: len(scene.chat.bodies) == 2)
        await eventually(lambda: seat_is_free(url))
        await scene.wait_for("sessions", ["stopped"])
        await eventually(lambda: scene.chat.open_connections == 0)
        assert await scene.statuses("jobs") == ["running"]


async def test_a_client_that_answers_no_ping_loses_the_seat(tmp_path):
    async with serving(tmp_path, bounds=Bounds(console_silence=0.2)) as (_, url), bare_client(url):
        await eventually(lambda: seat_is_free(url))


async def test_a_quiet_client_that_answers_pings_keeps_the_seat(tmp_path):
    bounds = Bounds(console_ping=0.05, console_silence=2)
    async with serving(tmp_path, bounds=bounds) as (_, url), connect(url) as client:
        await trio.sleep(2.5)
        assert (await client.complete(**ORDER_7))["success"]


async def test_a_client_that_stops_reading_is_not_served_without_end(tmp_path):
    bounds = Bounds(console_silence=1)
    async with serving(tmp_path, bounds=bounds) as (scene, url), bare_client(url) as send:
        for count in itertools.count(1):  # each answer is some 500 KB
            assert count < 100
            await send('{"type": "submit_task", "tool": "big"}')
            with trio.move_on_after(1) as waiting:
                await eventually(lambda count=count: len(scene.rest.requests) >= count)
                await trio.sleep(0.05)
            if waiting.cancelled_caught:
                break
        await eventually(lambda: seat_is_free(url))


async def test_a_refused_client_that_goes_on_sending_is_closed(tmp_path):
    async with serving(tmp_path) as (_, url), connect(url) as first:
        async with bare_client(url) as send:
            with pytest.raises(trio.BrokenResourceError), trio.fail_after(PATIENCE):  # noqa: PT012
                while True:
                    await send(*["x"] * 50)
                    await trio.sleep(0.01)
        assert (await first.complete(**ORDER_7))["success"]


async def test_log_entries_past_the_backlog_are_dropped_and_counted():
    frames = outbox.Outbox()
    for _ in range(10):
        frames.log("info", "x" * (outbox.LOG_BACKLOG // 4))
    frames.complete(TaskCompletion(summary="Done."))
    frames.close()
    *kept, notice, completion, end = [await frames.take() for _ in range(7)]
    assert all("xxx" in each for each in kept)
    assert "not read in time: 6." in notice
    assert "Done." in completion
    assert end is None


async def test_shutting_down_completes_the_task_and_says_why(tmp_path):
    async with open_scene(tmp_path, calls(("feed_start", {})), hangs) as scene:

        async def serve(task_status):
            async with open_gateway(scene.runtime) as url:
                task_status.started(url)
                await eventually(lambda: len(scene.chat.bodies) == 2)

        async with trio.open_nursery() as nursery, connect(await nursery.start(serve)) as client:
            await client.send("submit_task", instruction="Go.")
            *_, completion, last = await client.until("error")
            assert await close_code(client) == 1001
        await scene.wait_for("sessions", ["stopped"])
    assert completion["error"]["code"] == "interrupted"
    assert "shutting down" in last["message"]


async def test_after_a_crash_of_the_actor_its_client_is_told_and_the_seat_is_free(
    tmp_path, monkeypatch
):
    async with serving(tmp_path) as (_, url):
        async with connect(url) as client:
            monkeypatch.setattr(service.ConsoleService, "_submit", None)
            await client.send("submit_task", **ORDER_7)
            assert (await client.receive())["code"] == "unavailable"
            assert await close_code(client) == 1013
        monkeypatch.undo()
        async with connect(url) as client:
            assert (await client.complete(**ORDER_7))["success"]


async def test_a_toolset_limits_the_tools_and_a_foreign_origin_is_refused(tmp_path):
    async with serving(tmp_path) as (_, url):
        assert (await refusal(url, origin="https://example.com")).status_code == 403
        assert (await refusal(url, "?toolset=nope")).status_code == 404
        async with connect(url, "?toolset=support", origin=url) as client:
            assert [each["name"] for each in client.greeting["tools"]] == ["order", "crank_read"]
            assert not (await client.complete(**ORDER_7))["success"]
            assert (await client.complete(tool="order", arguments={"id": "7"}))["success"]


async def test_a_key_is_needed_and_holds_only_for_its_toolsets(tmp_path):
    async with serving(tmp_path, access=KEYS) as (scene, url):
        _, secret = await Keys(scene.runtime.store).create("ann", ["searched"], actor="test")
        bearer = {"authorization": f"Bearer {secret}"}
        anonymous = await refusal(url, "?toolset=nope")
        assert anonymous.status_code == 401
        assert b"www-authenticate" in dict(anonymous.headers)
        assert (await refusal(url, authorization="Bearer crank_wrong")).status_code == 401
        assert (await refusal(url, **bearer)).status_code == 403
        assert (await refusal(url, "?toolset=support", **bearer)).status_code == 403
        async with connect(url, "?toolset=searched", **bearer) as client:
            assert client.greeting["caller"] == "key:ann"
            assert (await refusal(url)).status_code == 401  # a stranger is not told `busy`
            assert not (await client.complete(**ORDER_7))["success"]
            assert (await client.complete(tool="feed_start"))["success"]
        assert await scene.statuses("sessions", "key:ann") == ["running"]


async def test_a_revoked_key_loses_its_task_and_its_seat(tmp_path):
    async with serving(tmp_path, access=KEYS) as (scene, url):
        keys = Keys(scene.runtime.store)
        (_, ann), (_, bob) = [await keys.create(name, actor="test") for name in ("ann", "bob")]
        async with connect(url, authorization=f"Bearer {ann}") as client:
            await client.send("submit_task", tool="slow")
            await client.until("log_entry")
            await keys.revoke("ann", actor="test")
            completion, last = await client.until("error")
            assert await close_code(client) == 1008
        assert completion["error"]["code"] == "interrupted"
        assert last["code"] == "access_withdrawn"
        with trio.fail_after(PATIENCE):
            assert await seat_is_free(url, authorization=f"Bearer {bob}")


@pytest.mark.parametrize("submits", [True, False], ids=["submitting", "idle"])
async def test_a_token_that_expires_loses_the_seat(tmp_path, monkeypatch, submits):
    bounds = Bounds(console_recheck=3600 if submits else 0.05)
    async with serve_issuer() as issuer:
        access = {"mode": "oauth", "oauth": {"issuer": issuer.url, "audience": "crank"}}
        async with (
            serving(tmp_path, access=access, bounds=bounds) as (scene, url),
            connect(url, authorization=f"Bearer {issuer.token()}") as client,
        ):
            assert client.greeting["caller"] == f"oauth:{issuer.url}:ann"
            monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: time.time() + 7200))
            if submits:
                await client.send("submit_task", **ORDER_7)
            assert (await client.receive())["code"] == "access_withdrawn"
            assert await close_code(client) == 1008
    assert scene.rest.requests == []


async def test_tasks_count_against_the_limit_on_rate(tmp_path):
    limits = {"requests_per_minute": 2}
    async with serving(tmp_path, limits=limits) as (_, url), connect(url) as client:
        assert (await client.complete(**ORDER_7))["success"]
        await client.send("submit_task", **ORDER_7)
        assert (await client.receive())["code"] == "rate_limited"
