"""A session on a feed: a cursor and a filter over the log, which do nothing between polls.

Its items are numbered as the filter passes them. A few places, stored with the session, tie those
numbers to the log's, so that a poll can read from any cursor.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import trio

from crank.actors.actor import Source, Tell
from crank.actors.feed import item_bytes_between
from crank.actors.mailbox import MailboxFull
from crank.actors.messages import News
from crank.actors.records import Feed, Mark, StreamSession
from crank.actors.session import Advance, Connected, Page, Peek, Poll, SessionLimits
from crank.errors import ToolError
from crank.output.shaping import Collect
from crank.protocols.common.errors import UpstreamError
from crank.protocols.common.jsontext import JsonObject
from crank.protocols.common.memory import current_hold
from crank.runtime.feeds.desk import Feeds
from crank.runtime.feeds.reading import Start, ending_of, lines_of, shaped
from crank.runtime.feeds.view import View
from crank.runtime.hosting.kind import Hosted
from crank.runtime.hosting.services import Services
from crank.runtime.sources.invocation import Invocation
from crank.runtime.sources.session_source import encode_within
from crank.store.feed_records import FeedRecords

_LOOK_AGAIN = 0.25  # where nothing tells of the feed's changes


class Place(NamedTuple):
    """After an entry of the log: the log's items so far, and the session's with their bytes."""

    number: int
    total: int
    cursor: int = 0
    size: int = 0


class _Run(NamedTuple):
    """The session's items between two places."""

    before: Place  # is further on than the place asked for, if items have been evicted
    after: Place
    items: list[bytes]
    mark: Mark
    ending: JsonObject | None


def first_reading(view: View, start: Start, mark: Mark) -> JsonObject:
    """Return what a new session stores."""
    place = Place(mark.number, mark.total, mark.total - start.counts.total)
    reading = {"key": view.key, "start": start, "places": [place], "mark": mark}
    return reading | {"is_over": False, "is_closed": False, "whole_from": view.whole_from}


def history_of(record: StreamSession) -> JsonObject:
    """Say how much is covered of the time that a session asked for, if it asked for any."""
    if not (reading := record.reading):
        return {}
    return Start.from_json(reading["start"]).history(reading.get("whole_from") or record.updated_at)


async def look_at_feed(
    log: FeedRecords, record: StreamSession, size: int, up_to: int | None = None
) -> tuple[int, int, list[bytes]]:
    """Return how many items have come since a session's last poll, and about a size of them.

    They are the feed's during the session, before any filter: the latest, or `up_to` one of the
    feed's numbers. The last one's number comes before them. Only the store is read.
    """
    start, mark = Start.from_json(record.reading["start"]), Mark(*record.reading["mark"])
    last = mark
    if not record.reading["is_over"]:
        ended_at = math.inf if record.is_live else record.expires_at - record.retention
        last = (await log.marks_before([start.log], ended_at))[start.log] or mark
    newest = last.total if up_to is None else min(up_to, last.total)
    end = (newest < last.total and await log.mark_with(start.log, newest)) or last
    items = await log.last_items(start.log, start.counts.number, end, size)
    return max(last.total - mark.total, 0), newest, items[: max(len(items) + newest - end.total, 0)]


class FeedCursor(Source):
    """Answers one session's polls. With a `view`, it keeps the feed open until `release`."""

    def __init__(
        self,
        work: Invocation,
        limits: SessionLimits,
        feeds: Feeds,
        services: Services,
        view: View | None,
    ) -> None:
        self.view = view
        self._work = work
        self._limits = limits
        self._feeds = feeds
        self._clock = services.clock
        self._most_waits = services.configuration.bounds.mailbox
        self._waits: list[trio.CancelScope] = []

    async def run(self, tell: Tell) -> News:
        return Connected()

    def release(self) -> None:
        """Let go of the feed, and have waiting polls look at the session again."""
        if self.view:
            self.view.release()
        self.view = None
        for wait in self._waits:
            wait.cancel()

    async def poll(self, child: Hosted[StreamSession], poll: Poll, peeked: Page) -> Page:
        """Take a page, or with a `Peek` only wait for one. `peeked` is the actor's last answer."""
        view, scan = self._feeds.view(peeked.record.reading["key"]), None
        await view.refresh()
        if self.view and not view.is_heard:
            await view.confirm()
        while True:
            record, start, changed, held = peeked.record, peeked.cursor, view.changed, self.view
            if scan is None or scan.reading is not record.reading:
                scan = _Scan(self._work, self._limits, view, record)
            await scan.catch_up(record)
            is_due = scan.newest > start or scan.ending or self._clock.now() >= poll.until
            if is_due or not record.is_live:
                most = 0 if isinstance(poll, Peek) else poll.max_items
                dropped, items = await scan.read(start, most) if most != 0 else (0, [])
                cursor = start + dropped + len(items)
                changes = scan.changes(record, start, cursor)
                if stored := await child.ask(Advance(record, changes, scan.ending)):
                    return Page(stored, items, cursor, dropped, is_connected=view.is_listening)
                scan = None
            elif held is self.view:
                await self._wait(changed, poll.until)
                if not self.view:
                    await view.refresh()
            peeked = await child.ask(Peek(0, poll.cursor))

    async def _wait(self, changed: trio.Event, until: float) -> None:
        """A caller who waits is active, so this returns before the session can expire."""
        most = self._limits.idle_timeout / 2 if self.view else _LOOK_AGAIN
        if len(self._waits) >= self._most_waits:
            raise MailboxFull
        current_hold.get().set(0)
        self._waits.append(wait := trio.move_on_at(self._clock.deadline(until)))
        wait.deadline = min(wait.deadline, trio.current_time() + most)
        try:
            with wait:
                await changed.wait()
        finally:
            self._waits.remove(wait)


