"""`crank serve --workers`, and draining on a signal."""

import os
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest
import trio
from click.testing import CliRunner

from crank.cli import main
from fixtures.waiting import eventually
from tests.cluster.history import faults_in
from tests.cluster.rig import open_cluster, open_workload, submissions_to
from tests.gateway import CRANK, LEGACY, connect, http_client

pytestmark = pytest.mark.timeout(240)


def new_connections():
    return http_client(limits=httpx.Limits(max_keepalive_connections=0))


async def pids_of(cluster):
    return {facts["pid"] for facts in (await cluster.store.nodes.leased()).values()}


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


async def test_workers_share_a_port_a_token_and_metrics_and_are_restarted(tmp_path, store_url):
    async with open_cluster(tmp_path, store_url, 1, "--workers", "2") as cluster:
        [node], first = cluster.nodes, await pids_of(cluster)
        assert len(first) == 2
        [token] = re.findall(r"#token=(\S+)", node.log)
        for _ in range(10):
            await cluster.clients[0].call("order")
        async with new_connections() as http:
            for _ in range(6):
                headers = {"authorization": f"Bearer {token}"}
                text = (await http.get(f"{node.url}/metrics", headers=headers)).text
                assert "\ncrank_processes 2.0\n" in text
                assert '\ncrank_calls_total{outcome="ok",tool="order"} 10.0\n' in text

        async with open_workload(cluster, sessions=3) as workload:
            leased = await cluster.store.nodes.leased()
            victim = leased[(await cluster.record(next(iter(workload.cursors)))).owner]["pid"]
            os.kill(victim, signal.SIGKILL)

            async def is_replaced():
                return await pids_of(cluster) - first

            await eventually(is_replaced, 60)
            await workload.progress()
        assert faults_in(workload.history) == []

        assert await cluster.stop(0) == 0
        assert await pids_of(cluster) <= {victim}
        assert is_closed(node.url)
        assert node.log.count("Crank is serving") == node.log.count("Shutting down") == 1


async def test_workers_hand_over_and_end_when_their_parent_is_killed(tmp_path):
    async with open_cluster(tmp_path, str(tmp_path / "db"), 1, "--workers", "2") as cluster:
        session = (await cluster.clients[0].call("gated_start"))["session_id"]
        await cluster.kill(0)

        async def have_left():
            return not await cluster.store.nodes.leased(or_lapsed=True)

        await eventually(have_left, 60)
        await eventually(lambda: is_closed(cluster.nodes[0].url))
        record = await cluster.record(session)
        assert (record.status, record.owner) == ("running", None)


def test_a_fault_in_the_workspace_is_told_once(tmp_path):
    (tmp_path / "crank.yaml").write_text("version: 1\nupstreems: {}\n")
    command = [*CRANK, "serve", "--workspace", tmp_path, "--port", "0", "--workers", "3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("crank.yaml:2")) == (2, 1)


def test_workers_refuse_a_store_in_memory(monkeypatch):
    monkeypatch.setattr("crank.cli.serve.prepare_process", lambda *_: None)
    result = CliRunner().invoke(main, ["serve", "--workers", "2", "--store", "memory"])
    assert (result.exit_code, "cannot share a store in memory" in result.stderr) == (2, True)


CRASHING = """
import os, socket, sys, time
from crank.server.workers import Workers

def serve(worker):
    worker.report_serving("serving")
    print("started", flush=True)
    time.sleep(0.05)
    os._exit(3)

sys.exit(Workers(1, serve, socket.socket(), 0).run())
"""


def test_a_gateway_whose_workers_keep_ending_stops():
    command = [sys.executable, "-c", CRASHING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.count("started")) == (1, 6)
    assert "the workers keep ending" in done.stderr


async def test_sigterm_hands_over_at_once_and_waits_only_for_what_cannot_move(tmp_path):
    arguments = ("--drain-timeout", "600")
    async with open_cluster(tmp_path, str(tmp_path / "db"), 2, *arguments) as cluster:
        leaving, staying = cluster.clients
        async with connect(cluster.nodes[0].mcp_url, LEGACY) as legacy:
            session = (await legacy.call("gated_start"))["session_id"]
            jobs = {
                tool: (await leaving.call(f"{tool}_start", {"key": tool}))["job_id"]
                for tool in ("held", "slow")
            }
            await eventually(lambda: len(submissions_to(cluster.upstream)) == 2)
            cluster.nodes[0].process.terminate()
            await cluster.taken_over([session, jobs["held"]], by=1)
            assert await cluster.holder_of(jobs["slow"]) == 0
            ready = await legacy.http.get(f"{cluster.nodes[0].url}/readyz")
            assert (ready.status_code, ready.json()) == (503, {"status": "shutting_down"})

            cluster.upstream.gate.opened.set()
            assert await trio.to_thread.run_sync(cluster.nodes[0].process.wait, 60) == 0
            legacy.url = cluster.nodes[1].mcp_url  # with the other node's Mcp-Session-Id
            assert await legacy.call("slow_result", {"job_id": jobs["slow"]}) == {
                "result": {"key": "slow"}
            }

        cluster.upstream.gate.opened = trio.Event()
        unfinished = (await staying.call("slow_start", {"key": "late"}))["job_id"]
        cluster.nodes[1].process.terminate()
        await eventually(lambda: "Shutting down" in cluster.nodes[1].log)
        assert await trio.to_thread.run_sync(cluster.nodes[1].stop, signal.SIGINT) == 0
        assert (await cluster.record(unfinished)).error["code"] == "interrupted"
