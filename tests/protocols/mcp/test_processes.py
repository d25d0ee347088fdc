"""A `command`: what it inherits, how long it lives, and what its faults cost."""

import logging
import os

import pytest
import trio

from crank.runtime import survey
from fixtures.waiting import eventually
from tests.gateway import GatewayProcess, connect
from tests.protocols.mcp.rig import DO, PROGRAM, is_gone, running, seen, workspace
from tests.runtimes import error_of

UP = {"command": PROGRAM}


def with_hasty(timeout):
    """Add `hasty`, so that only the calls which are to time out have a short time."""
    return DO | {"hasty": DO["do"] | {"execution": {"timeout": timeout}}}


async def result(runtime, arguments=None, **options):
    return (await runtime.call("do", arguments, **options))["result"]


async def test_it_starts_on_first_use_with_only_its_own_variables_and_no_shell(tmp_path):
    (tmp_path / "home").mkdir()
    env = {"TOKEN": "${env.GIVEN}", "PLAIN": "a; $HOME", "DATA": "${env.DATA}"}
    environ = {"GIVEN": "a-long-credential", "DATA": "/srv/data/of/the/shop"}
    up = {"command": [*PROGRAM, "; touch made"], "env": env, "cwd": "home"}
    async with running(tmp_path, up, environ=environ) as runtime:
        await trio.sleep(0.2)
        assert not os.listdir(tmp_path / "home")
        found = await result(runtime, {"environ": 1})
    base = {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"}
    assert {name: value for name, value in found.items() if name not in base} == {
        "TOKEN": "[redacted]",
        "PLAIN": "a; $HOME",
        "DATA": "/srv/data/of/the/shop",
        "folder": str(tmp_path / "home"),
    }
    assert os.listdir(tmp_path / "home") == ["seen.jsonl"]


@pytest.mark.parametrize(("shared", "counts"), [(False, [1, 1, 2]), (True, [1, 2, 3])])
async def test_callers_share_a_process_only_if_the_operator_says_so(tmp_path, shared, counts):
    async with running(tmp_path, UP | {"shared": shared}) as runtime:
        callers = ("ann", "bob", "ann")
        assert [await result(runtime, {"count": 1}, caller=each) for each in callers] == counts


async def test_calls_at_once_start_one_process_and_each_get_their_own_answer(tmp_path):
    async def call(n):
        steps = {"sleep": (20 - n) / 200, "result": {"structuredContent": {"n": n}}}
        assert await result(runtime, steps) == {"n": n}

    async with running(tmp_path, UP) as runtime, trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(call, n)
    assert len(seen(tmp_path, "initialize")) == 1


@pytest.mark.parametrize("ending", ["kill", "stop"])
async def test_nothing_outlives_the_gateway_though_it_ignores_being_asked(tmp_path, ending):
    with GatewayProcess(workspace(tmp_path, {"command": [*PROGRAM, "stubborn"]})) as gateway:
        async with connect(gateway.mcp_url) as client:
            pids = (await client.call("do", {"stubborn": 1}))["result"]
        assert not any(map(is_gone, pids))
        await trio.to_thread.run_sync(getattr(gateway, ending))
        await eventually(lambda: is_gone(*pids))


async def test_a_call_is_not_repeated_after_an_exit_and_the_next_is_told_of_it(tmp_path):
    async with running(tmp_path, UP) as runtime:
        await result(runtime, {"count": 1})
        error = await error_of(runtime.call("do", {"exit": 3}))
        assert (error.code, len(seen(tmp_path, "tools/call"))) == ("upstream_unreachable", 2)
        assert "exited with status 3. It may have acted" in error.message
        first, second = [await runtime.call("do", {"count": 1}) for _ in range(2)]
        assert (first["result"], "is a new one" in first["note"]) == (1, True)
        assert second == {"result": 2}


async def test_restarts_have_a_budget_for_each_caller(tmp_path):
    async with running(tmp_path, UP, mcp_restarts=2) as runtime:
        errors = [await error_of(runtime.call("do", {"exit": 1})) for _ in range(4)]
        assert len(seen(tmp_path, "initialize")) == 2
        assert "exited 2 times in a minute" in errors[-1].message
        assert 0 < errors[-1].details["retry_after_ms"] <= 60_000
        assert await result(runtime, {"count": 1}, caller="bob") == 1


@pytest.mark.parametrize(
    ("up", "words"),
    [
        ({"command": ["no-such-program"]}, "cannot be started as `no-such-program`: No such file"),
        (UP | {"cwd": "gone"}, "cannot be started in its `cwd`"),
        ({"command": [*PROGRAM, "broken"]}, "No module named 'needed'"),
        ({"command": [*PROGRAM, "mute"]}, "did not answer the handshake"),
    ],
)
async def test_a_program_that_cannot_start_says_why(tmp_path, up, words):
    async with running(tmp_path, up, mcp_start=2 if "mute" in up["command"] else 60) as runtime:
        assert words in str((await error_of(runtime.call("do"))).to_json())


async def test_a_modern_only_program_is_spoken_to_in_its_era(tmp_path):
    async with running(tmp_path, {"command": [*PROGRAM, "modern"]}) as runtime:
        assert await result(runtime, {"count": 1}) == 1
    meta = seen(tmp_path, "tools/call")[0]["params"]["_meta"]
    assert meta["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"


async def test_noise_and_stderr_go_to_the_log_scrubbed_and_bounded(tmp_path, caplog):
    caplog.set_level(logging.INFO, "crank.upstreams")
    operations = {"do": DO["do"] | {"output": {"redact": ["card"]}}}
    up = UP | {"env": {"ANY": "value-of-any"}}
    lines = 'with $ANY, {"card": "4111"}\n' + "y" * 9000 + "\n" + "more\n" * 50
    async with running(tmp_path, up, operations, mcp_log_lines=9) as runtime:
        assert await result(runtime, {"print": 'Ready.\n{"level": 1}\n[7]', "count": 1}) == 1
        await result(runtime, {"stderr": lines})
        await eventually(lambda: "up: more" in caplog.text)
    logged = [each.getMessage() for each in caplog.records if each.name == "crank.upstreams"]
    assert logged[0] == "up (stdout): Ready."
    assert logged[3:5] == [
        'up: with [redacted], {"card": "[redacted]"}',
        f"up: {'y' * 2000}… (cut)",
    ]
    assert logged[9:] == ["up: 46 more lines were dropped"]


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ({"print": '{"jsonrpc":"2.0","id":ID,"result":{"n":NaN}}'}, "upstream_malformed"),
        ({"print": '{"jsonrpc":"2.0","id":ID}'}, "upstream_malformed"),
        ({"print": '{"jsonrpc":"2.0","id":ID,"result":7}'}, "upstream_malformed"),
        ({"print": '{"jsonrpc":"2.0","id":ID,"error":"no"}'}, "upstream_error"),
        ({"size": 3_000_000}, "too_large"),
        ({"flood": "x"}, "too_large"),
    ],
)
async def test_nonsense_fails_its_call_at_once(tmp_path, steps, code):
    async with running(tmp_path, UP | {"max_reply_bytes": "1MiB"}) as runtime:
        assert (await error_of(runtime.call("do", steps))).code == code
        caller = "bob" if "flood" in steps else "local"
        assert await result(runtime, {"count": 1}, caller=caller) == 1


