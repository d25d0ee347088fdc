"""Every page of a list, as one stream."""

import json

import pytest
import trio

import crank
from fixtures.lists import PagedList
from fixtures.rest import serve_rest
from tests.gateway import GatewayProcess, RawClient, http_client
from tests.runtimes import drain, error_of, rest_runtime, write_workspace

FAST = {"retries": {"attempts": 0, "backoff": "10ms"}}
STYLES = {
    "link": {},
    "last": {"items": "data", "more": "more", "next": {"query": {"after": "${last.id}"}}},
    "cursor": {"items": "data", "next": {"query": {"cursor": "${page.cursor}"}}},
    "offset": {"items": "data", "next": {"query": {"offset": "${count.items}"}}},
    "number": {"items": "data", "next": {"query": {"page": "${count.next_page}"}}},
    "address": {"items": "data", "next": {"path": "${page.url}"}},
}


def paged(mode, pages=None, query=None, streaming=None, **settings):
    query = ({"wrapped": 1} if pages else {}) | (query or {})
    execution = {"mode": mode, "pages": pages or {}, "streaming": streaming or {}}
    return {
        "it": {"request": {"path": "/list", "query": query}, "execution": execution, **settings}
    }


def ids(items):
    return [item["id"] for item in items]


async def windows(runtime, **collect):
    """Yield each window of a list, going on by `next`."""
    while True:
        window = await runtime.call("it", {"collect": collect})
        yield window
        assert ("next" in window) == window["has_more"] != window["window_complete"]
        if not window["has_more"]:
            return
        collect["after"] = window["next"]


@pytest.mark.parametrize("mode", ["window", "session", "async_job"])
@pytest.mark.parametrize("style", STYLES)
async def test_every_style_gives_every_item_once_in_every_mode(tmp_path, style, mode):
    async with rest_runtime(tmp_path, paged(mode, STYLES[style])) as (runtime, server):
        PagedList(server, 35)
        assert runtime.configuration.catalog.problems == ()
        if mode == "window":
            window = await runtime.call("it")
            assert (window["stop_reason"], window["has_more"]) == ("upstream_closed", False)
            items = window["items"]
        elif mode == "session":
            items, _ = await drain(runtime, "it", (await runtime.call("it_start"))["session_id"])
        else:
            items = (await (await runtime.start_job("it")).result())["result"]["items"]
    assert ids(items) == [*range(1, 36)]
    assert all(request.target.count("wrapped") <= 1 for request in server.requests)


@pytest.mark.parametrize("max_items", [1, 7, 10, 30, 100])
async def test_next_goes_on_from_the_very_next_item_and_no_page_is_fetched_twice(
    tmp_path, max_items
):
    async with rest_runtime(tmp_path, paged("window")) as (runtime, server):
        source = PagedList(server, 30)
        taken = [window["items"] async for window in windows(runtime, max_items=max_items)]
    assert [ids(items) for items in taken] == [
        [*range(start, min(start + max_items, 31))] for start in range(1, 31, max_items)
    ]
    assert source.pages == [1, 2, 3]


async def test_next_is_bound_to_its_caller_operation_and_arguments(tmp_path):
    schema = {"type": "object", "properties": {"state": {"type": "string"}}}
    operations = paged("window", query={"state": "${args.state}"}, input=schema)
    operations["other"] = operations["it"]
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        PagedList(server, 200)
        after = {"collect": {"after": (await runtime.call("it", {"state": "open"}))["next"]}}
        for call in (
            lambda: runtime.call("it", {"state": "open"} | after, caller="another"),
            lambda: runtime.call("other", {"state": "open"} | after),
            lambda: runtime.call("it", {"state": "closed"} | after),
        ):
            assert (await error_of(call())).code == "invalid_arguments"
        read = runtime.call("crank_read", {"result_id": after["collect"]["after"]})
        assert (await error_of(read)).code == "result_not_found"
        assert (await runtime.call("it", {"state": "open"} | after))["items"][0] == {"id": 101}


async def test_a_window_that_runs_out_of_time_is_not_complete(tmp_path):
    async with rest_runtime(tmp_path, paged("window")) as (runtime, server):
        source = PagedList(server, 30)
        source.faults[2] = [(429, {"retry-after": "100"})]
        window = await runtime.call("it", {"collect": {"window_ms": 200}})
        source.faults.clear()  # the time may have run out before the second page was asked for
        rest = await runtime.call("it", {"collect": {"after": window["next"]}})
    assert (window["stop_reason"], window["window_complete"]) == ("duration", False)
    assert ids(window["items"] + rest["items"]) == [*range(1, 31)]


async def test_a_429_between_pages_is_waited_out(tmp_path):
    async with rest_runtime(tmp_path, paged("async_job"), upstream=FAST) as (runtime, server):
        PagedList(server, 30).faults[2] = [(429, {"retry-after": "0.3"}), (429,), (429,)]
        began = trio.current_time()
        result = (await (await runtime.start_job("it")).result())["result"]
        assert trio.current_time() - began >= 0.3
    assert ids(result["items"]) == [*range(1, 31)]


