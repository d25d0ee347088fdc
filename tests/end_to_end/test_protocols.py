"""From the official client, through `crank serve`, to servers built on other libraries."""

import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import mcp
import pytest

from fixtures import graphql, websocket
from fixtures.grpc_server import serve_lab
from fixtures.soap import WSDLS, node_soap_server
from fixtures.waiting import eventually
from tests.gateway import GatewayProcess, payload_of, write_workspace

STREAMS = {
    "grpc": {"method": "lab.v1.Lab/Watch", "message": {"count": 3, "hold": True}},
    "websocket": {"path": "/feed?count=3&then=wait"},
    "graphql": {"query": 'subscription { count(to: 3, then: "wait") }'},
}
NUMBER = {"grpc": "n", "websocket": "n", "graphql": "data.count"}
# Each request, where its answer is, and what that must be.
CALLS = {
    "grpc": ({"method": "lab.v1.Lab/Run", "message": {}}, "n", 1),
    "websocket": ({"path": "/echo", "send": [{"n": 7}]}, "n", 7),
    "graphql": ({"query": "{ product(id: 1) { name } }"}, "data.product.name", "Kettle"),
    "soap": (
        {
            "operation": "PlaceOrder",
            "body": {"customer": "A", "line": [{"sku": "TEA-1", "quantity": 3}]},
        },
        "total",
        "7.50",
    ),
}


def operations():
    def one(upstream, request, select, mode):
        execution = {"mode": mode} | ({"retention": "3s"} if mode != "window" else {})
        return {
            "upstream": upstream,
            "request": request,
            "execution": execution,
            "output": {"select": select},
        }

    found = {}
    for name, request in STREAMS.items():
        found |= {
            f"{name}_{mode}": one(name, request, NUMBER[name], mode)
            for mode in ("window", "session")
        }
    for name, (request, select, _) in CALLS.items():
        found |= {
            f"{name}_{mode}": one(name, request, select, mode) for mode in ("unary", "async_job")
        }
    return found


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with (
        serve_lab() as lab,
        websocket.serve() as feed,
        graphql.serve() as graph,
        node_soap_server() as soap,
    ):
        upstreams = {
            "grpc": {"protocol": "grpc", "url": lab.url},
            "websocket": {"protocol": "websocket", "url": feed.url},
            "graphql": {
                "protocol": "graphql",
                "url": graph.url,
                "subscriptions": {"transport": "sse"},
            },
            "soap": {
                "protocol": "soap",
                "wsdl": str(WSDLS / "orders.wsdl"),
                "url": f"{soap}/orders11",
            },
        }
        folder = tmp_path_factory.mktemp("protocols")
        write_workspace(folder, {"upstreams": upstreams, "operations": operations()})
        is_released = {
            "grpc": lambda: all(call.ended.is_set() for call in lab.calls),
            "websocket": lambda: feed.open_connections == 0,
            "graphql": lambda: graph.open_connections == 0,
        }
        with GatewayProcess(folder) as gateway:
            yield SimpleNamespace(url=gateway.mcp_url, folder=folder, is_released=is_released)


def stored(world, query, *values):
    with closing(sqlite3.connect(world.folder / ".crank" / "store.db")) as store:
        return store.execute(query, values).fetchall()


async def usage_of(world, tool):
    query = "SELECT mode, caller, items, outcome FROM usage_records WHERE tool = ? AND bytes > 0"
    return (await eventually(lambda: stored(world, query, tool)))[0]


@asynccontextmanager
async def calling(world):
    async with mcp.Client(world.url) as client:

        async def call(tool, **arguments):
            return payload_of((await client.call_tool(tool, arguments)).model_dump())

        yield call


@pytest.mark.parametrize("protocol", CALLS)
async def test_a_call_and_a_job(world, protocol):
    expected = {"result": CALLS[protocol][2]}
    async with calling(world) as call:
        assert await call(f"{protocol}_unary") == expected
        job_id = (await call(f"{protocol}_async_job_start"))["job_id"]
        assert await call(f"{protocol}_async_job_result", job_id=job_id, wait_ms=30_000) == expected
    assert await usage_of(world, f"{protocol}_unary") == ("unary", "local", 0, "ok")
    assert await usage_of(world, f"{protocol}_async_job_result") == ("async_job", "local", 0, "ok")


@pytest.mark.parametrize("protocol", STREAMS)
async def test_a_window_and_a_session(world, protocol):
    async with calling(world) as call:
        assert (await call(f"{protocol}_window", collect={"max_items": 3}))["items"] == [1, 2, 3]
        handle = {"session_id": (await call(f"{protocol}_session_start"))["session_id"]}
        items = []
        while len(items) < 3:
            items += (await call(f"{protocol}_session_poll", **handle))["items"]
        assert items == [1, 2, 3]
        assert (await call(f"{protocol}_session_stop", **handle))["status"] == "stopped"
    await eventually(world.is_released[protocol])
    assert await usage_of(world, f"{protocol}_window") == ("window", "local", 3, "ok")


async def test_finished_work_leaves_no_row_behind(world):
    async with calling(world) as call:
        assert (await call("grpc_async_job_start"))["status"] == "running"
        started = await call("grpc_session_start", collect={"until": "@ == `2`"})
        assert (await call("grpc_session_poll", session_id=started["session_id"]))["items"]
    records = ("stream_sessions", "async_jobs", "session_items", "job_results", "transitions")
    for table in (*records, "recovery_plans", "recovery_tokens"):
        await eventually(lambda table=table: not stored(world, f"SELECT 1 FROM {table}"), 60)
