"""Every piece of work can end, and recovering from a restart or a stall harms none."""

import time

import pytest
import trio

import crank
from crank.actors import clock
from crank.bounds import Bounds
from crank.store.opening import open_store
from crank.testing import Emit, Pause, ScriptedSource
from fixtures.rest import serve_rest
from fixtures.waiting import eventually
from tests.embedding.hosting import hosting, slow_to_connect
from tests.runtimes import error_of, operation, rest_runtime, write_workspace

RECONNECTS = {"reconnect": crank.ReconnectConfig()}


async def start(runtime, name="it", **options):
    payload = await runtime.call(f"{name}_start", **options)
    return {key: value for key, value in payload.items() if key.endswith("_id")}


async def test_sessions_that_wait_their_turn_to_connect_again_do_not_fail(autojump_clock):
    source = ScriptedSource([Pause()])
    protocol = slow_to_connect(source, 25)
    streaming = crank.StreamingConfig(idle_timeout=3000, **RECONNECTS)
    execution = crank.ExecutionConfig(mode=crank.ExecutionMode.SESSION, streaming=streaming)
    workspace = crank.Workspace(
        upstreams={"own": crank.Upstream(protocol=protocol.name, max_concurrency=1)},
        operations={"it": crank.Operation(upstream="own", execution=execution)},
    )
    options = {"protocols": [protocol], "bounds": Bounds(calls_waiting=2, lease=1000)}
    async with open_store("memory", 2**26) as store:
        async with crank.open_runtime(workspace, store, **options) as runtime:
            for _ in range(15):
                await start(runtime)
        async with crank.open_runtime(workspace, store, **options):
            await trio.sleep(15 * 25 + 1)
            assert (source.open_streams, await store.sessions.counts()) == (15, {"running": 15})


async def test_downtime_is_not_idle_time(autojump_clock):
    protocol = ScriptedSource([Emit([1]), Pause()]).protocol
    async with open_store("memory", 2**26) as store:
        async with hosting(protocol, "session", store=store, idle_timeout=5, **RECONNECTS) as first:
            polled, forgotten = await start(first), await start(first)
        await trio.sleep(60)
        async with hosting(protocol, "session", store=store, idle_timeout=5, **RECONNECTS) as later:
            await trio.sleep(4)
            assert (await later.call("it_poll", polled))["items"] == [1]
            await trio.sleep(2)
            assert (await error_of(later.call("it_poll", forgotten))).code == "session_expired"


@pytest.mark.parametrize(("path", "gaps"), [("/quiet", 1), ("/events?count=3&hold=1", None)])
async def test_a_restart_that_has_no_token_to_resume_from_is_a_gap(tmp_path, path, gaps):
    operations = {"it": operation(path, "session", streaming={"reconnect": True})}
    async with serve_rest() as upstream:
        write_workspace(tmp_path, upstream.url, operations)
        rare = Bounds(background_writes=0.01)
        async with crank.open_runtime(tmp_path, bounds=rare) as runtime:
            handle = await start(runtime)

            async def token():
                return gaps or (await runtime.store.sessions.recovery(handle["session_id"])).token

            await eventually(token, 20)  # the first is stored at once, though nobody has polled
        async with crank.open_runtime(tmp_path) as runtime:
            page = await runtime.call("it_poll", {**handle, "wait_ms": 0})
    assert (page["interruptions"], page.get("gaps")) == (1, gaps)


@pytest.mark.parametrize("mode", ["window", "session", "async_job"])
@pytest.mark.parametrize(("token", "gaps"), [(None, 1), (lambda item: item, None)])
async def test_so_is_a_reconnect_without_one(mode, token, gaps, autojump_clock):
    async def breaks_once(resume=None):
        opened.append(resume)
        yield len(opened)
        if len(opened) == 1:
            raise crank.UpstreamUnreachable("It broke.")

    opened, protocol = [], crank.protocol_from("own", breaks_once, resume=token)
    execution = {"transport": "server_stream"}
    async with hosting(protocol, mode, execution=execution, **RECONNECTS) as runtime:
        if mode == "window":
            payload = await runtime.call("it")
        elif mode == "session":
            handle = await start(runtime)
            await trio.sleep(1.2)
            payload = await runtime.call("it_poll", handle)
        else:
            payload = (await (await runtime.start_job("it")))["result"]
    assert (payload["interruptions"], payload.get("gaps")) == (1, gaps)


@pytest.mark.parametrize("step", [1000, -1000])
async def test_stored_times_follow_the_wall_clock_and_waits_keep_their_length(
    step, monkeypatch, autojump_clock
):
    async def set_clock():
        await trio.sleep(1)
        stepped = type(
            "time", (), {"time": lambda: time.time() + step, "monotonic": time.monotonic}
        )
        monkeypatch.setattr(clock, "time", stepped)

    async with hosting(ScriptedSource([Pause()]).protocol, "session", idle_timeout=60) as runtime:
        polled, unpolled, before = await start(runtime), await start(runtime), runtime.now()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(set_clock)
            page = await runtime.call("it_poll", {**polled, "wait_ms": 10_000})
        assert (page["status"], trio.current_time()) == ("running", pytest.approx(10, abs=0.1))
        assert runtime.now() - before == pytest.approx(step + 10, abs=0.1)
        assert (await runtime.call("it_poll", {**unpolled, "wait_ms": 0}))["status"] == "running"
        later = await runtime.store.sessions.get((await start(runtime))["session_id"])
        assert later.created_at == pytest.approx(runtime.now(), abs=0.1)
        await trio.sleep(61)
        assert (await error_of(runtime.call("it_poll", unpolled))).code == "session_expired"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("renamed", [False, True])
async def test_work_and_results_outlive_their_operation(tmp_path, renamed, restarts):
    operations = {
        "feed": operation("/events?count=2&hold=1", "session", streaming={"reconnect": True}),
        "export": operation("/exports?checks=9999", "async_job", method="POST"),
        "quick": operation("/orders/7", "async_job"),
        "big": operation("/big"),
    }
    remaining = {f"new_{name}": each for name, each in operations.items()} if renamed else {}

    async def check(runtime):
        prefix = "new_" * renamed
        listed = await runtime.call("crank_list")
        assert {it["tool"] for it in listed["sessions"] + listed["jobs"]} == {*operations} - {"big"}
        assert (await runtime.call("crank_list", caller="b")) == {"sessions": [], "jobs": []}
        for tool in {"feed_poll", f"{prefix}feed_poll"}:
            assert (await runtime.call(tool, {**feed, "cursor": 0}))["items"]
            await error_of(runtime.call(tool, feed, caller="b"))
        assert (await runtime.call(f"{prefix}feed_stop", feed))["status"] == "stopped"
        assert (await runtime.call(f"{prefix}export_cancel", export))["status"] == "cancelled"
        assert (await runtime.call(f"{prefix}quick_result", quick))["result"]["id"] == "7"
        assert (await runtime.call("crank_read", {**cut, "select": "length(@)"}))["result"] == 5000

    async with rest_runtime(tmp_path, operations, store=None) as (runtime, upstream):
        feed, export, quick = [await start(runtime, name) for name in list(operations)[:3]]
        await runtime.call("quick_result", {**quick, "wait_ms": 20_000})
        await eventually(lambda: upstream.requests_to("/jobs/1"))
        cut = {"result_id": (await runtime.call("big"))["result_id"]}
        write_workspace(tmp_path, upstream.url, remaining)
        await runtime.reload()
        if restarts:
            await runtime.drain()
            async with crank.open_runtime(tmp_path) as successor:
                await check(successor)
        else:
            await check(runtime)
