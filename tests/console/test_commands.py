"""`crank run` over a pipe, and `crank console` in a pseudo-terminal."""

import io
import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import pexpect
import pytest
import trio
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from crank.access.keys import Keys
from crank.bounds import Bounds
from crank.console import prompt
from crank.console.client import console_address
from crank.console.display import printable
from crank.server.gateway import open_gateway
from fixtures.chat import calls, hangs, says
from fixtures.waiting import eventually
from tests.console.support import connect, open_scene, open_upstreams
from tests.gateway import CRANK, PATIENCE

NOISE = "a\x1b]0;title\x07b\x1b[2Jc\x9b31md\re\u202ef"


def frames_in(output):
    frames = [json.loads(line) for line in output.splitlines()]
    assert [each["type"] for each in frames] == ["log_entry"] * (len(frames) - 1) + [
        "task_complete"
    ]
    return frames


async def crank(*arguments, **options):
    options = {"capture_stdout": True, "capture_stderr": True, "check": False, **options}
    return await trio.run_process([*CRANK, *map(str, arguments)], **options)


async def test_run_prints_events_and_exits_by_the_completion(tmp_path):
    async with open_upstreams(tmp_path, calls(("order", {"id": "7"})), says(NOISE)):
        done = await crank("run", "Price?", "--toolset", "support", "--workspace", tmp_path)
        empty = await crank("run", "", "--workspace", tmp_path)
    assert (done.returncode, done.stderr) == (0, b"")
    assert frames_in(done.stdout)[-1]["summary"] == NOISE
    assert "\x9b".encode() not in done.stdout
    assert b"[redacted]" in done.stdout
    assert empty.returncode == 1
    assert frames_in(empty.stdout)[-1]["success"] is False


async def test_run_completes_even_without_a_workspace(tmp_path):
    done = await crank("run", "Go.", "--workspace", tmp_path)
    assert done.returncode == 2
    assert b"crank.yaml" in done.stderr
    assert frames_in(done.stdout)[-1]["success"] is False


async def test_ctrl_c_ends_a_run_with_one_completion(tmp_path):
    async with open_upstreams(tmp_path, calls(("feed_start", {})), hangs) as (_, chat):
        command = [*CRANK, "run", "Go.", "--workspace", str(tmp_path)]
        with (tmp_path / "out").open("wb") as out:
            async with trio.open_nursery() as nursery:
                start = partial(trio.run_process, command, stdout=out, stderr=out, check=False)
                process = await nursery.start(start)
                await eventually(lambda: len(chat.bodies) == 2, 60)
                process.send_signal(signal.SIGINT)
    *_, stopped, completion = frames_in((tmp_path / "out").read_bytes())
    assert process.returncode == 1
    assert stopped["message"].endswith("is stopped.")
    assert completion["error"]["code"] == "interrupted"


class Screen:
    def __init__(self, url, home):
        env = {**os.environ, "TERM": "xterm", "XDG_CONFIG_HOME": str(home), "HOME": str(home)}
        env["PROMPT_TOOLKIT_NO_CPR"] = "1"
        arguments = [*CRANK[1:], "console", "--url", url]
        self.child = pexpect.spawn(CRANK[0], arguments, env=env, encoding="utf-8", timeout=PATIENCE)
        self.child.logfile_read = self.shown = io.StringIO()

    async def expect(self, *texts):
        for text in texts:
            await trio.to_thread.run_sync(self.child.expect_exact, text)

    async def type(self, keys, *texts):
        """Wait for a fresh prompt, which turns bracketed paste on, then type and expect."""
        await self.expect("\x1b[?2004h", "crank>")
        self.child.send(keys)
        await self.expect(*texts)

    async def status(self):
        await self.expect(pexpect.EOF)
        return await trio.to_thread.run_sync(self.child.wait)


@asynccontextmanager
async def open_screen(url, home):
    screen = Screen(url, home)
    try:
        yield screen
    finally:
        screen.child.close(force=True)


async def test_a_sitting_at_the_console(tmp_path):
    script = calls(("noisy", {}), text=NOISE), says(f"Heard {NOISE}"), hangs
    async with (
        open_scene(tmp_path, *script) as scene,
        open_gateway(scene.runtime) as url,
        open_screen(url, tmp_path) as screen,
    ):
        scene.rest.answer("noisy", body={"text": NOISE})
        await screen.type("/tools\r", "get_order", "Fetch one order.", "crank_list")
        await screen.type("/call get_o\t", "rder")
        screen.child.send(' {"id": "7"}\r')
        await screen.expect("Calling get_order.", '"total": 42')
        await screen.type("\x1b[A", '{"id": "7"}')
        screen.child.send("\r")
        await screen.expect('"total": 42')
        await screen.type("/call get_order {id\r", "The arguments cannot be read")
        await screen.type("/call get_order\r", "Failed (invalid_arguments)")
        await screen.type("/nope\r", "There is no command /nope")
        await screen.type("half a thought\x03")
        await screen.type("/call noisy\r", r"a\u001b]0;title\u0007b")
        await screen.type("Listen.\r", "Step 1", "noisy returned", r"Heard a\u001b]0;")
        await screen.type("Think for ever.\r", "Step 1")
        screen.child.sendintr()
        await screen.expect("Failed (interrupted)")
        await screen.type("\x04")
        assert await screen.status() == 0
    assert len(scene.rest.requests_to("/orders/7")) == 2
    assert scene.chat.bodies[0]["messages"][1]["content"] == "Listen."
    for control in ("\x1b]0;", "\x1b[2J", "\x9b", "\u202e", "d\re", "Traceback"):
        assert control not in screen.shown.getvalue()


