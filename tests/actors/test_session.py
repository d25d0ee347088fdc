"""The session actor, on the virtual clock."""

import pytest
import trio
import trio.testing

from crank.actors.actor import JournalUnavailable
from crank.actors.mailbox import CAPACITY, ActorGone, MailboxFull
from crank.actors.session import BadCursor, Poll, Stop
from tests.actors.stage import RETENTION, session


async def numbers(stage, cursor=None, wait=0):
    return [int(item) for item in (await stage.ask(Poll(cursor, wait))).items]


async def test_it_expires_when_not_polled_though_items_flow(autojump_clock):
    async with session(idle_timeout=10) as stage:
        await trio.sleep(9)
        await numbers(stage)
        await trio.sleep(9.9)
        await stage.source.emit([1])
        assert stage.journal.statuses == ["running"]
        await trio.sleep(0.2)
        record = stage.journal.record
        assert (record.status, record.evicted, stage.source.is_open) == ("expired", 1, False)


async def test_a_waiting_poll_is_activity_until_it_is_answered(autojump_clock):
    async with session(idle_timeout=10) as stage:
        assert (await stage.ask(Poll(None, 35))).record.status == "running"
        await trio.sleep(9.9)
        assert stage.journal.record.status == "running"
        await trio.sleep(0.2)
        assert stage.journal.record.status == "expired"


async def test_an_abandoned_poll_does_not_keep_it_alive(autojump_clock):
    async with session(idle_timeout=10) as stage:
        with trio.move_on_after(1):
            await numbers(stage, wait=50)
        await trio.sleep(10.1)
        assert stage.journal.record.status == "expired"


async def test_its_lifetime_stops_it_under_a_waiting_poll_and_it_drains_until_retention_ends(
    autojump_clock,
):
    async with session(max_lifetime=25) as stage:
        await stage.source.emit([1])
        record = (await stage.ask(Poll(1, 50))).record
        assert (record.status, record.stop_reason) == ("stopped", "max_lifetime")
        assert trio.current_time() == pytest.approx(25, abs=0.01)
        await trio.sleep(RETENTION - 0.1)
        assert await numbers(stage, 0) == [1]
        await trio.sleep(0.2)
        with pytest.raises(ActorGone):
            await numbers(stage, 0)


async def test_a_waiting_poll_does_not_hold_up_the_mailbox_and_waits_are_bounded(autojump_clock):
    async with session() as stage:
        for _ in range(CAPACITY):
            stage.nursery.start_soon(numbers, stage, None, 50)
        await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(MailboxFull):
            await numbers(stage, wait=50)
        assert ((await stage.ask(Stop())).status, trio.current_time()) == ("stopped", 0)


@pytest.mark.parametrize("leaves_at", [0.5, 1.5], ids=["while it waits", "while it is stored"])
async def test_an_abandoned_poll_consumes_nothing(leaves_at, autojump_clock):
    async def poll():
        with trio.move_on_at(leaves_at):
            pytest.fail(f"it was answered with {await numbers(stage, wait=50)}")

    async with session() as stage:
        stage.journal.delay = 1
        stage.nursery.start_soon(poll)
        await trio.sleep(1)
        await stage.source.emit([1, 2])
        await trio.sleep(3)
        assert stage.journal.record.cursor == 0
        assert await numbers(stage) == [1, 2]


async def test_a_poll_that_cannot_be_stored_shows_and_consumes_nothing(autojump_clock):
    async with session() as stage:
        stage.journal.go_down()
        await stage.source.emit([1, 2])
        with pytest.raises(JournalUnavailable):
            await numbers(stage)
        stage.journal.fault = None
        assert await numbers(stage) == [1, 2]
        with pytest.raises(BadCursor):
            await numbers(stage, 3)


async def test_an_expiry_that_cannot_be_stored_closes_the_stream_and_is_tried_again(autojump_clock):
    async with session(idle_timeout=10) as stage:
        stage.journal.go_down()
        await trio.sleep(15)
        assert (stage.journal.record.status, stage.source.is_open) == ("running", False)
        stage.journal.fault = None
        await trio.sleep(1.1)
        assert stage.journal.record.status == "expired"


async def test_block_holds_the_source_until_a_poll_starts_past_the_items(autojump_clock):
    async with session(blocks=True) as stage:
        await stage.source.emit([1, 2], [3, 4], [5, 6], [7, 8], [9])
        assert stage.source.taken == 1
        assert await numbers(stage) == await numbers(stage, 0) == [1, 2, 3, 4]
        assert stage.source.taken == 1
        delivered = []
        while len(delivered) < 5:
            page = await stage.ask(Poll(None, 5))
            assert page.dropped == 0
            delivered += map(int, page.items)
        assert delivered == [5, 6, 7, 8, 9]


async def test_an_actor_that_is_fenced_off_ends_and_answers_nothing(autojump_clock):
    async with session() as stage:
        stage.journal.fence()
        with pytest.raises(ActorGone):
            await numbers(stage)
        await trio.testing.wait_all_tasks_blocked()
        assert (stage.has_ended, stage.source.is_open) == (True, False)
