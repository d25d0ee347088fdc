"""A feed's past: what is found of it, and what is said of the rest."""

import pytest
import trio

import crank
from crank.protocols.common.jsontext import encode
from fixtures.waiting import eventually
from tests.feeds.rig import (
    QUICK,
    break_stream,
    feed_runtime,
    feed_where,
    moment,
    numbers,
    past,
    publish,
    shared,
    start,
    ticking,
)
from tests.runtimes import error_of, write_workspace

HOUR = {"history": "1h"}
RECENT = {"recent": shared("window", feed=HOUR, streaming=QUICK)}


async def test_the_past_is_there_before_anyone_has_asked(tmp_path, store_url):
    summary = shared("window", feed=HOUR, streaming={"aggregation": "summary_only"})
    operations = RECENT | {"stats": summary, "ticks": shared("session", feed=HOUR)}
    async with feed_runtime(tmp_path, operations, store_url) as (runtime, upstream, ticker):
        await publish(runtime, ticker, 3)
        middle = await moment(runtime)
        await publish(runtime, ticker, 2)
        whole, later = await past(runtime), await past(runtime, since=middle)
        assert (numbers(whole), numbers(later)) == ([1, 2, 3, 4, 5], [4, 5])
        assert (whole["history_complete"], later["history_complete"]) == (False, True)
        assert whole["history_from"] < middle
        assert (whole["has_more"], whole["dropped"], whole["interruptions"]) == (False, 0, 0)
        assert (await past(runtime, where="n > `3`", select="n"))["items"] == [4, 5]
        assert (await past(runtime, "stats"))["summary"]["fields"]["n"]["mean"] == 3
        session = await start(runtime, since=middle)
        await publish(runtime, ticker, 1)
        page = await runtime.call("ticks_poll", session)
        assert (numbers(page), page["history_complete"]) == ([4, 5, 6], True)
        assert upstream.connections == 1


async def test_a_window_goes_on_from_the_past_into_the_present(tmp_path):
    async with feed_runtime(tmp_path, RECENT) as (runtime, _, ticker):
        await publish(runtime, ticker, 2)

        async def publish_later():
            await feed_where(runtime, readers=1)
            ticker.count(2)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(publish_later)
            window = await past(runtime, window_ms=5000, until="n == `3`")
        assert (numbers(window), window["stop_reason"]) == ([1, 2, 3], "until")
        assert numbers(await past(runtime, after=window["next"])) == [4]


@pytest.mark.parametrize("max_bytes", ["1KiB", "32KiB"])
async def test_a_long_answer_goes_on_by_next(tmp_path, store_url, max_bytes):
    operations = {"recent": shared("window", feed=HOUR, output={"max_bytes": max_bytes})}
    async with feed_runtime(tmp_path, operations, store_url) as (runtime, _, ticker):
        for _ in range(3):
            await publish(runtime, ticker, 150, text="x" * 600)
        pages = [await past(runtime, select="n")]
        while pages[-1]["has_more"]:
            pages.append(await past(runtime, select="n", after=pages[-1]["next"]))
        assert [n for page in pages for n in page["items"]] == list(range(1, 451))
        assert max(len(encode(page)) for page in pages) <= 1024
        assert len({page["history_from"] for page in pages}) == 1
        assert "next" not in pages[-1]


async def test_what_was_evicted_for_its_size_is_counted(tmp_path, store_url):
    operations = {"recent": shared("window", feed=HOUR | {"max_bytes": "8KiB"})}
    async with feed_runtime(tmp_path, operations, store_url) as (runtime, _, ticker):
        await feed_where(runtime, state="connected")
        before = await moment(runtime)
        await publish(runtime, ticker, 20, text="x" * 100)
        first = await past(runtime, since=before, max_items=5)
        assert (first["history_complete"], first["dropped"]) == (True, 0)
        await publish(runtime, ticker, 200, text="x" * 100)
        whole = await past(runtime, since=before)
        assert 20 < whole["item_count"] < 80
        assert numbers(whole) == list(range(whole["dropped"] + 1, 221))
        assert (whole["history_complete"], whole["history_from"] > before) == (False, True)
        rest = await past(runtime, after=first["next"])
        assert rest["item_count"] + rest["dropped"] == 215
        assert not rest["history_complete"]


async def test_what_is_too_old_is_not_shown_and_leaves_the_store(tmp_path):
    operations = {"recent": shared("window", feed={"history": "200ms"})}
    async with feed_runtime(tmp_path, operations) as (runtime, _, ticker):
        await publish(runtime, ticker, 3)
        await trio.sleep(0.25)
        answer = await past(runtime)
        assert (answer["items"], answer["dropped"], answer["history_complete"]) == ([], 3, False)

        async def is_gone():
            [feed], _ = await runtime.store.feeds.page()
            return not (await runtime.store.feeds.read(feed.log, 0, 99, runtime.now())).items

        await eventually(is_gone)


