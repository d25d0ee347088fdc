"""Windows and sessions that ask for the same have one connection, and each its own contract."""

import pytest
import trio

import crank
from crank.runtime import ToolRequest, check_workspace
from fixtures.waiting import eventually
from tests.feeds.rig import (
    QUICK,
    break_stream,
    feed_runtime,
    feed_where,
    numbers,
    poll,
    publish,
    shared,
    start,
    ticking,
)
from tests.runtimes import drain, error_of, operation, write_workspace

SYMBOL = {"type": "object", "properties": {"symbol": {"type": "string"}}}


async def test_readers_share_a_connection_and_keep_their_own_filters(tmp_path):
    operations = {"ticks": shared("session"), "glance": shared("window", select="data.n")}
    async with feed_runtime(tmp_path, operations) as (runtime, upstream, ticker):
        every, even = await start(runtime), await start(runtime, where="is_even", select="{n: n}")
        window = {}

        async def glance():
            window.update(await runtime.call("glance", {"collect": {"max_items": 3}}))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(glance)
            await feed_where(runtime, state="connected", readers=3)
            ticker.publish(*({"n": n, "is_even": n % 2 == 0} for n in range(1, 5)))
        late = await start(runtime)
        await publish(runtime, ticker, 1)
        assert window["items"] == [1, 2, 3]
        assert "next" not in window
        assert numbers(await poll(runtime, every)) == [1, 2, 3, 4, 5]
        page = await poll(runtime, even)
        assert (page["items"], page["cursor"]) == ([{"n": 2}, {"n": 4}], 2)
        assert numbers(await poll(runtime, late)) == [5]
        assert upstream.connections == 1


async def test_a_waiting_poll_ends_with_the_first_item_that_it_wants_or_with_a_stop(tmp_path):
    async with feed_runtime(tmp_path, {"ticks": shared("session")}) as (runtime, _, ticker):
        session, pages = await start(runtime, where="n > `2`"), []

        async def wait():
            pages.append(await poll(runtime, session, wait_ms=50_000))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait)
            for _ in range(3):
                assert not pages
                await publish(runtime, ticker, 1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait)
            await trio.sleep(0.05)
            await runtime.call("ticks_stop", session)
        assert [(numbers(it), it["status"]) for it in pages] == [([3], "running"), ([], "stopped")]


async def test_a_stopped_session_is_drained_of_what_came_before_its_stop(tmp_path):
    async with feed_runtime(tmp_path, {"ticks": shared("session")}) as (runtime, _, ticker):
        session, _other = await start(runtime), await start(runtime)
        await publish(runtime, ticker, 250)
        await runtime.call("ticks_stop", session)
        await publish(runtime, ticker, 5)
        items, last = await drain(runtime, "ticks", session["session_id"])
        assert [item["n"] for item in items] == list(range(1, 251))
        assert last["stop_reason"] == "requested"


@pytest.mark.parametrize(
    ("streaming", "collect", "ending"),
    [
        ({}, {"until": "n == `2`"}, "until"),
        ({"until": "data.n == `2`"}, {}, "upstream_closed"),
        ({"failed": "data.n == `3`"}, {}, "upstream_error"),
    ],
)
async def test_a_readers_end_is_no_other_readers(tmp_path, streaming, collect, ending):
    operations = {"ticks": shared("session"), "some": shared("session", streaming=streaming)}
    async with feed_runtime(tmp_path, operations) as (runtime, upstream, ticker):
        some, every = await start(runtime, "some", **collect), await start(runtime)
        await publish(runtime, ticker, 5)
        page = await poll(runtime, some, "some")
        assert numbers(page) == [1, 2, 3][: 2 + (ending == "upstream_error")]
        assert (page.get("stop_reason") or page["error"]["code"]) == ending
        assert numbers(await poll(runtime, some, "some", cursor=0)) == numbers(page)
        page = await poll(runtime, every)
        assert (page["item_count"], page["status"], upstream.connections) == (5, "running", 1)


