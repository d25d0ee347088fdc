"""Sessions over a real SSE server."""

import json

import pytest
import trio

from fixtures.waiting import eventually
from tests.runtimes import drain, error_of, operation, rest_runtime, write_workspace

NUMBERS = {"select": "data.n"}


def feed(path="/events", output=NUMBERS, execution=None, **streaming):
    return {
        "feed": operation(path, "session", streaming=streaming, execution=execution, output=output)
    }


async def start(runtime, **arguments):
    return (await runtime.call("feed_start", arguments))["session_id"]


async def poll(runtime, session_id, **options):
    return await runtime.call("feed_poll", {"session_id": session_id, **options})


async def ended(runtime, session_id):
    """Wait for the upstream's end without polling."""

    async def has_ended():
        return not (await runtime.store.sessions.get(session_id)).is_live

    await eventually(has_ended)
    return session_id


async def test_start_poll_stop_and_drain(tmp_path):
    async with rest_runtime(tmp_path, feed()) as (runtime, server):
        started = await runtime.call("feed_start")
        handle = {"session_id": started["session_id"]}
        assert started == {
            **handle,
            "status": "running",
            "cursor": 0,
            "expires_at": started["expires_at"],
        }
        first = await runtime.call("feed_poll", handle)
        assert first["items"] == list(range(1, first["cursor"] + 1)) != []
        for _ in range(2):
            assert await runtime.call("feed_stop", handle) == {**handle, "status": "stopped"}
        await eventually(lambda: server.open_streams == 0)
        rest, last = await drain(runtime, "feed", handle["session_id"])
        assert first["items"] + rest == list(range(1, last["cursor"] + 1))
        assert last["stop_reason"] == "requested"
        history = await runtime.store.sessions.history(handle["session_id"])
        assert [(each.target, each.reason) for each in history] == [
            ("running", "started"),
            ("stopped", "requested"),
        ]


async def test_a_cursor_replays_and_never_moves_the_default_back(tmp_path):
    async with rest_runtime(tmp_path, feed("/events?count=9&interval=0", max_items=3)) as (
        runtime,
        _,
    ):
        session = await ended(runtime, await start(runtime))
        assert (await poll(runtime, session, max_items=50))["items"] == [1, 2, 3]
        assert (await poll(runtime, session))["items"] == [4, 5, 6]
        again = await poll(runtime, session, cursor=1, max_items=2)
        assert (again["items"], again["cursor"], again["has_more"]) == ([2, 3], 3, True)
        last = await poll(runtime, session)
        assert (last["items"], last["has_more"], last["stop_reason"]) == (
            [7, 8, 9],
            False,
            "upstream_closed",
        )
        assert (await error_of(poll(runtime, session, cursor=10))).code == "invalid_arguments"


async def test_concurrent_polls_get_different_items(tmp_path):
    async with rest_runtime(tmp_path, feed(), store=None) as (runtime, _):
        session, seen = await start(runtime), []

        async def take():
            page = await poll(runtime, session, max_items=1)
            seen.extend(page["items"])

        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(take)
        assert sorted(seen) == list(range(1, 11))


@pytest.mark.parametrize("limit", [{"buffer_items": 5}, {"buffer_bytes": 10}])
async def test_a_full_buffer_drops_the_oldest_and_says_how_many(tmp_path, limit):
    async with rest_runtime(tmp_path, feed("/events?count=50&interval=0", **limit)) as (runtime, _):
        page = await poll(runtime, await ended(runtime, await start(runtime)))
        assert (page["dropped"], page["items"], page["cursor"]) == (45, [46, 47, 48, 49, 50], 50)


async def test_block_loses_nothing(tmp_path):
    blocking = feed(
        "/events?count=200&interval=0.001", buffer_items=5, overflow="block", max_items=4
    )
    async with rest_runtime(tmp_path, blocking) as (runtime, server):
        session = await start(runtime)
        await eventually(lambda: server.items_sent == 200)
        assert (await runtime.store.sessions.get(session)).newest < 200
        assert (await drain(runtime, "feed", session))[0] == list(range(1, 201))


async def test_until_stops_the_session_and_keeps_its_item(tmp_path):
    async with rest_runtime(tmp_path, feed()) as (runtime, server):
        session = await start(
            runtime, collect={"where": "@ < `3`", "until": "@ == `5`", "select": "{n: @}"}
        )
        items, last = await drain(runtime, "feed", session)
        assert (items, last["stop_reason"]) == ([{"n": 1}, {"n": 2}, {"n": 5}], "until")
        await eventually(lambda: server.open_streams == 0)