async def test_an_empty_answer_does_not_pass_for_silence(tmp_path):
    async with feed_runtime(tmp_path, RECENT) as (runtime, _, ticker):
        await feed_where(runtime, state="connected")
        before = await moment(runtime)
        assert (await past(runtime, since=before))["history_complete"]
        await break_stream(runtime, ticker)
        during = await moment(runtime)
        answer = await past(runtime, since=during)
        assert answer["reconnecting"]
        assert (answer["history_complete"], answer["window_complete"]) == (False, False)
        ticker.is_down = False
        await feed_where(runtime, state="connected")
        for since in (before, during):
            answer = await past(runtime, since=since)
            assert (answer["history_complete"], answer["interruptions"], answer["gaps"]) == (
                0,
                1,
                1,
            )
        answer = await past(runtime, since=await moment(runtime))
        assert (answer["history_complete"], answer["interruptions"]) == (True, 0)


@pytest.mark.parametrize(("path", "found"), [("/ticks?ids=1", [1, 2, 3]), ("/ticks", [1, 3])])
async def test_history_outlasts_a_restart_whose_downtime_shows(tmp_path, store_url, path, found):
    async with ticking(tmp_path, {"recent": shared("window", path, feed=HOUR)}) as upstream:
        async with crank.open_runtime(tmp_path, store_url) as runtime:
            await feed_where(runtime, state="connected")
            before = await moment(runtime)
            await publish(runtime, upstream.ticker, 1)
        await eventually(lambda: not upstream.open_streams)
        upstream.ticker.count(1)
        async with crank.open_runtime(tmp_path, store_url) as runtime:
            await feed_where(runtime, state="connected", items=len(found) - 1)
            await publish(runtime, upstream.ticker, 1)
            answer = await past(runtime, since=before)
    assert (numbers(answer), answer["interruptions"]) == (found, 1)
    assert answer["history_complete"] == (len(found) == 3)


async def test_a_feed_with_arguments_has_a_history_only_while_it_is_open(tmp_path):
    schema = {"type": "object", "properties": {"s": {"type": "string", "default": "a"}}}
    recent = shared("window", "/ticks/${args.s}", feed=HOUR | {"linger": 0}, input=schema)
    operations = {"recent": recent, "ticks": shared("session", "/ticks/a", feed={"linger": 0})}
    async with feed_runtime(tmp_path, operations) as (runtime, upstream, ticker):
        session = await start(runtime)
        await publish(runtime, ticker, 2)
        assert numbers(await past(runtime)) == [1, 2]
        await runtime.call("ticks_stop", session)
        await feed_where(runtime, state="closed")
        await eventually(lambda: not upstream.open_streams)
        answer = await past(runtime)
        assert (numbers(answer), answer["gaps"], answer["history_complete"]) == ([1, 2], 1, False)


async def test_another_address_in_the_environment_has_another_history(tmp_path):
    async with ticking(tmp_path, RECENT, upstream={"url": "${env.URL}"}) as upstream:
        upstream.routes["other"] = upstream.ticker
        for path, found in (("", [1]), ("/other", [2]), ("", [1, 3])):
            async with crank.open_runtime(
                tmp_path, environ={"URL": upstream.url + path}
            ) as runtime:
                await publish(runtime, upstream.ticker, 1)
                assert numbers(await past(runtime)) == found
                assert upstream.connections == len(upstream.ticker.events)


async def test_a_reload_opens_and_closes_feeds_and_keeps_their_history(tmp_path):
    async with feed_runtime(tmp_path, {}) as (runtime, upstream, ticker):
        operations = {"recent": shared("window", feed=HOUR | {"linger": 0})}
        write_workspace(tmp_path, upstream.url, operations)
        await publish(runtime, ticker, 1)
        write_workspace(tmp_path, upstream.url, {})
        await eventually(lambda: not upstream.open_streams)
        write_workspace(tmp_path, upstream.url, operations)
        await publish(runtime, ticker, 1)
        write_workspace(tmp_path, upstream.url, operations, {"max_message_bytes": 9999})
        await eventually(lambda: upstream.connections == 3)
        await publish(runtime, ticker, 1)
        assert numbers(await past(runtime)) == [1, 2, 3]


async def test_a_history_is_opened_once_its_upstream_is_up(tmp_path):
    async with ticking(tmp_path, RECENT) as upstream:
        upstream.ticker.is_down = True
        async with crank.open_runtime(tmp_path, "memory") as runtime:
            assert "503" in (await feed_where(runtime, state="failed"))["error"]["message"]
            upstream.ticker.is_down = False
            await publish(runtime, upstream.ticker, 1)
            assert numbers(await past(runtime)) == [1]


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        ("yesterday", "neither a duration"),
        ("1767000000", "neither a duration"),
        ("2026-01-01T10:00", "no time zone"),
        ("2999-01-01t00:00z", "in the future"),
    ],
)
async def test_a_time_that_is_in_doubt_is_refused(tmp_path, since, cause):
    async with feed_runtime(tmp_path, RECENT) as (runtime, _, _ticker):
        error = await error_of(past(runtime, since=since))
    assert (error.code, cause in error.message) == ("invalid_arguments", True)
