"""`POST /hooks/NAME`: a delivery gets success only once it is committed."""

import hmac
import json
import os
import signal
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

import httpx
import pytest
import trio
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware

import crank
from crank.bounds import Bounds
from crank.store.database import StoreUnavailable
from crank.store.opening import open_store
from fixtures.waiting import eventually
from tests.gateway import GatewayProcess, connect, http_client, serve, write_workspace
from tests.mcp.test_mounting import stock_hypercorn

SECRET = "a-secret-of-the-tests"
ENVIRON = {"HOOK": SECRET}
HISTORY = {"collect": {"since": "1h", "window_ms": 0}}


def workspace(folder, sections=None, **settings):
    verify = {"type": "hmac", "secret": "${env.HOOK}", "header": "X-Sum"}
    forge = {"protocol": "webhook", "verify": verify, "id_header": "X-Id", **settings}
    events = {
        "upstream": "forge",
        "execution": {"mode": "window", "streaming": {"max_items": 1000}},
        "output": {"redact": ["card"]},
    }
    content = {"upstreams": {"forge": forge}, "operations": {"events": events}}
    return write_workspace(folder, content | (sections or {}))


async def post(http, url, data, its_id=None, secret=SECRET, **headers):
    body = json.dumps(data).encode()
    headers["x-sum"] = hmac.digest(secret.encode(), body, "sha256").hex()
    headers |= {"x-id": str(its_id)} if its_id else {}
    return await http.post(f"{url}/hooks/forge", content=body, headers=headers)


async def history(caller):
    return [item["data"] for item in (await caller.call("events", HISTORY))["items"]]


@asynccontextmanager
async def receiving(folder, **options):
    async with serve(folder, environ=ENVIRON, **options) as gateway, http_client() as http:
        yield gateway.runtime, http, gateway.url


async def test_a_delivery_needs_its_signature_but_no_key_and_is_taken_once(tmp_path):
    folder = workspace(tmp_path, {"access": {"mode": "keys"}})
    async with receiving(folder) as (runtime, http, url):
        for status in ("stored", "repeated"):
            assert (await post(http, url, 1, "a")).json() == {"status": status}
        assert (await post(http, url, 2, "b", "a guess")).status_code == 401
        for data, its_id in ((3, "b"), (4, None), (4, None)):
            assert (await post(http, url, data, its_id)).json() == {"status": "stored"}
        assert await history(runtime) == [1, 3, 4, 4]
        assert runtime.store.audit.denied == {"bad_signature": 1}
        assert runtime.metrics.responses == {("/hooks", 200): 5, ("/hooks", 401): 1}


async def test_what_is_hidden_reaches_no_file(tmp_path):
    async with receiving(workspace(tmp_path), store=None) as (runtime, http, url):
        await post(http, url, {"card": "4111-1111", "echo": SECRET, "kept": "plain-word"})
        stored = b"".join(map(read, (tmp_path / ".crank").iterdir()))
        assert [it in stored for it in (b"4111-", SECRET.encode(), b"plain-word")] == [0, 0, 1]
        assert (await history(runtime))[0]["kept"] == "plain-word"


def read(path):
    return path.read_bytes() if path.is_file() else b""


async def test_each_refusal_has_its_status_and_stores_nothing(tmp_path):
    async with receiving(workspace(tmp_path, max_message_bytes=100)) as (runtime, http, url):
        refusals = [
            await post(http, url, "x" * 100),
            await post(http, url, 1, **{"content-type": "multipart/mixed"}),
            await post(http, url, 1, origin="http://a.example"),
            await http.post(f"{url}/hooks/other"),
            await http.put(f"{url}/hooks/forge"),
        ]
        assert [each.status_code for each in refusals] == [413, 400, 403, 404, 405]
        assert await history(runtime) == []


async def test_bad_signatures_use_none_of_the_senders_rate(tmp_path):
    async with receiving(workspace(tmp_path, deliveries_per_minute=2)) as (runtime, http, url):
        for _ in range(10):
            assert (await post(http, url, 0, secret="a guess")).status_code == 401
        answers = [await post(http, url, n) for n in (1, 2, 3)]
        assert [each.status_code for each in answers] == [200, 200, 429]
        assert 0 < int(answers[-1].headers["retry-after"]) <= 30
        assert await history(runtime) == [1, 2]


