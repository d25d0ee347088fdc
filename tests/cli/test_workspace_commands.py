"""`crank init`, `check`, `tools` and `call`, as a person or a script runs them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pexpect
import pytest
from click.testing import CliRunner

from crank.cli import main
from tests.gateway import CRANK
from tests.runtimes import operation, write_workspace

WORKSPACE = """\
upstreams:
  shop: {protocol: rest, url: URL, auth: {type: bearer, token: "${file.token}"}}
operations:
  get_order:
    description: "Fetch one order.\\e[2J"
    upstream: shop
    input: {type: object, properties: {id: {type: string}, note: {type: string}}, required: [id]}
    request: {path: "/orders/${args.id}", query: {note: "${args.note}"}}
    output: {redact: [card_number]}
  refused: {upstream: shop, request: {path: /status/418}}
  few:
    upstream: shop
    request: {path: /lines, query: {count: 5, interval: 0}}
    execution: {mode: session, streaming: {max_items: 2}}
  broken:
    upstream: shop
    request: {path: /lines, query: {drop_after: 1}}
    execution: {mode: session}
  endless: {upstream: shop, request: {path: /lines}, execution: {mode: session}}
  export:
    upstream: shop
    input: {type: object, properties: {checks: {type: integer}, outcome: {type: string}}}
    request:
      method: POST
      path: /exports
      query: {style: monitor, checks: "${args.checks}", outcome: "${args.outcome}"}
    execution: {mode: async_job, job: {poll_interval: 20ms}}
  stuck:
    upstream: shop
    request: {method: POST, path: /exports, query: {style: bare, checks: 100000}}
    execution:
      mode: async_job
      job:
        status: {path: "/jobs/${reply.id}"}
        cancel: {method: DELETE, path: "/jobs/${reply.id}"}
        done: status == 'Succeeded'
        progress: '{progress: `2`, total: `5`}'
        poll_interval: 50ms
toolsets:
  support: {tools: [{operation: get_order, as: order}, {operation: few, as: feed}]}
"""


@pytest.fixture(scope="module")
def upstream():
    command = [sys.executable, "-m", "fixtures.rest"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "my café"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def shop(folder, upstream):
    (folder / "crank.yaml").write_text(WORKSPACE.replace("URL", upstream))
    (folder / "token").write_text("hunter2-hunter2\n")
    return folder


def crank(*args):
    return CliRunner().invoke(main, args, catch_exceptions=False)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_new_workspace_passes_its_check(folder):
    assert crank("init", "--workspace", "a/b").exit_code == 0
    checked = crank("check", "--workspace", "a/b")
    assert (checked.exit_code, checked.stdout) == (0, "")
    assert checked.stderr.endswith(" tokens.\nNo problems found.\n")


def test_a_new_workspaces_commented_examples_are_sound(folder, monkeypatch):
    crank("init")
    head, body = (folder / "crank.yaml").read_text().split("version: 1")
    (folder / "crank.yaml").write_text(head + re.sub(r"(?m)^( *)# ", r"\1", body))
    monkeypatch.setenv("SHOP_TOKEN", "token")
    assert crank("check").stderr.endswith(" tokens.\nNo problems found.\n")
    assert "export_start(" in crank("tools").stdout


@pytest.mark.parametrize("name", ["crank.yaml", "crank.yml"])
def test_init_never_overwrites(folder, name):
    (folder / name).write_text("mine")
    result = crank("init")
    assert (result.exit_code, "already exists" in result.stderr) == (2, True)
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize("command", [["check"], ["tools"], ["call", "anything"]])
def test_without_a_workspace_a_command_says_to_make_one(folder, command):
    result = crank(*command)
    assert (result.exit_code, result.stdout, "crank init" in result.stderr) == (2, "", True)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("command", [["check"], ["check", "--json"], ["tools", "--json"]])
def test_each_toolsets_cost_is_shown_with_advice_past_what_clients_take(folder, command):
    operations = {f"get_{n}": operation("/", description="word " * 250) for n in range(110)}
    toolsets = {
        "few": {"tools": ["get_1"]},
        "all": {"tools": ["*"]},
        "found": {"tools": ["*"], "discovery": "search"},
    }
    write_workspace(folder, "http://127.0.0.1:9", operations, toolsets=toolsets)
    result = crank(*command)
    assert result.exit_code == 0
    assert re.search(
        r"Toolset `few`: 2 tools, about [45]\d\d tokens\.\n"
        r"Toolset `all`: 111 tools, about 4\d,\d{3} tokens\.\n"
        r" +Windsurf takes 100 tools; Claude Code warns above 25,000 tokens\.\n"
        r" +fix: give agents the toolset `found`, which has these tools by search\n"
        r"Toolset `found`: 4 tools, about \d{3} tokens; 110 more by search\.\n(?! )",
        result.stderr,
    )
    assert "tokens" not in result.stdout
    assert "discovery: search" not in result.stderr
    toolsets["found"]["exclude"] = ["get_1"]
    write_workspace(folder, "http://127.0.0.1:9", operations, toolsets=toolsets)
    assert "fix: set `discovery: search` on it" in crank(*command).stderr


def test_check_reports_the_loaders_and_the_runtimes_faults_together(folder):
    (folder / "crank.yaml").write_text("""\
