"""A request that is repeated, as a stream of what changes."""

import pytest
import trio

import crank
from crank.protocols.common.memory import NoMemory
from crank.runtime.sources import session_source
from fixtures.lists import Changing, PagedList
from tests.runtimes import drain, error_of, rest_runtime, write_workspace

KEYED = {"items": "@", "key": "id"}
A, B, B2 = {"id": "a"}, {"id": "b", "n": 1}, {"id": "b", "n": True}


def watching(watch, mode="session", path="/now", streaming=None, execution=None, **settings):
    streaming = {"reconnect": {"backoff": "10ms", "attempts": 50}} | (streaming or {})
    watch = {"interval": "10ms"} | watch
    execution = {"mode": mode, "watch": watch, "streaming": streaming, **(execution or {})}
    return {"it": {"request": {"path": path}, "execution": execution, **settings}}


def change(kind, value):
    return {"change": kind, "key": value["id"], "value": value}


async def start(runtime):
    session = {"session_id": (await runtime.call("it_start"))["session_id"], "wait_ms": 20_000}

    async def news(through=runtime):
        return (await through.call("it_poll", session))["items"]

    return news


async def test_a_keyed_list_gives_what_is_added_changed_and_removed(tmp_path):
    async with rest_runtime(tmp_path, watching(KEYED)) as (runtime, server):
        source = Changing(server, [A, B])
        news = await start(runtime)
        assert await news() == [change("added", A), change("added", B)]
        await source.show([{"n": 1, "id": "b"}, A])
        await source.show([B2])
        assert await news() == [change("changed", B2), change("removed", A)]


async def test_without_items_a_reply_is_an_item_whenever_it_differs(tmp_path):
    async with rest_runtime(tmp_path, watching({})) as (runtime, server):
        source = Changing(server, A)
        news = await start(runtime)
        for value in (A, B, B, A):
            await source.show(value)
        assert await news() == [A, B, A]


@pytest.mark.parametrize(
    "fault",
    [([], 503), ([], 404), ({"error": "busy"},), (None,), ("<html>",), ([{"n": 1}],), ([B, B2],)],
)
async def test_a_failed_poll_is_retried_and_removes_nothing(tmp_path, fault):
    upstream = {"retries": {"attempts": 0}}
    async with rest_runtime(tmp_path, watching(KEYED), upstream=upstream) as (runtime, server):
        source = Changing(server, [A])
        news = await start(runtime)
        await source.show(*fault)
        await source.show([A, B])
        assert await news() == [change("added", A), change("added", B)]


async def test_a_window_whose_polls_are_failing_does_not_seem_quiet(tmp_path, mock_clock, nursery):
    async def end_the_window():
        await server.until(lambda: len(server.requests) > 2)
        mock_clock.jump(20)

    mock_clock.rate, replies = 1, iter([([],)])
    operations = watching(KEYED, "window", streaming={"window": "20s", "reconnect": None})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.routes["now"] = lambda exchange: exchange.json(*next(replies, ({}, 403)))
        nursery.start_soon(end_the_window)
        assert (await error_of(runtime.call("it"))).details["status"] == 403


async def test_a_restart_reports_only_what_changed_meanwhile(tmp_path):
    async with rest_runtime(tmp_path, watching(KEYED), store=None) as (runtime, server):
        source = Changing(server, [A, B])
        news = await start(runtime)
        await news()
        await runtime.drain()
        source.reply = ([B, {"id": "c"}],)
        async with crank.open_runtime(tmp_path) as later:
            assert await news(later) == [change("added", {"id": "c"}), change("removed", A)]


async def test_a_job_notices_what_it_waits_for_while_the_gateway_was_down(tmp_path):
    operations = watching(KEYED, "async_job", streaming={"until": "change == 'removed'"})
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        source = Changing(server, [A])
        job = await runtime.start_job("it")
        await source.show([A])
        await runtime.drain()
        source.reply = ([],)
        async with crank.open_runtime(tmp_path) as later:
            result = (await later.job("it", job.id).result())["result"]
    assert result["items"] == [change("added", A), change("removed", A)]


async def test_an_etag_is_sent_back_and_retry_after_is_honoured(tmp_path):
    times = []

    async def now(exchange):
        times.append(trio.current_time())
        if exchange.request.headers.get("if-none-match") == '"1"' and len(times) < 4:
            return await exchange.reply(304, headers={"retry-after": "0.2"})
        return await exchange.json([A] if len(times) == 1 else [A, B], 200, {"etag": '"1"'})

    async with rest_runtime(tmp_path, watching(KEYED)) as (runtime, server):
        server.routes["now"] = now
        news = await start(runtime)
        await server.until(lambda: len(times) > 4)
        assert await news() == [change("added", A), change("added", B)]
    assert times[2] - times[1] >= 0.2


