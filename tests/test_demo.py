"""The demo as a newcomer meets it, and its approved contract."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import trio

from crank.demo import WORKSPACE, copy_workspace, serve_upstreams
from tests.gateway import CRANK, connect
from tests.runtimes import drain


@pytest.fixture(scope="module")
def demo_url():
    command = [*CRANK, "demo", "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as demo:
        try:
            yield json.loads(demo.stdout.readline())["mcpServers"]["crank"]["url"]
        finally:
            demo.send_signal(signal.SIGINT)
            _, log = demo.communicate(timeout=60)
    assert (demo.returncode, "Traceback" in log) == (0, False), log


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("watch_sales", {}),
        ("watch_stock", {}),
        ("watch_price", {"product": "mug"}),
        ("watch_reviews", {}),
    ],
)
async def test_every_streaming_protocol_has_a_window(demo_url, tool, arguments):
    async with connect(demo_url) as client:
        payload = await client.call(tool, {**arguments, "collect": {"until": "@"}})
    assert (payload["item_count"], payload["stop_reason"]) == (1, "until")


async def test_a_session_takes_messages(demo_url):
    async with connect(demo_url) as client:
        collect = {"until": "product == 'kettle'"}
        started = await client.call("price_board_start", {"product": "mug", "collect": collect})
        message = {"action": "subscribe", "product": "kettle"}
        sent = await client.call(
            "price_board_send", {"session_id": started["session_id"], "message": message}
        )
        assert sent["status"] == "running"
        items, _ = await drain(client, "price_board", started["session_id"])
    assert items[-1]["product"] == "kettle"


async def test_a_toolset_serves_soap_under_another_name(demo_url):
    async with connect(f"{demo_url}/support") as client:
        refused = await client.call("shipping", {"country": "AQ", "weight_kg": 2})
    assert refused["error"]["details"]["fault"]["reason"]


async def snapshot(folder, variables, *options):
    done = await trio.run_process(
        [*CRANK, "snapshot", "--workspace", str(folder), *options],
        env={**os.environ, **variables},
        check=False,
        capture_stdout=True,
        capture_stderr=True,
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr.decode()


async def test_the_demo_matches_its_approved_snapshots(tmp_path):
    """After a change that is meant, approve it with `CRANK_APPROVE=1 pytest tests/test_demo.py`."""
    copy_workspace(tmp_path)
    approving = ["--update"] * ("CRANK_APPROVE" in os.environ)
    async with serve_upstreams() as variables:
        status, report, diff = await snapshot(tmp_path, variables, *approving)
    if approving:
        shutil.rmtree(WORKSPACE / "snapshots", ignore_errors=True)
        shutil.copytree(tmp_path / "snapshots", WORKSPACE / "snapshots")
    assert (status, report["compared"]) == (0, 10), diff
