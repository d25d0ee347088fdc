"""The demo's WebSocket operations, and others in the remaining modes, from workspace to payload."""

import json
import shutil
from pathlib import Path

import pytest

import crank
from crank.demo import websocket_upstream
from fixtures import websocket
from fixtures.waiting import eventually
from tests.imports import run_import


@pytest.fixture
async def demo(tmp_path):
    fragment = Path(websocket_upstream.__file__).parent / "workspace/operations/websocket.yaml"
    shutil.copy(fragment, tmp_path / "crank.yaml")
    async with websocket_upstream.serve() as url:
        environ = {"DEMO_WEBSOCKET_URL": url}
        async with crank.open_runtime(tmp_path, store="memory", environ=environ) as runtime:
            yield runtime


async def test_the_demo_gives_a_quote_or_its_refusal(demo):
    quote = await demo.call("get_quote", {"product": "mug", "quantity": 10})
    assert quote["result"]["total"] == 72
    with pytest.raises(crank.ToolError) as caught:
        await demo.call("get_quote", {"product": "mug", "quantity": 501})
    assert caught.value.details["ack"]["ok"] is False


async def test_reconnecting_subscribes_again_and_jobs_run_to_the_end(tmp_path):
    reconnecting = {"mode": "session", "streaming": {"reconnect": {"backoff": "1ms"}}}
    job = {"mode": "async_job"}
    subscribe = {"script": [{"n": 1}, {"do": "drop"}]}
    operations = {
        "flaky": {"request": {"path": "/script", "send": [subscribe]}, "execution": reconnecting},
        "whole": {"request": {"path": "/feed?count=3&bad=1"}, "execution": job},
        "asked": {"request": {"path": "/echo", "send": ["hi"]}, "execution": job},
    }
    with websocket.serve() as server:
        workspace = {
            "upstreams": {"ws": {"protocol": "websocket", "url": server.url, "heartbeat": None}},
            "operations": {name: each | {"upstream": "ws"} for name, each in operations.items()},
        }
        (tmp_path / "crank.yaml").write_text(json.dumps(workspace))
        async with crank.open_runtime(tmp_path, store="memory") as runtime:
            session = {"session_id": (await runtime.call("flaky_start"))["session_id"]}
            while (await runtime.call("flaky_poll", session))["cursor"] < 2:
                pass
            assert [peer.frames for peer in server.peers[:2]] == [[subscribe]] * 2
            await runtime.call("flaky_stop", session)

            results = []
            for name in ("whole", "asked"):
                job_id = (await runtime.call(f"{name}_start"))["job_id"]
                waiting = {"job_id": job_id, "wait_ms": 30_000}
                results.append((await runtime.call(f"{name}_result", waiting))["result"])
            items = [{"n": 1}, {"n": 2}, {"n": 3}]
            assert results == [{"items": items, "item_count": 3, "malformed": 1}, "hi"]
            await eventually(lambda: not server.open_connections)


async def test_public_descriptions_send_what_they_demand(shared, tmp_path):
    async def exchange(link):
        await link.send({"event": "heartbeat"})
        await link.send({"event": "systemStatus"})
        await link.send(await link.receive() | {"event": "pong"})

    manifest = json.loads((shared / "corpus/manifest.json").read_text())
    with websocket.serve(exchange) as server:
        for entry in (each for each in manifest if each["kind"] == "asyncapi"):
            source, name = shared / "corpus" / entry["entry"], entry["name"]
            await run_import(source, tmp_path, kind="asyncapi", name=name, url=server.url)
        one = {"collect": {"max_items": 1}}
        subscription = {"pair": ["XBT/EUR"], "subscription": {"name": "ticker"}}
        async with crank.open_runtime(tmp_path, store="memory") as runtime:
            await runtime.call("watch_v1_marketdata", {"symbol": "btcusd", "bids": False} | one)
            await runtime.call("receive_subscribe_request", subscription | one)
            pong = await runtime.call("receive_ping", {"reqid": 7})
            status = await runtime.call("system_status", one)
        await eventually(lambda: not server.open_connections)
    assert server.peers[0].path == "/v1/marketdata/btcusd?bids=false"
    assert server.peers[1].frames == [{"event": "subscribe"} | subscription]
    assert pong["result"] == {"event": "pong", "reqid": 7}
    assert status["items"] == [{"event": "systemStatus"}]
