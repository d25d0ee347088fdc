"""`crank serve` as a real process."""

import signal
import socket
import subprocess
import sys

import pytest
import trio

from crank.server.listening import Address
from fixtures.waiting import eventually
from tests.gateway import CRANK, LEGACY, GatewayProcess, connect


def refusal(folder, *arguments):
    command = [*CRANK, "serve", "--workspace", folder, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr


async def test_it_survives_a_kill_and_ends_cleanly_on_either_signal(folder, upstream, key):
    answers = []

    async def hold(client):
        answers.append(await client.call("hold", {"key": key}))

    with GatewayProcess(folder) as gateway:
        async with connect(gateway.mcp_url, LEGACY) as client:
            client.url = gateway.restart().mcp_url
            async with client.stream() as events, trio.open_nursery() as nursery:
                nursery.start_soon(hold, client)
                await eventually(lambda: upstream.open[key])
                gateway.process.send_signal(signal.SIGTERM)
                assert await events.next() is None
                upstream.released.add(key)
            await eventually(lambda: gateway.process.poll() is not None)
        assert answers == [{"result": {"released": key}}]
        assert gateway.process.returncode == 0
        assert gateway.start().stop(signal.SIGINT) == 0
        assert gateway.log.endswith("/mcp\nShutting down.\n")


def test_a_busy_port_is_a_clear_error(folder):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in refusal(folder, "--port", str(port))
    assert not (folder / ".crank").exists()


def test_open_access_beyond_loopback_needs_a_flag(folder):
    assert "--allow-anonymous" in refusal(folder, "--host", "0.0.0.0", "--port", "0")


def test_a_folder_without_a_workspace_is_a_clear_error(tmp_path):
    assert "crank init" in refusal(tmp_path, "--port", "0")


@pytest.mark.parametrize(
    ("host", "ip", "expected"),
    [("0.0.0.0", "0.0.0.0", "127.0.0.1"), ("::", "::", "[::1]"), ("localhost", "::1", "localhost")],
)
def test_the_printed_url_can_be_opened(host, ip, expected):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
        assert Address(host, ip).url(listening) == f"http://{expected}:{port}"


def test_only_the_command_changes_the_process():
    script = """
import gc, logging, resource, signal
hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
def state():
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return gc.get_threshold(), list(logging.root.handlers), limit, signal.getsignal(signal.SIGTERM)
before = state()
import crank.cli.serve, crank.cli.stdio, crank.mcp.stdio, crank.server.gateway
assert state() == before
from crank.cli.process import prepare_process, tune_collector
prepare_process("info")
tune_collector()
assert all(old != new for old, new in zip(before[:3], state()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