@pytest.mark.parametrize("mode", ["window", "session", "async_job"])
async def test_a_failure_on_page_seven_gives_six_pages_and_the_error(tmp_path, mode):
    async with rest_runtime(tmp_path, paged(mode), upstream=FAST) as (runtime, server):
        PagedList(server, 100).faults[7] = [(500,)]
        if mode == "window":
            window = await runtime.call("it")
            items, error = window["items"], window["error"]
            rest = await runtime.call("it", {"collect": {"after": window["next"]}})
            assert ids(rest["items"]) == [*range(61, 101)]
        elif mode == "session":
            items, last = await drain(runtime, "it", (await runtime.call("it_start"))["session_id"])
            error = last["error"]
        else:
            error = (await error_of((await runtime.start_job("it")).result())).to_json()
            items = error["details"]["items"]
            kept = await runtime.call("crank_read", {"result_id": error["details"]["result_id"]})
            assert kept["result"]["items"] == items
    assert ids(items) == [*range(1, 61)]
    assert (error["details"]["status"], error["details"]["page"]) == (500, 7)


async def test_a_session_reads_only_a_little_ahead_and_drops_nothing(tmp_path):
    operations = paged("session", streaming={"max_items": 10})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        source = PagedList(server, 200)
        session = (await runtime.call("it_start"))["session_id"]
        await trio.sleep(0.3)
        assert len(source.pages) <= 3
        items, last = await drain(runtime, "it", session)
    assert (ids(items), last["dropped"]) == ([*range(1, 201)], 0)


async def test_a_list_that_never_ends_stops_at_a_jobs_limit(tmp_path):
    operations = paged("async_job", streaming={"buffer_items": 50})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        PagedList(server, 10**9)
        error = await error_of((await runtime.start_job("it")).result())
    assert (error.code, error.details["item_count"]) == ("too_large", 60)


@pytest.mark.parametrize(
    ("reply", "pages", "count", "words"),
    [
        ({"data": [1], "cursor": "a"}, STYLES["cursor"], 1, "read already"),
        ({"data": [1], "more": True}, STYLES["cursor"] | {"more": "more"}, 1, "${page.cursor}"),
        ({"data": [1], "url": "http://127.0.0.1:1/"}, STYLES["address"], 1, "allow.hosts"),
        ({"things": [1], "cursor": None}, STYLES["cursor"], 0, "finds no list"),
        ({"error": "rate limited"}, STYLES["cursor"], 0, "finds no list"),
    ],
)
async def test_a_list_that_cannot_be_read_to_its_end_never_completes(
    tmp_path, reply, pages, count, words
):
    async with rest_runtime(tmp_path, paged("async_job", pages)) as (runtime, server):
        server.answer("list", 200, reply)
        error = await error_of((await runtime.start_job("it")).result())
    assert words in error.message
    assert error.details.get("item_count", 0) == count


async def test_an_empty_page_is_no_end_while_more_holds(tmp_path):
    replies = iter(
        [{"data": [1], "cursor": "a"}, {"cursor": "b"}, {"data": [2], "cursor": "c"}, {}]
    )
    operations = paged("window", STYLES["cursor"] | {"more": "cursor"})
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.routes["list"] = lambda exchange: exchange.json(next(replies))
        window = await runtime.call("it")
    assert (window["items"], window["window_complete"]) == ([1, 2], True)


async def test_next_is_merged_into_a_body_that_is_an_argument(tmp_path):
    replies = iter([{"data": [1], "cursor": "a"}, {"data": [2]}])
    operation = {
        "input": {"type": "object", "properties": {"search": {"type": "object"}}},
        "request": {"method": "POST", "path": "/list", "body": "${args.search}"},
        "execution": {
            "mode": "window",
            "pages": {"items": "data", "next": {"body": {"at": {"cursor": "${page.cursor}"}}}},
        },
    }
    async with rest_runtime(tmp_path, {"it": operation}) as (runtime, server):
        server.routes["list"] = lambda exchange: exchange.json(next(replies))
        await runtime.call("it", {"search": {"q": "x", "at": {"size": 1}}})
    assert json.loads(server.requests[1].body) == {"q": "x", "at": {"size": 1, "cursor": "a"}}


async def test_redaction_sees_a_whole_page_and_a_hidden_cursor_still_works(tmp_path):
    operations = paged("window", STYLES["cursor"], output={"redact": ["data.pin", "cursor"]})
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        PagedList(server, 25).row = lambda number: {"id": number, "pin": "s3cret-pin"}
        items = [it async for window in windows(runtime, max_items=7) for it in window["items"]]
        stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store*"))
    assert items == [{"id": number, "pin": "[redacted]"} for number in range(1, 26)]
    assert b"s3cret" not in stored
    assert b'"cursor":' not in stored


