"""A session on a feed numbers its items as one with a buffer does, whatever is evicted."""

import random

import pytest
import trio

import crank
from crank.bounds import Bounds
from tests.feeds.rig import (
    QUICK,
    feed_where,
    moment,
    numbers,
    poll,
    publish,
    shared,
    start,
    ticking,
)

BOUNDS = Bounds(log_read_bytes=600, feed_tail_bytes=1500)


class Reader:
    """Checks each page against the events that the filter passes."""

    def __init__(self, session, modulus, is_exact):
        self.session, self.modulus, self.is_exact = session, modulus, is_exact
        self.cursors, self.shown, self.dropped_to = [0], {}, 0

    async def poll(self, runtime, chance, events):
        begin = chance.choice([max(self.cursors)] * 3 + self.cursors)
        options = {"wait_ms": 0, "max_items": chance.choice([1, 7, 100])}
        if begin < max(self.cursors) or chance.random() < 0.5:
            options["cursor"] = begin
        page = await runtime.call("ticks_poll", self.session | options)
        first = begin + page["dropped"]
        assert page["cursor"] == first + page["item_count"]
        assert first >= self.dropped_to or page["item_count"] == 0
        self.dropped_to = max(self.dropped_to, first * bool(page["dropped"]))
        wanted = [each["n"] for each in events if each["r"] < self.modulus]
        for number, n in enumerate(numbers(page), first):
            assert self.shown.setdefault(number, n) == n
            # Evicted items count as dropped whether or not they would have passed.
            assert number == wanted.index(n) if self.is_exact else number >= wanted.index(n)
        ordered = [n for _, n in sorted(self.shown.items())]
        assert ordered == sorted(set(ordered))
        if page["items"]:
            at = wanted.index(page["items"][0]["n"])
            assert numbers(page) == wanted[at : at + page["item_count"]]
            assert page["has_more"] == (page["items"][-1]["n"] != wanted[-1])
        else:
            assert not page["has_more"]
        self.cursors.append(page["cursor"])
        return first, wanted


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("feed", "streaming", "kept"),
    [
        ({}, {}, 10**6),
        ({}, {"buffer_items": 20}, 20),
        ({}, {"buffer_bytes": 1500}, 10),
        ({"max_bytes": "16KiB"}, {}, None),
    ],
)
async def test_cursors_add_up(tmp_path, seed, feed, streaming, kept):
    chance, readers = random.Random(seed), []
    operations = {"ticks": shared("session", "/ticks?ids=1", feed=feed, streaming=streaming)}
    async with ticking(tmp_path, operations) as upstream:
        events = upstream.ticker.events
        for _ in range(2):
            async with crank.open_runtime(tmp_path, bounds=BOUNDS) as runtime:
                for modulus in () if readers else (10, 3):
                    session = await start(runtime, where=f"r < `{modulus}`")
                    readers.append(Reader(session, modulus, bool(kept) or modulus == 10))
                await feed_where(runtime, state="connected")
                for _ in range(25):
                    for _ in range(chance.choice([0, 1, 1, 4])):
                        text = "x" * (130 - len(str(len(events))))
                        count = min(chance.choice([1, 5, 30]), 10 ** len(str(len(events) + 1)))
                        await publish(
                            runtime, upstream.ticker, count, r=chance.randrange(10), t=text
                        )
                    reader = chance.choice(readers)
                    first, wanted = await reader.poll(runtime, chance, events)
                    if kept:
                        assert len(wanted) - first <= kept
                        assert reader.dropped_to <= max(len(wanted) - kept + 1, 0)
    assert all(reader.shown for reader in readers)
    assert any(reader.dropped_to for reader in readers) == (kept != 10**6)


@pytest.mark.parametrize(
    ("feed", "streaming"),
    [
        ({}, {"buffer_items": 20}),
        ({}, {"buffer_bytes": 1500}),
        ({"max_bytes": "16KiB"}, {}),
    ],
)
async def test_a_session_without_a_filter_gets_the_pages_of_one_that_passes_all(
    tmp_path, feed, streaming
):
    chance, cursors = random.Random(2), [0]
    ticks = shared("session", "/ticks?ids=1", feed=feed, select=None, streaming=streaming)
    async with ticking(tmp_path, {"ticks": ticks}) as upstream:
        sessions, dropped = [], 0
        for _ in range(2):
            async with crank.open_runtime(tmp_path, bounds=BOUNDS) as runtime:
                sessions = sessions or [await start(runtime), await start(runtime, where="data")]
                for _ in range(20):
                    for _ in range(chance.choice([0, 1, 6])):
                        count, text = chance.choice([1, 5, 30]), "x" * chance.randrange(150)
                        await publish(runtime, upstream.ticker, count, t=text)
                    options = {"max_items": chance.choice([1, 7, 100])}
                    options["cursor"] = chance.choice([max(cursors)] * 20 + cursors)
                    plain, filtered = [await poll(runtime, it, **options) for it in sessions]
                    for key in ("items", "cursor", "dropped", "has_more"):
                        assert plain[key] == filtered[key]
                    cursors.append(plain["cursor"])
                    dropped += plain["dropped"]
    assert dropped


async def test_evicted_items_behind_an_outage_make_a_history_incomplete(tmp_path):
    ticks = shared("session", "/ticks?ids=1", feed={"history": "2s"}, select=None, streaming=QUICK)
    bounds = Bounds(log_read_bytes=600, feed_tail_bytes=300)
    async with (
        ticking(tmp_path, {"ticks": ticks}) as upstream,
        crank.open_runtime(tmp_path, bounds=bounds) as runtime,
    ):
        await publish(runtime, upstream.ticker, 1)
        session = await start(runtime, since=await moment(runtime))
        upstream.ticker.end(cleanly=False)
        await trio.sleep(3.4)  # until the outage's empty entry has aged out
        for _ in range(20):
            upstream.ticker.count(1)
            await trio.sleep(0.01)
        await trio.sleep(3.3)
        await publish(runtime, upstream.ticker, 1)
        page = await poll(runtime, session)
    assert page["history_complete"] == (page["dropped"] == 0)
