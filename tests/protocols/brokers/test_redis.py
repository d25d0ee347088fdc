import json
import re
import signal
from contextlib import contextmanager

import pytest

import crank
from fixtures.rest_http import serve
from fixtures.waiting import eventually
from tests.feeds.rig import feed_where, past
from tests.gateway import GatewayProcess, connect
from tests.protocols.brokers import servers
from tests.protocols.brokers.logs import feed, numbers, runtime_of, slow, start, take, write
from tests.protocols.brokers.peers import ask_redis as ask
from tests.protocols.brokers.rig import certificates
from tests.runtimes import error_of

STREAM = {"stream": "orders"}
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def added(*values):
    return [f"XADD orders * n {n}" for n in values]


def at(server, **settings):
    return {"protocol": "redis", "url": server.url, **settings}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    ask(shared_server, "FLUSHALL")
    return shared_server


async def test_a_stream_is_written_and_read_without_touching_its_groups(server, tmp_path):
    ask(server, "SELECT 3", *added(0), "XGROUP CREATE orders workers 0")
    async with runtime_of(tmp_path, at(server, url=f"{server.url}/3"), STREAM) as runtime:
        session = await start(runtime)
        message = {"n": 1, "code": "1e5", "lines": [{"a": None}], "note": "é"}
        sent = (await runtime.call("send", {"message": message}))["result"]
        await runtime.call("send", {"message": "plain"})
        ask(server, "SELECT 3", ("XADD", "orders", "*", "a", "1", "a", b"\xff"))
        items, _ = await take(runtime, session, 3)
        assert (await error_of(runtime.call("send", {"message": {}}))).code == "invalid_arguments"
    assert items[0] == {"topic": "orders", "data": message, "id": sent["id"]}
    assert [it["data"] for it in items[1:]] == [{"data": "plain"}, {"a": [1, {"base64": "/w=="}]}]
    [group] = ask(server, "SELECT 3", "XINFO GROUPS orders")
    assert group[:8] == [
        "name",
        "workers",
        "consumers",
        0,
        "pending",
        0,
        "last-delivered-id",
        "0-0",
    ]


async def test_reading_creates_no_key_and_says_when_it_is_no_stream(server, tmp_path):
    async with runtime_of(tmp_path, at(server), {"stream": "${args.name}"}) as runtime:
        await start(runtime, name="absent")
        assert ask(server, "DBSIZE") == 0
        ask(server, "SET text 1")
        assert "WRONGTYPE" in (await error_of(start(runtime, name="text"))).details["reason"]


@pytest.mark.parametrize(
    ("meanwhile", "read", "is_gap"),
    [
        (added(3, 4), [3, 4], False),
        ([*added(3, 4), "XTRIM orders MAXLEN 2"], [3, 4], False),
        ([*added(3, 4), "XTRIM orders MAXLEN 1"], [4], True),
        ([*added(*range(3, 40)), "XTRIM orders MAXLEN 36"], [*range(4, 40)], True),
        ([*added(3), "XTRIM orders MAXLEN 0"], [], True),
        (["XADD orders 5-0 n 3", "XADD orders 6-0 n 4", "XDEL orders 5-0"], [4], True),
        (["XDEL orders 2-0", *added(3)], [3], False),
        (["DEL orders"], [], True),
        (["DEL orders", *added(3, 4, 5)], [3, 4, 5], True),
        (["DEL orders", "XADD orders 0-5 n 3", "XADD orders 0-6 n 4"], [], True),
    ],
)
async def test_a_gap_is_reported_exactly_when_entries_were_lost(
    server, tmp_path, meanwhile, read, is_gap
):
    def opened():
        return runtime_of(tmp_path, at(server), STREAM, store=None)

    async with opened() as runtime:
        session = await start(runtime)
        ask(server, "XADD orders 1-0 n 1", "XADD orders 2-0 n 2")
        await take(runtime, session, 2)
    ask(server, *meanwhile)
    async with opened() as runtime:
        items = (await take(runtime, session, len(read)))[0] if read else []
        await eventually(lambda: "flags=b" in ask(server, "CLIENT LIST"))
        ask(server, *added(99))
        last, page = await take(runtime, session, 1)
        assert numbers(items + last) == [*read, 99]
        assert page.get("gaps", 0) == is_gap, page