async def test_the_streams_end_is_its_sessions_even_if_it_is_opened_again(tmp_path):
    async with feed_runtime(tmp_path, {"ticks": shared("session")}) as (runtime, _, ticker):
        first = await start(runtime)
        ticker.count(2)
        ticker.end(cleanly=True)

        async def has_ended():
            return (await runtime.overview())["sessions"]["stopped"]

        await eventually(has_ended)
        second = await start(runtime)
        await publish(runtime, ticker, 1)
        page = await poll(runtime, first)
        assert (numbers(page), page["stop_reason"]) == ([1, 2], "upstream_closed")
        page = await poll(runtime, second)
        assert (numbers(page), page["status"], page["interruptions"]) == ([3], "running", 0)


async def test_a_first_connect_that_fails_is_the_callers_error(tmp_path):
    operations = {"ticks": shared("session"), "glance": shared("window")}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        ticker.is_down = True
        for tool in ("ticks_start", "glance", "glance"):
            assert (await error_of(runtime.call(tool))).details["status"] == 503
        ticker.is_down = False
        window = await runtime.call("glance", {"collect": {"window_ms": 10}})
        assert (window["window_complete"], "interruptions" in window) == (True, False)


@pytest.mark.parametrize(("path", "gaps"), [("/ticks?ids=1", 0), ("/ticks", 1)])
async def test_an_outage_shows_while_it_lasts_and_afterwards(tmp_path, path, gaps):
    operations = {
        "ticks": shared("session", path, streaming=QUICK),
        "glance": shared("window", path),
    }
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        session = await start(runtime)
        await publish(runtime, ticker, 1)
        await break_stream(runtime, ticker)
        ticker.count(1)
        page = await poll(runtime, session)
        assert (page["reconnecting"], page["interruptions"], page.get("gaps", 0)) == (True, 1, gaps)
        window = await runtime.call("glance", {"collect": {"window_ms": 10}})
        assert (window["window_complete"], window["interruptions"]) == (False, 1)
        ticker.is_down = False
        await feed_where(runtime, state="connected", items=2 - gaps)
        await publish(runtime, ticker, 1)
        page = await poll(runtime, session)
        assert numbers(page) == [2, 3][gaps:]
        assert ("reconnecting" in page, page["interruptions"], page.get("gaps", 0)) == (0, 1, gaps)


async def test_the_connection_outlives_its_last_reader_by_linger(tmp_path):
    operations = {"brief": shared("window", "/ticks?a", feed={"linger": 0})}
    operations["long"] = shared("window", "/ticks?b", feed={"linger": "1h"})
    async with feed_runtime(tmp_path, operations) as (runtime, upstream, _):
        for tool in ("long", "brief", "long"):
            await runtime.call(tool, {"collect": {"window_ms": 10}})
        await feed_where(runtime, state="closed", operations=["brief"])
        await eventually(lambda: upstream.open_streams == 1)
        assert [each.target for each in upstream.requests] == ["/ticks?b", "/ticks?a"]


async def test_only_the_same_request_with_the_same_headers_is_shared(tmp_path):
    operations = {
        "any": shared("session", "/ticks/${args.symbol}", input=SYMBOL),
        "fixed": shared("session", "/ticks/a"),
        "deep": shared("session", "/ticks/a/b"),
        "hidden": shared("session", "/ticks/a", output={"redact": ["n"]}),
        "picky": shared(
            "session", "/ticks/a", input=SYMBOL, output={"where": "data.s == ${args.symbol}"}
        ),
    }
    forwarding = {"forward_headers": ["x-tenant"]}
    async with feed_runtime(tmp_path, operations, upstream=forwarding) as (runtime, upstream, _):
        for tool, symbol, tenant, connections in [
            ("any", "a", "one", 1),
            ("fixed", None, "one", 1),
            ("picky", "x", "one", 1),
            ("picky", "y", "one", 1),
            ("any", "a", "two", 2),
            ("any", "b", "one", 3),
            ("deep", None, "one", 4),
            ("any", "a/b", "one", 5),
            ("hidden", None, "one", 6),
        ]:
            arguments, headers = {"symbol": symbol} if symbol else {}, {"x-tenant": tenant}
            await runtime.run(ToolRequest(f"{tool}_start", arguments, tool, headers=headers))
            assert upstream.connections == connections, (tool, symbol, tenant)