@pytest.mark.parametrize(
    ("watch", "since", "replies", "items"),
    [
        ({"items": "@"}, "${last.id}", [[], [A], [], [B]], [A, B]),
        (KEYED, "${last.id}", [[], [A], None, [B]], [change("added", A), change("added", B)]),
        ({}, "${page.id}", [None, A, None, B], [A, B]),
    ],
    ids=["a list", "a keyed list", "a long poll"],
)
async def test_with_a_since_cursor_an_empty_reply_is_no_change_and_leaves_it_where_it_was(
    tmp_path, watch, since, replies, items
):
    left, operations = iter(replies), watching(watch | {"next": {"query": {"since": since}}})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.routes["now"] = lambda exchange: exchange.json(next(left, replies[0]))
        news = await start(runtime)
        await server.until(lambda: len(server.requests) > 6)
        assert await news() == items
    assert [it.query.get("since") for it in server.requests[:5]] == [None, None, "a", "a", "b"]


@pytest.mark.parametrize("execution", [{"pages": {}}, {}])
async def test_what_moves_to_another_page_is_not_removed(tmp_path, execution):
    operations = watching(KEYED, path="/list", execution=execution)
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        source = PagedList(server, 15)
        news = await start(runtime)
        assert len(await news()) == (15 if execution else 10)
        source.total, source.row = 16, lambda number: {"id": number - 1}
        assert await news() == [change("added", {"id": 0})]


async def test_the_state_is_bounded_and_holds_no_redacted_value(tmp_path):
    operations = watching(KEYED, streaming={"buffer_bytes": "4KiB"}, output={"redact": ["pin"]})
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        source = Changing(server, [A | {"pin": "s3cret-pin"}])
        news = await start(runtime)
        assert await news() == [change("added", A | {"pin": "[redacted]"})]
        stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store*"))
        source.reply = ([{"id": number} for number in range(1000)],)
        assert (await error_of(runtime.call("it_start"))).code == "too_large"
    assert b"s3cret" not in stored


async def test_a_poll_says_whether_the_watch_is_failing_or_quiet(tmp_path):
    async with rest_runtime(tmp_path, watching(KEYED)) as (runtime, server):
        source = Changing(server, [])
        poll = {"session_id": (await runtime.call("it_start"))["session_id"], "wait_ms": 0}
        await source.show({}, 403)
        assert (await runtime.call("it_poll", poll))["reconnecting"] is True
        await source.show([])
        assert "reconnecting" not in await runtime.call("it_poll", poll)


async def test_a_watch_that_the_operator_ends_does_not_claim_that_there_is_no_more(tmp_path):
    streaming, output = {"until": "change == 'added'"}, {"select": "key"}
    operations = watching(KEYED, "window", streaming=streaming, output=output)
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        Changing(server, [A, B])
        window = await runtime.call("it")
        assert "Each item is" not in runtime.tools()[0]["description"]
    assert (window["items"], window["stop_reason"], window["has_more"]) == (["a"], "until", True)


async def test_a_batch_that_found_no_memory_is_not_skipped_by_a_reconnect(tmp_path, monkeypatch):
    async def refuse(items, limit, **options):
        if items == [change("added", B)]:
            raise NoMemory("no room")
        return await encode(items, limit, **options)

    encode = session_source.encode_within
    monkeypatch.setattr(session_source, "encode_within", refuse)
    operations = watching(KEYED, streaming={"overflow": "block"})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        source = Changing(server, [A])
        session = (await runtime.call("it_start"))["session_id"]
        source.reply = ([A, B],)
        items, last = await drain(runtime, "it", session)
    assert (items, last["error"]["code"]) == ([change("added", A)], "overloaded")


async def test_a_cursor_that_later_pages_would_lose_is_refused(tmp_path):
    watch = KEYED | {"next": {"query": {"since": "${last.id}"}}}
    execution = {"pages": {"next": {"query": {"page": "${count.next_page}"}}}}
    write_workspace(tmp_path, "http://127.0.0.1:1", watching(watch, execution=execution))
    with pytest.raises(crank.WorkspaceError, match="only the first page"):
        async with crank.open_runtime(tmp_path, "memory"):
            pass
