"""Servers of others: imported with the command, and then used through a gateway."""

import shlex
import subprocess
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest
import trio

from fixtures.waiting import eventually
from tests.gateway import CRANK, GatewayProcess, connect, serve, write_workspace
from tests.protocols.mcp.rig import JOB, node_server
from tests.recipes.harness import Server, installed, outcome, take

QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
ANY = {"type": "object", "additionalProperties": True}


async def imported(folder, source, **more):
    """Import a URL or a command as `up`, beside more operations on it."""
    operations = {name: {"upstream": "up", **each} for name, each in more.items()}
    write_workspace(folder, {"operations": operations})
    source = source if isinstance(source, str) else shlex.join(map(str, source))
    await trio.run_process([*CRANK, "import", "mcp", source, "--name", "up"], cwd=folder)
    return folder


@asynccontextmanager
async def through_gateway(folder):
    async with serve(folder) as gateway, connect(gateway.mcp_url) as client:
        yield client
        assert (await gateway.runtime.overview())["warnings"] == []


async def progress_of(client, tool, job):
    async def progress():
        return (await client.call(f"{tool}_status", {"job_id": job["job_id"]}))["progress"]

    return await eventually(progress)


@pytest.mark.parametrize(
    ("transport", "path"), [("stdio", ""), ("streamableHttp", "/mcp"), ("sse", "/sse")]
)
async def test_server_everything(tmp_path, transport, path):
    command, uri = node_server("server-everything", transport), "demo://resource/dynamic/text/1"
    more = {
        "long": {"input": ANY, "request": {"tool": "trigger-long-running-operation"}, **JOB},
        "updates": {"request": {"resource": uri}, "execution": {"mode": "session"}},
    }
    with Server(tmp_path, command, env={"PORT": "{port}"}) if path else nullcontext() as server:
        folder = await imported(tmp_path / "w", server.url + path if path else command, **more)
        async with through_gateway(folder) as client:
            research = await client.call("simulate_research_query_start", {"topic": "kettles"})
            assert await client.call("echo", {"message": "hi"}) == {"result": "Echo: hi"}
            weather = await client.call("get_structured_content", {"location": "Chicago"})
            assert weather["result"].keys() == {"temperature", "conditions", "humidity"}
            answer = await client.ask("tools/call", {"name": "get_tiny_image"})
            assert answer["result"]["content"][1]["mimeType"] == "image/png"

            job = await client.call("long_start", {"duration": 1, "steps": 20})
            assert (await progress_of(client, "long", job))["total"] == 20
            assert "completed" in (await outcome(client, "long", job))["result"]

            session = await client.call("updates_start")
            await client.call("toggle_subscriber_updates")
            [update, *_] = await take(client, "updates", session, 1)
            assert (update["uri"], update["data"][:11]) == (uri, "Resource 1:")

            report = await outcome(client, "simulate_research_query", research)
            assert "Research Report: kettles" in report["result"]
            if transport == "streamableHttp":
                await client.call("updates_stop", {"session_id": session["session_id"]})
                await trio.to_thread.run_sync(lambda: (server.kill(), server.start()))
                assert (await client.call("get_sum", {"a": 1, "b": 2})).keys() == {"result", "note"}


async def test_server_filesystem(tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "large.txt").write_text("A line of text.\n" * 130_000 + "The end.")
    folder = await imported(tmp_path / "w", node_server("server-filesystem", files))
    async with through_gateway(folder) as client:
        cut = await client.call("read_text_file", {"path": str(files / "large.txt")})
        asked = {"result_id": cut["result_id"], "select": "content", "offset": 16 * 130_000}
        assert (await client.call("crank_read", asked))["result"] == "The end."
        error = (await client.call("read_text_file", {"path": str(folder / "crank.yaml")}))["error"]
        assert (error["code"], "Access denied" in error["details"]["reply"]) == (
            "upstream_error",
            True,
        )


async def test_mcp_server_git(tmp_path):
    git = installed("git")
    await trio.run_process([git, "init", tmp_path / "r"], stdout=subprocess.DEVNULL)
    (tmp_path / "r" / "new.txt").touch()
    command = [f"GIT_PYTHON_GIT_EXECUTABLE={git}", installed("mcp-server-git")]
    async with through_gateway(await imported(tmp_path / "w", command)) as client:
        status = await client.call("git_status", {"repo_path": str(tmp_path / "r")})
        assert "new.txt" in status["result"]


@pytest.fixture(scope="module")
def fastmcp(tmp_path_factory):
    command = ["python", Path(__file__).with_name("fastmcp_app.py"), "{port}"]
    with Server(tmp_path_factory.mktemp("fastmcp"), command, env=QUIET) as server:
        yield f"{server.url}/mcp"


async def test_fastmcp(tmp_path, fastmcp):
    more = {
        "index": {"input": ANY, "request": {"tool": "reindex"}, **JOB},
        "state": {"request": {"resource": "wiki://state"}},
        "states": {"request": {"resource": "wiki://state"}, "execution": {"mode": "session"}},
    }
    async with through_gateway(await imported(tmp_path, fastmcp, **more)) as client:
        session = await client.call("states_start")
        assert await client.call("edit", {"title": "Café"}) == {"result": {"title": "Café"}}
        assert (await take(client, "states", session, 1))[0]["data"]["edits"] == 1
        assert "licitation" in str((await client.call("confirm"))["error"])

        job = await client.call("index_start", {"seconds": 60})
        told = {"progress": 1, "total": 4, "message": "Reading"}
        assert await progress_of(client, "index", job) == told
        await client.call("index_cancel", {"job_id": job["job_id"]})

        async def has_stopped():
            return (await client.call("state"))["result"]["cancelled"]

        await eventually(has_stopped)


async def test_fastmcps_task_is_followed_after_the_gateway_is_killed(tmp_path, fastmcp):
    more = {"save": {"input": ANY, "request": {"tool": "export"}, **JOB}}
    with GatewayProcess(await imported(tmp_path, fastmcp, **more)) as gateway:
        async with connect(gateway.mcp_url) as client:
            await client.call("export", {"held": False})
            job = await client.call("save_start", {"held": True})
            assert await progress_of(client, "save", job) == "Writing"
        await trio.to_thread.run_sync(gateway.restart)
        async with connect(gateway.mcp_url) as client:
            await client.call("release")
            assert (await outcome(client, "save", job))["result"] == {"pages": 12}
