"""Sessions as async iterators."""

import pytest
import trio

import crank
from crank.testing import Emit, Fail, Garble, Pause, ScriptedSource
from tests.embedding.hosting import hosting, slow_to_connect
from tests.runtimes import error_of


async def test_it_yields_every_item_across_long_silences_then_ends(autojump_clock):
    source = ScriptedSource([Emit([1, None]), Pause(600), Garble(2), Emit([3])])
    async with hosting(source.protocol, "session") as runtime, runtime.session("it") as session:
        assert [item async for item in session] == [1, None, 3]
    assert (session.status, session.stop_reason) == ("stopped", "upstream_closed")
    assert (session.malformed, session.dropped, session.truncated) == (2, 0, False)


async def test_a_failure_is_raised_after_the_items_that_came(autojump_clock):
    source, items = ScriptedSource([Emit([1, 2]), Fail()]), []
    async with (
        hosting(source.protocol, "session", max_items=1) as runtime,
        runtime.session("it") as session,
    ):
        await trio.sleep(1)
        items = [await anext(session), await anext(session)]
        assert (await error_of(anext(session))).code == "upstream_unreachable"
    assert items == [1, 2]


async def test_what_was_dropped_or_shortened_is_reported(autojump_clock):
    source = ScriptedSource([Emit([1, 2, 3, 4, "x" * 5000])])
    opened = hosting(source.protocol, "session", buffer_items=2, output={"max_bytes": 1024})
    async with opened as runtime, runtime.session("it") as session:
        await trio.sleep(1)
        number, text = [item async for item in session]
    assert (number, session.dropped, session.truncated) == (4, 3, True)
    assert len(text) < 1024


async def test_send_stop_and_drain(autojump_clock):
    source = ScriptedSource([Emit([1, 2]), Pause()])
    async with hosting(source.protocol, "session") as runtime, runtime.session("it") as session:
        await session.send({"say": "hello"})
        await trio.sleep(1)
        await session.stop()
        assert [item async for item in session] == [1, 2]
        assert (await error_of(session.send("late"))).code == "invalid_arguments"
    assert (source.received, session.stop_reason) == ([{"say": "hello"}], "requested")


async def test_collect_is_an_argument_and_the_caller_owns_the_session(autojump_clock):
    source = ScriptedSource([Emit([1, 2, 3]), Pause()])
    async with (
        hosting(source.protocol, "session") as runtime,
        runtime.session("it", {"collect": {"until": "@ == `2`"}}, caller="a") as session,
    ):
        assert [item async for item in session] == [1, 2]
        handle = {"session_id": session.id}
        assert (await runtime.call("it_poll", handle, caller="a"))["stop_reason"] == "until"
        assert (await error_of(runtime.call("it_poll", handle))).code == "session_not_found"


async def test_a_wait_that_is_cancelled_at_any_point_loses_nothing(autojump_clock):
    source, items = ScriptedSource([Emit(list(range(20)))]), []

    async def read():
        items.append(await anext(session))

    async with (
        hosting(source.protocol, "session", max_items=1) as runtime,
        runtime.session("it") as session,
    ):
        for ticks in range(20):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read)
                for _ in range(ticks):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
        assert 0 < len(items) < 20
        assert items + [item async for item in session] == list(range(20))


async def test_a_reader_that_stays_away_is_told_of_the_expiry(autojump_clock):
    source = ScriptedSource([Pause()])
    async with (
        hosting(source.protocol, "session", idle_timeout=2) as runtime,
        runtime.session("it") as session,
    ):
        await trio.sleep(3)
        assert (await error_of(anext(session))).code == "session_expired"
        assert session.status is crank.StreamStatus.EXPIRED


async def test_leaving_the_block_stops_it_however_that_happens(autojump_clock):
    source = ScriptedSource([Pause()])
    async with hosting(source.protocol, "session") as runtime:
        with pytest.raises(KeyError):
            async with runtime.session("it") as raised:
                raise KeyError
        with trio.move_on_after(1):
            async with runtime.session("it") as cancelled:
                await anext(cancelled)
        await trio.sleep(0.1)
        assert (raised.status, cancelled.status, source.open_streams) == ("stopped", "stopped", 0)


async def test_a_start_that_is_cancelled_returns_at_once_and_leaves_no_session(autojump_clock):
    source = ScriptedSource([Pause()])
    async with hosting(slow_to_connect(source, 3), "session") as runtime:
        with trio.move_on_after(1):
            async with runtime.session("it"):
                pytest.fail("it cannot have connected")
        assert trio.current_time() == 1
        await trio.sleep(3)
        assert (await runtime.store.sessions.counts(), source.open_streams) == ({"stopped": 1}, 0)


@pytest.mark.parametrize(
    ("mode", "name", "advice"),
    [
        ("async_job", "it", "Use `runtime.start_job`"),
        ("window", "it", "Use `runtime.call`"),
        ("session", "it_start", "Did you mean `it`?"),
        ("session", "nothing", "There is no operation"),
    ],
)
async def test_the_wrong_name_or_mode_is_refused_with_advice(mode, name, advice, autojump_clock):
    source = ScriptedSource([])
    async with hosting(source.protocol, mode) as runtime:
        with pytest.raises(crank.ToolError, match=advice):
            runtime.session(name)