async def test_large_entries_are_skipped_or_refused_by_name(server, tmp_path):
    upstream = at(server, max_message_bytes=1000, max_reply_bytes="200KiB")
    large = ("XADD", "orders", "*", "n", "x" * 100_000)
    async with runtime_of(tmp_path, upstream, STREAM) as runtime:
        session = await start(runtime)
        ask(server, "MULTI", *added(*range(20)), *[large] * 12, *added(20), "EXEC")
        items, page = await take(runtime, session, 21)
        assert (numbers(items), page["malformed"]) == ([*range(21)], 12)
        ask(server, (*large[:-1], "x" * 400_000))
        error = (await take(runtime, session, 0))[1]["error"]
        assert (error["code"], "max_reply_bytes" in error["message"]) == ("too_large", True)


async def test_a_pattern_is_the_operators_alone(server, tmp_path):
    watch = {"input": {"properties": {"name": {}}}, "request": {"topic": "${args.name}.*"}}
    watch["execution"] = {"mode": "session"}
    async with runtime_of(
        tmp_path, at(server), {"topic": "news.${args.name}"}, read=watch
    ) as runtime:
        session = await start(runtime, name="news")
        ask(server, "PUBLISH other.a 1")
        sent = await runtime.call("send", {"name": "a", "message": {"n": 1}})
        assert sent["result"] == {"published": True, "topic": "news.a", "receivers": 1}
        assert (await take(runtime, session, 1))[0] == [{"topic": "news.a", "data": {"n": 1}}]
        for name in ("*", "n?ws", "[n]ews", "a:b", "a.b", "a\\", "", "__keyevent@0__", ["a"]):
            assert (await error_of(start(runtime, name=name))).code == "invalid_arguments"


@pytest.mark.parametrize(
    ("path", "place", "words"),
    [
        ("", {"topic": "a.*"}, "to a pattern"),
        ("", {"topic": "a", "stream": "b"}, "one stream or one topic"),
        ("/first", STREAM, "no database"),
    ],
)
async def test_settings_that_cannot_work(tmp_path, path, place, words):
    upstream = {"protocol": "redis", "url": f"redis://127.0.0.1:9{path}"}
    with pytest.raises(crank.WorkspaceError, match=words):
        async with runtime_of(tmp_path, upstream, place):
            pass


async def test_a_killed_server_is_a_gap_for_a_channel_and_none_for_a_stream(tmp_path):
    channel = {"request": {"topic": "news"}, "execution": feed({})["execution"]}
    with servers.redis(tmp_path / "redis", *DURABLE) as server:
        async with runtime_of(
            tmp_path, at(server), STREAM, recent=feed(STREAM), news=channel
        ) as runtime:
            for name in ("recent", "news"):
                await feed_where(runtime, operations=[name], state="connected")
            await runtime.call("send", {"message": {"n": 1}})
            await feed_where(runtime, items=1)
            before = {it: (await past(runtime, it))["history_from"] for it in ("recent", "news")}
            ask(server, *added(2))
            server.kill()
            server.start()  # the loop stands still, so Crank cannot have reconnected
            ask(server, *added(3))
            await runtime.call("send", {"message": {"n": 4}})  # on a fresh connection
            await feed_where(runtime, items=4)
            await eventually(lambda: ask(server, "PUBLISH news {}"))
            await feed_where(runtime, operations=["news"], items=1)
            orders, news = await past(runtime), await past(runtime, "news")
    assert (numbers(orders["items"]), orders["history_from"]) == ([1, 2, 3, 4], before["recent"])
    assert news["history_from"] > before["news"]


async def test_a_killed_gateway_loses_and_repeats_nothing(server, tmp_path):
    async def recent():
        async with connect(gateway.mcp_url) as client:
            collect = {"since": "10m", "window_ms": 0, "max_items": 100}
            return await client.call("recent", {"collect": collect})

    async def holds(count):
        async def whole():
            return len((await recent())["items"]) >= count

        await eventually(whole)

    with GatewayProcess(write(tmp_path, at(server), STREAM, recent=feed(STREAM))) as gateway:
        await eventually(lambda: "flags=b" in ask(server, "CLIENT LIST"))
        ask(server, *added(*range(10)))
        await holds(10)
        before = await recent()
        ask(server, *added(*range(10, 40)))
        gateway.kill()
        ask(server, *added(*range(40, 50)))
        gateway.start()
        await holds(50)
        after = await recent()
    assert (numbers(after["items"]), after["history_from"]) == (
        [*range(50)],
        before["history_from"],
    )


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("place", [STREAM, {"topic": "news"}])
async def test_a_server_that_falls_silent_is_noticed(server, tmp_path, place):
    read = {"request": place, "execution": {"mode": "session"}}
    async with runtime_of(
        tmp_path, at(server), place, read=read, bounds={"broker_silence": 0.4}
    ) as it:
        session = await start(it)
        with frozen(server):
            _, page = await take(it, session, 0)
    assert "stopped answering" in page["error"]["message"]