@pytest.mark.parametrize(("redact", "status"), [([], "stopped"), (["cursor"], "failed")])
async def test_a_session_goes_on_after_a_restart_and_never_starts_over(tmp_path, redact, status):
    operations = paged(
        "session", STYLES["cursor"], {}, {"max_items": 10}, output={"redact": redact}
    )
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        PagedList(server, 100)
        session = (await runtime.call("it_start"))["session_id"]
        first = (await runtime.call("it_poll", {"session_id": session}))["items"]
        await runtime.drain()
        async with crank.open_runtime(tmp_path) as later:
            rest, last = await drain(later, "it", session)
    assert ids(first + rest) == [*range(1, 101 if status == "stopped" else len(first + rest) + 1)]
    assert (last["status"], last.get("gaps", 0)) == (status, 0)


@pytest.mark.parametrize("max_items", [1, 2, 100])
@pytest.mark.parametrize(
    ("pages", "streaming", "code"),
    [
        (STYLES["cursor"], {}, "upstream_malformed"),
        (STYLES["number"], {}, "upstream_malformed"),
        (STYLES["address"] | {"more": "cursor"}, {}, "upstream_malformed"),
        (STYLES["cursor"], {"failed": "id == `3`"}, "upstream_error"),
    ],
)
async def test_next_never_repeats_a_page_that_leads_nowhere(
    tmp_path, pages, streaming, code, max_items
):
    operations = paged("window", pages, {}, streaming, output={"where": "id < `3`"})
    items = []
    async with rest_runtime(tmp_path, operations) as (runtime, server):
        server.answer("list", 200, {"data": [{"id": 1}, {"id": 2}, {"id": 3}], "cursor": "a"})

        async def read():
            async for window in windows(runtime, max_items=max_items):
                items.extend(window["items"])
                assert len(items) <= 2

        error = await error_of(read())
    assert ids(items) == [1, 2]
    assert error.code == code


@pytest.mark.parametrize(
    ("reply", "headers"),
    [
        ({"error": {"code": 429}}, {}),
        ({"data": [1, None], "errors": [{"message": "no"}]}, {}),
        ({"data": [1]}, {"link": "</list?page=2>; rel=next"}),
    ],
)
async def test_a_reply_that_shows_it_is_incomplete_does_not_end_a_list(tmp_path, reply, headers):
    async with rest_runtime(tmp_path, paged("async_job", STYLES["cursor"])) as (runtime, server):
        server.routes["list"] = lambda exchange: exchange.json(reply, 200, headers)
        error = await error_of((await runtime.start_job("it")).result())
    assert error.code.startswith("upstream_")


async def test_a_null_cursor_ends_a_list_whatever_its_filter(tmp_path):
    pages = {"items": "data", "next": {"query": {"cursor": "${page.cursor | json}"}}}
    async with rest_runtime(tmp_path, paged("window", pages)) as (runtime, server):
        server.answer("list", 200, {"data": [1], "cursor": None})
        assert (await runtime.call("it"))["has_more"] is False
    assert len(server.requests) == 1


async def test_windows_get_on_when_a_page_takes_longer_than_they_last(tmp_path):
    async with rest_runtime(tmp_path, paged("window")) as (runtime, server):
        PagedList(server, 30)
        answer = server.routes["list"]

        async def slowly(exchange):
            await trio.sleep(0.1)
            await answer(exchange)

        server.routes["list"] = slowly
        with trio.fail_after(10):
            items = [it async for each in windows(runtime, window_ms=10) for it in each["items"]]
    assert ids(items) == [*range(1, 31)]


async def test_a_cursor_that_a_path_redacts_is_not_stored(tmp_path):
    pages = {"items": "data", "next": {"query": {"after": "${last.id}", "k": "${last.pin}"}}}
    operations = paged("session", pages, {}, {"max_items": 10}, output={"redact": ["data.pin"]})
    async with rest_runtime(tmp_path, operations, store=None) as (runtime, server):
        PagedList(server, 100).row = lambda number: {"id": number, "pin": "s3cret-pin"}
        session = (await runtime.call("it_start"))["session_id"]
        await runtime.call("it_poll", {"session_id": session})
        stored = b"".join(path.read_bytes() for path in (tmp_path / ".crank").glob("store*"))
    assert b"s3cret" not in stored


async def test_a_session_and_a_window_go_on_exactly_after_a_kill(tmp_path):
    operations = paged("session", streaming={"max_items": 7})
    operations["window"] = paged("window", streaming={"max_items": 57})["it"]
    async with serve_rest() as server:
        PagedList(server, 100)
        write_workspace(tmp_path, server.url, operations)
        gateway = GatewayProcess(tmp_path)
        try:
            await trio.to_thread.run_sync(gateway.start)
            async with http_client() as http:
                client = RawClient(http, gateway.mcp_url)
                session = (await client.call("it_start"))["session_id"]
                polled = (await client.call("it_poll", {"session_id": session}))["items"]
                window = await client.call("window")
        finally:
            gateway.__exit__()
        async with crank.open_runtime(tmp_path) as later:
            polled += (await drain(later, "it", session))[0]
            rest = await later.call("window", {"collect": {"after": window["next"]}})
    assert ids(polled) == ids(window["items"] + rest["items"]) == [*range(1, 101)]