async def test_the_console_says_when_the_gateway_goes_away(tmp_path):
    async with open_scene(tmp_path) as scene, trio.open_nursery() as nursery:
        leaving = trio.Event()

        async def serve(task_status):
            async with open_gateway(scene.runtime) as url:
                task_status.started(url)
                await leaving.wait()

        async with open_screen(await nursery.start(serve), tmp_path) as screen:
            await screen.type("half a thought", "thought")
            leaving.set()
            await screen.expect("\x1b[?2004l", "shutting down. The gateway has gone away.")
            assert await screen.status() == 1


async def test_a_piped_console_uses_the_token_and_stops_at_a_failure(tmp_path):
    lines = '\ufeff/CALL get_order {"id": "7"}\r\n\r\n/call nope\r\n/call get_order {"id": "8"}'
    async with (
        open_scene(tmp_path, access={"mode": "keys"}) as scene,
        open_gateway(scene.runtime) as url,
    ):
        _, secret = await Keys(scene.runtime.store).create("ann", actor="test")
        console = partial(crank, "console", "--url", url, stdin=lines.encode())
        with_token = {**os.environ, "CRANK_TOKEN": secret}
        done = await console(env=with_token)
        anonymous = await console(env={**os.environ, "CRANK_TOKEN": ""})
        async with connect(url, authorization=f"Bearer {secret}"):
            second = await console(env=with_token)
    assert json.loads(done.stdout)["result"]["id"] == "7"
    assert b"There is no tool" in done.stderr
    assert b"Set CRANK_TOKEN" in anonymous.stderr
    assert b"Another client is attached" in second.stderr
    assert [each.returncode for each in (done, anonymous, second)] == [1, 1, 1]


def test_the_console_loads_no_runtime():
    code = "import sys, crank.cli.console, crank.console.terminal; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "crank.console.client" in loaded
    heavy = ("crank.runtime", "crank.store", "crank.actors", "quart", "hypercorn")
    assert [name for name in loaded if name.startswith(heavy)] == []


@pytest.mark.parametrize(
    ("url", "toolset", "expected"),
    [
        ("http://example.com:8700", None, "ws://example.com:8700/ws"),
        (" HTTPS://example.com/gateway/ ", "a", "wss://example.com/gateway/ws?toolset=a"),
        ("https://example.com/mcp", None, "wss://example.com/ws"),
        ("https://example.com/mcp/a", "a", "wss://example.com/ws?toolset=a"),
        ("ws://example.com/ws?toolset=a", None, "ws://example.com/ws?toolset=a"),
    ],
)
def test_any_of_a_gateways_urls_will_do(url, toolset, expected):
    assert console_address(url, toolset).url == expected


@pytest.mark.parametrize(
    "url", ["", "example.com", "ftp://example.com", "http://example.com/mcp/b"]
)
def test_an_unusable_url_is_refused(url):
    with pytest.raises(ValueError, match="--url"):
        console_address(url, "a")


def test_no_control_character_is_printable_and_json_keeps_its_meaning():
    text = "".join(map(chr, range(0xA0)))
    assert {each for each in printable(text) if not each.isprintable()} == {"\t", "\n"}
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("/t", ["/tools"]),
        ("/call ", ["get_order", "watch"]),
        ("/call G", ["get_order"]),
        ("/call watch g", []),
        ("Please use w", ["watch"]),
    ],
)
def test_commands_and_tools_are_completed(typed, offered):
    completer = prompt.ToolCompleter({"get_order": "", "watch": ""})
    found = completer.get_completions(Document(typed), CompleteEvent())
    assert [each.text for each in found] == offered


def test_history_is_kept_private_and_bounded(tmp_path):
    path = tmp_path / "crank" / "history.json"
    for line in ("one", "two\nlines", " secret", "three"):
        prompt.RecentHistory(path, Bounds(history_lines=2)).append_string(line)
    assert list(prompt.RecentHistory(path).load_history_strings()) == ["three", "two\nlines"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