class _Scan:
    """One poll's reading. Nothing of it counts until the session's actor has stored it."""

    def __init__(
        self, work: Invocation, limits: SessionLimits, view: View, record: StreamSession
    ) -> None:
        self._work = work
        self._limits = limits
        self._view = view
        self.reading = reading = record.reading
        self._start = Start.from_json(reading["start"])
        self._places = [Place(*each) for each in reading["places"]]
        self._mark = Mark(*reading["mark"])
        self._is_over = reading["is_over"]  # its end was found in the log
        self._is_closed = reading.get("is_closed", False)  # or was a time, which is read up to
        self._has_error = bool(record.error)
        self._evicted = record.evicted
        self._last_run: _Run | None = None  # which the page most likely begins with
        self.ending: JsonObject | None = None
        streaming, output = work.bound.streaming, work.bound.operation.output
        own = (work.collect.get(key) for key in ("where", "select", "until"))
        operators = (output.where, output.select, output.blocks, streaming.until, streaming.failed)
        self._is_filtered = any(own) or any(operators)

    @property
    def newest(self) -> int:
        return self._places[-1].cursor

    async def catch_up(self, record: StreamSession) -> None:
        """Number the items that have come, up to the session's end."""
        feed = self._view.record
        if (feed.log if feed else "") != self._start.log:
            self._start_over(record)
        ended_at = math.inf if record.is_live else record.expires_at - record.retention
        last = feed.head.number if feed and record.is_live else sys.maxsize
        while feed and not (self._is_over or self._is_closed):
            try:
                run = await self._run_from(self._places[-1], last, ended_at)
            except (ToolError, UpstreamError) as cause:
                if (error := self._work.error(cause)).code == "overloaded":
                    raise error from None
                self.ending, self._is_over = {"error": error.to_json()}, True  # of an expression
                break
            if run is None:
                if not record.is_live:
                    await self._close(feed)
                break
            if run.before != self._places[-1]:
                self._places = [run.before]
                self._start = await self._start.after_eviction(self._view)
            self._places.append(run.after)
            self._mark, self.ending, self._is_over = run.mark, run.ending, bool(run.ending)
            if len(self._places) > 2 and self._places[-3].cursor == self.newest:
                del self._places[-2]  # or a filter that passes nothing would collect places
            is_last_opening = feed.is_live and run.mark.number >= feed.opened.number
            # Items are evicted oldest first, so all that follow one that was read are still there.
            if run.items and is_last_opening and record.is_live and not self._is_filtered:
                self._skip_to(feed.head)
                self._last_run = run

    def _skip_to(self, head: Mark) -> None:
        """Number items unread. All must be the session's, with no end among them."""
        place, mark = self._places[-1], self._mark
        if head.number > mark.number:
            cursor, size = place.cursor + head.total - mark.total, item_bytes_between(mark, head)
            self._places.append(Place(head.number, head.total, cursor, place.size + size))
            self._mark = head

    async def _close(self, feed: Feed) -> None:
        """Count what the log tells only after a session's end: its last outage, and eviction."""
        mark, place = self._mark, self._places[-1]
        if later := await self._view.records.mark_after(feed.log, mark.number):
            self._mark = mark._replace(interruptions=later.interruptions, gaps=later.gaps)
        else:
            self._mark = mark.after(0, interruptions=feed.outage[0], gaps=feed.outage[1])
        if later and later.number > mark.number + 1:  # some of those items were the session's
            cursor = place.cursor + later.total - place.total
            self._places = [Place(later.number, later.total, cursor, place.size)]
            self._start = await self._start.after_eviction(self._view)
        self._is_closed = True

    def _start_over(self, record: StreamSession) -> None:
        """The log has gone, with however many items it had."""
        lost, feed = self._start.counted(self._mark, (1, 1)), self._view.record
        if not self._start.log or self._is_over or self._is_closed:
            lost = self._start.counted(self._mark, (0, 0))
        self._start = Start(feed.log if feed else "", Mark(**{k: -n for k, n in lost.items()}), 0)
        self._places, self._mark = [self._places[-1]._replace(number=0, total=0)], Mark()
        self._is_closed = not record.is_live

    async def read(self, start: int, max_items: int | None) -> tuple[int, list[bytes]]:
        """Return how many items after a cursor were dropped, and a page of those that follow."""
        limits, items, size = self._limits, list[bytes](), 0
        most = limits.page_items and min(max_items or limits.page_items, limits.page_items)
        may_fail = self._is_over or self._has_error
        room = limits.page_bytes - limits.error_bytes * may_fail if most else math.inf
        oldest_byte = self._places[-1].size - limits.buffer_bytes
        too_old = [it.cursor for it in self._places if it.size <= oldest_byte]
        by_size = min(max(too_old, default=0), self.newest - 1)
        self._evicted = max(self._evicted, self._places[0].cursor, by_size)
        self._evicted = max(self._evicted, self.newest - limits.buffer_items)
        index = _last_before(self._places, max(start, self._evicted))
        with current_hold.get().another() as hold:
            while index + 1 < len(self._places):
                place, goal = self._places[index : index + 2]
                run, self._last_run = self._last_run, None
                if not (run and (run.before, run.after) == (place, goal)):
                    run = await self._run_from(place, goal.number)
                if run is None or run.before != place:
                    await self._renumber(index)
                    return await self.read(start, max_items)
                if run.after.number < goal.number and run.after.cursor < goal.cursor:
                    self._places.insert(index + 1, run.after)
                byte = place.size
                for number, item in enumerate(
                    run.items[: self.newest - place.cursor], place.cursor
                ):
                    if byte < oldest_byte and number + 1 < self.newest:
                        self._evicted = max(self._evicted, number + 1)
                    elif number >= max(start, self._evicted):
                        size += len(item) + 1
                        if items and (size > room or len(items) == most):
                            return max(self._evicted - start, 0), items
                        items.append(item)
                    byte += len(item)
                await hold.resize(size)
                index += 1
        if not items and start < self.newest:  # the filter no longer passes what it did
            self._evicted = self.newest
        return max(self._evicted - start, 0), items

    async def _renumber(self, index: int) -> None:
        """Some items after a place were evicted. Number those that are left back from the next."""
        first, goal = self._places[index : index + 2]
        place, has_ended = first, False
        while not has_ended and (run := await self._run_from(place, goal.number)):
            first = first if run.before == place else run.before
            place, has_ended = run.after, bool(run.ending)
        # Without the item that ended the session, those that are left are not its own.
        is_lost = self._is_over and goal is self._places[-1] and not has_ended
        if is_lost or (place.number != goal.number and not has_ended):
            self._places = self._places[index + 1 :]
            return
        cursor, size = (
            first.cursor + goal.cursor - place.cursor,
            first.size + goal.size - place.size,
        )
        self._places = [first._replace(cursor=cursor, size=size), *self._places[index + 1 :]]

    async def _run_from(self, place: Place, last: int, time: float = math.inf) -> _Run | None:
        if not (entry := await self._view.read(place.number, last, time)):
            return None
        items, ending = lines_of(entry), None
        # How many of the evicted would have passed the filter is not known, so all count.
        lost = entry.mark.total - place.total - len(items)
        before = place._replace(total=place.total + lost, cursor=place.cursor + lost)
        if self._is_filtered:
            values, ending = shaped(self._work, items)
            collect = Collect(self._work.collect, self._work.clean)
            items = await encode_within(await collect.apply(values), self._limits.memory_bytes)
            ending = {"stop_reason": "until"} if collect.ended else ending
            await trio.lowlevel.checkpoint()
        size = before.size + sum(map(len, items))
        after = Place(entry.mark.number, entry.mark.total, before.cursor + len(items), size)
        ending = ending or ending_of(self._work, entry, self._start)
        return _Run(before, after, items, entry.mark, ending)

    def changes(self, record: StreamSession, start: int, cursor: int) -> JsonObject:
        """Return the session's new fields, with only the places that a poll is likely to need."""
        evicted = max(
            self._evicted, self._places[0].cursor, self.newest - self._limits.buffer_items
        )
        wanted = (evicted, max(start, evicted), max(cursor, evicted), self.newest)
        places = [
            self._places[at] for at in sorted({_last_before(self._places, n) for n in wanted})
        ]
        if self._start.since is not None and evicted > max(record.cursor, self._places[0].cursor):
            # It fell too far behind. When those items came is not known, but it was by then.
            self._start = self._start.lacking(self._mark.at)
        reading = self.reading | {"start": self._start, "places": places, "mark": self._mark}
        feed, is_open = self._view.record, record.is_live and not self._is_over
        counts = self._start.counted(self._mark, feed.outage if feed and is_open else (0, 0))
        if self._start.since is not None and (record.is_live or counts["gaps"] > record.gaps):
            reading["whole_from"] = self._view.whole_from if record.is_live else None
        return {
            "reading": reading | {"is_over": self._is_over, "is_closed": self._is_closed},
            "cursor": max(record.cursor, cursor),
            "evicted": evicted,
            "newest": self.newest,
            **counts,
        }


def _last_before(places: Sequence[Place], cursor: int) -> int:
    return max((at for at, it in enumerate(places) if it.cursor <= cursor), default=0)
