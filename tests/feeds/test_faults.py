"""What a feed's readers are told when something is missing, and what a crowd of them costs."""

import pytest
import trio

import crank
from crank.bounds import Bounds
from crank.protocols.common.jsontext import encode
from fixtures.waiting import eventually
from tests.feeds.rig import (
    QUICK,
    break_stream,
    call_as,
    feed_runtime,
    feed_where,
    moment,
    numbers,
    past,
    poll,
    publish,
    shared,
    start,
    ticking,
)
from tests.gateway import GatewayProcess, RawClient, http_client
from tests.runtimes import error_of

HOUR = {"history": "1h"}
SMALL = {"max_bytes": "8KiB"}


@pytest.mark.parametrize("is_mended", [False, True])
async def test_an_outage_is_told_to_the_sessions_that_were_stopped_in_it(tmp_path, is_mended):
    operations = {"ticks": shared("session", feed=HOUR, streaming=QUICK)}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        await feed_where(runtime, state="connected")
        since = await moment(runtime)
        before, during = [await start(runtime, since=since) for _ in range(2)]
        assert (await poll(runtime, during))["history_complete"]
        await runtime.call("ticks_stop", before)
        await break_stream(runtime, ticker)
        await runtime.call("ticks_stop", during)
        ticker.is_down = not is_mended
        await feed_where(runtime, state="connected" if is_mended else "reconnecting")
        for session, count in ((before, 0), (during, 1)) * 2:
            page = await poll(runtime, session)
            assert (page["interruptions"], page.get("gaps", 0)) == (count, count)
            assert page["history_complete"] == (not count)


async def test_a_stopped_sessions_evicted_items_are_dropped(tmp_path):
    async with feed_runtime(tmp_path, {"ticks": shared("session", feed=SMALL)}) as rig:
        runtime, _, ticker = rig
        unread, drained, _other = [await start(runtime) for _ in range(3)]
        await publish(runtime, ticker, 3)
        for session in (unread, drained):
            await runtime.call("ticks_stop", session)
        assert numbers(await poll(runtime, drained)) == [1, 2, 3]
        await publish(runtime, ticker, 200, text="x" * 100)
        page = await poll(runtime, unread)
        assert (page["items"], page["cursor"], page["has_more"]) == ([], page["dropped"], False)
        assert page["dropped"] >= 3
        assert (await poll(runtime, drained))["dropped"] == 0


async def test_a_history_that_a_session_has_no_room_for_is_not_complete(tmp_path):
    operations = {"ticks": shared("session", feed=HOUR, streaming={"buffer_items": 2})}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        await feed_where(runtime, state="connected")
        since = await moment(runtime)
        await publish(runtime, ticker, 2)
        early = await start(runtime, since=since)
        assert numbers(await poll(runtime, early)) == [1, 2]
        await publish(runtime, ticker, 2)
        for session, dropped in ((early, 0), (await start(runtime, since=since), 2)):
            page = await poll(runtime, session)
            assert (numbers(page), page["dropped"]) == ([3, 4], dropped)
            assert page["history_complete"] == (not dropped)


async def test_a_relayed_poll_tells_of_a_page_that_was_all_dropped(tmp_path):
    operations = {"ticks": shared("session", feed=SMALL)}
    async with (
        ticking(tmp_path, operations) as upstream,
        crank.open_runtime(tmp_path) as owner,
        crank.open_runtime(tmp_path) as other,
    ):
        session = await start(owner, where="n == `1`")
        await publish(owner, upstream.ticker, 200, text="x" * 100)
        page = await poll(other, session, wait_ms=3000)
        assert page["dropped"] == page["cursor"] > 0


async def test_what_is_evicted_during_a_read_is_dropped(tmp_path, monkeypatch):
    operations = {"recent": shared("window", feed=HOUR | SMALL)}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        await feed_where(runtime, state="connected")
        since, read = await moment(runtime), runtime.store.feeds.read
        await publish(runtime, ticker, 40, text="x" * 100)

        async def read_late(*arguments):
            await publish(runtime, ticker, 200, text="x" * 100)
            return await read(*arguments)

        monkeypatch.setattr(runtime.store.feeds, "read", read_late)
        answer = await past(runtime, since=since)
        assert (answer["items"], answer["dropped"], answer["history_complete"]) == ([], 40, False)


async def test_no_next_leads_past_the_items_that_came_with_a_failure(tmp_path):
    operations = {"recent": shared("window", feed=HOUR, streaming={"failed": "data.n == `2`"})}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        await publish(runtime, ticker, 4)
        answer = await past(runtime)
        assert (numbers(answer), answer["stop_reason"]) == ([1, 2], "upstream_error")
        assert "next" not in answer


async def test_a_poll_does_not_take_a_dead_holders_word_for_being_connected(tmp_path):
    async with ticking(tmp_path, {"ticks": shared("session")}), http_client() as http:
        gateway = GatewayProcess(tmp_path)
        try:
            await trio.to_thread.run_sync(gateway.start)
            await start(RawClient(http, gateway.mcp_url))
            async with crank.open_runtime(tmp_path) as runtime:
                session = await start(runtime)
        finally:
            gateway.kill()
        async with crank.open_runtime(tmp_path, long_lived=False) as runtime:
            page = await poll(runtime, session)
        assert page.get("reconnecting") or page["interruptions"]


async def test_a_failed_sessions_pages_have_room_for_its_error(tmp_path):
    operations = {"ticks": shared("session", output={"max_bytes": "1KiB"})}
    async with ticking(tmp_path, operations, upstream={"forward_headers": ["x-tenant"]}) as api:
        async with crank.open_runtime(tmp_path) as runtime:
            started = await call_as(runtime, "ticks_start", {}, "a")
            session = {"session_id": started["session_id"]}
            await publish(runtime, api.ticker, 200)
        async with crank.open_runtime(tmp_path) as runtime:
            page = await call_as(runtime, "ticks_poll", session, "b")
    assert (page["error"]["code"], page["truncated"]) == ("interrupted", False)
    assert (numbers(page), len(encode(page)) <= 1024) == ([*range(1, page["cursor"] + 1)], True)


async def test_a_crowd_of_windows_is_not_refused_for_the_feeds_mailbox(tmp_path):
    async with (
        ticking(tmp_path, {"recent": shared("window", feed=HOUR)}) as upstream,
        crank.open_runtime(tmp_path, "memory", bounds=Bounds(mailbox=4)) as runtime,
    ):
        await publish(runtime, upstream.ticker, 1)

        async def ask():
            answer = await past(runtime, window_ms=10)
            assert (numbers(answer), answer["window_complete"]) == ([1], True)

        async with trio.open_nursery() as nursery:
            for _ in range(30):
                nursery.start_soon(ask)


async def test_the_polls_that_wait_on_a_session_are_bounded(tmp_path):
    async with (
        ticking(tmp_path, {"ticks": shared("session")}),
        crank.open_runtime(tmp_path, "memory", bounds=Bounds(mailbox=2)) as runtime,
    ):
        session, refusals = await start(runtime), []

        async def wait():
            refusals.append((await error_of(poll(runtime, session, wait_ms=50_000))).code)

        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(wait)
                await trio.sleep(0.02)
            await eventually(lambda: refusals)
            nursery.cancel_scope.cancel()
        assert refusals == ["overloaded"]