async def test_a_summary_poll_covers_everything_buffered(tmp_path):
    summed = feed("/events?count=300&interval=0", aggregation="summary_plus_samples", samples=3)
    async with rest_runtime(tmp_path, summed) as (runtime, _):
        page = await poll(runtime, await ended(runtime, await start(runtime)))
        assert (page["item_count"], page["cursor"], page["summary"]["count"]) == (300, 300, 300)
        assert (page["items"][0], page["items"][-1], len(page["items"])) == (1, 300, 3)


async def test_an_oversized_item_is_shortened_and_does_not_stick(tmp_path):
    large = feed("/events?count=3&interval=0&size=5000", output={"max_bytes": "1KiB"})
    async with rest_runtime(tmp_path, large) as (runtime, _):
        session = await ended(runtime, await start(runtime))
        for n in (1, 2, 3):
            page = await poll(runtime, session)
            assert len(json.dumps(page, separators=(",", ":"))) <= 1024
            assert (page["items"][0]["data"]["n"], page["cursor"], page["truncated"]) == (
                n,
                n,
                True,
            )
            assert page["omitted"][0]["total"] == 5000


async def test_a_failed_connect_is_the_starts_error(tmp_path):
    async with rest_runtime(tmp_path, feed("/status/403", reconnect={})) as (runtime, _):
        assert (await error_of(start(runtime))).details["status"] == 403
        (record,), _ = await runtime.store.sessions.page()
        history = await runtime.store.sessions.history(record.id)
        assert [each.target for each in history] == ["running", "failed"]


async def test_a_broken_stream_fails_the_session_which_can_be_drained(tmp_path):
    async with rest_runtime(tmp_path, feed("/events?drop_after=3")) as (runtime, _):
        items, last = await drain(runtime, "feed", await start(runtime))
        assert (items, last["status"], last["error"]["retryable"]) == ([1, 2, 3], "failed", True)


async def test_reconnect_resumes_without_a_gap_until_204(tmp_path):
    resuming = feed("/events?drop_after=4&count=10", reconnect={"attempts": 2, "backoff": "1ms"})
    async with rest_runtime(tmp_path, resuming) as (runtime, _):
        items, last = await drain(runtime, "feed", await start(runtime))
        assert items == list(range(1, 11))
        assert (last["stop_reason"], last["interruptions"]) == ("upstream_closed", 3)


async def test_reconnect_gives_up_after_attempts_with_no_new_item(tmp_path):
    hopeless = feed("/events?drop_after=0", reconnect={"attempts": 2, "backoff": "1ms"})
    async with rest_runtime(tmp_path, hopeless) as (runtime, server):
        _, last = await drain(runtime, "feed", await start(runtime))
        assert (last["status"], len(server.requests)) == ("failed", 3)


async def test_a_handle_of_another_caller_or_operation_is_not_found(tmp_path):
    async with rest_runtime(tmp_path, feed() | {"other": feed()["feed"]}) as (runtime, _):
        handle = {"session_id": await start(runtime)}
        for call in (
            runtime.call("feed_stop", handle, caller="key:other"),
            runtime.call("other_stop", handle),
            runtime.call("feed_poll", {"session_id": "ses_" + "0" * 32}),
            runtime.call("feed_poll", {"session_id": "\0 no"}),
        ):
            assert (await error_of(call)).code == "session_not_found"
        assert (await runtime.call("crank_list", caller="key:other"))["sessions"] == []
        (listed,) = (await runtime.call("crank_list"))["sessions"]
        assert (listed["session_id"], listed["status"]) == (handle["session_id"], "running")


async def test_a_session_keeps_its_configuration_across_reloads(tmp_path):
    async with rest_runtime(tmp_path, feed()) as (runtime, server):
        session, revision = await start(runtime), runtime.revision
        write_workspace(tmp_path, server.url + "/moved", {"renamed": feed(output={})["feed"]})
        with trio.fail_after(20):
            await runtime.wait_for_reload(revision)
        assert runtime.tools()[0]["name"] == "renamed_start"
        sent = server.items_sent
        while (await poll(runtime, session))["items"][-1] <= sent:
            pass
        assert (await runtime.call("feed_stop", {"session_id": session}))["status"] == "stopped"
