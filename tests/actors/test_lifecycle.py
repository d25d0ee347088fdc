"""The transition tables: every row is taken through a tool or the clock, and no other can be."""

import pytest
import trio

from crank.actors.effects import Commit
from crank.actors.lifecycle import ForbiddenTransition, StreamStatus
from crank.actors.machine import StateMachine
from crank.actors.messages import Flush
from crank.actors.records import StreamSession
from crank.actors.session import SESSION, TABLE, SessionState, Stop
from crank.testing import JOB_TRANSITIONS, SESSION_TRANSITIONS, Emit, Fail, Pause, ScriptedSource
from tests.actors.harness import new_record
from tests.embedding.hosting import hosting
from tests.runtimes import error_of

SESSIONS = {
    "created": "running",
    "running": "running stopped expired failed",
    **dict.fromkeys(("stopped", "expired", "failed"), "deleted"),
}
JOBS = {
    "created": "running",
    "running": "running completed failed cancelled",
    **dict.fromkeys(("completed", "failed", "cancelled"), "expired"),
}
# For each way to end: how the upstream goes on after its first item, and what the caller does.
SESSION_ENDS = [([Pause()], "it_stop"), ([Pause()], None), ([Fail()], None)]
JOB_ENDS = [([], None), ([Fail()], None), ([Pause()], "it_cancel")]


def pairs(listed):
    return {(source, to) for source, targets in listed.items() for to in targets.split()}


async def rows_taken(mode, noun, script, tool, retention):
    """Run one session or job until its row has gone, and return each change that was written."""
    source = ScriptedSource([Emit([1]), Pause(1), *script])
    execution = {"retention": retention, "transport": "server_stream"}
    async with hosting(source.protocol, mode, execution=execution, idle_timeout=5) as runtime:
        records, taken = getattr(runtime.store, f"{noun}s"), set()
        records.observers.append(lambda change: taken.add((change.source, change.target)))
        handle = (await runtime.call("it_start"))[f"{noun}_id"]
        started = await records.get(handle)
        await trio.sleep(0.5)
        later = await records.get(handle)
        if later.version > started.version:
            taken.add((started.status, later.status))
        if tool:
            await runtime.call(tool, {f"{noun}_id": handle})
        await trio.sleep(10 + 2 * retention)
        assert await records.get(handle) is None
        last = "it_poll" if noun == "session" else "it_status"
        error = await error_of(runtime.call(last, {f"{noun}_id": handle}))
        assert error.code == f"{noun}_not_found"
    return taken


# A finished session's actor deletes it if that is still in memory. Otherwise the sweep does.
@pytest.mark.parametrize("retention", [3, 100])
@pytest.mark.parametrize(
    ("mode", "noun", "ends", "table", "listed"),
    [
        ("session", "session", SESSION_ENDS, SESSION_TRANSITIONS, SESSIONS),
        ("async_job", "job", JOB_ENDS, JOB_TRANSITIONS, JOBS),
    ],
    ids=["session", "job"],
)
async def test_tools_and_time_take_every_row(
    mode, noun, ends, table, listed, retention, autojump_clock
):
    taken = set()
    for script, tool in ends:
        taken |= await rows_taken(mode, noun, script, tool, retention)
    assert taken == set(table) == pairs(listed)


@pytest.mark.parametrize(
    ("message", "status", "commits"),
    [(Stop(), "failed", True), (Flush(), "stopped", True), (Stop(), "stopped", False)],
    ids=["another target", "another message's target", "without a commit"],
)
def test_a_step_that_leaves_the_table_is_caught(message, status, commits):
    def wrong_step(state, message, now):
        state = state.changed(status=StreamStatus(status))
        stored, change = state.committed(now)
        return (stored, [Commit(change)]) if commits else (state, [])

    state = SESSION.state_of(new_record(StreamSession, 0, 10, status=StreamStatus.RUNNING))
    with pytest.raises(ForbiddenTransition):
        StateMachine("wrong", SessionState, TABLE, wrong_step).advance(state, message, 0)
