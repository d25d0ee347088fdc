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
from tests.runtimes import operation, write_workspace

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


async def stored_count(runtime, handle):
    return (await runtime.store.sessions.get(handle["session_id"])).newest


@pytest.mark.parametrize("secure", [False, True])
async def test_a_poll_gets_all_that_has_arrived_though_it_was_not_read(tmp_path, secure):
    async with paused_session(tmp_path, secure=secure) as (runtime, handle, ticker):
        await publish_singly(ticker, 12)
        assert await stored_count(runtime, handle) <= 2  # one read may have been waiting already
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


async def test_a_poll_finds_the_end_of_the_stream(tmp_path):
    async with paused_session(tmp_path) as (runtime, handle, ticker):
        await publish_singly(ticker, 3)
        ticker.end(cleanly=True)
        await trio.sleep(0.03)
        page = await runtime.call("feed_poll", handle | {"wait_ms": 0})
        assert (page["items"], page.get("stop_reason")) == ([2, 3, 4], "upstream_closed")


async def test_no_read_is_put_off_past_the_end_of_a_sessions_life(tmp_path):
    async with paused_session(tmp_path, max_lifetime=299) as (runtime, handle, ticker):
        await publish_singly(ticker, 4)

        async def has_read_all():
            return await stored_count(runtime, handle) == 5

        await eventually(has_read_all)


async def test_reads_are_spaced_to_the_rate_and_never_past_the_longest_pause(mock_clock):
    pacer, now = Pacer(Bounds(background_reads=100, read_pause=3)), trio.current_time()
    pauses = [pacer.next_turn(now) - now for _ in range(1000)]
    assert max(pauses[:100]) <= 1e-6
    assert pauses[299] == pytest.approx(2, abs=0.03)
    assert max(pauses) == pytest.approx(3, abs=0.03)
    assert pacer.next_turn(now + 4) <= now + 4
