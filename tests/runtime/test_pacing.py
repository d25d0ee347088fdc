"""Sessions whose reads are put off, as happens when a process has thousands."""

from contextlib import asynccontextmanager

import pytest
import trio
import trustme

import crank
from crank.bounds import Bounds
from crank.runtime.sources.pacing import Pacer
from fixtures.rest import serve_rest
from fixtures.ticker import Ticker
from fixtures.tls import server_context
from fixtures.waiting import eventually
from tests.runtimes import drain, operation, write_workspace

# So few reads that each is put off, and for longer than any test waits.
CROWDED = Bounds(background_reads=0.001, read_pause=300)


@asynccontextmanager
async def paused_session(folder, *, secure=False, store="memory", **streaming):
    """Yield a runtime, a session that has read its first event, and the upstream."""
    context = server_context(trustme.CA()) if secure else None
    async with serve_rest(ssl_context=context) as server:
        server.routes["ticks"] = ticker = Ticker()
        feed = operation("/ticks", "session", streaming=streaming, output={"select": "data.n"})
        write_workspace(folder, server.url, {"feed": feed}, {"tls": {"verify": False}})
        async with crank.open_runtime(folder, store, bounds=CROWDED) as runtime:
            handle = {"session_id": (await runtime.call("feed_start"))["session_id"]}
            ticker.count(1)
            assert (await runtime.call("feed_poll", handle))["items"] == [1]
            yield runtime, handle, ticker


async def publish_singly(ticker, count):
    for _ in range(count):
        ticker.count(1)
        await trio.sleep(0.03)


async def until_stored(runtime, handle, condition):
    async def holds():
        return condition(await runtime.store.sessions.get(handle["session_id"]))

    await eventually(holds)


@pytest.mark.parametrize("secure", [False, True])
async def test_a_poll_gets_all_that_has_arrived_though_it_was_not_read(tmp_path, secure):
    async with paused_session(tmp_path, secure=secure) as (runtime, handle, ticker):
        await publish_singly(ticker, 12)
        # One read may have been waiting already.
        assert (await runtime.store.sessions.get(handle["session_id"])).newest <= 2
        page = await runtime.call("feed_poll", handle | {"wait_ms": 0})
        assert (page["items"], page["has_more"]) == (list(range(2, 14)), False)


async def test_a_waiting_poll_is_answered_by_the_next_event(tmp_path):
    async with paused_session(tmp_path) as (runtime, handle, ticker):
        await publish_singly(ticker, 2)
        assert (await runtime.call("feed_poll", handle))["items"] == [2, 3]

        async def publish_after_heartbeats():
            for _ in range(3):
                await trio.sleep(0.03)
                ticker.publish()
            await publish_singly(ticker, 1)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(publish_after_heartbeats)
            page = await runtime.call("feed_poll", handle | {"wait_ms": 30_000})
        assert page["items"] == [4]


async def test_a_stop_keeps_what_had_arrived(tmp_path):
    async with paused_session(tmp_path) as (runtime, handle, ticker):
        await publish_singly(ticker, 4)
        await runtime.call("feed_stop", handle)
        assert (await runtime.call("feed_poll", handle))["items"] == [2, 3, 4, 5]


async def test_a_shutdown_keeps_what_had_arrived(tmp_path):
    async with paused_session(tmp_path, store=None) as (_, handle, ticker):
        await publish_singly(ticker, 4)
    async with crank.open_runtime(tmp_path) as successor:
        assert (await successor.call("feed_poll", handle))["items"] == [2, 3, 4, 5]


async def test_polls_find_a_clean_end_after_all_that_came_before_it(tmp_path):
    async with paused_session(tmp_path) as (runtime, handle, ticker):
        await publish_singly(ticker, 3)
        ticker.end(cleanly=True)
        items, last = await drain(runtime, "feed", handle["session_id"])
        assert (items, last["stop_reason"]) == ([2, 3, 4], "upstream_closed")


@pytest.mark.parametrize("secure", [False, True])
async def test_a_burst_is_read_without_a_request(tmp_path, secure):
    async with paused_session(tmp_path, secure=secure) as (runtime, handle, ticker):
        await publish_singly(ticker, 2)
        ticker.count(300, text="x" * 1000)
        await until_stored(runtime, handle, lambda it: it.newest > 280)  # the rest is a trickle
        await runtime.call("feed_stop", handle)
        items, _ = await drain(runtime, "feed", handle["session_id"])
        assert items == list(range(2, 304))


async def test_a_broken_connection_is_noticed_without_a_request(tmp_path):
    async with paused_session(tmp_path) as (runtime, handle, ticker):
        await publish_singly(ticker, 3)
        ticker.end(cleanly=False)
        await until_stored(runtime, handle, lambda it: (it.status, it.newest) == ("failed", 4))


async def test_a_waiting_poll_that_takes_a_session_over_gets_the_next_event(tmp_path):
    answers = []

    async def poll_elsewhere(task_status):
        async with crank.open_runtime(tmp_path, bounds=CROWDED) as other:
            task_status.started()
            answers.append(await other.call("feed_poll", handle | {"wait_ms": 30_000}))

    async with (
        paused_session(tmp_path, store=None, reconnect=True) as (runtime, handle, ticker),
        trio.open_nursery() as nursery,
    ):
        await nursery.start(poll_elsewhere)
        await trio.sleep(0.1)
        await runtime.drain()
        await eventually(lambda: ticker.connections > 1)
        for _ in range(3):
            ticker.publish()
            await trio.sleep(0.05)
        ticker.count(1)
        await eventually(lambda: answers, seconds=20)
    assert answers[0]["items"] == [2]


async def test_no_read_is_put_off_past_the_end_of_a_sessions_life(tmp_path):
    async with paused_session(tmp_path, max_lifetime=299) as (runtime, handle, ticker):
        await publish_singly(ticker, 4)
        await until_stored(runtime, handle, lambda it: it.newest == 5)


async def test_reads_are_spaced_to_the_rate_and_never_past_the_longest_pause(mock_clock):
    pacer, now = Pacer(Bounds(background_reads=100, read_pause=3)), trio.current_time()
    pauses = [pacer.next_turn(now) - now for _ in range(1000)]
    assert max(pauses[:100]) <= 1e-6
    assert pauses[299] == pytest.approx(2, abs=0.03)
    assert max(pauses) == pytest.approx(3, abs=0.03)
    assert pacer.next_turn(now + 4) <= now + 4
