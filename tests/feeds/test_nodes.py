"""One process holds a feed's connection, and another takes it over."""

import trio

import crank
from fixtures.waiting import eventually
from tests.feeds.rig import call_as, feed_where, numbers, past, publish, shared, start, ticking
from tests.gateway import GatewayProcess, RawClient, http_client

OPERATIONS = {
    "ticks": shared("session", "/ticks?ids=1"),
    "recent": shared("window", "/ticks?ids=1", feed={"history": "1h"}),
}


async def read(caller, session, count):
    found = []
    with trio.fail_after(60):
        while len(found) < count:
            page = await caller.call("ticks_poll", session)
            assert not page["dropped"]
            found += numbers(page)
    return found, page


async def test_a_killed_holder_loses_and_repeats_nothing(tmp_path, store_url):
    async with ticking(tmp_path, OPERATIONS) as upstream, http_client() as http:
        ticker, gateway = upstream.ticker, GatewayProcess(tmp_path, "--store", store_url)
        try:
            await trio.to_thread.run_sync(gateway.start)
            holder = RawClient(http, gateway.mcp_url)
            theirs = await start(holder, where="n > `1`")
            async with crank.open_runtime(tmp_path, store_url) as runtime:
                ours = await start(runtime)
                await feed_where(runtime, readers=2)
                await publish(runtime, ticker, 3)
                assert (await read(holder, theirs, 2))[0] == [2, 3]
                assert (await read(runtime, ours, 3))[0] == [1, 2, 3]
                assert (numbers(await past(runtime)), upstream.connections) == ([1, 2, 3], 1)
                async with trio.open_nursery() as nursery:  # it waits at the other process
                    nursery.start_soon(read, runtime, theirs, 1)
                    await trio.sleep(0.2)
                    ticker.count(1)
                ticker.count(2)
                gateway.kill()
                ticker.count(2)
                found, page = await read(runtime, theirs, 4)
                assert (found, page["cursor"], "gaps" in page) == ([5, 6, 7, 8], 7, False)
                assert (await read(runtime, ours, 5))[0] == [4, 5, 6, 7, 8]
                assert (await read(runtime, theirs | {"cursor": 0}, 7))[0] == list(range(2, 9))
                answer = await past(runtime)
                assert (answer["item_count"], answer["interruptions"]) == (8, 1)
                assert upstream.connections == 2
        finally:
            gateway.kill()


async def test_processes_that_start_together_open_one_connection(tmp_path, store_url):
    async with (
        ticking(tmp_path, {"ticks": OPERATIONS["ticks"]}) as upstream,
        crank.open_runtime(tmp_path, store_url) as one,
        crank.open_runtime(tmp_path, store_url) as other,
    ):
        async with trio.open_nursery() as nursery:
            for runtime in (one, other) * 5:
                nursery.start_soon(start, runtime)
        assert upstream.connections == 1


async def test_a_one_off_command_opens_and_closes_a_feed(tmp_path):
    async with ticking(tmp_path, OPERATIONS) as upstream:
        for count in (1, 2):
            async with crank.open_runtime(tmp_path, long_lived=False) as runtime:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(publish, runtime, upstream.ticker, 1)
                    answer = await past(runtime, window_ms=5000, max_items=count)
                assert (answer["item_count"], answer["interruptions"]) == (count, count - 1)
            await eventually(lambda: not upstream.open_streams)
            upstream.ticker.count(1)


async def test_a_feed_with_forwarded_headers_goes_on_only_with_them(tmp_path):
    forwarding = {"forward_headers": ["x-tenant"]}
    async with ticking(tmp_path, {"ticks": OPERATIONS["ticks"]}, upstream=forwarding) as upstream:
        async with crank.open_runtime(tmp_path) as runtime:
            started = [await call_as(runtime, "ticks_start", {}, "acme") for _ in range(2)]
            kept, lost = ({"session_id": each["session_id"]} for each in started)
            await publish(runtime, upstream.ticker, 1)
        upstream.ticker.count(1)
        async with crank.open_runtime(tmp_path) as runtime:
            page = await call_as(runtime, "ticks_poll", lost, "other")
            assert (numbers(page), page["error"]["code"]) == ([1], "interrupted")
            assert upstream.connections == 1
            assert numbers(
                await call_as(runtime, "ticks_poll", kept | {"max_items": 1}, "acme")
            ) == [1]
            assert numbers(await call_as(runtime, "ticks_poll", kept, "acme")) == [2]
        assert [each.headers["x-tenant"] for each in upstream.requests] == ["acme"] * 2
