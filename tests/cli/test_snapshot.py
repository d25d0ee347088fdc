"""`crank snapshot` and `crank state`."""

import json
from functools import partial

import trio
from click.testing import CliRunner

from crank.cli import main
from crank.snapshots import Normaliser
from fixtures.rest import serve_rest
from tests.runtimes import operation, write_workspace

CASES = {"total": {"tool": "order", "select": "result.total"}, "feed": {"tool": "feed_start"}}


async def crank(folder, *arguments):
    invoke = partial(CliRunner().invoke, main, [*arguments, "--workspace", str(folder)])
    return await trio.to_thread.run_sync(invoke)


async def test_a_difference_is_shown_and_only_update_approves_it(tmp_path):
    operations = {
        "order": operation("/orders/1", description="Old."),
        "feed": operation("/events", "session"),
    }
    approved = tmp_path / "snapshots" / "call.total.approved.json"
    async with serve_rest() as server:
        write_workspace(tmp_path, server.url, operations, snapshots=CASES)
        assert ((await crank(tmp_path, "snapshot")).exit_code, approved.exists()) == (1, False)
        assert (await crank(tmp_path, "snapshot", "--update")).exit_code == 0
        assert approved.read_text() == "42\n"
    approved.write_bytes(b"\xef\xbb\xbf42\r\n")
    async with serve_rest() as server:  # another port, other handles, a later time
        write_workspace(tmp_path, server.url, operations, snapshots=CASES)
        assert json.loads((await crank(tmp_path, "snapshot")).stdout) == {
            "compared": 4,
            "different": [],
        }
        operations["order"]["description"] = "New."
        write_workspace(tmp_path, server.url, operations, snapshots={"feed": CASES["feed"]})
        changed = await crank(tmp_path, "snapshot")
    assert changed.exit_code == 1
    assert '-      "description": "Old.",\n+      "description": "New.",' in changed.stderr
    assert approved.name in json.loads(changed.stdout)["different"]


def test_paths_and_versions_are_normalised(tmp_path):
    normalise = Normaliser(tmp_path, "1.2.3")
    assert normalise({"a": [f"{tmp_path}/x", "crank/1.2.3", "1.2.3"]}) == {
        "a": ["<workspace>/x", "crank/<version>", "1.2.3"]
    }


async def test_state_prints_the_overview(tmp_path):
    write_workspace(tmp_path, "http://127.0.0.1:9", {"feed": operation("/events", "session")})
    state = json.loads((await crank(tmp_path, "state")).stdout)
    assert (state["schema_version"], state["sessions"]["running"], state["nodes"]) == (1, 0, [])
    assert state["operations"][0]["tools"] == ["feed_start", "feed_poll", "feed_stop"]
    assert "session" in state["capabilities"]["grpc"]["modes"]