async def test_a_channels_slow_reader_is_cut_off_by_redis_and_told(tmp_path):
    limit = ("--client-output-buffer-limit", "pubsub", "1mb", "0", "0")
    with servers.redis(tmp_path / "redis", *limit) as server:
        async with runtime_of(tmp_path, at(server), {"topic": "news"}) as runtime:
            session = await start(runtime)
            while ask(server, ("PUBLISH", "news", json.dumps({"n": "x" * 20_000}))):
                pass  # the loop stands still, so Crank reads nothing
            await eventually(lambda: ask(server, ("PUBLISH", "news", '{"n": 1}')))
            items = []
            while numbers(items[-1:]) != [1]:
                items, page = await take(runtime, session, 1)
    assert page["gaps"] == 1


async def test_publishes_share_a_connection_for_a_while(server, tmp_path):
    def publishers():
        return re.findall(r"(?m)^id=(\d+) .* cmd=xadd ", ask(server, "CLIENT LIST"))

    async def send(runtime):
        await runtime.call("send", {"message": {"n": 1}})
        return publishers()

    async with runtime_of(tmp_path, at(server), STREAM, bounds={"broker_idle_time": 60}) as it:
        [first] = await send(it)
        assert await send(it) == [first]
    async with runtime_of(tmp_path, at(server), STREAM, bounds={"broker_idle_time": 0.05}) as it:
        await send(it)
        await eventually(lambda: not publishers())


async def test_tls_and_sign_in(tmp_path):
    tls = certificates(tmp_path)
    flags = f"""--port 0 --tls-port {{port}} --tls-ca-cert-file {tmp_path}/ca.pem
        --tls-cert-file {tmp_path}/server.pem --tls-key-file {tmp_path}/server.pem
        --requirepass everyones --user ann on >annes-own ~orders +xread +xinfo +xadd"""
    ann = {"type": "basic", "username": "ann", "password": "annes-own"}
    with servers.redis(tmp_path / "redis", *flags.split()) as server:

        async def attempt(**settings):
            upstream = at(server, url=server.url.replace("redis", "rediss"), **settings)
            async with runtime_of(tmp_path, upstream, STREAM) as runtime:
                try:
                    session = await start(runtime)
                except crank.ToolError as error:
                    return error.message
                await runtime.call("send", {"message": {"n": 1}})
                return numbers((await take(runtime, session, 1))[0])

        assert await attempt(tls=tls, auth=ann) == [1]
        assert await attempt(tls=tls, auth={"type": "bearer", "token": "everyones"}) == [1]
        assert "sign-in" in await attempt(tls=tls, auth=ann | {"password": "another"})
        assert "sign-in" in await attempt(tls=tls)
        assert "not trusted" in await attempt(auth=ann)


async def test_a_slow_reader_leaves_the_stream_in_redis_and_loses_nothing(server, tmp_path):
    def sent():
        return int(re.search(r"total_net_output_bytes:(\d+)", ask(server, "INFO stats"))[1])

    async with runtime_of(tmp_path, at(server), STREAM, read=slow(STREAM)) as runtime:
        session, before = await start(runtime), sent()
        ask(server, *(("XADD", "orders", "*", "n", n, "pad", "x" * 16_000) for n in range(1000)))
        assert numbers((await take(runtime, session, 100))[0])[:100] == [*range(100)]
        assert sent() - before < 8 << 20


class Parrot:
    """Gives one answer to all that it is sent."""

    def __init__(self, answer):
        self._answer = answer

    async def handle(self, stream):
        async for _ in stream:
            await stream.send_all(self._answer)


@pytest.mark.parametrize(("tool", "arguments"), [("send", {"message": 1}), ("read_start", {})])
async def test_an_answer_of_another_shape_is_malformed(tmp_path, tool, arguments):
    async with serve(Parrot(b"*2\r\n*0\r\n:1\r\n")) as server:
        upstream = {"protocol": "redis", "url": f"redis://127.0.0.1:{server.port}"}
        async with runtime_of(tmp_path, upstream, STREAM) as runtime:
            assert (await error_of(runtime.call(tool, arguments))).code == "upstream_malformed"