async def test_arguments_that_only_a_step_sends_keep_feeds_apart(tmp_path):
    step = {"upstream": "graph", "request": {"query": "query($symbol: String) { a(s: $symbol) }"}}
    operations = {"ticks": shared("session", input=SYMBOL, before=[step])}
    async with ticking(tmp_path, {}) as api:
        api.answer("graph", body={"data": {"a": 1}})
        upstreams = {"api": {"protocol": "rest", "url": api.url}}
        upstreams["graph"] = {"protocol": "graphql", "url": f"{api.url}/graph"}
        write_workspace(tmp_path, api.url, operations, upstreams=upstreams)
        async with crank.open_runtime(tmp_path, "memory") as runtime:
            for symbol in "aba":
                await runtime.call("ticks_start", {"symbol": symbol})
            assert [it.target for it in api.requests] == ["/graph", "/ticks"] * 2


async def test_steps_are_made_once_for_each_opening(tmp_path):
    first, last = ({"request": {"method": "POST", "path": path}} for path in ("/open", "/close"))
    ticks = shared("session", feed={"linger": 0}, before=[first], after=[last])
    async with feed_runtime(tmp_path, {"ticks": ticks}) as (runtime, api, _):
        api.answer("open", body={})
        api.answer("close", body={})
        for session in [await start(runtime) for _ in range(2)]:
            assert [it.target for it in api.requests] == ["/open", "/ticks"]
            await runtime.call("ticks_stop", session)
        await eventually(lambda: len(api.requests) > 2)
    assert [it.target for it in api.requests] == ["/open", "/ticks", "/close"]


async def test_a_feed_that_goes_on_after_a_restart_is_not_cleaned_up_after(tmp_path):
    first, last = ({"request": {"method": "POST", "path": path}} for path in ("/open", "/close"))
    operations = {"ticks": shared("session", before=[first], after=[last])}
    async with ticking(tmp_path, operations) as api:
        api.answer("open", body={})
        api.answer("close", body={})
        async with crank.open_runtime(tmp_path) as runtime:
            session = await start(runtime)
        async with crank.open_runtime(tmp_path) as runtime:
            assert await runtime.store.step_runs.due(runtime.now()) == []
            await publish(runtime, api.ticker, 1)
            assert numbers(await poll(runtime, session))
            assert [it.target for it in api.requests] == ["/open", "/ticks", "/ticks"]


async def test_an_item_is_stored_once_and_redacted(tmp_path):
    operations = {"ticks": shared("session", output={"redact": ["pin"]})}
    async with ticking(tmp_path, operations) as upstream, crank.open_runtime(tmp_path) as runtime:
        sessions = [await start(runtime) for _ in range(5)]
        await publish(runtime, upstream.ticker, 1, pin="8675309", text="only-once")
        for session in sessions:
            assert (await poll(runtime, session))["items"][0]["text"] == "only-once"
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store.db*"))
    assert (stored.count(b"only-once"), b"8675309" in stored) == (1, False)


async def test_a_watch_is_polled_once_for_all_its_readers(tmp_path):
    watch = {"watch": {"interval": "20ms", "items": "@", "key": "id"}, "feed": None}
    async with ticking(tmp_path, {"list": operation("/list", "session", execution=watch)}) as api:
        api.answer("list", body=[])
        async with crank.open_runtime(tmp_path, "memory") as runtime:
            sessions = [await start(runtime, "list") for _ in range(2)]
            api.answer("list", body=[{"id": 1}])
            for session in sessions:
                page = await poll(runtime, session, "list", wait_ms=30_000)
                assert [item["change"] for item in page["items"]] == ["added"]
            assert len((await runtime.overview())["feeds"]) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"streaming": {"overflow": "block"}}, "a slow reader would hold up the others"),
        ({"output": {"where": "id == ${call.id}"}}, "not of each reader"),
    ],
)
async def test_what_cannot_be_shared_is_refused(tmp_path, settings, cause):
    async with ticking(tmp_path, {"ticks": shared("session", **settings)}):
        [problem] = await check_workspace(tmp_path)
    assert (problem.severity, cause in problem.message) == ("error", True)