upstreams:
  shop:
    protocol: rest
    url: http://127.0.0.1:1
    heders: {}
    auth: {type: bearer, token: "${env.NEVER_SET}"}
operations:
  get:
    upstream: shop
    request: {path: "/${args.id}"}
    output: {select: "a["}
""")
    result = crank("check", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (2, False)
    errors = [each for each in report["problems"] if each["severity"] == "error"]
    assert [each["line"] for each in errors] == [5, 6, 10, 11]
    assert all(each["fix"] for each in errors)
    assert "crank.yaml:5: error: upstreams.shop.heders: unknown key" in result.stderr


def test_a_warning_alone_passes(shop):
    with (shop / "crank.yaml").open("a") as file:
        file.write("  dotted: {tools: [{operation: refused, as: a.b}]}")
    result = crank("check")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (0, "0 errors, 1 warning.")


def test_the_schema_needs_no_workspace(folder):
    assert "upstreams" in json.loads(crank("check", "--schema").stdout)["properties"]


def test_tools_are_listed_for_people_and_for_programs(shop):
    assert "get_order(id, note?)\n    Fetch one order.\\u001b[2J" in crank("tools").stdout
    tools = json.loads(crank("tools", "--json", "--toolset", "support").stdout)["tools"]
    assert [tool["name"] for tool in tools[:4]] == ["order", "feed_start", "feed_poll", "feed_stop"]
    assert not (shop / ".crank").exists()
    unknown = crank("tools", "--toolset", "suport")
    assert (unknown.exit_code, "did you mean `support`" in unknown.stderr) == (2, True)


def test_a_call_prints_its_payload(shop):
    result = crank("call", "order", "--toolset", "support", "--args", '{"id": "7"}')
    assert result.exit_code == 0
    assert lines(result.stdout) == [
        {"result": {"id": "7", "total": 42, "card_number": "[redacted]"}}
    ]


@pytest.mark.parametrize(
    ("args", "status", "code"),
    [
        (["refused"], 1, "upstream_error"),
        (["get_order"], 1, "invalid_arguments"),
        (["get_order", "--dry-run"], 1, "invalid_arguments"),
        (["get_ordr"], 2, "invalid_arguments"),
        (["get_order", "--toolset", "absent"], 2, "invalid_arguments"),
    ],
)
def test_an_error_is_json_too(shop, args, status, code):
    result = crank("call", *args)
    assert (result.exit_code, json.loads(result.stdout)["error"]["code"]) == (status, code)


@pytest.mark.parametrize("text", ["{id: 7}", "[]", "", "[" * 5000], ids=len)
def test_arguments_must_be_a_json_object(shop, text):
    result = crank("call", "get_order", "--args", text)
    assert (result.exit_code, result.stdout, "Write it like" in result.stderr) == (2, "", True)


def test_a_dry_run_sends_nothing_and_masks_the_credential(shop, upstream):
    result = crank("call", "get_order", "--args", '{"id": "dry"}', "--dry-run")
    assert result.exit_code == 0
    assert f"{upstream}/orders/dry" in result.stdout
    assert "hunter2" not in result.output
    assert "GET /orders/dry" not in httpx.get(f"{upstream}/stats").json()["requests"]


def test_a_rest_call_imports_no_other_protocols_libraries(shop):
    command = [sys.executable, "-X", "importtime", "-m", "crank", "call", "refused"]
    imported = set(subprocess.run(command, capture_output=True, text=True).stderr.split())
    assert "sqlalchemy" in imported  # so the list is of a call that opened its runtime
    assert not imported & {"zeep", "grpclib", "graphql", "quart", "hypercorn", "prompt_toolkit"}


@pytest.mark.parametrize("name", ["check", "tools"])
def test_looking_at_a_workspace_imports_no_database_library(shop, name):
    command = [sys.executable, "-X", "importtime", "-m", "crank", name]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "crank.runtime.catalog" in done.stderr
    assert "sqlalchemy" not in done.stderr


def test_a_session_is_followed_until_it_is_drained(shop):
    result = crank("call", "feed_start", "--toolset", "support")
    start, *polls = lines(result.stdout)
    assert (result.exit_code, start["cursor"], polls[-1]["status"]) == (0, 0, "stopped")
    assert [item["n"] for poll in polls for item in poll["items"]] == [1, 2, 3, 4, 5]


def test_a_failed_session_fails_the_command(shop):
    result = crank("call", "broken_start")
    assert (result.exit_code, lines(result.stdout)[-1]["status"]) == (1, "failed")


def test_a_job_is_followed_to_its_result(shop):
    result = crank("call", "export_start")
    start, *_, status, last = lines(result.stdout)
    assert (result.exit_code, status["job_id"], status["status"]) == (
        0,
        start["job_id"],
        "completed",
    )
    assert last["result"]["rows"] == [1, 2, 3]


def test_a_failed_job_ends_with_its_error(shop):
    result = crank("call", "export_start", "--args", '{"outcome": "failed"}')
    assert (result.exit_code, lines(result.stdout)[-1]["error"]["code"]) == (1, "upstream_error")


@pytest.fixture
def endless(shop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*CRANK, "call", "endless_start"], text=True, **pipes) as process:
        assert json.loads(process.stdout.readline())["status"] == "running"
        yield process
        process.kill()


def test_ctrl_c_stops_a_session_cleanly(endless):
    endless.send_signal(signal.SIGINT)
    last = endless.stdout.readlines()[-1]
    assert (endless.wait(60), endless.stderr.read()) == (0, "")
    assert json.loads(last)["status"] == "stopped"


def test_a_closed_pipe_ends_the_command_quietly(endless):
    endless.stdout.close()
    assert (endless.wait(60), endless.stderr.read()) == (0, "")


def test_on_a_terminal_a_job_has_a_bar_and_ctrl_c_cancels_it(shop):
    environ = {**os.environ, "TERM": "xterm"}
    with pexpect.spawn(
        CRANK[0], [*CRANK[1:], "call", "stuck_start"], env=environ, timeout=60
    ) as child:
        child.expect("40%")
        child.sendintr()
        child.expect('"status":"cancelled","upstream_cancelled":true')
        child.expect(pexpect.EOF)
        assert b"Traceback" not in child.before
        child.wait()
    assert child.exitstatus == 130


def test_a_store_url_of_no_known_form_is_a_bad_call():
    result = CliRunner().invoke(main, ["call", "any", "--store", "mysql://u:hunter2@localhost/db"])
    assert result.exit_code == 2
    assert "sqlite:///PATH" in result.stderr
    assert "hunter2" not in result.output