async def test_what_cannot_be_committed_gets_503_and_may_come_again(tmp_path, monkeypatch):
    def refuse(connection):
        raise StoreUnavailable("its disk is full")

    async with receiving(workspace(tmp_path), store=None) as (runtime, http, url):
        await post(http, url, 1, "a")
        with monkeypatch.context() as patch:
            patch.setattr(runtime.store.database.backend, "begin_write", refuse)
            refused = await post(http, url, 2, "b")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert (await post(http, url, 2, "b")).json() == {"status": "stored"}
        assert await history(runtime) == [1, 2]
        assert (await runtime.call("events", HISTORY))["gaps"] == 1


@pytest.mark.parametrize(
    ("data", "secret", "gaps"), [(2, SECRET, 1), ("x" * 99, SECRET, 1), (2, "wrong", 0)]
)
async def test_a_refused_delivery_is_a_gap_unless_it_is_a_strangers(tmp_path, data, secret, gaps):
    folder = workspace(tmp_path, deliveries_per_minute=1 if gaps else 9, max_message_bytes=50)
    async with receiving(folder) as (runtime, http, url):
        await post(http, url, 1)
        assert (await post(http, url, data, secret=secret)).status_code > 400

        async def is_reported():  # a gap is committed after the refusal is answered
            window = await runtime.call("events", {"collect": {"since": "1h", "window_ms": 300}})
            return (window["item_count"], window.get("gaps", 0)) == (1, gaps)

        await eventually(is_reported)


async def test_past_the_posts_in_flight_comes_503(tmp_path):
    async with receiving(workspace(tmp_path), bounds=Bounds(posts_in_flight=0)) as (_, http, url):
        assert (await post(http, url, 1)).status_code == 503


async def test_a_process_that_takes_no_posts_listens_only_while_a_gateway_does(tmp_path):
    async def is_listening(wanted):
        window = await agent.call("events", {"collect": {"window_ms": 20}})
        return window["window_complete"] == wanted

    async with crank.open_runtime(workspace(tmp_path), environ=ENVIRON) as agent:
        assert await is_listening(False)
        async with receiving(tmp_path, store=None) as (_, http, url):
            await eventually(partial(is_listening, True))
            await post(http, url, 1)
        await eventually(partial(is_listening, False))
        assert await history(agent) == [1]


async def test_a_session_gets_what_is_posted_while_it_waits(tmp_path):
    live = {"operations": {"live": {"upstream": "forge", "execution": {"mode": "session"}}}}
    async with receiving(workspace(tmp_path, live)) as (runtime, http, url):
        session = {"session_id": (await runtime.call("live_start"))["session_id"]}
        await post(http, url, 1, "a")
        assert (await runtime.call("live_poll", session))["items"] == [{"data": 1, "id": "a"}]


async def test_a_host_mounts_the_routes(tmp_path):
    async with (
        crank.open_runtime(workspace(tmp_path), "memory", environ=ENVIRON) as runtime,
        runtime.hooks_app() as app,
        stock_hypercorn(TrioDispatcherMiddleware({"/hooks": app})) as url,
        http_client() as http,
    ):
        assert (await post(http, url, 1)).status_code == 200
        assert await history(runtime) == [1]


@pytest.mark.timeout(240)
async def test_senders_who_retry_lose_and_repeat_nothing_though_workers_are_killed(tmp_path):
    numbers, taken, is_over = count(1), [], False
    node = GatewayProcess(workspace(tmp_path), "--workers", "2", env=ENVIRON, bounds={"lease": 4})

    async def send(http):
        while not is_over and (number := next(numbers)) < 900:
            while number not in taken:
                with suppress(httpx.TransportError):
                    if (await post(http, node.url, number, number)).is_success:
                        taken.append(number)
                await trio.sleep(0.05)

    async def more_are_taken():
        wanted = len(taken) + 20
        await eventually(lambda: len(taken) >= wanted, 90)

    await trio.to_thread.run_sync(node.start)
    try:
        async with (
            open_store(str(tmp_path / ".crank" / "store.db"), 2**32) as store,
            http_client(limits=httpx.Limits(max_keepalive_connections=0)) as http,
            trio.open_nursery() as nursery,
        ):
            for _ in range(6):
                nursery.start_soon(send, http)
            await more_are_taken()
            [feed] = await store.feeds.live_except_of(())
            os.kill((await store.nodes.leased())[feed.owner]["pid"], signal.SIGKILL)
            await more_are_taken()
            is_over = True
        async with connect(node.mcp_url) as client:
            assert sorted(await history(client)) == sorted(taken)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(node.stop)
        node.__exit__()