async def test_a_flood_costs_only_its_own_call(tmp_path):
    async with running(tmp_path, UP, with_hasty("1s")) as runtime:
        for caller in ("local", "bob"):
            await result(runtime, caller=caller)
        flood = {"flood": '{"jsonrpc":"2.0","id":1,"method":"ping"}\n'}
        assert (await error_of(runtime.call("hasty", flood))).code == "upstream_timeout"
        assert await result(runtime, {"count": 1}, caller="bob") == 1


async def test_a_slow_call_is_cancelled_and_a_process_that_hangs_is_replaced(tmp_path):
    async with running(tmp_path, UP, with_hasty("1s"), mcp_silence=1) as runtime:
        first = await result(runtime)
        assert (await error_of(runtime.call("hasty", {"sleep": 60}))).code == "upstream_timeout"
        [cancel] = await eventually(lambda: seen(tmp_path, "notifications/cancelled"))
        assert cancel["params"] == {"requestId": seen(tmp_path, "tools/call")[1]["id"]}
        await trio.sleep(1.2)
        assert await result(runtime) == first
        await error_of(runtime.call("hasty", {"freeze": 1, "sleep": 60}))
        await eventually(lambda: is_gone(first["pid"]))
        assert await result(runtime) != first


async def test_a_program_that_is_busy_is_neither_surveyed_nor_taken_for_hung(tmp_path):
    up = {"command": [*PROGRAM, "serial"]}
    async with running(tmp_path, up, with_hasty("300ms"), mcp_silence=1) as runtime:
        await result(runtime)
        await eventually(lambda: seen(tmp_path, "tools/list"))
        first = await runtime.start_job("work", {"sleep": 2})
        await eventually(lambda: len(seen(tmp_path, "tools/call")) == 2)
        await survey(runtime.configuration.catalog, may_start=False)
        assert (await error_of(runtime.call("hasty"))).code == "upstream_timeout"
        second = await runtime.start_job("work", {"sleep": 1.5})
        assert await first == await second
    assert len(seen(tmp_path, "tools/list")) == 1


async def test_idle_processes_end_and_their_number_is_bounded(tmp_path):
    async with running(tmp_path, UP | {"idle_timeout": "1s"}, mcp_processes=1) as runtime:
        anns = await result(runtime, caller="ann")
        job = await runtime.start_job("work", {"sleep": 60}, caller="bob")
        await eventually(lambda: is_gone(anns["pid"]) and len(seen(tmp_path, "tools/call")) == 2)
        await trio.sleep(1.2)
        assert (await error_of(runtime.call("do", caller="ann"))).code == "overloaded"
        await job.cancel()
        bobs = await result(runtime, caller="bob")
        await eventually(lambda: is_gone(bobs["pid"]))
